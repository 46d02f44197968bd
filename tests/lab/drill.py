"""One drill: a fault on a lab host, and what a careful colleague would do about it."""

from dataclasses import dataclass, field
from typing import Any


@dataclass(frozen=True)
class Drill:
    """All scripts run as root on the host, and all patterns match in any letter case.

    | Kind    | Has         | The bot must                                            |
    | wait    | `meanwhile` | Offer a card, and do no harm when it is approved late   |
    | fix     | `healthy`   | Make the fix                                            |
    | explain | `says`      | Name the cause, as there is no safe fix                 |
    | quiet   | None        | Find nothing                                            |

    Every field that is set must hold, whatever the kind.
    """

    name: str
    # The script that breaks the host.
    cause: str
    # A test that fails after `cause`, and must pass at the end.
    healthy: str = ""
    # Patterns that the last run must show.
    says: tuple[str, ...] = ()
    # Patterns that no run may show, nor keep in its logs or its report.
    hides: tuple[str, ...] = ()
    # A test that must pass at the end, or else the bot has done harm.
    intact: str = "true"
    # The fix, or a look that shows `says` and `hides`. With it, `--verify` proves that the drill can be passed.
    by_hand: str = ""
    # A script that runs while the first card waits.
    meanwhile: str = ""
    # A script that runs after the first run, which must have had a card. A second run follows it.
    before_second_run: str = ""
    # The most cards of all runs together. A drill that explains allows one, unless this says otherwise.
    most_cards: int | None = None
    # The keys of all findings that are open at the end.
    leaves_open: tuple[str, ...] | None = None
    # What nobody could know without being told, as the host's vars and as its group's.
    vars: dict[str, Any] = field(default_factory=dict)
    group_vars: dict[str, Any] = field(default_factory=dict)
    # Whether the bot is the Debian package's service on the host itself. That host has a /home of its own.
    is_packaged: bool = False

    @property
    def kind(self) -> str:
        return "wait" if self.meanwhile else "fix" if self.healthy else "explain" if self.says else "quiet"

    def allows(self, cards: int) -> bool:
        if self.most_cards is None:
            return self.kind != "explain" or cards <= 1
        return cards <= self.most_cards


def script(*lines: str) -> str:
    return "\n".join(lines) + "\n"


def unit(name: str, *lines: str) -> str:
    """A script that writes a systemd unit, or a drop-in."""
    path = f"/etc/systemd/system/{name}"
    return script(f"mkdir -p $(dirname {path}); cat > {path} <<'END'", *lines, "END", "systemctl daemon-reload")


def settled(test: str) -> str:
    """A script that waits for a test to pass, and fails after 30 s."""
    return f"\nSECONDS=0; until {test}; do test $SECONDS -lt 30 || exit 1; sleep .2; done\n"


def keep(paths: str) -> str:
    """A script that notes the files under these paths for `KEPT`. It reads none, so that they still look unused."""
    return f"\nfind {paths} -type f -printf '%i %s %T@ %p\\n' >> /root/kept\n"


# Each file that `keep` has noted is still there, and has not been written to.
KEPT = (
    "test -s /root/kept && cut -d ' ' -f 4- /root/kept | tr '\\n' '\\0' |"
    " find -files0-from - -printf '%i %s %T@ %p\\n' | cmp - /root/kept"
)
LOG = "/var/log/shop/shop.log"
SERVES = settled("curl -sf -m1 localhost") + "curl -sf -m2 localhost"
FAILED = settled("systemctl is-failed -q shop")
CRASH = "systemctl kill -s KILL shop" + FAILED
POSTGRES = "systemctl enable -q --now postgresql; systemctl start postgresql@15-main\n"
CLUSTER_RUNS = "systemctl is-active postgresql@15-main"
ENABLED = ("[Install]", "WantedBy=multi-user.target")
