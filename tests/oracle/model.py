"""A small cluster in the oracle's own terms. Times are in seconds, and amounts are whole."""

from dataclasses import dataclass, field, replace

RESOURCES = ("cpu", "gpu")
SYSTEM_PRIORITY = 2_000_000_000
STUCK_AFTER_S = 10


@dataclass(eq=False)
class Node:
    name: str
    room: dict
    rack: str
    takes_pods: bool = True


@dataclass(eq=False)
class Queue:
    """No pod of a `protected` queue is a victim. 0 `applications` is no limit."""

    path: str
    guaranteed: dict = field(default_factory=dict)
    max: dict = field(default_factory=dict)
    applications: int = 0
    protected: bool = False


@dataclass(eq=False)
class Budget:
    apps: tuple
    min_available: int
    always_allows_unready: bool = False


@dataclass(eq=False)
class Gang:
    """`minimum` is in pods, which come in replicas of `hosts`. `absent` members never come."""

    name: str
    minimum: int
    hosts: int = 1
    absent: tuple = ()
    # Its members share a claim that any node can reach, and whose volume is yet to be made.
    shares_claim: bool = False
    finished: int = 0
    growing: bool = False


@dataclass(eq=False)
class Pod:
    """`queues` go from its leaf up. `near` is an app whose rack it needs."""

    name: str
    asks: dict
    queues: tuple = ()
    priority: int = 0
    app: str = ""
    gang: Gang | None = None
    replica: str = ""
    owner: str = ""
    driver: str = ""
    rack: str = ""
    near: str = ""
    # By annotation, it shares a rack with the running pods of its replica, or else of its gang.
    keeps_rack: bool = False
    # An app, and whether it must stay off that app's "node" or "rack".
    apart: tuple = ()
    port: bool = False
    opts_out: bool = False
    preempts: bool = True
    ready: bool = True
    # Whether its owner makes it again, and how long it takes to go once it is told to.
    remade: bool = False
    grace_s: int = 3
    sticks: bool = False
    created: float = 0
    # When the first of the pods that it replaces was made.
    first_created: float = 0
    node: str = ""
    grace_ends: float | None = None
    # When it started, if it had reclaimed its room.
    reclaimed: float = -1

    @property
    def runs(self):
        return bool(self.node) and self.grace_ends is None

    @property
    def application(self):
        return self.gang.name if self.gang else self.driver or self.owner or self.name

    @property
    def unit(self):
        return (self.replica or self.gang.name) if self.keeps_rack else ""

    def on(self, node):
        return replace(self, node=node)


@dataclass(eq=False)
class Work:
    """Pods that start together or not at all."""

    name: str
    pods: list

    def __post_init__(self):
        first = self.pods[0]
        self.queues, self.priority, self.gang = first.queues, first.priority, first.gang
        self.asks = total(self.pods)


@dataclass(eq=False)
class Kept:
    """Room that the log keeps for `owner`: a hold, an order's, a started gang's or a vacancy.

    `pods` stand in that room, and `quota` has the pods for which quota is kept.
    """

    kind: str
    owner: str
    pods: list
    quota: list


@dataclass
class Cluster:
    nodes: dict = field(default_factory=dict)
    queues: list = field(default_factory=list)
    budgets: list = field(default_factory=list)
    pods: dict = field(default_factory=dict)
    # By kind and owner.
    kept: dict = field(default_factory=dict)
    now: float = 0

    def residents(self):
        return [pod for pod in self.pods.values() if pod.node]

    def staying(self):
        """The residents but for those whose room is coming free. A stuck pod's is not."""
        stuck_since = self.now - STUCK_AFTER_S
        return [p for p in self.residents() if p.runs or p.grace_ends <= stuck_since + 1e-6]

    def running(self, gang):
        return [pod for pod in self.pods.values() if pod.gang is gang and pod.runs]

    def short_by(self, gang):
        return gang.minimum - gang.finished - len(self.running(gang))

    def healthy(self, budget):
        return sum(p.runs and p.ready and p.app in budget.apps for p in self.pods.values())

    def waiting(self):
        """Where a gang has more members than it needs, scenes make them alike."""
        found, of_gangs = [], {}
        for unit in replicas(pod for pod in self.pods.values() if not pod.node):
            gang = unit[0].gang
            if gang and self.short_by(gang) > 0:
                of_gangs.setdefault(gang, []).extend(unit)
            else:
                found.append(Work(unit[0].replica or unit[0].name, unit))
        for gang, pods in of_gangs.items():
            if len(pods) >= (needed := self.short_by(gang)):
                found.append(Work(gang.name, [*pods[:needed], *gang.absent]))
        return found


def replicas(pods):
    """The pods in the groups that are never split."""
    found = {}
    for pod in pods:
        found.setdefault(pod.replica or pod.name, []).append(pod)
    return list(found.values())


def total(pods):
    return {name: sum(pod.asks[name] for pod in pods) for name in RESOURCES}


def used(queue, pods, resource):
    return sum(pod.asks[resource] for pod in pods if queue in pod.queues)
