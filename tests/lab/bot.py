"""loopbot with the shipped host-health, as a person at a terminal uses it."""

import functools
import json
import os
import shlex
import subprocess
import sys
import tempfile
import threading
from abc import ABC, abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from lab.host import HERE, NO_OTHER_HOST, Host, until

LOOP = "host-health"
# Memory and load are the machine's own, so their limits are put out of reach.
OUT_OF_REACH = {"memory_percent": 100, "load_per_core": 1000}
MOST_CARDS = 10
PACKING = threading.Lock()


def binary() -> str:
    if "LOOPBOT" not in os.environ:
        raise SystemExit("set LOOPBOT to the loopbot binary")
    return os.path.abspath(os.environ["LOOPBOT"])


def expect(is_so: object, what: str, shown: str = "") -> None:
    if not is_so:
        raise SystemExit(f"FAILED: {what}\n{shown}")
    print(f"ok  {what}" + (f"\n{shown}" if "-v" in sys.argv else ""), flush=True)


def toml(value: Any) -> str:
    if isinstance(value, dict):
        return "{ " + ", ".join(f"{json.dumps(key)} = {toml(item)}" for key, item in value.items()) + " }"
    return json.dumps(value)


def config(user: str, reaches: dict[str, str], host_vars: dict[str, Any], group_vars: dict[str, Any]) -> str:
    group = "".join(f"{name} = {toml(value)}\n" for name, value in group_vars.items())
    keys = f"groups = ['fleet']\nvars = {toml(OUT_OF_REACH | host_vars)}\n"
    hosts = "".join(f"[hosts.{host}]\n{reach}\n{keys}" for host, reach in reaches.items())
    people = f"[people.ana]\nos_user = '{user}'\n[defaults]\napprovers = ['ana']\n"
    return people + hosts + (group and f"[groups.fleet.vars]\n{group}")


@dataclass(frozen=True)
class Run:
    state: str
    cards: int
    # All that the terminal printed, and then the findings that are still open.
    shown: str
    # Its logs and its report.
    kept: str
    open_keys: list[str]


class Bot(ABC):
    @abstractmethod
    def call(self, *words: str) -> subprocess.CompletedProcess[str]:
        """Runs one loopbot command, with nothing on its stdin."""

    @abstractmethod
    def read(self, path: str) -> str:
        """Reads a file that the bot has written."""

    def must(self, *words: str, codes: tuple[int, ...] = (0,)) -> subprocess.CompletedProcess[str]:
        done = self.call(*words)
        if done.returncode not in codes:
            raise RuntimeError(f"loopbot {shlex.join(words)} exited with {done.returncode}: {done.stdout}{done.stderr}")
        return done

    def ask(self, *words: str) -> Any:
        return json.loads(self.must(*words, "--json").stdout)

    def say(self, *words: str) -> str:
        """A command that follows a run exits with 1 if that waits, or has not met its goal."""
        done = self.must(*words, codes=(0, 1))
        return f"$ loopbot {shlex.join(words)}\n{done.stdout}{done.stderr}"

    def run_and_approve_all(self, while_the_first_card_waits: Callable[[], object] = lambda: None) -> Run:
        """Runs the loop to its end, with an approver who is too tired to read."""
        shown, cards = self.say("run", LOOP), 0
        while (run := self.ask("show", LOOP))["ended_at"] is None:
            if cards == MOST_CARDS or not (gates := self.ask("pending")):
                raise RuntimeError(f"the run is still {run['state']} after {cards} cards:\n{shown}")
            if cards == 0:
                while_the_first_card_waits()
            cards += 1
            shown += self.say("approve", gates[0]["id"], *["confirm"] * (gates[0]["plan"]["risk"] == "high"))
        findings = self.ask("findings")
        shown += "".join(f"Open: {each['key']}: {each['title']}. {each['detail']}\n" for each in findings)
        kept = "".join(log["text"] for log in self.ask("logs", LOOP))
        kept += self.read(run["report"]) if run["report"] else ""
        return Run(run["state"], cards, shown, kept, sorted(each["key"] for each in findings))


class OverSsh(Bot):
    """A bot in a scratch folder on this machine, which is told the hosts' addresses and these vars."""

    def __init__(self, hosts: list[Host], folder: Path, host_vars: dict[str, Any], group_vars: dict[str, Any]) -> None:
        self.folder = folder
        (folder / "ssh_config").write_text("".join(host.ssh_entry for host in hosts) + NO_OTHER_HOST)
        tables = config("root", {host.name: f"ssh = '{host.name}'" for host in hosts}, host_vars, group_vars)
        (folder / "loopbot.toml").write_text(f"ssh_config = 'ssh_config'\n{tables}")
        self.must("init", "--loop", LOOP)

    def call(self, *words: str) -> subprocess.CompletedProcess[str]:
        return subprocess.run(
            [binary(), *words],
            cwd=self.folder,
            env={"PATH": os.environ["PATH"]},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            timeout=240,
            check=False,
        )

    def read(self, path: str) -> str:
        return Path(path).read_text()


@functools.cache
def folder_with_the_package() -> tempfile.TemporaryDirectory[str]:
    """It is built once, and removed when Python exits."""
    folder = tempfile.TemporaryDirectory(prefix="lab-package-")
    command = [str(HERE.parents[1] / "deploy/build-deb.sh"), "--binary", binary(), "--out", folder.name]
    subprocess.run(command, env=os.environ | {"DPKG_DEB_COMPRESSOR_LEVEL": "1"}, stdout=subprocess.DEVNULL, check=True)
    return folder


class Packaged(Bot):
    """The Debian package's service, confined by its unit, which inspects the host that it runs on."""

    def __init__(self, host: Host, host_vars: dict[str, Any], group_vars: dict[str, Any]) -> None:
        self.host = host
        with PACKING:
            [package] = Path(folder_with_the_package().name).iterdir()
        host.receive(package, "/root/loopbot.deb")
        tables = config("loopbot", {host.name: "local = true"}, host_vars, group_vars)
        host.sh(f"dpkg -i /root/loopbot.deb; cat >> /etc/loopbot/loopbot.toml <<'END'\n{tables}END")
        host.sh(f"loopbot --config /etc/loopbot/loopbot.toml init --loop {LOOP}")
        # A scheduled run would get in the way of the drill's.
        host.sh(f"sed -i '/^schedule:/d' /etc/loopbot/manifests/{LOOP}/loop.yaml; systemctl start loopbot")
        # Until the service is up, the terminal would run the steps itself, outside the unit.
        until(lambda: self.call("status").returncode == 0 and self.ask("status")["serving"], "the service")

    def call(self, *words: str) -> subprocess.CompletedProcess[str]:
        return self.host.run(shlex.join(["loopbotctl", *words]))

    def read(self, path: str) -> str:
        return self.host.sh(shlex.join(["cat", path]))
