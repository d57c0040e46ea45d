"""A thing in one state: its fields, what it belongs to, and the pods that belong to it."""

from collections.abc import Iterable

from msgspec.structs import asdict

from wakeline.events.base import Thing
from wakeline.events.facts.workers import GROUP_LABEL
from wakeline.projections.history import queue_thing
from wakeline.projections.history_samples import reason_of
from wakeline.projections.membership import gang_of
from wakeline.projections.pods import PodState
from wakeline.projections.state import State
from wakeline.services.common.query.names import same_name
from wakeline.services.common.query.objects import object_in
from wakeline.services.common.query.queue_report import queue_rows

_MOST_LISTED = 500


def relations_of(state: State, thing: Thing) -> dict[str, object]:
    """Pods in trouble come first, so that they are not the ones left out."""
    health = state.health
    workload = next((w for w in health.workloads.values() if _is(thing, w.thing())), None)
    pods = _pods_of(state, thing)
    related: list[Thing] = []
    if workload:
        related += health.owners_of(workload.namespace, workload.owner)
        related += [each.thing() for each in health.owned_by(workload.uid)]
    if thing.kind == "queue":
        parent = thing.name.rpartition(".")[0]
        near = (p for p in queue_rows(state) if p == parent or p.rpartition(".")[0] == thing.name)
        related += map(queue_thing, sorted(near))
    elif thing.kind != "node":
        related += [each for pod in pods[:_MOST_LISTED] for each in _homes_of(state, pod)]
    if thing.kind == "pod":
        related += [Thing("node", "", pod.node) for pod in pods if pod.node]
        pods = []
    told = [(_trouble_of(state, pod), pod) for pod in pods]
    told.sort(key=lambda each: (not each[0], each[1].fact.namespace, each[1].fact.name))
    fields = object_in(state, thing) or {}
    # As a struct it would leave out its zeros, such as that no pod is ready.
    if status := workload or next(
        (b for b in health.budgets.values() if _is(thing, b.thing())), None
    ):
        fields |= asdict(status)
    return {
        "fields": fields or None,
        "related": [each for each in dict.fromkeys(related) if not same_name(each, thing)],
        "pods": [
            {"thing": pod.fact.thing(), "trouble": trouble, "phase": pod.fact.phase}
            for trouble, pod in told[:_MOST_LISTED]
        ],
        "pod_count": len(pods),
    }


def _pods_of(state: State, thing: Thing) -> list[PodState]:
    cluster = state.cluster
    pods: Iterable[PodState] = cluster.pods.values()
    if thing.kind == "queue":
        ours = (pod for pod in pods if pod.fact.spec.managed and not pod.fact.finished)
        account_of = state.queues.account_of
        return [p for p in ours if any(q.path == thing.name for q in account_of(p.fact).queues)]
    if thing.kind == "node":
        return [pod for pod in pods if pod.node == thing.name]
    pods = (pod for pod in pods if pod.fact.namespace == thing.namespace)
    match thing.kind:
        case "pod":
            return [p for p in pods if p.fact.name == thing.name and _is(thing, p.fact.thing())]
        case "gang" | "podgroup":
            return [p for p in pods if (gang := gang_of(p.fact)) and gang.name == thing.name]
        case "group":
            owner, _, group = thing.name.partition("/")
            members = _pods_of(state, Thing("workerset", thing.namespace, owner, thing.uid))
            return [pod for pod in members if pod.fact.labels.get(GROUP_LABEL) == group]
        case "application":
            ids = [id for id, a in state.applications.declared.items() if _is(thing, a.thing())]
            return [pod for id in ids for pod in cluster.members.get(id, {}).values()]
        case "poddisruptionbudget":
            budgets_of = state.health.budgets_of
            return [p for p in pods if any(_is(thing, b.thing()) for b in budgets_of(p.fact))]
    owners_of = state.health.owners_of
    return [p for p in pods if any(_is(thing, o) for o in owners_of(thing.namespace, p.fact.owner))]


def _homes_of(state: State, pod: PodState) -> list[Thing]:
    """Only those that the log knows by themselves, since the others have no page."""
    fact, health = pod.fact, state.health
    homes = []
    if fact.spec.managed and not (account := state.queues.account_of(fact)).refusal:
        homes.append(queue_thing(account.leaf.path))
    if gang := gang_of(fact):
        homes.append(gang)
    application = state.applications.declared.get(fact.application)
    if application and application.id != fact.uid:
        homes.append(application.thing())
    known = (health.workloads, state.workers.sets.by_uid)
    owners = health.owners_of(fact.namespace, fact.owner)
    homes += [owner for owner in owners if any(owner.uid in each for each in known)]
    return homes + [budget.thing() for budget in health.budgets_of(fact)]


def _trouble_of(state: State, pod: PodState) -> str:
    fact = pod.fact
    if fact.uid in state.cluster.pending:
        return f"waits: {reason_of(state, pod)[0]}"
    health = state.health.pods.get(fact.uid)
    if health and (failing := health.failing):
        return failing.waiting or str(failing.ended)
    if fact.phase == "Failed":
        return fact.reason or fact.phase
    return "not ready" if health and health.unready else ""


def _is(asked: Thing, other: Thing) -> bool:
    return same_name(asked, other) and asked.uid in ("", other.uid)
