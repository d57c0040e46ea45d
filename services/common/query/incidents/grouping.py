"""Groups troubles into incidents, and puts the worst first."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from math import log2

from wakeline.projections.troubles.trouble import NEVER, QUIET_MS, Kind

# A trouble's number, and then its `span()`.
Span = tuple[int, str, str, str, str, int, int | None, int]
# Two outages are one only if they all but touch.
BETWEEN_OUTAGES_MS = 10_000
_HARM = {
    Kind.OUTAGE: 2,
    Kind.NODE_FAILURE: 8,
    Kind.NODE_PRESSURE: 3,
    Kind.PREEMPTION: 1,
    Kind.DRAIN_BLOCKED: 2,
    Kind.QUOTA: 4,
    Kind.JOB_FAILED: 3,
    Kind.OUT_OF_MEMORY: 4,
    Kind.CRASH_LOOP: 4,
    Kind.IMAGE_PULL: 3,
    Kind.CANNOT_START: 3,
    Kind.POD_FAILED: 1,
    Kind.NOT_READY: 3,
    Kind.LONG_WAIT: 1,
    Kind.ROLLOUT_STUCK: 4,
}


@dataclass(slots=True)
class Group:
    """`kinds` has those of the troubles that count by themselves."""

    since_ms: int
    until_ms: int = 0
    ongoing: bool = False
    kinds: set[str] = field(default_factory=set)
    members: list[Span] = field(default_factory=list)

    @property
    def kind(self) -> Kind:
        return next(each for each in Kind if each in self.kinds)

    def pods(self) -> int:
        return len({span[4] for span in self.members} - {""})

    def narrow(self, namespace: str) -> bool:
        """Drop the troubles of other namespaces. False if this one has none."""
        self.members = [span for span in self.members if span[3] in ("", namespace)]
        return any(span[3] == namespace for span in self.members)

    def badness(self) -> tuple[bool, bool, float, int]:
        kind = self.kind
        harm = _HARM[kind] * log2(2 + self.pods())
        return self.ongoing, self.ongoing and kind is Kind.OUTAGE, harm, self.since_ms


def grouped(spans: Iterable[Span], now_ms: int) -> list[Group]:
    """As things stood at `now_ms`, worst first. `spans` come in the order in which they began."""
    groups: list[Group] = []
    latest: dict[str, Group] = {}
    for span in spans:
        _, key, kind, _, _, since_ms, until_ms, patience_ms = span
        ongoing = until_ms is None or until_ms > now_ms
        end_ms = now_ms if until_ms is None or ongoing else until_ms
        if since_ms > now_ms or end_ms - since_ms < patience_ms < NEVER:
            continue
        group = latest.get(key)
        quiet_ms = BETWEEN_OUTAGES_MS if key == "outage" else QUIET_MS
        if group is None or since_ms - group.until_ms > quiet_ms:
            group = latest[key] = Group(since_ms)
            groups.append(group)
        if end_ms > group.until_ms:
            group.until_ms = end_ms
        if patience_ms < NEVER:
            group.kinds.add(kind)
        group.ongoing |= ongoing
        group.members.append(span)
    return sorted((each for each in groups if each.kinds), key=Group.badness, reverse=True)
