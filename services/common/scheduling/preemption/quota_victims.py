"""Victims for work that a full quota keeps out, as when siblings have filled their parent."""

from collections.abc import Hashable, Sequence

from wakeline.events.facts.pods import Pod
from wakeline.services.common.scheduling.gangs.gang import as_one
from wakeline.services.common.scheduling.preemption.victims import Victims
from wakeline.services.common.scheduling.quota.quota import Quota
from wakeline.services.common.scheduling.reasons import QUOTA_FULL, Limit
from wakeline.services.common.scheduling.work import Search


def summed(quota: Quota, pods: Sequence[Pod]) -> list[Pod]:
    """Few pods that limits judge like these, since the question is asked again for each victim."""
    alike: dict[Hashable, list[Pod]] = {}
    for pod in pods:
        alike.setdefault(quota.account_of(pod).key, []).append(pod)
    return [as_one(each) for each in alike.values()]


def clear_quota(policy: Victims, sums: Sequence[Pod]) -> Search[bool]:
    """Take victims until every limit admits these pods."""
    while refusal := policy.fitting.core.quota.admit(sums):
        limit = refusal.limit if refusal.wait.code == QUOTA_FULL else None
        if limit is None or not (yield from _relieve(policy, sums, limit)):
            return False
    return True


def _relieve(policy: Victims, sums: Sequence[Pod], limit: Limit) -> Search[bool]:
    """Take victims, the least important first, until this limit is out of the way."""
    core, lacking, costs = policy.fitting.core, (limit.resource,), []
    for uid in core.quota.ledger.holders(limit.meter.key, limit.resource):
        pod = core.state.cluster.pods[uid]
        if uid not in policy.gone and policy.may_go(pod):
            amount = pod.fact.spec.charged[limit.resource]
            size = (-min(amount, limit.amount), amount)
            costs.append((policy.preference(pod, lacking), size, -pod.fact.created_ms, uid))
        if core.work.ends_step(0.4):
            yield
    for *_, uid in sorted(costs):
        step = (
            None if uid in policy.gone else policy.step_for(core.state.cluster.pods[uid], lacking)
        )
        if step and (yield from policy.commit([step], lacking)):
            refusal = core.quota.admit(sums)
            if refusal is None or refusal.limit != limit:
                return True
        if core.work.ends_step(0.25):
            yield
    return False
