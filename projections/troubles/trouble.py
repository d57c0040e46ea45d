"""One thing that was wrong with one object for a stretch of time."""

from enum import StrEnum

from msgspec import Struct

from wakeline.events.base import Thing
from wakeline.events.position import START, Position

# Troubles with one key are one incident unless this long lies between them. A kubelet forgets a
# container's crashes after the same time.
QUIET_MS = 600_000
# The patience of a trouble that is no incident, and only adds to the story of one.
NEVER = 1 << 62


class Kind(StrEnum):
    """An incident is of the first of these kinds that its troubles have."""

    OUTAGE = "outage"
    NODE_FAILURE = "node_failure"
    NODE_PRESSURE = "node_pressure"
    PREEMPTION = "preemption"
    DRAIN_BLOCKED = "drain_blocked"
    QUOTA = "quota"
    JOB_FAILED = "job_failed"
    OUT_OF_MEMORY = "out_of_memory"
    CRASH_LOOP = "crash_loop"
    IMAGE_PULL = "image_pull"
    CANNOT_START = "cannot_start"
    POD_FAILED = "pod_failed"
    NOT_READY = "not_ready"
    LONG_WAIT = "long_wait"
    ROLLOUT_STUCK = "rollout_stuck"


class Trouble(Struct, omit_defaults=True, gc=False):
    """`key` is equal for all troubles of one cause. A pod or a ReplicaSet has a `workload`.

    It counts once it has lasted for `patience_ms`. A `since_ms` of 0 is not known, and an
    `until_ms` of None has not come. An evicted pod has `lost`. The log first shows it at
    `position`, and `shown` is where it last had news of it that was not its end. A wait whose
    reason changed at `changed_ms`, when it was already long, had the reason `earlier` until then.
    """

    kind: Kind
    key: str
    cause: Thing
    thing: Thing
    detail: str = ""
    workload: Thing | None = None
    node: str = ""
    since_ms: int = 0
    until_ms: int | None = None
    patience_ms: int = 0
    position: Position = START
    shown: Position = START
    earlier: str = ""
    changed_ms: int = 0
    lost: "Loss | None" = None

    @property
    def slot(self) -> str:
        """An object has one trouble of a kind at a time, but a node has one for each condition."""
        return f"{self.kind} {self.detail}" if self.kind is Kind.NODE_PRESSURE else self.kind

    @property
    def id(self) -> str:
        return f"{self.position} {self.slot} {self.thing.uid or self.thing.name} {not self.lost}"

    def span(self) -> tuple[str, str, str, str, int, int | None, int]:
        """All that grouping and ranking need, so that the index can give it with no decoding."""
        times = (self.since_ms, self.until_ms, self.patience_ms)
        pod_uid = self.thing.uid if self.thing.kind == "pod" else ""
        return (self.key, self.kind.value, self.thing.namespace, pod_uid, *times)

    @property
    def passed(self) -> bool:
        """Whether it ended too soon to count."""
        lasted_ms = None if self.until_ms is None else self.until_ms - self.since_ms
        return lasted_ms is not None and lasted_ms < self.patience_ms < NEVER


class Loss(Struct, omit_defaults=True, gc=False):
    """`successor` is the UID of the pod that took the place of an evicted one, on `back_on`.

    It had been down since `down_ms`, which is long before its eviction if its node had died.
    It is `awaited` once a pod has been seen that is to take its place.
    """

    application: str = ""
    down_ms: int = 0
    successor: str = ""
    back_on: str = ""
    awaited: bool = False


def key_of(family: str, thing: Thing) -> str:
    """By name, so that an object which is made again goes on with the same incident."""
    return f"{family} {thing}"


def writer_thing(name: str) -> Thing:
    return Thing("writer", "", name)
