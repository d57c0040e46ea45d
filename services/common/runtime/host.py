"""Runs one process: the follower of the log, its snapshots, and the process's roles."""

import asyncio
import gc
import logging
from collections.abc import Callable, Coroutine, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any
from weakref import WeakKeyDictionary

from wakeline.events.log.interface import Log
from wakeline.events.position import format_position
from wakeline.projections.fold import Fold
from wakeline.projections.scopes import Scope, scope_for
from wakeline.projections.snapshots import SnapshotStore, open_snapshot, take_snapshot_in_steps
from wakeline.projections.state import State
from wakeline.services.common.runtime.clock import Clock
from wakeline.services.common.runtime.follower import Follower
from wakeline.services.common.runtime.leadership import Leadership, Role

logger = logging.getLogger(__name__)

# Work that runs beside the roles for as long as the process does, whether or not it leads.
Runnable = Callable[["Host"], Coroutine[Any, Any, None]]

_FEWEST_EVENTS_FOR_SNAPSHOT = 2000
# Folding an event takes as long as loading four pods, so what is unsaved adds an eighth to a start.
_PODS_PER_EVENT = 32


class Host:
    """`homes` has, for each role whose data directory is locked, that directory's id.

    It folds what its roles need, unless `scope` says otherwise.
    """

    def __init__(
        self,
        log: Log,
        roles: Sequence[Role],
        *,
        clock: Clock,
        instance: str,
        homes: Mapping[str, str],
        snapshots: SnapshotStore | None = None,
        snapshot_every_s: float = 10,
        snapshot_after_events: int = _FEWEST_EVENTS_FOR_SNAPSHOT,
        runnables: Sequence[Runnable] = (),
        scope: Scope | None = None,
    ) -> None:
        empty = Fold("", State(scope or scope_for(role.name for role in roles)))
        self.follower = Follower(log, clock, empty, may_write=bool(roles))
        self.leaderships = [
            Leadership(role, self.follower, instance, homes.get(role.name) or clock.new_id())
            for role in roles
        ]
        self._snapshots = snapshots
        self._snapshot_every_s = snapshot_every_s
        self._snapshot_after_events = snapshot_after_events
        self._runnables = runnables
        # The fold is held weakly, or one that a wiped log has replaced would stay in memory.
        self._saved: WeakKeyDictionary[Fold, int] = WeakKeyDictionary()
        self._stopping = asyncio.Event()

    def stop(self) -> None:
        """Make `run` give up its terms, save a snapshot and return."""
        self._stopping.set()

    async def run(self) -> None:
        await self._restore()
        async with asyncio.TaskGroup() as tasks:
            duties = [self.follower.run(), self._save_now_and_then()]
            duties += [runnable(self) for runnable in self._runnables]
            background = [tasks.create_task(duty) for duty in duties]
            leading = [tasks.create_task(each.run()) for each in self.leaderships]
            await self._stopping.wait()
            for leadership in self.leaderships:
                leadership.stop()
            await asyncio.gather(*leading)
            for task in background:
                task.cancel()
        if self._unsaved_events():
            await self._save()

    async def _restore(self) -> None:
        sections = await self._snapshots.read() if self._snapshots else {}
        with _collector_paused():
            fold = open_snapshot(sections, self.follower.state.scope)
        if fold:
            self.follower.fold = fold
            self._saved[fold] = 0
            logger.info("Loaded the snapshot at %s.", format_position(fold.state.position))

    async def _save_now_and_then(self) -> None:
        while self._snapshots:
            await asyncio.sleep(self._snapshot_every_s)
            # Saving takes time in proportion to the state, so a large one is saved less often.
            worthwhile = max(
                self._snapshot_after_events,
                len(self.follower.state.cluster.pods) // _PODS_PER_EVENT,
            )
            if self.follower.at_head and self._unsaved_events() >= worthwhile:
                await self._save()

    def _unsaved_events(self) -> int:
        fold = self.follower.fold
        return fold.events_folded - self._saved.get(fold, 0)

    async def _save(self) -> None:
        fold = self.follower.fold
        if self._snapshots:
            events = fold.events_folded
            await self._snapshots.write(await take_snapshot_in_steps(fold))
            self._saved[fold] = events


@contextmanager
def _collector_paused() -> Iterator[None]:
    """Making many objects at once would start one collection after another, all in vain."""
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()
