"""Writes a placed pod's devices to its claims, and takes back what a placement has left behind.

Kubernetes accepts one device in two claims, so each write is first announced in an annotation, and
made only once the log shows that. It carries the announcement's resource version. Any later shim,
on this log or another, then sees the devices as taken until it has removed the annotation, which
makes the write fail.
"""

import asyncio
import contextlib
import logging
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass, field

import msgspec

from wakeline.events.backoff import Backoff
from wakeline.events.facts.devices import MOST_CONSUMERS, DeviceClaim, DeviceClass
from wakeline.events.position import Position
from wakeline.projections.devices import DEVICE_KINDS
from wakeline.projections.pods import PodState
from wakeline.services.common.kube.fair_slots import FairSlots
from wakeline.services.common.kube.interface import (
    Conflict,
    Json,
    Kube,
    KubeError,
    NotFound,
    Refused,
)
from wakeline.services.common.kube.nesting import encode_for_reading
from wakeline.services.common.kube.reading.cutting import read_to_fit
from wakeline.services.common.kube.reading.devices import (
    ANNOUNCEMENT,
    DELETE_PROTECTION,
    DEVICE_CLAIMS,
    DEVICE_CLASSES,
    Announcement,
    read_device_claim,
)
from wakeline.services.common.runtime.throttled_warning import ThrottledWarning
from wakeline.services.common.runtime.writer import Writer
from wakeline.services.shim.allocations import allocation_status, objection_to

logger = logging.getLogger(__name__)
_CONCURRENT_CALLS = 128
_FIRST_WINDOW = 4
_LOOK_AGAIN_S = 15
# A very large gang's grants can come a record after its placement.
_GRANT_TIMEOUT_S = 1
# These say nothing of whether the pod could use its claim where it is.
_UNJUDGED = ("NotInSync", "BindInDoubt", "AwaitingUpgrade", "Held")


@dataclass(slots=True)
class _Turns:
    """Writes to one claim take turns. One of them reserves it for all the pods that are placed."""

    lock: asyncio.Lock = field(default_factory=asyncio.Lock)
    waiting: int = 0
    reserved: set[tuple[str, Position]] = field(default_factory=set)


