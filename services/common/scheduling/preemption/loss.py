"""What an eviction costs. Costs compare as tuples, so each part matters only if the earlier tie."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple

from wakeline.events.facts.nodes import is_accelerator
from wakeline.events.facts.pods import Pod


class Loss(NamedTuple):
    highest_priority: float = float("-inf")
    # How many have opted out of preemption, or own other pods.
    shielded: int = 0
    accelerators: int = 0
    cpu: int = 0
    memory: int = 0
    pods: int = 0
    negated_oldest_ms: float = float("-inf")
    # A pod that falls with its owner is evicted too only if its room is needed.
    evictions: int = 0


def loss_of(pods: Iterable[Pod], owned: Mapping[str, Mapping[str, Pod]]) -> Loss:
    """The pods that these own, by their owner's UID, fall with them."""
    falling = {pod.uid: pod for pod in pods}
    if not falling:
        return Loss()
    evictions = len(falling)
    owners = [uid for uid in falling if uid in owned]
    shielded = sum(pod.spec.evicted_last or uid in owned for uid, pod in falling.items())
    while owners:
        for uid, pod in owned[owners.pop()].items():
            if uid not in falling and uid in owned:
                owners.append(uid)
            falling[uid] = pod
    asked = [pod.spec.charged for pod in falling.values()]
    return Loss(
        max(pod.spec.priority for pod in falling.values()),
        shielded,
        sum(
            n for each in asked for name, n in each.items() if "/" in name and is_accelerator(name)
        ),
        sum(each.get("cpu", 0) for each in asked),
        sum(each.get("memory", 0) for each in asked),
        len(falling),
        -min(pod.created_ms for pod in falling.values()),
        evictions,
    )


def total_loss(losses: Iterable[Loss]) -> Loss:
    priorities, *amounts, oldest, counts = zip(*losses, strict=True)
    shielded, accelerators, cpu, memory, pods = map(sum, amounts)
    return Loss(
        max(priorities), shielded, accelerators, cpu, memory, pods, max(oldest), sum(counts)
    )
