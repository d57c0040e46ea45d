"""Sums the lives of pods over a period. Periods that adjoin add up to the whole, exactly.

Use runs from the bind to the end. A wait counts in the period of its bind, and an eviction, with
all the work that it lost, in the period of the pod's end.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass, field
from operator import attrgetter

from wakeline.events.errors import InputError
from wakeline.events.facts.nodes import Amounts
from wakeline.projections.nodes import add_amounts
from wakeline.projections.usage.lives import Charge, Life

LABEL = "label"
NAME_OF: dict[str, Callable[[Charge], str]] = {
    "queue": attrgetter("queue"),
    "namespace": attrgetter("profile.namespace"),
    "user": attrgetter("user"),
}


@dataclass(frozen=True, order=True)
class Grouping:
    by: str
    label: str = ""

    @classmethod
    def parse(cls, text: str) -> "Grouping":
        by, _, label = text.strip().partition(":")
        if (by == LABEL and label) or text.strip() in NAME_OF:
            return cls(by, label)
        raise InputError(
            f"Usage cannot be given by {text[:80]!r}. "
            "Choose queue, namespace, user, or label:KEY such as label:team."
        )

    def name_of(self, charge: Charge) -> str:
        return charge.profile.labels.get(self.label, "") if self.label else NAME_OF[self.by](charge)

    def __str__(self) -> str:
        return f"{self.by}:{self.label}" if self.label else self.by


class Share:
    """The time of the pods that have one charge. It is multiplied by their requests only once."""

    __slots__ = ("evictions", "held_ms", "lost_ms", "waiting_ms", "waits_ms")

    def __init__(self) -> None:
        self.held_ms = self.waiting_ms = self.evictions = self.lost_ms = 0
        self.waits_ms: list[int] = []


@dataclass(slots=True)
class Total:
    """`waits` counts the pods that started, by how many milliseconds they had waited.

    `waiting_ms` is all the time that pods spent waiting in the period, whether or not they started.
    """

    resource_ms: Amounts = field(default_factory=dict)
    waiting_ms: int = 0
    waits: Counter[int] = field(default_factory=Counter)
    waited_ms: int = 0
    longest_wait_ms: int = 0
    evictions: int = 0
    lost_ms: Amounts = field(default_factory=dict)

    def add_share(self, requests: Amounts, share: Share) -> None:
        _add_times(self.resource_ms, requests, share.held_ms)
        self.waiting_ms += share.waiting_ms
        for wait_ms in share.waits_ms:
            self.waits[wait_ms] += 1
            self.waited_ms += wait_ms
            if wait_ms > self.longest_wait_ms:
                self.longest_wait_ms = wait_ms
        if share.evictions:
            self.evictions += share.evictions
            _add_times(self.lost_ms, requests, share.lost_ms)

    def add(self, other: "Total") -> None:
        add_amounts(self.resource_ms, other.resource_ms)
        add_amounts(self.lost_ms, other.lost_ms)
        self.waits.update(other.waits)
        self.waiting_ms += other.waiting_ms
        self.waited_ms += other.waited_ms
        self.longest_wait_ms = max(self.longest_wait_ms, other.longest_wait_ms)
        self.evictions += other.evictions


Shares = defaultdict[Charge, Share]
Totals = defaultdict[str, Total]


def count_lives(shares: Shares, lives: Iterable[Life], since_ms: int, until_ms: int) -> None:
    """A life with no end is taken to last the period out."""
    for life in lives:
        bound_ms, ended_ms = life.bound_ms, life.ended_ms
        if ended_ms is None or ended_ms > until_ms:
            last_ms = until_ms
        elif ended_ms < since_ms:
            continue
        else:
            last_ms = ended_ms
            # An end at the very start belongs to the period before, in which the pod ran.
            if life.eviction and ended_ms > since_ms and (lost_ms := life.lost_ms) is not None:
                shares[life.charge].evictions += 1
                shares[life.charge].lost_ms += lost_ms
        plain = life.wait_known and not life.earlier
        if plain and bound_ms is not None and since_ms <= life.arrived_ms <= bound_ms < last_ms:
            # Nearly all lives are like this, so the case is written out.
            share, wait_ms = shares[life.charge], bound_ms - life.arrived_ms
            share.waits_ms.append(wait_ms)
            share.waiting_ms += wait_ms
            share.held_ms += last_ms - bound_ms
        else:
            _count_stretches(shares, life, since_ms, last_ms, until_ms)


def _count_stretches(
    shares: Shares, life: Life, since_ms: int, last_ms: int, until_ms: int
) -> None:
    """Each of its charges gets its part of the time up to `last_ms`, waiting and then running."""
    runs_ms = last_ms if life.bound_ms is None else life.bound_ms
    wait_ms = life.wait_ms if since_ms <= runs_ms < until_ms else None
    # Two clocks may disagree on which came first.
    first_ms = max(min(life.arrived_ms, runs_ms), since_ms)
    for to_ms, charge in (*life.earlier, (until_ms, life.charge)):
        if min(to_ms, until_ms) <= first_ms:
            continue
        share = shares[charge]
        if wait_ms is not None and runs_ms < to_ms:
            share.waits_ms.append(wait_ms)
            wait_ms = None
        to_ms = min(to_ms, last_ms)
        turn_ms = min(max(runs_ms, first_ms), to_ms)
        if life.wait_known:
            share.waiting_ms += turn_ms - first_ms
        share.held_ms += to_ms - turn_ms
        first_ms = to_ms


def group_shares(totals: Totals, shares: Iterable[tuple[Charge, Share]], how: Grouping) -> None:
    for charge, share in shares:
        if share.held_ms or share.waiting_ms or share.waits_ms or share.evictions:
            totals[how.name_of(charge)].add_share(charge.requests, share)


def percentile(counts: Mapping[int, int], percent: int) -> int | None:
    """By nearest rank: the least value that this share of all counted does not exceed."""
    left = math.ceil(sum(counts.values()) * percent / 100)
    for value in sorted(counts):
        left -= counts[value]
        if left <= 0:
            return value
    return None


def _add_times(total: Amounts, amounts: Amounts, times: int) -> None:
    if times:
        for name, amount in amounts.items():
            total[name] = total.get(name, 0) + amount * times
