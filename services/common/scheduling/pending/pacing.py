"""Budgets for retries that come to nothing, so that they cannot crowd out work that can start.

Past a budget, every other retry goes round all candidates in turn, so that the last is always
reached. Room that comes free is never rationed. A long search that failed rests for up to a minute,
unless its workload changes or room for it comes free.
"""

import math

import numpy as np

from wakeline.services.common.scheduling.nodes.grid import Integers
from wakeline.services.common.scheduling.reasons import Retry

# In units of work.
_BURST = 2048
# A reason is in no hurry, and nor is a hold: it takes effect as pods end.
_UNHURRIED_BURST = 512
_PER_SECOND = 200
_RESUMES_WITH = 50
_LONGEST_REST_MS = 60_000
# Room that comes free goes to the best candidate, unless the planner cannot keep up for this long.
_FREE_ROOM_IN_ORDER_MS = 10_000


class Allowance:
    """For one kind of retry. While it lasts, candidates are tried in exactly the fair order.

    Once it has run out the kind is `behind`, until no candidate is left. Then every other retry
    goes round all candidates in turn, so the last of them is reached whatever stirs the first.
    """

    def __init__(self, retry: int, burst: int = _BURST, patience_ms: int = 0) -> None:
        self.retry = retry
        self.has_candidates = False
        self.behind = False
        self._burst, self._patience_ms = burst, patience_ms
        self.left = float(self._burst)
        self._filled_ms: int | None = None
        self._in_order_until_ms = 0
        self._cursor = -1
        self._in_turn = False

    @property
    def exhausted_until_ms(self) -> int | None:
        if self.left > 0 or self._filled_ms is None:
            return None
        return self._filled_ms + math.ceil((_RESUMES_WITH - self.left) * 1000 / _PER_SECOND)

    def refill(self, now_ms: int) -> None:
        passed_ms = max(0, now_ms - self._filled_ms) if self._filled_ms is not None else 0
        self.left = min(self._burst, self.left + passed_ms * _PER_SECOND / 1000)
        self._filled_ms = now_ms

    def fill(self) -> None:
        self.left = self._burst

    def spend(self, work: float) -> None:
        """Others wait a second at most for a long search. Its own class rests for the remainder."""
        self.left = max(self.left - work, -_PER_SECOND)
        if self.left <= 0 and not self.behind:
            self.behind, self._in_order_until_ms = True, (self._filled_ms or 0) + self._patience_ms

    def next_in_turn(self, rows: Integers, *, always: bool = False) -> int | None:
        """None if the best candidate should go next."""
        overdue = self.behind and (self._filled_ms or 0) >= self._in_order_until_ms
        self._in_turn = always or (overdue and not self._in_turn)
        if not self._in_turn:
            return None
        self._cursor = int(rows[np.searchsorted(rows, self._cursor, "right") % len(rows)])
        return self._cursor


def allowances() -> list[Allowance]:
    """One for each kind of retry, the most pressing first."""
    return [
        Allowance(Retry.FIT, patience_ms=_FREE_ROOM_IN_ORDER_MS),
        Allowance(Retry.PLACEMENT),
        Allowance(Retry.VICTIMS),
        Allowance(Retry.HOLD, _UNHURRIED_BURST),
        Allowance(Retry.RESTATE, _UNHURRIED_BURST),
    ]


def rest_ms(work: float) -> int:
    """How long a class makes no search, after one of this much work that came to nothing."""
    return min(int(work * 1000 / _PER_SECOND), _LONGEST_REST_MS) if work > _BURST else 0
