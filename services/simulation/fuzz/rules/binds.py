"""What must hold in the cluster itself, at the moment that a service's call lands.

Kubernetes checks nothing on a bind and has no fencing token, so two limits are part of the rules:

- A pod that someone else puts on a node can race a bind. It is left out of the check on exactly
  those binds whose placement the log took before it had heard of that pod. A node that shrinks or
  is made again can race a bind too, so a bind may use any room that the log has shown since.
- When the log forgets a placement, its bind may be in flight from a shim that is dead, paused or
  cut off. If that shim has not completed a sync since, the bind counts as someone else's.
"""

from wakeline.services.common.kube.interface import NODES, PODS, Json
from wakeline.services.simulation.arithmetic import (
    allocatable,
    exceeded,
    must_be_apart,
    name_of,
    node_of,
    takes_room,
    total,
    uid_of,
)
from wakeline.services.simulation.cluster.store import Write
from wakeline.services.simulation.fuzz.checker import Appended, Checker, Rule, Violation
from wakeline.services.simulation.fuzz.ledger import NEVER, Place, Placement, larger
from wakeline.services.simulation.loop import Process
from wakeline.services.simulation.network import Call

_REVOKED = "placement.revoked"


class Binds(Rule):
    """A pod is bound once, where a standing placement holds room, and breaks no anti-affinity."""

    def __init__(self, checker: Checker) -> None:
        super().__init__(checker)
        self._bound_by_placement: set[str] = set()
        # When the log said that each was in doubt. From then on its room had to be left free.
        self._landed_in_doubt: dict[str, Place] = {}
        self._last_nodes: dict[str, Json] = {}
        # For each forgotten placement, the shims that have completed a sync since.
        self._settled: dict[tuple[str, str], list[Process | None]] = {}

    def on_forgetting(self) -> None:
        self._settled = {key: [] for key in self.checker.forgotten}

    def on_record(self, appended: Appended) -> None:
        for event in appended.events if self._settled else ():
            if event["type"] == "sync.completed" and event["kind"] == "pods":
                for senders in self._settled.values():
                    senders.append(appended.sender)

    def on_write(self, write: Write, call: Call | None) -> None:
        before, after = write.before, write.after
        if write.resource == NODES and after:
            self._last_nodes[name_of(after)] = after
        if write.resource != PODS or not before or not after or node_of(before) == node_of(after):
            return
        if node_of(before):
            raise Violation(f"pod {name_of(after)} was bound twice")
        if call and (placement := self._placement_behind(after, call)):
            self._check_room(after, placement)
            self._check_apart(after, placement)
            self._bound_by_placement.add(uid_of(after))

    def _placement_behind(self, pod: Json, call: Call) -> Placement | None:
        uid, node = uid_of(pod), node_of(pod)
        logged = self.checker.ledger.era.pods.get(uid)
        if logged and logged.placement and logged.placement.node == node:
            return logged.placement
        if doubted_at := self.checker.ledger.era.doubts.get((uid, node)):
            self._landed_in_doubt[uid] = doubted_at
            return None
        if call.sender not in self._settled.get((uid, node), [call.sender]):
            return None
        raise Violation(
            f"{call.sender.name} bound pod {name_of(pod)} ({uid}) to {node}, by a call sent at "
            f"{call.sent_s:.3f} s, while no placement held room for it there"
        )

    def _others(self, pod: Json, known_by: Place) -> list[Json]:
        logged = self.checker.ledger.era.pods
        return [
            other
            for uid, other in self.checker.pods.items()
            if takes_room(other) and uid != uid_of(pod)
            if uid in self._bound_by_placement
            or self._landed_in_doubt.get(uid, NEVER) <= known_by
            or (uid in logged and logged[uid].bound_at <= known_by)
        ]

    def _check_room(self, pod: Json, placement: Placement) -> None:
        node, requests = placement.node, self.checker.requests
        residents = [other for other in self._others(pod, placement.at) if node_of(other) == node]
        used = total(requests[uid_of(other)] for other in residents)
        room = larger(placement.room, allocatable(self._last_nodes[node]))
        if over := exceeded(room, used, requests[uid_of(pod)]):
            raise Violation(
                f"binding pod {name_of(pod)} overbooked the {over[0]} of {node}, "
                f"which holds {', '.join(map(name_of, residents))}"
            )

    def _check_apart(self, pod: Json, placement: Placement) -> None:
        nodes = self._last_nodes
        for other in self._others(pod, placement.seen):
            # A domain is a label of a node, so a pod whose node had gone was in none.
            there = self.checker.ledger.era.nodes.get(node_of(other))
            if node_of(other) != placement.node and not (
                there and there.changed_at <= placement.seen
            ):
                continue
            if must_be_apart(pod, nodes[placement.node], other, nodes[node_of(other)]):
                raise Violation(
                    f"pod {name_of(pod)} was bound to {placement.node}, against anti-affinity "
                    f"with pod {name_of(other)} on {node_of(other)}"
                )


class Reservation(Rule):
    """A placement is revoked only when no bind for it, of any shim, can land any more."""

    def on_record(self, appended: Appended) -> None:
        for event in appended.events:
            pod = self.checker.pods.get(event["uid"]) if event["type"] == _REVOKED else None
            logged = self.checker.ledger.era.pods.get(uid_of(pod)) if pod else None
            if pod is None or logged is None or logged.node:
                continue
            current = (uid_of(pod), event["node"], pod["metadata"]["resourceVersion"])
            for call in self.world.network.writes:
                is_stray = (call.uid, call.node) in self.checker.forgotten
                if (call.uid, call.node, call.version) == current and not is_stray:
                    raise Violation(
                        f"the room of pod {name_of(pod)} on {call.node} was given up while a bind "
                        f"from {call.sender.name} could still land"
                    )


class Identity(Rule):
    """A call that binds, evicts or deletes a pod names the UID of the pod that it reaches."""

    def on_write(self, write: Write, call: Call | None) -> None:
        pod = write.before
        aimed = call and call.verb in ("bind", "evict", "delete") and write.resource == PODS
        if call and aimed and pod and call.uid != uid_of(pod):
            raise Violation(f"a {call.verb} for UID {call.uid!r} reached pod {name_of(pod)}")
