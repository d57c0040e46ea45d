"""What a constraint can say. Every method has a default that says nothing, so override a few."""

from collections.abc import Collection, Hashable, Iterable, Mapping, Sequence
from typing import Any, ClassVar, NamedTuple

import numpy as np

from wakeline.events.base import Event
from wakeline.events.facts.nodes import Amounts, Node
from wakeline.events.facts.pods import Pod, PodSpec
from wakeline.events.facts.waits import Wait
from wakeline.services.common.scheduling.nodes.grid import Floats, Mask, Rows, Verdicts
from wakeline.services.common.scheduling.nodes.residents import Follower
from wakeline.services.common.scheduling.nodes.snapshot import Snapshot
from wakeline.services.common.scheduling.topics import Topic

# The name of each preference that tells nodes apart, and its points. Free room is worth up to 100.
Scores = Iterable[tuple[str, Floats]]
# Labels with their values, of which a node must have one.
Pin = tuple[tuple[str, str], ...]


class Reason(NamedTuple):
    """`words` follow a count of nodes. One that is `lasting` stands even if other pods leave.

    They stay close to kube-scheduler's, which people search for and alert on. With `all_in_use`,
    the node has what `Constraint.offers` counts, and other pods hold it.
    """

    words: str
    lasting: bool = False
    all_in_use: bool = False


class Remedy(NamedTuple):
    """Advice, with a spec that is judged as the pod would be once the advice is followed."""

    advice: str
    spec: PodSpec


class NodeSets(NamedTuple):
    """A gang goes whole onto the nodes with one value of this label. Others refuse it with `code`.

    With no label, all nodes are one set. No room is cleared for one that is only `preferred`.
    Within a set, the gang spans as few values as it can of the labels `fewest`, narrowest first.
    """

    code: str = ""
    topology_key: str = ""
    preferred: bool = False
    fewest: tuple[str, ...] = ()


