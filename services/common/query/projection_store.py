"""A projection's own two tables in its user's database: its cursor, and what it has been told."""

import sqlite3
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple

import msgspec

from wakeline.events.errors import InputError, WakelineError
from wakeline.services.common.query.things import KINDS, Key, Known

_SCHEMA = (
    """CREATE TABLE IF NOT EXISTS wakeline_cursors
       (projection TEXT PRIMARY KEY, kinds TEXT, resume_after TEXT, time_ms INTEGER)""",
    """CREATE TABLE IF NOT EXISTS wakeline_things
       (projection TEXT, kind TEXT, uid TEXT, sync TEXT, name TEXT, fact BLOB,
        PRIMARY KEY (projection, kind, uid))""",
    "CREATE INDEX IF NOT EXISTS wakeline_names ON wakeline_things (projection, sync, name)",
)
_ONE_THING = "FROM wakeline_things WHERE projection = ? AND kind = ? AND uid = ?"
_KEYS = "SELECT kind, uid, sync FROM wakeline_things WHERE projection = ?"


class Progress(NamedTuple):
    resume_after: str | None = None
    time_ms: int = 0


class ProjectionStore:
    def __init__(self, db: sqlite3.Connection, name: str, kinds: list[str]) -> None:
        self._db, self._name, self._kinds = db, name, " ".join(kinds)
        with self._transaction():
            for statement in _SCHEMA:
                db.execute(statement)
            self.progress = self._stored_progress()

    @contextmanager
    def changing(self) -> Iterator[None]:
        """Everything inside is committed together with `progress`, or nothing is."""
        with self._transaction():
            if self._stored_progress() != self.progress:
                raise WakelineError(
                    f"Another process has moved the projection {self._name!r} on. Run only one."
                )
            yield
            self._query(
                "INSERT OR REPLACE INTO wakeline_cursors VALUES (?, ?, ?, ?)",
                self._kinds,
                *self.progress,
            )

    def told(self, key: Key) -> Any:
        rows = self._query(f"SELECT fact {_ONE_THING}", *key)
        return msgspec.json.decode(rows[0][0], type=KINDS[key[0]].fact) if rows else None

    def put(self, key: Key, known: Known) -> None:
        row = (*key, known.sync, _name_of(known), msgspec.json.encode(known.fact))
        self._query("INSERT OR REPLACE INTO wakeline_things VALUES (?, ?, ?, ?, ?, ?)", *row)

    def drop(self, key: Key) -> None:
        self._query(f"DELETE {_ONE_THING}", *key)

    def listed(self) -> list[tuple[Key, str]]:
        """Each thing, with the sync that lists it."""
        rows = self._query(f"{_KEYS} ORDER BY kind, uid")
        return [((kind, uid), sync) for kind, uid, sync in rows]

    def listed_by(self, sync: str) -> list[Key]:
        rows = self._query(f"{_KEYS} AND sync = ? ORDER BY name, uid", sync)
        return [(kind, uid) for kind, uid, _ in rows]

    def namesakes(self, known: Known) -> list[Key]:
        rows = self._query(f"{_KEYS} AND sync = ? AND name = ?", known.sync, _name_of(known))
        return [(kind, uid) for kind, uid, _ in rows]

    @contextmanager
    def _transaction(self) -> Iterator[None]:
        db = self._db
        if db.in_transaction:
            raise InputError("The database has a transaction open. Commit it, or use autocommit.")
        db.execute("BEGIN IMMEDIATE")
        try:
            db.set_authorizer(_no_commits)
            try:
                yield
            except sqlite3.DatabaseError as fault:
                if getattr(fault, "sqlite_errorcode", None) != sqlite3.SQLITE_AUTH:
                    raise
                raise InputError(
                    "A handler must not commit or roll back, nor use `with db` or executescript. "
                    "Its rows are committed with the cursor."
                ) from fault
            finally:
                db.set_authorizer(None)
            if not db.in_transaction:
                raise WakelineError("SQLite rolled back a transaction, and a handler hid why.")
            db.execute("COMMIT")
        finally:
            if db.in_transaction:
                db.execute("ROLLBACK")

    def _stored_progress(self) -> Progress:
        rows = self._query(
            "SELECT kinds, resume_after, time_ms FROM wakeline_cursors WHERE projection = ?"
        )
        if rows and rows[0][0] != self._kinds:
            raise InputError(
                f"The projection {self._name!r} was built from other kinds ({rows[0][0]}). "
                "Give this one another name, or another database."
            )
        return Progress(*rows[0][1:]) if rows else Progress()

    def _query(self, statement: str, *values: object) -> list[Any]:
        cursor = self._db.cursor()
        # The user may have chosen another shape of row.
        cursor.row_factory = None
        return cursor.execute(statement, (self._name, *values)).fetchall()


def _name_of(known: Known) -> str:
    thing = known.thing
    # Applications from different sources may share a name.
    return thing.uid if thing.kind == "application" else str(thing)


def _no_commits(action: int, *_: object) -> int:
    return sqlite3.SQLITE_DENY if action == sqlite3.SQLITE_TRANSACTION else sqlite3.SQLITE_OK
