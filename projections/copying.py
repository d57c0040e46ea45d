"""A private copy of a state in use, with all that scheduling reads, made in short steps."""

from collections.abc import Callable, Generator
from operator import methodcaller

from wakeline.projections.pods import PodState
from wakeline.projections.state import State

_PODS_PER_STEP = 4000
# No decision about a pod reads these.
_LEFT_EMPTY = ("models", "publishers", "rivals", "watched")
# These can be large, and are copied without being encoded. Of health, only workloads are.
_COPIED = ("applications", "cluster", "health", "run_history")
_copy = methodcaller("__copy__")


def copy_for_scheduling(
    state: State, wanted: Callable[[PodState], object] | None = None
) -> Generator[None, None, State]:
    """The first step fixes the moment. Facts are frozen, so the two states share them.

    With `wanted`, the other pods are left out, and none of those may take room.
    """
    own, cluster = State(), state.cluster
    own.position, own.time_ms = state.position, state.time_ms
    pods = list(map(_copy, filter(wanted, cluster.pods.values())))
    used = {name: dict(usage.used) for name, usage in cluster.usage.items()}
    own.cluster.restore_nodes(list(map(_copy, cluster.nodes.values())), used, cluster.freed_at)
    own.applications.declared.update(state.applications.declared)
    own.applications.declared_at.update(state.applications.declared_at)
    own.run_history.samples.update(state.run_history.samples)
    own.health.workloads.update(state.health.workloads)
    passed = (*_LEFT_EMPTY, *_COPIED)
    saved = {name: each.save() for name, each in state.projections.items() if name not in passed}
    yield
    for start in range(0, len(pods), _PODS_PER_STEP):
        own.cluster.restore_pods(pods[start : start + _PODS_PER_STEP])
        yield
    for name, data in saved.items():
        own.projections[name].restore(data)
    return own


def discard(own: State) -> Generator[None, None, None]:
    """Free a copy in short steps. It has cycles, so the collector would free it in one go."""
    for holder in (own.cluster, own.applications, own.health, own.queues, own.run_times):
        for table in list(vars(holder).values()):
            if isinstance(table, dict) and table:
                is_large = len(table) > _PODS_PER_STEP
                table.clear()
                if is_large:
                    yield
