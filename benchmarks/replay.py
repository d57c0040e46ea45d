"""Events a second through the real projections from JetStream, beside the eventsourcing library.

Both read the same events: the whole lives of pods, in applications of 50, on 1,000 nodes. The
library reads them from its SQLite store, and its projection only keeps each pod's latest event.
"""

import argparse
import gc
import tempfile
import time
import uuid
from collections import defaultdict
from pathlib import Path

import msgspec
import uvloop
from eventsourcing.application import Application as Store
from eventsourcing.domain import DomainEvent
from harness import NatsServer, save, spread

from wakeline.events.facts.applications import Application
from wakeline.events.facts.nodes import Node
from wakeline.events.facts.pods import Pod, PodSpec
from wakeline.events.log.opening import LogSettings, open_log
from wakeline.events.record import encode_event, encode_record
from wakeline.events.types import cluster
from wakeline.events.types.lifecycle import TermClaimed
from wakeline.events.types.placements import PodPlaced
from wakeline.services.reading.replay import replay

NODES = 1000
PER_RECORD = 256
LIVE_WAVES = 80


def wave(number):
    """One record's worth of pods."""
    for n in range(number * PER_RECORD, (number + 1) * PER_RECORD):
        app = f"a{n // 50}"
        requests = {"cpu": 100 + n // 50 % 20 * 10, "memory": 2**26, "pods": 1}
        uid, spec = str(uuid.UUID(int=n)), PodSpec("wakeline", True, requests)
        yield Pod(uid, "default", f"p{n}", f"default/{app}", spec, {"app": app}), f"n{n % NODES}"


def records(waves):
    """Each writer with its events."""
    room = {"cpu": 64_000, "memory": 2**37, "pods": 110}
    yield "shim", [cluster.NodeObserved(Node(f"u{n}", f"n{n}", room)) for n in range(NODES)]
    for number in range(waves):
        pods = list(wave(number))
        ids = dict.fromkeys(pod.application for pod, _ in pods)
        apps = [Application(id, "default", id[8:], "label") for id in ids]
        named = [((pod.uid, pod.namespace, pod.name), node) for pod, node in pods]
        seen = [cluster.PodObserved(pod) for pod, _ in pods]
        yield "shim", [*map(cluster.ApplicationDeclared, apps), *seen]
        yield "scheduler", [PodPlaced(*name, node, "9.0", causes=("8.1",)) for name, node in named]
        yield "shim", [cluster.PodBound(*name, node, causes=("9.1",)) for name, node in named]
        yield "shim", [cluster.PodStatusChanged(*name, "Running", True) for name, _ in named]
        if number >= LIVE_WAVES:
            old = wave(number - LIVE_WAVES)
            yield "shim", [cluster.PodRemoved(pod.uid, pod.namespace, pod.name) for pod, _ in old]


async def wakeline_rates(address, waves, runs):
    log = await open_log(LogSettings(address), writable=True)
    await log.bounds()
    counts = {"shim": 0, "scheduler": 0}
    for writer in counts:
        claim = [encode_event(TermClaimed("benchmark", "home"))]
        await log.append(writer, encode_record(writer, "term", 0, 0, claim))
    for writer, events in records(waves):
        counts[writer] += 1
        encoded = map(encode_event, events)
        await log.append(writer, encode_record(writer, "term", counts[writer], 0, encoded))
    rates = []
    for _ in range(runs):
        began = time.perf_counter()
        fold = await replay(log)
        rates.append(fold.events_folded / (time.perf_counter() - began))
        on_nodes = sum(len(usage.pods) for usage in fold.state.cluster.usage.values())
        assert on_nodes == min(waves, LIVE_WAVES) * PER_RECORD
    await log.close()
    return rates


class Happened(DomainEvent):
    fields: dict


def eventsourcing_rates(path, waves, runs):
    store = Store(env={"PERSISTENCE_MODULE": "eventsourcing.sqlite", "SQLITE_DBNAME": str(path)})
    now, stream, count = Happened.create_timestamp(), uuid.uuid4(), 0
    for _, events in records(waves):
        numbered = enumerate(map(msgspec.to_builtins, events), count + 1)
        store.events.put(
            [
                Happened(originator_id=stream, originator_version=n, timestamp=now, fields=fields)
                for n, fields in numbered
            ]
        )
        count += len(events)
    rates = []
    for _ in range(runs):
        began, latest = time.perf_counter(), {}
        for start in range(1, count + 1, 1000):
            for stored in store.recorder.select_notifications(start, 1000):
                fields = store.mapper.to_domain_event(stored).fields
                latest[fields.get("uid")] = fields
        rates.append(count / (time.perf_counter() - began))
        assert len(latest) > waves * PER_RECORD
    return rates


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, nargs="+", default=[500_000])
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--alone", action="store_true", help="Run no peer.")
    parser.add_argument("--save", help="Write every run to this JSON file.")
    asked = parser.parse_args()
    # As the wakeline command sets it. It helps both alike.
    gc.set_threshold(50_000, 20, 100)
    results = defaultdict(dict)
    for count in asked.events:
        waves = count // (5 * PER_RECORD)
        with tempfile.TemporaryDirectory() as folder, NatsServer(folder) as nats:
            results[count]["Wakeline"] = uvloop.run(wakeline_rates(nats.url, waves, asked.runs))
            if not asked.alone:
                rates = eventsourcing_rates(Path(folder) / "events.db", waves, asked.runs)
                results[count]["eventsourcing"] = rates
        for who, rates in results[count].items():
            print(f"About {count:,} events, {who}: {spread(rates)} events/s", flush=True)
    save(asked.save, results)


if __name__ == "__main__":
    main()
