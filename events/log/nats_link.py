"""Keeps one live connection to NATS for as long as a log is open."""

import asyncio
import random

from wakeline.events.log.interface import LogUnavailable
from wakeline.events.log.nats_connection import Connection, Handler
from wakeline.events.log.nats_sign_in import file_options, parse_servers
from wakeline.events.log.settings import LogSettings

_FIRST_RETRY_SECONDS = 0.05
_LONGEST_RETRY_SECONDS = 1.0
_NEXT_SERVER_SECONDS = 0.25
_STABLE_SECONDS = 3.0


class Link:
    """Connects to whichever server answers, again and again until it is closed."""

    def __init__(self, settings: LogSettings) -> None:
        self._settings = settings
        self._servers = parse_servers(settings)
        file_options(settings)  # Bad files are the user's to fix, so they fail here, at once.
        self._connection: Connection | None = None
        self._problem = "Not yet connected to NATS."
        self._tried = asyncio.Event()
        self._standing: dict[str, Handler] = {}
        self._keeper = asyncio.create_task(self._keep_connected(), name="nats-link")

    @property
    def connected(self) -> bool:
        return self._connection is not None

    async def connection(self) -> Connection:
        """The live connection. Only before the first attempt has ended does this wait."""
        await self._tried.wait()
        if self._connection is None:
            raise LogUnavailable(self._problem)
        await self._subscribe_standing(self._connection)
        return self._connection

    def keep_subscribed(self, subject: str, handler: Handler) -> None:
        """Subscribe on this connection and each later one, ahead of the next call made on it."""
        self._standing[subject] = handler

    async def close(self) -> None:
        self._keeper.cancel()
        await asyncio.wait([self._keeper])
        self._problem = "The log is closed."
        self._tried.set()

    async def _subscribe_standing(self, connection: Connection) -> None:
        for subject in self._standing.keys() - connection.standing:
            connection.standing.add(subject)
            await connection.subscribe(subject, self._standing[subject])

    async def _keep_connected(self) -> None:
        delay_seconds = _FIRST_RETRY_SECONDS
        loop = asyncio.get_running_loop()
        while True:
            began = loop.time()
            try:
                await self._use(await self._connect())
            except LogUnavailable as error:
                self._problem = str(error)
            self._tried.set()
            if loop.time() - began > _STABLE_SECONDS:
                delay_seconds = _FIRST_RETRY_SECONDS
            await asyncio.sleep(delay_seconds * random.uniform(0.5, 1))
            delay_seconds = min(2 * delay_seconds, _LONGEST_RETRY_SECONDS)

    async def _use(self, connection: Connection) -> None:
        self._connection = connection
        self._tried.set()
        try:
            while True:
                connection.check()
                await self._subscribe_standing(connection)
                await asyncio.wait([connection.lost], timeout=0.25)
        except LogUnavailable as error:
            self._problem = str(error)
        finally:
            self._connection = None
            await connection.close()

    async def _connect(self) -> Connection:
        """Try the servers in random order, overlapping, so that a silent one delays no other."""
        untried = random.sample(self._servers, len(self._servers))
        attempts: dict[asyncio.Task[None], Connection] = {}
        problems: list[str] = []
        try:
            while untried or attempts:
                if untried:
                    connection = Connection(untried.pop(), self._settings.cluster)
                    attempts[asyncio.create_task(connection.open(self._settings))] = connection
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
            await asyncio.gather(*(connection.close() for connection in attempts.values()))
