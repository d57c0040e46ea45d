"""Which of the kinds that are out of sync a pod needs. It waits for those, and for no others."""

from collections.abc import Iterable, Iterator

from wakeline.events.base import CONTROLLER, SHIM
from wakeline.events.facts.membership import BY_COSCHEDULING, BY_VOLCANO, BY_WORKER_SET
from wakeline.events.facts.pods import Pod
from wakeline.events.facts.waits import Wait
from wakeline.events.position import START
from wakeline.projections.membership import mark_of
from wakeline.projections.state import State
from wakeline.projections.writers import NEW_TERM, QUEUES, WORKER_SETS, Sync
from wakeline.services.common.scheduling.nodes.placer import Placer
from wakeline.services.common.scheduling.reasons import NOT_IN_SYNC, Unschedulable

BUDGETS = "poddisruptionbudgets"
_NO_CONTROLLER = Sync(START, "no controller is running")
_DEFINED_BY = {
    BY_COSCHEDULING: "podgroups.scheduling.x-k8s.io",
    BY_VOLCANO: "podgroups.scheduling.volcano.sh",
    BY_WORKER_SET: WORKER_SETS,
}


class Unsynced:
    """It stands for the state as it was when this was made."""

    def __init__(self, state: State) -> None:
        writers = state.writers
        self.syncs = writers.open_syncs(SHIM)
        # The controller may be down, so what it has said once in this era will do.
        if writers.has_synced(CONTROLLER, QUEUES) and not writers.has_synced(
            CONTROLLER, WORKER_SETS
        ):
            self.syncs[WORKER_SETS] = writers.open_syncs(CONTROLLER).get(
                WORKER_SETS, _NO_CONTROLLER
            )

    def lacks_gang_of(self, pod: Pod) -> bool:
        return bool(self.syncs) and _gang_kind(pod) in self.syncs

    def refusal(self, pods: Iterable[Pod], placer: Placer) -> Unschedulable | None:
        needed = (kind for pod in pods for kind in _needed_by(pod, placer))
        kind = next((kind for kind in needed if kind in self.syncs), None)
        if kind is None:
            return None
        sync = self.syncs[kind]
        message = f"it depends on {kind}, which Wakeline cannot read now"
        if sync.reason != NEW_TERM:
            message += f": {sync.reason}"
        return Unschedulable(Wait(NOT_IN_SYNC, message, details={"kind": kind}), sync.started_at)


def _needed_by(pod: Pod, placer: Placer) -> Iterator[str]:
    yield _gang_kind(pod)
    for constraint in placer.applying_to(pod):
        yield from constraint.kinds(pod)


def _gang_kind(pod: Pod) -> str:
    mark = mark_of(pod)
    return _DEFINED_BY.get(mark.source, "") if mark else ""
