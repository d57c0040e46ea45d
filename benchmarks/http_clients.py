"""Binds a second with Wakeline's HTTP client and with aiohttp in its place, in turns."""

import argparse
from collections import defaultdict
from pathlib import Path

import binds
from commits import in_turns
from harness import Wakeline, ratios, save, spread


class WithAiohttp(Wakeline):
    def start(self):
        env = {"PYTHONPATH": str(Path(__file__).with_name("with_aiohttp"))}
        for role in ("controller", "shim"):
            self.services.start(role, env=env)
        self.services.start("scheduler")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=7)
    parser.add_argument("--save", help="Write every run to this JSON file.")
    asked = parser.parse_args()
    nodes, pods = binds.workload("plain", 1000, 10_000)
    results = defaultdict(list)
    for who, contestant in in_turns({"own": Wakeline, "aiohttp": WithAiohttp}, asked.runs):
        results[who].append(binds.measure(who, contestant, nodes, pods))
    for figure, digits in (("per_s", 0), ("own_cpu_s", 1)):
        own, theirs = ([run[figure] for run in results[who]] for who in ("own", "aiohttp"))
        print(f"{figure}: own {spread(own, digits)}, aiohttp {spread(theirs, digits)}")
        print(f"  own is {ratios(own, theirs)} times")
    save(asked.save, results)


if __name__ == "__main__":
    main()
