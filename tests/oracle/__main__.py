"""Run it from the folder `tests`: python -m oracle --scenes 1-20000 --jobs 2"""

import argparse
import sys
import time
from collections import Counter
from concurrent.futures import ProcessPoolExecutor

from oracle.rules import TRIALS
from oracle.sweep import sweep


def seeds_in(text):
    first, _, last = text.partition("-")
    seeds = range(int(first), int(last or first) + 1)
    if not seeds:
        raise ValueError(text)
    return seeds


def main(arguments=None):
    parser = argparse.ArgumentParser(prog="oracle", description=__doc__)
    parser.add_argument("--scenes", type=seeds_in, default="1-1000", help="a seed, or A-B")
    parser.add_argument("--jobs", type=int, default=1, help="how many processes play them")
    parser.add_argument("--stories", type=int, default=1, help="how many failures to tell in full")
    options, began = parser.parse_args(arguments), time.monotonic()
    seeds, jobs = options.scenes, options.jobs
    if jobs > 1:
        with ProcessPoolExecutor(jobs) as pool:
            results = list(pool.map(sweep, (seeds[start::jobs] for start in range(jobs))))
    else:
        results = [sweep(seeds)]
    failures = sorted(each for found, _ in results for each in found)
    trials = sum((counts for _, counts in results), Counter())
    for failure in failures[: options.stories]:
        print(f"Scene {failure.seed}\n{failure.story}\n{failure.verdict}\n")
    for failure in failures:
        print(f"Scene {failure.seed} fails {failure.verdict}")
    for rule, cases in TRIALS.items():
        print(f"{rule:16}", "; ".join(f"{trials[rule, case]:,} {case}" for case in cases))
    print(f"{len(failures)} of {len(seeds):,} scenes failed, in {time.monotonic() - began:.0f} s")
    return 1 if failures else 0


if __name__ == "__main__":
    sys.exit(main())
