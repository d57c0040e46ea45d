"""The production services on a memory log, a simulated cluster and virtual time.

async def story() -> None:
    world = World(seed=1)
    world.api.add(NODES, node("n1"))
    world.start_all()
    world.api.add(PODS, pod("web"))
    await world.settle()
    world.crash("scheduler")

run_virtual(story())
"""

import asyncio
import random
from collections.abc import Callable, Sequence
from contextvars import Context
from dataclasses import dataclass, field

from wakeline.events.base import CONTROLLER, SCHEDULER, SHIM
from wakeline.projections.fold import Fold
from wakeline.projections.scopes import Scope
from wakeline.projections.snapshots import MemorySnapshots
from wakeline.projections.state import State
from wakeline.services.common.kube.interface import Json, Kube
from wakeline.services.common.runtime.eras import start_era
from wakeline.services.common.runtime.host import Host
from wakeline.services.common.runtime.leadership import Role
from wakeline.services.controller.service import Controller
from wakeline.services.scheduler.service import Scheduler
from wakeline.services.shim.service import Shim
from wakeline.services.simulation.cluster.cluster import SimulatedCluster
from wakeline.services.simulation.cluster.stand_ins import (
    DisruptionController,
    GarbageCollector,
    Kubelet,
)
from wakeline.services.simulation.kube_port import KubePort
from wakeline.services.simulation.log_port import LogPort, SharedLog
from wakeline.services.simulation.loop import Process, Stuck, VirtualClock
from wakeline.services.simulation.network import Call, Connection, Network

# Longer than a standby takes to notice silence.
QUIET_S = 3.5
# How the data directory of every simulated process is known in the log.
SIMULATED_HOME = "simulated"
_LOOK_EVERY_S = 0.05


@dataclass
class Instance:
    """A place where a service runs. Its data directory and clock outlive each process."""

    name: str
    roles: Sequence[str]
    clock: VirtualClock
    snapshots: MemorySnapshots = field(default_factory=MemorySnapshots)
    cut: set[str] = field(default_factory=set)
    process: Process | None = None
    host: Host | None = None
    # Appends and Kubernetes writes, over all its processes.
    writes: int = 0
    before_write: Callable[[Call], None] | None = None
    after_write: Callable[[Call], None] | None = None

    @property
    def running(self) -> bool:
        return self.process is not None and self.process.alive


