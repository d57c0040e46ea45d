"""Finding the files behind `-f`, and turning their bytes into UTF-8 however they were saved."""

import codecs
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

from wakeline.events.errors import InputError

MAX_FILE_BYTES = 512 << 20
STANDARD_INPUT = "standard input"

_SUFFIXES = (".yaml", ".yml", ".json", ".jsonl")
_CHUNK_BYTES = 1 << 20
_MENTIONS_KIND = re.compile(rb'^[- ]*kind *:|"kind" *:', re.MULTILINE)
_MARKS = (
    (codecs.BOM_UTF32_LE, "utf-32"),
    (codecs.BOM_UTF32_BE, "utf-32"),
    (codecs.BOM_UTF16_LE, "utf-16"),
    (codecs.BOM_UTF16_BE, "utf-16"),
)


def read_sources(
    paths: Iterable[str | Path], notice: Callable[[str], None]
) -> Iterator[tuple[str, bytes]]:
    """The name and text of each file, once, however many of the paths lead to it."""
    seen: set[str] = set()
    for given in paths:
        for file in _files(str(given), notice):
            identity = file if file == "-" else os.path.realpath(file)
            if identity in seen:
                continue
            seen.add(identity)
            name = STANDARD_INPUT if file == "-" else file
            if file == "-" or file.lower().endswith(_SUFFIXES):
                yield name, read_text(file)
            elif not file.lower().endswith(".md") and _MENTIONS_KIND.search(text := _any(file)):
                yield name, text
            else:
                notice(f"Skipped {name}: it is not a manifest in YAML or JSON.")


def read_text(file: str | Path) -> bytes:
    """A file's text in UTF-8, with no byte order mark and with Unix line ends."""
    data = _read(str(file))
    try:
        return _as_utf8(data)
    except UnicodeError as fault:
        raise InputError(f"{file} is not text in UTF-8 or UTF-16: {fault}.") from None


def _any(file: str) -> bytes:
    try:
        return _as_utf8(_read(file))
    except UnicodeError:
        return b""


def _files(path: str, notice: Callable[[str], None]) -> Iterator[str]:
    if path == "-" or not os.path.isdir(path):
        yield path
        return

    def refuse(fault: OSError) -> None:
        raise InputError(f"Cannot read {fault.filename}: {fault.strerror}.")

    for folder, folders, names in os.walk(path, onerror=refuse):
        folders[:] = sorted(name for name in folders if not name.startswith("."))
        for name in folders:
            if os.path.islink(link := os.path.join(folder, name)):
                notice(f"Skipped {link}: it is a link to a folder. Name it with -f to read it.")
        for name in sorted(name for name in names if not name.startswith(".")):
            file = os.path.join(folder, name)
            if name.lower().endswith(_SUFFIXES) and os.path.isfile(file):
                yield file
            else:
                notice(f"Skipped {file}: it is not a .yaml, .yml or .json file.")


def _read(file: str) -> bytes:
    try:
        if file == "-":
            return _read_bounded(sys.stdin.buffer, STANDARD_INPUT)
        with open(file, "rb") as stream:
            if (size_bytes := os.fstat(stream.fileno()).st_size) > MAX_FILE_BYTES:
                raise _too_large(file)
            return _read_bounded(stream, file, size_bytes)
    except OSError as fault:
        raise InputError(f"Cannot read {file}: {fault.strerror}.") from None


def _read_bounded(stream: BinaryIO, name: str, expected_bytes: int = 0) -> bytes:
    chunks, size_bytes = [], 0
    while chunk := stream.read(max(_CHUNK_BYTES, expected_bytes - size_bytes)):
        size_bytes += len(chunk)
        if size_bytes > MAX_FILE_BYTES:
            raise _too_large(name)
        chunks.append(chunk)
    return b"".join(chunks)


def _too_large(name: str) -> InputError:
    return InputError(
        f"{name} is larger than {MAX_FILE_BYTES >> 20} MiB. Split it, for example by namespace."
    )


def _as_utf8(data: bytes) -> bytes:
    encoding = next((name for mark, name in _MARKS if data.startswith(mark)), "")
    if not encoding and b"\0" in data[:2]:
        encoding = "utf-16-le" if data[0] else "utf-16-be"
    if encoding:
        data = data.decode(encoding).encode()
    elif not data.isascii():
        try:
            data.decode()
        except UnicodeDecodeError:
            # Only comments and annotations can hold such letters, so a wrong guess does no harm.
            data = data.decode("cp1252", errors="replace").encode()
    # Files that were joined with `cat` have a mark at the start of each.
    data = data.replace(codecs.BOM_UTF8, b"")
    if b"\r" in data:
        data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    return data
