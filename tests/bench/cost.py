#!/usr/bin/env python3
"""What loopbot costs to run. docs/internals/cost.md has the method.

LOOPBOT=target/release/loopbot tests/bench/cost.py [press] [waiting] [history] [hosts] [large] [rollout] [load] [inspection]

Only `inspection` fails if it misses its aim. It needs root, and the packages that tests/lab/host.py names.
"""

import json
import os
import re
import shlex
import shutil
import sqlite3
import subprocess
import sys
import tempfile
import time
import uuid
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from statistics import median

sys.dont_write_bytecode = True
sys.path.append(str(Path(__file__).resolve().parents[1]))
from bot import Bot, timed, until
from lab.bot import OverSsh
from lab.host import Host

ROOT = Path(__file__).resolve().parents[2]
PRESSES = 41
LOOPS = [f"loop-{each}" for each in range(100)]


def gated(stack: ExitStack, folder: Path, loops: list[str]) -> Bot:
    bot = Bot(folder)
    stack.callback(bot.stop)
    for name in loops:
        bot.add_gated_loop(name)
    bot.serve()
    return bot


def press(stack: ExitStack, folder: Path) -> None:
    bot, floor = gated(stack, folder, LOOPS[:1]), sqlite3.connect(folder / "floor.db", isolation_level=None)
    floor.executescript("PRAGMA journal_mode = WAL; PRAGMA synchronous = FULL; CREATE TABLE decisions (n)")

    def least() -> float:
        time.sleep(0.1)
        began = time.time_ns()
        floor.execute("INSERT INTO decisions VALUES (1)")
        subprocess.run(f"date +%s%N > {folder}/floor", shell=True, check=True)
        return (int((folder / "floor").read_text()) - began) / 1e9

    bot.open_gates(LOOPS[:1], PRESSES)
    pairs = [(bot.press(gate), least()) for gate in json.loads(bot.run("pending", "--json"))]
    ours, its = (1000 * median(each) for each in zip(*pairs[1:], strict=True))
    print(f"press to command: {ours:.2f} ms, floor {its:.2f} ms, ratio {ours / its:.2f}")


def waiting(stack: ExitStack, folder: Path) -> None:
    bot = gated(stack, folder, LOOPS)
    bot.open_gates(LOOPS, 10_000)
    print("10,000 gates, just opened: {:.1f} MiB, {:.2f}% of a core".format(*bot.idles(20)))
    restarts = []
    for _ in range(5):
        restarts.append(timed(bot.stop) + timed(bot.serve))
    print(f"restart: {median(restarts):.2f} s, at worst {max(restarts):.2f} s")
    print("after it: {:.1f} MiB, {:.2f}% of a core".format(*bot.idles(20)))


def copy_history(bot: Bot, total: int) -> None:
    """Copies of one finished run with its events, gate and messages, each a minute older than the last."""
    store = bot.store()
    store.row_factory = sqlite3.Row
    first = store.execute("SELECT id FROM runs WHERE ended_at IS NOT NULL").fetchone()["id"]
    tables = {"runs": "id", "events": "run_id", "finishes": "run_id", "gates": "run_id"}
    rows = {
        name: store.execute(f"SELECT * FROM {name} WHERE {key} = ?", [first]).fetchall() for name, key in tables.items()
    }
    rows["outbox"] = store.execute("SELECT * FROM outbox").fetchall()
    number = 1000
    for age in range(total - 1, 0, -1):
        run, place = str(uuid.uuid4()), total - age + 1
        for name, originals in rows.items():
            for original in originals:
                row, number = dict(original), number + 1
                times = {key: row[key] - age * 60_000 for key in ("at", "started_at", "ended_at") if key in row}
                fresh = {"id": run, "run_id": run, "seq": number, "number": place, "iteration": place}
                row |= times | fresh | {"letter_key": f"copy:{number}", "pending": 0}
                values = [row[key] for key in original.keys()]  # noqa: SIM118
                store.execute(f"INSERT INTO {name} VALUES ({', '.join('?' * len(values))})", values)
    store.commit()
    store.close()


