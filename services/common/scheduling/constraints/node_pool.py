"""Nodes that take none of Wakeline's pods."""

from collections.abc import Hashable, Iterator
from typing import Any

from wakeline.events.facts.pods import PodSpec
from wakeline.services.common.scheduling.constraints.interface import (
    Constraint,
    Reason,
)
from wakeline.services.common.scheduling.nodes.grid import Mask


class NodePool(Constraint):
    reasons = {
        "NodeCutDown": Reason("node(s) were too large for the log or could not be read", True),
        "OutsidePool": Reason("node(s) were outside the scheduler's node pool", True),
    }

    def node_key(self, spec: PodSpec, namespace: str) -> Hashable:
        return ()

    def filter_nodes(self, key: Any) -> Iterator[tuple[str, Mask]]:
        grid = self.snapshot.grid
        if grid.excluded.any():
            yield (
                "NodeCutDown",
                grid.cached(NodePool, lambda: grid.where(lambda n: bool(n.problem))),
            )
            yield "OutsidePool", grid.excluded