class World:
    """An instance is named after its role, and a standby as in `shim@2`.

    `roles` makes each role from its Kubernetes client: replace or add entries before starting.
    `run_for`, `until` and `settle` raise what a service has raised, or a rule has found.
    """

    def __init__(
        self,
        seed: int | str = 0,
        *,
        scheduler_name: str | None = "wakeline",
        stand_ins: bool = True,
        skew_ms: int = 0,
    ) -> None:
        self.seed = seed
        self.scheduler_name = scheduler_name
        self.clock = VirtualClock(f"{seed} cluster", skew_ms)
        self.cluster = SimulatedCluster(self.clock)
        self.api = self.cluster.direct
        if stand_ins:
            self.kubelet = Kubelet(self.cluster)
            self.garbage_collector = GarbageCollector(self.cluster)
            DisruptionController(self.cluster)
        self.log = SharedLog(self.clock.new_id())
        self.network = Network(self.chance("network"))
        self.instances: dict[str, Instance] = {}
        self.roles: dict[str, Callable[[Kube], Role]] = {
            CONTROLLER: lambda kube: Controller(kube, scheduler_name=scheduler_name or "wakeline"),
            SHIM: lambda kube: Shim(kube, scheduler_name=scheduler_name),
            SCHEDULER: lambda _: Scheduler(),
        }
        self.snapshot_every_s = 1.0
        self.failure: BaseException | None = None
        self._loop = asyncio.get_running_loop()
        self._fold: Fold | None = None
        self._active_s = self._loop.time()
        self.cluster.observe(self._stir)
        self.log.on_entry.append(self._stir)
        self.log.on_loss.append(self._forget_fold)

    @property
    def now_s(self) -> float:
        return self._loop.time()

    @property
    def state(self) -> State:
        """The log as it is now, folded by a reader that no fault reaches."""
        fold = self._fold = self._fold or Fold(self.log.log_id)
        entries = self.log.entries
        for entry in entries[max(0, fold.sequence + 1 - entries[0].sequence) :] if entries else ():
            fold.apply(entry)
        return fold.state

    def replay(self, scope: Scope) -> State:
        """What a process that folds only that much of the log should hold now."""
        fold = Fold(self.log.log_id, State(scope))
        for entry in self.log.entries:
            fold.apply(entry)
        return fold.state

    def is_ours(self, pod: Json) -> bool:
        return self.scheduler_name in (None, pod["spec"]["schedulerName"])

    def chance(self, purpose: str) -> random.Random:
        """Randomness for one purpose, so that one part's draws do not shift another's."""
        return random.Random(f"{self.seed} {purpose}")

    def instance(self, name: str, roles: Sequence[str] = ()) -> Instance:
        if name not in self.instances:
            clock = VirtualClock(f"{self.seed} {name}", self.clock.skew_ms)
            self.instances[name] = Instance(name, roles or [name.partition("@")[0]], clock)
        return self.instances[name]

    def leader(self, role: str) -> str | None:
        """The instance that holds the role's term, by the log. It may have died since."""
        term = self.state.writers.terms.current.get(role)
        return term.instance if term and not term.released else None

    def start(self, name: str, roles: Sequence[str] = ()) -> None:
        """Start it unless it runs. Give `roles` to run several in one process."""
        instance = self.instance(name, roles)
        if not instance.running:
            process = instance.process = Process(name)
            connection = Connection(self.network, process)
            connection.cut = instance.cut
            connection.before_write = lambda call: _before_write(instance, call)
            connection.after_write = lambda call: (
                instance.after_write and instance.after_write(call)
            )
            kube = KubePort(self.cluster, connection)
            players = [self.roles[role](kube) for role in instance.roles]
            instance.host = Host(
                LogPort(self.log, connection),
                players,
                clock=instance.clock,
                instance=name,
                homes={player.name: f"{SIMULATED_HOME} {name}" for player in players},
                snapshots=instance.snapshots if self.snapshot_every_s else None,
                snapshot_every_s=self.snapshot_every_s,
                snapshot_after_events=10,
            )
            process.spawn(self._run(instance.host, process))
            self._stir()

    def start_all(self, *, standbys: bool = False) -> None:
        for name in [*self.roles, *(f"{role}@2" for role in self.roles if standbys)]:
            self.start(name)

    def crash(self, name: str) -> None:
        """Like kill -9. Calls that it has sent still land."""
        if process := self.instances[name].process:
            process.crash()
            self._stir()

    def restart(self, name: str) -> None:
        self.crash(name)
        self.start(name)

    def stop(self, name: str) -> None:
        """Like SIGTERM. `instances[name].running` turns false once it has given up its term."""
        if host := self.instances[name].host:
            host.stop()
            self._stir()

    def pause(self, name: str) -> None:
        if process := self.instances[name].process:
            process.pause()
            self._stir()

    def resume(self, name: str) -> None:
        if process := self.instances[name].process:
            process.resume()
            self._stir()

    def cut(self, name: str, server: str) -> None:
        """Cut it off from the "log" or from "kube" until `heal`."""
        self.instance(name).cut.add(server)
        self._stir()

    def heal(self, name: str) -> None:
        self.instance(name).cut.clear()
        self._stir()

    def crash_at_write(
        self, name: str, number: int, *, after: bool, restart_after_s: float | None = 0.1
    ) -> None:
        """Crash it just before or after its write with this number, counting from 1, from now."""
        instance = self.instance(name)
        sent: list[Call] = []

        def crash(call: Call) -> None:
            if len(sent) == number and call is sent[-1]:
                instance.before_write = instance.after_write = None
                self.crash(name)
                if restart_after_s is not None:
                    self.later(restart_after_s, lambda: self.start(name))

        def count(call: Call) -> None:
            if len(sent) < number:
                sent.append(call)
                if not after:
                    crash(call)

        instance.before_write, instance.after_write = count, crash if after else None

    def wipe_log(self) -> None:
        self.log.wipe(self.clock.new_id())

    async def start_era(self, reason: str = "the simulation asked for one") -> None:
        await start_era(self.log, self.clock, reason)

    def later(self, delay_s: float, act: Callable[[], object]) -> None:
        """Act outside every process, so that no crash or pause affects it."""
        self._loop.call_later(delay_s, act, context=Context())

    def fail(self, failure: BaseException) -> None:
        self.failure = self.failure or failure

    async def run_for(self, duration_s: float) -> None:
        await asyncio.sleep(duration_s)
        if self.failure:
            raise self.failure

    async def until(self, condition: Callable[[], object], limit_s: float = 120) -> None:
        deadline_s = self.now_s + limit_s
        while not condition():
            if self.now_s > deadline_s:
                raise Stuck(f"The condition is still false after {limit_s} s.")
            await self.run_for(_LOOK_EVERY_S)

    async def settle(self, quiet_s: float = QUIET_S, limit_s: float = 600) -> None:
        """Run until neither the log nor the cluster has changed for `quiet_s`."""
        deadline_s = self.now_s + limit_s
        while (left_s := self._active_s + quiet_s - self.now_s) > 0 or self.network.in_flight:
            if self.now_s > deadline_s:
                last = [entry.data[:400].decode() for entry in self.log.entries[-3:]]
                raise Stuck("\n".join([f"Still not at rest after {limit_s} s:", *last]))
            await self.run_for(max(left_s, _LOOK_EVERY_S))
        await self.run_for(0)

    async def _run(self, host: Host, process: Process) -> None:
        try:
            await host.run()
        except Exception as fault:
            if process.alive:
                self.fail(fault)
        self.later(0, process.crash)

    def _stir(self, _: object = None) -> None:
        self._active_s = self._loop.time()

    def _forget_fold(self) -> None:
        self._fold = None
        self._stir()


def _before_write(instance: Instance, call: Call) -> None:
    instance.writes += 1
    if instance.before_write:
        instance.before_write(call)
