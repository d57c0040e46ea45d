"""Plays a past state forward with changes, and sets each pod's fate beside its real one."""

import difflib
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

from msgspec import Struct

from wakeline.events.base import Event
from wakeline.events.errors import InputError
from wakeline.events.facts.pods import Pod
from wakeline.projections.state import State
from wakeline.services.common.query.status import is_recording
from wakeline.services.simulation.rewind.branch import Branch
from wakeline.services.simulation.rewind.sequel import Sequel


class Fate(Struct, frozen=True):
    """`result` is placed, waiting, evicted, lost, replaced, gone or absent."""

    result: str
    node: str | None = None
    reason: str | None = None

    def equals(self, other: "Fate") -> bool:
        """A pod that waits for another reason still waits."""
        return (self.result, self.node) == (other.result, other.node)


class Difference(Struct, frozen=True):
    namespace: str
    name: str
    uid: str
    did: Fate
    would: Fate


@dataclass
class Comparison:
    """`unrelated` counts the pods that come out otherwise even with nothing changed."""

    state: State
    differences: list[Difference]
    unrelated: int


def compare(
    past: State, now_ms: int, sequel: Sequel, without_nodes: Sequence[str], added: list[Event]
) -> Comparison:
    check_nodes_known(without_nodes, past.cluster.nodes, "at that moment")
    changed = _play(past, now_ms, sequel, without_nodes, added)
    control = _play(past, now_ms, sequel, (), []) if without_nodes or added else None
    pods = {uid: pod.fact for uid, pod in (past.cluster.pods | changed.state.cluster.pods).items()}
    differences, unrelated = [], 0
    for pod in sorted(pods.values(), key=lambda pod: (pod.namespace, pod.name, pod.uid)):
        did, would = _did(past, sequel, pod), _would(changed, pod)
        if pod.finished or would.equals(did):
            continue
        if control and would.equals(_would(control, pod)):
            unrelated += 1
        else:
            differences.append(Difference(pod.namespace, pod.name, pod.uid, did, would))
    return Comparison(changed.state, differences, unrelated)


def check_nodes_known(names: Iterable[str], known: Collection[str], when: str) -> None:
    for name in names:
        if name not in known:
            near = difflib.get_close_matches(name, known)
            hint = f"Did you mean {' or '.join(near)}?" if near else "`replay --at` lists them."
            raise InputError(f"There was no node {name!r} {when}. {hint}")


def _play(
    past: State, now_ms: int, sequel: Sequel, without_nodes: Sequence[str], added: list[Event]
) -> Branch:
    branch = Branch(past, now_ms)
    if is_recording(past):
        branch.adopt_all()
    for uid, pod in past.cluster.pods.items():
        if pod.fact.terminating and uid in sequel.removed:
            fate = _did(past, sequel, pod.fact)
            branch.remove_pod(pod.fact, fate.result, fate.reason or "")
    for name in dict.fromkeys(without_nodes):
        branch.remove_node(name)
    branch.add(added)
    branch.play()
    return branch


def _did(past: State, sequel: Sequel, pod: Pod) -> Fate:
    known, uid = past.cluster.pods.get(pod.uid), pod.uid
    if known is None:
        return Fate("absent")
    if uid in sequel.removed and uid in sequel.victims:
        return Fate("evicted", reason=sequel.victims[uid])
    if uid in sequel.removed and known.fact.terminating:
        return Fate("gone")
    if node := known.fact.node or sequel.nodes.get(uid) or known.node:
        return Fate("placed", node)
    return Fate("waiting", reason=known.wait.message if known.wait else sequel.waits.get(uid))


def _would(branch: Branch, pod: Pod) -> Fate:
    known = branch.state.cluster.pods.get(pod.uid)
    if known is None:
        result, cause = branch.gone.get(pod.uid, ("absent", ""))
        return Fate(result, reason=cause or None)
    if known.node:
        return Fate("placed", known.node)
    return Fate("waiting", reason=known.wait.message if known.wait else None)
