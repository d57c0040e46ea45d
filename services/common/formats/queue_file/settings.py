"""Resources and properties, which both queues and child templates have."""

import re
from collections.abc import Callable

from msgspec.structs import replace

from wakeline.events.facts.nodes import Amounts
from wakeline.events.facts.quantities import (
    counts_bytes,
    format_amount,
    parse_go_duration_ms,
    parse_thousandths,
    to_amount,
)
from wakeline.events.facts.queues import Settings
from wakeline.services.common.formats.yaml_values import Value, quoted

Warn = Callable[[Value, str], None]

_RESOURCE = re.compile(r"[A-Za-z0-9][A-Za-z0-9._/-]{0,316}")
_LARGEST_AMOUNT = 2**63 - 1
_FEWEST_LIKELY_BYTES = 1 << 20
# For each property with a fixed choice of values: its field, and what each value means.
_CHOICES: dict[str, tuple[str, dict[str, object]]] = {
    "application.sort.policy": ("fair", {"fifo": False, "fair": True}),
    "application.sort.priority": ("priority_first", {"enabled": True, "disabled": False}),
    "priority.policy": ("priority_fence", {"default": False, "fence": True}),
    "preemption.priority": ("respects_priority", {"ignore": False, "respect": True}),
    "preemption.policy": ("preemption", {name: name for name in ("default", "fence", "disabled")}),
}


def read_resource_name(name: str, value: Value) -> str:
    if not _RESOURCE.fullmatch(name):
        raise value.invalid(f"{quoted(name)} is no valid name for a resource")
    return "cpu" if name == "vcore" else name


def read_amounts(value: Value, warn: Warn) -> Amounts:
    amounts: Amounts = {}
    for name, quantity in value.entries().items():
        resource = read_resource_name(name, quantity)
        if resource in amounts:
            raise quantity.invalid("vcore and cpu are the same resource. Keep only vcore")
        try:
            thousandths = parse_thousandths(quantity.text())
        except ValueError as fault:
            raise quantity.invalid(f"{name}: {fault}") from None
        amounts[resource] = to_amount(resource, thousandths)
        if amounts[resource] > _LARGEST_AMOUNT:
            raise quantity.invalid(f"{name}: {quoted(quantity.text())} does not fit in 64 bits")
        if counts_bytes(resource) and 0 < amounts[resource] < _FEWEST_LIKELY_BYTES:
            text = quoted(quantity.text())
            warn(quantity, f"{name}: {text} is less than 1Mi. Give a unit, as in 512Mi or 64Gi")
        elif thousandths % 1000 and resource != "cpu" and not counts_bytes(resource):
            rounded = f"{quoted(quantity.text())} counts as {amounts[resource]}"
            warn(quantity, f"{name} comes only in whole numbers, so {rounded}")
    return dict(sorted(amounts.items()))


def require_within(amounts: Amounts, most: Amounts, at: Value, what: str, limit: str) -> None:
    for name, amount in amounts.items():
        if amount > most.get(name, amount):
            figures = f"{format_amount(name, amount)} against {format_amount(name, most[name])}"
            raise at.invalid(f"{what} is more {name} than {limit}: {figures}")


def inherited(parent: Settings) -> Settings:
    """Offsets and fences are a queue's own, and its resources bind its children anyway."""
    return Settings(
        fair=parent.fair,
        priority_first=parent.priority_first,
        preemption="disabled" if parent.preemption == "disabled" else "default",
        preemption_delay_ms=parent.preemption_delay_ms,
        respects_priority=parent.respects_priority,
    )


def read_settings(value: Value, base: Settings, owner: str, warn: Warn) -> Settings:
    resources = value["resources"].only(("guaranteed", "max"))
    guaranteed, most = (read_amounts(resources[key], warn) for key in ("guaranteed", "max"))
    require_within(guaranteed, most, resources["guaranteed"], f"{owner}'s guarantee", "its max")
    settings = replace(
        base,
        guaranteed={name: amount for name, amount in guaranteed.items() if amount},
        max=most,
        max_applications=value["maxapplications"].whole(),
    )
    for key, entry in value["properties"].entries().items():
        try:
            settings = replace(settings, **_property(key, entry.text().strip()))
        except ValueError as fault:
            warn(entry, f"the property {quoted(key)} of {owner} is not enforced{fault}")
    return settings


def _property(key: str, text: str) -> dict[str, object]:
    """Raises ValueError with the end of a warning, since YuniKorn accepts any property."""
    if key in _CHOICES:
        field, meanings = _CHOICES[key]
        if text.lower() in meanings:
            return {field: meanings[text.lower()]}
        expected = " or ".join(meanings)
    elif key == "priority.offset":
        if re.fullmatch(r"[-+]?[0-9]{1,10}", text) and -(2**31) <= int(text) < 2**31:
            return {"priority_offset": int(text)}
        expected = "a 32-bit integer"
    elif key == "preemption.delay":
        if (delay_ms := parse_go_duration_ms(text)) is not None:
            return {"preemption_delay_ms": delay_ms}
        expected = "a duration such as 30s"
    else:
        raise ValueError("")
    raise ValueError(f": {quoted(text)} is not {expected}")
