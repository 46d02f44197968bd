#!/usr/bin/env python3
"""Runs the shipped rolling-restart and patch on three real hosts, which really reboot.

    LOOPBOT=target/debug/loopbot tests/lab/rollouts.py [-v]    it needs root and the packages that host.py names
"""

import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from pathlib import Path

sys.dont_write_bytecode = True
sys.path[0] = str(Path(__file__).resolve().parents[1])
from lab.bot import OverSsh, expect
from lab.host import Host

# `publish SUITE PACKAGE VERSION [POSTINST]` puts a package in the host's only apt source.
PUBLISH = r"""
publish() {
  folder=/srv/repo/dists/$1/main/binary-$(dpkg --print-architecture); mkdir -p $folder /root/deb/DEBIAN; cd /srv/repo
  control="Package: $2\nVersion: $3\nArchitecture: all\nMaintainer: lab <lab@example.com>\nDescription: A test\n"
  printf "$control" > /root/deb/DEBIAN/control
  printf '#!/bin/sh\n%s\n' "$4" > /root/deb/DEBIAN/postinst; chmod 755 /root/deb/DEBIAN/postinst
  dpkg-deb -b /root/deb $2_$3.deb
  sum() { sha256sum < $1 | cut -c -64; }
  printf "${control}Filename: $2_$3.deb\nSize: $(stat -c %s $2_$3.deb)\nSHA256: $(sum $2_$3.deb)\n\n" >> $folder/Packages
  printf "Suite: $1\nDate: $(date -Ru)\nSHA256:\n $(sum $folder/Packages) $(stat -c %s $folder/Packages) %s\n" \
    ${folder#*$1/}/Packages > dists/$1/Release
  printf 'deb [trusted=yes] copy:/srv/repo %s main\n' $(ls dists) > /etc/apt/sources.list
}
"""
INSTALL = "for name in libssl-lab games-lab; do publish lab $name 1; dpkg -i ${name}_1.deb; done\n"


def approve(bot: OverSsh, *run: str) -> tuple[str, str]:
    """Returns the run's last state, and all that the terminal showed."""
    shown = bot.say("run", *run)
    for gate in bot.ask("pending"):
        shown += bot.say("approve", gate["id"], *["confirm"] * (run[0] == "patch"))
    return bot.ask("show", run[0])["state"], shown


def restart(bot: OverSsh, hosts: list[Host]) -> None:
    def started() -> list[int]:
        return [int(host.sh("systemctl show --value -p ExecMainStartTimestampMonotonic shop")) for host in hosts]

    hosts[2].sh("systemctl stop shop")
    before = started()
    state, shown = approve(bot, "rolling-restart", "service=shop")
    first, second, third = started()
    expect(state == "verified-complete" and before[0] < first < second - 2e6, "one host restarts after the other", shown)
    expect(third == before[2] and "Left out: web3" in shown, "a stopped service is left alone, and named")

    hosts[2].sh("systemctl start shop")
    hosts[0].sh("mkdir /etc/systemd/system/shop.service.d; cd /etc/systemd/system/shop.service.d\n"
                "printf '[Service]\\nRuntimeMaxSec=2\\nRestart=always' > crash.conf; systemctl daemon-reload")
    before = started()
    state, shown = approve(bot, "rolling-restart", "service=shop")
    expect(state == "failed-unrecoverable" and started()[1:] == before[1:], "a crash in the soak stops the rest", shown)
    hosts[0].sh("rm -r /etc/systemd/system/shop.service.d; systemctl daemon-reload; systemctl restart shop")


def patch(bot: OverSsh, hosts: list[Host]) -> None:
    def versions(name: str) -> list[str]:
        return [host.sh(f"dpkg-query -Wf '${{Version}}' {name}") for host in hosts]

    def ups() -> list[int]:
        return [int(host.sh("systemctl show --value -p ActiveEnterTimestampMonotonic ssh")) for host in hosts]

    for host, needs in zip(hosts, ["touch /run/reboot-required", "mkdir -p /boot; touch /boot/vmlinuz-2; sleep 2", ""], strict=True):
        host.sh(f"{PUBLISH}{INSTALL}publish lab games-lab 2; publish lab-security libssl-lab 2 '{needs}'")
    hosts[2].sh(f"{PUBLISH}publish lab libssl-lab 3")
    inits = [host.pid for host in hosts]
    state, shown = approve(bot, "patch")
    expect(state == "verified-complete" and versions("libssl-lab") == ["2", "2", "3"], "security updates go in", shown)
    expect(versions("games-lab") == ["1"] * 3, "other updates do not")
    expect([host.pid != init for host, init in zip(hosts, inits, strict=True)] == [True, True, False], "only due hosts reboot")
    expect(ups()[0] < ups()[1] and all(host.passes("curl -f localhost") for host in hosts), "they come back in turn")
    expect(approve(bot, "patch")[0] == "no-work-found", "a second run has nothing to do")

    hosts[0].sh("echo 'deb copy:/nowhere lab-security main' >> /etc/apt/sources.list")
    state, shown = approve(bot, "patch")
    expect(state == "failed-unrecoverable" and "web1" in shown, "a source that cannot be read is not taken for no updates", shown)


def main() -> None:
    with ExitStack() as stack, ThreadPoolExecutor() as pool:
        hosts = list(pool.map(lambda name: stack.enter_context(closing(Host(name))), ["web1", "web2", "web3"]))
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="lab-bot-")))
        bot = OverSsh(hosts, folder, {}, {"urls": {"shop": "http://127.0.0.1:8000/"}})
        bot.must("init", "--loop", "rolling-restart", "--loop", "patch")
        manifest = folder / "manifests/rolling-restart/loop.yaml"
        manifest.write_text(manifest.read_text().replace("soak: 30s", "soak: 4s"))
        restart(bot, hosts)
        patch(bot, hosts)


if __name__ == "__main__":
    main()
