"""Victims for a pod that a full quota keeps out, as when siblings have filled their parent."""

from collections.abc import Hashable, Sequence

from wakeline.events.facts.pods import Pod
from wakeline.events.facts.waits import Wait
from wakeline.projections.pods import PodState
from wakeline.services.common.scheduling.clearing import Clearance, Step, clear_room
from wakeline.services.common.scheduling.draft import Draft
from wakeline.services.common.scheduling.gang import as_one, gang_id_of
from wakeline.services.common.scheduling.kept_room import Barrier
from wakeline.services.common.scheduling.queues.limits import QUOTA_FULL
from wakeline.services.common.scheduling.victims import Victims


def clear_quota_and_room(rule: Victims, pods: Sequence[Pod], barrier: Barrier) -> Clearance | None:
    """Like `clear_room`, but every limit must admit the pods too."""
    sums = _summed(rule.draft, pods)
    if not _free_quota(rule, sums):
        return None
    taken = len(rule.gone)
    for_quota = [pod for uid, pod in rule.gone.items() if uid not in rule.leaving]
    clearance = clear_room(pods, barrier, rule)
    if clearance and for_quota and len(clearance.gone) > taken:
        _spare(rule, sums, clearance, barrier, for_quota)
    if clearance and len(sums) < len(pods):
        # A sum hides how many applications the pods are.
        rule.take(clearance.gone)
        refused = rule.draft.policy.admit(pods)
        rule.give_back(clearance.gone)
        return None if refused else clearance
    return clearance


def _summed(draft: Draft, pods: Sequence[Pod]) -> list[Pod]:
    """Few pods that `admit` judges like these, since it is asked again for each victim."""
    alike: dict[Hashable, list[Pod]] = {}
    for pod in pods:
        alike.setdefault(draft.policy.account_key(pod), []).append(pod)
    return [as_one(each) for each in alike.values()]


def _spare(
    rule: Victims,
    sums: list[Pod],
    clearance: Clearance,
    barrier: Barrier,
    for_quota: list[PodState],
) -> None:
    """Victims for a node's sake free quota too, so those for the quota's sake may be needless."""
    draft = rule.draft
    by_node: dict[str, list[tuple[Pod, str]]] = {}
    for pod, node in clearance.nodes:
        by_node.setdefault(node, []).append((pod, node))
    rule.take(clearance.gone)
    for victim in reversed(for_quota):
        if gang_id_of(victim.fact) not in rule.whole_gangs:
            rule.give_back([victim])
            if draft.policy.admit(sums) or not _fit(draft, by_node.get(victim.node, []), barrier):
                rule.take([victim])
    if _fit(draft, clearance.nodes, barrier):
        clearance.gone = list(rule.gone.values())
    rule.give_back(list(rule.gone.values()))


def _fit(draft: Draft, nodes: list[tuple[Pod, str]], barrier: Barrier) -> bool:
    assumed = []
    for pod, node in nodes:
        if not draft.fits(pod, node, barrier):
            break
        draft.assume(pod, node)
        assumed.append((pod, node))
    for pod, node in assumed:
        draft.unassume(pod, node)
    return len(assumed) == len(nodes)


def _free_quota(rule: Victims, pods: Sequence[Pod]) -> bool:
    """Take victims until every limit admits the pods. On failure nothing stays taken."""
    policy = rule.draft.policy
    steps: list[Step] = []
    while wait := policy.admit(pods):
        if wait.code != QUOTA_FULL or not _relieve(rule, pods, wait, steps):
            rule.give_back(list(rule.gone.values()))
            return False
    # A later victim may have made an earlier one needless.
    for step in reversed(steps[:-1]):
        if gang_id_of(step.pods[0].fact) not in rule.whole_gangs:
            rule.give_back(step.pods)
            if policy.admit(pods):
                rule.take(step.pods)
    return True


def _relieve(rule: Victims, pods: Sequence[Pod], wait: Wait, steps: list[Step]) -> bool:
    """Take victims, the least important first, until this limit is out of the way."""
    draft, resource = rule.draft, wait.details["resource"]
    holders = (draft.state.cluster.pods[uid] for uid in draft.policy.holders(wait))
    candidates = [pod for pod in holders if pod.fact.uid not in rule.gone and rule.may_go(pod)]
    asked = sum(pod.spec.requests.get(resource, 0) for pod in pods)

    def cost(pod: PodState) -> tuple[object, ...]:
        amount = pod.fact.spec.requests[resource]
        size = (-min(amount, asked), amount)
        return (rule.preference(pod), size, -pod.fact.created_ms, pod.fact.uid)

    draft.work_left -= len(candidates) / 64
    for pod in sorted(candidates, key=cost):
        if pod.fact.uid not in rule.gone and (step := rule.step_for(pod)) and rule.commit([step]):
            steps.append(step)
            if draft.policy.admit(pods) != wait:
                return True
    return False
