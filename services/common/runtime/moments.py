"""A moment in a log, as people type it: a position, a time, or how long ago."""

import re
from datetime import UTC, datetime, time

from msgspec import Struct

from wakeline.events.errors import InputError
from wakeline.events.position import (
    LAST_INDEX,
    Position,
    format_position,
    is_position,
    parse_position,
    split_cursor,
)
from wakeline.services.common.runtime.clock import Clock

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}
_UNIT = r"s(?:ec(?:ond)?s?)?|m(?:in(?:ute)?s?)?|h(?:ours?|rs?)?|d(?:ays?)?|w(?:eeks?)?"
_SPAN = re.compile(rf"([0-9]{{1,9}}(?:\.[0-9]{{1,9}})?) ?({_UNIT})(?![a-z]) ?")
_TIME_OF_DAY = re.compile(r"[0-9]{1,2}:[0-9]{2}(:[0-9]{2}(\.[0-9]{1,6})?)?")
_LONGEST = 100


class Moment(Struct, frozen=True):
    """Either a position or a time. `log` is set if a cursor has named the position's log."""

    position: Position | None = None
    time_ms: int | None = None
    log: str = ""

    def __str__(self) -> str:
        if self.position is None:
            return format_time(self.time_ms or 0)
        return format_position(self.position).removesuffix(f".{LAST_INDEX}")


def parse_moment(text: str, now_ms: int, *, bare_index: int = LAST_INDEX) -> Moment:
    """A time without a zone is local, and a time of day is the last one that has passed."""
    words = " ".join(text[: _LONGEST + 1].lower().split())
    position, log, _ = split_cursor(words)
    if is_position(position):
        return Moment(position=parse_position(position, bare_index), log=log)
    try:
        if len(text) > _LONGEST:
            raise ValueError
        return Moment(time_ms=_time_ms(words, now_ms))
    except (ValueError, OverflowError, OSError):
        raise InputError(
            f"{text[:_LONGEST]!r} is not a moment. Give a position (412.3), a time "
            "(2026-03-01T14:05:00Z, '2026-03-01 14:05' or 14:05), or an age ('10m ago')."
        ) from None


def parse_duration_s(text: str) -> float:
    """Such as `90s`, `1h30m` or `7 days`. Raises ValueError."""
    words = " ".join(text[:_LONGEST].lower().split())
    spans = list(_SPAN.finditer(words))
    if not spans or "".join(span[0] for span in spans) != words or len(text) > _LONGEST:
        raise ValueError(f"{text[:_LONGEST]!r} is not a duration, such as 90s, 12h or 7d")
    return sum(float(span[1]) * _SECONDS[span[2][0]] for span in spans)


def format_time(time_ms: int) -> str:
    moment = datetime.fromtimestamp(time_ms // 1000, UTC)
    return f"{moment:%Y-%m-%dT%H:%M:%S}.{time_ms % 1000:03}Z"


def timestamp(time_ms: int) -> str:
    """To the second, as Kubernetes' own times are."""
    return f"{datetime.fromtimestamp(time_ms // 1000, UTC):%Y-%m-%dT%H:%M:%SZ}"


def _time_ms(words: str, now_ms: int) -> int:
    if words == "now":
        return now_ms
    if words.endswith("ago"):
        return max(0, now_ms - round(parse_duration_s(words.removesuffix("ago")) * 1000))
    if _TIME_OF_DAY.fullmatch(words):
        of_day = time.fromisoformat(words if words[2] == ":" else f"0{words}")
        days = (datetime.fromtimestamp(now_ms / 1000 - back_s) for back_s in (0, 86400))
        today, yesterday = (_to_ms(datetime.combine(day, of_day)) for day in days)
        return today if today <= now_ms else yesterday
    return _to_ms(datetime.fromisoformat(words.upper()))


def _to_ms(moment: datetime) -> int:
    return max(0, round(moment.astimezone(UTC).timestamp() * 1000))


def moment_from(text: str | None, bare_index: int = LAST_INDEX) -> Moment | None:
    return None if text is None else parse_moment(text, Clock().now_ms(), bare_index=bare_index)
