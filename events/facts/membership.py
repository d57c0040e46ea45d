"""What a pod's labels and annotations say about its queue, its user and its gang."""

from msgspec.structs import replace

from wakeline.events.base import Fact
from wakeline.events.facts.nodes import Amounts

# Where a gang's definition comes from.
BY_LABEL = "label"
BY_TASK_GROUPS = "yunikorn"
BY_COSCHEDULING = "coscheduling"
BY_VOLCANO = "volcano"
BY_WORKER_SET = "WorkerSet"

GANG_TIMEOUT_S = 900


class TaskGroup(Fact, frozen=True):
    """Members that may not exist yet.

    `placement` is the JSON of a `PodSpec` with their constraints. It is text because a `PodSpec`
    holds this fact, and because only a gang that waits needs to read it.
    """

    name: str
    size: int
    requests: Amounts = {}
    labels: dict[str, str] = {}
    placement: str = ""


class GangMark(Fact, frozen=True):
    """`name` is empty if the gang is the pod's application. `group` is its part of the gang.

    One that is `inferred` from the pod's owner may also have minimums by group, and
    `min_resources` as a PodGroup has. It counts as a label, so that every release heeds its size.
    `wanted` is how many of its group the owner makes, if that is more than their minimum.
    `followers` are groups with no minimum, whose pods will keep to this one's topology domain.
    The size of one is 0 if it has no pods yet.
    """

    source: str
    name: str = ""
    group: str = ""
    size: int = 0
    task_groups: tuple[TaskGroup, ...] = ()
    timeout_s: int = 0
    hard: bool = False
    inferred: bool = False
    task_minimums: dict[str, int] = {}
    min_resources: Amounts = {}
    wanted: int = 0
    followers: tuple[TaskGroup, ...] = ()


class Membership(Fact, frozen=True):
    """An empty `user` is YuniKorn's `nobody`. A pod with a `problem` waits, and shows it.

    If the problem is with an owner, `awaited` is its name. `pod_group` names one of Kubernetes'
    own, and `group_size` is a LeaderWorkerSet's. It is `admitted` once its `kueue_workload` is.
    """

    queue: str = ""
    user: str = ""
    groups: tuple[str, ...] = ()
    gang: GangMark | None = None
    problem: str = ""
    awaited: str = ""
    pod_group: str = ""
    group_size: int = 0
    kueue_workload: str = ""
    admitted: bool = False
    # Which parts of its topology are its owner's.
    owner_requires: bool = False
    owner_prefers: bool = False
    # Kubernetes 1.35's: the Workload, its pod group, and the replica key.
    workload_ref: tuple[str, ...] = ()
    # What KAI's or Kueue's queue label says, on the pod or else on its owner.
    foreign_queue: str = ""

    def with_problem(self, problem: str) -> "Membership":
        return replace(self, problem="; ".join(filter(None, (self.problem, problem))))
