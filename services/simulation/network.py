"""The network between a simulated process and its servers, with its faults."""

import asyncio
import random
from collections.abc import Callable
from contextvars import Context
from dataclasses import dataclass
from typing import TypeVar

from wakeline.events.log.interface import LogUnavailable
from wakeline.services.common.kube.interface import Unavailable
from wakeline.services.simulation.loop import Process, refuse_if_crashed

Result = TypeVar("Result")
# How long a caller waits for an answer that never comes.
_TIMEOUT_S = 0.5


@dataclass
class FaultRates:
    """Each rate is the share of calls that meet that fault. The defaults are a perfect network."""

    # Every call takes up to this long.
    latency_s: float = 0
    longest_delay_s: float = 4
    # It arrives late, and the caller waits for it. A read is stale for that long.
    delay: float = 0
    # It never arrives.
    drop: float = 0
    # It takes effect, but the answer is lost.
    lost_reply: float = 0
    # The caller gives up, and it takes effect afterwards.
    late: float = 0
    # It takes effect, and arrives again later.
    repeat: float = 0
    # Kubernetes answers 429.
    throttle: float = 0


@dataclass(frozen=True, slots=True)
class Call:
    """A write that a process sent. `target` is a plural such as `pods`, or the log's writer."""

    sender: Process
    sent_s: float
    verb: str
    target: str
    namespace: str = ""
    name: str = ""
    uid: str = ""
    # Of a bind.
    node: str = ""
    version: str = ""


class Network:
    """Shared by all processes. While a call takes effect, `landing` is that call."""

    def __init__(self, chance: random.Random) -> None:
        self.log = FaultRates()
        self.kube = FaultRates()
        self.chance = chance
        self.landing: Call | None = None
        # The writes on their way, and a count of all that must land before the world is at rest.
        self.writes: list[Call] = []
        self.in_flight = 0
        # Says for how long a write is held back, if at all. Its sender gives up meanwhile.
        self.hold_s: Callable[[Call], float] | None = None
        # Each `namespace` or `namespace/name` whose binds, evictions and patches meet a dead
        # webhook, with how long they take to fail. And the plurals that nobody may list or watch.
        self.dead_webhooks: dict[str, float] = {}
        self.forbidden: set[str] = set()
        self.loop = asyncio.get_running_loop()

    def calm(self) -> None:
        self.log = FaultRates(self.log.latency_s)
        self.kube = FaultRates(self.kube.latency_s)
        self.hold_s = None

    def happens(self, rate: float) -> bool:
        return rate > 0 and self.chance.random() < rate

    def travel_s(self, fault_rates: FaultRates) -> float:
        if self.happens(fault_rates.delay):
            return self.long_delay_s(fault_rates)
        return fault_rates.latency_s and fault_rates.latency_s * self.chance.random()

    def long_delay_s(self, fault_rates: FaultRates) -> float:
        """Mostly short, so that it races with what comes next, and sometimes very long."""
        return fault_rates.longest_delay_s * self.chance.random() ** 3


class Connection:
    """One process's connection. Its hooks see its writes to the log and to Kubernetes alike."""

    def __init__(self, network: Network, process: Process) -> None:
        self.network = network
        self.process = process
        # Holds "log" and "kube" while the process is cut off from them.
        self.cut: set[str] = set()
        # Called just before a write leaves, and just after it has taken effect.
        self.before_write: Callable[[Call], None] = lambda call: None
        self.after_write: Callable[[Call], None] = lambda call: None

    def fault_rates(self, server: str) -> FaultRates:
        return self.network.log if server == "log" else self.network.kube

    async def reach(self, server: str) -> None:
        """Delay or drop a read on its way to the server."""
        refuse_if_crashed()
        fault_rates = self.fault_rates(server)
        if server in self.cut or self.network.happens(fault_rates.drop):
            await asyncio.sleep(_TIMEOUT_S)
            raise _no_answer(server)
        await asyncio.sleep(self.network.travel_s(fault_rates))
        refuse_if_crashed()

    async def deliver(self, server: str) -> None:
        """Delay a batch of a stream on its way from the server, or break the stream."""
        if delay_s := self.network.travel_s(self.fault_rates(server)):
            await asyncio.sleep(delay_s)
        refuse_if_crashed()
        if server in self.cut or self.network.happens(self.fault_rates(server).drop):
            raise _no_answer(server)

    async def write(self, server: str, call: Call, effect: Callable[[], Result]) -> Result:
        """Once it has left, a write lands whether or not its sender still lives."""
        refuse_if_crashed()
        self.before_write(call)
        refuse_if_crashed()
        network, fault_rates = self.network, self.fault_rates(server)
        if server not in self.cut and not network.happens(fault_rates.drop):
            if network.hold_s and (held_s := network.hold_s(call)):
                self._send(call, effect, held_s)
            elif network.happens(fault_rates.late):
                self._send(call, effect, _TIMEOUT_S + network.long_delay_s(fault_rates))
            else:
                outcome = await self._send(call, effect, network.travel_s(fault_rates))
                refuse_if_crashed()
                if not isinstance(outcome, Exception) and network.happens(fault_rates.repeat):
                    self._send(call, effect, network.long_delay_s(fault_rates))
                if not network.happens(fault_rates.lost_reply):
                    if isinstance(outcome, Exception):
                        raise outcome
                    return outcome
        await asyncio.sleep(_TIMEOUT_S)
        raise _no_answer(server)

    def _send(
        self, call: Call, effect: Callable[[], Result], delay_s: float
    ) -> asyncio.Future[Result | Exception]:
        network = self.network
        answer: asyncio.Future[Result | Exception] = network.loop.create_future()

        def land() -> None:
            network.in_flight -= 1
            network.writes.remove(call)
            network.landing = call
            outcome: Result | Exception
            try:
                outcome = effect()
            except Exception as refusal:
                outcome = refusal
            network.landing = None
            self.after_write(call)
            if not answer.done():
                answer.set_result(outcome)

        network.in_flight += 1
        network.writes.append(call)
        if delay_s:
            network.loop.call_later(delay_s, land, context=Context())
        else:
            network.loop.call_soon(land, context=Context())
        return answer


def _no_answer(server: str) -> Exception:
    if server == "log":
        return LogUnavailable("The log did not answer.")
    return Unavailable("The API server did not answer.")
