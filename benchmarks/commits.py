"""This checkout beside earlier commits, in turns: binds, restart and decisions.

Each commit's code runs in this Python environment. Ratios are taken run by run.
"""

import argparse
import functools
import json
import os
import subprocess
import sys
import tempfile
import time
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path

import binds
import restart
from harness import ControlPlane, Wakeline, create, node, ratios, save, spread

CHECKOUT = Path(__file__).resolve().parent.parent
OURS = "this checkout"


def unpack(commit, folder):
    archive = subprocess.run(
        ["git", "-C", CHECKOUT, "archive", commit], capture_output=True, check=True
    )
    folder.mkdir()
    subprocess.run(["tar", "-x", "-C", folder], input=archive.stdout, check=True)
    return compiled(folder)


def compiled(tree):
    """As pip does on an install. The links in `src` are not followed, so each folder is named."""
    folders = [tree / name for name in ("events", "projections", "services", "src")]
    subprocess.run([sys.executable, "-m", "compileall", "-q", *folders], check=True)
    return tree


def in_turns(trees, runs):
    """The order is reversed every other time, so that nobody always follows the same peer."""
    for run in range(runs):
        yield from sorted(trees.items(), reverse=bool(run % 2))


def binds_per_s(trees, runs):
    nodes, pods = binds.workload("plain", 1000, 10_000)
    for who, tree in in_turns(trees, runs):
        found = binds.measure("commits", functools.partial(Wakeline, tree=tree), nodes, pods)
        yield "binds a second", who, found["per_s"]
        yield "own CPU for the binds, s", who, found["own_cpu_s"]


def restart_s(trees, runs):
    with ControlPlane() as plane, ExitStack() as stack:
        create(plane, (node(f"n{n}", 32, "128Gi") for n in range(5000)))
        create(plane, (restart.resident(number, 5000) for number in range(150_000)))
        all_of = {who: stack.enter_context(Wakeline(plane, tree)) for who, tree in trees.items()}
        for who, wakeline in all_of.items():
            yield "first bind from an empty log, s", who, restart.first_bind_s(plane, wakeline)
            time.sleep(restart.SETTLE_S)
            wakeline.kill()
        for who, _ in in_turns(trees, runs):
            yield (
                "first bind after a restart, s",
                who,
                restart.restart(plane, all_of[who])["first_bind_s"],
            )
            all_of[who].kill()


def decisions_per_s(trees, runs):
    for who, tree in in_turns(trees, runs):
        with tempfile.NamedTemporaryFile() as saved:
            script = [tree / "benchmarks/decisions.py", "--runs", "1", "--save", saved.name]
            env = os.environ | {"PYTHONPATH": str(tree / "src")}
            subprocess.run([sys.executable, *script], env=env, check=True, capture_output=True)
            for title, [run] in json.load(saved).items():
                if title.endswith("Wakeline"):
                    yield f"decisions a second, {title.rpartition(',')[0]}", who, run["per_s"]


MEASURES = {"binds": binds_per_s, "restart": restart_s, "decisions": decisions_per_s}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "commits", nargs="*", default=["85278dc"], help="Default: the first release."
    )
    parser.add_argument("--only", choices=MEASURES, nargs="+", default=list(MEASURES))
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--save", help="Write every run to this JSON file.")
    asked = parser.parse_args()
    results = defaultdict(lambda: defaultdict(list))
    with tempfile.TemporaryDirectory() as folder:
        trees = {each: unpack(each, Path(folder, str(n))) for n, each in enumerate(asked.commits)}
        trees[OURS] = compiled(CHECKOUT)
        for name in asked.only:
            for title, who, value in MEASURES[name](trees, asked.runs):
                results[title][who].append(value)
    for title, field in results.items():
        digits = 0 if "a second" in title else 2
        print(f"{title}: {spread(field[OURS], digits)}")
        for who in asked.commits:
            times = ratios(field[OURS], field[who])
            print(f"  {who}: {spread(field[who], digits)}; ours is {times} times")
    save(asked.save, results)


if __name__ == "__main__":
    main()
