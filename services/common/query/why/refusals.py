"""Why Kubernetes refuses a workload's pods, and whom a ResourceQuota holds up."""

from wakeline.events.base import Thing
from wakeline.events.facts.health import Diagnosis, Workload
from wakeline.events.types.health import WarningObserved, WorkloadObserved
from wakeline.events.words import listed
from wakeline.projections.health import FAILED_CREATE
from wakeline.projections.state import State
from wakeline.services.common.query.names import same_name
from wakeline.services.common.query.why.case import Case
from wakeline.services.common.query.why.things import explain_other
from wakeline.services.common.runtime.moments import timestamp


async def explain_resource_quota(case: Case) -> None:
    """The log knows one from the refusals that name it, or else only under `--watch`."""
    state = await case.state()
    await explain_other(case)
    refused: dict[Thing, Diagnosis] = {}
    for workload in state.health.workloads.values():
        if workload.namespace == case.thing.namespace:
            refusal = state.health.refused_creation(workload)
            diagnosis = refusal.diagnosis if refusal else None
            if diagnosis and diagnosis.object and same_name(diagnosis.object, case.thing):
                owners = state.health.owners_of(workload.namespace, workload.owner)
                refused[[workload.thing(), *owners][-1]] = diagnosis
    if refused:
        names, first = listed([str(each) for each in refused], 3), next(iter(refused.values()))
        case.conclude("blocking", f"{first}, so {names} cannot create pods")
        for thing, diagnosis in list(refused.items())[:5]:
            case.find(f"for {thing}, {diagnosis}", thing)
        _advise_on_refusal(case, first)
    elif case.verdict != "gone" and (last := case.last(WorkloadObserved, WarningObserved)):
        assert last.event is not None
        at = timestamp(last.time_ms)
        past = f"It last refused those of {last.event.about()[0]}, as logged at {at}"
        case.conclude("open", f"{case.thing} holds up no workload's pods. {past}", derived=True)


async def refusal_of(case: Case, state: State, family: list[Workload]) -> str:
    """Why the first of these that cannot create its pods cannot."""
    refusals = [(w, found.diagnosis) for w in family if (found := state.health.refused_creation(w))]
    for each, diagnosis in sorted(refusals, key=lambda found: found[1] is None):
        await case.cite_at(*(await case.indexed.positions_by_uid(each.thing(), case.at))[-2:])
        if diagnosis is None:
            events = f"kubectl events -n {each.namespace} --for {each.kind}/{each.name}"
            case.advise(f"read Kubernetes' message, which the log does not hold: `{events}`")
            return f"Kubernetes refuses them ({FAILED_CREATE})"
        _advise_on_refusal(case, diagnosis)
        if diagnosis.code == "QuotaExceeded" and sum(w.kind == "ReplicaSet" for w in family) > 1:
            case.advise("set maxSurge to 0, so that an old pod goes before a new one comes")
        return str(diagnosis)
    return ""


def _advise_on_refusal(case: Case, diagnosis: Diagnosis) -> None:
    named = diagnosis.object
    if named and diagnosis.code == "QuotaExceeded":
        resources = listed([each.resource for each in diagnosis.shortages]) or "the limits"
        case.advise(f"raise {resources} in {named}, or free some of it in the namespace", named)
    elif named and diagnosis.code == "QuotaNeedsRequests":
        case.advise(f"give every container the requests and limits that {named} counts", named)
