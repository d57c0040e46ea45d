"""The YAML loader for manifests and the queue file, built on libyaml's events.

PyYAML's own builder recurses in C, expands aliases without bound, and forgets lines and how a
number was typed. This one does none of that.
"""

import math
from collections.abc import Iterator
from typing import Any

import yaml
from msgspec.structs import replace

from wakeline.services.common.formats.text import MAX_DEPTH, Malformed, too_deep
from wakeline.services.common.formats.yaml_values import Value, quoted

# Sizes are in characters. Each value counts for a few besides its text.
_MAX_ALIASED_SIZE = 8_000_000
_SIZE_OF_VALUE = 16

_Parser: Any = getattr(yaml, "CBaseLoader", yaml.BaseLoader)
_NULLS = frozenset({"", "~", "null", "Null", "NULL"})
_HINTS = (
    (b"\t", "Indent with spaces, not tabs"),
    ("\N{NO-BREAK SPACE}".encode(), "Replace the no-break spaces there with plain ones"),
    (b"```", "Remove the Markdown fence"),
    (b"{{", "If this is a template, render it first"),
)


def load_documents(
    data: bytes, max_size: float = math.inf, omit: str | None = None
) -> Iterator[Value]:
    """Every document that is not empty, without the entries named `omit`. Raises Malformed."""
    events = yaml.parse(data, Loader=_Parser)
    builder = _Builder(events, max_size, omit)
    try:
        for event in events:
            if isinstance(event, yaml.NodeEvent):
                document = builder.build(event, 0)
                if document.content is not None:
                    yield document
    except yaml.MarkedYAMLError as fault:
        line = fault.problem_mark.line + 1 if fault.problem_mark else 1
        cause = " ".join(filter(None, (fault.problem, fault.context)))
        nearby = b"\n".join(data.split(b"\n", line)[max(0, line - 2) : line])
        cause += next((f". {hint}" for mark, hint in _HINTS if mark in nearby), "")
        raise Malformed(line, f"it is not valid YAML: {cause}") from None
    except yaml.reader.ReaderError as fault:
        line = data.count(b"\n", 0, fault.position) + 1
        raise Malformed(line, f"it is not text: {fault.reason}") from None
    except UnicodeError:
        raise Malformed(1, "it is not text: a tag or an escape is no valid Unicode") from None


class _Builder:
    def __init__(self, events: Iterator[Any], max_size: float, omit: str | None) -> None:
        self._events = events
        self._max_size = max_size
        self._omit = omit
        # Each key, and its name in messages. A large dump has few, so they are kept once.
        self._keys: dict[str, tuple[str, str]] = {}
        self._anchors: dict[str, tuple[Value, int]] = {}
        self._size = self._aliased_size = 0

    def build(self, event: Any, depth: int) -> Value:
        """The value that starts with `event`, inside `depth` maps and lists."""
        line, size_before = event.start_mark.line + 1, self._size
        if type(event) is yaml.AliasEvent:
            return self._alias(event.anchor or "", line, depth)
        self._grow(_SIZE_OF_VALUE + len(getattr(event, "value", "")), line)
        if type(event) is yaml.ScalarEvent:
            is_plain = not event.style and not (event.tag or "").endswith(":str")
            text = None if is_plain and event.value in _NULLS else event.value
            block_line = line + 1 if event.style == "|" else 0
            value = Value(text, line, is_plain=is_plain, block_line=block_line)
        elif depth >= MAX_DEPTH:
            raise too_deep(line)
        elif type(event) is yaml.MappingStartEvent:
            value = Value(self._entries(depth + 1), line)
        else:
            value = Value([self.build(item, depth + 1) for item in self._until_end()], line)
        if event.anchor:
            self._anchors[event.anchor] = (value, self._size - size_before)
        return value

    def _until_end(self) -> Iterator[Any]:
        while not isinstance(event := next(self._events), yaml.CollectionEndEvent):
            yield event

    def _entries(self, depth: int) -> dict[str, Value]:
        own: dict[str, Value] = {}
        merged: dict[str, Value] = {}
        for event in self._until_end():
            key = self.build(event, depth)
            name = getattr(event, "value", key.content)
            if not isinstance(name, str):
                raise key.invalid("a key must be text. If this is a template, render it first")
            if name in own:
                hint = ". Is a `---` missing between two objects?" if depth == 1 else ""
                raise key.invalid(f"the key {quoted(name)} comes twice{hint}")
            value = self.build(next(self._events), depth)
            if name not in self._keys:
                self._keys[name] = name, name if name.isidentifier() else quoted(name)
            name, value.key = self._keys[name]
            value.line = key.line
            if name == "<<":
                for source in value.items() if isinstance(value.content, list) else [value]:
                    merged |= {k: v for k, v in source.entries().items() if k not in merged}
            elif name != self._omit:
                own[name] = value
        return merged | own if merged else own

    def _alias(self, anchor: str, line: int, depth: int) -> Value:
        if anchor not in self._anchors:
            raise Malformed(line, f"the alias {quoted(anchor)} names no anchor that ends before it")
        value, size = self._anchors[anchor]
        self._grow(size, line)
        self._aliased_size += size
        if self._aliased_size > _MAX_ALIASED_SIZE:
            cause = f"its aliases expand to more than {_MAX_ALIASED_SIZE:,} characters"
            raise Malformed(line, cause)
        if depth + _height(value) > MAX_DEPTH:
            raise too_deep(line)
        return replace(value, line=line, block_line=0)

    def _grow(self, size: int, line: int) -> None:
        self._size += size
        if self._size > self._max_size:
            cause = f"with its aliases expanded, it has more than {self._max_size:,} characters"
            raise Malformed(line, cause)


def _height(value: Value) -> int:
    if not isinstance(content := value.content, dict | list):
        return 0
    inner = content.values() if isinstance(content, dict) else content
    return 1 + max(map(_height, inner), default=0)
