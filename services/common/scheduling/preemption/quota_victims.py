"""Victims for work that a full quota keeps out, as when siblings have filled their parent."""

from collections.abc import Hashable, Sequence

from wakeline.events.facts.pods import Pod
from wakeline.projections.pods import PodState
from wakeline.services.common.scheduling.fitting import Fitting
from wakeline.services.common.scheduling.gangs.gang import as_one, gang_id_of
from wakeline.services.common.scheduling.preemption.victim_search import Step, clear_room
from wakeline.services.common.scheduling.preemption.victims import Victims
from wakeline.services.common.scheduling.reasons import QUOTA_FULL, Limit
from wakeline.services.common.scheduling.work import Search

Nodes = list[tuple[Pod, str]]


def clear_quota_and_room(policy: Victims) -> Search[Nodes | None]:
    """Like `clear_room`, but every limit must admit the pods too."""
    quota, pods = policy.fitting.core.quota, policy.fitting.workload.pods
    # Few pods that are judged like these, since the question is asked again for each victim.
    alike: dict[Hashable, list[Pod]] = {}
    for pod in pods:
        alike.setdefault(quota.account_of(pod).key, []).append(pod)
    sums = [as_one(each) for each in alike.values()]
    steps: list[Step] = []
    while refusal := quota.admit(sums):
        limit = refusal.limit if refusal.wait.code == QUOTA_FULL else None
        if limit is None or not (yield from _relieve(policy, sums, limit, steps)):
            return None
    # A later victim may have made an earlier one needless.
    singles = [s.pods[0] for s in steps if gang_id_of(s.pods[0].fact) not in policy.whole_gangs]
    singles = yield from _spare(policy, sums, singles, {})
    taken = len(policy.gone)
    nodes = yield from clear_room(policy)
    if nodes and singles and len(policy.gone) > taken:
        yield from _spare_again(policy, sums, singles, nodes)
    # A sum hides how many applications the pods are.
    return None if len(sums) < len(pods) and quota.admit(pods) else nodes


def _relieve(policy: Victims, sums: Sequence[Pod], limit: Limit, steps: list[Step]) -> Search[bool]:
    """Take victims, the least important first, until this limit is out of the way."""
    core, costs = policy.fitting.core, []
    for uid in core.quota.ledger.holders(limit.meter.key, limit.resource):
        pod = core.state.cluster.pods[uid]
        if uid not in policy.gone and policy.may_go(pod):
            amount = pod.fact.spec.requests[limit.resource]
            size = (-min(amount, limit.amount), amount)
            costs.append((policy.preference(pod), size, -pod.fact.created_ms, uid))
        if core.work.ends_step(0.1):
            yield
    for *_, uid in sorted(costs):
        step = None if uid in policy.gone else policy.step_for(core.state.cluster.pods[uid])
        if step and (yield from policy.commit([step])):
            steps.append(step)
            refusal = core.quota.admit(sums)
            if refusal is None or refusal.limit != limit:
                return True
        if core.work.ends_step(0.25):
            yield
    return False


def _spare_again(
    policy: Victims, sums: list[Pod], singles: list[PodState], nodes: Nodes
) -> Search[None]:
    """Victims for a node's sake free quota too, so those for the quota's sake may be needless."""
    transaction, work = policy.transaction, policy.fitting.core.work
    by_node: dict[str, Nodes] = {}
    for pod, node in nodes:
        by_node.setdefault(node, []).append((pod, node))
    yield from transaction.remove_many([pod.uid for pod, _ in nodes], work)
    checkpoint = transaction.checkpoint()
    singles = [pod for pod in singles if gang_id_of(pod.fact) not in policy.whole_gangs]
    yield from _spare(policy, sums, singles, by_node)
    if not (yield from _fit(policy.fitting, nodes)):
        yield from transaction.unwind(checkpoint, work)


def _spare(
    policy: Victims, sums: list[Pod], singles: list[PodState], by_node: dict[str, Nodes]
) -> Search[list[PodState]]:
    """Give back each victim that can be spared, the dearest first. Returns the others."""
    core, needed = policy.fitting.core, []
    for victim in reversed(singles):
        policy.transaction.add_back([victim])
        if core.quota.admit(sums) or not (
            yield from _fit(policy.fitting, by_node.get(victim.node, []))
        ):
            policy.take([victim])
            needed.append(victim)
        if core.work.ends_step(0.75):
            yield
    return needed[::-1]


def _fit(fitting: Fitting, nodes: Nodes) -> Search[bool]:
    transaction, work = fitting.core.transaction, fitting.core.work
    checkpoint, fits = transaction.checkpoint(), True
    for pod, node in nodes:
        if not (fits := fitting.fits(pod, node)):
            break
        transaction.assume(pod, node)
        if work.ends_step(0.25):
            yield
    yield from transaction.unwind(checkpoint, work)
    return fits
