"""Kubernetes objects from files, folders and standard input, each with where it came from."""

import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from msgspec import Raw

from wakeline.events.errors import InputError
from wakeline.services.common.formats.manifests.json_documents import json_parts
from wakeline.services.common.formats.manifests.sources import read_sources
from wakeline.services.common.formats.manifests.text_fields import Malformed
from wakeline.services.common.formats.manifests.yaml_documents import line_of_field, yaml_documents

FieldPath = Sequence[str | int]
Notice = Callable[[str], None]

_STARTS_AS_JSON = re.compile(rb"(?:\s|//[^\n]*\n)*+[{\[]")
_COMMENT_LINE = re.compile(rb"^[ \t]*//.*", re.MULTILINE)
# Broken JSON may be sound YAML, but a large dump never is, and YAML would take long to say so.
_LARGEST_FLOW_YAML_BYTES = 8 << 20


@dataclass(frozen=True, slots=True)
class Manifest:
    """`body` has a `kind`, text wherever Kubernetes expects it, and no null or managedFields."""

    body: dict[str, Any]
    file: str
    line: int
    # The text that holds it, and that text's first line, to find a field's line when asked.
    _text: bytes | Raw = field(default=b"", repr=False, compare=False)
    _text_line: int = field(default=1, repr=False, compare=False)

    @property
    def kind(self) -> str:
        return str(self.body["kind"])

    @property
    def group(self) -> str:
        return str(self.body.get("apiVersion", "")).rpartition("/")[0]

    @property
    def name(self) -> str:
        metadata = self.body.get("metadata", {})
        return str(metadata.get("name") or metadata.get("generateName", ""))

    def where(self, path: FieldPath = ()) -> str:
        """As in `web.yaml, line 12`."""
        above = self._text_line - 1
        line = self.line - above
        if path:
            line = line_of_field(bytes(self._text), line, path)
        return f"{self.file}, line {line + above}"

    def error(self, path: FieldPath, cause: str) -> InputError:
        """An error that names the file, the line, the object and the field."""
        dotted = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in path)
        subject = f"{self.kind} {self.name!r}" if self.name else self.kind
        parts = (self.where(path), subject, dotted.removeprefix("."), cause.rstrip("."))
        return InputError(": ".join(filter(None, parts)) + ".")


def _to_standard_error(message: str) -> None:
    print(ascii(message)[1:-1] if not message.isprintable() else message, file=sys.stderr)


def read_manifests(
    paths: Iterable[str | Path], notice: Notice = _to_standard_error
) -> Iterator[Manifest]:
    """Every object, in order, with lists opened. `-` is standard input. Raises InputError."""
    for file, text in read_sources(paths, notice):
        yield from parse_manifests(text, file, notice)


def parse_manifests(text: bytes, file: str, notice: Notice) -> Iterator[Manifest]:
    """The objects in one text, as `read_text` gives it."""
    try:
        yield from _Parser(file, notice).parse(text)
    except Malformed as fault:
        cause = str(fault) if str(fault).endswith("?") else f"{fault}."
        raise InputError(f"{file}, line {fault.line}: {cause}") from None


class _Parser:
    def __init__(self, file: str, notice: Notice) -> None:
        self._file = file
        self._notice = notice
        self._text: bytes | Raw = b""
        self._text_line = 1
        self._lines: dict[int, int] = {}

    def parse(self, text: bytes) -> Iterator[Manifest]:
        if not _STARTS_AS_JSON.match(text):
            yield from self._parse_yaml(text)
            return
        if len(text) <= _LARGEST_FLOW_YAML_BYTES:
            text = _COMMENT_LINE.sub(b"", text)
        try:
            parts = json_parts(text)
        except Malformed as fault:
            if len(text) > _LARGEST_FLOW_YAML_BYTES:
                raise
            try:
                manifests = list(self._parse_yaml(text))
            except Malformed as yaml_fault:
                raise max(fault, yaml_fault, key=self._likelihood) from None
            yield from manifests
            return
        for part in parts:
            self._text, self._text_line = part.text, part.line
            yield from self._objects(part.decode(), part.line, part.kind, part.api_version)

    def _likelihood(self, fault: Malformed) -> int:
        """Of the two readings, the one that got further is the one that was meant."""
        return -1 if self._file.endswith(".json") and "YAML" in str(fault) else fault.line

    def _parse_yaml(self, text: bytes) -> Iterator[Manifest]:
        self._text = text
        for document, line, self._lines in yaml_documents(text):
            yield from self._objects(document, line, "", "")

    def _objects(self, value: Any, line: int, kind: str, api_version: str) -> Iterator[Manifest]:
        line = self._lines.get(id(value), line)
        if isinstance(value, list) and all(isinstance(i, dict) and "kind" in i for i in value):
            for item in value:
                yield from self._objects(item, line, "", "")
            return
        if kind and isinstance(value, dict):
            value = {"apiVersion": api_version, "kind": kind, **value}
        if not isinstance(value, dict) or not value.keys() & {"kind", "apiVersion", "metadata"}:
            self._notice(f"Skipped {self._file}, line {line}: it is not a Kubernetes object.")
            return
        if not isinstance(value.get("kind"), str) or not value["kind"]:
            if "metadata" not in value and "spec" not in value:
                self._notice(f"Skipped {self._file}, line {line}: it has no kind.")
                return
            raise Malformed(line, "kind: it is missing. Say what this is, as in `kind: Pod`")
        if not isinstance(value.get("metadata", {}), dict):
            raise Malformed(line, f"{value['kind']}: metadata: it must be a map")
        if value["kind"].endswith("List") and ("items" in value or value["kind"] == "List"):
            items = value.get("items", [])
            if not isinstance(items, list):
                raise Malformed(line, f"{value['kind']}: items: it must be a list")
            kind, api_version = value["kind"].removesuffix("List"), value.get("apiVersion", "")
            for item in items:
                yield from self._objects(item, line, kind, api_version)
        else:
            yield Manifest(value, self._file, line, self._text, self._text_line)
