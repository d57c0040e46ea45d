"""Shows `project`, which keeps your own tables. For a plain bill, `wakeline usage` is enough.

python examples/chargeback.py nats://127.0.0.1:4222 usage.db [--no-follow]  # then read gpu_hours
"""

import asyncio
import sqlite3
import sys

import wakeline

SCHEMA = """
CREATE TABLE IF NOT EXISTS runs (uid PRIMARY KEY, team, gpus, start_ms, end_ms);
CREATE VIEW IF NOT EXISTS gpu_hours AS SELECT team, sum(gpus * max(0,
  coalesce(end_ms, strftime('%s') * 1000) - start_ms)) / 3.6e6 AS hours FROM runs GROUP BY team;
"""


def charge(db: sqlite3.Connection, change: wakeline.Change) -> None:
    pod = change.after or change.before
    if pod.node and (gpus := pod.spec.requests.get("nvidia.com/gpu")):
        start_ms = (pod.times and pod.times.bound_ms) or change.time_ms
        run = (pod.uid, pod.labels.get("team", "none"), gpus, start_ms)
        db.execute("INSERT OR IGNORE INTO runs VALUES (?, ?, ?, ?, NULL)", run)
        if pod.finished or change.after is None:
            end = ((pod.times and pod.times.finished_ms) or change.time_ms, pod.uid)
            db.execute("UPDATE runs SET end_ms = coalesce(end_ms, ?) WHERE uid = ?", end)


async def main(address: str, path: str, *flags: str) -> None:
    db = sqlite3.connect(path)
    db.executescript(SCHEMA)
    async with wakeline.connect(address) as log:
        await log.project(db, charge, "pod", follow="--no-follow" not in flags)


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
