"""What goes wrong with a pod, as errors that link to their causes.

Each is an instant, so that it reaches a collector at once, however long the trouble lasts.
"""

from wakeline.events.base import Thing
from wakeline.events.facts.health import OUT_OF_MEMORY, ContainerHealth, KubeWarning
from wakeline.events.facts.pods import Pod
from wakeline.events.types.cluster import PodRemoved
from wakeline.events.types.evictions import PodDisrupted
from wakeline.events.types.health import PodHealthChanged
from wakeline.projections.base import folds
from wakeline.projections.failures import Ending, ending_of
from wakeline.projections.fold import Step
from wakeline.projections.traces.nodes import NodeTraces
from wakeline.projections.traces.pods import PodTraces
from wakeline.projections.traces.span_store import Recent, SpanStore
from wakeline.projections.traces.spans import Context, Scope, Span
from wakeline.projections.traces.workloads import WorkloadTraces

# A restart that is older than this when it is first logged is history.
_NEWS_MS = 600_000


class PodFailures:
    """It must handle a pod's removal before `pods` does, which then forgets the pod."""

    def __init__(
        self, spans: SpanStore, pods: PodTraces, nodes: NodeTraces, workloads: WorkloadTraces
    ) -> None:
        self._spans, self._pods, self._nodes, self._workloads = spans, pods, nodes, workloads
        # kube-scheduler's event that names the preemptor may come after the victim has gone.
        self._gone: Recent[Scope] = Recent()
        self._evictions: Recent[Context] = Recent()
        pods.on_leaving = self._leaving

    def preempted(self, warning: KubeWarning, by: Thing | None, step: Step) -> None:
        """Another scheduler's word of who got a pod's room."""
        victim = warning.subject
        if scope := self._pods.scope_of(victim) or self._gone.get(victim.uid):
            span = self._spans.instant("pod preempted", scope, step)
            if preemptor := by and self._pods.scope_of(by):
                span.fail(f"its room went to {preemptor.thing}", preemptor.context)
                # Named by its UID alone, it would not find this event in its history.
                if warning.preemptor and warning.preemptor.name:
                    self._note_in(preemptor, "victim preempted", span.scope.context, step)
            else:
                span.fail(str(warning))

    @folds(PodDisrupted)
    def _disrupted(self, event: PodDisrupted, step: Step) -> None:
        pod, scope = self._pods.pods.get(event.uid), self._pods.scope_of(event.thing())
        if pod is None or scope is None:
            return
        fact = pod.fact
        # Its status has told of it already, as it does in logs that lack this event.
        if not (fact.reason == event.reason and _is_forced_out(fact)):
            self._evicted(fact, scope, event.reason, step, event.on_behalf_of)
        node = self._nodes.scope_of(Thing("node", "", event.node))
        if node and self._nodes.blame(event.node, event.reason)[1]:
            self._note_in(node, "pod evicted", self._evictions.get(event.uid, scope.context), step)

    @folds(PodHealthChanged)
    def _health_changed(self, event: PodHealthChanged, step: Step) -> None:
        health = event.health
        pod, scope = self._pods.pods.get(health.uid), self._pods.scope_of(health.thing())
        if pod is None or scope is None:
            return
        fact, bad = pod.fact, health.failing
        before, pod.restarts = pod.restarts, sum(each.restarts for each in health.containers)
        if bad is None and pod.restarts > before:
            bad = _just_restarted(health.containers, step.time_ms)
        # The containers of a pod that is told to go are killed, and are not at fault.
        if bad and not fact.leaving:
            span = self._spans.instant(_trouble(bad), scope, step, fact.node)
            self._fail(fact, span, str(bad))
        elif health.unready:
            span = self._spans.instant("pod not ready", scope, step, fact.node)
            span.links += self._nodes.failure_of(fact.node)
        else:
            name = "pod well again" if health.well else "containers changed"
            self._spans.instant(name, scope, step, fact.node)

    @folds(PodRemoved)
    def _removed(self, event: PodRemoved, step: Step) -> None:
        if event.uid in self._evictions and (scope := self._pods.scope_of(event.thing())):
            self._gone.put(event.uid, scope)

    def _leaving(self, before: Pod | None, fact: Pod, scope: Scope, step: Step) -> None:
        # Of a pod that is first seen on its way out, the log does not know how its node was.
        forced = before is not None and _is_forced_out(fact)
        if before and forced and not _is_forced_out(before):
            self._evicted(fact, scope, fact.reason, step)
        if fact.phase != "Failed" or (before and before.phase == "Failed"):
            return
        if fact.terminating or forced:
            # It was told to go. Its exit code, such as 143, says only that it did.
            self._spans.instant("pod stopped", scope, step, fact.node)
        else:
            name = f"pod failed: {fact.reason.partition(',')[0]}" if fact.reason else "pod failed"
            span = self._spans.instant(name, scope, step, fact.node)
            self._fail(fact, span, fact.reason or "the pod failed")

    def _evicted(
        self, fact: Pod, scope: Scope, reason: str, step: Step, by: Thing | None = None
    ) -> None:
        ending, causes = self._nodes.blame(fact.node, reason)
        name = f"pod evicted: {ending.replace('_', ' ')}" if ending else "pod evicted"
        if by and ending is Ending.PREEMPTION:
            name = "pod preempted"
        span = self._spans.instant(name, scope, step, fact.node)
        span.links += causes
        self._evictions.put(fact.uid, span.scope.context)
        if by and by.uid != fact.uid and (preemptor := self._pods.scope_of(by)):
            span.links += (preemptor.context,)
        # A drain is meant to happen, and disruption budgets make it safe.
        if ending is not Ending.DRAIN:
            self._fail(fact, span, f"{reason}, for {by}" if by else reason)

    def _fail(self, fact: Pod, span: Span, error: str) -> None:
        span.fail(error)
        if span.end:
            self._workloads.note_failure(fact.owner, span.scope)

    def _note_in(self, cause: Scope, name: str, effect: Context, step: Step) -> None:
        """A collector follows links one way, so the cause's trace gets a way to its effect."""
        self._spans.instant(name, cause, step).links += (effect,)


def _is_forced_out(fact: Pod) -> bool:
    """A drain is left out, since Wakeline's own evictions look like one until more is said."""
    return fact.leaving and ending_of(fact.reason, None) not in (None, Ending.DRAIN)


def _just_restarted(containers: tuple[ContainerHealth, ...], now_ms: int) -> ContainerHealth | None:
    ends = [
        (each.previous.finished_ms or now_ms, number)
        for number, each in enumerate(containers)
        if each.previous and (each.previous.exit_code or each.previous.reason == OUT_OF_MEMORY)
    ]
    return containers[max(ends)[1]] if ends and now_ms - max(ends)[0] < _NEWS_MS else None


def _trouble(container: ContainerHealth) -> str:
    if container.cannot_pull:
        return "image pull failed"
    if container.waiting and not container.crash_looping:
        return f"container cannot start: {container.waiting}"
    if container.last_exit and container.last_exit.reason == OUT_OF_MEMORY:
        return "container out of memory"
    return "container crash loop" if container.crash_looping else "container failed"
