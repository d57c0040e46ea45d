"""Runs the production services on a scene until nothing more happens, and says how it ended."""

import asyncio
import math
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass

from wakeline.events.base import SCHEDULER, SHIM
from wakeline.events.errors import InputError
from wakeline.projections.state import State
from wakeline.services.common.formats.manifests.scene import Scene, Staged
from wakeline.services.common.kube.interface import (
    NAMESPACES,
    PODS,
    WORKER_SETS,
    Json,
    KubeError,
    Resource,
    Scope,
)
from wakeline.services.common.kube.reading.batch import DISRUPTION_BUDGETS
from wakeline.services.common.kube.reading.common import read_time_ms
from wakeline.services.common.runtime.leadership import Role
from wakeline.services.common.runtime.writer import Writer
from wakeline.services.common.scheduling.core import Core
from wakeline.services.scheduler.service import Scheduler
from wakeline.services.shim.service import Shim
from wakeline.services.simulation.arithmetic import is_finished, node_of, uid_of
from wakeline.services.simulation.cluster.api_server import is_ready
from wakeline.services.simulation.cluster.claim_controller import ClaimController
from wakeline.services.simulation.cluster.selectors import selects
from wakeline.services.simulation.cluster.stand_ins import Kubelet, budget_status
from wakeline.services.simulation.cluster.store import Write, key_of
from wakeline.services.simulation.cluster.volume_controller import VolumeController
from wakeline.services.simulation.loop import EPOCH_MS, Stuck, run_virtual
from wakeline.services.simulation.world import World

_INSTANCE = "simulation"
# Longer than the pauses between evictions, and far shorter than a gang's deadline.
_QUIET_S = 15
_LIMIT_S = 600
_LONGEST_DELAY_S = 3600
_KEPT_FROM_DUMPS = ("uid", "creationTimestamp", "deletionTimestamp", "deletionGracePeriodSeconds")
_RUNNING = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}


@dataclass
class Outcome:
    """`had_node` has the UIDs of the pods that came with one. `evicted` are as they last were."""

    state: State
    had_node: set[str]
    evicted: list[Json]
    at_rest: bool
    worker_sets: list[Json]


def schedule(scene: Scene, progress: Callable[[int, int], None] = lambda *_: None) -> Outcome:
    """`progress` hears how many pods have been bound, of those that waited."""
    return run_virtual(_play(scene, progress))


def populate(world: World, scene: Scene) -> None:
    """Put the scene's objects in a cluster that nobody watches yet."""
    uids: set[str] = set()
    for resource, objects in scene.objects.items():
        for staged in objects.values():
            _add(world, resource, staged, uids)
    world.cluster.compact()


class _Deferred:
    """A role that starts only once `cue` is set, so that all the pods compete at once."""

    def __init__(self, role: Role) -> None:
        self.name = role.name
        self.cue = asyncio.Event()
        self._role = role

    async def lead(self, writer: Writer) -> None:
        await self.cue.wait()
        await self._role.lead(writer)


async def _play(scene: Scene, progress: Callable[[int, int], None]) -> Outcome:
    # The clock starts after the dump was taken, or its pods would never be old enough to preempt.
    made = (each.body["metadata"].get("creationTimestamp") for each in scene.objects[PODS].values())
    skew_ms = max([EPOCH_MS, *map(read_time_ms, made)]) - EPOCH_MS
    world = World(scheduler_name=None, stand_ins=False, skew_ms=skew_ms)
    world.snapshot_every_s = 0
    populate(world, scene)
    had_node = {uid_of(pod) for pod in world.api.items(PODS) if node_of(pod)}
    # Nothing runs here, so pods never start. Those that are evicted must still go.
    Kubelet(world.cluster, start_s=math.inf)
    VolumeController(world.cluster)
    ClaimController(world.cluster)
    scheduler = _Deferred(Scheduler())
    world.roles[SCHEDULER] = lambda _: scheduler
    # Places in line are written slowly, so a backlog would never come to rest.
    world.roles[SHIM] = lambda kube: Shim(kube, None, writes_places=False)
    world.start(_INSTANCE, list(world.roles))
    host = world.instances[_INSTANCE].host
    assert host is not None
    await world.until(lambda: host.follower.state.writers.in_sync(SHIM))
    await _settle(world, quiet_s=2)
    evicted: list[Json] = []
    waiting = len(host.follower.state.cluster.pending)

    def observe(write: Write) -> None:
        if write.resource == PODS and write.before and not write.after and node_of(write.before):
            evicted.append(write.before)
        progress(world.cluster.calls["bind", "pods"], waiting)

    world.cluster.observe(observe)
    scheduler.cue.set()
    await world.run_for(_QUIET_S)
    at_rest = await _settle(world, _QUIET_S)
    left_s = (_last_delay_ends_ms(host.follower.state) - world.clock.now_ms()) / 1000
    if at_rest and left_s > -1:
        await world.run_for(min(left_s, _LONGEST_DELAY_S) + _QUIET_S)
        at_rest = await _settle(world, _QUIET_S)
    return Outcome(host.follower.state, had_node, evicted, at_rest, world.api.items(WORKER_SETS))


def _last_delay_ends_ms(state: State) -> int:
    """When every pod that waits is old enough to preempt."""
    pods = [pod.fact for pod in state.cluster.pending.values()]
    with closing(Core(state, state.time_ms)) as core:
        return max((core.quota.preempts_from_ms([pod]) for pod in pods), default=0)


async def _settle(world: World, quiet_s: float) -> bool:
    try:
        await world.settle(quiet_s, _LIMIT_S)
    except Stuck:
        return False
    return True


def _add(world: World, resource: Resource, staged: Staged, uids: set[str]) -> None:
    body, given = staged.body, staged.body["metadata"]
    if resource == PODS and node_of(body) and "status" not in body:
        body = body | {"status": _RUNNING}
    if resource.namespaced and not given.get("namespace"):
        body = body | {"metadata": given | {"namespace": "default"}}
    try:
        # A new cluster has some namespaces and priority classes already.
        if not resource.namespaced and world.api.find(resource, "", given["name"]):
            world.api.delete(resource, "", given["name"])
        added = world.api.add(resource, body)
    except KubeError as refusal:
        cause = f"Kubernetes would refuse it: {refusal}"
        raise staged.source.error((), cause) if staged.source else InputError(cause) from None
    # Nobody watches yet, so the stored object can still be given its identity from the dump.
    kept = ("uid",) if resource == NAMESPACES else _KEPT_FROM_DUMPS
    added["metadata"].update((key, given[key]) for key in kept if key in given)
    if not uid_of(added) or uid_of(added) in uids:
        # A copy of a dumped object, under a new name, is another object.
        added["metadata"]["uid"] = world.clock.new_id()
    uids.add(uid_of(added))
    if "deletionTimestamp" in added["metadata"]:
        # A dump is one moment, at which this still takes its room.
        added["metadata"]["finalizers"] = ["wakeline.dev/as-dumped"]
    if resource == DISRUPTION_BUDGETS:
        stated = body.get("status", {}) if "uid" in given else _budget_status(world, added)
        added["status"] = stated | {"observedGeneration": added["metadata"]["generation"]}


def _budget_status(world: World, budget: Json) -> Json:
    """What the disruption controller would write, if every pod in the scene were expected."""
    spec, nearby = budget["spec"], world.api.items(PODS, Scope(key_of(budget)[0]))
    pods = [pod for pod in nearby if selects(spec.get("selector"), pod) and not is_finished(pod)]
    return budget_status(spec, len(pods), sum(map(is_ready, pods)))
