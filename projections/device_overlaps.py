"""Which classes a device counts in, so that no quota can be passed through another class.

Only the classes that the queue file names are told apart, and only if another class could match
their devices. So most clusters evaluate no selector here.
"""

import functools
from collections import Counter
from collections.abc import Hashable, Iterable

from msgspec.structs import replace

from wakeline.events.facts.devices import (
    Alternative,
    ClaimSpec,
    Device,
    DeviceClass,
    DeviceSlice,
    GivenDevice,
    MostOf,
    class_of_resource,
    class_resource,
)
from wakeline.events.facts.nodes import Amounts
from wakeline.events.facts.queues import QueueFile
from wakeline.projections.device_pools import PoolKey
from wakeline.projections.device_selectors import Selector

Classes = tuple[str, ...]
# By pool and by a device's name, the classes that match it.
Members = dict[str, dict[str, Classes]]
_compiled = functools.lru_cache(256)(Selector)


def classes_under_quota(file: QueueFile | None) -> dict[str, bool]:
    """Those that the file names, each with whether any queue or user has a maximum of it."""
    found: dict[str, bool] = {}
    for queue in file.queues if file else ():
        both = (queue.settings, queue.template)
        for name in (name for each in both for name in each.guaranteed):
            found.setdefault(class_of_resource(name), False)
        for most in (*(each.max for each in both), *(each.max for each in queue.limits)):
            found |= dict.fromkeys(map(class_of_resource, most), True)
    found.pop("", None)
    return found


def matches(selectors: Iterable[str], driver: str, device: Device) -> bool:
    """An error counts as no match."""
    return all(_passes(each, _compiled(each).view_of(driver, device)) for each in selectors)


@functools.lru_cache(4096)
def _passes(expression: str, view: Hashable) -> bool:
    selector = _compiled(expression)
    return not selector.problem and selector.answer(view) is True


class Overlaps:
    """It keeps `members` up to date, which its owner saves, since they are slow to work out."""

    def __init__(self, members: Members, under_quota: dict[str, bool]) -> None:
        self._members, self._under_quota = members, under_quota
        self._classes: dict[str, DeviceClass] = {}
        # How many pools have each combination of classes.
        self._kinds: Counter[Classes] = Counter()

    def follow_classes(self, classes: Iterable[DeviceClass]) -> bool:
        """Whether all pools must be read again."""
        sound = [each for each in classes if not each.problem] if self._under_quota else []
        named = [each for each in sound if each.name in self._under_quota]
        pairs = ((one, other) for one in named for other in sound if _may_overlap(one, other))
        before, self._classes = self._classes, {each.name: each for pair in pairs for each in pair}
        return before != self._classes

    def restore(self) -> None:
        self._kinds.update(kind for pool in self._members.values() for kind in {*pool.values()})

    def kinds(self) -> set[Classes]:
        return set(self._kinds)

    def read_pool(self, key: PoolKey, slices: list[DeviceSlice]) -> list[str]:
        """Returns the names of the devices whose classes have changed."""
        driver, id = key[0], " ".join(key)
        own = [c for _, c in sorted(self._classes.items()) if c.driver() in ("", driver)]
        before, after = self._members.pop(id, {}), dict[str, Classes]()
        if len(own) > 1:
            # It is never evaluated. It sees all that any of the classes does.
            reader = _compiled("\n&& ".join(text for each in own for text in each.selectors))
            kinds: dict[Hashable, Classes] = {}
            for device in (device for each in slices for device in each.devices):
                if (view := reader.view_of(driver, device)) not in kinds:
                    kinds[view] = tuple(c.name for c in own if matches(c.selectors, driver, device))
                after[device.name] = kinds[view]
            self._members[id] = after
        self._kinds -= Counter({*before.values()})
        self._kinds.update({*after.values()})
        return [name for name in before | after if before.get(name) != after.get(name)]

    def also_counted(self, way: Alternative, given: GivenDevice | None) -> Classes:
        """The classes under quota that match a device, or else that `way` could get devices of."""
        if not self._members:
            return ()
        if given:
            kind = self._members.get(f"{given.driver} {given.pool}", {}).get(given.device, ())
            return tuple(name for name in kind if name in self._under_quota)
        barred = {name for name in self._classes if self._outside(name) in way.selectors}
        kinds = [each for each in self._kinds if way.device_class in each]
        kinds = [each for each in kinds if barred.isdisjoint(each)]
        # What it only might get must not put it beyond a guarantee, unless a maximum needs that.
        return tuple(
            name
            for name, has_max in sorted(self._under_quota.items())
            if kinds and (any if has_max else all)(name in each for each in kinds)
        )

    def capped(self, spec: ClaimSpec, caps: Amounts, most: MostOf) -> ClaimSpec:
        """Each request is left with the ways that take no more of a class than its cap.

        One that has none keeps those that take the least.
        """
        wanted = spec.wanted
        for resource, cap in caps.items():
            wanted = tuple(self._capped(ways, resource, cap, most) for ways in wanted)
        return replace(spec, wanted=wanted)

    def taken_by(self, way: Alternative, resource: str, most: MostOf) -> int:
        classes = (way.device_class, *self.also_counted(way, None))
        return way.most(most) if not way.admin and resource in map(class_resource, classes) else 0

    def _capped(
        self, ways: tuple[Alternative, ...], resource: str, cap: int, most: MostOf
    ) -> tuple[Alternative, ...]:
        name, left = class_of_resource(resource), []
        for way in ways:
            has_others = any(way.device_class in each and name not in each for each in self._kinds)
            if has_others and self.taken_by(way, resource, most) > cap:
                left.append(replace(way, selectors=(self._outside(name), *way.selectors)))
            else:
                left.append(way)
        taken = [self.taken_by(way, resource, most) for way in left]
        cap = max(cap, min(taken, default=0))
        return tuple(way for way, count in zip(left, taken, strict=True) if count <= cap)

    def _outside(self, name: str) -> str:
        """A selector for the devices that this class does not match."""
        # A selector may end in a comment.
        tests = [f"({each}\n)" for each in self._classes[name].selectors]
        return f"!({' && '.join(tests) or 'true'})"


def _may_overlap(one: DeviceClass, other: DeviceClass) -> bool:
    return one is not other and len({one.driver(), other.driver()} - {""}) < 2
