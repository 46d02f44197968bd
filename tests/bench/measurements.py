#!/usr/bin/env python3
"""Prints the size of a month of measurements for 1,000 hosts, in the store's own table."""

import json
import random
import sqlite3
from pathlib import Path

HOSTS = 1000
# What is left of a month after thinning. A test in crates/model/src/state/measurement.rs pins this.
SAMPLES = 248
KEYS = ["disk:/", "disk:/var", "inodes:/", "inodes:/var", "memory", "load"]

db = sqlite3.connect(":memory:")
db.executescript((Path(__file__).parents[2] / "migrations/0004_on_call.sql").read_text())
for sample in range(SAMPLES):
    at = 1_800_000_000_000 + sample * 1_800_000
    for host in range(HOSTS):
        data = [[key, round(random.uniform(1, 99), 2), "%", 90.0] for key in KEYS]
        body = json.dumps({"v": 1, "data": data}, separators=(",", ":"))
        db.execute("INSERT INTO measurements VALUES (?, 'inspect', ?, ?, ?)", (f"web{host}", at, at, body))
(size,) = db.execute("SELECT page_count * page_size FROM pragma_page_count, pragma_page_size").fetchone()
print(f"{size / 1e6:.0f} MB for {HOSTS} hosts with {len(KEYS)} measurements each")
