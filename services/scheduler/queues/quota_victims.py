"""Victims for a pod that a full quota keeps out, as when siblings have filled their parent."""

from collections.abc import Sequence

from wakeline.events.facts.pods import Pod
from wakeline.events.facts.waits import Wait
from wakeline.projections.pods import PodState
from wakeline.services.scheduler.clearing import Step
from wakeline.services.scheduler.gang import gang_id_of
from wakeline.services.scheduler.queues.limits import QUOTA_FULL
from wakeline.services.scheduler.victims import Victims


def free_quota(rule: Victims, pods: Sequence[Pod]) -> bool:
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
