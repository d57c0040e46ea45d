"""JSON manifests. A large list is decoded one item at a time, and each item keeps its line."""

import json
import re
from collections.abc import Iterator
from typing import Any

import msgspec
import orjson
from msgspec import Raw, Struct

from wakeline.services.common.formats.manifests.text_fields import (
    HOLDS_TEXT,
    MAX_DEPTH,
    Malformed,
    is_text,
    too_deep,
)

_SPACE = re.compile(r"\s*")


class _Envelope(Struct, rename="camel"):
    kind: str = ""
    api_version: str = ""
    items: list[Raw] | None = None


class JsonPart(Struct, frozen=True):
    """The text of one value, with the kind and version that its list gives it."""

    text: bytes | Raw
    line: int
    kind: str = ""
    api_version: str = ""

    def decode(self) -> Any:
        try:
            value = orjson.loads(memoryview(self.text))
        except orjson.JSONDecodeError as fault:
            if "recursion" in fault.msg or "depth" in fault.msg:
                raise too_deep(self.line) from None
            cause = f"it is not valid JSON: {fault.msg}"
            raise Malformed(self.line + fault.lineno - 1, cause) from None
        if type(value) is dict:
            _tidy_map(value, None, 1, self.line)
        elif type(value) is list:
            _tidy_list(value, None, 1, self.line)
        return value


def json_parts(data: bytes) -> list[JsonPart]:
    """The items of a list, or else the values in the text, of which there may be many."""
    try:
        whole = msgspec.json.decode(data, type=_Envelope | list[Raw])
    except RecursionError:
        raise too_deep(1) from None
    except msgspec.DecodeError:
        return list(_values(data.decode()))
    if isinstance(whole, list):
        return list(_items(data, whole, "", ""))
    if whole.items is not None and whole.kind.endswith("List"):
        return list(_items(data, whole.items, whole.kind.removesuffix("List"), whole.api_version))
    blank = data[: data.index(b"{")]
    return [JsonPart(data[len(blank) :], 1 + blank.count(b"\n"))]


def _items(data: bytes, items: list[Raw], kind: str, api_version: str) -> Iterator[JsonPart]:
    line, counted, end = 1, 0, data.find(b"[")
    for item in items:
        start = data.find(memoryview(item)[:256], end)
        line += data.count(b"\n", counted, start)
        counted, end = start, start + len(item)
        yield JsonPart(item, line, kind, api_version)


def _values(text: str) -> Iterator[JsonPart]:
    # Only the extent of each value is wanted here, so nothing is kept.
    decoder = json.JSONDecoder(object_pairs_hook=len, parse_int=len, parse_float=len)
    line, counted, end = 1, 0, 0
    while (space := _SPACE.match(text, end)) and (start := space.end()) < len(text):
        line += text.count("\n", counted, start)
        try:
            counted, end = start, decoder.raw_decode(text, start)[1]
        except RecursionError:
            raise too_deep(line) from None
        except json.JSONDecodeError as fault:
            cause = fault.msg[0].lower() + fault.msg[1:].removesuffix(" at")
            raise Malformed(fault.lineno, f"it is not valid JSON: {cause}") from None
        yield JsonPart(text[start:end].encode(), line)


def _tidy_map(found: dict[str, Any], holder: str | None, depth: int, line: int) -> None:
    """Drop nulls and the bulky `managedFields`, and make text where it is expected."""
    if depth > MAX_DEPTH:
        raise too_deep(line)
    nulls: tuple[str, ...] = ()
    for key, value in found.items():
        kind = type(value)
        if kind is str:
            continue
        if kind is dict:
            _tidy_map(value, key, depth + 1, line)
        elif key == "managedFields":
            nulls += (key,)
        elif kind is list:
            _tidy_list(value, key, depth + 1, line)
        elif holder in HOLDS_TEXT:
            found[key] = _as_text(value)
        elif value is None:
            nulls += (key,)
        elif is_text(key, holder):
            found[key] = _as_text(value)
    for key in nulls:
        del found[key]


def _tidy_list(found: list[Any], holder: str | None, depth: int, line: int) -> None:
    if depth > MAX_DEPTH:
        raise too_deep(line)
    for index, value in enumerate(found):
        kind = type(value)
        if kind is dict:
            _tidy_map(value, holder, depth + 1, line)
        elif kind is list:
            _tidy_list(value, holder, depth + 1, line)
        elif kind is not str and holder in HOLDS_TEXT:
            found[index] = _as_text(value)


def _as_text(value: object) -> str:
    return "" if value is None else orjson.dumps(value).decode()
