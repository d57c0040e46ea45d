"""Follows what explains failures, outside the sync procedure, so that nothing waits for it."""

import asyncio
import functools
import logging
from collections.abc import Callable, Iterator
from contextlib import aclosing, suppress
from typing import Any

from wakeline.events.backoff import Backoff
from wakeline.events.base import Event
from wakeline.events.record import EventTooLarge, encode_event
from wakeline.events.types.health import CoverageChanged
from wakeline.projections.writers import HEALTH
from wakeline.services.common.kube.feed import KubeFeed
from wakeline.services.common.kube.health import tables
from wakeline.services.common.kube.health.pacing import Paced
from wakeline.services.common.kube.health.sources import Source, WarningSource
from wakeline.services.common.kube.interface import (
    PODS,
    Expired,
    Kube,
    KubeError,
    NotFound,
    Refused,
)
from wakeline.services.common.kube.reading.batch import DISRUPTION_BUDGETS
from wakeline.services.common.kube.reading.pods import PodReader
from wakeline.services.common.kube.reading.workloads import (
    WORKLOADS,
    read_budget_status,
    read_workload,
)
from wakeline.services.common.runtime.recollection import recollect
from wakeline.services.common.runtime.writer import Writer

logger = logging.getLogger(__name__)
_OBJECTS_AT_ONCE = 512
_GATHER_S = 0.1
_LOOK_EVERY_S = 1
_LONGEST_PAUSE_S = 2
_TIDY_EVERY_S = 60
# A watch that has lasted this long was not refused.
_STEADY_AFTER_S = 2
_FAULTS_TO_TELL = 3
_BACKLOG = 256


