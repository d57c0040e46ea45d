"""What the log knows of a WorkerSet. Its pod templates and queries stay out of the log."""

from typing import Annotated, Literal

from msgspec import Meta

from wakeline.events.base import Fact, NamespacedObject
from wakeline.events.facts.applications import FROM_WORKER_SET, Application

Phase = Literal["Active", "Suspending", "Suspended"]
# Stands where a group's name would, for what concerns the whole set.
WHOLE_SET = ""
MAX_PODS_IN_GROUP = 20_000

WORKER_SET_LABEL = "wakeline.dev/workerset"
GROUP_LABEL = "wakeline.dev/group"
TOKEN_KEY = "auth_token"


def token_secret_name(set_name: str) -> str:
    return f"{set_name}-token"


class WorkerGroup(Fact, frozen=True):
    """`template` is a hash of the pod template. `hosts` is the number of pods in a replica."""

    name: str
    replicas: int = 0
    min_replicas: int = 0
    max_replicas: int | None = None
    hosts: int = 1
    suspend: bool = False
    autoscaled: bool = False
    template: str = ""
    workers_to_delete: tuple[str, ...] = ()

    def bounded(self, replicas: int) -> int:
        if self.max_replicas is not None:
            replicas = min(replicas, self.max_replicas)
        return min(max(replicas, self.min_replicas), MAX_PODS_IN_GROUP // self.hosts)


class WorkerSet(NamespacedObject, frozen=True):
    kind = "workerset"

    generation: int = 0
    groups: tuple[WorkerGroup, ...] = ()
    queue: str = ""
    suspend: bool = False
    deleting: bool = False
    created_ms: int = 0
    traceparent: str = ""
    problem: str = ""

    def group(self, name: str) -> WorkerGroup | None:
        return next((group for group in self.groups if group.name == name), None)

    def application(self) -> Application:
        return Application(
            id=self.uid,
            namespace=self.namespace,
            name=self.name,
            source=FROM_WORKER_SET,
            queue=self.queue,
            created_ms=self.created_ms,
            traceparent=self.traceparent,
        )


class Scaling(Fact, frozen=True):
    """One change of an autoscaled count, with the numbers behind it.

    `wish` is ceil(value / target) within the bounds. `after` is higher while an earlier wish lasts.
    """

    before: int
    after: int
    wish: int
    value: float
    target: float
    metric: Annotated[str, Meta(max_length=100)]
    time_ms: int

    def describe(self) -> str:
        return (
            f"from {self.before} to {self.after} replicas: {self.metric} was {self.value:g}, "
            f"and at {self.target:g} for each replica that asks for {self.wish} within the bounds"
        )
