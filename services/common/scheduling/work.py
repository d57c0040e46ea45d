"""Work is counted and never timed, so the same state gives the same steps on any machine.

One unit is about one choice of a node. A long search is a generator that yields between steps.
"""

from collections.abc import Generator
from typing import TypeVar

T = TypeVar("T")
Search = Generator[None, None, T]
WORK_PER_STEP = 448


class Work:
    __slots__ = ("_step_ends_at", "spent")

    def __init__(self) -> None:
        self.spent = 0.0
        self._step_ends_at = float(WORK_PER_STEP)

    def begin_step(self) -> None:
        self._step_ends_at = self.spent + WORK_PER_STEP

    def ends_step(self, units: float = 0) -> bool:
        """Charge these units, and say whether the search must now yield."""
        self.spent += units
        return self.spent >= self._step_ends_at


def finish(search: Search[T]) -> T:
    """Run a search to its end in one go, for a caller that has nothing else to attend to."""
    try:
        while True:
            next(search)
    except StopIteration as end:
        result: T = end.value
        return result
