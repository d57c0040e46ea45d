"""YAML values that remember their line, so that every fault and warning can name one.

They are built straight from libyaml's events, which bounds nesting and what aliases expand to.
"""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import yaml

MOST_VALUES = 100_000
MOST_CHARACTERS = 4_000_000
DEEPEST = 48

_Loader: Any = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
_NULLS = frozenset({"", "~", "null", "Null", "NULL"})
_FLAGS = dict.fromkeys(("true", "yes", "on"), True) | dict.fromkeys(("false", "no", "off"), False)


class Invalid(Exception):
    def __init__(self, line: int, cause: str) -> None:
        super().__init__(f"line {line}: {cause}")
        self.line = line
        self.cause = cause


def quoted(text: str) -> str:
    return repr(text if len(text) <= 80 else text[:77] + "...")


@dataclass(slots=True)
class Value:
    """`line` and `key` are those of its entry, if it is in a map. A missing value holds None."""

    content: "str | list[Value] | dict[str, Value] | None"
    line: int
    key: str = "the file"
    # The first line of a literal block's text.
    block_line: int = 0

    def invalid(self, cause: str) -> Invalid:
        return Invalid(self.line, cause)

    def __getitem__(self, key: str) -> "Value":
        return self.entries().get(key) or Value(None, self.line, key)

    def entries(self) -> "dict[str, Value]":
        if self.content is not None and not isinstance(self.content, dict):
            raise self.invalid(f"{self.key} must be a map of keys and values")
        return self.content or {}

    def only(self, keys: Collection[str]) -> "Value":
        for key, value in self.entries().items():
            if key not in keys:
                known = ", ".join(sorted(keys))
                raise value.invalid(f"the key {quoted(key)} is unknown here. Use one of: {known}")
        return self

    def items(self) -> "list[Value]":
        if self.content is not None and not isinstance(self.content, list):
            raise self.invalid(f"{self.key} must be a list")
        name = f"each of {self.key}"
        return [Value(item.content, item.line, name) for item in self.content or ()]

    def text(self) -> str:
        if self.content is not None and not isinstance(self.content, str):
            raise self.invalid(f"{self.key} must be text")
        return self.content or ""

    def flag(self, default: bool = False) -> bool:
        if self.content is not None and self.text().lower() not in _FLAGS:
            raise self.invalid(f"{self.key} is {quoted(self.text())}, and must be true or false")
        return _FLAGS.get(self.text().lower(), default)

    def whole(self) -> int:
        text = self.text() or "0"
        if not (text.isascii() and text.isdigit() and len(text) <= 18):
            raise self.invalid(f"{self.key} is {quoted(text)}, and must be a whole number")
        return int(text)


@dataclass(slots=True)
class _Open:
    """A map or list whose end has not come yet. A map's keys and values alternate."""

    is_map: bool
    line: int
    anchor: str | None
    before: tuple[int, int]
    parts: list[Value]


class _Builder:
    def __init__(self) -> None:
        self.documents: list[Value] = []
        self._open: list[_Open] = []
        self._anchors: dict[str, tuple[Value, int, int]] = {}
        self._values = self._characters = 0

    def take(self, event: Any) -> None:
        line, before = event.start_mark.line + 1, (self._values, self._characters)
        if isinstance(event, yaml.ScalarEvent):
            self._grow(line, 1, len(event.value))
            text = None if not event.style and event.value in _NULLS else event.value
            value = Value(text, line, block_line=line + 1 if event.style == "|" else 0)
            self._put(value, event.anchor, before)
        elif isinstance(event, yaml.CollectionStartEvent):
            if len(self._open) >= DEEPEST:
                raise Invalid(line, f"it is nested more than {DEEPEST} levels deep")
            self._grow(line, 1, 0)
            is_map = isinstance(event, yaml.MappingStartEvent)
            self._open.append(_Open(is_map, line, event.anchor, before, []))
        elif isinstance(event, yaml.CollectionEndEvent):
            done = self._open.pop()
            content = _paired(done.parts) if done.is_map else done.parts
            self._put(Value(content, done.line), done.anchor, done.before)
        elif isinstance(event, yaml.AliasEvent):
            if event.anchor not in self._anchors:
                raise Invalid(line, f"the alias {quoted(event.anchor or '')} names no anchor")
            value, values, characters = self._anchors[event.anchor]
            self._grow(line, values, characters)
            self._put(Value(value.content, line), None, before)

    def _grow(self, line: int, values: int, characters: int) -> None:
        self._values += values
        self._characters += characters
        if self._values > MOST_VALUES or self._characters > MOST_CHARACTERS:
            most = f"{MOST_VALUES:,} values or {MOST_CHARACTERS:,} characters"
            raise Invalid(line, f"with its aliases expanded, it has more than {most}")

    def _put(self, value: Value, anchor: str | None, before: tuple[int, int]) -> None:
        if anchor:
            self._anchors[anchor] = (value, self._values - before[0], self._characters - before[1])
        if self._open:
            self._open[-1].parts.append(value)
        elif value.content is not None:
            self.documents.append(value)


def _paired(parts: list[Value]) -> dict[str, Value]:
    own: dict[str, Value] = {}
    merged: dict[str, Value] = {}
    for key, value in zip(parts[::2], parts[1::2], strict=True):
        name = key.content
        if not isinstance(name, str):
            raise key.invalid("a key must be text. If this is a template, render it first")
        value.line, value.key = key.line, name if name.isidentifier() else quoted(name)
        if name == "<<":
            for source in value.items() if isinstance(value.content, list) else [value]:
                for each, inner in source.entries().items():
                    merged.setdefault(each, inner)
        elif own.setdefault(name, value) is not value:
            raise key.invalid(f"the key {quoted(name)} comes twice")
    return merged | own


def read_documents(data: bytes) -> list[Value]:
    """Every document that is not empty. Raises Invalid."""
    builder = _Builder()
    try:
        for event in yaml.parse(data, Loader=_Loader):
            builder.take(event)
    except yaml.MarkedYAMLError as fault:
        line = fault.problem_mark.line + 1 if fault.problem_mark else 1
        cause = " ".join(filter(None, (fault.problem, fault.context)))
        if any(b"\t" in text for text in data.splitlines()[line - 1 : line]):
            cause += ". Indent with spaces, not tabs"
        raise Invalid(line, f"it is not valid YAML: {cause}") from None
    except yaml.reader.ReaderError as fault:
        line = data.count(b"\n", 0, fault.position) + 1
        raise Invalid(line, f"it is not text: {fault.reason}") from None
    except UnicodeError:
        raise Invalid(1, "it is not text: a tag or an escape is no valid Unicode") from None
    return builder.documents
