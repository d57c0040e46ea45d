"""Nodes to which a webhook or an admission policy has refused to bind the pod."""

from collections.abc import Sequence

from wakeline.events.facts.nodes import Node
from wakeline.events.facts.pods import Pod
from wakeline.events.words import duration
from wakeline.projections.membership import gang_id_of
from wakeline.services.common.scheduling.constraints.interface import Constraint, Reason, Scores
from wakeline.services.common.scheduling.nodes.grid import Mask, Rows, Verdicts
from wakeline.services.common.scheduling.nodes.snapshot import Snapshot

BIND_REFUSED = "BindRefusedOnNode"
# More than free room and a pod's own preferences, and less than its gang's topology.
_POINTS = 1000.0


class Admission(Constraint):
    explains_in_clauses = True
    reasons = {BIND_REFUSED: Reason("node(s) were refused to it by admission control", True)}

    def __init__(self, snapshot: Snapshot) -> None:
        super().__init__(snapshot)
        self._refused = snapshot.state.refused_nodes

    def applies(self, pod: Pod) -> bool:
        return self._refused.may_concern(pod, self.snapshot.now_ms)

    def is_singular(self, pod: Pod) -> bool:
        return not gang_id_of(pod) and bool(self._refused.avoided_by(pod, self.snapshot.now_ms))

    def filter(self, pod: Pod, at: Rows) -> Verdicts:
        if names := self._refused.nodes_of(pod, self.snapshot.now_ms):
            yield BIND_REFUSED, self.snapshot.grid.named(names)[at]

    def score(self, pod: Pod, fits: Mask) -> Scores:
        """A policy that refuses two nodes may refuse hundreds, which tend to be the emptiest."""
        avoided = self._refused.avoided_by(pod, self.snapshot.now_ms)
        if avoided and len(avoided.nodes) > 1:
            accepted = self.snapshot.grid.named([avoided.accepted_on]) & fits
            if accepted.any():
                yield "a dry run of its bind", accepted.astype(float) * _POINTS

    def explain(self, pod: Pod, code: str, nodes: Sequence[Node]) -> str:
        avoided = self._refused.avoided_by(pod, self.snapshot.now_ms)
        assert avoided
        left = duration(avoided.until_ms - self.snapshot.now_ms)
        return f"it is not tried there for another {left}, since {avoided.message}"

    def untried_remedy(self, pod: Pod, code: str) -> str:
        return "change the webhook or admission policy that refuses its bind"
