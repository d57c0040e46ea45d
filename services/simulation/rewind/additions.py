"""Turns manifests into facts, by letting the real controller and shim see them."""

from wakeline.events.base import CONTROLLER, SHIM, Event
from wakeline.events.types import lifecycle
from wakeline.events.types.namespaces import NamespaceObserved
from wakeline.projections.fold import Fold
from wakeline.projections.state import State
from wakeline.services.common.formats.manifests.scene import Scene
from wakeline.services.common.kube.interface import NAMESPACES
from wakeline.services.simulation.cluster.claim_controller import ClaimController
from wakeline.services.simulation.cluster.volume_controller import VolumeController
from wakeline.services.simulation.loop import EPOCH_MS, run_virtual
from wakeline.services.simulation.what_if import populate
from wakeline.services.simulation.world import World


def facts_of(scene: Scene, past: State, now_ms: int) -> list[Event]:
    """The events that applying the scene at `now_ms` would add to the log."""
    if not any(scene.objects.values()):
        return []
    # Namespaces that the simulated cluster makes by itself must not take the real ones' labels.
    real = past.namespaces.table.by_name.keys() - scene.objects[NAMESPACES].keys()
    return [
        event
        for event in run_virtual(_observe(scene, f"added to {past.digest()}", now_ms))
        if type(event).__module__ != lifecycle.__name__
        if not (isinstance(event, NamespaceObserved) and ("", event.namespace.name) in real)
    ]


async def _observe(scene: Scene, seed: str, now_ms: int) -> list[Event]:
    world = World(seed, scheduler_name=None, stand_ins=False, skew_ms=now_ms - EPOCH_MS)
    world.snapshot_every_s = 0
    populate(world, scene)
    VolumeController(world.cluster)
    ClaimController(world.cluster)
    world.start("simulation", [CONTROLLER, SHIM])
    await world.until(lambda: all(map(world.state.writers.in_sync, (CONTROLLER, SHIM))))
    await world.settle()
    fold = Fold(world.log.log_id)
    steps = (step for entry in world.log.entries for step in fold.steps(entry))
    return [step.event for step in steps if step.event and not step.ignored]
