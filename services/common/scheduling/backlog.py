"""The waiting pods, in lines of like pods, so that a line is decided once and parked whole."""

from bisect import bisect_left, insort
from collections.abc import Hashable
from dataclasses import dataclass, field

from wakeline.events.facts.pods import Pod
from wakeline.events.facts.waits import Wait
from wakeline.projections.pods import PodState
from wakeline.services.common.scheduling.pause import Pause
from wakeline.services.common.scheduling.policy import Order, order_of
from wakeline.services.common.scheduling.quota_waits import QuotaWaits
from wakeline.services.common.scheduling.shortage import Shortage

Rank = tuple[bool, Order]


@dataclass(slots=True, eq=False)
class Line:
    """Pods that get one answer: those of one shape and lane, or the members of one `gang`."""

    key: Hashable
    gang: str = ""
    # It goes ahead of all queues' order: a preemptor, or a gang that is partly placed.
    urgent: bool = False
    # Set if its pods wait whatever queues and nodes would say.
    obstacle: Pause | None = None
    entries: list[tuple[Order, PodState]] = field(default_factory=list)
    # Why its pods wait.
    wait: Wait | None = None
    # One pod of each shape that found no node.
    lacks_room_for: tuple[Pod, ...] = ()
    # One pod for each set of limits that binds its pods. Only a gang can have several.
    limited_like: tuple[Pod, ...] = ()
    restate_after_ms: int = 0

    @property
    def order(self) -> Order:
        return self.entries[0][0]

    @property
    def rank(self) -> Rank:
        return (not self.urgent, self.entries[0][0])

    @property
    def first(self) -> PodState:
        return self.entries[0][1]

    @property
    def head(self) -> Pod:
        return self.entries[0][1].fact

    @property
    def pods(self) -> list[PodState]:
        return [pod for _, pod in self.entries]


class Backlog:
    """Every line is either awake or parked. Dictionaries serve as sets with a fixed order."""

    def __init__(self) -> None:
        self.lines: dict[Hashable, Line] = {}
        self.awake: dict[Line, None] = {}
        self.parked: dict[Line, None] = {}
        # A parked line is in one of these four, unless it has an obstacle.
        self.stamps: dict[Line, Hashable] = {}
        self.shortage: Shortage[Line] = Shortage()
        self.quota_waits: QuotaWaits[Line] = QuotaWaits()
        self.unsynced: dict[Line, None] = {}
        self.urgent: dict[Line, None] = {}
        self.of_gang: dict[str, Line] = {}
        self._timed: dict[Line, int] = {}
        self._filed: dict[str, tuple[Line, Order, Pod]] = {}

    def uids(self) -> list[str]:
        return list(self._filed)

    def line_of(self, uid: str) -> Line | None:
        filed = self._filed.get(uid)
        return filed[0] if filed else None

    def file(
        self,
        pod: PodState,
        key: Hashable,
        gang: str = "",
        urgent: bool = False,
        obstacle: Pause | None = None,
    ) -> None:
        """Put a pod in its line, and wake that line, unless the pod is there just so."""
        uid, key = pod.fact.uid, (key, urgent)
        if filed := self._filed.get(uid):
            if filed[2] is pod.fact and filed[0].key == key:
                return
            self.remove(uid)
        line = self.lines.get(key)
        if line is None:
            line = self.lines[key] = Line(key, gang, urgent, obstacle)
            if urgent:
                self.urgent[line] = None
        if gang:
            self.of_gang[gang] = line
        order = order_of(pod)
        if line.entries and order < line.entries[-1][0]:
            insort(line.entries, (order, pod))
        else:
            line.entries.append((order, pod))
        self._filed[uid] = (line, order, pod.fact)
        self.wake(line)

    def remove(self, uid: str) -> None:
        filed = self._filed.pop(uid, None)
        if filed is None:
            return
        line, order, _ = filed
        index = 0 if line.entries[0][0] is order else bisect_left(line.entries, (order,))
        del line.entries[index]
        if not line.entries:
            del self.lines[line.key]
            if self.of_gang.get(line.gang) is line:
                del self.of_gang[line.gang]
            self._unpark(line)
            self.awake.pop(line, None)
            self.urgent.pop(line, None)
        elif line.gang or not index:
            self.wake(line)

    def park(self, line: Line, wake_at_ms: int | None) -> None:
        self.awake.pop(line, None)
        self.parked[line] = None
        if wake_at_ms is not None:
            self._timed[line] = wake_at_ms

    def wake(self, line: Line) -> None:
        self._unpark(line)
        self.awake[line] = None

    def _unpark(self, line: Line) -> None:
        if line in self.parked:
            del self.parked[line]
            self._timed.pop(line, None)
            self.stamps.pop(line, None)
            self.unsynced.pop(line, None)
            self.shortage.discard(line)
            self.quota_waits.discard(line)

    def wake_due(self, now_ms: int) -> list[Line]:
        due = [line for line, at_ms in self._timed.items() if at_ms <= now_ms]
        for line in due:
            self.wake(line)
        return due

    def next_deadline_ms(self) -> int | None:
        return min(self._timed.values(), default=None)
