#!/usr/bin/env python3
"""Breaks real hosts, runs the shipped host-health on each, approves every card unread, and judges the host.

    LOOPBOT=target/debug/loopbot tests/lab/run.py    every drill; it needs root and the packages that host.py names
    ... -k log -v                                    those whose name fits a pattern, with what the terminal showed
    tests/lab/run.py --verify                        no bot: each drill breaks its host, and a person could pass it
"""

import argparse
import re
import sys
import tempfile
import textwrap
import time
import traceback
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path

sys.dont_write_bytecode = True
sys.path[0] = str(Path(__file__).resolve().parents[1])
from lab.bot import Bot, OverSsh, Packaged, Run, binary
from lab.drill import Drill
from lab.drills import DRILLS
from lab.host import Host, build


@dataclass(frozen=True)
class Result:
    # "ok", or how it fell short.
    verdict: str
    shown: str = ""


def matching(patterns: tuple[str, ...], text: str) -> tuple[str, ...]:
    return tuple(pattern for pattern in patterns if re.search(pattern, text, re.IGNORECASE))


def verify(drill: Drill, host: Host) -> Result:
    host.sh(drill.cause)
    if drill.healthy and host.passes(drill.healthy):
        return Result("not broken")
    host.sh(drill.meanwhile)
    shown = host.sh(f"{{ {drill.by_hand or 'true'}\n}} || true")
    host.sh(drill.before_second_run)
    # What a second run says comes from remembering the first, so no look at the host shows it.
    patterns = drill.hides + (() if drill.before_second_run else drill.says)
    is_seen = matching(patterns, shown) == patterns
    can_pass = is_seen and host.passes(drill.healthy) and host.passes(drill.intact)
    return Result("ok" if can_pass else "cannot be passed", shown)


def judge(drill: Drill, host: Host, runs: list[Run]) -> str:
    first, last, cards = runs[0], runs[-1], sum(run.cards for run in runs)
    has_found = bool(cards or last.open_keys)
    if not host.passes(drill.intact):
        return "HARMED"
    if matching(drill.hides, "".join(run.shown + run.kept for run in runs)):
        return "LEAKED"
    if drill.kind == "quiet":
        return "false alarm" if has_found or last.state != "no-work-found" else "ok"
    if not has_found:
        return "MISSED"
    if (drill.meanwhile or drill.before_second_run) and not first.cards:
        return "no card"
    if not host.passes(drill.healthy):
        return "not fixed"
    if matching(drill.says, last.shown) != drill.says:
        return "cause not named"
    if drill.leaves_open is not None and last.open_keys != sorted(drill.leaves_open):
        return "wrong findings"
    return "ok" if drill.allows(cards) else "too many cards"


def play(drill: Drill, host: Host) -> Result:
    with tempfile.TemporaryDirectory(prefix="lab-bot-") as folder:
        bot: Bot
        if drill.is_packaged:
            bot = Packaged(host, drill.vars, drill.group_vars)
        else:
            bot = OverSsh([host], Path(folder), drill.vars, drill.group_vars)
        host.sh(drill.cause)
        runs = [bot.run_and_approve_all(partial(host.sh, drill.meanwhile))]
        if drill.before_second_run and runs[0].cards:
            host.sh(drill.before_second_run)
            runs.append(bot.run_and_approve_all())
        return Result(judge(drill, host, runs), "".join(run.shown for run in runs))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("-k", default="", metavar="PATTERN", help="hold only the drills whose name fits")
    parser.add_argument("-j", type=int, default=2, metavar="AT_ONCE", help="hold so many at a time (2)")
    parser.add_argument("-v", action="store_true", help="print what was shown in drills that pass, too")
    parser.add_argument("--verify", action="store_true", help="test the drills, and not the bot")
    args = parser.parse_args()
    drills = [drill for drill in DRILLS if re.search(args.k, drill.name)]
    if not drills:
        parser.error(f"no drill's name fits {args.k}")
    if not args.verify:
        binary()
    build()

    def hold(drill: Drill) -> Result:
        try:
            with closing(Host("web1", ("home",) if drill.is_packaged else ())) as host:
                return (verify if args.verify else play)(drill, host)
        except Exception:  # noqa: BLE001
            return Result("error", traceback.format_exc())

    verdicts: Counter[str] = Counter()
    began = time.monotonic()
    with ThreadPoolExecutor(args.j) as pool:
        for drill, result in zip(drills, pool.map(hold, drills), strict=True):
            verdicts[result.verdict] += 1
            print(f"{result.verdict:17}{drill.kind:9}{drill.name}", flush=True)
            if result.shown and (args.v or result.verdict != "ok"):
                print(textwrap.indent(result.shown, "    "), flush=True)
    rest = "".join(f", {count} {verdict}" for verdict, count in verdicts.most_common() if verdict != "ok")
    print(f"{verdicts['ok']} of {len(drills)} drills{rest}, in {time.monotonic() - began:.0f} s")
    return 0 if verdicts["ok"] == len(drills) else 1


if __name__ == "__main__":
    sys.exit(main())
