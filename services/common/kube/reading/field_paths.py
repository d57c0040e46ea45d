"""Paths to the fields of any object, such as `status.conditions[type=Ready].status`."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

from wakeline.events.errors import InputError
from wakeline.events.facts.watched import Value

FieldPath = tuple[str, ...]

MOST_VALUES = 200
_LONGEST_TEXT = 1024
_LONGEST_PATH = 512
_DEEPEST = 16
_WORD = r"[A-Za-z0-9_/-]+"
_STEP = re.compile(rf"""\.((?:{_WORD}|\\\.)++|\*)|\[(['"]?)([^]['",?@()\s]+)\2]""")
_PLAIN = re.compile(_WORD)
# These hold a copy, or an outline, of the whole object.
_COPIES = ("kubectl.kubernetes.io/last-applied-configuration", "managedFields")
_PRIVATE_IN_CONTAINERS = ("env", "command", "args")
_URI_CREDENTIALS = re.compile(r"(?<=://)[^/\s]*@")


def parse_path(text: str) -> FieldPath:
    dotted = text if text.startswith((".", "[")) else f".{text}"
    steps = list(_STEP.finditer(dotted[:_LONGEST_PATH]))
    if "".join(step[0] for step in steps) != dotted or len(steps) > _DEEPEST:
        raise InputError(
            f"{text[:80]!r} is not the path of a field. Write it as in spec.replicas, "
            "status.conditions[type=Ready].status or metadata.labels[app.kubernetes.io/name]."
        )
    path = tuple(step[3] or step[1].replace("\\.", ".") for step in steps)
    for depth, key in enumerate(path):
        if _is_private(path[:depth], key):
            raise InputError(f"{text} cannot be watched: {key} may hold secrets.")
    return path


def read_values(body: object, paths: Iterable[FieldPath]) -> tuple[dict[str, Value], str]:
    """The single values at or under these paths, each by its own path, and what was cut off."""
    values: dict[str, Value] = {}
    problem = ""
    for path in paths:
        for place, value in _leaves(body, path, ()):
            name = "".join(f".{k}" if _is_word(k) else f"[{k}]" for k in place).removeprefix(".")
            if len(name) > _LONGEST_PATH:
                problem = f"a path is longer than {_LONGEST_PATH} characters"
                continue
            if name not in values and len(values) == MOST_VALUES:
                return values, f"it has more than {MOST_VALUES} watched values"
            if isinstance(value, str):
                value = _URI_CREDENTIALS.sub("", value)
                if len(value) > _LONGEST_TEXT:
                    problem = f"a value is longer than {_LONGEST_TEXT:,} characters"
                    value = value[:_LONGEST_TEXT]
            values[name] = value
    return values, problem


def _leaves(value: Any, left: FieldPath, place: FieldPath) -> Iterator[tuple[FieldPath, Value]]:
    if not isinstance(value, dict | list):
        if value is not None and not left:
            yield place, value
    elif len(place) < _DEEPEST:
        for key, inner in _children(value, left[0] if left else "*"):
            if not _is_private(place, key):
                yield from _leaves(inner, left[1:], (*place, key))


def _children(value: dict[str, Any] | list[Any], step: str) -> Iterable[tuple[str, Any]]:
    if isinstance(value, dict):
        # Some kinds carry whole manifests.
        if value.get("kind") == "Secret":
            value = {k: each for k, each in value.items() if k not in ("data", "stringData")}
        return sorted(value.items()) if step == "*" else [(step, value.get(step))]
    key, equals, wanted = step.partition("=")
    if equals:
        found = (each for each in value if isinstance(each, dict) and str(each.get(key)) == wanted)
        return [(step, next(found, None))]
    return ((str(n), each) for n, each in enumerate(value) if step in ("*", str(n)))


def _is_word(key: str) -> bool:
    return _PLAIN.fullmatch(key) is not None and not key.isdigit()


def _is_private(place: FieldPath, key: str) -> bool:
    if key in _PRIVATE_IN_CONTAINERS:
        return any(each.lower().endswith(("container", "containers")) for each in place)
    return key in _COPIES
