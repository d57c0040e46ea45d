"""A second count of usage, from the simulated API server's own writes, and a cluster to count."""

from collections import Counter, defaultdict
from dataclasses import dataclass
from datetime import datetime

from support.asking import indexed
from support.objects import namespace, node, pod
from support.queues import queue, queue_file
from wakeline.projections.usage.totals import Grouping
from wakeline.services.common.kube.interface import (
    CONFIG_MAPS,
    NAMESPACES,
    NODES,
    PODS,
    PRIORITY_CLASSES,
)
from wakeline.services.common.query.usage import usage
from wakeline.services.common.runtime.moments import Moment
from wakeline.services.controller.queues import queue_config_map
from wakeline.services.simulation.world import World

GPU = "nvidia.com/gpu"
HOUR_MS = 3_600_000
GROUPINGS = ("queue", "namespace", "user", "label:team")
QUEUE, USER = "wakeline.dev/queue", "yunikorn.apache.org/username"


def ms(text):
    return round(datetime.fromisoformat(text).timestamp() * 1000)


@dataclass
class Truth:
    names: dict
    gpus: int
    created: int
    bound: int | None = None
    ended: int | None = None
    evicted: bool = False


class Witness:
    """It reads no log, and shares no code with the accounts."""

    def __init__(self, world):
        self.pods, self._clock = {}, world.clock
        world.cluster.observe(self._see)

    def _see(self, write):
        if write.resource != PODS:
            return
        found = write.after or write.before
        meta, status = found["metadata"], found["status"]
        labels = meta.get("labels", {})
        own = (labels.get(QUEUE), meta["namespace"], labels.get(USER, "nobody"), labels.get("team"))
        gpus = found["spec"]["containers"][0].get("resources", {}).get("limits", {}).get(GPU, 0)
        new = Truth(
            dict(zip(GROUPINGS, own, strict=True)), int(gpus), ms(meta["creationTimestamp"])
        )
        truth = self.pods.setdefault(meta["uid"], new)
        if truth.ended is not None:
            return
        conditions = {each["type"]: each for each in status.get("conditions", ())}
        if found["spec"].get("nodeName") and truth.bound is None:
            since = conditions.get("PodScheduled", {}).get("lastTransitionTime")
            truth.bound = ms(since or meta["creationTimestamp"])
        truth.evicted |= "DisruptionTarget" in conditions
        if write.after is None or status["phase"] in ("Succeeded", "Failed"):
            state = status.get("containerStatuses", [{}])[0].get("state", {})
            finished = state.get("terminated", {}).get("finishedAt")
            truth.ended = ms(finished) if finished else self._clock.now_ms()

    def count(self, by, since, until):
        """For each name, in milliseconds, and in milliseconds of a GPU."""
        rows = defaultdict(Counter)
        for each in self.pods.values():
            row = rows[each.names[by] or "(none)"]
            end = until if each.ended is None else each.ended
            start = end if each.bound is None else each.bound
            row["waiting"] += len(range(max(each.created, since), min(start, until)))
            row["used"] += each.gpus * len(range(max(start, since), min(end, until)))
            if each.bound is not None and since <= start < until:
                row["started"] += 1
                row["longest"] = max(row["longest"], start - each.created)
            if each.evicted and each.ended and each.bound is not None and since < end <= until:
                row["evictions"] += 1
                row["lost"] += each.gpus * (end - start)
        return {name: +row for name, row in rows.items() if +row}


def counted(found):
    """An answer in the form of the witness's count."""
    return {
        row.name: +Counter(
            used=round(row.resource_seconds.get(GPU, 0) * 1000),
            waiting=round(row.waiting_seconds * 1000),
            started=row.started,
            longest=round(row.wait_seconds.max * 1000) if row.wait_seconds else 0,
            evictions=row.evictions,
            lost=round(row.lost_resource_seconds.get(GPU, 0) * 1000),
        )
        for row in found.rows
    }


async def ask(log, by="queue", since=None, until=None):
    """`log` is an open index, or entries."""
    if isinstance(log, list):
        async with indexed(log) as opened:
            return await ask(opened, by, since, until)
    period = (None if each is None else Moment(time_ms=each) for each in (since, until))
    return await usage(log, Grouping.parse(by), *period)


class Teams:
    """Three teams that want more GPUs than there are."""

    def __init__(self, seed):
        world = self.world = World(seed)
        self.witness, self.chance, self.api = Witness(world), world.chance("teams"), world.api
        for name in ("wakeline-system", "lab"):
            world.api.add(NAMESPACES, namespace(name))
        world.api.add(CONFIG_MAPS, queue_config_map(queue_file(*map(queue, "abc"))))
        world.api.add(PRIORITY_CLASSES, {"metadata": {"name": "urgent"}, "value": 100})
        for name in ("n1", "n2"):
            world.api.add(NODES, node(name, resources={GPU: 4}))

    def submit(self, **spec):
        choice = self.chance.choice
        labels = {QUEUE: f"root.{choice('abc')}", USER: choice(["ann", "bo"])}
        labels |= choice([{}, {"team": "vision"}, {"team": "speech"}])
        where, gpus = choice(["default", "lab"]), {GPU: choice([1, 2, 4])}
        name = f"p{len(self.witness.pods)}"
        self.api.add(PODS, pod(name, namespace=where, labels=labels, resources=gpus, **spec))

    def finish(self):
        running = [each for each in self.api.items(PODS) if each["status"]["phase"] == "Running"]
        if running:
            meta = self.chance.choice(running)["metadata"]
            state = {"terminated": {"exitCode": 0, "finishedAt": self.api.timestamp()}}
            status = {"phase": "Succeeded", "containerStatuses": [{"name": "main", "state": state}]}
            where = (PODS, meta["namespace"], meta["name"])
            self.api.patch(*where, {"status": status}, subresource="status")

    def delete(self):
        if pods := self.api.items(PODS):
            meta = self.chance.choice(pods)["metadata"]
            self.api.delete(PODS, meta["namespace"], meta["name"])

    def pass_time(self, span_ms):
        for each in (self.world, *self.world.instances.values()):
            each.clock.skew_ms += span_ms
