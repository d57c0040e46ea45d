"""Writes the status and the finalizer of every serving object, each one on its own."""

import asyncio
import logging
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import NamedTuple

from wakeline.events.backoff import Backoff
from wakeline.events.facts.models import Declared, Model, agent_of
from wakeline.projections.models import GRACE_S
from wakeline.projections.readiness import readiness
from wakeline.services.common.kube.fair_slots import FairSlots
from wakeline.services.common.kube.interface import Conflict, Json, Kube, KubeError, NotFound
from wakeline.services.common.kube.serving_kinds import MODELS, ServingFeed, Stored
from wakeline.services.common.runtime.throttled_warning import ThrottledWarning
from wakeline.services.common.runtime.writer import Writer
from wakeline.services.controller.conditions import condition_in
from wakeline.services.controller.models.status import status_in_doubt, status_of

logger = logging.getLogger(__name__)

FINALIZER = "wakeline.dev/serving"
# How long a server that is down may keep a deleted model's finalizer on.
DEAD_SERVER_TIMEOUT_S = 15
# How long a True condition is kept while the log cannot be read.
_LOG_OUTAGE_TIMEOUT_S = 5
# One namespace gets half of them.
_CALLS_AT_ONCE = 32
_LOOK_EVERY_S = 0.5
_BETWEEN_ROUNDS_S = 0.1


@dataclass(frozen=True)
class _Patch:
    body: Json
    subresource: str = ""
    # It takes back a Ready that no longer holds, so it goes first.
    urgent: bool = False


class _Flow(NamedTuple):
    """A queue of patches. Urgent and retried ones have their own, so neither delays the rest."""

    namespace: str
    urgent: bool
    retrying: bool


@dataclass
class _Retry:
    warning: ThrottledWarning
    backoff: Backoff = field(default_factory=partial(Backoff, 0.2, 10))
    at_s: float = 0


