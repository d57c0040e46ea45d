"""What must hold once faults have stopped."""

from wakeline.events.facts.nodes import Node
from wakeline.projections.fold import Fold
from wakeline.projections.pods import PodState
from wakeline.projections.scopes import Scope
from wakeline.projections.snapshots import open_snapshot, take_snapshot
from wakeline.projections.state import State
from wakeline.services.common.kube.interface import Json
from wakeline.services.simulation.arithmetic import (
    allocatable,
    exceeded,
    is_finished,
    is_terminating,
    labels_of,
    must_be_apart,
    name_of,
    node_of,
    total,
    uid_of,
    welcomes,
)
from wakeline.services.simulation.fuzz.checker import Rule, Violation
from wakeline.services.simulation.fuzz.rules.usage import require_equal

_BEYOND_THE_CHECKER = ("topologySpreadConstraints", "volumes", "resourceClaims", "schedulingGates")
_GANG_MARKS = (
    "wakeline.dev/gang",
    "yunikorn.apache.org/task-group-name",
    "scheduling.x-k8s.io/pod-group",
    "jobset.sigs.k8s.io/jobset-name",
    "scheduling.k8s.io/group-name",
)


class Agreement(Rule):
    """Every role has a live leader, and the state equals the cluster's."""

    def at_rest(self) -> None:
        checker, state = self.checker, self.checker.fold.state
        instances = self.world.instances
        for instance in instances.values():
            for leadership in instance.host.leaderships if instance.host else ():
                role = leadership.role.name
                term = state.writers.terms.current.get(role)
                if instance.running and not (term and instances[term.instance].running):
                    raise Violation(f"no running process leads as the {role}")
        if not checker.ledger.era.in_sync("shim"):
            raise Violation("the shim is not in sync")
        nodes = {name: _logged_node(node.fact) for name, node in state.cluster.nodes.items()}
        require_equal("node", nodes, {name: _live_node(n) for name, n in checker.nodes.items()})
        pods = {uid: _logged_pod(pod) for uid, pod in state.cluster.pods.items()}
        require_equal("pod", pods, {uid: _live_pod(pod) for uid, pod in checker.pods.items()})
        named = {pod.application for pod in checker.ledger.era.pods.values()}
        for id, application in state.applications.declared.items():
            if id not in named and application.source != "WorkerSet":
                raise Violation(f"{application.thing()} has no pod left, and was not removed")


class NothingStranded(Rule):
    """Every waiting pod has a logged reason, and no node has room for it.

    Room is judged by requests, node selectors, taints and anti-affinity. Pods with other
    constraints are left to the rules for those, and so is any pod that a rule excuses.
    """

    def at_rest(self) -> None:
        checker, state = self.checker, self.checker.fold.state
        living = [pod for pod in checker.pods.values() if not is_finished(pod)]
        bound = [pod for pod in living if node_of(pod)]
        for pod in living:
            if not self.world.is_ours(pod) or node_of(pod) or is_terminating(pod):
                continue
            logged = state.cluster.pods.get(uid_of(pod))
            if not (logged and logged.wait) and uid_of(pod) not in state.gate.held:
                raise Violation(f"pod {name_of(pod)} waits with no logged reason")
            if not _is_plain(pod) or any(rule.excuses_wait(pod) for rule in checker.rules):
                continue
            for name, node in checker.nodes.items():
                if self._fits(pod, node, bound):
                    reason = logged.wait.message if logged and logged.wait else "it is held"
                    raise Violation(f"pod {name_of(pod)} fits on {name}, but waits: {reason}")

    def _fits(self, pod: Json, node: Json, bound: list[Json]) -> bool:
        nodes, requests = self.checker.nodes, self.checker.requests
        used = total(requests[uid_of(other)] for other in bound if node_of(other) == name_of(node))
        return (
            welcomes(node, pod)
            and not exceeded(allocatable(node), used, requests[uid_of(pod)])
            and not any(
                must_be_apart(pod, node, other, nodes[node_of(other)])
                for other in bound
                if node_of(other) in nodes
            )
        )


class OneDigest(Rule):
    """Each process's live fold, each snapshot with the rest folded on, and a replay agree."""

    costly = True

    def at_rest(self) -> None:
        log, replayed = self.world.log, self.checker.fold
        folds: dict[str, Fold | None] = {"a new snapshot": open_snapshot(take_snapshot(replayed))}
        for name, instance in self.world.instances.items():
            if instance.running and instance.host:
                folds[f"the live fold of {name}"] = instance.host.follower.fold
            saved = open_snapshot(instance.snapshots.sections, None)
            if saved and (cursor := saved.cursor) and cursor.log_id == log.log_id:
                rest = [entry for entry in log.entries if entry.sequence >= cursor.sequence]
                if sum(map(cursor.names, log.entries)) == len(cursor.hashes):
                    for entry in rest[1:]:
                        saved.apply(entry)
                    folds[f"the snapshot of {name} at {cursor.sequence}"] = saved
        for source, fold in folds.items():
            if fold is None:
                raise Violation(f"{source} cannot be read")
            expected = self._replay(fold.state.scope)
            if fold.state.digest() != expected.digest():
                differing = [
                    name
                    for name, projection in fold.state.projections.items()
                    if projection.content() != expected.projections[name].content()
                ]
                raise Violation(f"{source} differs from a replay in: {', '.join(differing)}")

    def _replay(self, scope: Scope) -> State:
        """A narrower fold must also agree with the whole one on all that it keeps."""
        whole = self.checker.fold.state
        if scope is Scope.WHOLE:
            return whole
        state = self.world.replay(scope)
        if _used_of(state, scope) != _used_of(whole, scope):
            raise Violation(f"a fold of the scope {scope} differs from the whole one")
        return state


def _used_of(state: State, scope: Scope) -> list[object]:
    used = [state.models.content()]
    if scope is Scope.WORKERS:
        members = (state.cluster.members.get(uid, {}) for uid in sorted(state.workers.progress))
        used += [{uid: pod.fact for uid, pod in pods.items()} for pods in members]
        used += [state.workers.content(), state.queues.content()]
    return used


def _logged_node(node: Node) -> tuple[object, ...]:
    return (node.uid, node.labels, node.allocatable, node.unschedulable, len(node.taints))


def _live_node(node: Json) -> tuple[object, ...]:
    spec = node.get("spec", {})
    marks = (spec.get("unschedulable", False), len(spec.get("taints", ())))
    return (uid_of(node), labels_of(node), dict(allocatable(node)), *marks)


def _logged_pod(pod: PodState) -> tuple[object, ...]:
    fact = pod.fact
    return (fact.name, fact.labels, pod.node, fact.node, fact.phase, fact.terminating)


def _live_pod(pod: Json) -> tuple[object, ...]:
    node, phase = node_of(pod), pod["status"]["phase"]
    return (name_of(pod), labels_of(pod), node, node, phase, is_terminating(pod))


def _is_plain(pod: Json) -> bool:
    spec, marks = pod["spec"], labels_of(pod) | pod["metadata"].get("annotations", {})
    return not (
        any(spec.get(key) for key in _BEYOND_THE_CHECKER)
        or spec.get("affinity", {}).keys() - {"podAntiAffinity"}
        or any(container.get("ports") for container in spec["containers"])
        or any(mark in marks for mark in _GANG_MARKS)
    )
