"""Shares a fixed number of concurrent calls, so that those which hang cannot take them all.

An admission webhook that never answers holds each call of its namespace for up to 30 s.
"""

import asyncio
from collections import deque
from collections.abc import Hashable
from dataclasses import dataclass, field

from wakeline.services.common.kube.interface import Unavailable, WebhookFailed

_DEAD_WEBHOOKS_REMEMBERED = 4096


@dataclass(slots=True, eq=False)
class _Flow:
    """The calls that are likely to fare alike, such as those of one namespace."""

    key: Hashable
    window: int
    failing: bool
    sheds: bool
    in_flight: int = 0
    # Each is told whether its slot is one of those that failing flows may use.
    waiting: deque[asyncio.Future[bool]] = field(default_factory=deque)


class FairSlots:
    """Flows take turns, and three bounds keep slots free for those that get answers.

    A flow starts a call only while it has fewer in flight than there are slots left, so it gets
    half of them at most. It may have `first_window` in flight, and one more for each answer since.
    Flows whose last call was Unavailable share a quarter of the slots.
    """

    def __init__(self, slots: int, first_window: int | None = None) -> None:
        self._free = slots
        self._free_for_failing = max(1, slots // 4)
        self._first_window = first_window or slots
        self._flows: dict[Hashable, _Flow] = {}
        # The fault of each flow whose last call met a webhook that is down. It outlasts the flow.
        self._dead_webhooks: dict[Hashable, str] = {}
        # Flows with waiting calls, in the order of their turns, by whether they are failing.
        self._queued: dict[bool, dict[_Flow, None]] = {False: {}, True: {}}

    def slot(self, key: Hashable, *, failing: bool = False, sheds: bool = False) -> "_Slot":
        """`failing` says how a flow that has no call under way is expected to fare.

        In a flow that `sheds`, no call waits behind a dead webhook: it gets that fault instead.
        """
        return _Slot(self, key, failing, sheds)

    async def _acquire(self, slot: "_Slot") -> tuple[_Flow, bool]:
        key = slot.key
        flow = self._flows.get(key)
        if flow is None:
            flow = self._flows[key] = _Flow(key, self._first_window, slot.failing, slot.sheds)
        if not flow.waiting and self._may_start(flow):
            return flow, self._take(flow)
        if cause := self._dead_webhooks.get(key):
            self._forget_if_idle(flow)
            raise WebhookFailed(cause, 500)
        return flow, await self._await_turn(flow)

    def _release(self, flow: _Flow, for_failing: bool, fault: BaseException | None) -> None:
        if fault is None:
            flow.window += 1
            self._dead_webhooks.pop(flow.key, None)
            self._mark(flow, failing=False)
        elif isinstance(fault, Unavailable):
            flow.window = self._first_window
            self._mark(flow, failing=True)
            if flow.sheds and isinstance(fault, WebhookFailed):
                self._shed(flow, str(fault))
        self._give_back(flow, for_failing)

    def _may_start(self, flow: _Flow) -> bool:
        if flow.failing and not self._free_for_failing:
            return False
        return flow.in_flight < min(flow.window, self._free)

    def _take(self, flow: _Flow) -> bool:
        flow.in_flight += 1
        self._free -= 1
        if flow.failing:
            self._free_for_failing -= 1
        return flow.failing

    async def _await_turn(self, flow: _Flow) -> bool:
        turn: asyncio.Future[bool] = asyncio.get_running_loop().create_future()
        flow.waiting.append(turn)
        self._queued[flow.failing][flow] = None
        try:
            return await turn
        except asyncio.CancelledError:
            if not turn.cancelled() and not turn.exception():
                self._give_back(flow, turn.result())
            raise

    def _shed(self, flow: _Flow, cause: str) -> None:
        self._dead_webhooks[flow.key] = cause
        if len(self._dead_webhooks) > _DEAD_WEBHOOKS_REMEMBERED:
            del self._dead_webhooks[next(iter(self._dead_webhooks))]
        self._queued[flow.failing].pop(flow, None)
        while flow.waiting:
            if not (turn := flow.waiting.popleft()).cancelled():
                turn.set_exception(WebhookFailed(cause, 500))

    def _mark(self, flow: _Flow, *, failing: bool) -> None:
        if flow.failing != failing and flow.waiting:
            del self._queued[flow.failing][flow]
            self._queued[failing][flow] = None
        flow.failing = failing

    def _give_back(self, flow: _Flow, for_failing: bool) -> None:
        flow.in_flight -= 1
        self._free += 1
        if for_failing:
            self._free_for_failing += 1
        self._forget_if_idle(flow)
        while next_flow := self._next_in_turn():
            self._start_next_of(next_flow)

    def _next_in_turn(self) -> _Flow | None:
        # Failing flows go first, or steady work would keep them from their quarter.
        for failing in (True, False):
            if self._free and (self._free_for_failing or not failing):
                for flow in self._queued[failing]:
                    if self._may_start(flow):
                        return flow
        return None

    def _start_next_of(self, flow: _Flow) -> None:
        queued, turn = self._queued[flow.failing], flow.waiting.popleft()
        del queued[flow]
        if flow.waiting:
            queued[flow] = None
        if turn.cancelled():
            self._forget_if_idle(flow)
        else:
            turn.set_result(self._take(flow))

    def _forget_if_idle(self, flow: _Flow) -> None:
        if not flow.in_flight and not flow.waiting:
            del self._flows[flow.key]


@dataclass(slots=True)
class _Slot:
    """A class, since a generator would cost each call several times as much."""

    slots: FairSlots
    key: Hashable
    failing: bool
    sheds: bool
    held: tuple[_Flow, bool] = field(init=False)

    async def __aenter__(self) -> None:
        self.held = await self.slots._acquire(self)

    async def __aexit__(self, _: object, fault: BaseException | None, __: object) -> None:
        self.slots._release(*self.held, fault)