class HealthFollower:
    """One for each term. Pods and nodes come through `pods.saw` and `nodes.saw`.

    `scheduler_name` is that of the pods that Wakeline places, as for `PodReader`.
    """

    def __init__(
        self,
        kube: Kube,
        writer: Writer,
        scheduler_name: str | None,
        binds_are_busy: Callable[[], bool] = lambda: False,
    ) -> None:
        self._kube, self._writer, self._binds_are_busy = kube, writer, binds_are_busy
        self._wake = wake = asyncio.Event()
        health = writer.state.health
        self.pods, self.nodes = tables.PodTable(writer, wake), tables.NodeTable(writer, wake)
        workloads = tables.WorkloadTable(health.workloads, wake)
        budgets = tables.BudgetTable(health.budgets, wake)
        warnings = tables.WarningTable(health.warnings, wake)
        self._tables: list[Paced[Any]] = [self.nodes, workloads, self.pods, budgets, warnings]
        self._sources = [
            *(
                Source(
                    kube,
                    each,
                    functools.partial(read_workload, each.kind),
                    workloads,
                    _of(each.kind),
                )
                for each in WORKLOADS
            ),
            Source(kube, DISRUPTION_BUDGETS, read_budget_status, budgets),
            WarningSource(kube, scheduler_name, warnings),
        ]
        self._untried = {each.name for each in self._sources}
        self._unread: dict[str, str] = {}

    async def run(self, pods_were_listed: Callable[[], bool] = lambda: True) -> None:
        await self._until_in_sync()
        await recollect(self._writer, HEALTH)
        async with asyncio.TaskGroup() as tasks:
            for source in self._sources:
                tasks.create_task(self._follow(source))
            if not pods_were_listed():
                tasks.create_task(self._list_pods())
            tasks.create_task(self._tidy())
            await self._log()

    async def _follow(self, source: Source) -> None:
        loop, backoff, faults = asyncio.get_running_loop(), Backoff(0.5, 30), 0

        def steady() -> None:
            nonlocal faults
            faults = 0
            backoff.reset()
            self._tried(source.name)

        while True:
            timer = None
            try:
                await self._until_in_sync()
                async with aclosing(source.list_in_pages()) as pages:
                    async for _ in pages:
                        await self._yield_to_binds()
                if source.name not in self._unread:
                    self._tried(source.name)
                timer = loop.call_later(_STEADY_AFTER_S, steady)
                await self._watch(source)
            except KubeError as fault:
                faults += not isinstance(fault, Expired)
                refused = isinstance(fault, Refused | NotFound) and fault.status != 401
                if refused or (faults >= _FAULTS_TO_TELL and self._in_sync()):
                    self._tried(source.name, fault.for_log()[:300])
                retry_after_s = fault.retry_after_s
            finally:
                if timer:
                    timer.cancel()
            await backoff.wait(retry_after_s)

    async def _watch(self, source: Source) -> None:
        async with aclosing(source.feed.follow()) as batches:
            async for observations in batches:
                for uid, fact in observations:
                    source.note(uid, fact)
                source.publish()
                if len(observations) < _BACKLOG:
                    await self._yield_to_binds()

    def _tried(self, kind: str, fault: str = "") -> None:
        if fault and kind not in self._unread:
            logger.warning("Failures are explained without %s: %s", kind, fault)
            self._unread[kind] = fault
        elif not fault and kind in self._unread:
            del self._unread[kind]
            logger.info("Reading %s works again.", kind)
        self._untried.discard(kind)
        self._wake.set()

    async def _list_pods(self) -> None:
        """A watch that resumes does not bring again what the last term was still holding back."""
        feed, backoff = KubeFeed(self._kube, PODS, PodReader("")), Backoff(1, 30)
        while True:
            await backoff.wait()
            await self._yield_to_binds()
            watched = self.pods.watched = set()
            feed.on_read = lambda pod, raw: None if pod.uid in watched else self.pods.read(pod, raw)  # noqa: B023
            try:
                async with aclosing(self._kube.list_pages(PODS)) as pages:
                    async for page in pages:
                        for raw in page.items:
                            feed.observe(raw)
                        await self._yield_to_binds()
                return
            except KubeError as fault:
                logger.debug("Pods cannot be listed for their health: %s", fault)
            finally:
                self.pods.watched = None

    async def _log(self) -> None:
        writer, wake = self._writer, self._wake
        while True:
            await wake.wait()
            await asyncio.sleep(_GATHER_S)
            await self._until_in_sync()
            wake.clear()
            all_tried = not self._untried
            for table in self._tables:
                due = table.due()
                for start in range(0, len(due), _OBJECTS_AT_ONCE):
                    await self._yield_to_binds()
                    some = due[start : start + _OBJECTS_AT_ONCE]
                    await writer.append_encoded([e for uid in some for e in self._take(table, uid)])
                    table.landed()
            said = writer.state.writers.unread.get(writer.name)
            if all_tried and (said is None or said.keys() != self._unread.keys()):
                coverage = CoverageChanged(dict(sorted(self._unread.items())))
                await writer.append([self._marked(coverage) if said is None else coverage])
            if any(table.held for table in self._tables) and not wake.is_set():
                with suppress(TimeoutError):
                    async with asyncio.timeout(_LOOK_EVERY_S):
                        await wake.wait()
                wake.set()

    def _take(self, table: Paced[Any], uid: str) -> Iterator[bytes]:
        is_first = table.current(uid) is None
        for event in table.take(uid):
            try:
                yield encode_event(self._marked(event) if is_first else event)
            except EventTooLarge as fault:
                logger.warning("Left out what is known of the object with UID %s: %s", uid, fault)

    def _marked(self, event: Event) -> Event:
        stated = self._writer.stated
        return next(stated.mark_listed([event])) if stated else event

    async def _tidy(self) -> None:
        """A pod or node may go before its health is logged. It gets one round to turn up."""
        missing: set[str] = set()
        while True:
            await asyncio.sleep(_TIDY_EVERY_S)
            await self._until_in_sync()
            were_missing, missing = missing, set()
            for table in self._tables:
                absent = {uid for uid in table.held if not table.can_log(uid)}
                for uid in absent & were_missing:
                    del table.held[uid]
                missing |= absent
                table.tidy()

    def _in_sync(self) -> bool:
        return self._writer.state.writers.sees(self._writer.name)

    async def _until_in_sync(self) -> None:
        await self._writer.until(self._in_sync)

    async def _yield_to_binds(self) -> None:
        """Only for so long, or a cluster that is always busy would have no failures."""
        await asyncio.sleep(0)
        for _ in range(int(_LONGEST_PAUSE_S / _GATHER_S)):
            if not self._binds_are_busy():
                return
            await asyncio.sleep(_GATHER_S)


def _of(kind: str) -> Callable[[Any], bool]:
    return lambda workload: workload.kind == kind
