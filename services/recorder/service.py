"""The recorder's role: the shim's syncs without its effects, and a few more."""

import asyncio
import logging
from collections.abc import Iterable, Sequence
from typing import Any

from wakeline.events.backoff import Backoff
from wakeline.events.base import RECORDER, Event
from wakeline.events.facts.watched import Notice
from wakeline.events.types.watched import (
    NoticeExpired,
    NoticeObserved,
)
from wakeline.projections.state import State
from wakeline.services.common.kube.feed import FORBIDDEN, KubeFeed
from wakeline.services.common.kube.health.following import HealthFollower
from wakeline.services.common.kube.interface import (
    EVENTS,
    NODES,
    NOTHING,
    PODS,
    Kube,
    KubeError,
    Refused,
    Scope,
)
from wakeline.services.common.kube.mirrors import NodeMirror, PodMirror
from wakeline.services.common.kube.owners.feed import OwnedPods
from wakeline.services.common.kube.placement_kinds import placement_kinds
from wakeline.services.common.kube.reading.nodes import read_node
from wakeline.services.common.kube.reading.pods import PodReader
from wakeline.services.common.kube.reading.watched import (
    is_about_placement,
    read_notice,
)
from wakeline.services.common.kube.shared_watches import SharedWatches
from wakeline.services.common.kube.watching import Watch, drop_unwatched, watched_kinds
from wakeline.services.common.runtime.sync import Kind, TableMirror, synchronize
from wakeline.services.common.runtime.throttled_warning import ThrottledWarning
from wakeline.services.common.runtime.writer import Writer

logger = logging.getLogger(__name__)


class Recorder:
    name = RECORDER

    def __init__(self, kube: Kube, watches: Sequence[Watch] = ()) -> None:
        self._kube = kube
        self._watches = watches

    async def ping(self) -> None:
        await self._kube.ping(NODES, NOTHING)

    async def lead(self, writer: Writer) -> None:
        shared = SharedWatches(self._kube)
        kube, state = shared.kube, writer.state
        # No pod names the empty scheduler, so none counts as Wakeline's.
        health = HealthFollower(kube, writer, "")
        pods = KubeFeed(kube, PODS, PodReader(""), on_read=health.pods.saw)
        nodes = KubeFeed(kube, NODES, read_node, on_read=health.nodes.saw)
        notices = KubeFeed(kube, EVENTS, read_notice, scope=Scope(fields="involvedObject.kind=Pod"))
        owned = OwnedPods(kube, writer, pods)
        kinds: list[Kind[Any]] = [
            Kind("nodes", nodes, NodeMirror(state)),
            Kind("pods", owned, PodMirror(state, no_controller=True)),
        ]
        for kind in (Kind("events", notices, _NoticeMirror(state)), *placement_kinds(kube, state)):
            if await self._may_list(kind):
                kinds.append(kind)
        await drop_unwatched(writer, self._watches)
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(shared.run())
            tasks.create_task(health.run())
            tasks.create_task(owned.run())
            await synchronize(writer, [*kinds, *watched_kinds(kube, writer, self._watches)])

    async def _may_list(self, kind: Kind[Any]) -> bool:
        """Rights to nodes and pods are enough. More only make the answers fuller."""
        assert isinstance(kind.feed, KubeFeed)
        backoff, warning = Backoff(), ThrottledWarning(logger, "Reaching Kubernetes")
        while True:
            try:
                if not (served := await kind.feed.is_served()):
                    # Most clusters lack some kind, which nobody needs to act on.
                    logger.info(
                        "No %s are recorded, since the cluster has no such kind.", kind.name
                    )
                return served
            except KubeError as fault:
                if isinstance(fault, Refused) and fault.status == FORBIDDEN:
                    logger.warning("No %s are recorded: %s", kind.name, fault)
                    return False
                warning.report(fault)
                await backoff.wait(fault.retry_after_s)


class _NoticeMirror(TableMirror[Notice]):
    def __init__(self, state: State) -> None:
        super().__init__(state.watched.notices, NoticeObserved, lambda old: NoticeExpired(old.uid))

    def events(self, before: Notice | None, after: Notice | None) -> Iterable[Event]:
        if (notice := after or before) and is_about_placement(notice):
            yield from super().events(before, after)
