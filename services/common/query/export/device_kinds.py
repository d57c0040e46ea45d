"""Keeps which devices each selector matches, since a selector's own text cannot be renamed.

Devices that all selectors answer alike are of one kind. A redacted device has its kind's number as
an attribute, and a redacted selector lists the numbers that it matched.
"""

import functools
from collections.abc import Callable

from msgspec.structs import replace

from wakeline.events.base import Event
from wakeline.events.facts.devices import Device, DeviceClass, DeviceSlice
from wakeline.events.types.devices import (
    DeviceClaimObserved,
    DeviceClassObserved,
    DeviceSliceObserved,
    DeviceTaintRuleObserved,
)
from wakeline.projections.device_overlaps import matches

_DOMAIN, _ATTRIBUTE = "wakeline.dev", "kind"
# Each is tried on every device. Those of classes come first, and the rest match nothing.
_MOST_SELECTORS = 100
_Key = tuple[str, tuple[tuple[str, str], ...], tuple[tuple[str, str], ...]]


class DeviceKinds:
    """Show `survey` every event before you ask anything."""

    def __init__(self, rename: Callable[[str], str]) -> None:
        self._rename = rename
        self._of_classes: dict[str, None] = {}
        self._others: dict[str, None] = {}
        self._devices: dict[_Key, Device] = {}

    def survey(self, event: Event) -> None:
        if isinstance(event, DeviceClassObserved):
            self._of_classes |= dict.fromkeys(event.device_class.selectors)
        elif isinstance(event, DeviceTaintRuleObserved):
            self._of_classes |= dict.fromkeys(event.rule.selectors)
        elif isinstance(event, DeviceClaimObserved) and len(self._others) < _MOST_SELECTORS:
            ways = (way for each in event.claim.spec.wanted for way in each)
            self._others |= dict.fromkeys(text for way in ways for text in way.selectors)
        elif isinstance(event, DeviceSliceObserved):
            self._devices |= {_key(event.slice.driver, each): each for each in event.slice.devices}

    def marked(self, offer: DeviceSlice, redacted: tuple[Device, ...]) -> tuple[Device, ...]:
        """The slice's redacted devices, each with its kind."""
        numbers = (self._sorted[0].get(_key(offer.driver, each), -1) for each in offer.devices)
        return tuple(
            replace(each, attributes=each.attributes | {f"{_DOMAIN}/{_ATTRIBUTE}": f"int:{number}"})
            for each, number in zip(redacted, numbers, strict=True)
        )

    def selector(self, text: str) -> str:
        numbers = [n for n, passed in enumerate(self._sorted[1]) if text in passed]
        test = f"device.attributes['{_DOMAIN}'].{_ATTRIBUTE} in {numbers}" if numbers else "false"
        # The fold reads a class's driver from its selector.
        driver = DeviceClass("", "", selectors=(text,)).driver()
        return f"device.driver == '{self._rename(driver)}' && {test}" if driver else test

    @functools.cached_property
    def _sorted(self) -> tuple[dict[_Key, int], list[frozenset[str]]]:
        """Each device's kind, and the selectors that each kind passes."""
        texts = list(self._of_classes | self._others)[:_MOST_SELECTORS]
        kinds: dict[frozenset[str], int] = {}
        numbers = {}
        for key, device in self._devices.items():
            passed = frozenset(text for text in texts if matches([text], key[0], device))
            numbers[key] = kinds.setdefault(passed, len(kinds))
        return numbers, list(kinds)


def _key(driver: str, device: Device) -> _Key:
    return driver, tuple(device.attributes.items()), tuple(device.capacity.items())
