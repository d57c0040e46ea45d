"""Why a queue, or a thing of any other kind, is as it is."""

from collections import Counter

from wakeline.events.base import Thing
from wakeline.events.facts.nodes import Amounts
from wakeline.events.kinds import split_kind
from wakeline.events.words import amount, counted, listed, quantity
from wakeline.projections.history_samples import reason_of
from wakeline.projections.nodes import add_amounts
from wakeline.projections.pods import PodState
from wakeline.projections.state import State
from wakeline.services.common.query.why.case import Case
from wakeline.services.common.query.why.endings import (
    is_removal,
)
from wakeline.services.common.query.why.first_waiting import explain_first_waiting
from wakeline.services.common.query.why.pod_lists import (
    largest_holders,
    pod_names,
    pod_things,
)

_CITED = 8


async def explain_queue(case: Case) -> None:
    state, path = await case.state(), case.thing.name
    queues = state.queues
    await case.cite_at(queues.file_at, queues.fault_at)
    queue = queues.tree.configured.get(path)
    running: list[PodState] = []
    waiting: list[PodState] = []
    for uid, pod in state.cluster.pods.items():
        if pod.fact.spec.managed and (pod.takes_room or uid in state.cluster.pending):
            account = queues.account_of(pod.fact)
            if inside := next((each for each in account.queues if each.path == path), None):
                queue = queue or (None if account.refusal else inside)
                (running if pod.takes_room else waiting).append(pod)
    counts = f"{counted(len(running), 'pod')} running and {len(waiting):,} waiting"
    if queues.fault:
        kept = "The last good file is in force" if queues.file else "There is no earlier file"
        case.find(f"the newest queue file was refused at {queues.fault}. {kept}")
    if queue is None:
        case.conclude(
            "unknown", f"{case.thing} is not in the queue file, and has {counts}", derived=True
        )
    else:
        used: Amounts = {}
        for pod in running:
            add_amounts(used, pod.fact.spec.requests)
        settings = queue.settings
        full = [name for name, most in settings.max.items() if used.get(name, 0) >= most]
        limit = f", and is at its limit of {listed(full)}" if full else ""
        verdict = "full" if full else "waiting" if waiting else "open"
        case.conclude(verdict, f"{case.thing} has {counts}{limit}", derived=True)
        for resource, most in settings.max.items():
            tell_use(case, running, resource, used.get(resource, 0), most, "over its limit")
        for resource, due in settings.guaranteed.items():
            if (has := used.get(resource, 0)) != due:
                side = f"{amount(resource, abs(has - due))} {'above' if has > due else 'below'}"
                case.find(f"it is {side} its guarantee of {amount(resource, due)}")
        if not settings.max and not settings.max_applications and not queue.limits:
            case.find("it has no limit of its own")
    _tell_reasons(case, state, waiting)
    await explain_first_waiting(case, state, waiting)


async def explain_other(case: Case) -> None:
    """All that can be said of any kind: its last events, and what caused them."""
    last = case.steps[-1]
    assert last.event is not None
    case.cite(case.steps[0], *case.steps[-_CITED:])
    await case.trace(last)
    if any(is_removal(step, case.thing) for step in case.steps):
        case.conclude("gone", f"{case.thing} has gone")
    else:
        case.conclude("present", last.event.describe())
    state = await case.state()
    await explain_watched(case, state)
    await _tell_dependents(case, state)


async def explain_watched(case: Case, state: State) -> None:
    """What only `--watch` logs of an object."""
    tables = state.watched.objects.values()
    seen = next((t.by_uid[case.thing.uid] for t in tables if case.thing.uid in t.by_uid), None)
    if seen is None:
        return
    if seen.deleting and seen.finalizers:
        noun = "finalizers" if len(seen.finalizers) > 1 else "finalizer"
        waits = f"its {noun} {listed(seen.finalizers)}"
        case.conclude("terminating", f"{case.thing} is being deleted, and waits for {waits}")
    if unmet := [each for each in seen.conditions if each.status != "True" and each.reason]:
        case.find(f"it has {listed([f'{c.type}={c.status} ({c.reason})' for c in unmet])}")
    if owner := seen.owner:
        named = Thing(owner.kind.lower(), seen.namespace, owner.name)
        uids = await case.indexed.uids_of(named, case.at)
        # An owner is named without its group, so those may be of another kind.
        if uids and uids[-1] != owner.uid and not any(owner.uid in t.by_uid for t in tables):
            case.find(f"its owner, {named}, has been made again, and it names the old one", named)


async def _tell_dependents(case: Case, state: State) -> None:
    thing, tables = case.thing, state.watched.objects.values()
    owned = [
        pod
        for pod in state.cluster.pods.values()
        if (owner := pod.fact.owner)
        and owner.name == thing.name
        and (owner.kind.lower(), pod.fact.namespace) == (split_kind(thing.kind)[0], thing.namespace)
        and (owner.uid == thing.uid or not any(owner.uid in t.by_uid for t in tables))
    ]
    own = [pod for pod in owned if pod.fact.owner and pod.fact.owner.uid == thing.uid]
    if own:
        case.find(f"it owns {counted(len(own), 'pod')}: {pod_names(own)}", *pod_things(own))
    if others := [p for p in owned if p.fact.owner and p.fact.owner.uid != thing.uid]:
        case.find(
            f"another {thing.kind} of this name owns {pod_names(others)}", *pod_things(others)
        )
    await explain_first_waiting(case, state, own)


def tell_use(
    case: Case, pods: list[PodState], resource: str, used: int, whole: int, excess: str
) -> None:
    holders = largest_holders(pods, resource)
    share = f"{quantity(resource, used)} of {amount(resource, whole)}"
    over = f", so it is {excess}" if used > whole else ""
    who = f". That is held by {pod_names(holders, resource, 3)}" if holders else ""
    case.find(f"it uses {share}{over}{who}", *pod_things(holders))


def _tell_reasons(case: Case, state: State, waiting: list[PodState]) -> None:
    if len(waiting) > 1:
        codes = Counter(reason_of(state, pod)[0] for pod in waiting)
        reasons = [f"{code} ({count:,})" for code, count in codes.most_common()]
        noun = "reasons" if len(codes) > 1 else "reason"
        case.find(f"its pods wait with the {noun} {listed(reasons)}")
