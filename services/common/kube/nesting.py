"""Kubernetes stores JSON nested 10,000 levels deep, and Python's decoders stop near 1,000.

Anyone who may create a pod can nest its `managedFields` so. No field that Wakeline reads is deep.
"""

import re
from collections.abc import Callable
from typing import Any, TypeVar

import orjson
from msgspec import Raw

T = TypeVar("T")

_DEEPEST = 100
_TEXT_OR_BRACKET = re.compile(rb'"(?:[^"\\]++|\\.)*+"|([\[{])|([\]}])')


def decode_at_any_depth(decode: Callable[[Raw], T], data: Raw) -> T:
    try:
        return decode(data)
    except RecursionError:
        return decode(Raw(_shallow(bytes(data))))


def encode_for_reading(body: dict[str, Any]) -> Raw:
    """A decoded object of a built-in kind, for a reader. The encoder stops at 255 levels."""
    return Raw(orjson.dumps(body | {"metadata": body["metadata"] | {"managedFields": None}}))


def _shallow(data: bytes) -> bytes:
    """The same JSON, with null in place of each list and map that lies too deep."""
    pieces, depth, kept_from = [], 0, 0
    for token in _TEXT_OR_BRACKET.finditer(data):
        if token[1]:
            depth += 1
            if depth == _DEEPEST:
                pieces += [data[kept_from : token.start()], b"null"]
                kept_from = len(data)
        elif token[2]:
            if depth == _DEEPEST:
                kept_from = token.end()
            depth -= 1
    return b"".join([*pieces, data[kept_from:]])
