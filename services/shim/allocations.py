"""Whether a claim's devices are still right for a placed pod, and how Kubernetes spells them."""

from collections.abc import Mapping

from wakeline.events.facts.devices import Allocation, DeviceClaim
from wakeline.events.facts.selectors import NodeTerm, Requirement, Selector
from wakeline.projections.pods import PodState
from wakeline.projections.state import State
from wakeline.services.common.kube.interface import Json


def objection_to(state: State, pod: PodState, claim: DeviceClaim | None) -> str:
    """Why the claim must not be reserved for the pod, or the empty string."""
    devices, node = state.devices, state.cluster.nodes.get(pod.node)
    if claim is None or claim.terminating:
        return "one of its resource claims is being deleted"
    if node is None or pod.fact.terminating:
        return "the pod or its node went away while its devices were being allocated"
    allocation = devices.allocation_of(claim)
    if allocation is None:
        return f"resourceclaim {claim.name} has lost its allocation"
    if not allocation.reaches(pod.node, node.fact.labels):
        return f"resourceclaim {claim.name} is allocated where the node cannot reach it"
    if claim.allocation:
        is_contested = devices.is_contested(claim)
        return f"resourceclaim {claim.name} has a device of another claim" if is_contested else ""
    for rival in devices.rivals_of(claim, allocation):
        if rival.allocation or rival.announced:
            return f"a device of resourceclaim {claim.name} has gone to {rival.thing()}"
    if not all(devices.is_offered(e.id) for e in allocation.devices):
        return f"a device of resourceclaim {claim.name} is no longer offered, or has been tainted"
    return ""


def objection_to_bind(state: State, pod: PodState) -> str:
    """Once its claims are written, they must still be reserved for it."""
    claims = state.devices.claims_of(pod.fact)
    if pod.fact.spec.devices is None:
        return "one of its resource claims has gone"
    for claim in claims:
        if pod.fact.uid not in claim.reserved_for:
            return f"resourceclaim {claim.name} is no longer reserved for it"
    return next(filter(None, (objection_to(state, pod, claim) for claim in claims)), "")


def allocation_status(
    claim: DeviceClaim, allocation: Allocation, live: Json, of_classes: Mapping[str, list[Json]]
) -> Json:
    """The parameters of each request's class come first, so that the claim's own win."""
    results = [
        {"request": each.request, "driver": each.driver, "pool": each.pool, "device": each.device}
        | ({"adminAccess": True} if each.admin else {})
        for each in allocation.devices
    ]
    met = dict.fromkeys(each.request for each in allocation.devices)
    by_class: dict[str, list[str]] = {}
    for way in (way for each in claim.spec.wanted for way in each if way.name in met):
        by_class.setdefault(way.device_class, []).append(way.name)
    configs = [
        {**config, "source": "FromClass", "requests": requests}
        for name, requests in by_class.items()
        for config in of_classes.get(name, ())
    ]
    names = {*met, *(name.partition("/")[0] for name in met)}
    for config in live.get("spec", {}).get("devices", {}).get("config") or ():
        if not config.get("requests") or names.intersection(config["requests"]):
            configs.append({**config, "source": "FromClaim"})
    status: Json = {"devices": {"results": results} | ({"config": configs} if configs else {})}
    terms = allocation.nodes
    if allocation.node:
        terms = (NodeTerm(fields=(Requirement("metadata.name", "In", (allocation.node,)),)),)
    if terms is not None:
        status["nodeSelector"] = {"nodeSelectorTerms": list(map(_term, terms))}
    return status


def _term(term: NodeTerm) -> Json:
    parts = {"matchExpressions": term.labels, "matchFields": term.fields}
    return {name: _tests(tests) for name, tests in parts.items() if tests}


def _tests(tests: Selector) -> list[Json]:
    return [{"key": t.key, "operator": t.operator, "values": list(t.values)} for t in tests]
