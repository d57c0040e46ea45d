"""One seeded run: workloads and faults first, and then everything must come right."""

import hashlib
import logging
from collections.abc import Sequence
from dataclasses import dataclass, field

from wakeline.events.log.interface import Entry
from wakeline.services.common.kube.interface import NODES
from wakeline.services.simulation import objects
from wakeline.services.simulation.discovery import subclasses_in
from wakeline.services.simulation.fuzz.checker import Checker
from wakeline.services.simulation.fuzz.faults import Faults
from wakeline.services.simulation.fuzz.workload import Workload
from wakeline.services.simulation.loop import run_virtual
from wakeline.services.simulation.world import World

logger = logging.getLogger(__name__)

_STEPS = 30
_FAULTY_SHARE_OF_STEPS = 0.35
# Many steps follow each other within one call's time, so that they race with it.
_PAUSES_S = (0, 0.002, 0.005, 0.01, 0.02, 0.1, 0.3, 1.5)
_LIMIT_S = 3600


@dataclass
class Run:
    """`fingerprint` is a hash of every message that was ever appended."""

    seed: int
    workloads: list[str] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)
    failure: BaseException | None = None
    fingerprint: str = ""
    records: int = 0
    binds: int = 0
    log_id: str = ""
    entries: list[Entry] = field(default_factory=list, repr=False)


def all_workloads() -> dict[str, type[Workload]]:
    return subclasses_in(f"{__package__}.workloads", Workload)


def run_seed(
    seed: int, *, workloads: Sequence[str] = (), faults: Sequence[str] | None = None
) -> Run:
    """The seed picks the workloads and the kinds of fault, unless they are given."""
    run = Run(seed)
    try:
        run_virtual(_play(run, workloads, faults), limit_s=_LIMIT_S)
    except Exception as failure:
        run.failure = failure
    return run


async def _play(run: Run, wanted: Sequence[str], kinds: Sequence[str] | None) -> None:
    world = World(run.seed)
    checker, chance, hasher = Checker(world), world.chance("run"), hashlib.sha256()

    def note(entry: Entry) -> None:
        hasher.update(entry.data)
        run.records += 1
        logger.debug("%s: %s", entry.sequence, entry.data.decode())

    world.log.on_entry.append(note)
    run.log_id, run.entries = world.log.log_id, world.log.entries
    _build_cluster(world)
    known = all_workloads()
    run.workloads = list(wanted or _pick_workloads(world, known))
    workloads = [known[name](world, world.chance(name)) for name in run.workloads]
    picked = chance.sample(Faults.KINDS, chance.randint(2, 6))
    picked += ["held_call"] * chance.randrange(2)
    kinds = picked if kinds is None else kinds
    faults = Faults(world, world.chance("faults"))
    run.faults = faults.injected
    try:
        for workload in workloads:
            workload.prepare()
        names = [*world.roles, *(f"{role}@2" for role in world.roles if chance.random() < 0.3)]
        for name in chance.sample(names, len(names)):
            world.start(name)
            await world.run_for(chance.choice(_PAUSES_S[:-2]))
        for _ in range(_STEPS):
            if kinds and chance.random() < _FAULTY_SHARE_OF_STEPS:
                faults.inject(chance.choice(kinds))
            else:
                chance.choice(workloads).step()
            await world.run_for(chance.choice(_PAUSES_S))
        logger.info("Faults stop.")
        faults.end()
        for workload in workloads:
            workload.finish()
        await checker.converge()
    finally:
        run.fingerprint, run.log_id = hasher.hexdigest()[:16], world.log.log_id
        run.binds = world.cluster.calls["bind", "pods"]


def _build_cluster(world: World) -> None:
    chance = world.chance("cluster")
    world.cluster.page_items = chance.choice([3, 500])
    world.network.log.latency_s = chance.choice([0, 0.002, 0.02])
    world.network.kube.latency_s = chance.choice([0, 0.005, 0.05])
    for number in range(chance.randint(3, 4)):
        labels = {objects.ZONE: "ab"[number % 2]}
        cpu, gpus = str(chance.randint(2, 4)), 0 if number else 4
        world.api.add(NODES, objects.node(f"n{number}", cpu, "8Gi", gpus=gpus, labels=labels))


def _pick_workloads(world: World, known: dict[str, type[Workload]]) -> list[str]:
    chance = world.chance("workloads")
    first, *others = chance.sample(list(known), min(len(known), chance.randint(1, 3)))
    sociable = [] if known[first].alone else [name for name in others if not known[name].alone]
    return [first, *sociable]
