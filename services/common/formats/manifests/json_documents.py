"""JSON manifests. A large list is decoded one item at a time, and each item keeps its line."""

from collections.abc import Callable, Iterator
from typing import Any

import msgspec
from msgspec import Raw, Struct

from wakeline.services.common.formats.text import Malformed, too_deep


class _Envelope(Struct, rename="camel"):
    kind: str = ""
    api_version: str = ""
    items: list[Raw] | None = None


class JsonPart(Struct, frozen=True):
    """The text of one value, with the kind and version that its list gives it."""

    text: Raw
    line: int
    kind: str = ""
    api_version: str = ""

    def decode(self) -> Any:
        return _decoded(msgspec.json.decode, self.text, self.line)


def json_parts(data: bytes) -> list[JsonPart]:
    """The items of a list, or else the values in the text, of which there may be many."""
    try:
        whole = msgspec.json.decode(data, type=_Envelope | list[Raw])
    except (msgspec.DecodeError, RecursionError):
        whole = _Envelope()
    if isinstance(whole, list):
        return list(_located(data, whole, data.find(b"[") + 1))
    if whole.items is not None and whole.kind.endswith("List"):
        kind = whole.kind.removesuffix("List")
        return list(_located(data, whole.items, data.find(b"["), kind, whole.api_version))
    return list(_located(data, _decoded(msgspec.json.Decoder(Raw).decode_lines, data, 1), 0))


def _located(
    data: bytes, values: list[Raw], end: int, kind: str = "", api_version: str = ""
) -> Iterator[JsonPart]:
    """msgspec does not say where a value starts, so each is looked for from the last one's end."""
    line, counted = 1, 0
    for value in values:
        start = data.find(memoryview(value)[:256], end)
        line += data.count(b"\n", counted, start)
        counted, end = start, start + len(value)
        yield JsonPart(value, line, kind, api_version)


def _decoded(decode: Callable[[Any], Any], text: bytes | Raw, line: int) -> Any:
    try:
        return decode(text)
    except RecursionError:
        raise too_deep(line) from None
    except msgspec.DecodeError as fault:
        cause, _, offset = str(fault).removeprefix("JSON is malformed: ").partition(" (byte ")
        end = int(offset[:-1]) if offset else len(text)
        line += bytes(text).rstrip().count(b"\n", 0, end)
        raise Malformed(line, f"it is not valid JSON: {cause[0].lower()}{cause[1:]}") from None
