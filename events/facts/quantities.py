"""Kubernetes quantities as exact integers, of any size."""

import functools
import re
from collections.abc import Mapping

from wakeline.events.facts.nodes import Amounts

Quantity = str | int | float

_QUANTITY = re.compile(
    r"\+?(?P<whole>[0-9]*)(?:\.(?P<fraction>[0-9]*))?"
    r"(?:(?P<suffix>[KMGTPE]i|[numkMGTPE])|[eE](?P<exponent>[+-]?[0-9]{1,10}))?"
)
_POWERS_OF_TEN = {"n": -9, "u": -6, "m": -3, "k": 3, "M": 6, "G": 9, "T": 12, "P": 15, "E": 18}
_POWERS_OF_TWO = {"Ki": 10, "Mi": 20, "Gi": 30, "Ti": 40, "Pi": 50, "Ei": 60}
_LONGEST = 1000
# Far above any hardware. It keeps `1e999999999` from taking all memory.
_MOST_THOUSANDTHS = 10**36
_DURATION_PART = r"([0-9]{1,9}(?:\.[0-9]{0,9})?)(ns|us|µs|ms|s|m|h|d)"
_UNIT_MS = {
    "ns": 1e-6,
    "us": 1e-3,
    "µs": 1e-3,
    "ms": 1,
    "s": 1e3,
    "m": 6e4,
    "h": 3.6e6,
    "d": 8.64e7,
}


@functools.lru_cache(maxsize=4096, typed=True)
def parse_thousandths(quantity: Quantity) -> int:
    """A quantity times 1,000, rounded up as the API server does. Raises ValueError."""
    text = str(quantity).strip()
    match = _QUANTITY.fullmatch(text) if len(text) <= _LONGEST else None
    if not match or not (match["whole"] or match["fraction"]):
        raise ValueError(f"{text[:60]!r} is not a quantity of zero or more, such as 500m or 2Gi")
    fraction, suffix = match["fraction"] or "", match["suffix"] or ""
    digits = int(match["whole"] + fraction) << _POWERS_OF_TWO.get(suffix, 0)
    power = 3 - len(fraction) + _POWERS_OF_TEN.get(suffix, 0) + int(match["exponent"] or 0)
    scale: int = 10 ** min(abs(power), 2 * _LONGEST)
    return min(digits * scale if power >= 0 else -(-digits // scale), _MOST_THOUSANDTHS)


def to_amount(resource: str, thousandths: int) -> int:
    return thousandths if resource == "cpu" else -(-thousandths // 1000)


def parse_amounts(quantities: Mapping[str, Quantity] | None) -> Amounts:
    return {
        resource: to_amount(resource, parse_thousandths(quantity))
        for resource, quantity in sorted((quantities or {}).items())
    }


def counts_bytes(resource: str) -> bool:
    return resource.endswith(("memory", "storage")) or resource.startswith("hugepages-")


def format_amount(resource: str, amount: int) -> str:
    """The shortest exact quantity, as kubectl would show it."""
    if resource == "cpu":
        return f"{amount}m" if amount % 1000 else str(amount // 1000)
    forms = [str(amount)]
    if counts_bytes(resource) and amount:
        units = {name: 1 << power for name, power in _POWERS_OF_TWO.items()}
        units |= {name: 10**power for name, power in _POWERS_OF_TEN.items() if power > 0}
        forms += [f"{amount // unit}{name}" for name, unit in units.items() if not amount % unit]
    return min(forms, key=len)


def parse_duration_ms(text: str) -> int | None:
    """A duration as Go writes it, or with days of 24 hours: 1h30m, 2d. None if it is not one."""
    if not re.fullmatch(f"(?:{_DURATION_PART}){{1,6}}", text):
        return None
    parts = re.findall(_DURATION_PART, text)
    return round(sum(float(number) * _UNIT_MS[unit] for number, unit in parts))


def parse_go_duration_ms(text: str) -> int | None:
    """For a value that a program in Go reads too, since Go has no days."""
    return None if "d" in text else parse_duration_ms(text)
