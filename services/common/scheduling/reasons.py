"""Tells each waiting pod why it waits, but only when the reason really changes."""

from wakeline.events.base import Event
from wakeline.events.facts.waits import Wait
from wakeline.events.position import Position, causes
from wakeline.events.types.placements import PodDeferred
from wakeline.projections.pods import PodState
from wakeline.services.common.scheduling.backlog import Backlog, Line

# Which rules turn nodes down can change with every pod that ends. A long line would then fill the
# log, so it hears of such changes at about this pace.
_RESTATE_MS_PER_POD = 10
_ALWAYS_RESTATED_PODS = 50


def same_reason(logged: Wait | None, wait: Wait) -> bool:
    """Counts of nodes, and the figures in a message, may drift without being news."""
    if logged is None or not _same_kind(logged, wait):
        return False
    return logged.nodes.keys() == wait.nodes.keys()


def _same_kind(logged: Wait, wait: Wait) -> bool:
    return (
        logged.code == wait.code
        and logged.details == wait.details
        and logged.unschedulable == wait.unschedulable
    )


class Reasons:
    def __init__(self, backlog: Backlog) -> None:
        self._backlog = backlog
        self._newcomers: dict[str, None] = {}
        # For each line with a new reason: the pods left to tell, last first, and what caused it.
        self._untold: dict[Line, tuple[list[str], Position]] = {}

    def __bool__(self) -> bool:
        return bool(self._newcomers or self._untold)

    def joined(self, uid: str) -> None:
        self._newcomers[uid] = None

    def left(self, uid: str) -> None:
        self._newcomers.pop(uid, None)

    def settle(self, line: Line, wait: Wait, cause: Position, now_ms: int) -> int | None:
        """Take a line's latest reason. Returns when to ask again, if it is too soon to tell."""
        wait = wait.bounded()
        if not same_reason(line.wait, wait):
            if line.wait and _same_kind(line.wait, wait) and now_ms < line.restate_after_ms:
                return line.restate_after_ms
            self._untold[line] = ([order[-1] for order, _ in reversed(line.entries)], cause)
            if len(line.entries) > _ALWAYS_RESTATED_PODS:
                line.restate_after_ms = now_ms + _RESTATE_MS_PER_POD * len(line.entries)
        line.wait = wait
        return None

    def tell(self, pending: dict[str, PodState], most: int) -> list[Event]:
        """At most `most` events, for a bounded amount of work."""
        told: dict[str, Event] = {}

        def consider(uid: str, cause: Position) -> None:
            line, pod = self._backlog.line_of(uid), pending.get(uid)
            if line is None or pod is None:
                return
            if line not in self._backlog.parked:
                self._newcomers[uid] = None
            elif line.wait and not same_reason(pod.wait, line.wait):
                fact, why = pod.fact, causes(pod.observed_at, cause)
                told[uid] = PodDeferred(uid, fact.namespace, fact.name, line.wait, causes=why)

        looks_left = 32 * most
        # Short lines first, so that a new pod's reason does not queue behind a long one.
        for line in sorted(self._untold, key=lambda line: len(self._untold[line][0])):
            uids, cause = self._untold[line]
            while uids and line.entries and looks_left and len(told) < most:
                looks_left -= 1
                consider(uids.pop(), cause)
            if not uids or not line.entries:
                del self._untold[line]
        for _ in range(min(looks_left, len(self._newcomers))):
            if len(told) >= most or not self._newcomers:
                break
            uid, _ = self._newcomers.popitem()
            if uid not in told:
                consider(uid, 0)
            if uid in self._newcomers:
                break
        return list(told.values())
