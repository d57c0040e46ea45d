"""Events that explain failures. They are paced, so their counts may lag."""

from wakeline.events.base import OBSERVERS, Event, Thing
from wakeline.events.facts.health import (
    PREEMPTED,
    BudgetStatus,
    KubeWarning,
    NodeHealth,
    PodHealth,
    Workload,
)
from wakeline.events.words import counted, listed, with_detail


class PodHealthChanged(Event, frozen=True, tag="info.pod_health_changed"):
    """A pod's containers fail or have restarted, or it stays unready, or it is well again."""

    writers = OBSERVERS

    health: PodHealth

    def about(self) -> tuple[Thing, ...]:
        return (self.health.thing(),)

    def gate_id(self) -> str:
        return self.health.uid

    def describe(self) -> str:
        health = self.health
        if health.containers:
            return f"in {health.thing()}, {listed([str(each) for each in health.containers])}"
        if health.unready:
            return with_detail(f"{health.thing()} is not ready", health.unready.reason)
        return f"{health.thing()} is well again"


class NodeHealthChanged(Event, frozen=True, tag="info.node_health_changed"):
    """A node has conditions that mean trouble, or no longer has any."""

    writers = OBSERVERS

    health: NodeHealth

    def about(self) -> tuple[Thing, ...]:
        return (self.health.thing(),)

    def describe(self) -> str:
        conditions = listed([str(each) for each in self.health.conditions])
        return f"{self.health.thing()} {f'has {conditions}' if conditions else 'is well again'}"


class WorkloadObserved(Event, frozen=True, tag="info.workload_observed"):
    """A Deployment, ReplicaSet, StatefulSet, DaemonSet, Job or CronJob appeared or changed."""

    writers = OBSERVERS

    workload: Workload

    def about(self) -> tuple[Thing, ...]:
        seen = self.workload
        if owner := seen.owner:
            return (seen.thing(), owner.thing(seen.namespace))
        return (seen.thing(),)

    def describe(self) -> str:
        seen = self.workload
        marks = [seen.progress()]
        marks += [f"revision {seen.revision}"] if seen.revision else []
        marks += ["complete"] if seen.holds("Complete") else []
        marks += ["suspended"] if seen.suspended else []
        marks += ["being deleted"] if seen.deleting else []
        marks += [str(seen.failure)] if seen.failure else []
        return f"{seen.thing()} was seen: {', '.join(marks)}"


class WorkloadRemoved(Event, frozen=True, tag="info.workload_removed"):
    """An object of one of those kinds has gone."""

    writers = OBSERVERS

    workload: Thing

    def about(self) -> tuple[Thing, ...]:
        return (self.workload,)

    def describe(self) -> str:
        return f"{self.workload} has gone"


class BudgetStatusChanged(Event, frozen=True, tag="info.budget_status_changed"):
    """How many of a disruption budget's pods are healthy, and how many must be."""

    writers = OBSERVERS

    budget: BudgetStatus

    def about(self) -> tuple[Thing, ...]:
        return (self.budget.thing(),)

    def describe(self) -> str:
        budget = self.budget
        allows = counted(budget.allowed, "eviction") if budget.allowed else "no eviction"
        return (
            f"{budget.thing()} allows {allows}: {budget.healthy} healthy, {budget.desired} needed"
        )


class BudgetStatusDropped(Event, frozen=True, tag="info.budget_status_dropped"):
    """A disruption budget has gone, and its status with it."""

    writers = OBSERVERS

    budget: Thing

    def about(self) -> tuple[Thing, ...]:
        return (self.budget,)

    def describe(self) -> str:
        return f"{self.budget} no longer guards any pod"


class WarningObserved(Event, frozen=True, tag="info.warning_observed"):
    """Kubernetes warned of an object, or warned again, or named a pod's preemptor."""

    writers = OBSERVERS

    warning: KubeWarning

    def about(self) -> tuple[Thing, ...]:
        subject, preemptor = self.warning.subject, self.warning.preemptor
        return (subject, preemptor) if preemptor and preemptor.name else (subject,)

    def describe(self) -> str:
        warning = self.warning
        verb = "said" if warning.reason == PREEMPTED else "warned"
        return f"{warning.source or 'Kubernetes'} {verb} of {warning.subject}, {warning}"


class WarningExpired(Event, frozen=True, tag="info.warning_expired"):
    """Kubernetes has dropped the last event of a warning. It stays in the log's history."""

    writers = OBSERVERS

    uid: str

    def describe(self) -> str:
        return "a Kubernetes warning expired"


class CoverageChanged(Event, frozen=True, tag="info.coverage_changed"):
    """The kinds that explain failures are listed, but for the `unread`, each with why."""

    writers = OBSERVERS

    unread: dict[str, str] = {}

    def describe(self) -> str:
        if self.unread:
            return f"failures are explained without {listed(list(self.unread), 8)}"
        return "workloads, budgets and warnings are followed"
