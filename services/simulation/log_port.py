"""The log as one simulated process sees it, through an unreliable network."""

from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing

from wakeline.events.log.interface import Batch, BeatListener, Bounds, Entry
from wakeline.events.log.memory import MemoryLog
from wakeline.services.simulation.loop import refuse_if_crashed
from wakeline.services.simulation.network import Call, Connection


class SharedLog(MemoryLog):
    """The one log of a world. Observers see each message and each loss as it happens."""

    def __init__(self, log_id: str) -> None:
        super().__init__(log_id)
        self.on_entry: list[Callable[[Entry], None]] = []
        self.on_loss: list[Callable[[], None]] = []
        self.ports: list[LogPort] = []

    def store(self, writer: str, data: bytes) -> None:
        super().store(writer, data)
        entry = self.entries[-1]
        for observe in self.on_entry:
            observe(entry)

    def wipe(self, new_id: str) -> None:
        super().wipe(new_id)
        self._announce_loss()

    def roll_back(self, last_sequence: int) -> None:
        super().roll_back(last_sequence)
        self._announce_loss()

    def _announce_loss(self) -> None:
        for observe in self.on_loss:
            observe()


class LogPort:
    def __init__(self, log: SharedLog, connection: Connection) -> None:
        self._log = log
        self._connection = connection
        self._listeners: list[BeatListener] = []
        self._unheard: list[tuple[str, str]] = []
        log.ports = [port for port in log.ports if port._connection.process.alive] + [self]

    async def bounds(self) -> Bounds:
        await self._connection.reach("log")
        return await self._log.bounds()

    async def append(self, writer: str, data: bytes) -> None:
        call = Call(
            self._connection.process, self._connection.network.loop.time(), "append", writer
        )
        await self._connection.write("log", call, lambda: self._log.store(writer, data))

    async def get(self, sequence: int) -> Entry | None:
        await self._connection.reach("log")
        return await self._log.get(sequence)

    async def last_from(self, writer: str) -> Entry | None:
        await self._connection.reach("log")
        return await self._log.last_from(writer)

    async def read(self, log_id: str, after: Entry | int) -> AsyncGenerator[Batch, None]:
        await self._connection.reach("log")
        async with aclosing(self._log.read(log_id, after)) as batches:
            async for batch in batches:
                await self._connection.deliver("log")
                yield batch

    async def trim(self, before: int) -> None:
        await self._connection.reach("log")
        await self._log.trim(before)

    async def beat(self, writer: str, token: str) -> None:
        refuse_if_crashed()
        network = self._connection.network
        if "log" not in self._connection.cut and not network.happens(network.log.drop):
            for port in self._log.ports:
                port._receive(writer, token)

    def on_beat(self, listener: BeatListener) -> None:
        self._listeners.append(listener)

    async def close(self) -> None:
        self._listeners.clear()

    def _receive(self, writer: str, token: str) -> None:
        connection = self._connection
        if connection.process.alive and "log" not in connection.cut:
            # A paused process finds the beats in its socket when it wakes.
            self._unheard.append((writer, token))
            if not connection.process.paused:
                for beat in self._unheard:
                    for listener in self._listeners:
                        listener(*beat)
                self._unheard.clear()
