"""Where an event stands in the log.

Users and the wire see `sequence.index`. In memory it is one integer, which sorts fast.
"""

import functools
import hashlib
import re

from wakeline.events.errors import InputError

Position = int

START: Position = 0
_INDEX_BITS = 20
LAST_INDEX = (1 << _INDEX_BITS) - 1
# In Python, `$` would let a final newline through.
POSITION_PATTERN = r"^[0-9]{1,19}\.[0-9]{1,6}(?![\s\S])"
_TYPED = re.compile(r"([0-9]{1,19})(?:\.([0-9]{1,6}))?")
_CURSOR = re.compile(r"([0-9.]+)@([0-9a-f]{8})(?:-([0-9a-f]{8}))?")


def position_at(sequence: int, index: int = 0) -> Position:
    return sequence << _INDEX_BITS | index


def sequence_of(position: Position) -> int:
    return position >> _INDEX_BITS


def index_of(position: Position) -> int:
    return position & LAST_INDEX


def format_position(position: Position) -> str:
    return f"{position >> _INDEX_BITS}.{position & LAST_INDEX}"


def is_position(text: str) -> bool:
    return _TYPED.fullmatch(text) is not None


def split_cursor(text: str) -> tuple[str, str, str]:
    """A subscriber's cursor is `412.3@LOG-CHECK`. For a bare position the last two are empty."""
    match = _CURSOR.fullmatch(text)
    return (match[1], match[2], match[3] or "") if match else (text, "", "")


def short_hash(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()[:8]


def parse_position(text: str, bare_index: int = LAST_INDEX) -> Position:
    """Read `412.3`. A bare `412` gets `bare_index`: by default, the end of that record."""
    match = _TYPED.fullmatch(text) or _TYPED.fullmatch(split_cursor(text)[0])
    if not match:
        raise InputError(f"{text!r} is not a position. Write sequence.index, such as 412.3.")
    return position_at(int(match[1]), int(match[2]) if match[2] else bare_index)


@functools.lru_cache(maxsize=16)
def position_or_start(text: str) -> Position:
    """For a field that is too frequent to check while decoding. A fold must not raise."""
    return parse_position(text) if is_position(text) else START


def causes(*positions: Position) -> tuple[str, ...]:
    """Positions as an event lists them: in order, once each, without those that are unset."""
    return tuple(format_position(position) for position in sorted(set(positions)) if position)
