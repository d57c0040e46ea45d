"""Waiting pods that get one answer, so that they are decided once and wait as one."""

from collections import deque
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any

from wakeline.events.facts.pods import Pod
from wakeline.events.facts.waits import Wait
from wakeline.events.position import START, Position
from wakeline.projections.pods import PodState
from wakeline.services.common.scheduling.reasons import Unschedulable
from wakeline.services.common.scheduling.workload import SortKey, Workload


@dataclass(slots=True, eq=False)
class PodClass:
    """The pods of one shape and lane, or the members of one `gang`."""

    key: Hashable
    gang: str = ""
    urgent: bool = False
    # Set if its pods wait whatever queues and nodes would say.
    obstacle: Unschedulable | None = None
    entries: deque[tuple[SortKey, PodState]] = field(default_factory=deque)

    # Its place in the fair order: its branch, its rank there, and its entry in that heap.
    branch: Any = None
    rank: tuple[int, ...] = ()
    ticket: int = 0

    # While it is unschedulable: its row in the table, and what was tried.
    row: int | None = None
    workload: Workload | None = None
    # The `Retry` bit for which it is being tried again, until that succeeds or fails.
    retried_for: int = 0

    # Why its pods wait, and those that have not been told yet.
    wait: Wait | None = None
    cause: Position = START
    untold: dict[str, None] = field(default_factory=dict)
    restate_after_ms: int = 0

    @property
    def head(self) -> Pod:
        return self.entries[0][1].fact
