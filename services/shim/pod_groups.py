"""Writes each PodGroup's phase, since some controllers make no pod while it is empty or Pending.

A PodGroup names no scheduler. It is Wakeline's if its pods are. With no pods yet, it is Wakeline's
once Volcano has had time to mark it and has not: Volcano gives every PodGroup a phase.
"""

import asyncio
import contextlib
import logging
from dataclasses import dataclass, field

from msgspec import Raw

from wakeline.events.backoff import Backoff
from wakeline.events.facts.gangs import PodGroup
from wakeline.events.facts.membership import BY_VOLCANO
from wakeline.events.facts.pods import Pod
from wakeline.projections.gang_runs import Run
from wakeline.projections.membership import gang_defined_by, gang_id_of
from wakeline.services.common.kube.fair_slots import FairSlots
from wakeline.services.common.kube.feed import KubeFeed
from wakeline.services.common.kube.interface import Conflict, Kube, KubeError, NotFound
from wakeline.services.common.kube.reading.batch import (
    POD_GROUPS,
    GroupStatus,
    read_group_status,
    read_pod_group,
)
from wakeline.services.common.kube.reading.common import UNREADABLE
from wakeline.services.common.runtime.throttled_warning import ThrottledWarning
from wakeline.services.common.runtime.writer import Writer

logger = logging.getLogger(__name__)

_CONCURRENT_WRITES = 8
_PAUSE_S = 0.5
# Volcano looks at every PodGroup once a second, unless it is busy or restarting.
_GRACE_S, _GRACE_BESIDE_VOLCANO_S = 3, 60
_ENDED = ("Completed", "Finished", "Failed")


def phase_of(group: PodGroup, pods: list[Pod], run: Run | None) -> str:
    """In the words of its own project. Volcano's Pending would keep the pods from being made."""
    volcano, minimum = group.source == BY_VOLCANO, max(1, group.min_member)
    alive = [pod for pod in pods if not pod.leaving]
    started = sum(bool(pod.node) if volcano else pod.phase == "Running" for pod in alive)
    done = run.done(alive, running=bool(started)).total() if run and pods else 0
    if pods and all(pod.finished for pod in pods):
        if max(done, sum(pod.phase == "Succeeded" for pod in pods)) >= minimum:
            return "Completed" if volcano else "Finished"
        if done + len(pods) >= minimum and any(pod.phase == "Failed" for pod in pods):
            return "Completed" if volcano else "Failed"
    if started + done >= minimum:
        return "Running"
    if volcano:
        return "Inqueue"
    return "Scheduling" if len(alive) + done >= minimum else "Pending"


@dataclass(slots=True)
class _Seen:
    """`backoff` grows while one phase must be written again, as when another writer objects."""

    group: PodGroup
    status: GroupStatus
    written: str = ""
    backoff: Backoff = field(default_factory=lambda: Backoff(_PAUSE_S, longest_s=60))


class PodGroupFeed(KubeFeed[PodGroup]):
    """It also keeps what stays out of the log: each one's status, by UID."""

    def __init__(self, kube: Kube, source: str, writer: Writer) -> None:
        super().__init__(kube, POD_GROUPS[source], self._read_and_note, optional=True)
        self.kind = f"{self.resource.plural}.{self.resource.group}"
        self.seen: dict[str, _Seen] = {}
        self.changed: dict[str, None] = {}
        self.source, self._writer = source, writer

    def forget(self, uid: str) -> None:
        self.seen.pop(uid, None)
        self.changed.pop(uid, None)

    async def list(self) -> dict[str, PodGroup | None]:
        found = await super().list()
        for uid in self.seen.keys() - found.keys():
            self.forget(uid)
        return found

    def _read_and_note(self, raw: Raw) -> PodGroup:
        group = read_pod_group(raw, self.source)
        with contextlib.suppress(*UNREADABLE):
            status = read_group_status(raw)
            seen = self.seen.setdefault(group.uid, _Seen(group, status))
            seen.group, seen.status, self.changed[group.uid] = group, status, None
            self._writer.wake()
        return group


