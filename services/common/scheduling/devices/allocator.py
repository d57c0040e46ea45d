"""Finds devices on one node for all of a pod's claims together. The first solution wins."""

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from wakeline.events.facts.devices import ALL_DEVICES, MOST_DEVICES, Alternative, ClaimSpec

# Requests that overlap can make the search exponential.
MOST_STEPS = 2000


class SearchTooLong(Exception):
    pass


class Option(NamedTuple):
    """An alternative, with the devices that match it in the order in which to try them."""

    alternative: Alternative
    matching: Sequence[int]
    # Those of them that it may take.
    free: Sequence[int]


class Pick(NamedTuple):
    """The devices for one request of the claim with this index. `rank` counts ways passed over."""

    claim: int
    alternative: Alternative
    rank: int
    devices: tuple[int, ...]


class Allocator:
    """`attribute` gives a device's value for a name, or None."""

    def __init__(
        self,
        claims: Sequence[ClaimSpec],
        option: Callable[[Alternative], Option],
        attribute: Callable[[int, str], str | None],
    ) -> None:
        self.steps = 0
        self._claims, self._attribute = claims, attribute
        self._requests = [
            (index, [option(each) for each in alternatives])
            for index, claim in enumerate(claims)
            for alternatives in claim.wanted
        ]
        # Devices that the same requests could use, with the same values, are interchangeable.
        self._kinds: dict[int, object] = {}

    def solve(self) -> list[Pick] | None:
        """Raises SearchTooLong."""
        if not all(any(map(_could_suffice, options)) for _, options in self._requests):
            return None
        # One generator for each request that is met so far, since a pod may have hundreds.
        picks: list[Pick] = []
        open_: list[Iterator[Pick]] = []
        while len(picks) < len(self._requests):
            if len(open_) == len(picks):
                open_.append(self._ways(tuple(picks)))
            if pick := next(open_[-1], None):
                picks.append(pick)
            elif picks:
                open_.pop()
                picks.pop()
            else:
                return None
        return picks

    def _ways(self, picks: tuple[Pick, ...]) -> Iterator[Pick]:
        index, options = self._requests[len(picks)]
        siblings = [each for each in picks if each.claim == index]
        room = MOST_DEVICES - sum(len(each.devices) for each in siblings)
        for rank, option in enumerate(options):
            self._step()
            way = option.alternative
            count = len(option.matching) if way.count == ALL_DEVICES else way.count
            if not 0 < count <= room:
                continue
            # Admin access shares a device with other claims, but not with its own.
            rivals = (
                p for p in picks if p.claim == index or not (way.admin or p.alternative.admin)
            )
            used = {device for each in rivals for device in each.devices}
            free = [each for each in option.free if each not in used]
            for group in self._agreeing(index, way, siblings, free):
                for devices in self._combinations(group, count):
                    yield Pick(index, way, rank, devices)

    def _agreeing(
        self, index: int, way: Alternative, siblings: list[Pick], free: list[int]
    ) -> list[list[int]]:
        """The devices in groups, within each of which the claim's constraints hold."""
        matches = [each for each in self._claims[index].matches if each.covers(way.name)]
        if not matches:
            return [free]
        settled = []
        for match in matches:
            bound = (each for each in siblings if match.covers(each.alternative.name))
            first = next(bound, None)
            settled.append(first and self._attribute(first.devices[0], match.attribute))
        groups: dict[tuple[str | None, ...], list[int]] = {}
        for device in free:
            values = tuple(self._attribute(device, each.attribute) for each in matches)
            if all(own and must in (None, own) for own, must in zip(values, settled, strict=True)):
                groups.setdefault(values, []).append(device)
        return list(groups.values())

    def _combinations(self, devices: list[int], count: int) -> Iterator[tuple[int, ...]]:
        """In order, without those that only swap a device for one just like it."""
        if not count:
            yield ()
            return
        tried: set[object] = set()
        for at in range(len(devices) - count + 1):
            self._step()
            if tried and self._kind_of(devices[at]) in tried:
                continue
            rest = devices[at + 1 :]
            rest = [each for each in rest if self._kind_of(each) not in tried] if tried else rest
            for others in self._combinations(rest, count - 1):
                yield (devices[at], *others)
            tried.add(self._kind_of(devices[at]))

    def _kind_of(self, device: int) -> object:
        if device not in self._kinds:
            uses = tuple(device in o.free for _, options in self._requests for o in options)
            names = (match.attribute for claim in self._claims for match in claim.matches)
            self._kinds[device] = (uses, *(self._attribute(device, name) for name in names))
        return self._kinds[device]

    def _step(self) -> None:
        self.steps += 1
        if self.steps > MOST_STEPS:
            raise SearchTooLong


def _could_suffice(option: Option) -> bool:
    if option.alternative.count == ALL_DEVICES:
        return 0 < len(option.matching) == len(option.free)
    return len(option.free) >= option.alternative.count
