"""What is wrong with a node, a workload or a writer, judged from the state of one moment."""

from collections.abc import Iterator

from wakeline.events.facts.health import Diagnosis, KubeWarning, Workload
from wakeline.events.facts.nodes import Node
from wakeline.events.words import with_aside, with_detail
from wakeline.projections.failures import staying_on
from wakeline.projections.state import State
from wakeline.projections.troubles.trouble import Kind, Trouble, key_of, writer_thing
from wakeline.projections.writers import NEW_TERM

# The taints with which the cluster autoscaler and Karpenter retire a node.
_RETIRING = ("ToBeDeletedByClusterAutoscaler", "karpenter.sh/disrupted")
_QUOTA_CODES = ("QuotaExceeded", "QuotaNeedsRequests")
# How long old pods may take to give their quota back, and a sync to finish.
_SETTLING_MS = 60_000
_RESTART_MS = 5_000
STALLED = "has stopped rolling out"
DIED = "fell silent"
DELETED = "was deleted"


def troubles_of_node(state: State, node: Node, was_ready: bool) -> Iterator[Trouble]:
    health = state.health.nodes.get(node.uid)
    conditions = health.conditions if health else ()
    thing, key = node.thing(), key_of("node", node.thing())
    if not node.ready:
        ready = next((each for each in conditions if each.type == "Ready"), None)
        retired = node.unschedulable or any(taint.key in _RETIRING for taint in node.taints)
        # A node that joins is not ready at first, and one that was drained is then switched off.
        broke = was_ready or (ready is not None and ready.status == "Unknown")
        if not ((broke and not retired) or staying_on(state, node.name)):
            return
        detail = ready.reason if ready else ""
        yield Trouble(Kind.NODE_FAILURE, key, thing, thing, detail, since_ms=node.ready_ms)
    for each in conditions:
        if each.type != "Ready" and (node.ready or each.status != "Unknown"):
            detail = each.type if each.status == "True" else f"{each.type}={each.status}"
            yield Trouble(Kind.NODE_PRESSURE, key, thing, thing, detail, since_ms=each.since_ms)


def troubles_of_workload(state: State, seen: Workload) -> Iterator[Trouble]:
    thing, failure = seen.thing(), seen.failure
    top = [thing, *state.health.owners_of(seen.namespace, seen.owner)][-1]
    trouble = Trouble(Kind.ROLLOUT_STUCK, key_of("rollout", top), top, thing, workload=top)
    if seen.kind == "Job" and failure:
        trouble.kind, trouble.key, trouble.cause = Kind.JOB_FAILED, key_of("workload", top), thing
        trouble.detail = failure.reason
        trouble.since_ms = failure.since_ms
        # A CronJob is failing until one of its Jobs succeeds.
        cron = state.health.workloads.get(top.uid) if top.kind == "cronjob" else None
        if not cron or cron.suspended or cron.finished_ms > failure.since_ms:
            trouble.until_ms = failure.since_ms
    elif seen.deleting or seen.suspended:
        return
    elif failure and failure.type == "Progressing":
        trouble.since_ms = failure.since_ms
        trouble.detail = with_aside(f"{STALLED}, with {seen.progress()}", failure.reason)
    elif refusal := state.health.refused_creation(seen):
        _blame(state, seen, trouble, refusal.diagnosis)
        if not isinstance(refusal, KubeWarning):
            trouble.since_ms = refusal.since_ms
        elif state.time_ms - refusal.last_ms > _SETTLING_MS:
            # A warning outlives its cause by an hour, and any workload lacks pods for a moment.
            trouble.patience_ms = _SETTLING_MS
    else:
        return
    yield trouble


def _blame(state: State, seen: Workload, trouble: Trouble, diagnosis: Diagnosis | None) -> None:
    trouble.detail = with_detail("cannot make pods", str(diagnosis or ""))
    if diagnosis and diagnosis.code in _QUOTA_CODES and (quota := diagnosis.object):
        trouble.kind, trouble.key, trouble.cause = Kind.QUOTA, key_of("quota", quota), quota
        owner_uid = trouble.workload.uid if trouble.workload else seen.uid
        uids = (owner_uid, *(each.uid for each in state.health.owned_by(owner_uid)))
        pods = (pod for uid in uids for pod in state.cluster.members.get(uid, {}).values())
        if any(pod.fact.terminating for pod in pods):
            trouble.patience_ms = _SETTLING_MS


def troubles_of_writer(state: State, name: str) -> Iterator[Trouble]:
    writers = state.writers
    term = writers.terms.current[name]
    if term.released:
        yield outage(name, "was stopped", _RESTART_MS)
    elif term.cut_off:
        yield outage(name, f"was cut off from Kubernetes ({term.cut_off.rstrip('.')})")
    elif (hanging := writers.open_syncs(name)) and not writers.sees(name):
        reasons = [sync.reason.rstrip(".") for sync in hanging.values() if sync.reason != NEW_TERM]
        yield outage(name, with_aside("was out of sync", "".join(reasons[:1])), _SETTLING_MS)


def outage(writer: str, detail: str, patience_ms: int = 0) -> Trouble:
    thing = writer_thing(writer)
    return Trouble(Kind.OUTAGE, Kind.OUTAGE.value, thing, thing, detail, patience_ms=patience_ms)
