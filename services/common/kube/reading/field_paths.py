"""Paths to the fields of any object, such as `status.conditions[type=Ready].status`."""

import re
from collections.abc import Iterable, Iterator
from typing import Any

from wakeline.events.errors import InputError
from wakeline.events.facts.watched import Value, value_text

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
# Operators put containers under keys of their own, so these count wherever they are. They are
# matched against a key's last words, as in `extraArgs` and `envVars`.
_WORD_START = re.compile(r"(?<=[a-z0-9])(?=[A-Z])|[-./]")
_ENVIRONMENT = re.compile(r"(^|_)env(s|ironment)?(_?(vars?|variables|from|yaml))?$")
_COMMAND = re.compile(r"(^|_)(commands?|cmd|args|arguments|entrypoint|script|java_options)$")
# Spark's settings, Ray's flags, a probe's headers and Argo's patch hold the same in other shapes.
_SAME_IN_OTHER_SHAPES = re.compile(r"spark\..*Env\.|(rayStartParams|httpHeaders|podSpecPatch)$")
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
        # All that a path shows of a value is whether something lies under it.
        if _is_private(path[:depth], key, {} if path[depth + 1 :] else ""):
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
            if not _is_private(place, key, inner, "image" in value):
                yield from _leaves(inner, left[1:], (*place, key))


def _children(value: dict[str, Any] | list[Any], step: str) -> Iterable[tuple[str, Any]]:
    if isinstance(value, dict):
        # Some kinds carry whole manifests.
        if value.get("kind") == "Secret":
            value = {k: each for k, each in value.items() if k not in ("data", "stringData")}
        return sorted(value.items()) if step == "*" else [(step, value.get(step))]
    key, equals, wanted = step.partition("=")
    if equals:
        items = (each for each in value if isinstance(each, dict) and key in each)
        found = (each for each in items if value_text(each[key]) == wanted)
        return [(step, next(found, None))]
    return ((str(n), each) for n, each in enumerate(value) if step in ("*", str(n)))


def _is_word(key: str) -> bool:
    return _PLAIN.fullmatch(key) is not None and not key.isdigit()


def _is_private(place: FieldPath, key: str, value: object, beside_image: bool = False) -> bool:
    if key in _COPIES or _SAME_IN_OTHER_SHAPES.match(key):
        return True
    if not isinstance(value, str | list | dict) or place[-1:] == ("labels",):
        return False
    words = _WORD_START.sub("_", key).lower()
    if _ENVIRONMENT.search(words):
        # One word, as in `env: prod`, only names an environment.
        is_name = isinstance(value, str) and (not value or _PLAIN.fullmatch(value))
        in_container = any(each.lower().endswith(("container", "containers")) for each in place)
        return not is_name or (key == "env" and (beside_image or in_container))
    if key == "script" and isinstance(value, dict):
        # Argo's is a container, whose `source` is the script.
        return False
    return _COMMAND.search(words) is not None or (place[-1:], key) == (("script",), "source")
