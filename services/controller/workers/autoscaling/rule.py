"""The autoscaler's arithmetic, and the memory of a group that it needs. It is pure."""

import math
from typing import Annotated

from msgspec import Meta, Struct

from wakeline.events.facts.workers import MAX_PODS_IN_GROUP, Scaling, WorkerGroup

TOLERANCE = 0.1
# With 64 groups, the most that a set can have, this stays under half of a ConfigMap's 1 MiB.
MOST_WISHES_KEPT = 256

Count = Annotated[int, Meta(ge=0, le=MAX_PODS_IN_GROUP)]


class Memory(Struct, frozen=True, omit_defaults=True, rename="camel"):
    """`earlier` has each higher wish with the time at which it ended, oldest and highest first.

    The wish that stands has no time, so a steady metric changes nothing and causes no write.
    """

    replicas: Count
    wish: Count
    earlier: tuple[tuple[Count, int], ...] = ()
    last_change: Scaling | None = None


class Reading(Struct, frozen=True):
    """`value` is in the unit of `target`, which is what one replica should carry."""

    metric: str
    value: float
    target: float
    least_replicas: int = 0


def wish_for(reading: Reading, replicas: int, group: WorkerGroup) -> int:
    # Rounded, or 2.1 / 0.3 would ask for 8.
    needed = round(min(max(reading.value / reading.target, 0), MAX_PODS_IN_GROUP), 9)
    within_tolerance = round(abs(needed - replicas) - replicas * TOLERANCE, 9) <= 0
    wish = replicas if within_tolerance else math.ceil(needed)
    return group.bounded(max(wish, reading.least_replicas))


def step(memory: Memory, reading: Reading, group: WorkerGroup, delay_s: int, now_ms: int) -> Memory:
    """Up at once, and down only to the highest wish within the delay."""
    before = group.bounded(memory.replicas)
    wish = wish_for(reading, before, group)
    # A time in the future comes from a clock that has since been set back.
    ended = [(count, min(ended_ms, now_ms)) for count, ended_ms in memory.earlier]
    earlier = [
        (count, ended_ms)
        for count, ended_ms in (*ended, (memory.wish, now_ms))
        if count > wish and now_ms < ended_ms + delay_s * 1000
    ]
    highest = max((count for count, _ in earlier), default=wish)
    after = max(wish, min(before, highest))
    change = memory.last_change
    if after != before:
        numbers = (reading.value, reading.target, reading.metric, now_ms)
        change = Scaling(before, after, wish, *numbers)
    return Memory(after, wish, _trimmed(earlier), change)


def _trimmed(earlier: list[tuple[int, int]]) -> tuple[tuple[int, int], ...]:
    """The oldest wishes become one, which can only delay a scale-down."""
    if (extra := len(earlier) - MOST_WISHES_KEPT) > 0:
        merged = earlier[: extra + 1]
        earlier[: extra + 1] = [(max(count for count, _ in merged), merged[-1][1])]
    return tuple(earlier)
