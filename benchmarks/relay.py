"""The relay's rate and delay, beside a plain forwarder on nats-py and a reader of the log itself.

The forwarder republishes each event with an id against repeats. It has no fencing, order or traces.

The stream has one replica and no `sync_interval: always`, which would make both far slower.
"""

import argparse
import asyncio
import statistics
import sys
import tempfile
import time
from contextlib import suppress
from pathlib import Path

import nats
import orjson
import uvloop
from harness import NatsServer, Services, cpu_of, save
from nats.js.errors import NotFoundError

from support.child import Child
from support.logs import opened
from support.transcript import START_MS, application_declared, names, node_seen, pod_seen
from wakeline.events.record import encode_event, encode_record
from wakeline.events.types.cluster import ApplicationRemoved, PodBound, PodRemoved, PodStatusChanged
from wakeline.events.types.lifecycle import TermClaimed
from wakeline.events.types.placements import PodPlaced

STREAM = "wakeline_events_default"
NODES, PODS_IN_RECORD, PODS_ALIVE = 1000, 50, 10_000
RATE, PACED_S, BACKLOG_EVENTS, IDLE_SAMPLES = 20_000, 5, 150_000, 200


class Workload:
    """Pods that come, are placed and bound, run and go. Each record is (writer, data, events)."""

    def __init__(self):
        self._counts, self._sequence, self._pods = {}, 0, 0

    def record(self, writer, events):
        count = self._counts[writer] = self._counts.get(writer, -1) + 1
        self._sequence += 1
        encoded = map(encode_event, events)
        data = encode_record(writer, writer, count, START_MS + self._sequence, encoded)
        return writer, data, len(events)

    def opening(self):
        claims = [self.record(each, [TermClaimed(each, each)]) for each in ("shim", "scheduler")]
        return [*claims, self.record("shim", [node_seen(f"n{n}", 64_000) for n in range(NODES)])]

    def churn(self, events):
        records = []
        while events > 0:
            numbers = range(self._pods, self._pods + PODS_IN_RECORD)
            self._pods += PODS_IN_RECORD
            made = self._lives(numbers)
            records += made
            events -= sum(count for *_, count in made)
        return records

    def _lives(self, numbers):
        pods = {f"worker-{number}": f"n{number % NODES}" for number in numbers}
        job = f"job-{numbers[0]}"
        seen = [application_declared(job, "Job"), *(pod_seen(p, application=job) for p in pods)]
        records = [self.record("shim", seen)]
        at = f"{self._sequence}.0"
        placed = [PodPlaced(*names(p), node, at, causes=(at,)) for p, node in pods.items()]
        records.append(self.record("scheduler", placed))
        later = [PodBound(*names(p), node) for p, node in pods.items()]
        later += [PodStatusChanged(*names(p), "Running", ready=True) for p in pods]
        if (oldest := numbers[0] - PODS_ALIVE) >= 0:
            later += [PodRemoved(*names(f"worker-{n - PODS_ALIVE}")) for n in numbers]
            later.append(ApplicationRemoved(f"job-{oldest}", "default", f"job-{oldest}"))
        return [*records, self.record("shim", later)]


async def forward(url):
    jetstream = (await nats.connect(url)).jetstream()
    await jetstream.add_stream(name=STREAM, subjects=["wakeline.default.events.>"])
    records = await jetstream.subscribe("wakeline.default.log.>", ordered_consumer=True)
    async for record in records.messages:
        sent = []
        for index, event in enumerate(orjson.loads(record.data)["events"]):
            id = f"{record.metadata.sequence.stream}.{index}"
            cloud = {"specversion": "1.0", "id": id, "source": "/", "type": event["type"]}
            subject = f"wakeline.default.events.{event.get('namespace', '_')}.{event['type']}"
            body = orjson.dumps(cloud | {"data": event})
            sent.append(jetstream.publish(subject, body, 60, headers={"Nats-Msg-Id": id}))
        await asyncio.gather(*sent)


