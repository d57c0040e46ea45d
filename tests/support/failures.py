"""Events that explain failures, for logs that are written by hand. A UID is `uid-NAME`."""

from wakeline.events.base import Thing
from wakeline.events.facts.health import (
    BudgetStatus,
    ContainerExit,
    ContainerHealth,
    Diagnosis,
    KubeWarning,
    NodeHealth,
    PodHealth,
    Shortage,
    StatusCondition,
    Workload,
)
from wakeline.events.facts.pods import Owner
from wakeline.events.facts.selectors import Requirement
from wakeline.events.types import health as events

QUOTA = Diagnosis(
    "QuotaExceeded",
    Thing("resourcequota", "default", "compute"),
    (Shortage("requests.cpu", "500m", "2", "2"),),
)


def thing(kind, name):
    return Thing(kind, "" if kind == "node" else "default", name, f"uid-{name}")


def owner(kind, name):
    return Owner(kind, name, f"uid-{name}")


def pod_health(name, *containers, unready=None):
    """With nothing but a name, the pod is well again."""
    return events.PodHealthChanged(PodHealth(f"uid-{name}", "default", name, containers, unready))


def crash_loop(name, reason="Error", exit_code=1, restarts=3, at_ms=0, **fields):
    fields = {"waiting": "CrashLoopBackOff", **fields}
    previous = ContainerExit(reason, exit_code, finished_ms=at_ms)
    main = ContainerHealth("main", "shop/web:1", restarts=restarts, previous=previous, **fields)
    return pod_health(name, main)


def pull_failure(name, image="shop/web:typo", code="ImageNotFound"):
    main = ContainerHealth("main", image, waiting="ErrImagePull", diagnosis=Diagnosis(code))
    return pod_health(name, main)


def node_health(name, *conditions):
    return events.NodeHealthChanged(NodeHealth(f"uid-{name}", name, conditions))


def node_lost(name, since_ms=0):
    return node_health(name, StatusCondition("Ready", "Unknown", "NodeStatusUnknown", since_ms))


def workload_seen(kind, name, *conditions, **fields):
    workload = Workload(f"uid-{name}", "default", name, kind, conditions=conditions, **fields)
    return events.WorkloadObserved(workload)


def job_failed(name, reason="BackoffLimitExceeded", since_ms=0, **fields):
    fields = {"desired": 1, "failed": 2, "backoff_limit": 1, **fields}
    return workload_seen("Job", name, StatusCondition("Failed", "True", reason, since_ms), **fields)


def over_quota(since_ms=0):
    """The condition of a ReplicaSet, and of its Deployment."""
    return StatusCondition("ReplicaFailure", "True", "FailedCreate", since_ms, QUOTA)


def budget_status(name, labels, healthy=2, desired=2):
    selector = tuple(Requirement(key, "In", (value,)) for key, value in labels.items())
    allowed = max(0, healthy - desired)
    reason = "SufficientPods" if allowed else "InsufficientPods"
    counts = (allowed, healthy, desired, max(healthy, desired))
    budget = BudgetStatus(f"uid-{name}", "default", name, selector, *counts, reason)
    return events.BudgetStatusChanged(budget)


def warned(subject, reason, diagnosis=None, at_ms=0, **fields):
    fields = {"first_ms": at_ms, "last_ms": at_ms, **fields}
    uid = f"{subject.name}-{reason}"
    return events.WarningObserved(KubeWarning(uid, subject, reason, diagnosis=diagnosis, **fields))


def preempted(victim, by, at_ms=0):
    diagnosis = Diagnosis("Preemptor", thing("pod", by))
    return warned(thing("pod", victim), "Preempted", diagnosis, at_ms, source="default-scheduler")
