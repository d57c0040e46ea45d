"""Why a queue's guarantee has not taken room back for waiting work."""

from collections import Counter

from wakeline.events.facts.pods import Pod
from wakeline.events.facts.queues import Queue
from wakeline.events.words import amount, counted, listed
from wakeline.projections.history import queue_thing
from wakeline.services.common.query.why.case import Case
from wakeline.services.common.scheduling.fitting import Fitting
from wakeline.services.common.scheduling.gangs.gang import total_requests
from wakeline.services.common.scheduling.preemption.victim_index import is_evictable
from wakeline.services.common.scheduling.quota.reclaim import Sides, covering

_QUEUES_SHOWN = 3


def explain_guarantee(case: Case, fitting: Fitting) -> None:
    pods, quota = fitting.workload.pods, fitting.core.quota
    asked, queues = total_requests(pods), quota.account_of(pods[0]).queues
    promised = [each for each in queues if asked.keys() & each.settings.guaranteed.keys()]
    covered = covering(quota.ledger, promised, asked)
    if not covered:
        for queue in promised[:1]:
            text = f"{_standing(fitting, queue)}, so its guarantee does not cover this work"
            case.find(text, queue_thing(queue.path))
        return
    queue = next(each for each in promised if each.path in covered)
    text = f"{_standing(fitting, queue)}, so its guarantee covers this work"
    if obstacle := _obstacle(fitting):
        case.find(f"{text}. Nothing is reclaimed, since {obstacle}", queue_thing(queue.path))
        return
    delay_s = quota.preemption_delay_ms(pods[0]) // 1000
    case.find(f"{text}. It may reclaim once it is {delay_s} s old", queue_thing(queue.path))
    _tell_borrowers(case, fitting, covered[queue.path])


def is_guaranteed(fitting: Fitting, pod: Pod) -> bool:
    """Whether another queue's guarantee covers this running pod."""
    quota = fitting.core.quota
    if not quota.file or not pod.spec.managed or pod.terminating:
        return False
    theirs = _sides(fitting, pod).theirs
    return bool(covering(quota.ledger, theirs, pod.spec.requests, counted=True))


def _standing(fitting: Fitting, queue: Queue) -> str:
    asked = total_requests(fitting.workload.pods)
    used = fitting.core.quota.ledger.tally((queue.path, "", "")).used
    parts = [
        f"is guaranteed {amount(name, most)}, uses {amount(name, used.get(name, 0))} "
        f"and is asked for {amount(name, asked[name])} more"
        for name, most in queue.settings.guaranteed.items()
        if asked.get(name)
    ]
    return f"queue {queue.path} {'; it '.join(parts)}"


def _obstacle(fitting: Fitting) -> str:
    pods, quota = fitting.workload.pods, fitting.core.quota
    if not quota.preempts:
        return "the queue file turns preemption off"
    if not all(pod.spec.preempts for pod in pods):
        return "its preemptionPolicy is Never"
    return ""


def _tell_borrowers(case: Case, fitting: Fitting, resources: list[str]) -> None:
    shields: dict[str, Counter[str]] = {}
    borrowed: dict[str, str] = {}
    for usage in fitting.cycle.state.cluster.usage.values():
        for pod in (each.fact for each in usage.pods.values() if each.fact.spec.managed):
            sides = _sides(fitting, pod)
            held = [name for name in resources if pod.spec.requests.get(name)]
            if sides.theirs and (over := [name for name in held if sides.borrowed(name) > 0]):
                path = sides.theirs[0].path
                borrowed[path] = listed([amount(name, int(sides.borrowed(name))) for name in over])
                shields.setdefault(path, Counter())[_shield(fitting, sides, pod)] += 1
    if not shields:
        case.find(f"no other queue uses more {listed(resources)} than it is guaranteed")
    for path in sorted(shields, key=lambda each: -shields[each].total())[:_QUEUES_SHOWN]:
        parts = [f"{counted(count, 'pod')} {why}" for why, count in shields[path].most_common()]
        case.find(f"queue {path} borrows {borrowed[path]}: {listed(parts)}", queue_thing(path))


def _shield(fitting: Fitting, sides: Sides, pod: Pod) -> str:
    priority, budgets = min(p.spec.priority for p in fitting.workload.pods), fitting.cycle.budgets
    if sides.closed:
        return "behind a preemption policy"
    if not is_evictable(pod):
        return "that Wakeline never evicts"
    if not sides.reclaims_from(priority, pod.spec.priority):
        return "of a priority that is respected"
    return "that could go" if budgets.allow([pod]) else "under a disruption budget"


def _sides(fitting: Fitting, other: Pod) -> Sides:
    quota = fitting.core.quota
    return quota.sides(quota.account_of(fitting.workload.pods[0]), quota.account_of(other))