async def stored(jetstream, count):
    """When the stream had so many messages."""
    async with asyncio.timeout(60):
        while True:
            with suppress(NotFoundError):
                if (await jetstream.stream_info(STREAM)).state.last_seq >= count:
                    return time.monotonic()
            await asyncio.sleep(0.01)


async def idle_ms(log, jetstream, workload):
    """From an append until a consumer has it: of the relayed stream, and of the log itself."""
    arrivals = {}
    for subject in ("events", "log"):
        queue = arrivals[subject] = asyncio.Queue()

        async def note(_, queue=queue):
            queue.put_nowait(time.monotonic())

        options = {"ordered_consumer": True, "deliver_policy": "new", "cb": note}
        await jetstream.subscribe(f"wakeline.default.{subject}.>", **options)
    relayed, direct = [], []
    for number in range(IDLE_SAMPLES):
        await asyncio.sleep(0.01)
        writer, data, _ = workload.record("shim", [node_seen("n0", 64_000 + number)])
        began = time.monotonic()
        await log.append(writer, data)
        relayed.append((await arrivals["events"].get() - began) * 1000)
        direct.append((await arrivals["log"].get() - began) * 1000)
    added = [ours - theirs for ours, theirs in zip(relayed, direct, strict=True)]
    return {
        "idle, from the log itself, median ms": statistics.median(direct),
        "idle, added, median ms": statistics.median(added),
        "idle, added, 99th percentile ms": statistics.quantiles(added, n=100)[98],
    }


async def measure(url, start, announcements):
    workload, connection = Workload(), await nats.connect(url)
    jetstream = connection.jetstream()
    async with opened(url) as log:
        await log.bounds()
        opening, backlog = workload.opening(), workload.churn(BACKLOG_EVENTS)
        for writer, data, _ in opening + backlog:
            await log.append(writer, data)
        paced = workload.churn(RATE * PACED_S)
        total = announcements + sum(count for *_, count in opening + backlog)
        child = start()
        began, cpu_s = await stored(jetstream, NODES), cpu_of(child.pid)
        took_s = await stored(jetstream, total) - began
        found = {
            "backlog, events a second": (total - NODES) / took_s,
            "backlog, own CPU for an event, us": (cpu_of(child.pid) - cpu_s)
            / (total - NODES)
            * 1e6,
        }
        began, sent = time.monotonic(), 0
        for writer, data, count in paced:
            await asyncio.sleep(began + sent / RATE - time.monotonic())
            await log.append(writer, data)
            sent += count
        ended = time.monotonic()
        found["paced, events a second"] = sent / (ended - began)
        found["paced, behind at the end, ms"] = (
            await stored(jetstream, total + sent) - ended
        ) * 1000
        found |= await idle_ms(log, jetstream, workload)
        last = (await jetstream.stream_info(STREAM)).state.last_seq
        assert last == total + sent + IDLE_SAMPLES, "an event came twice"
    await connection.close()
    return found


def run(who):
    with (
        tempfile.TemporaryDirectory() as folder,
        NatsServer(folder) as server,
        Services(folder, server.url) as services,
    ):

        def start():
            if who == "relay":
                return services.start("relay", "--listen=127.0.0.1:0")
            command = [sys.executable, __file__, "--forward", server.url]
            return services.children.setdefault(who, Child(command, Path(folder, "output")))

        return uvloop.run(measure(server.url, start, int(who == "relay")))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--forward", metavar="URL", help="Be the plain forwarder.")
    parser.add_argument("--save", help="Write the results to this JSON file.")
    asked = parser.parse_args()
    if asked.forward:
        uvloop.run(forward(asked.forward))
        return
    results = {who: run(who) for who in ("relay", "forwarder")}
    for title, ours in results["relay"].items():
        print(f"{title}: {ours:,.2f}; the plain forwarder {results['forwarder'][title]:,.2f}")
    save(asked.save, results)


if __name__ == "__main__":
    main()
