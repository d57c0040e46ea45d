"""Runs many seeds: `python -m wakeline.services.simulation --seeds 1-10000 --jobs 2`."""

import argparse
import asyncio
import contextlib
import functools
import gc
import logging
import multiprocessing
import re
import signal
import sys
import time
import traceback
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from wakeline.events.errors import WakelineError
from wakeline.events.log.sqlite import write_log_file
from wakeline.services.simulation.fuzz.checker import Violation
from wakeline.services.simulation.fuzz.faults import Faults
from wakeline.services.simulation.fuzz.seeds import all_workloads, run_seed
from wakeline.services.simulation.loop import current_process

_COMMAND = "python -m wakeline.services.simulation"
_PROGRESS_EVERY_S = 10


@dataclass
class _Outcome:
    seed: int
    workloads: list[str]
    failure: str
    fingerprint: str
    counts: tuple[int, int, int]


def main(arguments: Sequence[str] | None = None) -> int:
    options = _parse(arguments)
    began_s = reported_s = time.monotonic()
    failed, totals = 0, [0, 0, 0]
    play = functools.partial(_play, options)
    with contextlib.ExitStack() as stack:
        outcomes = map(play, options.seeds)
        if options.jobs > 1:
            pool = multiprocessing.Pool(
                options.jobs, signal.signal, (signal.SIGINT, signal.SIG_IGN)
            )
            outcomes = stack.enter_context(pool).imap(play, options.seeds, 4)  # type: ignore[assignment]
        for done, outcome in enumerate(outcomes, 1):
            totals = [sum(pair) for pair in zip(totals, outcome.counts, strict=True)]
            if options.fingerprints:
                print(outcome.seed, outcome.fingerprint)
            if outcome.failure:
                failed += 1
                print(_describe_failure(outcome, options), flush=True)
            if time.monotonic() - reported_s > _PROGRESS_EVERY_S:
                reported_s = time.monotonic()
                print(f"{done:,} of {len(options.seeds):,} seeds, {failed} failed", file=sys.stderr)
    print(
        f"{failed:,} of {len(options.seeds):,} seeds failed: {totals[0]:,} faults, "
        f"{totals[1]:,} records and {totals[2]:,} binds in {time.monotonic() - began_s:.1f} s."
    )
    return 1 if failed else 0


def _parse(arguments: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(_COMMAND, description="Run the services under seeded faults.")
    add = parser.add_argument
    add("--seeds", type=_seed_range, default="1-100", metavar="A-B", help="a range, or one seed")
    add("--jobs", type=int, default=1, metavar="N", help="how many processes to use")
    add("--workload", action="append", choices=all_workloads(), help="use only these")
    add("--fault", action="append", choices=Faults.KINDS, help="use only these")
    add("-v", "--verbose", action="count", default=0, help="tell the story; twice for records too")
    add("--save-log", type=Path, metavar="FILE", help="keep one seed's log, to read with --log")
    add("--fingerprints", action="store_true", help="print a hash of each seed's log")
    options = parser.parse_args(arguments)
    if options.save_log and len(options.seeds) > 1:
        parser.error("--save-log takes one seed")
    chosen = options.workload or ()
    if len(chosen) > 1 and (alone := [name for name in chosen if all_workloads()[name].alone]):
        parser.error(f"the workload {alone[0]} cannot share a run with others")
    return options


def _seed_range(text: str) -> range:
    match = re.fullmatch(r"([0-9]{1,18})(?:-([0-9]{1,18}))?", text)
    seeds = range(int(match[1]), int(match[2] or match[1]) + 1) if match else None
    if not seeds:
        raise argparse.ArgumentTypeError(f"{text!r} is no range of seeds, such as 1-1000")
    return seeds


def _play(options: argparse.Namespace, seed: int) -> _Outcome:
    _set_up_logging(options.verbose)
    run = run_seed(seed, workloads=options.workload or (), faults=options.fault)
    if options.save_log:
        asyncio.run(write_log_file(options.save_log, run.log_id, run.entries, overwrite=True))
    failure = str(run.failure or "")
    if run.failure and not isinstance(run.failure, Violation):
        failure = "".join(traceback.format_exception(run.failure))
    counts = (len(run.faults), run.records, run.binds)
    return _Outcome(seed, run.workloads, failure, run.fingerprint, counts)


def _describe_failure(outcome: _Outcome, options: argparse.Namespace) -> str:
    narrowing = [f" --workload {name}" for name in options.workload or ()]
    narrowing += [f" --fault {name}" for name in options.fault or ()]
    return (
        f"Seed {outcome.seed} ({', '.join(outcome.workloads)}) failed. {outcome.failure}\n"
        f"  To see it again: {_COMMAND} --seeds {outcome.seed}{''.join(narrowing)} -v"
    )


class _Story(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        loop, process = asyncio._get_running_loop(), current_process()
        speaker = process.name if process else "-"
        return f"{loop.time() if loop else 0:8.3f} {speaker:12} {super().format(record)}"


@functools.cache
def _set_up_logging(verbosity: int) -> None:
    handler = logging.StreamHandler(sys.stdout)
    handler.setFormatter(_Story())
    logger = logging.getLogger("wakeline")
    logger.addHandler(handler)
    logger.setLevel((logging.CRITICAL, logging.INFO, logging.DEBUG)[min(verbosity, 2)])


if __name__ == "__main__":
    # A run keeps nearly all that it makes until it ends, so frequent collections find nothing.
    gc.set_threshold(200_000, 3, 3)
    signal.signal(signal.SIGPIPE, signal.SIG_DFL)
    try:
        sys.exit(main())
    except WakelineError as fault:
        sys.exit(str(fault))
    except KeyboardInterrupt:
        sys.exit(130)
