"""Nodes to which admission will not bind a pod, though it would bind that pod to another."""

from collections.abc import Iterable
from itertools import takewhile

from msgspec import Struct
from msgspec.structs import replace

from wakeline.events.facts.pods import Pod
from wakeline.events.position import Position
from wakeline.events.stamp import Stamp
from wakeline.events.types.evictions import EvictionRefused
from wakeline.events.types.placements import PlacementRevoked
from wakeline.projections.base import Projection, folds
from wakeline.projections.cluster import Cluster
from wakeline.projections.membership import gang_id_of, group_of
from wakeline.projections.pods import PodState

MOST_NODES = 64
# A policy may be lifted at any time, but each try costs the pod its place in line for a moment.
_FIRST_AVOIDED_MS, _LONGEST_AVOIDED_MS = 120_000, 960_000
_REMEMBERED_MS = 2 * _LONGEST_AVOIDED_MS
_NEVER_MS = 1 << 62


class Avoided(Struct, frozen=True, gc=False):
    """Each of the `nodes` has the position of its refusal. The rest is of the latest refusal."""

    nodes: dict[str, Position]
    time_ms: int
    until_ms: int
    message: str
    accepted_on: str


class RefusedNodes(Projection):
    """Like members of a gang share what they learn, and pass it on to their replacements."""

    # Both are in the order of their latest refusal.
    by_key: dict[str, Avoided]
    until_ms_by_size: dict[str, int]
    # From then on no pod avoids any node.
    until_ms: int

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self.by_key, self.until_ms_by_size, self.until_ms = {}, {}, 0

    def may_concern(self, pod: Pod, now_ms: int) -> bool:
        """By its namespace and requests alone."""
        return now_ms < self.until_ms and now_ms < self.until_ms_by_size.get(_size_of(pod), 0)

    def avoided_by(self, pod: Pod, now_ms: int) -> Avoided | None:
        found = self.by_key.get(_key_of(pod)) if now_ms < self.until_ms else None
        return found if found and now_ms < found.until_ms else None

    def nodes_of(self, pod: Pod, now_ms: int) -> dict[str, Position]:
        """A policy may go by a node's labels or taints, so a node that has changed is tried."""
        avoided, nodes = self.avoided_by(pod, now_ms), self._cluster.nodes
        return {
            name: position
            for name, position in (avoided.nodes.items() if avoided else ())
            if name in nodes and nodes[name].changed_at < position
        }

    def lately(self, now_ms: int) -> set[str]:
        """The nodes that were refused to any pod."""
        recent = (each for each in self.by_key.values() if now_ms - each.time_ms < _REMEMBERED_MS)
        return {name for each in recent for name in each.nodes}

    def first_lapse_ms(self, pods: Iterable[PodState], now_ms: int) -> int | None:
        """When one of these pods may next try a node that it avoids."""
        if now_ms >= self.until_ms:
            return None
        found = (self.avoided_by(pod.fact, now_ms) for pod in pods)
        return min(
            (each.until_ms for each in found if each and each.until_ms < _NEVER_MS), default=None
        )

    def keep_in_force(self, now_ms: int) -> None:
        """For a copy that is played forward: nothing tells when a policy will be lifted."""
        if now_ms < self.until_ms:
            in_force = (each for each in self.by_key.items() if now_ms < each[1].until_ms)
            self.by_key = {key: replace(each, until_ms=_NEVER_MS) for key, each in in_force}
            self.until_ms_by_size = dict.fromkeys(self.until_ms_by_size, _NEVER_MS)
            self.until_ms = _NEVER_MS

    @folds(PlacementRevoked)
    def _bind_refused(self, event: PlacementRevoked, at: Stamp) -> None:
        pod = self._cluster.pods.get(event.uid)
        if event.accepted_on and pod and pod.refusal and pod.refusal.position == at.position:
            nodes = self._note(pod.fact, event, pod.refusal.message, at)
            pod.refusal = replace(pod.refusal, in_a_row=min(pod.refusal.count, nodes))

    @folds(EvictionRefused)
    def _dry_run_refused(self, event: EvictionRefused, at: Stamp) -> None:
        if event.accepted_on and (pod := self._cluster.pending.get(event.pod_uid)):
            message = f"its bind to {event.node} would be refused: {event.reason}"
            self._note(pod.fact, event, message, at)

    def _note(
        self, pod: Pod, event: PlacementRevoked | EvictionRefused, message: str, at: Stamp
    ) -> int:
        """Returns how many nodes the pod now avoids."""
        key, size, now_ms = _key_of(pod), _size_of(pod), at.time_ms
        self._forget_before(now_ms - _REMEMBERED_MS)
        nodes, for_ms = self.nodes_of(pod, now_ms), _FIRST_AVOIDED_MS
        if before := self.by_key.pop(key, None):
            for_ms = before.until_ms - before.time_ms
            if now_ms >= before.until_ms:
                for_ms = min(2 * for_ms, _LONGEST_AVOIDED_MS)
        nodes.pop(event.accepted_on, None)
        nodes = dict([*nodes.items(), (event.node, at.position)][-MOST_NODES:])
        until_ms = now_ms + for_ms
        self.by_key[key] = Avoided(nodes, now_ms, until_ms, message, event.accepted_on)
        self.until_ms_by_size[size] = max(until_ms, self.until_ms_by_size.pop(size, 0))
        self.until_ms = max(until_ms, self.until_ms)
        return len(nodes)

    def _forget_before(self, ms: int) -> None:
        by_key, by_size = self.by_key, self.until_ms_by_size
        for key in list(takewhile(lambda key: by_key[key].time_ms < ms, by_key)):
            del by_key[key]
        for size in list(takewhile(lambda size: by_size[size] < ms, by_size)):
            del by_size[size]


def _size_of(pod: Pod) -> str:
    return f"{pod.namespace} {sorted(pod.spec.requests.items())}"


def _key_of(pod: Pod) -> str:
    gang = gang_id_of(pod)
    return f"{gang} {group_of(pod)} {_size_of(pod)}" if gang else pod.uid
