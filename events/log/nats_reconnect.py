"""Keeps live connections to NATS for as long as a log is open.

There are two, to one server, and they are lost together. Records go up one and come down the
other. Heartbeats use the idle direction of each, so they never wait behind a record, and an echo
shows that both connections work.
"""

import asyncio
import random
from functools import partial

from wakeline.events.backoff import Backoff
from wakeline.events.log.interface import LogUnavailable
from wakeline.events.log.nats_auth import Server, file_options, parse_servers
from wakeline.events.log.nats_connection import Connection, Handler
from wakeline.events.log.settings import LogSettings

_NEXT_SERVER_SECONDS = 0.25
_STABLE_SECONDS = 3.0


class _Pair:
    def __init__(self, server: Server, settings: LogSettings) -> None:
        self._settings = settings
        self.reads = Connection(server, settings.cluster)
        self.appends = Connection(server, settings.cluster)
        self.both = (self.reads, self.appends)

    async def open(self, probe_subject: str) -> None:
        openings = (connection.open(self._settings) for connection in self.both)
        for fault in await asyncio.gather(*openings, return_exceptions=True):
            if fault:
                raise fault
        self.appends.probe = partial(
            self.reads.publish, probe_subject, b"", self.appends.probe_inbox
        )

    async def close(self, reason: str = "") -> None:
        await asyncio.gather(*(connection.close(reason) for connection in self.both))


class Reconnector:
    """Connects to whichever server answers, again and again until it is closed.

    `probe_subject` takes a harmless request, whose answer shows that a connection lives.
    """

    def __init__(self, settings: LogSettings, probe_subject: str) -> None:
        self._settings, self._probe_subject = settings, probe_subject
        self._servers = parse_servers(settings)
        file_options(settings)  # Bad files are the user's to fix, so they fail here, at once.
        self._pair: _Pair | None = None
        self._problem = "Not yet connected to NATS."
        self._tried = asyncio.Event()
        self._standing: dict[str, Handler] = {}
        self._task = asyncio.create_task(self._keep_connected(), name="nats-link")

    @property
    def connected(self) -> bool:
        return self._pair is not None

    async def connection(self, *, for_append: bool = False) -> Connection:
        """A live connection. It fails at once if there is none, after the first attempt."""
        await self._tried.wait()
        if (pair := self._pair) is None:
            raise LogUnavailable(self._problem)
        await self._subscribe_standing(pair.appends)
        return pair.appends if for_append else pair.reads

    def keep_subscribed(self, subject: str, handler: Handler) -> None:
        """Subscribe now and after each reconnect, ahead of the next call."""
        self._standing[subject] = handler

    async def close(self) -> None:
        self._task.cancel()
        await asyncio.wait([self._task])
        self._problem = "The log is closed."
        self._tried.set()

    async def _subscribe_standing(self, connection: Connection) -> None:
        for subject in self._standing.keys() - connection.standing:
            connection.standing.add(subject)
            await connection.listen(subject, self._standing[subject])

    async def _keep_connected(self) -> None:
        backoff = Backoff(longest_s=1)
        loop = asyncio.get_running_loop()
        while True:
            began = loop.time()
            try:
                await self._use(await self._connect())
            except LogUnavailable as error:
                self._problem = str(error)
            self._tried.set()
            if loop.time() - began > _STABLE_SECONDS:
                backoff.reset()
            await asyncio.sleep(backoff.next_delay_s() * random.uniform(0.5, 1))

    async def _use(self, pair: _Pair) -> None:
        losses, reason = [connection.lost for connection in pair.both], ""
        try:
            while True:
                for connection in pair.both:
                    connection.check()
                await self._subscribe_standing(pair.appends)
                self._pair = pair
                self._tried.set()
                await asyncio.wait(losses, timeout=0.25, return_when=asyncio.FIRST_COMPLETED)
        except LogUnavailable as error:
            self._problem = reason = str(error)
        finally:
            self._pair = None
            await pair.close(reason)

    async def _connect(self) -> _Pair:
        """Try the servers in random order, overlapping, so that a silent one delays no other."""
        untried = random.sample(self._servers, len(self._servers))
        attempts: dict[asyncio.Task[None], _Pair] = {}
        problems: list[str] = []
        try:
            while untried or attempts:
                if untried:
                    pair = _Pair(untried.pop(), self._settings)
                    attempts[asyncio.create_task(pair.open(self._probe_subject))] = pair
                done, _ = await asyncio.wait(
                    attempts, timeout=_NEXT_SERVER_SECONDS, return_when=asyncio.FIRST_COMPLETED
                )
                for attempt in done:
                    if attempt.exception() is None:
                        return attempts.pop(attempt)
                    problems.append(str(attempt.exception()))
                    await attempts.pop(attempt).close()
            raise LogUnavailable(" ".join(sorted(problems)))
        finally:
            for attempt in attempts:
                attempt.cancel()
            await asyncio.gather(*attempts, return_exceptions=True)
            await asyncio.gather(*(pair.close() for pair in attempts.values()))
