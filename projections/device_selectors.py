"""Evaluates a selector once for all devices that it cannot tell apart."""

import math
import re
from collections import Counter
from collections.abc import Callable, Hashable
from typing import Any

from wakeline.events.facts.devices import Device

_WORD = re.compile(r"\w+")
_DOMAIN = re.compile(r"""['"]([a-z0-9.-]+)['"]|\.\??([a-z0-9]+)\b""")
_LOOP = re.compile(r"\.\s*(all|exists|exists_one|existsOne|map|filter)\s*\(")
_ITEM = r"""(?:'[\w./:-]*'|"[\w./:-]*"|\d+)"""
_LOOP_OVER_LITERALS = re.compile(rf"(?<![^(,&|!?:])\[((?:{_ITEM},)*{_ITEM}),?\]{_LOOP.pattern}")
_TESTED_DOMAIN = re.compile(
    r"""['"]([a-z0-9.-]+)['"]\s*in\s+device\.(?:attributes|capacity)(?!\s*[.\[])"""
)
# An index that is not a plain literal, or a map to compare with, can reach any attribute.
_INDIRECT = re.compile(r"""\{|(?<!\bin)(?<=[\w)\]])\s*\[\??(?!\s*(['"])[\w./-]*\1\s*\])""")
# One run of a loop can take as long as hundreds of plain selectors.
_LOOP_COST = 200
_TURNS_PER_COST = 10
_CHARACTERS_PER_COST = 250
# The library bounds loops, but not the size of values. Only these can multiply that.
_VARIABLE = re.compile(r"\b(?:bind|map|optMap|optFlatMap)\s*\(\s*(\w+)")
_REPEATING = re.compile(r"""\b(?:replace|join|format)\s*\((\s*(?:(['"])[^'"\\]*\2\s*,?\s*)*\))?""")
_MOST_GROWTH = 4096


class Selector:
    """`problem` says why it does not compile. `cost` weighs one evaluation against a plain one."""

    def __init__(self, expression: str) -> None:
        from wakeline.projections import device_cel as cel

        self.expression, self.problem = expression, ""
        self.cost = (1 + len(expression) // _CHARACTERS_PER_COST) * _cost_of_loops(expression)
        self._words = None if _INDIRECT.search(expression) else set(_WORD.findall(expression))
        self._domains = {quoted or bare for quoted, bare in _DOMAIN.findall(expression)}
        self._tested = set(_TESTED_DOMAIN.findall(expression))
        self._reads_values = self._words is None or bool(self._words & {"attributes", "capacity"})
        self._cel = cel
        try:
            self._test = cel.compile_selector(expression)
        except ValueError as fault:
            self.problem = str(fault)
        if _growth(expression) > _MOST_GROWTH:
            self.problem = "it could build values that are too large"

    def view_of(self, driver: str, device: Device) -> Hashable:
        """What it can see of a device. The values that it never names, such as UUIDs, are blank."""
        if not self._reads_values:
            return (driver, (), ())
        return (driver, self._seen(device.attributes), self._seen(device.capacity))

    def answer(self, view: Any) -> bool | str:
        """Whether a device matches, or the error."""
        driver, attributes, capacity = view
        try:
            device = {
                "driver": driver,
                "attributes": self._by_domain(driver, attributes, self._cel.attribute),
                "capacity": self._by_domain(driver, capacity, self._cel.quantity),
                "allowMultipleAllocations": False,
            }
            return self._test(device)
        except ValueError as fault:
            return str(fault)

    def _seen(self, values: dict[str, str]) -> tuple[tuple[str, str], ...]:
        words = self._words
        return tuple(
            (name, value if words is None or name.rpartition("/")[2] in words else "")
            for name, value in values.items()
        )

    def _by_domain(
        self, driver: str, values: tuple[tuple[str, str], ...], read: Callable[[str], object]
    ) -> dict[str, dict[str, object]]:
        """In Kubernetes an unknown domain is an empty map, so each that it may name gets one.

        Yet it is not `in` the device, so one that is tested for is left out.
        """
        domains = (each for each in (driver, *self._domains) if each not in self._tested)
        found: dict[str, dict[str, object]] = {domain: {} for domain in domains}
        for name, value in values:
            domain, _, bare = name.rpartition("/")
            found.setdefault(domain or driver, {})[bare] = read(value) if value else ""
        return found


def _cost_of_loops(expression: str) -> int:
    """Only a loop over a list that is written out has a known length."""
    lists = [items for items, _ in _LOOP_OVER_LITERALS.findall("".join(expression.split()))]
    if len(lists) != len(_LOOP.findall(expression)):
        return _LOOP_COST
    return min(1 + math.prod(each.count(",") + 1 for each in lists) // _TURNS_PER_COST, _LOOP_COST)


def _growth(expression: str) -> int:
    """At most how many times larger than its inputs a value can become."""
    code = re.sub(r"//.*", "", expression) + "\n" + expression if "//" in expression else expression
    words, names = Counter(_WORD.findall(code)), Counter(_VARIABLE.findall(code))
    # A name that is bound several times has its uses spread over them, at worst evenly.
    uses = (math.ceil(words[name] / count - 1) ** count for name, count in names.items())
    repeats = (len(literals) or len(code) for literals, _ in _REPEATING.findall(code))
    return math.prod(max(each, 1) for each in (*uses, *repeats))
