"""YAML values that remember their line, so that every fault and warning can name one."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from typing import Any

from msgspec import Struct

from wakeline.services.common.formats.text import Malformed

BOOLEANS = {"true": True, "yes": True, "on": True, "false": False, "no": False, "off": False}


def quoted(text: str) -> str:
    return repr(text if len(text) <= 80 else text[:77] + "...")


class Value(Struct, gc=False):
    """`line` and `key` are those of its entry, if it is in a map. A missing value holds None."""

    content: "str | list[Value] | dict[str, Value] | None"
    line: int
    key: str = "the file"
    # Written without quotes, so it may stand for a number or a boolean.
    is_plain: bool = False
    # The first line of a literal block's text.
    block_line: int = 0

    def invalid(self, cause: str) -> Malformed:
        return Malformed(self.line, cause)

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
        if self.content is not None and self.text().lower() not in BOOLEANS:
            raise self.invalid(f"{self.key} is {quoted(self.text())}, and must be true or false")
        return BOOLEANS.get(self.text().lower(), default)

    def whole(self) -> int:
        text = self.text() or "0"
        if not (text.isascii() and text.isdigit() and len(text) <= 18):
            raise self.invalid(f"{self.key} is {quoted(text)}, and must be a whole number")
        return int(text)

    def line_of(self, path: Sequence[str | int]) -> int:
        """The line of the field at `path`, or of its nearest ancestor that is there."""
        value: Any = self
        with suppress(LookupError, TypeError):
            for step in path:
                if isinstance(value.content, str):
                    break
                value = value.content[step]
        return int(value.line)