class StatusReconciler:
    def __init__(self, kube: Kube, writer: Writer, feeds: Sequence[ServingFeed]) -> None:
        self._kube, self._writer, self._feeds = kube, writer, feeds
        self._models = writer.state.models
        self._now_s = asyncio.get_running_loop().time
        self._grace_ends_s = self._now_s() + GRACE_S
        self._alive: frozenset[str] = frozenset()
        self._down_since_s: dict[str, float] = {}
        self._slots = FairSlots(_CALLS_AT_ONCE)
        # The objects that wait for a slot, each with its flow, and those that have one.
        self._queued: set[tuple[str, _Flow]] = set()
        self._calling: set[str] = set()
        self._calls_ended = 0
        # The resource version that a write replaced, until the watch shows a later one.
        self._replaced: dict[str, str] = {}
        self._retries: dict[str, _Retry] = {}
        # While the log is unreadable: the resource versions whose status may be set to Unknown.
        # A later version may come from a successor that can read the log.
        self._doubtable: dict[str, str] | None = None

    async def run(self) -> None:
        looked_at: object = None
        async with asyncio.TaskGroup() as tasks:
            while True:
                await self._writer.until(lambda: any(feed.stored for feed in self._feeds))
                revision = self._models.revision
                if (inputs := self._inputs()) != looked_at:
                    looked_at = inputs
                    for feed, uid, flow in self._find_due():
                        self._queued.add((uid, flow))
                        tasks.create_task(self._patch(feed, uid, flow))
                await asyncio.sleep(_BETWEEN_ROUNDS_S)
                changed = partial(self._models.changed_since, revision)
                await self._writer.until(changed, _LOOK_EVERY_S)

    def _inputs(self) -> object:
        """Everything that the patches depend on, cheap enough to compare twice a second."""
        now_s = self._now_s()
        self._alive = frozenset(filter(self._is_alive, self._models.servers))
        down = (name for name in self._models.on_server if not self._is_up(name))
        self._down_since_s = {name: self._down_since_s.get(name, now_s) for name in down}
        self._track_log_outage()
        return (
            self._doubtable is None,
            self._models.revision,
            self._calls_ended,
            self._alive,
            now_s < self._grace_ends_s,
            [(feed.revision, self._is_in_sync(feed)) for feed in self._feeds],
            [name for name in self._down_since_s if self._is_dead(name)],
            [uid for uid, retry in self._retries.items() if retry.at_s <= now_s],
        )

    def _track_log_outage(self) -> None:
        if self._writer.follower.blind_for_s() < _LOG_OUTAGE_TIMEOUT_S:
            self._doubtable = None
            return
        # Once the log is back, agents need as long to report, or to be missed, as at a start.
        self._grace_ends_s = self._now_s() + GRACE_S
        if self._doubtable is None:
            stored = (each.metadata for feed in self._feeds for each in feed.stored.values())
            self._doubtable = {each.uid: each.resource_version for each in stored}

    def _is_alive(self, server: str) -> bool:
        """Judged by the agent's heartbeats, since the scheduler that would log it may be down."""
        agent = agent_of(server)
        if self._writer.is_silent(agent):
            return False
        # While a restarted agent syncs, nothing new is known.
        return server in self._alive or self._writer.can_trust(agent)

    def _is_up(self, server: str) -> bool:
        known = self._models.servers.get(server)
        return known is not None and not known.fault and server in self._alive

    def _is_dead(self, server: str) -> bool:
        now_s = self._now_s()
        return now_s - self._down_since_s.get(server, now_s) >= DEAD_SERVER_TIMEOUT_S

    def _is_in_sync(self, feed: ServingFeed) -> bool:
        syncs = self._writer.state.writers.syncs.get(self._writer.name, {})
        needed = (syncs.get(MODELS.plural), syncs.get(feed.resource.plural))
        return self._writer.at_head and all(sync and sync.completed_at for sync in needed)

    def _find_due(self) -> Iterator[tuple[ServingFeed, str, _Flow]]:
        present = {uid for feed in self._feeds for uid in feed.stored}
        self._replaced = {uid: old for uid, old in self._replaced.items() if uid in present}
        self._retries = {uid: retry for uid, retry in self._retries.items() if uid in present}
        for feed in self._feeds:
            for uid, stored in feed.stored.items():
                if patch := self._patch_for(feed, uid):
                    flow = _Flow(stored.metadata.namespace, patch.urgent, uid in self._retries)
                    if (uid, flow) not in self._queued:
                        yield feed, uid, flow

    def _patch_for(self, feed: ServingFeed, uid: str) -> _Patch | None:
        stored = feed.stored.get(uid)
        spec: Declared | None = self._models.tables[feed.kind.fact.kind].by_uid.get(uid)
        if stored is None or uid in self._calling:
            return None
        metadata, retry = stored.metadata, self._retries.get(uid)
        if self._replaced.get(uid) == metadata.resource_version:
            return None
        if retry and retry.at_s > self._now_s():
            return None
        if spec is None or not self._is_in_sync(feed):
            return self._doubt_patch(stored)
        deleting = metadata.deletion_timestamp is not None
        if (spec.generation, spec.deleting) != (metadata.generation, deleting):
            return None
        finalizers = metadata.finalizers or []
        if not deleting and FINALIZER not in finalizers:
            wanted = [*finalizers, FINALIZER]
        elif deleting and FINALIZER in finalizers and self._is_unloaded(spec):
            wanted = [each for each in finalizers if each != FINALIZER]
        else:
            return self._status_patch(spec, stored)
        # If Kubernetes keeps refusing the finalizer, the status still gets its turn.
        status = self._status_patch(spec, stored) if retry else None
        return status or _Patch({"metadata": {"finalizers": wanted or None}})

    def _doubt_patch(self, stored: Stored) -> _Patch | None:
        """While it cannot read the log, the controller only turns True conditions to Unknown."""
        if (self._doubtable or {}).get(stored.metadata.uid) != stored.metadata.resource_version:
            return None
        status = status_in_doubt(stored.status or {}, self._writer.clock.now_ms())
        return _Patch({"status": status}, "status") if status else None

    def _is_unloaded(self, spec: Declared) -> bool:
        if isinstance(spec, Model) and self._now_s() < self._grace_ends_s:
            return False
        slots = self._models.slots_of(spec.uid)
        return all(self._is_dead(s.server) for s in slots if s.state in ("loading", "loaded"))

    def _status_patch(self, spec: Declared, stored: Stored) -> _Patch | None:
        before = stored.status or {}
        found = readiness(self._models, spec, self._is_up)
        if self._now_s() < self._grace_ends_s:
            # Live agents may not have reported yet, and dead ones have not yet been missed.
            judged = before.get("observedGeneration") == spec.generation
            if judged or found.available:
                return None
        status = status_of(spec, found, before, self._writer.clock.now_ms())
        if all(before.get(key) == value for key, value in status.items()):
            return None
        was_ready = condition_in(before, "Ready").get("status") == "True"
        return _Patch({"status": status}, "status", urgent=was_ready and not found.ready)

    async def _patch(self, feed: ServingFeed, uid: str, flow: _Flow) -> None:
        async with self._slots.slot(flow, failing=flow.retrying):
            self._queued.remove((uid, flow))
            if patch := self._patch_for(feed, uid):
                self._calling.add(uid)
                await self._send(feed, feed.stored[uid], patch)
                self._calling.remove(uid)
                self._calls_ended += 1

    async def _send(self, feed: ServingFeed, stored: Stored, patch: _Patch) -> None:
        """The resource version makes a late or repeated patch harmless, also to a namesake."""
        metadata = stored.metadata
        uid, version = metadata.uid, metadata.resource_version
        guarded = patch.body.get("metadata", {}) | {"resourceVersion": version}
        try:
            after = await self._kube.patch(
                feed.resource,
                metadata.namespace,
                metadata.name,
                patch.body | {"metadata": guarded},
                subresource=patch.subresource,
            )
        except (Conflict, NotFound):
            if self._doubtable:
                # Without the log the watch stands still, so no later version would come.
                self._doubtable.pop(uid, None)
            self._retry_later(feed, stored)
        except KubeError as fault:
            self._retry_later(feed, stored, fault.retry_after_s).warning.report(fault)
        else:
            gone = metadata.deletion_timestamp and not patch.subresource
            if gone or after["metadata"].get("resourceVersion") != version:
                self._replaced[uid] = version
                self._retries.pop(uid, None)
            else:
                dropped = "Kubernetes dropped the change. Apply the output of `wakeline crds`."
                self._retry_later(feed, stored).warning.report(dropped)

    def _retry_later(self, feed: ServingFeed, stored: Stored, at_least_s: float = 0) -> _Retry:
        metadata = stored.metadata
        activity = f"Writing the {feed.resource.kind} {metadata.namespace}/{metadata.name}"
        retry = self._retries.setdefault(metadata.uid, _Retry(ThrottledWarning(logger, activity)))
        retry.at_s = self._now_s() + max(retry.backoff.next_delay_s(), at_least_s)
        return retry
