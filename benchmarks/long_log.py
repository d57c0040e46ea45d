"""A restart on a log with ten times the history, beside one on the shorter log.

Both end with the same 20,000 pods. The clock runs from starting a killed scheduler until it has
folded the whole log and leads: with its snapshot, and with that deleted.
"""

import argparse
import tempfile
import time
from collections import defaultdict
from contextlib import ExitStack
from pathlib import Path

import uvloop
from harness import NatsServer, save, spread
from replay import PER_RECORD, fill_log

from support.services import Services

EVENT_COUNTS = (200_000, 2_000_000)


def start_s(scheduler):
    terms, began = scheduler.output().count("leads in term"), time.monotonic()
    scheduler.start()
    return until_it_leads(scheduler, terms) - began


def until_it_leads(scheduler, terms_before):
    while scheduler.output().count("leads in term") == terms_before:
        scheduler.check_running()
        time.sleep(0.005)
    return time.monotonic()


def stopped_scheduler(stack, events):
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
    nats = stack.enter_context(NatsServer(folder / "nats"))
    uvloop.run(fill_log(nats.url, events // (5 * PER_RECORD)))
    scheduler = stack.enter_context(Services(folder, nats.url)).start("scheduler")
    until_it_leads(scheduler, 0)
    scheduler.terminate()
    (snapshot,) = folder.rglob("*.snapshot")
    return scheduler, snapshot


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=5)
    parser.add_argument("--save", help="Write every run to this JSON file.")
    asked, results = parser.parse_args(), defaultdict(list)
    with ExitStack() as stack:
        sites = {events: stopped_scheduler(stack, events) for events in EVENT_COUNTS}
        for events, (scheduler, snapshot) in [*sites.items()] * asked.runs:
            results[f"{events:,} events, with its snapshot"].append(start_s(scheduler))
            scheduler.kill()
            snapshot.unlink()
            results[f"{events:,} events, without"].append(start_s(scheduler))
            scheduler.terminate()  # That saves a snapshot again.
            start_s(scheduler)
            scheduler.kill()
    for title, runs in results.items():
        print(f"{title}: {spread(runs, 2)} s")
    save(asked.save, results)


if __name__ == "__main__":
    main()
