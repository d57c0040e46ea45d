"""Warnings about a fault that is retried for ever, without filling the operator's screen."""

import asyncio
import logging
from collections.abc import Iterator
from contextlib import contextmanager

from wakeline.events.errors import WakelineError

_REPEAT_AFTER_S = 60
_MOST_CAUSES = 20


class ThrottledWarning:
    """Logs each cause of a fault at most once a minute, and logs the recovery.

    Those that share `warned_at_s` do not repeat each other, as when one server fails them all.
    """

    def __init__(
        self, logger: logging.Logger, activity: str, warned_at_s: dict[str, float] | None = None
    ) -> None:
        self._logger = logger
        self._activity = activity
        self._warned_at_s = {} if warned_at_s is None else warned_at_s
        self._has_warned = False
        self.cause = ""
        self.fault_type: type | None = None

    def report(self, fault: object) -> None:
        now_s, warned_at_s = asyncio.get_running_loop().time(), self._warned_at_s
        self.cause, self.fault_type = str(fault), type(fault)
        for cause in [c for c, at_s in warned_at_s.items() if now_s - at_s > _REPEAT_AFTER_S]:
            del warned_at_s[cause]
        if self.cause not in warned_at_s and len(warned_at_s) < _MOST_CAUSES:
            warned_at_s[self.cause], self._has_warned = now_s, True
            self._logger.warning("%s failed, and is tried again: %s", self._activity, fault)

    @contextmanager
    def catching(self) -> Iterator[None]:
        """Report a WakelineError from the block instead of raising it."""
        try:
            yield
        except WakelineError as fault:
            self.report(fault)
        else:
            self.clear()

    def clear(self) -> None:
        self.cause, self.fault_type = "", None
        if self._has_warned:
            self._has_warned = False
            self._logger.info("%s works again.", self._activity)
