"""Snapshots of the state, saved atomically with their cursor. They are only a cache."""

import asyncio
import contextlib
import functools
import hashlib
import logging
import os
import sqlite3
import zlib
from pathlib import Path
from typing import Protocol

import aiosqlite
import msgspec
from msgspec import Struct

from wakeline import events, projections
from wakeline.projections.fold import Cursor, Fold
from wakeline.projections.scopes import Scope
from wakeline.projections.state import State

logger = logging.getLogger(__name__)
_HEAD_SECTION = "head"


class _Head(Struct):
    code: str
    cursor: Cursor
    checksums: dict[str, int]
    scope: Scope = Scope.WHOLE


class SnapshotStore(Protocol):
    async def read(self) -> dict[str, bytes]:
        """The sections last written, or none. It never raises."""

    async def write(self, sections: dict[str, bytes]) -> None:
        """Replace all sections at once. It never raises."""


def take_snapshot(fold: Fold) -> dict[str, bytes]:
    return _sealed(fold.cursor, fold.state.scope, fold.state.save())


async def take_snapshot_in_steps(fold: Fold) -> dict[str, bytes]:
    """The fold as it is now. Other tasks run between the steps, and may fold on."""
    cursor, sections = fold.cursor, {}
    for name, pieces in fold.state.capture().items():
        taken = []
        for piece in pieces:
            taken.append(piece)
            await asyncio.sleep(0)
        sections[name] = b"".join(taken)
    return _sealed(cursor, fold.state.scope, sections)


def _sealed(cursor: Cursor | None, scope: Scope, sections: dict[str, bytes]) -> dict[str, bytes]:
    assert cursor is not None, "nothing is folded yet"
    checksums = {name: zlib.crc32(data) for name, data in sections.items()}
    head = _Head(code_id(), cursor, checksums, scope)
    return {_HEAD_SECTION: msgspec.json.encode(head), **sections}


def open_snapshot(sections: dict[str, bytes], scope: Scope | None = Scope.WHOLE) -> Fold | None:
    """The fold that was saved, if it has that scope. None stands for any.

    The caller must still check its cursor against the log.
    """
    if not sections:
        return None
    try:
        head = msgspec.json.decode(sections[_HEAD_SECTION], type=_Head)
        if head.code != code_id():
            logger.info("The snapshot is from another release, so it is rebuilt from the log.")
            return None
        if scope not in (None, head.scope):
            return None
        if any(zlib.crc32(sections[name]) != crc for name, crc in head.checksums.items()):
            raise ValueError("a checksum does not match")
        return Fold(head.cursor.log_id, State.restore(sections, head.scope), head.cursor)
    except (KeyError, TypeError, ValueError, msgspec.DecodeError) as fault:
        logger.warning("The snapshot is damaged (%s), so it is rebuilt from the log.", fault)
        return None


@functools.cache
def code_id() -> str:
    """A hash of the code that folds, so that nobody has to remember to raise a version."""
    hasher = hashlib.sha256()
    for package in (events, projections):
        for path in sorted(Path(package.__path__[0]).rglob("*.py")):
            hasher.update(path.read_bytes())
    return hasher.hexdigest()[:16]


class MemorySnapshots:
    def __init__(self) -> None:
        self.sections: dict[str, bytes] = {}

    async def read(self) -> dict[str, bytes]:
        return dict(self.sections)

    async def write(self, sections: dict[str, bytes]) -> None:
        self.sections = dict(sections)


class SqliteSnapshots:
    """Each snapshot is written beside the last and renamed over it, which also heals damage."""

    def __init__(self, path: Path) -> None:
        self._path = path

    async def read(self) -> dict[str, bytes]:
        if not self._path.exists():
            return {}
        try:
            uri = f"{self._path.absolute().as_uri()}?mode=ro&immutable=1"
            async with aiosqlite.connect(uri, uri=True) as db:
                rows = await db.execute_fetchall("SELECT name, data FROM sections")
            return {name: data for name, data in rows}  # noqa: C416 - rows are not tuples to mypy
        except (sqlite3.Error, UnicodeError) as fault:
            logger.warning("The snapshot is damaged (%s), so it is rebuilt from the log.", fault)
            return {}

    async def write(self, sections: dict[str, bytes]) -> None:
        draft = self._path.with_suffix(".draft")
        try:
            os.close(os.open(draft, os.O_CREAT | os.O_TRUNC | os.O_WRONLY, 0o600))
            async with aiosqlite.connect(draft) as db:
                await db.execute("PRAGMA journal_mode = OFF")
                await db.execute("CREATE TABLE sections (name TEXT PRIMARY KEY, data BLOB)")
                await db.executemany("INSERT INTO sections VALUES (?, ?)", sections.items())
                await db.commit()
            draft.replace(self._path)
        except (sqlite3.Error, OSError) as fault:
            logger.warning("No snapshot was saved, so the next start is slower: %s", fault)
            with contextlib.suppress(OSError):
                draft.unlink()
