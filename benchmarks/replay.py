"""Events a second through the real projections from JetStream, beside the eventsourcing library.

All read the same events: the whole lives of pods, in applications of 50, on 1,000 nodes. The
library reads them from its SQLite store in two ways. It rebuilds each object as an aggregate, which
is how it replays state. Or it only decodes each event, which is the fastest that it can go.

Records have runs of 256 events of one type, which favours Wakeline, and NATS has a core of its own.
"""

import argparse
import gc
import tempfile
import time
import uuid
from collections import Counter, defaultdict
from pathlib import Path

import msgspec
import uvloop
from eventsourcing.application import Application as Store
from eventsourcing.domain import Aggregate, AggregateCreated, AggregateEvent
from eventsourcing.utils import get_topic
from harness import NatsServer, ratios, save, spread

from wakeline.events.facts.applications import Application
from wakeline.events.facts.nodes import Node
from wakeline.events.facts.pods import Pod, PodSpec
from wakeline.events.log.opening import LogSettings, open_log
from wakeline.events.record import encode_event, encode_record
from wakeline.events.types import cluster
from wakeline.events.types.lifecycle import TermClaimed
from wakeline.events.types.placements import PodPlaced
from wakeline.services.common.runtime.process import tune_process
from wakeline.services.common.runtime.replay import replay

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
            old = [pod for pod, _ in wave(number - LIVE_WAVES)]
            ended = [pod.application for pod in old if int(pod.name[1:]) % 50 == 49]
            gone = [cluster.PodRemoved(pod.uid, pod.namespace, pod.name) for pod in old]
            yield (
                "shim",
                [*gone, *(cluster.ApplicationRemoved(id, "default", id[8:]) for id in ended)],
            )


async def fill_log(address, waves):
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
    await log.close()


async def wakeline_rate(address, waves):
    log = await open_log(LogSettings(address), writable=False)
    began = time.perf_counter()
    fold = await replay(log)
    rate = fold.events_folded / (time.perf_counter() - began)
    await log.close()
    on_nodes = sum(len(usage.pods) for usage in fold.state.cluster.usage.values())
    assert on_nodes == min(waves, LIVE_WAVES) * PER_RECORD
    return rate


class Thing(Aggregate):
    """A node, an application or a pod."""

    class Appeared(AggregateCreated):
        fields: dict

    class Changed(AggregateEvent):
        fields: dict

        def apply(self, thing):
            thing.fields.update(self.fields)

    def __init__(self, fields):
        self.fields = fields


def fill_store(path, waves):
    store = Store(env={"PERSISTENCE_MODULE": "eventsourcing.sqlite", "SQLITE_DBNAME": str(path)})
    now, versions = Thing.Changed.create_timestamp(), Counter()

    def translated(event):
        id = uuid.uuid5(uuid.NAMESPACE_OID, event.about()[0].uid)
        versions[id] += 1
        head = {"originator_id": id, "originator_version": versions[id], "timestamp": now}
        fields = msgspec.to_builtins(event)
        if versions[id] > 1:
            return Thing.Changed(**head, fields=fields)
        return Thing.Appeared(**head, originator_topic=get_topic(Thing), fields=fields)

    for _, events in records(waves):
        store.events.put(list(map(translated, events)))
    return store, versions.total()


def eventsourcing_rate(store, count, waves, *, rebuilding):
    began, things = time.perf_counter(), {}
    for start in range(1, count + 1, 1000):
        for stored in store.recorder.select_notifications(start, 1000):
            event = store.mapper.to_domain_event(stored)
            if rebuilding:
                things[event.originator_id] = event.mutate(things.get(event.originator_id))
    rate = count / (time.perf_counter() - began)
    assert stored.id == count
    assert not rebuilding or len(things) > waves * PER_RECORD
    return rate


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--events", type=int, default=500_000)
    parser.add_argument("--runs", type=int, default=7)
    parser.add_argument("--save", help="Write every run to this JSON file.")
    asked = parser.parse_args()
    # As the wakeline command does. It helps both alike.
    tune_process()
    results, waves = defaultdict(list), asked.events // (5 * PER_RECORD)
    with tempfile.TemporaryDirectory() as folder, NatsServer(folder) as nats:
        uvloop.run(fill_log(nats.url, waves))
        store, count = fill_store(Path(folder) / "events.db", waves)
        for _ in range(asked.runs):
            gc.collect()
            results["Wakeline"].append(uvloop.run(wakeline_rate(nats.url, waves)))
            for way, rebuilding in (("aggregates", True), ("decoding only", False)):
                gc.collect()
                rate = eventsourcing_rate(store, count, waves, rebuilding=rebuilding)
                results[f"eventsourcing, {way}"].append(rate)
    for who, rates in results.items():
        print(f"{count:,} events, {who}: {spread(rates)} events/s")
    for who in list(results)[1:]:
        print(f"Wakeline over {who}: {ratios(results['Wakeline'], results[who])}")
    save(asked.save, results)


if __name__ == "__main__":
    main()