class PhaseWriter:
    """For one source's PodGroups. If it `stands_in` for Volcano, all that have no pods are ours."""

    def __init__(self, writer: Writer, feed: PodGroupFeed, *, stands_in: bool) -> None:
        self._writer, self._feed, self._stands_in = writer, feed, stands_in
        self._table = writer.state.gangs.pod_groups[feed.source]
        self._members: dict[str, dict[str, None]] = {}
        self._pods: dict[str, Pod] = {}
        self._busy: set[str] = set()
        self._volcano_seen = False
        self._slots = FairSlots(_CONCURRENT_WRITES)
        self._warning = ThrottledWarning(logger, "Writing the phases of PodGroups")

    async def run(self) -> None:
        writer, feed, cluster = self._writer, self._feed, self._writer.state.cluster
        await writer.until(lambda: feed.seen)
        changes = cluster.track()
        changes.pods.update(
            {u: None for u, p in cluster.pods.items() if p.fact.spec.membership.gang}
        )
        try:
            async with asyncio.TaskGroup() as tasks:
                while True:
                    await writer.until(lambda: (changes.pods or feed.changed) and self._sees())
                    for uid in changes.pods:
                        self._note(uid)
                    changes.clear()
                    # The feed is ahead of the log, so a new one may have to wait for its event.
                    for uid in [uid for uid in feed.changed if uid in self._table.by_uid]:
                        del feed.changed[uid]
                        self._volcano_seen |= feed.seen[uid].status.marked
                        if uid not in self._busy and self._phase_to_write(uid):
                            self._busy.add(uid)
                            tasks.create_task(self._keep_up(uid))
                    await asyncio.sleep(_PAUSE_S)
        finally:
            cluster.untrack(changes)

    def _sees(self) -> bool:
        return self._writer.state.writers.sees(self._writer.name, self._feed.kind)

    def _note(self, uid: str) -> None:
        if before := self._pods.pop(uid, None):
            members = self._members[id := gang_id_of(before)]
            del members[uid]
            if not members:
                del self._members[id]
        pod = self._writer.state.cluster.pods.get(uid)
        if pod and (id := gang_id_of(pod.fact)).startswith(self._feed.source):
            self._pods[uid] = pod.fact
            self._members.setdefault(id, {})[uid] = None
        for fact in filter(None, (before, self._pods.get(uid))):
            mark = fact.spec.membership.gang
            group = mark and self._table.named(fact.namespace, mark.name)
            if group and group.uid in self._feed.seen:
                self._feed.changed[group.uid] = None

    def _phase_to_write(self, uid: str) -> str:
        seen, group = self._feed.seen.get(uid), self._table.by_uid.get(uid)
        if seen is None or group is None or group.problem:
            return ""
        id, shown = gang_defined_by(group).uid, seen.status
        pods = [self._pods[each] for each in self._members.get(id, ())]
        if pods:
            ours = all(pod.spec.managed for pod in [p for p in pods if not p.finished] or pods)
        else:
            # Volcano holds back one that was made as Pending without writing to it.
            theirs = shown.marked or (self._volcano_seen and shown.phase == "Pending")
            ours = shown.phase not in _ENDED and (self._stands_in or not theirs)
        phase = phase_of(group, pods, self._writer.state.gang_runs.by_id.get(id)) if ours else ""
        return "" if phase == shown.phase else phase

    async def _keep_up(self, uid: str) -> None:
        if not self._stands_in and (seen := self._feed.seen.get(uid)):
            id = gang_defined_by(seen.group).uid
            grace_s = _GRACE_BESIDE_VOLCANO_S if self._volcano_seen else _GRACE_S
            await self._writer.until(lambda: id in self._members, grace_s)
        while self._phase_to_write(uid):
            seen = self._feed.seen[uid]
            with contextlib.suppress(KubeError):
                async with self._slots.slot(seen.group.namespace):
                    if self._sees() and (phase := self._phase_to_write(uid)):
                        await self._write(seen, phase)
            await seen.backoff.wait()
        self._busy.remove(uid)

    async def _write(self, seen: _Seen, phase: str) -> None:
        if phase != seen.written:
            seen.written = phase
            seen.backoff.reset()
        kube, group = self._feed.kube, seen.group.thing()
        at = (self._feed.resource, group.namespace, group.name)
        # The version keeps the write from a namesake, and from one that Volcano has just marked.
        body = {"metadata": {"resourceVersion": seen.status.version}, "status": {"phase": phase}}
        try:
            try:
                await kube.patch(*at, body, subresource="status")
            except NotFound:
                # Volcano's definition has no such subresource.
                await kube.patch(*at, body)
        except (Conflict, NotFound):
            return
        except KubeError as fault:
            self._warning.report(fault)
            # It keeps its slot meanwhile, so a missing right costs few calls however many fail.
            await asyncio.sleep(max(_PAUSE_S, fault.retry_after_s))
            raise
        self._warning.clear()
