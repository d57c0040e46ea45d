"""Moves HTTP bodies a piece at a time, so that each byte is counted and none is buffered twice."""

import asyncio
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager

from aiohttp import StreamReader

PIECE_BYTES = 64 * 1024


class TooLarge(Exception):
    """A body is over its limit."""


async def read_body(
    stream: StreamReader, most_bytes: int, on_piece: Callable[[int], None]
) -> bytes:
    """The limit counts decompressed bytes."""
    # Not a list of pieces, which would cost many times its bytes if they came one by one.
    body = bytearray()
    while piece := await stream.readany():
        if len(body) + len(piece) > most_bytes:
            raise TooLarge
        on_piece(len(piece))
        body += piece
    return bytes(body)


def pieces(body: bytes) -> Iterator[bytes]:
    """Copies, since a socket that never drains would keep the whole body through a view."""
    for start in range(0, len(body), PIECE_BYTES):
        yield body[start : start + PIECE_BYTES]


@asynccontextmanager
async def paced(seconds_per_piece: float) -> AsyncIterator[Callable[[int], None]]:
    """Raises TimeoutError if a piece takes too long. Tell what it yields of each byte moved."""
    moved_bytes = 0

    def note(size_bytes: int) -> None:
        nonlocal moved_bytes
        moved_bytes += size_bytes
        if moved_bytes >= PIECE_BYTES and not deadline.expired():
            moved_bytes = 0
            deadline.reschedule(asyncio.get_running_loop().time() + seconds_per_piece)

    async with asyncio.timeout(seconds_per_piece) as deadline:
        yield note
