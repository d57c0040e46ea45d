"""The state as users see it, in `-o json` and in the Python API. These fields are a promise."""

from msgspec import Struct

from wakeline.events.facts.nodes import Amounts
from wakeline.events.facts.waits import Wait
from wakeline.events.facts.watched import WatchedObject
from wakeline.events.gate import Hold
from wakeline.events.position import format_position
from wakeline.events.stamp import Need
from wakeline.projections.nodes import NodeState
from wakeline.projections.pods import PodState
from wakeline.projections.state import State
from wakeline.services.common.query.device_counts import devices_by_node
from wakeline.services.common.runtime.moments import format_time


class NodeView(Struct, frozen=True):
    name: str
    uid: str
    labels: dict[str, str]
    allocatable: Amounts
    used: Amounts
    ready: bool
    unschedulable: bool


class PodView(Struct, frozen=True):
    """`node` is None until the pod is bound. `placed_on` is set from the decision on."""

    namespace: str
    name: str
    uid: str
    node: str | None
    placed_on: str | None
    phase: str
    ready: bool
    terminating: bool
    scheduler: str
    application: str
    requests: Amounts
    wait: Wait | None
    labels: dict[str, str] = {}


class ApplicationView(Struct, frozen=True):
    namespace: str
    name: str
    id: str
    source: str
    pods: int


class HeldView(Struct, frozen=True):
    """An `orphan` lacks something whose writer has finished its sync."""

    kind: str
    namespace: str
    name: str
    id: str
    missing: list[Need]
    since: str
    since_time: str
    orphan: bool


class StateView(Struct, frozen=True):
    """`objects` are those of the watched kinds. `resume_after` is `position` as a cursor."""

    position: str
    time: str
    digest: str
    nodes: list[NodeView]
    pods: list[PodView]
    applications: list[ApplicationView]
    held: list[HeldView]
    objects: list[WatchedObject] = []
    resume_after: str = ""


def view_state(state: State) -> StateView:
    cluster = state.cluster
    pods = sorted(cluster.pods.values(), key=lambda p: (p.fact.namespace, p.fact.name, p.fact.uid))
    applications = sorted(
        state.applications.declared.values(), key=lambda a: (a.namespace, a.name, a.id)
    )
    devices = devices_by_node(state)
    return StateView(
        position=format_position(state.position),
        time=format_time(state.time_ms),
        digest=state.digest(),
        nodes=[
            view_node(state, cluster.nodes[name], *devices.get(name, ()))
            for name in sorted(cluster.nodes)
        ],
        pods=[view_pod(pod) for pod in pods],
        applications=[
            ApplicationView(a.namespace, a.name, a.id, a.source, len(cluster.members.get(a.id, ())))
            for a in applications
        ],
        held=[view_hold(state, hold) for hold in state.holds.listed()],
        objects=[fact for _, table in sorted(state.watched.objects.items()) for fact in table],
    )


def view_node(
    state: State, node: NodeState, devices: Amounts | None = None, taken: Amounts | None = None
) -> NodeView:
    fact = node.fact
    used = dict(sorted(state.cluster.used_on(fact.name).items())) | (taken or {})
    labels, allocatable = dict(fact.labels), fact.allocatable | (devices or {})
    return NodeView(fact.name, fact.uid, labels, allocatable, used, fact.ready, fact.unschedulable)


def view_pod(pod: PodState) -> PodView:
    fact = pod.fact
    return PodView(
        namespace=fact.namespace,
        name=fact.name,
        uid=fact.uid,
        node=fact.node or None,
        placed_on=pod.node or None,
        phase=fact.phase,
        ready=fact.ready,
        terminating=fact.terminating,
        scheduler=fact.spec.scheduler,
        application=fact.application,
        requests=dict(fact.spec.requests),
        wait=pod.wait,
        labels=dict(fact.labels),
    )


def view_hold(state: State, hold: Hold) -> HeldView:
    return HeldView(
        kind=hold.kind,
        namespace=hold.thing.namespace,
        name=hold.thing.name,
        id=hold.id,
        missing=list(hold.missing),
        since=format_position(hold.since),
        since_time=format_time(hold.since_ms),
        orphan=state.holds.is_orphan(hold),
    )
