"""A node's trace: it appears, fails, is cordoned and goes. Its evicted pods link to those."""

from msgspec import Struct

from wakeline.events.base import Thing
from wakeline.events.facts.health import NodeHealth
from wakeline.events.facts.nodes import Node
from wakeline.events.types.cluster import NodeObserved, NodeRemoved
from wakeline.events.types.health import NodeHealthChanged
from wakeline.projections.base import folds
from wakeline.projections.failures import Ending, ending_of
from wakeline.projections.fold import Step
from wakeline.projections.state import State
from wakeline.projections.traces.span_store import EraCache, Recent, SpanStore
from wakeline.projections.traces.spans import Context, Scope, root_scope, span_id

_OUTAGE, _NOT_READY = "node outage", "node not ready"


class _Followed(Struct, gc=False):
    """`causes` has the span to blame for each way in which its pods may now be made to leave."""

    fact: Node
    scope: Scope
    causes: dict[Ending, Context] = {}
    troubles: tuple[str, ...] = ()


class NodeTraces:
    """Nodes are kept by name, since that is how pods know them."""

    def __init__(self, spans: SpanStore) -> None:
        self._spans = spans
        self.nodes: EraCache[_Followed] = EraCache()
        # Kubernetes deletes a node's pods up to a minute after the node.
        self._gone: Recent[Context] = Recent()

    def resume(self, state: State) -> None:
        for uid, fact in state.cluster.nodes_by_uid.items():
            node = _Followed(fact, root_scope(fact.thing()))
            node.troubles = _troubles(state.health.nodes.get(uid))
            if not fact.ready and fact.ready_ms:
                failure = Context(node.scope.context.trace, _failure_id(fact))
                node.causes[Ending.NODE_FAILURE] = failure
            self.nodes.put(fact.name, node)

    def end_era(self) -> None:
        self.nodes.start_era()

    def scope_of(self, thing: Thing) -> Scope | None:
        node = self.nodes.get(thing.name)
        return node.scope if node and thing.uid in ("", node.fact.uid) else None

    def failure_of(self, name: str) -> tuple[Context, ...]:
        node = self.nodes.get(name)
        return self._cause(name, Ending.NODE_FAILURE) if node and not node.fact.ready else ()

    def blame(self, name: str, reason: str) -> tuple[Ending | None, tuple[Context, ...]]:
        """What a pod's reason for leaving this node comes to, and the node's part in that."""
        node = self.nodes.get(name)
        ending = ending_of(reason, node.fact if node else None)
        innocent = ending in (None, Ending.PREEMPTION, Ending.GANG) or (
            ending is Ending.DRAIN and not (node and node.fact.unschedulable)
        )
        return ending, self._cause(name, ending) if ending and not innocent else ()

    @folds(NodeObserved)
    def _observed(self, event: NodeObserved, step: Step) -> None:
        spans, fact = self._spans, event.node
        node = self.nodes.get(fact.name)
        same_era = fact.name in self.nodes.current
        if node is None or node.fact.uid != fact.uid:
            if node:
                spans.end_all(node.fact.uid, step)
            node = _Followed(Node(fact.uid, fact.name), root_scope(fact.thing()))
            spans.root("node observed", node.scope, "", step)
        before, node.fact = node.fact, fact
        self.nodes.put(fact.name, node)
        if before.ready and not fact.ready:
            span = spans.instant(_NOT_READY, node.scope, step, id=_failure_id(fact))
            node.causes[Ending.NODE_FAILURE] = span.fail("the node is not ready")
        elif fact.ready and not before.ready:
            failure = node.causes.pop(Ending.NODE_FAILURE, None)
            spans.instant("node ready", node.scope, step).links += (failure,) if failure else ()
            spans.end(fact.uid, _OUTAGE, step)
        if not fact.ready and (before.ready or not same_era):
            spans.begin(fact.uid, _OUTAGE, _OUTAGE, node.scope, step).fail("the node is not ready")
        if fact.unschedulable != before.unschedulable:
            name = "node cordoned" if fact.unschedulable else "node uncordoned"
            node.causes[Ending.DRAIN] = spans.instant(name, node.scope, step).scope.context
        if any(each.effect == "NoExecute" and each not in before.taints for each in fact.taints):
            span = spans.instant("node tainted", node.scope, step)
            node.causes[Ending.TAINT] = span.scope.context

    @folds(NodeHealthChanged)
    def _health_changed(self, event: NodeHealthChanged, step: Step) -> None:
        health = event.health
        if (node := self.nodes.get(health.name)) is None or node.fact.uid != health.uid:
            return
        before, node.troubles = node.troubles, _troubles(health)
        if new := [each for each in node.troubles if each not in before]:
            span = self._spans.instant(f"node unhealthy: {new[0]}", node.scope, step)
            node.causes[Ending.NODE_PRESSURE] = span.fail(", ".join(map(str, health.conditions)))
        else:
            name = "node well again" if health.well else "node conditions changed"
            self._spans.instant(name, node.scope, step)
        if not node.troubles:
            node.causes.pop(Ending.NODE_PRESSURE, None)

    @folds(NodeRemoved)
    def _removed(self, event: NodeRemoved, step: Step) -> None:
        if (node := self.nodes.get(event.name)) and node.fact.uid == event.uid:
            removal = self._spans.instant("node removed", node.scope, step).scope.context
            self._spans.end_all(event.uid, step)
            self.nodes.pop(event.name)
            self._gone.put(event.name, node.causes.get(Ending.NODE_FAILURE, removal))

    def _cause(self, name: str, ending: Ending) -> tuple[Context, ...]:
        node = self.nodes.get(name)
        cause = node.causes.get(ending, node.scope.context) if node else self._gone.get(name)
        return (cause,) if cause else ()


def _failure_id(fact: Node) -> str:
    """It is made from the fact, so that a process which starts during the outage can link to it."""
    return span_id(fact.uid, _NOT_READY, "since", fact.ready_ms) if fact.ready_ms else ""


def _troubles(health: NodeHealth | None) -> tuple[str, ...]:
    """Readiness is left out, since the node's own event tells of that."""
    return tuple(each.type for each in health.conditions if each.type != "Ready") if health else ()
