"""Moves HTTP bodies a piece at a time, so that each byte is counted and none is buffered twice."""

import asyncio
import ctypes
import io
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager

from aiohttp import StreamReader

PIECE_BYTES = 64 * 1024
_M_TRIM_THRESHOLD, _M_MMAP_THRESHOLD = -1, -3


class TooLarge(Exception):
    """A body is over its limit."""


def keep_large_bodies_off_the_heap() -> None:
    """glibc would put bodies of up to 32 MiB there, and the holes that they leave stay resident."""
    if mallopt := getattr(ctypes.CDLL(None), "mallopt", None):
        mallopt(_M_MMAP_THRESHOLD, 2**20)
        # The line above stops this one from adapting, and the heap would shrink after each request.
        mallopt(_M_TRIM_THRESHOLD, 16 * 2**20)


async def read_body(
    stream: StreamReader, most_bytes: int, on_piece: Callable[[int], None]
) -> bytes:
    """The limit counts decompressed bytes."""
    # Not a list of pieces, which would cost many times its bytes if they came one by one.
    # Nor a bytearray, which would be copied at the end.
    body = io.BytesIO()
    while piece := await stream.readany():
        if body.tell() + len(piece) > most_bytes:
            raise TooLarge
        on_piece(len(piece))
        body.write(piece)
    return body.getvalue()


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
