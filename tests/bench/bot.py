"""One loopbot in a scratch folder, and the ways to time it."""

import json
import os
import pwd
import socket
import sqlite3
import subprocess
import time
import urllib.request
from collections.abc import Callable
from pathlib import Path
from typing import Any

import telegram

HOOK_TOKEN = "made-up-hook-token"


def until(is_so: Callable[[], object], what: str, pause: float = 0.005, seconds: float = 900) -> None:
    end = time.monotonic() + seconds
    while not is_so():
        if time.monotonic() > end:
            raise SystemExit(f"waited in vain for {what}")
        time.sleep(pause)


def timed(act: Callable[[], object]) -> float:
    began = time.perf_counter()
    act()
    return time.perf_counter() - began


class Bot:
    def __init__(self, folder: Path, config: str = "[hosts.here]\nlocal = true") -> None:
        self.folder, self.chat = folder, telegram.Telegram()
        self.binary = os.path.abspath(os.environ["LOOPBOT"])
        self.env = {"PATH": os.environ["PATH"], "TELEGRAM_BOT_TOKEN": telegram.TOKEN, "HOOK_TOKEN": HOOK_TOKEN}
        self.service: subprocess.Popen[bytes] | None = None
        with socket.socket() as probe:
            probe.bind(("127.0.0.1", 0))
            self.address = f"127.0.0.1:{probe.getsockname()[1]}"
        (folder / "manifests").mkdir(parents=True)
        (folder / "ledger").touch()
        (folder / "loopbot.toml").write_text(
            f"{config}\n[telegram]\napi_url = '{self.chat.url}'\n[http]\nlisten = '{self.address}'\n"
            f"[channels.ops]\ntelegram = {telegram.GROUP}\n[defaults]\nchannel = 'ops'\napprovers = ['ana']\n"
            f"[people.ana]\ntelegram = {telegram.PERSON}\nos_user = '{pwd.getpwuid(os.getuid()).pw_name}'\n"
        )

    def add_loop(self, name: str, **keys: Any) -> None:
        manifest = {"version": 1, "name": name, "objective": "Done.", "autonomy": "draft"} | keys
        (self.folder / f"manifests/{name}.yaml").write_text(json.dumps(manifest))

    def add_gated_loop(self, name: str) -> None:
        """Each call of its webhook opens a gate, whose command writes down when it began."""
        plan = {"title": "Tick", "host": "here", "risk": "low", "commands": [f"date +%s%N >> {self.folder}/ledger"]}
        steps = [
            {"id": "plan", "run": f"echo '{json.dumps(plan)}'", "output": "plan"},
            {"id": "review", "gate": {"plan": "plan"}},
            {"id": "execute", "apply": "review"},
        ]
        hook = {"token_env": "HOOK_TOKEN"}
        self.add_loop(name, hosts=["here"], webhook=hook, intake="none", overlap="allow", steps=steps)

    def run(self, *words: str) -> str:
        done = subprocess.run([self.binary, *words], cwd=self.folder, env=self.env, capture_output=True, check=False)
        if done.returncode:
            raise SystemExit(f"loopbot {words} failed: {done.stdout.decode()}{done.stderr.decode()}")
        return done.stdout.decode()

    def call(self, path: str, body: bytes | None = None) -> bool:
        request = urllib.request.Request(
            f"http://{self.address}{path}", body, {"Authorization": f"Bearer {HOOK_TOKEN}"}
        )
        try:
            with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request):
                return True
        except OSError:
            return False

    def serve(self) -> None:
        """Until it has read its loops, caught up and connected."""
        with (self.folder / "log").open("ab") as log:
            self.service = subprocess.Popen([self.binary, "serve"], cwd=self.folder, env=self.env, stderr=log)
        until(lambda: self.call("/healthz"), "the bot to start", seconds=60)

    def stop(self) -> None:
        if self.service:
            self.service.terminate()
            self.service.wait()
            # Its last poll must not take a press that is meant for the next bot.
            self.chat.updates = type(self.chat.updates)()

    def store(self) -> sqlite3.Connection:
        return sqlite3.connect(self.folder / "data/loopbot.db", timeout=60)

    def count(self, rows: str) -> int:
        store = self.store()
        count = int(store.execute(f"SELECT COUNT(*) FROM {rows}").fetchone()[0])
        store.close()
        return count

    def open_gates(self, loops: list[str], count: int) -> None:
        before = self.count("gates WHERE is_open = 1")
        for each in range(count):
            hook = f"/hooks/{loops[each % len(loops)]}"
            until(lambda: self.call(hook, b'{"n": %d}' % time.time_ns()), "the webhook", 0.1)  # noqa: B023
        until(lambda: self.count("gates WHERE is_open = 1") == before + count, "the gates", 0.2)

    def press(self, gate: dict[str, str]) -> float:
        """Seconds from the press to the start of its command."""
        ledger = self.folder / "ledger"
        size, began = ledger.stat().st_size, time.time_ns()
        self.chat.press(f"approve:{gate['id']}:{gate['plan_sha256'][:16]}")
        time.sleep(0.1)
        until(lambda: ledger.stat().st_size > size, "the command", seconds=30)
        return (int(ledger.read_text().split()[-1]) - began) / 1e9

    def idles(self, seconds: float) -> tuple[float, float]:
        """Resident MiB, and percent of one core."""
        assert self.service
        process = Path(f"/proc/{self.service.pid}")

        def used() -> int:
            return sum(int((thread / "schedstat").read_text().split()[0]) for thread in (process / "task").iterdir())

        # Threads that have nothing to do end within this, and take their counts with them.
        time.sleep(12)
        before = used()
        time.sleep(seconds)
        pages = int((process / "statm").read_text().split()[1])
        return pages * os.sysconf("SC_PAGESIZE") / 2**20, (used() - before) / seconds / 1e7
