"""For pods that wait for their queue: which limit is in the way, who uses it, and what helps."""

from wakeline.events.facts.pods import Pod
from wakeline.events.facts.waits import Wait
from wakeline.events.words import amount, amounts, counted, listed, quantity
from wakeline.projections.history import queue_thing
from wakeline.projections.membership import counted_application
from wakeline.projections.pods import PodState
from wakeline.projections.queue_tree import Meter, MeterKey
from wakeline.projections.state import State
from wakeline.services.common.query.why.case import Case
from wakeline.services.common.query.why.pod_lists import (
    largest_holders,
    pod_names,
    pod_things,
    removal_words,
    with_whole_gangs,
)
from wakeline.services.common.query.why.trial import fewest_to_remove, try_placing
from wakeline.services.common.scheduling.fitting import Fitting
from wakeline.services.common.scheduling.quota.limits import headroom, limits_too_low
from wakeline.services.common.scheduling.reasons import APPLICATIONS, Limit

_MOST_TRIED_SINGLY = 32


def explain_quota(case: Case, fitting: Fitting) -> Wait | None:
    """The limit or refusal that keeps the workload from starting, if there is one."""
    state, pods = fitting.cycle.state, fitting.workload.pods
    refusal = fitting.admit(pods)
    if refusal is None:
        return None
    if state.queues.file is None:
        case.advise(f"correct the queue file at {state.queues.fault}")
    elif any(state.queues.account_of(pod).refusal for pod in pods):
        _advise_other_queue(case, state, pods[0])
    else:
        _explain_limits(case, fitting)
    return refusal.wait


def _explain_limits(case: Case, fitting: Fitting) -> None:
    quota = fitting.core.quota
    raises: list[str] = []
    suspects: dict[str, PodState] = {}
    for limit in _too_low(case, fitting):
        suspects |= {pod.fact.uid: pod for pod in _tell_holders(case, fitting, limit)}
        meter, resource = limit.meter, limit.resource
        most = meter.max_applications if resource == APPLICATIONS else meter.max[resource]
        needed = most - headroom(quota.ledger, meter, resource) + limit.amount
        raises.append(f"the limit of {_owner(meter)} to {amount(resource, needed)}")
    if gone := _who_must_go(fitting, list(suspects.values())):
        case.advise(f"{removal_words(fitting, gone)}. Its queue then admits it", *pod_things(gone))
    if raises:
        case.advise(f"raise {listed(raises, len(raises))}. Its queue then admits it")


def _who_must_go(fitting: Fitting, suspects: list[PodState]) -> list[PodState]:
    """Work that fits the nodes must still fit them afterwards, as one with affinity may not."""
    transaction = fitting.core.transaction

    def admitted() -> bool:
        return not fitting.admit(fitting.workload.pods)

    def fits_without(*pods: PodState) -> bool:
        with transaction.trial():
            transaction.remove([pod.fact.uid for pod in pods])
            return not try_placing(fitting).stuck

    gone = with_whole_gangs(fitting, fewest_to_remove(fitting, suspects, admitted))
    if not gone or fits_without(*gone) or not fits_without():
        return gone
    harmless = filter(fits_without, suspects[:_MOST_TRIED_SINGLY])
    gone = with_whole_gangs(fitting, fewest_to_remove(fitting, harmless, admitted))
    return gone if fits_without(*gone) else []


def _too_low(case: Case, fitting: Fitting) -> list[Limit]:
    """Each limit that is in the way, with all that must be left of it."""
    pods, quota = fitting.workload.pods, fitting.core.quota
    limits = limits_too_low(quota.ledger, [(quota.account_of(pod), pod) for pod in pods])
    for hold in fitting.blocking.holds:
        if hold.demand and (contested := quota.contested(pods, hold.demand)):
            needed = hold.demand.spec.charged
            held = amounts({each.resource: needed[each.resource] for each in contested})
            queue = contested[0].meter.key[0]
            text = f"queue {queue} holds {held} back for {hold.owner}, which comes first"
            case.find(text, hold.owner)
            limits += [
                each._replace(amount=each.amount + needed[each.resource]) for each in contested
            ]
    largest: dict[tuple[MeterKey, str], Limit] = {}
    for limit in limits:
        known = largest.get(key := (limit.meter.key, limit.resource), limit)
        largest[key] = max(known, limit, key=lambda each: each.amount)
    return list(largest.values())


def _tell_holders(case: Case, fitting: Fitting, limit: Limit) -> list[PodState]:
    meter, resource, ledger = limit.meter, limit.resource, fitting.core.quota.ledger
    uids = ledger.holders(meter.key, "pods" if resource == APPLICATIONS else resource)
    members = [fitting.cycle.state.cluster.pods[uid] for uid in uids]
    tally = ledger.tally(meter.key)
    if resource == APPLICATIONS:
        # Those of one application stay together, and the smallest application comes first.
        sizes = tally.applications
        holders = sorted(
            members, key=lambda p: (sizes[id := counted_application(p.fact)], id, p.fact.name)
        )
        text = f"runs {counted(len(sizes), 'application')} of {meter.max_applications}"
    else:
        holders, used = largest_holders(members, resource), tally.used.get(resource, 0)
        text = f"uses {quantity(resource, used)}"
        text += f" of its {amount(resource, meter.max[resource])}"
        if kept := fitting.core.quota.reserved_under(meter.key, resource):
            text += f", counting {amount(resource, kept)} reserved for pods that are to come"
    if holders:
        who = pod_names(holders, "" if resource == APPLICATIONS else resource)
        text += f". That is held by {who}"
    case.find(f"{_owner(meter)} {text}", queue_thing(meter.key[0]), *pod_things(holders))
    return holders


def _advise_other_queue(case: Case, state: State, pod: Pod) -> None:
    tree, marks = state.queues.tree, pod.spec.membership
    open_to_it = []
    for path, queue in tree.configured.items():
        account = tree.account(path, marks.user, marks.groups, pod.namespace)
        if queue.leaf and not account.refusal and account.leaf.path == path:
            open_to_it.append(path)
    if open_to_it:
        choices = ", ".join(open_to_it[:8])
        of_set = pod.owner is not None and pod.owner.kind == "WorkerSet"
        field = "its WorkerSet's spec.queue" if of_set else "its label wakeline.dev/queue"
        advice = f"set {field} to a queue that accepts it: {choices}"
        if of_set:
            advice += ". Then suspend and resume the set, since only new pods get the change"
        case.advise(advice, *map(queue_thing, open_to_it[:8]))
    else:
        case.find("no queue in the file accepts it, so the queue file must change")
        case.advise("give it a queue in the file, with a placement rule and an ACL that let it in")


def _owner(meter: Meter) -> str:
    path, kind, name = meter.key
    return f"{kind} {name} in queue {path}" if kind else f"queue {path}"
