"""What the log knows of a pod: the fields that decisions need, and no others."""

import re

from msgspec.structs import replace

from wakeline.events.base import Fact, NamespacedObject, Thing, always_written
from wakeline.events.facts.devices import ClaimUse, DeviceNeeds
from wakeline.events.facts.membership import Membership
from wakeline.events.facts.nodes import Amounts, Taint
from wakeline.events.facts.selectors import NodeTerm, Selector, compares

FINISHED_PHASES = ("Succeeded", "Failed")
# The `reason` of a pod for which Kubernetes gives none but how a container ended.
EXIT = re.compile(r"(\w+), exit code (-?[0-9]+)")
ANY_ADDRESS = "0.0.0.0"
# Stricter than for labels: a toleration compares no number with a plus sign or a leading zero.
PLAIN_INTEGER = re.compile(r"0|-?[1-9][0-9]*")


class Toleration(Fact, frozen=True):
    key: str = ""
    operator: str = always_written("Equal")
    value: str = ""
    effect: str = ""

    def tolerates(self, taint: Taint) -> bool:
        if self.effect not in ("", taint.effect) or self.key not in ("", taint.key):
            return False
        if self.operator in ("Gt", "Lt"):
            plain = PLAIN_INTEGER.fullmatch(self.value) and PLAIN_INTEGER.fullmatch(taint.value)
            return bool(plain) and compares(taint.value, self.operator, self.value)
        compares_values = self.operator in ("Equal", "")
        return self.operator == "Exists" or (compares_values and self.value == taint.value)


class PodTerm(Fact, frozen=True):
    """A term of pod affinity. With no namespaces and no namespace selector it means the pod's own.

    `weight` is set if it is only preferred, and is negative for anti-affinity.
    """

    topology_key: str
    selector: Selector | None = None
    namespaces: tuple[str, ...] = ()
    namespace_selector: Selector | None = None
    weight: int = 0


class Spread(Fact, frozen=True):
    """A topology spread constraint. `matchLabelKeys` are already merged into the selector."""

    topology_key: str
    max_skew: int
    selector: Selector | None = None
    required: bool = True
    min_domains: int = 1
    honors_affinity: bool = True
    honors_taints: bool = False


class HostPort(Fact, frozen=True):
    port: int
    protocol: str = always_written("TCP")
    address: str = always_written(ANY_ADDRESS)

    def conflicts_with(self, other: "HostPort") -> bool:
        same_address = self.address == other.address or ANY_ADDRESS in (self.address, other.address)
        return (self.port, self.protocol) == (other.port, other.protocol) and same_address


class Topology(Fact, frozen=True):
    """The pods of one `unit` share one value of the node label `required`.

    They span as few values as they can of the `preferred` labels, which go from narrow to wide.
    A pod that is on its own has no unit. Each of `levels` is a Topology object's labels, widest
    first: nodes share a value of one of them only if they share those of the wider ones too.
    """

    unit: str = ""
    required: str = ""
    preferred: tuple[str, ...] = ()
    levels: tuple[tuple[str, ...], ...] = ()

    def wider_than(self, label: str) -> list[str]:
        above = (each[: each.index(label)] for each in self.levels if label in each)
        return list(dict.fromkeys(key for keys in above for key in keys))


class PodSpec(Fact, frozen=True):
    """What a pod asks of a node. Pods of one template share one of these in memory.

    `managed` says that Wakeline schedules it. `requests` includes `pods: 1`. `unsupported` names
    the hard constraints that make it wait, unless they are features that the shim's and the
    scheduler's terms list. `node_features` must all be among its node's `declared_features`.
    """

    scheduler: str = ""
    managed: bool = False
    requests: Amounts = {}
    priority: int = 0
    preempts: bool = True
    gates: tuple[str, ...] = ()
    node_selector: dict[str, str] = {}
    node_affinity: tuple[NodeTerm, ...] | None = None
    preferred_nodes: tuple[NodeTerm, ...] = ()
    tolerations: tuple[Toleration, ...] = ()
    affinity: tuple[PodTerm, ...] = ()
    anti_affinity: tuple[PodTerm, ...] = ()
    preferred_pods: tuple[PodTerm, ...] = ()
    spread: tuple[Spread, ...] = ()
    host_ports: tuple[HostPort, ...] = ()
    claims: tuple[str, ...] = ()
    ephemeral_claims: tuple[str, ...] = ()
    unsupported: tuple[str, ...] = ()
    membership: Membership = always_written(Membership())
    node_features: tuple[str, ...] = ()
    problem: str = ""
    # It has opted out of preemption, so it goes only after its equals.
    evicted_last: bool = False
    # It has declared that it ends within this time.
    run_time_s: int = 0
    topology: Topology | None = None
    devices: DeviceNeeds | None = None

    @property
    def charged(self) -> Amounts:
        """What counts toward its queue: its requests, and its devices by class."""
        return self.requests if self.devices is None else self.requests | self.devices.charges

    @property
    def depends_on_other_pods(self) -> bool:
        """Whether a hard rule of its own looks at more of other pods than their requests."""
        spreads = any(rule.required for rule in self.spread)
        near = self.affinity or (self.topology and self.topology.required)
        return bool(spreads or near or self.anti_affinity or self.host_ports or self.claims)


class Owner(Fact, frozen=True):
    kind: str
    name: str
    uid: str

    def thing(self, namespace: str) -> Thing:
        return Thing(self.kind.lower(), namespace, self.name, self.uid)


class PodTimes(Fact, frozen=True):
    """When things happened by Kubernetes' own clocks, which count whole seconds. 0 is not known.

    `ready_ms` is when its readiness last changed, and `finished_ms` when its last container ended.
    """

    bound_ms: int = 0
    started_ms: int = 0
    ready_ms: int = 0
    disrupted_ms: int = 0
    finished_ms: int = 0


class Pod(NamespacedObject, frozen=True):
    """`node` is set once Kubernetes shows it bound. `reason` says why it ended or is ending.

    `nominated` is the node on which another scheduler is clearing room for it.
    """

    kind = "pod"

    application: str
    spec: PodSpec
    labels: dict[str, str] = {}
    owner: Owner | None = None
    created_ms: int = 0
    node: str = ""
    phase: str = always_written("Pending")
    ready: bool = False
    terminating: bool = False
    reason: str = ""
    traceparent: str = ""
    nominated: str = ""
    # When its grace period ends, if it is terminating and that is known.
    grace_ends_ms: int = 0
    # When its kubelet took it. Only a pod with a run time has this.
    started_ms: int = 0
    # Events carry these for subscribers. No decision needs them, so the state does not keep them.
    times: PodTimes | None = None
    device_claims: tuple[ClaimUse, ...] = ()

    def as_observed(self) -> "Pod":
        """Without what the fold has worked out from its claims."""
        if self.spec.devices is None:
            return self
        return replace(self, spec=replace(self.spec, devices=None))

    def untimed(self) -> "Pod":
        return self if self.times is None else replace(self, times=None)

    @property
    def leaving(self) -> bool:
        return self.terminating or self.phase in FINISHED_PHASES

    @property
    def finished(self) -> bool:
        return self.phase in FINISHED_PHASES

    @property
    def tied_to_node(self) -> bool:
        """A DaemonSet's pod or a static one: it comes straight back, and runs nowhere else."""
        return self.owner is not None and self.owner.kind in ("DaemonSet", "Node")
