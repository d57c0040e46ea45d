"""Objects, and changes to them, as lines of text."""

from collections.abc import Iterator, Sequence
from typing import Any

import msgspec

from wakeline.events.facts.nodes import Taint
from wakeline.events.facts.quantities import format_amount
from wakeline.events.words import taint_text, with_detail
from wakeline.services.common.query.diff import Change, FieldChange
from wakeline.services.common.runtime.terminal import say

_SIGNS = {"added": "+", "removed": "-", "changed": "~"}
_IN_JSON_ONLY = ("wait.nodes", "used_by_user")
_AMOUNTS = ("allocatable", "used", "requests")


def print_changes(changes: Sequence[Change]) -> None:
    for change in changes:
        details = "; ".join(_told(change.fields)) or _in_brief(change)
        say(with_detail(f"{_SIGNS[change.change]} {change.thing}", details))


def print_fields(fields: dict[str, Any], parent: str = "", indent: str = "") -> None:
    """Much as YAML, without what is empty."""
    for key, value in fields.items():
        if isinstance(value, dict) and value:
            say(f"{indent}{key}:")
            print_fields(value, key, indent + "  ")
        elif isinstance(value, list | tuple) and value:
            say(f"{indent}{key}:")
            for each in value:
                say(f"{indent}- {_shown('', each)}")
        elif value not in (None, "", {}, [], ()):
            say(f"{indent}{key}: {_shown(f'{parent}.{key}', value)}")


def _told(fields: list[FieldChange]) -> Iterator[str]:
    by_name = {each.field: each for each in fields}
    for each in fields:
        # These only repeat what other fields say.
        twin = by_name.get("node") if each.field == "placed_on" else None
        if (twin and twin.after == each.after) or each.field.startswith(_IN_JSON_ONLY):
            continue
        yield f"{each.field} {_shown(each.field, each.before)} -> {_shown(each.field, each.after)}"


def _in_brief(change: Change) -> str:
    fields = change.object
    if change.thing.kind != "pod":
        return ""
    was = "was " if change.change == "removed" else ""
    if fields["placed_on"]:
        return f"{was}{fields['phase']} on {fields['placed_on']}"
    return f"{was}waiting" + (f": {fields['wait']['message']}" if fields["wait"] else "")


def _shown(path: str, value: Any) -> str:
    parent, _, resource = path.partition(".")
    if parent in _AMOUNTS and resource and isinstance(value, int | None):
        return format_amount(resource, value or 0)
    if path == "wait" and value:
        return str(value["code"])
    if path == "taints":
        return ", ".join(taint_text(Taint(**each)) for each in value or ()) or "none"
    if value in (None, ""):
        return "none"
    return value if isinstance(value, str) else msgspec.json.encode(value).decode()