class Constraint(Follower):
    """To keep account of other pods, first call `snapshot.residents.follow(self)`."""

    # The codes with which it refuses nodes.
    reasons: ClassVar[Mapping[str, Reason]] = {}
    # Whether `filter` answers the same whatever the pod asks for. Then one answer serves all sizes.
    ignores_requests: ClassVar[bool] = False
    # Whether a `Ranking` gives the answer of `filter` already, so that placing need not ask.
    is_ranked: ClassVar[bool] = False
    # Whether `explain` gives a clause, and not a subject for "keeps it off".
    explains_in_clauses: ClassVar[bool] = False

    def __init__(self, snapshot: Snapshot) -> None:
        self.snapshot = snapshot

    # What a node says by itself. It is worked out once for each key, until a node changes.

    def node_key(self, spec: PodSpec, namespace: str) -> Hashable:
        """All that the next two need to know of a pod. With None they are not asked."""
        return None

    def filter_nodes(self, key: Any) -> Iterable[tuple[str, Mask]]:
        """Each code, with the nodes that it refuses."""
        return ()

    def score_nodes(self, key: Any, allowed: Mask) -> Scores:
        return ()

    def pins(self, key: Any) -> Iterable[Pin]:
        """A short cut: room on a node that fails one of these is not offered to the pod."""
        return ()

    # What depends on other pods or objects. It is asked at every attempt.

    def applies(self, pod: Pod) -> bool:
        """Whether to ask the methods from here to `retry_on` about this pod. It must be quick.

        Of the pod, it may look only at the spec, the labels and the namespace. If a resident's
        coming or going changes the answer, move `snapshot.applies_revision`.
        """
        return False

    def prepare_for(self, pod: Pod) -> Iterable[None]:
        """Fill, in steps, the caches that would make the answers about this pod too slow."""
        return ()

    def pre_filter(self, pod: Pod) -> Wait | None:
        """What keeps the pod off every node."""
        return None

    def filter(self, pod: Pod, at: Rows) -> Verdicts:
        """Each code, with whether it refuses each of the rows asked about."""
        return iter(())

    def score(self, pod: Pod, fits: Mask) -> Scores:
        return ()

    def label_keys(self, pod: Pod) -> Collection[str]:
        """Which of the pod's own labels its answers depend on."""
        return ()

    def is_singular(self, pod: Pod) -> bool:
        """Whether its answers for this pod may differ from those for others with the same spec."""
        return False

    def lacks(self, pod: Pod, node: str) -> Collection[str]:
        """Which of the resources that quotas count, and nodes do not offer, are short there."""
        return ()

    def lessened(self, pods: Sequence[Pod], resource: str) -> list[Pod]:
        """The same pods, asking for less of such a resource, if they can do with less.

        It is asked whether or not it applies, when their queue has too little of any resource.
        """
        return []

    def could_be_met(self, pod: Pod) -> bool:
        """For a pod that was `lessened`: whether any node has what it asks for, free or not."""
        return True

    def relief(self, pod: Pod) -> Mask | None:
        """The nodes that it refuses only for pods which have gone, and so will not for long."""
        return None

    def free_shares(self, pod: Pod) -> Iterable[Floats]:
        """For each of its needs besides requests: by node, how many times that is free."""
        return ()

    def due_ms(self, pods: Sequence[tuple[Pod, str]]) -> int:
        """If it can tell: when other pods will have ended, so that these fit on these nodes."""
        return 0

    def decisions(self, pod: Pod, node: str) -> Iterable[Event]:
        """What it has chosen for a pod that is assumed there, to be logged with the placement."""
        return ()

    def kinds(self, pod: Pod) -> Iterable[str]:
        """The Kubernetes kinds, besides pods and nodes, that must be in sync to judge it."""
        return ()

    def retry_on(self, pod: Pod, codes: Collection[str]) -> Iterable[Topic]:
        """The changes that could help a pod that it refused with these codes, if any.

        Free room and changes to a node's own verdicts are seen to already.
        """
        return ()

    def concerns(self, pod: Pod, other: Pod) -> bool:
        """Whether `other` could keep `pod` off a node. If so, room that is kept for it does too."""
        return self.applies(pod) and self.tracks(other)

    def repellers(self, pod: Pod) -> Iterable[tuple[str, Collection[str]]]:
        """Nodes whose pods could keep it off all nodes with their value of a label, or off any."""
        return ()

    def crowds(self, pod: Pod, other: Pod) -> Iterable[str]:
        """For a rule of `other` that binds only itself: the labels within which `pod` counts."""
        return ()

    def labels_watched_by(self, other: Pod) -> Iterable[str]:
        """Which labels of waiting pods decide whether `other` concerns them, or they crowd it."""
        return ()

    def prepare(self) -> Iterable[None]:
        """Before `refresh`: do in steps what would make that or `offers` too slow."""
        return ()

    def refresh(self) -> Iterable[Topic]:
        """Catch up with the fold's other objects, and name the topics of what has changed."""
        return ()

    def offers(self) -> Amounts:
        """How much the cluster has of resources that quotas count and nodes do not offer."""
        return {}

    def node_sets(self, pods: Sequence[Pod]) -> Sequence[NodeSets]:
        """Where to try a gang, narrowest first. With none, it may use any nodes."""
        return ()

    def part_of(self, pod: Pod) -> Hashable:
        """By the spec alone. Members that differ in this choose their node sets separately."""
        return None

    def keeps_apart(self, pods: Sequence[Pod]) -> str:
        """A short cut: no two of these members may share a node that has this label."""
        return ""

    # For people.

    def reason(self, code: str) -> Reason:
        return self.reasons[code]

    def restate(self, pod: Pod, wait: Wait, refusals: Mapping[str, Mask]) -> Wait:
        """A better reason for a pod that no node fits. It is asked whether or not it applies."""
        return wait

    def explain(self, pod: Pod, code: str, nodes: Sequence[Node]) -> str:
        """What keeps the pod off these nodes, if there is more to say than the reason's words."""
        return ""

    def remedy(self, pod: Pod, code: str, node: Node) -> Remedy | None:
        """The least change to the pod or the node that lifts this refusal, with no pod leaving."""
        return None

    def untried_remedy(self, pod: Pod, code: str) -> str:
        """Advice for when no remedy works, about something that cannot be made up for a trial."""
        return ""


def scaled(values: Any, fits: Mask, points: int) -> Floats | None:
    """From none to all of the points among the nodes that fit, or None if they are all alike."""
    among = values[fits]
    least, most = among.min(), among.max()
    return None if least == most else np.asarray((values - least) * (points / (most - least)))