def history(stack: ExitStack, folder: Path) -> None:
    bots = {total: gated(stack, folder / str(total), LOOPS[:1]) for total in (10_000, 100_000)}
    for total, bot in bots.items():
        bot.open_gates(LOOPS[:1], 1)
        bot.press(json.loads(bot.run("pending", "--json"))[0])
        until(partial(bot.count, "finishes"), "its end")
        bot.stop()
        copy_history(bot, total)
        with (bot.folder / "loopbot.toml").open("a") as config:
            config.write("[retention]\nruns = 'forever'\nhistory = 'forever'\n")
        bot.serve()
        bot.open_gates(LOOPS[:1], PRESSES)
    gates = {bot: json.loads(bot.run("pending", "--json")) for bot in bots.values()}
    acts: dict[str, Callable[[Bot], float]] = {
        "a press": lambda bot: bot.press(gates[bot].pop()),
        "status": lambda bot: timed(lambda: bot.run("status")),
        "digest": lambda bot: timed(lambda: bot.run("digest")),
    }
    for name, act in acts.items():
        turns = [[act(bot) for bot in bots.values()] for _ in range(PRESSES)]
        few, many = (1000 * median(each) for each in zip(*turns[1:], strict=True))
        print(f"{name}: {few:.2f} ms with 10,000 runs, {many:.2f} ms with 100,000, ratio {many / few:.2f}")
    print("runs still stored:", [bot.count("runs") for bot in bots.values()])


def script_sent_by(bot: Bot, loop: str) -> str:
    """Runs a loop through an `ssh` that keeps its input, and takes the collectors' script out of that."""
    spy, path = bot.folder / "spy", bot.env["PATH"]
    spy.mkdir()
    (spy / "ssh").write_text(f'#!/bin/bash\nexec {shutil.which("ssh")} "$@" < <(tee {spy}/sent-$$ 2>/dev/null)\n')
    (spy / "ssh").chmod(0o755)
    bot.env["PATH"] = f"{spy}:{path}"
    bot.run("run", loop)
    bot.env["PATH"] = path
    # A job's code travels in numbered variables, which are set before the line that starts it.
    jobs = [text for sent in spy.glob("sent-*") if "LOOP_CODE_0=" in (text := sent.read_text())]
    if len(jobs) != 1:
        raise SystemExit(f"one script was expected, and the bot sent {len(jobs)}")
    words = shlex.split(jobs[0].rpartition('\nexec "$@" ')[0])
    return "".join(word.partition("=")[2] for word in words if word.startswith("LOOP_CODE_"))


def hundred_hosts(stack: ExitStack, folder: Path) -> tuple[Bot, Path, list[str]]:
    """Returns a bot, an ssh config and the names of 100 hosts, which lead to three real sshd."""
    fleet = partial(subprocess.run, env=os.environ | {"FLEET_DIR": str(folder / "fleet")}, check=True)
    fleet([ROOT / "tests/hosts/fleet.sh", "up"], stdout=subprocess.DEVNULL)
    stack.callback(fleet, [ROOT / "tests/hosts/fleet.sh", "down"])
    config, names = folder / "ssh_config", [f"{['web1', 'web2', 'db1'][each % 3]}-{each}" for each in range(100)]
    text = (folder / "fleet/ssh_config").read_text().split("Host * ")[0].replace("ConnectTimeout 5", "")
    config.write_text(
        text.replace("web1", "web1*")
        .replace("web2", "web2*")
        .replace("Host db1", "Host db1*")
        .replace(" db1\n", " db1*\n")
    )
    settings = "{ services = ['nginx'], mounts = ['/var/log'], memory_percent = 100, load_per_core = 1000 }"
    tables = "".join(f"[hosts.{name}]\nssh = '{name}'\ngroups = ['all']\nvars = {settings}\n" for name in names)
    return Bot(folder / "bot", f"ssh_config = '{config}'\n{tables}"), config, names


def hosts(stack: ExitStack, folder: Path) -> None:
    bot, config, names = hundred_hosts(stack, folder)
    step = {"builtin": "inspect-host", "each_host": True}
    for rounds in (1, 3):
        bot.add_loop(f"rounds-{rounds}", hosts=["all"], steps=[step | {"id": f"s{n}"} for n in range(rounds)])
    bot.add_loop("one-host", hosts=names[:1], steps=[step | {"id": "inspect"}])
    script = folder / "collectors.sh"
    script.write_text(script_sent_by(bot, "one-host"))

    def plain() -> None:
        calls = [
            subprocess.Popen(["ssh", "-F", config, name, "sh -s"], stdin=script.open(), stdout=subprocess.DEVNULL)
            for name in names
        ]
        if any([call.wait() for call in calls]):  # noqa: C419
            raise SystemExit("plain ssh has failed")

    def logins() -> int:
        return sum(log.read_text().count("Accepted publickey") for log in folder.glob("fleet/*/log"))

    turns = [(timed(lambda: bot.run("run", "rounds-1")), timed(plain)) for _ in range(3)]
    ours, its = (median(each) for each in zip(*turns, strict=True))
    print(f"100 hosts: {ours:.2f} s, plain ssh {its:.2f} s, ratio {ours / its:.2f}")
    before, took = logins(), timed(lambda: bot.run("run", "rounds-3"))
    checked = len(json.loads(bot.run("digest", "--json"))["hosts_checked"])
    print(f"three rounds: {took:.2f} s, {logins() - before} logins; hosts checked: {checked}")


