"""Dry runs, which ask admission what it would say to a bind or an eviction."""

import asyncio
import contextlib
import random
from collections.abc import Awaitable

from wakeline.events.facts.pods import Pod
from wakeline.projections.nodes import lacking
from wakeline.projections.state import State
from wakeline.services.common.kube.failures import DISRUPTION_BUDGET
from wakeline.services.common.kube.interface import Kube, KubeError, Refused, WebhookFailed

_NODES_SAMPLED, _NODES_TRIED = 32, 3
_TIMEOUT_S = 2


def is_final(fault: KubeError) -> bool:
    return isinstance(fault, Refused | WebhookFailed) or fault.reason == DISRUPTION_BUDGET


async def refusal_of(rehearsal: Awaitable[None]) -> KubeError | None:
    """Any other fault says nothing about the real call."""
    try:
        await rehearsal
    except KubeError as fault:
        return fault if is_final(fault) else None
    return None


async def accepted_elsewhere(kube: Kube, state: State, pod: Pod, refused: str) -> str:
    """A node to which the pod could be bound while `refused` is not, or else the empty string."""

    async def passes(node: str) -> bool:
        try:
            await kube.rehearse_bind(pod.namespace, pod.name, pod.uid, node)
        except Refused:
            return False
        return True

    with contextlib.suppress(KubeError, TimeoutError):
        async with asyncio.timeout(_TIMEOUT_S):
            for node in _others(state, pod, refused):
                if await passes(node):
                    # The refusal may just have ended, or may not apply to dry runs.
                    return "" if await passes(refused) else node
    return ""


def _others(state: State, pod: Pod, refused: str) -> list[str]:
    """A few, and others each time. The last is a busy one, since refused nodes stand empty."""
    cluster, known = state.cluster, state.refused_nodes.nodes_of(pod, state.time_ms)
    chance = random.Random(f"{pod.uid} {state.position}")
    sample = chance.sample(list(cluster.nodes), min(len(cluster.nodes), _NODES_SAMPLED))

    def unfitness(name: str) -> tuple[bool, bool]:
        node = cluster.nodes[name].fact
        short = lacking(node.allocatable, cluster.used_on(name), pod.spec.requests)
        return bool(short), not pod.spec.node_selector.items() <= node.labels.items()

    others = sorted((n for n in sample if n != refused and n not in known), key=unfitness)
    return others[: _NODES_TRIED - 1] + others[_NODES_TRIED - 1 :][-1:]
