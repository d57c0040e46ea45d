"""Stand by, claim the term when it is vacant, lead until it ends, and stand by again."""

import asyncio
import contextlib
import logging
import weakref
from collections import deque
from typing import Protocol, runtime_checkable

from wakeline.events.base import RECORDER, SHIM
from wakeline.events.errors import InputError
from wakeline.events.features import FEATURES
from wakeline.events.log.interface import LogFull
from wakeline.events.position import sequence_of
from wakeline.events.record import encode_event, encode_record
from wakeline.events.types.lifecycle import TermClaimed
from wakeline.events.types.repeats import PublishedRestated
from wakeline.projections.state import State
from wakeline.services.common.runtime.connectivity import Connectivity
from wakeline.services.common.runtime.follower import Follower
from wakeline.services.common.runtime.heartbeats import BEAT_EVERY_S, STANDING_BY, Heartbeats
from wakeline.services.common.runtime.throttled_warning import ThrottledWarning
from wakeline.services.common.runtime.writer import Sending, Writer

logger = logging.getLogger(__name__)
_RELEASE_TIMEOUT_S = 2


class Role(Protocol):
    @property
    def name(self) -> str:
        """The writer's name, such as `shim` or `agent-gpu-0`."""

    async def lead(self, writer: Writer) -> None:
        """Work for one term. It is cancelled when the term ends, and called again for the next."""


@runtime_checkable
class UsesKubernetes(Protocol):
    """A role that is of no use as the leader while Kubernetes does not answer it."""

    async def ping(self) -> None: ...


class Leadership:
    """`home` identifies a data directory that this process has locked for the role."""

    def __init__(self, role: Role, follower: Follower, instance: str, home: str) -> None:
        self.role = role
        self.writer: Writer | None = None
        self._follower = follower
        self._instance = instance
        self._home = home
        self._heartbeats = Heartbeats(
            follower.log, role.name, follower.clock.new_id(), follower.wake
        )
        self._connectivity = (
            Connectivity(follower, role.name, role.ping)
            if isinstance(role, UsesKubernetes)
            else None
        )
        self._own_terms: deque[str] = deque(maxlen=64)
        self._other_leader = ""
        self._stood_by_in: weakref.ref[State] | None = None
        self._claiming = STANDING_BY
        self._stopping = False
        self.warning = ThrottledWarning(logger, f"Claiming the {role.name}'s term")

    @property
    def unproven(self) -> str:
        """Why a role that uses Kubernetes has never been answered by it, or the empty string."""
        return self._connectivity.unproven if self._connectivity else ""

    def stop(self) -> None:
        """Make `run` give up the term and return."""
        self._stopping = True
        self._follower.wake()

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            duties = [self._beat()]
            if connectivity := self._connectivity:
                duties.append(connectivity.watch_leader(lambda: not self.writer))
                duties.append(connectivity.await_first_answer(lambda: self._other_leader))
            background = [tasks.create_task(duty) for duty in duties]
            while True:
                await self._follower.until(lambda: self._stopping or self._vacancy())
                if self._stopping:
                    break
                if await self._claim(self._vacancy()):
                    await self._lead(Writer(self._follower, self.role.name, self._heartbeats))
            for task in background:
                task.cancel()

    async def _beat(self) -> None:
        while True:
            writer = self.writer
            # On a slow link, others read a claim long before the one who made it.
            idle = STANDING_BY if self._follower.blind_for_s() else self._claiming
            term = writer.term.id if writer and not writer.stalled else idle
            warning = writer.warning if writer else self.warning
            await self._heartbeats.beat(term, log_full=warning.fault_type is LogFull)
            await asyncio.sleep(BEAT_EVERY_S)

    def _vacancy(self) -> str:
        """Why this process may claim the term now, or the empty string if it may not."""
        if not self._follower.at_head:
            return ""
        name = self.role.name
        terms = self._follower.state.writers.terms.current
        if (rival := SHIM if name == RECORDER else RECORDER) in terms:
            # Each would undo the other's facts, and the recorder's would make no pod Wakeline's.
            raise InputError(
                f"This log belongs to a {rival}, so a {name} cannot write to it. "
                "Give it another --data-dir, --cluster or --log."
            )
        term = terms.get(name)
        if term is None:
            # In a new era or log, the one who led before goes first.
            if self._other_leader and not self._heartbeats.silent(name, self._other_leader):
                return ""
            return "nobody held it"
        if term.released:
            return f"{term.instance} stopped"
        if term.id in self._own_terms:
            return "the log was rolled back"
        # Only once, or two copies of one data directory would depose each other for ever.
        if term.home == self._home and not self._own_terms:
            return "a restart"
        if self._other_leader != term.id:
            self._other_leader, self._stood_by_in = term.id, weakref.ref(self._follower.state)
            logger.info("%s stands by: %s holds the term.", name, term.instance)
        if self._connectivity and self._connectivity.should_replace(term):
            return f"{term.instance} is cut off from Kubernetes"
        return f"{term.instance} fell silent" if self._heartbeats.silent(name, term.id) else ""

    async def _claim(self, reason: str) -> bool:
        follower, name = self._follower, self.role.name
        state, clock = follower.state, follower.clock
        terms = state.writers.terms
        term, replaces = clock.new_id(), terms.id_of(name)
        self._own_terms.append(term)
        # After a rollback, a leader that was heard may still have lost its records.
        is_whole = self._stood_by_in is not None and self._stood_by_in() is state
        quiet_ms = self._heartbeats.quiet_ms(name, replaces) if is_whole else None
        heard_ms = 0 if quiet_ms is None else clock.now_ms() - quiet_ms
        event = encode_event(TermClaimed(self._instance, self._home, reason, FEATURES, heard_ms))
        data = encode_record(
            name, term, 0, clock.now_ms(), [event], replaces=replaces, era=terms.era
        )

        def decided() -> bool:
            return self._stopping or follower.state is not state or terms.id_of(name) != replaces

        self._claiming = term
        await Sending(follower, decided).send(name, data, self.warning)
        self._claiming = STANDING_BY
        if won := follower.state is state and terms.id_of(name) == term:
            self._other_leader = ""
            logger.info("%s leads in term %s: %s.", name, term, reason)
        return won

    async def _lead(self, writer: Writer) -> None:
        self.writer = writer
        try:
            async with asyncio.TaskGroup() as tasks:
                sending = tasks.create_task(writer.run())
                leading = tasks.create_task(self._play_role(writer))
                await writer.until(lambda: self._stopping or not writer.current)
                leading.cancel()
                if writer.current:
                    await asyncio.wait([leading])
                    with contextlib.suppress(TimeoutError):
                        async with asyncio.timeout(_RELEASE_TIMEOUT_S):
                            await writer.release()
                else:
                    logger.info("%s's term %s is over.", writer.name, writer.term.id)
                sending.cancel()
        finally:
            self.writer = None

    async def _play_role(self, writer: Writer) -> None:
        async with asyncio.TaskGroup() as tasks:
            if self._connectivity:
                tasks.create_task(self._connectivity.report(writer))
            if writer.name in PublishedRestated.writers:
                await self._complete_window(writer)
            await self.role.lead(writer)

    async def _complete_window(self, writer: Writer) -> None:
        """Restate the published events that this era's first record missed.

        Those are the ones that came while it was on its way, or all if an older release wrote it.
        """
        old, self._follower.previous_window = self._follower.previous_window, None
        if old:
            known = writer.state.publishers.newest_before(sequence_of(writer.state.writers.era_at))
            await writer.append(old.restated(after=known))
