"""Retrying for ever, with bounded delays and without filling the operator's screen."""

import asyncio
import logging
from collections.abc import Iterator
from contextlib import contextmanager

from wakeline.events.errors import WakelineError

_REPEAT_WARNING_AFTER_S = 60


class Backoff:
    def __init__(self, first_s: float = 0.05, longest_s: float = 2.0) -> None:
        self._first_s = self._next_s = first_s
        self._longest_s = longest_s

    def reset(self) -> None:
        self._next_s = self._first_s

    def next_delay_s(self) -> float:
        delay_s = self._next_s
        self._next_s = min(delay_s * 2, self._longest_s)
        return delay_s

    async def wait(self, at_least_s: float = 0) -> None:
        await asyncio.sleep(max(self.next_delay_s(), at_least_s))


class Complaint:
    """Tells of a fault when it begins, changes or ends, and once a minute while it lasts."""

    def __init__(self, logger: logging.Logger, activity: str) -> None:
        self._logger = logger
        self._activity = activity
        self._said_at_s = 0.0
        self.cause = ""

    def report(self, fault: object) -> None:
        now_s = asyncio.get_running_loop().time()
        if str(fault) != self.cause or now_s - self._said_at_s > _REPEAT_WARNING_AFTER_S:
            self.cause, self._said_at_s = str(fault), now_s
            self._logger.warning("%s failed, and is tried again: %s", self._activity, fault)

    @contextmanager
    def hearing(self) -> Iterator[None]:
        """Report a WakelineError from the block instead of raising it."""
        try:
            yield
        except WakelineError as fault:
            self.report(fault)
        else:
            self.clear()

    def clear(self) -> None:
        if self.cause:
            self.cause = ""
            self._logger.info("%s works again.", self._activity)
