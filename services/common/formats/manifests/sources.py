"""Finding the files behind `-f`, and turning their bytes into UTF-8 however they were saved."""

import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import BinaryIO

from wakeline.events.errors import InputError
from wakeline.services.common.formats.text import decode_text

MAX_FILE_BYTES = 512 << 20
STANDARD_INPUT = "standard input"

_SUFFIXES = (".yaml", ".yml", ".json", ".jsonl")
_CHUNK_BYTES = 1 << 20
_MENTIONS_KIND = re.compile(r'^[- ]*kind *:|"kind" *:', re.MULTILINE)


def read_sources(
    paths: Iterable[str | Path], notice: Callable[[str], None]
) -> Iterator[tuple[str, bytes]]:
    """The name and UTF-8 text of each file, once, however many of the paths lead to it."""
    seen: set[str] = set()
    for given in paths:
        for file in _files(str(given), notice):
            identity = file if file == "-" else os.path.realpath(file)
            if identity in seen:
                continue
            seen.add(identity)
            name = _name_of(file)
            is_named_so = file == "-" or file.lower().endswith(_SUFFIXES)
            text = "" if file.lower().endswith(".md") else _text_of(file)
            if not is_named_so and not _MENTIONS_KIND.search(text):
                notice(f"Skipped {name}: it is not a manifest in YAML or JSON.")
                continue
            _note_spoiled(name, text, notice)
            data, text = text.encode(), ""  # A large dump is not held twice while it is parsed.
            yield name, data


def read_text(file: str, notice: Callable[[str], None]) -> tuple[str, str]:
    """The name and text of one file of any kind."""
    name, text = _name_of(file), _text_of(file)
    _note_spoiled(name, text, notice)
    return name, text


def _name_of(file: str) -> str:
    return STANDARD_INPUT if file == "-" else file


def _text_of(file: str) -> str:
    # Files that were joined with `cat` have a byte order mark at the start of each.
    text = decode_text(_read(file)).replace("\ufeff", "")
    return text.replace("\r\n", "\n").replace("\r", "\n")


def _note_spoiled(name: str, text: str, notice: Callable[[str], None]) -> None:
    if (spoiled := text.find("\ufffd")) >= 0:
        line = text.count("\n", 0, spoiled) + 1
        notice(
            f"{name}, line {line}: bytes that are not UTF-8 are read as U+FFFD, here "
            "and wherever else they occur. Save the file as UTF-8."
        )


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
