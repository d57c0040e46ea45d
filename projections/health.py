"""What explains failures: the health of pods and nodes, workloads, budgets and warnings."""

from collections.abc import Mapping

from msgspec.structs import replace

from wakeline.events.base import Fact, Thing
from wakeline.events.facts.health import (
    BudgetStatus,
    KubeWarning,
    NodeHealth,
    PodHealth,
    StatusCondition,
    Workload,
)
from wakeline.events.facts.pods import Owner, Pod
from wakeline.events.facts.selectors import selects
from wakeline.events.stamp import Stamp
from wakeline.events.types import health as events
from wakeline.events.types.cluster import NodeRemoved, PodRemoved
from wakeline.projections.base import Projection, folds
from wakeline.projections.cluster import Cluster

# Owner references can form a loop.
_LONGEST_CHAIN = 4
FAILED_CREATE = "FailedCreate"


class Health(Projection):
    """Each dictionary is by UID. `pods` and `nodes` have only those with something to tell."""

    pods: dict[str, PodHealth]
    nodes: dict[str, NodeHealth]
    workloads: dict[str, Workload]
    budgets: dict[str, BudgetStatus]
    warnings: dict[str, KubeWarning]

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self.pods, self.nodes, self.workloads, self.budgets, self.warnings = {}, {}, {}, {}, {}
        self._by_subject: dict[Thing, dict[str, KubeWarning]] = {}

    def tables(self) -> tuple[Mapping[str, Fact], ...]:
        return (self.pods, self.nodes, self.workloads, self.budgets, self.warnings)

    def owners_of(self, namespace: str, owner: Owner | None) -> list[Thing]:
        """This owner, then its own, and so on as far as they are known."""
        chain: list[Thing] = []
        while owner and len(chain) < _LONGEST_CHAIN:
            chain.append(owner.thing(namespace))
            known = self.workloads.get(owner.uid)
            owner = known.owner if known else None
        return chain

    def top_owner_of(self, pod: Pod) -> Thing:
        """What its user made: a Deployment or CronJob, say, or the pod itself."""
        return [pod.thing(), *self.owners_of(pod.namespace, pod.owner)][-1]

    def owned_by(self, uid: str) -> list[Workload]:
        """A Deployment's ReplicaSets or a CronJob's Jobs, oldest first. It looks at all."""
        owned = [each for each in self.workloads.values() if each.owner and each.owner.uid == uid]
        return sorted(owned, key=lambda each: (each.created_ms, each.name))

    def pods_under(self, uid: str) -> list[Pod]:
        """Those that an object owns, itself or through others, oldest first. It looks at all."""
        owners = {uid, *(each.uid for each in self.owned_by(uid))}
        pods = (each.fact for each in self._cluster.pods.values())
        owned = [pod for pod in pods if pod.owner and pod.owner.uid in owners]
        return sorted(owned, key=lambda pod: (pod.created_ms, pod.name))

    def budgets_of(self, pod: Pod) -> list[BudgetStatus]:
        found = [each for each in self.budgets.values() if guards(each, pod)]
        return sorted(found, key=lambda each: each.name)

    def warnings_of(self, thing: Thing) -> list[KubeWarning]:
        """Oldest first. Where either lacks a UID, as a node's events do, the name decides."""
        named = self._by_subject.get(_by_name(thing), {}).values()
        own = [each for each in named if not thing.uid or each.subject.uid in ("", thing.uid)]
        return sorted(own, key=lambda each: (each.last_ms, each.uid))

    def refused_creation(self, workload: Workload) -> StatusCondition | KubeWarning | None:
        """What shows that Kubernetes is refusing its pods, if it is.

        Some kinds have a condition for it. The rest have only a warning, which outlives its cause.
        """
        if workload.deleting or workload.suspended:
            return None
        warnings = reversed(self.warnings_of(workload.thing()))
        last = next((each for each in warnings if each.reason == FAILED_CREATE), None)
        if failure := workload.failure:
            if failure.reason != FAILED_CREATE:
                return None
            return replace(failure, diagnosis=failure.diagnosis or (last and last.diagnosis))
        if last is None or not _may_lack_pods(workload):
            return None
        pods = [each.fact for each in self._cluster.members.get(workload.uid, {}).values()]
        if not pods and (workload.current or workload.succeeded or workload.failed):
            # Its pods name an application of their own.
            pods = self.pods_under(workload.uid)
        return last if all(pod.created_ms <= last.last_ms for pod in pods) else None

    @folds(events.PodHealthChanged)
    def _pod_changed(self, event: events.PodHealthChanged, at: Stamp) -> None:
        health = event.health
        if health.well or health.uid not in self._cluster.pods:
            self.pods.pop(health.uid, None)
        else:
            self.pods[health.uid] = health

    @folds(PodRemoved)
    def _pod_removed(self, event: PodRemoved, at: Stamp) -> None:
        self.pods.pop(event.uid, None)

    @folds(events.NodeHealthChanged)
    def _node_changed(self, event: events.NodeHealthChanged, at: Stamp) -> None:
        health = event.health
        if health.well or health.uid not in self._cluster.nodes_by_uid:
            self.nodes.pop(health.uid, None)
        else:
            self.nodes[health.uid] = health

    @folds(NodeRemoved)
    def _node_removed(self, event: NodeRemoved, at: Stamp) -> None:
        self.nodes.pop(event.uid, None)

    @folds(events.WorkloadObserved)
    def _workload_observed(self, event: events.WorkloadObserved, at: Stamp) -> None:
        self.workloads[event.workload.uid] = event.workload

    @folds(events.WorkloadRemoved)
    def _workload_removed(self, event: events.WorkloadRemoved, at: Stamp) -> None:
        self.workloads.pop(event.workload.uid, None)

    @folds(events.BudgetStatusChanged)
    def _budget_changed(self, event: events.BudgetStatusChanged, at: Stamp) -> None:
        self.budgets[event.budget.uid] = event.budget

    @folds(events.BudgetStatusDropped)
    def _budget_dropped(self, event: events.BudgetStatusDropped, at: Stamp) -> None:
        self.budgets.pop(event.budget.uid, None)

    @folds(events.WarningObserved)
    def _warning_observed(self, event: events.WarningObserved, at: Stamp) -> None:
        self._drop_warning(event.warning.uid)
        self.warnings[event.warning.uid] = event.warning
        self._index(event.warning)

    @folds(events.WarningExpired)
    def _warning_expired(self, event: events.WarningExpired, at: Stamp) -> None:
        self._drop_warning(event.uid)

    def _index(self, warning: KubeWarning) -> None:
        self._by_subject.setdefault(_by_name(warning.subject), {})[warning.uid] = warning

    def _drop_warning(self, uid: str) -> None:
        if warning := self.warnings.pop(uid, None):
            key = _by_name(warning.subject)
            del self._by_subject[key][uid]
            if not self._by_subject[key]:
                del self._by_subject[key]

    def restore(self, saved: bytes) -> None:
        super().restore(saved)
        for warning in self.warnings.values():
            self._index(warning)

    def content(self) -> object:
        return self.tables() if any(self.tables()) else None


def _by_name(thing: Thing) -> Thing:
    return Thing(thing.kind, thing.namespace, thing.name)


def guards(budget: BudgetStatus, pod: Pod) -> bool:
    near = budget.namespace == pod.namespace
    return near and budget.selector is not None and selects(budget.selector, pod.labels)


def _may_lack_pods(workload: Workload) -> bool:
    """The log does not have a Job's parallelism, and a Job need not state its completions."""
    if workload.kind != "Job":
        return workload.kind in ("StatefulSet", "DaemonSet") and workload.current < workload.desired
    if workload.holds("Complete") or workload.holds("SuccessCriteriaMet"):
        return False
    if not workload.desired:
        return not workload.succeeded
    return workload.current + workload.succeeded < workload.desired
