"""Facts about nodes, pods and applications."""

from operator import attrgetter

from msgspec.structs import replace

from wakeline.events.base import CONTROLLER, OBSERVERS, Event, Thing
from wakeline.events.facts.applications import Application
from wakeline.events.facts.nodes import Node
from wakeline.events.facts.pods import Pod, PodTimes
from wakeline.events.words import with_aside


class NodeObserved(Event, frozen=True, tag="node.observed"):
    """A node appeared or changed."""

    writers = OBSERVERS

    node: Node

    def about(self) -> tuple[Thing, ...]:
        return (self.node.thing(),)

    def describe(self) -> str:
        marks = [f"taint {taint.key}:{taint.effect}" for taint in self.node.taints]
        if self.node.unschedulable:
            marks.append("cordoned")
        if not self.node.ready:
            marks.append("not ready")
        return with_aside(f"node {self.node.name} was seen", ", ".join(marks))


class NodeRemoved(Event, frozen=True, tag="node.removed"):
    """A node has gone. Pods that name it stay, and are held."""

    writers = OBSERVERS

    uid: str
    name: str

    def about(self) -> tuple[Thing, ...]:
        return (Thing("node", "", self.name, self.uid),)

    def describe(self) -> str:
        return f"node {self.name} has gone"


class PodObserved(Event, frozen=True, tag="pod.observed"):
    """A pod appeared, or something other than its status changed."""

    writers = OBSERVERS

    pod: Pod

    def about(self) -> tuple[Thing, ...]:
        pod = self.pod
        return (pod.thing(), Thing("node", "", pod.node)) if pod.node else (pod.thing(),)

    def gate_id(self) -> str:
        return self.pod.uid

    def describe(self) -> str:
        where = f"on {self.pod.node}" if self.pod.node else "with no node"
        return f"{self.pod.thing()} was seen {where}, {self.pod.phase}"


class PodEvent(Event, frozen=True):
    """An event about one known pod. The UID identifies it, and the name is for readers."""

    uid: str
    namespace: str
    name: str

    def thing(self) -> Thing:
        return Thing("pod", self.namespace, self.name, self.uid)

    def about(self) -> tuple[Thing, ...]:
        return (self.thing(),)

    def gate_id(self) -> str:
        return self.uid


class PodNodeEvent(PodEvent, frozen=True):
    node: str

    def about(self) -> tuple[Thing, ...]:
        return (self.thing(), Thing("node", "", self.node))


class PodBound(PodNodeEvent, frozen=True, tag="pod.bound"):
    """Kubernetes shows the pod on a node, whoever put it there.

    `bound_ms` is Kubernetes' time for that. A pod that is `first_seen` was never seen without one.
    """

    writers = OBSERVERS

    bound_ms: int = 0
    first_seen: bool = False

    def describe(self) -> str:
        return f"{self.thing()} was bound to {self.node}"


class PodStatusChanged(PodEvent, frozen=True, tag="pod.status_changed"):
    """A pod's phase or readiness changed, or it began to terminate."""

    writers = OBSERVERS

    phase: str
    ready: bool = False
    terminating: bool = False
    reason: str = ""
    grace_ends_ms: int = 0
    started_ms: int = 0
    times: PodTimes | None = None

    @classmethod
    def of(cls, pod: Pod) -> "PodStatusChanged":
        return cls(*_identity_and_status(pod))

    def applied_to(self, pod: Pod) -> Pod:
        # Written out, since the fold does this for most events.
        return replace(
            pod,
            phase=self.phase,
            ready=self.ready,
            terminating=self.terminating,
            reason=self.reason,
            grace_ends_ms=self.grace_ends_ms,
            started_ms=self.started_ms,
        )

    def describe(self) -> str:
        ready = "" if self.phase != "Running" else ", ready" if self.ready else ", not ready"
        terminating = ", terminating" if self.terminating else ""
        return with_aside(f"{self.thing()} is {self.phase}{ready}{terminating}", self.reason)


_identity_and_status = attrgetter(
    *(name for name in PodStatusChanged.__struct_fields__ if name in Pod.__struct_fields__)
)


class PodRemoved(PodEvent, frozen=True, tag="pod.removed"):
    """A pod has gone. Saying so twice changes nothing."""

    writers = OBSERVERS

    def describe(self) -> str:
        return f"{self.thing()} has gone"


class ApplicationDeclared(Event, frozen=True, tag="application.declared"):
    """The controller declared an application, or the shim derived one from a pod."""

    writers = OBSERVERS | {CONTROLLER}

    application: Application

    def about(self) -> tuple[Thing, ...]:
        return (self.application.thing(),)

    def describe(self) -> str:
        return f"{self.application.thing()} was declared, from its {self.application.source}"


class ApplicationRemoved(Event, frozen=True, tag="application.removed"):
    """An application has gone. Pods that remain are held, and still take their room."""

    writers = OBSERVERS | {CONTROLLER}

    id: str
    namespace: str
    name: str

    def about(self) -> tuple[Thing, ...]:
        return (Thing("application", self.namespace, self.name, self.id),)

    def describe(self) -> str:
        return f"{self.about()[0]} has gone"
