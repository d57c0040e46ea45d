"""Kubernetes objects from files, folders and standard input, each with where it came from."""

import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from wakeline.events.errors import InputError
from wakeline.services.common.formats.manifests.bodies import OMITTED_KEY, to_body
from wakeline.services.common.formats.manifests.json_documents import JsonPart, json_parts
from wakeline.services.common.formats.manifests.sources import read_sources
from wakeline.services.common.formats.text import Malformed, too_deep
from wakeline.services.common.formats.yaml_loader import load_documents
from wakeline.services.common.formats.yaml_values import Value
from wakeline.services.common.runtime.terminal import notice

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
    # What it was read from, to find a field's line when asked.
    _source: Value | JsonPart = field(repr=False, compare=False)
    # The object that holds this one as a template, and where.
    outer: "tuple[Manifest, FieldPath] | None" = field(default=None, repr=False, compare=False)

    @property
    def line(self) -> int:
        return self._source.line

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

    @property
    def namespace(self) -> str:
        return str(self.body.get("metadata", {}).get("namespace") or "default")

    def __str__(self) -> str:
        return f"{self.kind} {self.name!r} ({self.where()})"

    def where(self, path: FieldPath = ()) -> str:
        """As in `web.yaml, line 12`."""
        line = self.line
        if isinstance(self._source, Value):
            line = self._source.line_of(path)
        elif path:
            with suppress(Malformed):  # Some JSON is not YAML.
                line += next(load_documents(bytes(self._source.text))).line_of(path) - 1
        return f"{self.file}, line {line}"

    def error(self, path: FieldPath, cause: str) -> InputError:
        """An error that names the file, the line, the object and the field."""
        if self.outer:
            return self.outer[0].error((*self.outer[1], *path), cause)
        dotted = "".join(f"[{step}]" if isinstance(step, int) else f".{step}" for step in path)
        subject = f"{self.kind} {self.name!r}" if self.name else self.kind
        parts = (self.where(path), subject, dotted.removeprefix("."), cause.rstrip("."))
        return InputError(": ".join(filter(None, parts)) + ".")


def read_manifests(paths: Iterable[str | Path], notice: Notice = notice) -> Iterator[Manifest]:
    """Every object, in order, with lists opened. `-` is standard input. Raises InputError."""
    for file, text in read_sources(paths, notice):
        yield from parse_manifests(text, file, notice)


def parse_manifests(text: bytes, file: str, notice: Notice) -> Iterator[Manifest]:
    """The objects in one text, as `read_sources` gives it."""
    try:
        yield from _Parser(file, notice).parse(text)
    except Malformed as fault:
        raise InputError(f"{file}, line {fault.line}: {fault.sentence}") from None


class _Parser:
    def __init__(self, file: str, notice: Notice) -> None:
        self._file = file
        self._notice = notice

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
            try:
                body = to_body(part.decode())
            except RecursionError:
                raise too_deep(part.line) from None
            yield from self._objects(body, part, part.kind, part.api_version)

    def _likelihood(self, fault: Malformed) -> int:
        """Of the two readings, the one that got further is the one that was meant."""
        return -1 if self._file.endswith(".json") and "YAML" in str(fault) else fault.line

    def _parse_yaml(self, text: bytes) -> Iterator[Manifest]:
        for document in load_documents(text, omit=OMITTED_KEY):
            yield from self._objects(to_body(document), document)

    def _items(
        self, items: list[Any], source: Value | JsonPart, kind: str = "", api_version: str = ""
    ) -> Iterator[Manifest]:
        sources: Sequence[Value | JsonPart] = [source] * len(items)
        if isinstance(source, Value):
            sources = source.items()
        for item, item_source in zip(items, sources, strict=True):
            yield from self._objects(item, item_source, kind, api_version)

    def _objects(
        self, value: Any, source: Value | JsonPart, kind: str = "", api_version: str = ""
    ) -> Iterator[Manifest]:
        line = source.line
        if isinstance(value, list) and all(isinstance(i, dict) and "kind" in i for i in value):
            yield from self._items(value, source)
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
            source = source["items"] if isinstance(source, Value) else source
            yield from self._items(items, source, kind, api_version)
        else:
            yield Manifest(value, self._file, source)
