"""YAML, built straight from libyaml's events.

PyYAML's own builder recurses in C, expands aliases without bound, and forgets how a number was
typed. This one does none of that.
"""

import re
from collections.abc import Iterator, Sequence
from typing import Any

import yaml

from wakeline.services.common.formats.manifests.text_fields import (
    HOLDS_TEXT,
    MAX_DEPTH,
    Malformed,
    is_text,
    too_deep,
)

# What aliases may add to one file, in characters. Each value counts for a few besides its text.
MAX_ALIASED_SIZE = 8_000_000
_SIZE_OF_VALUE = 16

_Loader: Any = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
_NULLS = frozenset({"", "~", "null", "Null", "NULL"})
_BOOLEANS = {
    spell(word): value
    for words, value in ((("true", "yes", "on"), True), (("false", "no", "off"), False))
    for word in words
    for spell in (str.lower, str.title, str.upper)
}
_HINTS = (
    (b"\t", "Indent with spaces, not tabs"),
    ("\N{NO-BREAK SPACE}".encode(), "Replace the no-break spaces there with plain ones"),
    (b"```", "Remove the Markdown fence"),
    (b"{{", "If this is a template, render it first"),
)
_INTEGER = re.compile(r"[-+]?(?:0x[0-9a-fA-F]{1,15}|0o[0-7]{1,20}|[0-9][0-9_]{0,17})")
_OCTAL = re.compile(r"[-+]?0[0-7]+")
_FLOAT = re.compile(r"[-+]?(?:[0-9]{1,30}\.?[0-9]{0,30}|\.[0-9]{1,30})(?:[eE][-+]?[0-9]{1,2})?")


class _Open:
    """A map or list whose end has not come yet."""

    __slots__ = ("anchor", "holder", "key", "keys", "line", "size_before", "value")

    def __init__(self, value: Any, holder: str | None, event: Any, size_before: int) -> None:
        self.value = value
        self.holder = holder
        self.anchor: str | None = event.anchor
        self.line: int = event.start_mark.line + 1
        self.size_before = size_before
        self.key: str | None = None
        self.keys: set[str] = set()


class _Builder:
    def __init__(self) -> None:
        self.document: Any = None
        self.line = 1
        # The first line of the maps near the top of the document, by the map's identity.
        self.lines: dict[int, int] = {}
        self._open: list[_Open] = []
        self._anchors: dict[str, tuple[Any, int]] = {}
        self._size = 0
        self._aliased_size = 0

    def scalar(self, event: Any) -> None:
        size = len(event.value) + _SIZE_OF_VALUE
        self._size += size
        if event.anchor:
            self._anchors[event.anchor] = (event, size)
        text, inside = event.value, self._open[-1] if self._open else None
        if inside is None:
            self.document = None if text in _NULLS else text
        elif type(inside.value) is dict and inside.key is None:
            if text in inside.keys and text != "<<":
                cause = f"the key {text!r} comes twice. Is a `---` missing between two objects?"
                raise Malformed(event.start_mark.line + 1, cause)
            inside.keys.add(text)
            inside.key = text
        elif event.style or (event.tag or "").endswith(":str"):
            self._put(text)
        elif inside.holder in HOLDS_TEXT:
            self._put("" if text in _NULLS else text)
        elif text in _NULLS:
            self._put(None)
        else:
            self._put(text if is_text(inside.key or "", inside.holder) else _typed(text))

    def start(self, event: Any, value: Any) -> None:
        holder = None
        if len(self._open) >= MAX_DEPTH:
            raise too_deep(event.start_mark.line + 1)
        if self._open:
            inside = self._open[-1]
            self._refuse_as_key(event)
            holder = inside.holder if inside.key in (None, "<<") else inside.key
        else:
            self.line = event.start_mark.line + 1
        self._open.append(_Open(value, holder, event, self._size))
        self._size += _SIZE_OF_VALUE

    def end(self) -> None:
        done = self._open.pop()
        if done.anchor:
            self._anchors[done.anchor] = (done.value, self._size - done.size_before)
        if done.holder in (None, "items"):
            self.lines[id(done.value)] = done.line
        if self._open:
            self._put(done.value, done.line)
        else:
            self.document = done.value

    def alias(self, event: Any) -> None:
        line = event.start_mark.line + 1
        if event.anchor not in self._anchors or not self._open:
            raise Malformed(line, f"the alias *{event.anchor} names no anchor that ends before it")
        value, size = self._anchors[event.anchor]
        self._aliased_size += size
        if self._aliased_size > MAX_ALIASED_SIZE:
            cause = f"its aliases expand to more than {MAX_ALIASED_SIZE:,} characters"
            raise Malformed(line, cause)
        if isinstance(value, yaml.ScalarEvent):
            self.scalar(value)
        else:
            self._refuse_as_key(event)
            self._size += size
            self._put(_copied(value, len(self._open), line), line)

    def _refuse_as_key(self, event: Any) -> None:
        if type(self._open[-1].value) is dict and self._open[-1].key is None:
            cause = "a key must be text. If this is a template, render it first"
            raise Malformed(event.start_mark.line + 1, cause)

    def _put(self, value: Any, line: int = 0) -> None:
        inside = self._open[-1]
        key, inside.key = inside.key, None
        if key is None:
            inside.value.append(value)
        elif key == "<<":
            for merged in value if isinstance(value, list) else [value]:
                if not isinstance(merged, dict):
                    raise Malformed(line or inside.line, "`<<` can merge only maps")
                inside.value.update({k: v for k, v in merged.items() if k not in inside.value})
        elif value is None or key == "managedFields":
            inside.value.pop(key, None)
        else:
            inside.value[key] = value


