"""Fencing: which records count. Every reader decides this alike, from the log alone."""

from enum import StrEnum
from typing import Any

from msgspec import Struct

from wakeline.events.base import ERA, TERM_HOLDERS, TERMLESS, role_of
from wakeline.events.position import Position
from wakeline.events.record import Record


class Ignored(StrEnum):
    """Why a message, or one event in it, does not count."""

    NOT_A_RECORD = "not a record"
    WRONG_SUBJECT = "its writer does not match its subject"
    UNKNOWN_ROLE = "its writer has no known role"
    LOST_CLAIM = "another claim came first"
    OLD_TERM = "its term is over"
    REPEAT = "a repeat"
    GAP = "it follows a gap"
    NOT_ALLOWED = "its writer may not say this"
    INVALID_EVENT = "it is no valid CloudEvent"
    TOO_LARGE = "it is too large"
    POSING = "it poses as Wakeline's own"


class Term(Struct):
    """The current tenure of one writer. `cut_off` is why it cannot reach Kubernetes, if so."""

    id: str
    claimed_at: Position
    claimed_ms: int
    count: int = 0
    home: str = ""
    instance: str = ""
    released: bool = False
    features: tuple[str, ...] = ()
    cut_off: str = ""


class Terms(Struct):
    era: str = ""
    current: dict[str, Term] = {}

    def id_of(self, writer: str) -> str:
        term = self.current.get(writer)
        return term.id if term else ""

    def judge(self, subject_writer: str, record: Record[Any]) -> Ignored | None:
        """Why this record does not count, or None if it does."""
        if record.writer != subject_writer:
            return Ignored.WRONG_SUBJECT
        if record.writer in TERMLESS:
            # So a reader that starts at an era agrees with one that came from before it.
            return None
        term = self.current.get(record.writer)
        if record.count == 0:
            return self._judge_claim(record, term)
        if term is None or term.id != record.term or term.released:
            return Ignored.OLD_TERM
        if record.count != term.count + 1:
            return Ignored.REPEAT if record.count <= term.count else Ignored.GAP
        return None

    def advance(self, record: Record[Any], position: Position) -> None:
        """Take in a record that counts."""
        if record.writer == ERA:
            self.era = record.term
        elif record.writer in TERMLESS:
            return
        elif record.count == 0:
            self.current[record.writer] = Term(record.term, position, record.time_ms)
        else:
            self.current[record.writer].count = record.count

    def _judge_claim(self, record: Record[Any], term: Term | None) -> Ignored | None:
        if role_of(record.writer) not in TERM_HOLDERS:
            return Ignored.UNKNOWN_ROLE
        if term and term.id == record.term:
            return Ignored.REPEAT
        if record.era != self.era or record.replaces != self.id_of(record.writer):
            return Ignored.LOST_CLAIM
        return None
