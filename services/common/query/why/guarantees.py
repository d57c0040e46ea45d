"""Why a queue's guarantee has not taken room back for waiting work."""

from collections import Counter

from wakeline.events.facts.pods import Pod
from wakeline.events.facts.queues import Queue
from wakeline.events.words import amount, amounts, counted, listed
from wakeline.projections.history import queue_thing
from wakeline.projections.pods import PodState
from wakeline.services.common.query.why.case import Case
from wakeline.services.common.runtime.moments import format_time
from wakeline.services.common.scheduling.fitting import Fitting
from wakeline.services.common.scheduling.gangs.gang import total_charged
from wakeline.services.common.scheduling.preemption.preempt import (
    shields_of,
    why_not_preempt,
)
from wakeline.services.common.scheduling.quota.reclaim import Sides, covering, surplus
from wakeline.services.common.scheduling.work import finish

_QUEUES_SHOWN = 3
_PODS_JUDGED = 1000
_KEPT = "reserved for pods that are to come"


def explain_guarantee(case: Case, fitting: Fitting) -> None:
    pods, quota = fitting.workload.pods, fitting.core.quota
    asked, queues = total_charged(pods), quota.account_of(pods[0]).queues
    promised = [each for each in queues if asked.keys() & each.settings.guaranteed.keys()]
    covered = covering(quota.ledger, promised, quota.claim_of(pods))
    if not covered:
        for queue in promised[:1]:
            text = f"{_standing(fitting, queue)}, so its guarantee does not cover this work"
            case.find(text, queue_thing(queue.path))
        return
    queue = next(each for each in promised if each.path in covered)
    text = f"{_standing(fitting, queue)}, so its guarantee covers this work"
    if obstacle := why_not_preempt(fitting.core, pods):
        case.find(f"{text}. Nothing is reclaimed, since {obstacle}", queue_thing(queue.path))
        return
    when = "It is old enough to reclaim"
    if (from_ms := quota.preempts_from_ms(pods)) > fitting.cycle.now_ms:
        delay_s = quota.preemption_delay_ms(pods[0]) // 1000
        when = f"It may reclaim from {format_time(from_ms)}, at the age of {delay_s} s"
    case.find(f"{text}. {when}", queue_thing(queue.path))
    _tell_borrowers(case, fitting, covered[queue.path])
    for hold in fitting.blocking.holds:
        if hold.rooms and hold.account and hold.account.leaf is queues[0]:
            text = f"a guarantee gives it no right to pass {hold.owner}, which is in its own queue"
            case.find(text, hold.owner)
            break


def is_guaranteed(fitting: Fitting, pod: Pod) -> bool:
    """Whether another queue's guarantee covers this running pod."""
    quota = fitting.core.quota
    if not quota.file or not pod.spec.managed or pod.terminating:
        return False
    theirs = _sides(fitting, pod).theirs
    return bool(covering(quota.ledger, theirs, pod.spec.charged, counted=True))


def _standing(fitting: Fitting, queue: Queue) -> str:
    asked = total_charged(fitting.workload.pods)
    parts = [
        f"is guaranteed {amount(name, most)}, uses {_use(fitting, queue, name)} "
        f"and is asked for {amount(name, asked[name])} more"
        for name, most in queue.settings.guaranteed.items()
        if asked.get(name)
    ]
    quota, pods = fitting.core.quota, fitting.workload.pods
    if ahead := quota.earmarks.ahead_of(quota.account_of(pods[0]), pods):
        kept = {name: n for name, n in ahead.amounts.items() if name in queue.settings.guaranteed}
        parts.append(f"has earmarked {amounts(kept)} for {ahead.owner}, which has waited longer")
    return f"queue {queue.path} {'; it '.join(parts)}"


def _use(fitting: Fitting, queue: Queue, resource: str) -> str:
    key = (queue.path, "", "")
    used = fitting.core.quota.ledger.tally(key).used.get(resource, 0)
    kept = fitting.core.quota.reserved_under(key, resource)
    text = amount(resource, used - kept)
    return f"{text}, has {amount(resource, kept)} {_KEPT}" if kept else text


def _borrowed(fitting: Fitting, sides: Sides, resource: str) -> str:
    """Room that is only kept counts against a guarantee too, but no pod that could go has it."""
    quota, in_all = fitting.core.quota, int(sides.borrowed(resource))
    by_pods = min(
        surplus(quota.ledger, queue, resource)
        - quota.reserved_under((queue.path, "", ""), resource)
        for queue in sides.theirs
    )
    if by_pods >= in_all:
        return amount(resource, in_all)
    if by_pods <= 0:
        return f"only {amount(resource, in_all)} that is {_KEPT}"
    return f"{amount(resource, by_pods)} (and has {amount(resource, in_all - by_pods)} {_KEPT})"


def _tell_borrowers(case: Case, fitting: Fitting, resources: list[str]) -> None:
    borrowers: dict[str, list[PodState]] = {}
    borrowed: dict[str, tuple[Sides, list[str]]] = {}
    grid, own = fitting.placer.snapshot.grid, {id(p.spec): p for p in fitting.workload.pods}
    allowed = [fitting.placer.rules_for(pod).allowed for pod in own.values()]
    # Under a full quota a borrower is in the way wherever it runs.
    anywhere = fitting.admit(fitting.workload.pods) is not None
    for node, usage in fitting.cycle.state.cluster.usage.items():
        if not anywhere and not (node in grid.rows and any(e[grid.rows[node]] for e in allowed)):
            continue
        for pod in (each for each in usage.pods.values() if each.fact.spec.managed):
            sides = _sides(fitting, pod.fact)
            held = [name for name in resources if pod.fact.spec.charged.get(name)]
            if sides.theirs and (over := [name for name in held if sides.borrowed(name) > 0]):
                path = sides.theirs[0].path
                borrowed[path] = sides, over
                borrowers.setdefault(path, []).append(pod)
    if not borrowers:
        case.find(f"no other queue in its way uses more {listed(resources)} than it is guaranteed")
    for path in sorted(borrowers, key=lambda each: -len(borrowers[each]))[:_QUEUES_SHOWN]:
        pods, (sides, over) = borrowers[path], borrowed[path]
        what = listed([_borrowed(fitting, sides, name) for name in over])
        shields = Counter(finish(shields_of(fitting, pods[:_PODS_JUDGED], resources)))
        parts = [
            f"{counted(n, 'pod')} {why or 'that could go'}" for why, n in shields.most_common()
        ]
        some = f", and of its first {_PODS_JUDGED:,} pods has" if pods[_PODS_JUDGED:] else ":"
        case.find(f"queue {path} borrows {what}{some} {listed(parts)}", queue_thing(path))
        _tell_budgets(case, fitting, pods)


def _tell_budgets(case: Case, fitting: Fitting, pods: list[PodState]) -> None:
    """Pods that could each go may still be too many for their budget."""
    budgets, known = fitting.cycle.budgets, fitting.cycle.state.evictions.budgets.by_uid
    for uids, count in Counter(budgets.of(pod.fact) for pod in pods).most_common(_QUEUES_SHOWN):
        if 0 < (left := budgets.left(uids)) < count:
            budget = known[uids[0]]
            name = f"{budget.namespace}/{budget.name}"
            case.find(f"the disruption budget {name} lets only {left} of {count:,} of those go")


def _sides(fitting: Fitting, other: Pod) -> Sides:
    quota = fitting.core.quota
    return quota.sides(quota.account_of(fitting.workload.pods[0]), quota.account_of(other))
