"""Gives back the victims that later choices have made needless, moving members if that helps."""

from collections.abc import Sequence

from wakeline.events.facts.pods import Pod
from wakeline.services.common.scheduling.fitting import Fitting
from wakeline.services.common.scheduling.preemption.victims import Victims
from wakeline.services.common.scheduling.work import Search

Nodes = list[tuple[Pod, str]]


def spare_victims(policy: Victims, sums: Sequence[Pod], nodes: Nodes) -> Search[Nodes]:
    """The pods are assumed on these nodes. Returns where they are to go in the end."""
    fitting, transaction, work = policy.fitting, policy.transaction, policy.fitting.core.work
    groups = policy.taken()
    if len(groups) < 2:
        return nodes
    on_node: dict[str, list[Pod]] = {}
    for pod, node in nodes:
        on_node.setdefault(node, []).append(pod)
    for group in groups:
        checkpoint, names = transaction.checkpoint(), dict.fromkeys(pod.node for pod in group)
        displaced = [(pod, name) for name in names for pod in on_node.get(name, ())]
        yield from transaction.remove_many([pod.uid for pod, _ in displaced], work)
        transaction.add_back(group)
        admitted = not fitting.core.quota.admit(sums)
        moved = (yield from place_again(fitting, displaced, may_move=True)) if admitted else None
        if moved is None:
            yield from transaction.unwind(checkpoint, work)
        else:
            on_node |= {name: [] for name in names}
            for pod, node in moved:
                on_node.setdefault(node, []).append(pod)
        if work.ends_step(0.5 + len(group) / 4):
            yield
    node_of = {pod.uid: node for node, pods in on_node.items() for pod in pods}
    return [(pod, node_of[pod.uid]) for pod, _ in nodes]


def place_again(fitting: Fitting, nodes: Nodes, *, may_move: bool) -> Search[Nodes | None]:
    placed = []
    for pod, node in nodes:
        if not fitting.fits(pod, node):
            if not may_move or not (choice := fitting.best_node(pod)):
                return None
            node = choice.node
        fitting.core.transaction.assume(pod, node)
        placed.append((pod, node))
        if fitting.core.work.ends_step(0.25):
            yield
    return placed
