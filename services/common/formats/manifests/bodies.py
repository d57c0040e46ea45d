"""From YAML or JSON to an object's body.

Where Kubernetes expects text, an unquoted `1.10` or `true` stays as it was typed.
"""

import re
from typing import Any

import msgspec

from wakeline.services.common.formats.text import MAX_DEPTH
from wakeline.services.common.formats.yaml_values import BOOLEANS, Value

OMITTED_KEY = "managedFields"

# Every scalar directly inside one of these maps or lists is text.
_HOLDS_TEXT = frozenset(
    {
        *("labels", "annotations", "nodeSelector", "matchLabels", "selector", "data"),
        *("requests", "limits", "capacity", "allocatable", "overhead", "podFixed"),
        *("minResources", "allocatedResources", "parameters", "rayStartParams"),
        *("values", "namespaces", "command", "args", "workersToDelete", "requirements"),
    }
)

_IS_TEXT = frozenset(
    {
        *("name", "generateName", "namespace", "uid", "resourceVersion", "key", "value", "status"),
        *("nodeName", "schedulerName", "priorityClassName", "runtimeClassName", "topologyKey"),
        *("claimName", "volumeName", "storageClassName", "serviceName", "groupName", "queue"),
        *("image", "hostname", "subdomain", "rayVersion", "memory", "query"),
    }
)

_BOOLEANS = {
    spell(word): value
    for word, value in BOOLEANS.items()
    for spell in (str.lower, str.title, str.upper)
}
_INTEGER = re.compile(r"[-+]?(?:0x[0-9a-fA-F]{1,15}|0o[0-7]{1,20}|[0-9][0-9_]{0,17})")
_OCTAL = re.compile(r"[-+]?0o?[0-7]+")
_FLOAT = re.compile(r"[-+]?(?:[0-9]{1,30}\.?[0-9]{0,30}|\.[0-9]{1,30})(?:[eE][-+]?[0-9]{1,2})?")


def to_body(value: Any, key: str = "", holder: str = "", depth: int = 0) -> Any:
    """Plain data from a YAML Value or decoded JSON, without nulls and the bulky `managedFields`.

    `key` is the value's own, and `holder` that of the map or list around it. Raises RecursionError.
    """
    content: Any = value.content if type(value) is Value else value
    if isinstance(content, (dict, list)):
        if depth >= MAX_DEPTH:
            raise RecursionError
        holder = key or holder
        if isinstance(content, list):
            return [to_body(item, "", holder, depth + 1) for item in content]
        body = {}
        for name, field in content.items():
            if name != OMITTED_KEY:
                field = field if type(field) is str else to_body(field, name, holder, depth + 1)
                if field is not None:
                    body[name] = field
        return body
    if content is None:
        return "" if holder in _HOLDS_TEXT else None
    # The `value` at the top of an object is a PriorityClass's number.
    is_priority = key == "value" and holder in ("", "items")
    if holder in _HOLDS_TEXT or (key in _IS_TEXT and not is_priority):
        return content if type(content) is str else msgspec.json.encode(content).decode()
    return _typed(content) if type(value) is Value and value.is_plain else content


def _typed(text: str) -> Any:
    """Read a plain scalar as kubectl does."""
    if text[0] not in "0123456789+-.":
        return _BOOLEANS.get(text, text)
    if _INTEGER.fullmatch(text):
        digits = text.replace("_", "")
        base = 16 if "x" in digits else 8 if _OCTAL.fullmatch(digits) else 10
        return int(digits, base)
    return float(text) if _FLOAT.fullmatch(text) else text