def large(stack: ExitStack, folder: Path) -> None:
    """The most memory that the bot takes while it inspects 5,000 hosts twice. Each host has one finding."""
    bot = Bot(folder, "".join(f"[hosts.h{each}]\nlocal = true\ngroups = ['all']\n" for each in range(5000)))
    stack.callback(bot.stop)
    found = json.dumps({"findings": [{"key": "updates", "severity": "low", "title": "3 updates are waiting"}]})
    step = {"id": "inspect", "run": f"echo '{found}'", "each_host": True, "output": "findings"}
    bot.add_loop("look", hosts=["all"], webhook={"token_env": "HOOK_TOKEN"}, intake="none", steps=[step])
    bot.serve()
    began = time.monotonic()
    for runs in (1, 2):
        bot.call("/hooks/look", b'{"n": %d}' % runs)
        until(lambda: bot.count("finishes") == runs, "the run to end", 0.5)  # noqa: B023
    assert bot.service
    peak = int(Path(f"/proc/{bot.service.pid}/status").read_text().split("VmHWM:")[1].split()[0]) / 1024
    print(f"5,000 hosts: {peak:.0f} MiB, {(time.monotonic() - began) / 2:.0f} s a run, {bot.count('findings')} findings")


def rollout(stack: ExitStack, folder: Path) -> None:
    """A precheck, a command and a check on 100 hosts, in waves of 1 and then 25%, beside ansible-playbook."""
    bot, config, names = hundred_hosts(stack, folder)
    # Names with one address share a lock, so each gets an address of its own, and socat leads that to its sshd.
    relayed = config.read_text().replace("HostName 127.0.0.1", "ProxyCommand socat - TCP:127.0.0.1:%p,nodelay")
    config.write_text(re.sub(r"Port (\d+)", r"Port \1\n  HostKeyAlias [127.0.0.1]:\1", relayed))
    precheck, command, verify = "test -d /tmp", "touch /tmp/changed", "test -e /tmp/changed"
    plan = {"title": "Touch", "risk": "low", "precheck": precheck, "commands": [command], "verify": verify}
    planner = {"id": "plan", "plan": plan}
    gated = [{"id": "review", "gate": {"plan": "plan"}}, {"id": "execute", "apply": "review"}]
    bot.add_loop("roll", hosts=["all"], steps=[planner | {"each_host": True}, *gated])

    def ours() -> None:
        # `run` exits with 1 when its run waits for an approval.
        subprocess.run([bot.binary, "run", "roll"], cwd=bot.folder, env=bot.env, capture_output=True, check=False)
        bot.run("approve", json.loads(bot.run("pending", "--json"))[0]["id"])

    def ansible(module: str) -> None:
        tasks = [{module: line} for line in (precheck, command, verify)]
        play = {"hosts": "all", "gather_facts": False, "serial": [1, "25%"], "tasks": tasks}
        (folder / "play.yaml").write_text(json.dumps([play]))
        settings = {
            "ANSIBLE_SSH_ARGS": f"-F {config} -o ControlMaster=auto -o ControlPersist=5s",
            "ANSIBLE_SSH_CONTROL_PATH_DIR": str(folder / "cp"),
            "ANSIBLE_PIPELINING": "1",
            "ANSIBLE_PYTHON_INTERPRETER": "/usr/bin/python3",
            "ANSIBLE_TIMEOUT": "60",
            "LC_ALL": "C.UTF-8",
            "HOME": str(folder),
        }
        words = ["ansible-playbook", "--forks", "25", "-i", ",".join(names), str(folder / "play.yaml")]
        done = subprocess.run(words, env=bot.env | settings, input="", capture_output=True, text=True, check=False)
        if done.returncode:
            raise SystemExit(f"ansible-playbook has failed: {done.stdout[-2000:]}{done.stderr}")

    took = timed(ours)
    if (state := json.loads(bot.run("show", "roll", "--json"))["state"]) != "verified-complete":
        raise SystemExit(f"the rollout ended {state}")
    for module in ("command", "raw"):
        its = timed(partial(ansible, module))
        print(f"a rollout to 100 hosts: {took:.1f} s, ansible with `{module}` {its:.1f} s, ratio {took / its:.2f}")


