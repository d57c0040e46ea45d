"""What tracing adds to the fold, beside making one span for each event with opentelemetry-sdk.

It also times what a restart and a scrape spend on a large state. All figures are CPU time.
"""

import argparse
import time
from collections import defaultdict

import replay
from harness import save, spread
from opentelemetry.sdk.trace import TracerProvider

from wakeline.events.log.interface import Entry
from wakeline.events.log.memory import MemoryLog
from wakeline.events.record import encode_event, encode_record
from wakeline.events.types.lifecycle import TermClaimed
from wakeline.projections.fold import Fold
from wakeline.projections.traces.tracer import Tracer
from wakeline.services.common.runtime.clock import Clock
from wakeline.services.common.runtime.host import Host
from wakeline.services.common.runtime.process import tune_process
from wakeline.services.common.telemetry.gauges import Gauges


def entries_for(waves):
    claims = [(writer, [TermClaimed("benchmark", "home")]) for writer in ("shim", "scheduler")]
    counts = defaultdict(int)
    for sequence, (writer, events) in enumerate([*claims, *replay.records(waves)], 1):
        data = encode_record(writer, "term", counts[writer], 0, map(encode_event, events))
        counts[writer] += 1
        yield Entry(sequence, writer, data)


def untraced(fold, entries):
    for entry in entries:
        fold.apply(entry)


def projected(fold, entries):
    tracer = Tracer()
    for entry in entries:
        for step in fold.steps(entry):
            tracer.take(step)
            tracer.drain()


def instrumented(fold, entries):
    tracer = TracerProvider().get_tracer("benchmark")
    for entry in entries:
        for step in fold.steps(entry):
            tracer.start_span(step.event.wire_name(), attributes={"at": step.position}).end()


def cpu_s(work, *arguments):
    began_s = time.process_time()
    work(*arguments)
    return time.process_time() - began_s


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=200_000)
    parser.add_argument("--pods", type=int, default=150_000)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--save", help="Write every run to this JSON file.")
    asked = parser.parse_args()
    # As the wakeline command sets it.
    tune_process()
    results = defaultdict(list)
    entries = list(entries_for(asked.events // (5 * replay.PER_RECORD)))
    for _ in range(asked.runs):
        for work in (untraced, projected, instrumented):
            fold = Fold("")
            took_s = cpu_s(work, fold, entries)
            results[f"{work.__name__}, µs an event"].append(took_s / fold.events_folded * 1e6)
    replay.LIVE_WAVES = asked.pods // replay.PER_RECORD
    host = Host(MemoryLog("log"), [], clock=Clock(), instance="benchmark", homes={})
    untraced(host.follower.fold, entries_for(replay.LIVE_WAVES))
    for _ in range(asked.runs):
        gauges = Gauges(host)
        gauges.caught_up = True
        results["resuming traces, ms"].append(cpu_s(Tracer().resume, host.follower.state) * 1000)
        for which in ("first", "later"):
            results[f"{which} scrape, ms"].append(cpu_s(list, gauges.collect()) * 1000)
    for name, values in results.items():
        print(f"{name}: {spread(values, 1)}")
    save(asked.save, results)


if __name__ == "__main__":
    main()
