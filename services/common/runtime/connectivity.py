"""Lets a standby that reaches Kubernetes take over from a leader that does not.

The leader only logs that it is cut off. The standby decides, and only after it has had answers for
longer than the leader needs to notice its own. So an outage for all moves no term.
"""

import asyncio
import logging
from collections.abc import Awaitable, Callable

from wakeline.events.backoff import Backoff
from wakeline.events.errors import WakelineError
from wakeline.events.terms import Term
from wakeline.events.types.lifecycle import SourceLost, SourceReached
from wakeline.services.common.runtime.follower import Follower
from wakeline.services.common.runtime.writer import Writer

logger = logging.getLogger(__name__)

# Raises a WakelineError unless the role's source of facts answers.
Ping = Callable[[], Awaitable[None]]
_PING_EVERY_S = 4
_PING_AGAIN_S = 1
_TIMEOUT_S = 4
_FAILURES_IN_A_ROW = 2
_ANSWERS_IN_A_ROW = 9


class Connectivity:
    def __init__(self, follower: Follower, role: str, ping: Ping) -> None:
        self._follower = follower
        self._role = role
        self._ping = ping
        self._replaceable: Term | None = None
        # Why no ping has been answered yet. It stays empty after the first answer, or an outage
        # would make every standby unready at once.
        self.unproven = "it has had no answer yet"

    def should_replace(self, term: Term) -> bool:
        return term is self._replaceable and bool(term.cut_off)

    async def report(self, writer: Writer) -> None:
        """Run by the leader: log when Kubernetes stops answering, and when it answers again."""
        failures = 0
        while True:
            await asyncio.sleep(_PING_AGAIN_S if failures else _PING_EVERY_S)
            cause = await self._why_no_answer()
            failures = failures + 1 if cause else 0
            if failures == _FAILURES_IN_A_ROW:
                logger.warning("%s is cut off from Kubernetes: %s", self._role, cause)
                await writer.append([SourceLost(cause)])
            elif writer.term.cut_off and not cause:
                logger.info("%s reaches Kubernetes again.", self._role)
                await writer.append([SourceReached()])

    async def await_first_answer(self, is_standing_by: Callable[[], object]) -> None:
        """Ask until the first answer, so that a rollout stops at a standby that could not lead."""
        await self._follower.until(is_standing_by)
        backoff = Backoff(_PING_AGAIN_S, _PING_EVERY_S)
        while self.unproven and (cause := await self._why_no_answer()):
            if self.unproven not in ("", cause):
                logger.warning("%s cannot list Kubernetes: %s", self._role, cause)
                self.unproven = cause
            await backoff.wait()

    async def watch_leader(self, is_standing_by: Callable[[], bool]) -> None:
        """Run by a standby: while the leader is cut off, count the answers to our own pings."""
        answers, watched = 0, None
        while True:
            term = self._cut_off_term() if is_standing_by() else None
            if term is not watched:
                answers, watched = 0, term
            self._replaceable = term if answers >= _ANSWERS_IN_A_ROW else None
            if term is None:
                await self._follower.until(lambda: is_standing_by() and self._cut_off_term())
                continue
            self._follower.wake()
            await asyncio.sleep(_PING_AGAIN_S)
            answers = 0 if await self._why_no_answer() else answers + 1

    def _cut_off_term(self) -> Term | None:
        term = self._follower.state.writers.terms.current.get(self._role)
        return term if term and term.cut_off else None

    async def _why_no_answer(self) -> str:
        try:
            async with asyncio.timeout(_TIMEOUT_S):
                await self._ping()
        except TimeoutError:
            return f"no answer within {_TIMEOUT_S} s"
        except WakelineError as fault:
            return fault.for_log()[:500]
        self.unproven = ""
        return ""