def load(stack: ExitStack, folder: Path) -> None:
    """Ever more runs a second, among presses, until it falls behind. BENCH_DATABASE may name an empty PostgreSQL."""
    database, seconds, ticks = os.environ.get("BENCH_DATABASE"), 15, folder / "ticks"
    bot = Bot(folder, (f"database = '{database}'\n" if database else "") + "[hosts.here]\nlocal = true")
    stack.callback(bot.stop)
    bot.add_gated_loop("gated")
    for name in LOOPS[:20]:
        step = {"id": "tick", "run": f"echo >> {ticks}"}
        bot.add_loop(name, webhook={"token_env": "HOOK_TOKEN"}, intake="none", overlap="allow", steps=[step])
    bot.serve()

    def ask(began: float, rate: int, nth: int) -> bool:
        time.sleep(max(0, began + nth / rate - time.monotonic()))
        return bot.call(f"/hooks/{LOOPS[nth % 20]}", b'{"n": %d}' % time.time_ns())

    for rate in (5, 10, 25, 50, 75, 100, 150, 200, 300, 400):
        for _ in range(seconds):
            bot.call("/hooks/gated", b'{"n": %d}' % time.time_ns())
        until(lambda: len(json.loads(bot.run("pending", "--json"))) == seconds, "the gates", 0.2)
        gates, presses = json.loads(bot.run("pending", "--json")), []
        ticks.write_text("")
        with ThreadPoolExecutor(16) as askers:
            began = time.monotonic()
            taken = askers.map(partial(ask, began, rate), range(rate * seconds))
            for nth, gate in enumerate(gates):
                time.sleep(max(0, began + nth + 0.503 - time.monotonic()))
                presses.append(1000 * bot.press(gate))
            time.sleep(max(0, began + seconds - time.monotonic()))
            done = ticks.stat().st_size / (time.monotonic() - began)
        usual, worst, refused = median(presses), max(presses), list(taken).count(False)
        print(f"{rate} runs a second asked, {done:.0f} made, {refused} calls refused", end="; ")
        print(f"a press {usual:.0f} ms, at worst {worst:.0f}")
        if done < 0.9 * rate:
            break


def inspection(stack: ExitStack, folder: Path) -> None:
    """What one run of the shipped host-health costs a healthy host, from its login until the host is idle again."""
    host = Host("web1")
    stack.callback(host.close)
    # sshd then logs each session, and logind ends a login's service manager at once instead of 10 s later.
    host.sh(
        "echo 'LogLevel VERBOSE' > /etc/ssh/sshd_config.d/bench.conf\n"
        "echo UserStopDelaySec=0 >> /etc/systemd/logind.conf; systemctl restart ssh systemd-logind"
    )
    bot = OverSsh([host], folder, {}, {})

    def once_idle() -> float:
        until(lambda: not host.has_a_login(), "the login to end", 0.1, 60)
        time.sleep(1)
        return host.processor_seconds()

    def sessions() -> int:
        return host.sh("journalctl --sync; journalctl -t sshd").count("Starting session:")

    def cost(act: Callable[[], object]) -> tuple[int, float]:
        sessions_before, before = sessions(), once_idle()
        act()
        seconds = once_idle() - before
        return sessions() - sessions_before, seconds

    def inspect() -> None:
        if (state := bot.ask("run", "host-health")["state"]) != "no-work-found":
            raise SystemExit(f"the host should be healthy, but the run ended {state}")

    login = partial(subprocess.run, ["ssh", "-nF", folder / "ssh_config", host.name, "true"], check=True)
    turns = [(*cost(inspect), *cost(login)) for _ in range(9)]
    counts, ours, bare_counts, bare = zip(*turns, strict=True)
    if set(bare_counts) != {1}:
        raise SystemExit(f"sessions are not counted right: single logins came to {bare_counts}")
    print(f"an inspection: ssh sessions {max(counts)}, the host's processor {median(ours):.2f} s", end=" ")
    print(f"(from {min(ours):.2f} to {max(ours):.2f}); a bare login {median(bare):.2f} s")
    if max(counts) > 1 or median(ours) > 1:
        raise SystemExit("an inspection may take one session, and one second of the host's processor")


if __name__ == "__main__":
    ALL = {each.__name__: each for each in (press, waiting, history, hosts, large, rollout, load, inspection)}
    if "LOOPBOT" not in os.environ or not set(sys.argv[1:]) <= ALL.keys():
        raise SystemExit(__doc__)
    for chosen in sys.argv[1:] or ALL:
        with tempfile.TemporaryDirectory() as scratch, ExitStack() as cleaning:
            ALL[chosen](cleaning, Path(scratch))
