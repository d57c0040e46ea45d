"""Follows Jobs and PriorityClasses, for what a pod takes from them.

They stay out of the log, since what they say is in each pod's fact. So no work waits for them, and
without the right to read them the shim only warns.
"""

import asyncio
import contextlib
import logging

from msgspec.structs import replace

from wakeline.events.backoff import Backoff
from wakeline.events.facts.pods import Pod
from wakeline.events.position import START
from wakeline.projections.table import Table
from wakeline.services.common.kube.feed import KubeFeed
from wakeline.services.common.kube.interface import (
    JOBS,
    PRIORITY_CLASSES,
    Kube,
    KubeError,
    Resource,
)
from wakeline.services.common.kube.reading.defaults import Default, Defaults, read_default
from wakeline.services.common.runtime.throttled_warning import ThrottledWarning
from wakeline.services.common.runtime.writer import Writer
from wakeline.services.shim.unbound import UnboundPods

logger = logging.getLogger(__name__)
_FIRST_LISTS_TIMEOUT_S = 1


class DefaultsWatcher:
    """One for each term. `defaults` outlives it, so that a new era begins with what was known."""

    def __init__(
        self, kube: Kube, writer: Writer, unbound: UnboundPods, defaults: Defaults
    ) -> None:
        self._kube, self._unbound, self._cluster = kube, unbound, writer.state.cluster
        self._tables = {JOBS: defaults.jobs, PRIORITY_CLASSES: defaults.classes}
        self._tried = {kind: asyncio.Event() for kind in self._tables}
        self._unlisted = set(self._tables)
        # By a Job's UID: whether the news also concerns pods that have a run time already.
        self._news: dict[str, bool] = {}
        self._has_news = asyncio.Event()

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            for kind, table in self._tables.items():
                tasks.create_task(self._follow(kind, table))
            tasks.create_task(self._refresh_waiting_pods())

    async def first_lists(self) -> None:
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(_FIRST_LISTS_TIMEOUT_S):
                for tried in self._tried.values():
                    await tried.wait()

    def with_logged_defaults(self, pod: Pod) -> Pod:
        """While a kind is not listed yet. A backfilled pod that lost its run time would be late."""
        known = self._cluster.pods.get(pod.uid) if self._unlisted else None
        if known is None:
            return pod
        logged = known.fact.spec
        if JOBS in self._unlisted and logged.run_time_s and not pod.spec.run_time_s:
            spec = replace(pod.spec, run_time_s=logged.run_time_s)
            pod = replace(pod, spec=spec, started_ms=known.fact.started_ms)
        if JOBS in self._unlisted and logged.topology and not pod.spec.topology:
            pod = replace(pod, spec=replace(pod.spec, topology=logged.topology))
        if PRIORITY_CLASSES in self._unlisted and logged.evicted_last:
            pod = replace(pod, spec=replace(pod.spec, evicted_last=True))
        return pod

    async def _follow(self, kind: Resource, table: Table[Default]) -> None:
        feed, backoff = KubeFeed(self._kube, kind, read_default), Backoff(longest_s=30)
        warning = ThrottledWarning(logger, f"Reading {kind.plural} for their pods' defaults")
        while True:
            try:
                for uid, default in (dict.fromkeys(table.by_uid) | await feed.list()).items():
                    self._take(table, uid, default)
                self._unlisted.discard(kind)
                self._tried[kind].set()
                if kind == JOBS:
                    # A malformed run time may have been taken off while nobody watched.
                    waiting = (p.fact for p in self._cluster.pending.values())
                    self._news |= {
                        pod.owner.uid: True
                        for pod in waiting
                        if _is_malformed(pod) and pod.owner and pod.owner.kind == kind.kind
                    }
                    self._has_news.set()
                warning.clear()
                async with contextlib.aclosing(feed.follow()) as changes:
                    async for observations in changes:
                        backoff.reset()
                        for uid, default in observations:
                            self._take(table, uid, default)
            except KubeError as fault:
                self._tried[kind].set()
                warning.report(fault)
                await backoff.wait(fault.retry_after_s)

    def _take(self, table: Table[Default], uid: str, default: Default | None) -> None:
        before = table.by_uid.get(uid)
        after = default if default and default.says_anything else None
        if after == before:
            return
        if after:
            table.put(after, START)
        else:
            table.drop(uid)
        if default and table is self._tables[JOBS]:
            for_all = before is not None or bool(default.topology)
            self._news[uid] = for_all or self._news.get(uid, False)
            self._has_news.set()

    async def _refresh_waiting_pods(self) -> None:
        """A touch brings the pod through its own watch again, in order with its other changes."""
        warning = ThrottledWarning(logger, "Passing a Job's run time on to its pods")
        backoff = Backoff(first_s=1, longest_s=60)
        while await self._has_news.wait():
            await backoff.wait()
            self._has_news.clear()
            news, self._news, failed = self._news, {}, False
            for pod in [p.fact for p in self._cluster.pending.values() if p.fact.spec.managed]:
                job, spec = pod.owner.uid if pod.owner else "", pod.spec
                if job in news and (news[job] or not (spec.run_time_s or _is_malformed(pod))):
                    try:
                        await self._unbound.touch(pod.thing())
                    except KubeError as fault:
                        warning.report(fault)
                        self._news[job], failed = news.pop(job), True
                        self._has_news.set()
            if not failed:
                warning.clear()
                backoff.reset()


def _is_malformed(pod: Pod) -> bool:
    return bool(pod.spec.membership.problem) and not pod.spec.membership.awaited
