"""Reads a pod into the fact that is logged."""

import msgspec
from msgspec import Raw
from msgspec.structs import replace

from wakeline.events.facts.applications import FROM_WORKER_SET
from wakeline.events.facts.pods import FINISHED_PHASES, Owner, Pod, PodSpec, PodTimes
from wakeline.services.common.kube.reading.common import (
    Condition,
    read_optional_time_ms,
    read_time_ms,
)
from wakeline.services.common.kube.reading.constraints import read_constraints
from wakeline.services.common.kube.reading.defaults import ALLOW_PREEMPTION, Default, Defaults
from wakeline.services.common.kube.reading.devices import read_claim_uses
from wakeline.services.common.kube.reading.membership import (
    read_application_name,
    read_membership,
    read_run_time_s,
)
from wakeline.services.common.kube.reading.pod_shape import ApiPod, Status
from wakeline.services.common.kube.reading.requests import read_requests
from wakeline.services.common.kube.reading.topology import with_topology

_NO_DEFAULT = Default()
decode_pod = msgspec.json.Decoder(ApiPod).decode


class PodReader:
    """Pods that name `scheduler_name` are Wakeline's to place. None means all of them."""

    def __init__(self, scheduler_name: str | None) -> None:
        self.scheduler_name = scheduler_name
        self.defaults = Defaults()

    def __call__(self, raw: Raw | bytes) -> Pod:
        return self.read(decode_pod(raw))

    def read(self, pod: ApiPod) -> Pod:
        meta, status = pod.metadata, pod.status
        labels = dict(sorted(meta.labels.items())) if meta.labels else {}
        reference = meta.controller()
        owner = Owner(reference.kind, reference.name, reference.uid) if reference else None
        if reference and reference.kind == FROM_WORKER_SET:
            ours = reference.api_version.startswith("wakeline.dev/")
            owner = (
                owner if ours else Owner(f"other {reference.kind}", reference.name, reference.uid)
            )
        ready, disruption = status.condition("Ready"), status.condition("DisruptionTarget")
        disruption = disruption if disruption and disruption.status == "True" else None
        disrupted = disruption.reason if disruption else ""
        job = self.defaults.jobs.by_uid.get(owner.uid, _NO_DEFAULT) if owner else _NO_DEFAULT
        spec = self._spec(pod, labels, job)
        fact = Pod(
            uid=meta.uid,
            namespace=meta.namespace,
            name=meta.name,
            application=_application_id(pod, owner),
            spec=spec,
            labels=labels,
            owner=owner,
            created_ms=read_time_ms(meta.creation_timestamp),
            node=pod.spec.node_name,
            phase=status.phase or "Pending",
            ready=ready is not None and ready.status == "True",
            terminating=meta.deletion_timestamp is not None,
            reason=(disrupted or status.reason or _failure(status))[:128],
            traceparent=meta.traceparent(),
            # What the shim writes on Wakeline's own pods, the log has said already.
            nominated="" if spec.managed or pod.spec.node_name else status.nominated_node_name,
            grace_ends_ms=read_time_ms(meta.deletion_timestamp),
            started_ms=read_time_ms(status.start_time) if spec.run_time_s else 0,
            times=_times(pod, ready, disruption),
            device_claims=read_claim_uses(pod) if pod.spec.resource_claims else (),
        )
        return with_topology(fact, meta.annotations or {}, job.topology)

    def _spec(self, pod: ApiPod, labels: dict[str, str], job: Default) -> PodSpec:
        spec, annotations = pod.spec, pod.metadata.annotations or {}
        scheduler = spec.scheduler_name or "default-scheduler"
        membership = read_membership(labels, annotations)
        if spec.scheduling_group and (group := spec.scheduling_group.pod_group_name):
            membership = replace(membership, pod_group=group[:253])
        elif (ref := spec.workload_ref) and ref.name:
            names = (ref.name[:253], ref.pod_group[:63], ref.pod_group_replica_key[:63])
            membership = replace(membership, workload_ref=names)
        run_time_s, problem = read_run_time_s(annotations, spec.active_deadline_seconds, job)
        allows = annotations.get(ALLOW_PREEMPTION, "").lower()
        if spec.priority_class_name and allows not in ("true", "false"):
            its_class = self.defaults.classes.named("", spec.priority_class_name) or _NO_DEFAULT
            allows = (its_class.allow_preemption or "").lower()
        return PodSpec(
            scheduler=scheduler,
            managed=self.scheduler_name in (None, scheduler),
            requests=read_requests(spec, pod.status),
            priority=spec.priority or 0,
            preempts=spec.preemption_policy != "Never",
            gates=tuple([gate.name for gate in gates]) if (gates := spec.scheduling_gates) else (),
            membership=membership.with_problem(problem) if problem else membership,
            run_time_s=run_time_s,
            evicted_last=allows == "false",
            **read_constraints(spec, pod.metadata.name, labels),
        )


def _times(pod: ApiPod, ready: Condition | None, disruption: Condition | None) -> PodTimes | None:
    status, meta = pod.status, pod.metadata
    if not (pod.spec.node_name or disruption):
        return None
    bound_ms = finished_ms = 0
    if pod.spec.node_name:
        scheduled = status.condition("PodScheduled")
        # A pod that was made with its node has no such condition until its kubelet adds one.
        bound_ms = _since_ms(scheduled) if scheduled else read_time_ms(meta.creation_timestamp)
    if status.phase in FINISHED_PHASES:
        containers = (*(status.init_container_statuses or ()), *(status.container_statuses or ()))
        ends = (each.state.terminated for each in containers if each.state)
        finished_ms = max((read_optional_time_ms(e.finished_at) for e in ends if e), default=0)
    started_ms = read_optional_time_ms(status.start_time)
    return PodTimes(bound_ms, started_ms, _since_ms(ready), _since_ms(disruption), finished_ms)


def _since_ms(condition: Condition | None) -> int:
    return read_optional_time_ms(condition.last_transition_time) if condition else 0


def _failure(status: Status) -> str:
    """How a failed pod's first failed container ended, such as OOMKilled."""
    if status.phase != "Failed":
        return ""
    for each in (*(status.init_container_statuses or ()), *(status.container_statuses or ())):
        if (end := each.state and each.state.terminated) and end.exit_code:
            return f"{end.reason or 'Error'}, exit code {end.exit_code}"
    return ""


def _application_id(pod: ApiPod, owner: Owner | None) -> str:
    meta = pod.metadata
    if owner and owner.kind == FROM_WORKER_SET:
        return owner.uid
    if name := read_application_name(meta.labels or {}, meta.annotations or {}):
        return f"{meta.namespace}/{name}"
    return owner.uid if owner else meta.uid