def yaml_documents(data: bytes) -> Iterator[tuple[Any, int, dict[int, int]]]:
    """Each document with its first line, and the lines of its items by their identity."""
    builder = _Builder()
    try:
        for event in _events(data):
            kind = type(event)
            if kind is yaml.ScalarEvent:
                builder.scalar(event)
            elif kind is yaml.MappingStartEvent:
                builder.start(event, {})
            elif kind is yaml.SequenceStartEvent:
                builder.start(event, [])
            elif kind is yaml.MappingEndEvent or kind is yaml.SequenceEndEvent:
                builder.end()
            elif kind is yaml.AliasEvent:
                builder.alias(event)
            elif kind is yaml.DocumentStartEvent:
                builder.line, builder.lines = event.end_mark.line + 1, {}
            elif kind is yaml.DocumentEndEvent and builder.document is not None:
                yield builder.document, builder.line, builder.lines
    except yaml.MarkedYAMLError as fault:
        line = fault.problem_mark.line + 1 if fault.problem_mark else 1
        cause = " ".join(filter(None, (fault.problem, fault.context)))
        nearby = b"\n".join(data.split(b"\n", line)[max(0, line - 2) : line])
        cause += next((f". {hint}" for mark, hint in _HINTS if mark in nearby), "")
        raise Malformed(line, f"it is not valid YAML: {cause}") from None
    except yaml.reader.ReaderError as fault:
        line = data.count(b"\n", 0, fault.position) + 1
        raise Malformed(line, f"it is not text: {fault.reason}") from None


def line_of_field(data: bytes, first_line: int, path: Sequence[str | int]) -> int:
    """The line of a field of the map that starts at `first_line`, or of its nearest ancestor."""
    # For each open map or list: its current key or index. None awaits a key.
    places: list[str | int | None] = []
    base, matched, line = -1, 0, first_line
    try:
        for event in _events(data):
            if isinstance(event, yaml.CollectionEndEvent):
                places.pop()
                if len(places) == base:
                    break
            if not isinstance(event, yaml.NodeEvent | yaml.CollectionEndEvent):
                continue
            mark: Any = event.start_mark
            is_key = isinstance(event, yaml.ScalarEvent) and places[-1:] == [None]
            if is_key:
                places[-1] = getattr(event, "value", "")
            if base >= 0 and matched < len(path) and places[base:] == list(path[: matched + 1]):
                matched, line = matched + 1, mark.line + 1
            if isinstance(event, yaml.CollectionStartEvent):
                is_map = isinstance(event, yaml.MappingStartEvent)
                if base < 0 and is_map and mark.line + 1 >= first_line:
                    base = len(places)
                places.append(None if is_map else 0)
            elif places and not is_key:
                places[-1] = places[-1] + 1 if isinstance(places[-1], int) else None
    except yaml.YAMLError:
        pass  # Some JSON is not YAML. The line found so far is still a true one.
    return line


def _events(data: bytes) -> Iterator[Any]:
    events: Iterator[Any] = yaml.parse(data, Loader=_Loader)
    return events


def _typed(text: str) -> Any:
    """Read a plain scalar as kubectl does."""
    if text[0] not in "0123456789+-.":
        return _BOOLEANS.get(text, text)
    if _INTEGER.fullmatch(text):
        digits = text.replace("_", "")
        return int(digits, 8 if _OCTAL.fullmatch(digits) else 0 if digits.islower() else 10)
    return float(text) if _FLOAT.fullmatch(text) else text


def _copied(value: Any, depth: int, line: int) -> Any:
    if depth > MAX_DEPTH:
        raise too_deep(line)
    if type(value) is dict:
        return {key: _copied(inner, depth + 1, line) for key, inner in value.items()}
    if type(value) is list:
        return [_copied(inner, depth + 1, line) for inner in value]
    return value
