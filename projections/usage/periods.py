"""The totals of a day, or of a part of one, in the form in which the log keeps them."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field

import msgspec

from wakeline.events.facts.usage import Unseen, UsageTotal
from wakeline.events.types.usage import UsageKept
from wakeline.projections.usage.totals import LABEL, NAME_OF, Grouping, Total, Totals

DAY_MS = 86_400_000
# In `dropped_labels`, when there are too many to name. No label has an empty key.
ANY_LABEL = ""
# A label such as `job-name` has a value for each job, so its totals would be as large as the log.
MOST_LABEL_VALUES = 200
MOST_LABEL_TOTALS = 600
_MOST_DROPPED_NAMED = 200
_MOST_UNSEEN = 100
_EVENT_BYTES = 100_000
_WAIT_DIGITS = 2
# Every pod has one of these.
_OF_ALL_PODS = Grouping("namespace")


@dataclass
class Period:
    since_ms: int
    until_ms: int
    totals: dict[Grouping, Totals] = field(default_factory=dict)
    unseen: list[Unseen] = field(default_factory=list)
    dropped_labels: set[str] = field(default_factory=set)

    def totals_by(self, how: Grouping) -> Totals | None:
        """None if that label had too many values to be kept."""
        if how in self.totals or not how.label:
            return self.totals.get(how, defaultdict(Total))
        if self.dropped_labels & {how.label, ANY_LABEL}:
            return None
        unlabelled: Totals = defaultdict(Total)
        for total in self.totals.get(_OF_ALL_PODS, {}).values():
            unlabelled[""].add(total)
        return unlabelled

    def joined_with(self, later: "Period") -> "Period":
        both = Period(self.since_ms, later.until_ms, {}, merged([*self.unseen, *later.unseen]))
        both.dropped_labels = self.dropped_labels | later.dropped_labels
        for how in self.totals.keys() | later.totals.keys():
            one, other = self.totals_by(how), later.totals_by(how)
            if one is None or other is None:
                both.dropped_labels.add(how.label)
                continue
            totals = both.totals[how] = defaultdict(Total)
            for name, total in (*one.items(), *other.items()):
                totals[name].add(total)
        sizes = {how.label: len(totals) for how, totals in both.totals.items() if how.label}
        for label in sizes.keys() - set(labels_to_keep(sizes)):
            del both.totals[Grouping(LABEL, label)]
            both.dropped_labels.add(label)
        return both

    def events(self) -> Iterator[UsageKept]:
        facts = [
            _as_fact(how, name, total)
            for how, totals in sorted(self.totals.items())
            for name, total in sorted(totals.items())
        ]
        dropped = tuple(sorted(self.dropped_labels))
        if len(dropped) > _MOST_DROPPED_NAMED or ANY_LABEL in dropped:
            dropped = (ANY_LABEL,)
        unseen = tuple(self.unseen[:_MOST_UNSEEN])
        if rest := self.unseen[_MOST_UNSEEN:]:
            unseen += (Unseen(rest[0].since_ms, rest[-1].until_ms, "there were many outages"),)
        for part in _in_parts(facts):
            yield UsageKept(self.since_ms, self.until_ms, len(facts), part, unseen, dropped)


def labels_to_keep(sizes: dict[str, int]) -> list[str]:
    """Those with the fewest values go first."""
    kept, left = [], MOST_LABEL_TOTALS
    for size, label in sorted((size, label) for label, size in sizes.items()):
        left -= size
        # Pods without the label make one more total.
        if left >= 0 and size <= MOST_LABEL_VALUES + 1:
            kept.append(label)
    return kept


def days_of(since_ms: int, until_ms: int) -> Iterator[tuple[int, int]]:
    """The period, cut at each midnight UTC."""
    while since_ms < until_ms:
        next_ms = min(since_ms - since_ms % DAY_MS + DAY_MS, until_ms)
        yield since_ms, next_ms
        since_ms = next_ms


def within(unseen: Iterable[Unseen], since_ms: int, until_ms: int) -> list[Unseen]:
    cut = (Unseen(max(u.since_ms, since_ms), min(u.until_ms, until_ms), u.cause) for u in unseen)
    return [each for each in cut if each.since_ms < each.until_ms]


def merged(unseen: Iterable[Unseen]) -> list[Unseen]:
    """In order. Those that touch become one, with the cause of the longer."""
    found: list[Unseen] = []
    for each in sorted(unseen, key=lambda each: each.since_ms):
        if found and each.since_ms <= (last := found[-1]).until_ms:
            cause = max(last, each, key=lambda one: one.until_ms - one.since_ms).cause
            found[-1] = Unseen(last.since_ms, max(last.until_ms, each.until_ms), cause)
        else:
            found.append(each)
    return found


def part_key(event: UsageKept) -> str:
    """Copies of an event have the same, and nothing else has."""
    ends = [(each.by, each.label, each.name) for each in (*event.totals[:1], *event.totals[-1:])]
    return repr((event.since_ms, event.until_ms, event.count, ends))


def periods_in(events: Iterable[UsageKept], until_ms: int) -> Iterator[list[UsageKept]]:
    """The events of each whole period that ends by then, in order, with no moment in two of them.

    Totals are logged before their records are trimmed, and again after a crash in between. So
    `until_ms` is where the records begin.
    """
    parts: dict[tuple[int, int, int], list[UsageKept]] = defaultdict(list)
    for event in events:
        if event.since_ms < event.until_ms <= until_ms:
            parts[event.since_ms, -event.until_ms, event.count].append(event)
    reached_ms = 0
    for (since_ms, _, count), own in sorted(parts.items()):
        if since_ms >= reached_ms and len(_facts_in(own)) == count:
            reached_ms = own[0].until_ms
            yield own


def read_period(events: list[UsageKept], only: Grouping | None = None) -> Period:
    first, facts = events[0], _facts_in(events).values()
    period = Period(first.since_ms, first.until_ms, {}, [*first.unseen], {*first.dropped_labels})
    wanted = only and {(only.by, only.label), (_OF_ALL_PODS.by, "")}
    for fact in facts:
        if (fact.by, fact.label) in wanted if wanted else fact.by in (*NAME_OF, LABEL):
            totals = period.totals.setdefault(Grouping(fact.by, fact.label), defaultdict(Total))
            totals[fact.name] = _as_total(fact)
    return period


def _facts_in(events: list[UsageKept]) -> dict[tuple[str, str, str], UsageTotal]:
    return {(each.by, each.label, each.name): each for event in events for each in event.totals}


def _as_fact(how: Grouping, name: str, total: Total) -> UsageTotal:
    waits: Counter[int] = Counter()
    for wait_ms, count in total.waits.items():
        waits[round(wait_ms, _WAIT_DIGITS - len(str(wait_ms)))] += count
    return UsageTotal(
        how.by,
        name,
        how.label,
        dict(sorted(total.resource_ms.items())),
        total.waiting_ms,
        tuple(sorted(waits.items())),
        total.waited_ms,
        total.longest_wait_ms,
        total.evictions,
        dict(sorted(total.lost_ms.items())),
    )


def _as_total(fact: UsageTotal) -> Total:
    return Total(
        dict(fact.resource_ms),
        fact.waiting_ms,
        Counter(dict(fact.waits)),
        fact.waited_ms,
        fact.longest_wait_ms,
        fact.evictions,
        dict(fact.lost_ms),
    )


def _in_parts(facts: list[UsageTotal]) -> Iterator[tuple[UsageTotal, ...]]:
    """At least one, since a period in which nothing ran was still seen."""
    first = size_bytes = 0
    for index, fact in enumerate(facts):
        if size_bytes > _EVENT_BYTES:
            yield tuple(facts[first:index])
            first, size_bytes = index, 0
        size_bytes += len(msgspec.json.encode(fact))
    yield tuple(facts[first:])
