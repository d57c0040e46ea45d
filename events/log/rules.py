"""The checks that every backend makes, kept in one place so that they all refuse alike."""

import re

from wakeline.events.errors import InputError
from wakeline.events.log.interface import MAX_RECORD_BYTES, Bounds, LogUnavailable

# Names become parts of NATS subjects and stream names, where spaces, * and > are syntax.
_CLUSTER = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]{0,62}")
_WRITER = re.compile(r"[A-Za-z0-9_-]+(\.[A-Za-z0-9_-]+)*")
_DOMAIN = re.compile(r"[^\s.*>]{1,255}")
_MAX_WRITER_LENGTH = 320


def check_cluster(name: str) -> None:
    if not _CLUSTER.fullmatch(name):
        raise InputError(
            f"{name[:80]!r} cannot name a cluster. Use up to 63 letters, digits, '-' and '_', "
            "starting with a letter or digit."
        )


def check_domain(name: str) -> None:
    if not (_DOMAIN.fullmatch(name) and name.isprintable()):
        raise InputError(
            f"{name[:80]!r} cannot name a JetStream domain. Give one word, with no '.', '*' or '>'."
        )


def is_writer(name: str) -> bool:
    return len(name) <= _MAX_WRITER_LENGTH and _WRITER.fullmatch(name) is not None


def check_writer(name: str) -> None:
    if not is_writer(name):
        raise InputError(
            f"{name[:80]!r} cannot name a writer. Use up to {_MAX_WRITER_LENGTH} letters, digits, "
            "'-' and '_', with single dots between them."
        )


def check_message(writer: str, data: bytes) -> None:
    check_writer(writer)
    if len(data) > MAX_RECORD_BYTES:
        raise InputError(f"A record of {len(data)} bytes is over the limit of {MAX_RECORD_BYTES}.")


def check_writable(writable: bool) -> None:
    if not writable:
        raise InputError("The log was opened for reading only.")


def check_cursor(bounds: Bounds, log_id: str, cursor: int) -> None:
    """Raise unless this is the reader's log and it can go on from just after the cursor."""
    if bounds.log_id != log_id:
        raise LogUnavailable("The log was replaced by another one.")
    if bounds.last < cursor:
        raise LogUnavailable(f"The log ends at record {bounds.last}, before record {cursor}.")
    if bounds.first > cursor + 1:
        raise LogUnavailable(f"The log starts at record {bounds.first}, after record {cursor + 1}.")


def record_changed(sequence: int) -> LogUnavailable:
    return LogUnavailable(f"The log no longer holds record {sequence} as it was read.")