class ClaimWriter:
    """One for each term."""

    def __init__(self, kube: Kube, writer: Writer) -> None:
        self._kube, self._writer = kube, writer
        self._state, self._devices = writer.state, writer.state.devices
        self._slots = FairSlots(_CONCURRENT_CALLS, _FIRST_WINDOW)
        self._turns: dict[str, _Turns] = {}
        self._configs: dict[str, tuple[DeviceClass, list[Json]]] = {}
        self._releasing: set[str] = set()
        self._warning = ThrottledWarning(logger, "Releasing a resource claim")
        # By claim UID: who waits for the log to show a change to it.
        self._watchers: dict[str, asyncio.Event] = {}

    async def prepare(self, pod: PodState) -> str:
        """Return "" once the log shows each claim reserved for it, or else why it must not bind.

        It may raise KubeError, and can be called again at any point.
        """
        placed_at, fact = pod.placed_at, pod.fact
        await self._writer.until(self._is_in_sync)
        for claim in self._devices.claims_of(fact):
            async with self._turn(claim.uid) as turns:
                is_done = (fact.uid, placed_at) in turns.reserved
                if not is_done and (objection := await self._reserve(pod, placed_at, claim, turns)):
                    return objection
        return ""

    async def run(self) -> None:
        """Release each claim that is left over, and tell those who wait for a claim to change."""
        await self._writer.until(lambda: self._devices.claims)
        devices, pods, seen = self._devices, self._state.cluster.track(), -1
        try:
            async with asyncio.TaskGroup() as tasks:
                while True:
                    changes = devices.changes.changed_since(seen) if seen >= 0 else None
                    seen = devices.changes.revision
                    uids = [*devices.claims.by_uid, *self._watchers] if changes is None else []
                    uids += (uid for _, uid in changes or ())
                    pending = filter(None, map(self._state.cluster.pending.get, pods.pods))
                    claiming = (pod.fact for pod in pending if pod.fact.device_claims)
                    uids += (claim.uid for pod in claiming for claim in devices.claims_of(pod))
                    pods.clear()
                    for uid in dict.fromkeys(uids):
                        if watcher := self._watchers.get(uid):
                            watcher.set()
                        if uid not in self._releasing and self._leftover(uid):
                            self._releasing.add(uid)
                            tasks.create_task(self._release(uid))
                    await self._writer.until(
                        lambda: pods.pods or devices.changes.revision != seen  # noqa: B023
                    )
        finally:
            self._state.cluster.untrack(pods)

    def _is_in_sync(self) -> bool:
        return self._writer.current and self._state.writers.sees(self._writer.name, *DEVICE_KINDS)

    @contextlib.asynccontextmanager
    async def _turn(self, uid: str) -> AsyncIterator[_Turns]:
        turns = self._turns.setdefault(uid, _Turns())
        turns.waiting += 1
        try:
            async with turns.lock:
                yield turns
        finally:
            turns.waiting -= 1
            if not turns.waiting:
                del self._turns[uid]

    async def _reserve(
        self, pod: PodState, placed_at: Position, claim: DeviceClaim, turns: _Turns
    ) -> str:
        devices, uid = self._devices, claim.uid

        def objection() -> str:
            if (
                self._state.cluster.placed.get(pod.fact.uid) is not pod
                or pod.placed_at != placed_at
            ):
                return "it was withdrawn"
            return objection_to(self._state, pod, devices.claims.by_uid.get(uid))

        await self._until(uid, devices.allocation_of, _GRANT_TIMEOUT_S)
        if found := objection():
            return found
        allocation = devices.allocation_of(devices.claims.by_uid[uid])
        assert allocation
        configs = await self._class_configs(claim)
        mark = Announcement(self._writer.clock.new_id(), allocation)
        annotations = {ANNOUNCEMENT: msgspec.json.encode(mark).decode()}
        metadata = {"uid": uid, "finalizers": [DELETE_PROTECTION], "annotations": annotations}
        live = await self._patch(claim, {"metadata": metadata}, strategic=True)
        # It also proves that the term still lasts, and that earlier allocations are all known.
        is_logged = await self._until(uid, lambda each: each.write_id == mark.id)
        await self._writer.until(self._is_in_sync)
        if found := objection():
            return found
        if not is_logged or devices.allocation_of(devices.claims.by_uid[uid]) != allocation:
            raise Conflict(f"{claim.thing()} changed while it was being allocated")
        status, change = live.get("status") or {}, Json()
        consumers = {each["uid"]: each for each in status.get("reservedFor") or ()}
        placed = [
            each for each in (pod, *devices.users_of(claim)) if self._may_reserve(each, claim)
        ]
        for fact in (each.fact for each in placed):
            if len(consumers) < MOST_CONSUMERS:
                consumers.setdefault(
                    fact.uid, {"resource": "pods", "name": fact.name, "uid": fact.uid}
                )
        if pod.fact.uid not in consumers:
            return f"resourceclaim {claim.name} is reserved for {MOST_CONSUMERS} others"
        covered = {(each.fact.uid, each.placed_at) for each in placed if each.fact.uid in consumers}
        if not status.get("allocation"):
            change["allocation"] = allocation_status(claim, allocation, live, configs)
        await self._write_status(claim, live, change | {"reservedFor": list(consumers.values())})
        # Kubernetes may take a pod that has gone off the claim again before the log shows it on.
        unbound = self._state.cluster.placed.keys()
        is_logged = await self._until(
            uid, lambda each: {u for u, _ in covered if u in unbound} <= {*each.reserved_for}
        )
        if (found := objection()) or is_logged:
            turns.reserved |= set() if found else covered
            return found
        raise Conflict(f"the reservation of {claim.thing()} has not been seen")

    def _may_reserve(self, pod: PodState, claim: DeviceClaim) -> bool:
        current = self._devices.claims.by_uid.get(claim.uid)
        is_placed = pod.fact.uid in self._state.cluster.placed
        return is_placed and not objection_to(self._state, pod, current)

    async def _class_configs(self, claim: DeviceClaim) -> dict[str, list[Json]]:
        """The log has no parameters, so they are read from each class that has some."""
        found = {}
        for name in dict.fromkeys(way.device_class for each in claim.spec.wanted for way in each):
            fact = self._devices.classes.named("", name)
            if fact and fact.configured:
                if name not in self._configs or self._configs[name][0] != fact:
                    live = await self._kube.get(DEVICE_CLASSES, "", name)
                    self._configs[name] = (fact, live["spec"].get("config") or [])
                found[name] = self._configs[name][1]
        return found

    async def _until(
        self, uid: str, holds: Callable[[DeviceClaim], object], timeout_s: float = _LOOK_AGAIN_S
    ) -> bool:
        """Whether the log comes to show that of the claim. Only whoever has its turn may ask."""
        claims, changed = self._devices.claims.by_uid, asyncio.Event()
        self._watchers[uid] = changed
        try:
            with contextlib.suppress(TimeoutError):
                async with asyncio.timeout(timeout_s):
                    while uid in claims and not holds(claims[uid]):
                        changed.clear()
                        await changed.wait()
        finally:
            del self._watchers[uid]
        return uid in claims and bool(holds(claims[uid]))

    async def _patch(
        self, claim: DeviceClaim, body: Json, *, subresource: str = "", strategic: bool = False
    ) -> Json:
        namespace, name = claim.namespace, claim.name
        try:
            async with self._slots.slot(namespace):
                return await self._kube.patch(
                    DEVICE_CLAIMS,
                    namespace,
                    name,
                    body,
                    subresource=subresource,
                    strategic=strategic,
                )
        except Refused as fault:
            # Kubernetes goes on to quote the value, which may hold opaque parameters.
            message = str(fault).partition(": Invalid value")[0]
            raise Refused(message, fault.status, fault.reason) from None

    async def _write_status(self, claim: DeviceClaim, live: Json, status: Json) -> None:
        metadata = {"resourceVersion": live["metadata"]["resourceVersion"]}
        await self._patch(claim, {"metadata": metadata, "status": status}, subresource="status")

    def _leftover(self, uid: str) -> tuple[str, ...] | None:
        claim = self._devices.claims.by_uid.get(uid)
        return self._leftover_of(claim) if claim else None

    def _leftover_of(self, claim: DeviceClaim) -> tuple[str, ...] | None:
        """None if all is well. Otherwise the claim's own UID, and those of pods to take off it."""
        users = list(self._devices.users_of(claim))
        is_placing = any(each.node and not each.fact.node for each in users)
        if claim.allocation is None:
            return (claim.uid,) if claim.write_id and not is_placing else None
        doubts = self._state.doubts.by_pod
        stuck = [
            each
            for each in users
            if not each.node and each.fact.spec.managed and each.fact.uid not in doubts
            if each.wait and each.wait.code not in _UNJUDGED
        ]
        if uids := [each.fact.uid for each in stuck if each.fact.uid in claim.reserved_for]:
            return (claim.uid, *uids)
        # Kubernetes never frees a claim that is reserved for nobody.
        is_idle = not claim.reserved_for and not is_placing
        blocks = any(each.wait and "DeviceClaimElsewhere" in each.wait.nodes for each in stuck)
        blocks |= bool(stuck) and self._devices.is_contested(claim)
        return (claim.uid,) if is_idle and blocks else None

    async def _release(self, uid: str) -> None:
        backoff = Backoff(longest_s=30)
        try:
            while self._leftover(uid):
                await self._writer.until(self._is_in_sync)
                try:
                    async with self._turn(uid):
                        await self._release_once(uid)
                except KubeError as fault:
                    if not isinstance(fault, Conflict | NotFound):
                        self._warning.report(fault)
                    await backoff.wait(fault.retry_after_s)
        finally:
            self._releasing.discard(uid)

    async def _release_once(self, uid: str) -> None:
        """A later shim changes the claim before it uses it, so a late release fails."""
        claim = self._devices.claims.by_uid.get(uid)
        if claim is None:
            return
        async with self._slots.slot(claim.namespace):
            live = await self._kube.get(DEVICE_CLAIMS, claim.namespace, claim.name)
        await self._writer.confirm()
        if read_to_fit(read_device_claim, encode_for_reading(live))[0] != claim:
            raise Conflict(f"the log does not show {claim.thing()} as it is yet")
        if not self._is_in_sync() or (leftover := self._leftover_of(claim)) is None:
            return
        meta = live["metadata"]
        if claim.allocation is None:
            metadata = {
                "resourceVersion": meta["resourceVersion"],
                "finalizers": [each for each in meta["finalizers"] if each != DELETE_PROTECTION],
                "annotations": {ANNOUNCEMENT: None},
            }
            await self._patch(claim, {"metadata": metadata})
        elif left := [
            e for e in live["status"].get("reservedFor") or () if e["uid"] not in leftover
        ]:
            await self._write_status(claim, live, {"reservedFor": left})
        else:
            await self._write_status(
                claim, live, dict.fromkeys(("reservedFor", "allocation", "devices"))
            )
        await self._until(uid, lambda each: each != claim)
