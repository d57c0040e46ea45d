"""Reads the counts and conditions of workloads and disruption budgets. No template is decoded."""

from itertools import islice

import msgspec
from msgspec import Raw, field

from wakeline.events.facts.health import BudgetStatus, Workload
from wakeline.events.facts.pods import Owner
from wakeline.services.common.kube.interface import JOBS, Resource
from wakeline.services.common.kube.reading.common import (
    ApiObject,
    Condition,
    LabelSelector,
    Metadata,
    Unread,
    read_optional_time_ms,
    read_selector,
)
from wakeline.services.common.kube.reading.health import (
    LONGEST_WORD,
    MOST_CONDITIONS,
    read_condition,
)

DEPLOYMENTS = Resource("apps", "v1", "deployments", "Deployment")
REPLICA_SETS = Resource("apps", "v1", "replicasets", "ReplicaSet")
STATEFUL_SETS = Resource("apps", "v1", "statefulsets", "StatefulSet")
DAEMON_SETS = Resource("apps", "v1", "daemonsets", "DaemonSet")
CRON_JOBS = Resource("batch", "v1", "cronjobs", "CronJob")
WORKLOADS = (DEPLOYMENTS, REPLICA_SETS, STATEFUL_SETS, DAEMON_SETS, JOBS, CRON_JOBS)
_REVISIONS = ("deployment.kubernetes.io/revision", "deprecated.daemonset.template.generation")
_MOST_LABELS = 64
_LONGEST_NAME = 253


class _Spec(ApiObject):
    replicas: int | None = None
    completions: int | None = None
    backoff_limit: int | None = None
    suspend: bool | None = None
    paused: bool | None = None
    selector: LabelSelector | None = None


class _Status(ApiObject):
    observed_generation: int = 0
    conditions: list[Condition] | None = None
    replicas: int = 0
    ready_replicas: int = 0
    updated_replicas: int = 0
    available_replicas: int = 0
    update_revision: str = ""
    # A DaemonSet's.
    desired_number_scheduled: int = 0
    current_number_scheduled: int = 0
    number_ready: int = 0
    updated_number_scheduled: int = 0
    number_available: int = 0
    # A Job counts its active pods, and a CronJob lists its active Jobs.
    active: int | list[Unread] | None = None
    ready: int | None = None
    succeeded: int = 0
    failed: int = 0
    start_time: str | None = None
    completion_time: str | None = None
    last_schedule_time: str | None = None
    last_successful_time: str | None = None
    # A budget's.
    disruptions_allowed: int = 0
    current_healthy: int = 0
    desired_healthy: int = 0
    expected_pods: int = 0


class _Object(ApiObject):
    metadata: Metadata
    spec: _Spec = field(default_factory=_Spec)
    status: _Status = field(default_factory=_Status)


_decode = msgspec.json.Decoder(_Object).decode


def read_workload(kind: str, raw: Raw | bytes) -> Workload:
    found = _decode(raw)
    meta, spec, status = found.metadata, found.spec, found.status
    owner = None
    if its := meta.controller():
        owner = Owner(its.kind[:LONGEST_WORD], its.name[:_LONGEST_NAME], its.uid[:LONGEST_WORD])
    annotated = (meta.annotations or {}).get
    revision = next(filter(str.isdecimal, (annotated(key, "") for key in _REVISIONS)), "")
    active = len(status.active) if isinstance(status.active, list) else status.active
    conditions = sorted(status.conditions or (), key=lambda each: each.type)[:MOST_CONDITIONS]
    return Workload(
        *(meta.uid, meta.namespace, meta.name, kind, owner),
        labels=dict(islice(sorted((meta.labels or {}).items()), _MOST_LABELS)),
        created_ms=read_optional_time_ms(meta.creation_timestamp),
        generation=meta.generation,
        observed_generation=status.observed_generation,
        revision=(status.update_revision or revision)[:LONGEST_WORD],
        desired=spec.replicas or spec.completions or status.desired_number_scheduled,
        current=status.replicas or active or status.current_number_scheduled,
        ready=status.ready_replicas or status.ready or status.number_ready,
        updated=status.updated_replicas or status.updated_number_scheduled,
        available=status.available_replicas or status.number_available,
        succeeded=status.succeeded,
        failed=status.failed,
        backoff_limit=spec.backoff_limit,
        started_ms=read_optional_time_ms(status.start_time or status.last_schedule_time),
        finished_ms=read_optional_time_ms(status.completion_time or status.last_successful_time),
        suspended=bool(spec.suspend or spec.paused),
        deleting=meta.deletion_timestamp is not None,
        conditions=tuple(read_condition(each, meta.namespace) for each in conditions),
    )


def read_budget_status(raw: Raw | bytes) -> BudgetStatus:
    found = _decode(raw)
    meta, status = found.metadata, found.status
    allowing = [each for each in status.conditions or () if each.type == "DisruptionAllowed"]
    condition = read_condition(allowing[0] if allowing else Condition())
    return BudgetStatus(
        *(meta.uid, meta.namespace, meta.name, read_selector(found.spec.selector)),
        allowed=max(0, status.disruptions_allowed),
        healthy=status.current_healthy,
        desired=status.desired_healthy,
        expected=status.expected_pods,
        reason=condition.reason,
        since_ms=condition.since_ms,
    )
