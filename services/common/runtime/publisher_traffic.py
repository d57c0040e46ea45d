"""Counts what publishers send while a service runs, and warns of a flood or of bad events."""

import asyncio
import logging
import math
from collections import Counter

from wakeline.events.cloudevent import BadEvent, read_published
from wakeline.events.log.interface import Entry
from wakeline.events.published import MOST_EVENTS_PER_S, MOST_PUBLISHERS, OTHER_PUBLISHERS
from wakeline.events.terms import Ignored

logger = logging.getLogger(__name__)
_RATE_OVER_S = 10
_WARN_EVERY_S = 60


class PublisherTraffic:
    """`messages` is by writer and outcome."""

    def __init__(self) -> None:
        self.messages: Counter[tuple[str, str]] = Counter()
        self._writers: set[str] = set()
        self._recent: Counter[str] = Counter()
        self._recent_until_s = -math.inf
        self._recent_count = 0
        self._quiet_until_s: dict[tuple[str, Ignored | None], float] = {}

    def note(self, entry: Entry, ignored: Ignored | None) -> None:
        now_s = asyncio.get_running_loop().time()
        writer = entry.writer
        if writer not in self._writers and len(self._writers) >= MOST_PUBLISHERS:
            writer = OTHER_PUBLISHERS
        self.messages[writer, ignored.name.lower() if ignored else "counted"] += 1
        self._writers.add(writer)
        if ignored not in (None, Ignored.REPEAT) and self._may_warn(writer, ignored, now_s):
            try:
                read_published(entry.writer, entry.data, entry.sequence)
            except BadEvent as fault:
                cause = f"{fault.reason}: {fault.detail}"
                logger.warning("Ignored %s from %r, since %s.", entry.sequence, entry.writer, cause)
        if now_s >= self._recent_until_s:
            self._recent.clear()
            self._recent_until_s, self._recent_count = now_s + _RATE_OVER_S, 0
        self._recent[writer] += 1
        self._recent_count += 1
        flooded = self._recent_count > MOST_EVENTS_PER_S * _RATE_OVER_S
        if flooded and self._may_warn("", None, now_s):
            logger.warning(
                "Publishers send more than %s events a second, which can delay scheduling and "
                "fill the log. Most come from %r. Slow it down, or revoke its NATS user.",
                MOST_EVENTS_PER_S,
                self._recent.most_common(1)[0][0],
            )

    def _may_warn(self, writer: str, ignored: Ignored | None, now_s: float) -> bool:
        if now_s < self._quiet_until_s.get((writer, ignored), -math.inf):
            return False
        self._quiet_until_s[writer, ignored] = now_s + _WARN_EVERY_S
        return True
