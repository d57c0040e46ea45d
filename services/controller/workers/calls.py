"""Carries out the creates and deletes that the log expects, and settles those that are overdue."""

import asyncio
import contextlib
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field

from wakeline.events.backoff import Backoff
from wakeline.events.position import causes
from wakeline.events.types.workers import CreateExpected, DeleteExpected, ExpectationDropped
from wakeline.projections.worker_survey import Slot
from wakeline.projections.workers import Progress
from wakeline.services.common.kube.interface import (
    PODS,
    Conflict,
    Json,
    KubeError,
    NotFound,
    Refused,
    Unavailable,
)
from wakeline.services.controller.workers.context import LONGEST_RETRY_S, Context, now_s
from wakeline.services.controller.workers.pods import owning_set, pod_manifest
from wakeline.services.controller.workers.status import Trouble

CALLS_AT_ONCE = 32
OVERDUE_AFTER_S = 15
# The API server gives up on a request after a minute, so an unanswered one can land until then.
MAY_LAND_FOR_S = 60
_FIRST_RETRY_S = 0.5
_PODS_NAMED = 10


@dataclass(slots=True)
class _Call:
    expected: CreateExpected | DeleteExpected
    task: asyncio.Task[None] = field(init=False)
    wanted: bool = True
    in_flight: bool = False
    accepted: bool = False
    settled: bool = False
    may_land_until_s: float = 0
    fault: KubeError | None = None
    failed_at_generation: int = 0
    # Why it must be dropped, once that is known.
    verdict: str = ""

    def may_land(self) -> bool:
        return self.in_flight or self.accepted or now_s() < self.may_land_until_s


@dataclass(slots=True)
class _SlowStart:
    """A group's creates go one at a time until one succeeds, since a refusal holds for them all."""

    turn: asyncio.Lock = field(default_factory=asyncio.Lock)
    open: bool = False


class Calls:
    """One task for each expectation. `requeue` is called when the set must be reconciled."""

    def __init__(
        self, context: Context, set_uid: str, progress: Progress, requeue: Callable[[], None]
    ) -> None:
        # Names that turned out to belong to pods of other owners.
        self.foreign_names: set[str] = set()
        self._context, self._set_uid, self._progress = context, set_uid, progress
        self._requeue = requeue
        self._calls: dict[str, _Call] = {}
        self._inherited = set(progress.creates)
        self._slow_starts: dict[str, _SlowStart] = defaultdict(_SlowStart)
        self._slots = asyncio.Semaphore(CALLS_AT_ONCE)

    def follow(self, tasks: asyncio.TaskGroup, withdrawn: Mapping[str, str]) -> None:
        """Start a call for each new expectation, and end those that the log has settled."""
        progress = self._progress
        for key in [key for key in self._calls if key not in progress.expected_at]:
            self._end(self._calls.pop(key))
        standing: list[CreateExpected | DeleteExpected] = [*progress.deletes.values()]
        standing += progress.creates.values()
        for expected in standing:
            call = self._calls.get(expected.key)
            if call is None or call.expected is not expected:
                if call:
                    self._end(call)
                call = self._calls[expected.key] = _Call(expected)
                if expected.key in self._inherited:
                    call.may_land_until_s = now_s() + MAY_LAND_FOR_S
                call.task = tasks.create_task(self._run(call))
            call.wanted = expected.key not in withdrawn
        self._inherited.clear()

    def drop(
        self, generation: int, withdrawn: Mapping[str, str], known_names: set[str]
    ) -> list[ExpectationDropped]:
        """Stop the calls that are needless and cannot land any more. The caller logs that."""
        dropped = []
        for key, call in self._calls.items():
            expected = call.expected
            creates = isinstance(expected, CreateExpected)
            if key not in self._progress.expected_at:
                continue
            if creates and key in known_names:
                call.verdict = "the pod is already known"
            elif not call.may_land() and key in withdrawn:
                call.verdict = withdrawn[key]
            elif not call.may_land() and call.fault and call.failed_at_generation != generation:
                call.verdict = "the call was refused, and the spec has changed since"
            if call.verdict:
                self._end(call)
                subject = (expected.set_uid, expected.namespace, expected.set_name, expected.group)
                because = causes(self._progress.expected_at[key])
                pod = (expected.pod_name, call.verdict, "" if creates else key)
                dropped.append(ExpectationDropped(*subject, *pod, causes=because))
        return dropped

    def troubles(self) -> dict[str, Trouble]:
        """For each group, the pods whose last call failed, and the cause."""
        failed: dict[tuple[str, str], list[_Call]] = defaultdict(list)
        for key, call in self._calls.items():
            if call.fault and key in self._progress.expected_at:
                verb = "create" if isinstance(call.expected, CreateExpected) else "delete"
                failed[call.expected.group, verb].append(call)
        troubles = {}
        for (group, verb), calls in sorted(failed.items()):
            calls.sort(key=lambda call: call.expected.pod_name)
            names = ", ".join(call.expected.pod_name for call in calls[:_PODS_NAMED])
            more = f" and {len(calls) - _PODS_NAMED} more" if len(calls) > _PODS_NAMED else ""
            message = f"Could not {verb} {names}{more}{_cause_of(calls[0].fault)}"
            troubles[group] = Trouble(f"{verb.title()}Failed", message, str(calls[0].fault))
        return troubles

    def _end(self, call: _Call) -> None:
        # The watch often beats the reply, and cancelling a call would close its connection.
        call.settled = True
        if not call.in_flight:
            call.task.cancel()

    async def _run(self, call: _Call) -> None:
        if isinstance(call.expected, CreateExpected):
            await self._create(call)
            while not call.settled and not call.verdict:
                landed_by_s = 0 if call.accepted else call.may_land_until_s - now_s()
                await asyncio.sleep(max(OVERDUE_AFTER_S, landed_by_s))
                await self._settle_create(call)
            return
        while not call.settled:
            await self._delete(call)
            while not call.settled and call.accepted:
                await asyncio.sleep(OVERDUE_AFTER_S)
                await self._settle_delete(call)

    async def _create(self, call: _Call) -> None:
        start = self._slow_starts[call.expected.group]
        backoff = Backoff(_FIRST_RETRY_S, LONGEST_RETRY_S)

        def due() -> bool:
            expected = call.expected.key in self._progress.expected_at
            return expected and call.wanted and not (call.accepted or call.settled or call.verdict)

        while due():
            async with start.turn:
                while due() and not start.open:
                    async with self._slots:
                        await self._attempt(call)
                    start.open = start.open or call.accepted
                    if due() and not start.open:
                        await self._back_off(call, backoff)
                if not due():
                    return
                await self._slots.acquire()
            try:
                if not start.open:
                    continue
                await self._attempt(call)
                start.open = start.open and not call.fault
            finally:
                self._slots.release()
            if due():
                await self._back_off(call, backoff)

    async def _delete(self, call: _Call) -> None:
        backoff = Backoff(_FIRST_RETRY_S, LONGEST_RETRY_S)
        while True:
            async with self._slots:
                await self._attempt(call)
            if call.accepted or call.settled:
                return
            await self._back_off(call, backoff)

    async def _back_off(self, call: _Call, backoff: Backoff) -> None:
        await backoff.wait(min(call.fault.retry_after_s, LONGEST_RETRY_S) if call.fault else 0)

    async def _attempt(self, call: _Call) -> None:
        context, expected = self._context, call.expected
        await context.writer.until(lambda: context.may_act() and context.wanted(self._set_uid))
        wanted = context.wanted(self._set_uid)
        if wanted is None or not call.wanted or expected.key not in self._progress.expected_at:
            return
        before, call.in_flight = call.fault, True
        try:
            if isinstance(expected, CreateExpected):
                await self._send_create(call, expected)
            else:
                await self._send_delete(call, expected)
            call.fault = None
        except KubeError as fault:
            call.fault, call.failed_at_generation = fault, wanted.fact.generation
            if isinstance(fault, Unavailable):
                call.may_land_until_s = now_s() + MAY_LAND_FOR_S
        finally:
            call.in_flight = False
        if call.fault or before or call.verdict:
            self._requeue()

    async def _send_create(self, call: _Call, expected: CreateExpected) -> None:
        wanted = self._context.feed.wanted[self._set_uid]
        group = wanted.fact.group(expected.group)
        if group is None:
            return
        slot = Slot(group.name, expected.replica, expected.host)
        template, scheduler = wanted.templates[group.name], self._context.scheduler_name
        try:
            body = pod_manifest(wanted.fact, group, template, slot, expected.pod_name, scheduler)
        except ValueError as fault:
            raise Refused(str(fault)) from None
        try:
            await self._context.kube.create(PODS, expected.namespace, body)
            call.accepted = True
        except Conflict:
            # An earlier try landed, or a stranger has the name, or a quota's update conflicted.
            if (found := await self._find(call)) is None:
                raise
            self._check_owner(call, found)

    async def _send_delete(self, call: _Call, expected: DeleteExpected) -> None:
        with contextlib.suppress(NotFound, Conflict):
            kube = self._context.kube
            await kube.delete(PODS, expected.namespace, expected.pod_name, expected.pod_uid)
        call.accepted = True

    async def _settle_create(self, call: _Call) -> None:
        try:
            found = await self._find_when_in_sync(call)
        except KubeError:
            return
        if found is None:
            call.verdict = "it was overdue, and Kubernetes has no such pod"
        else:
            self._check_owner(call, found)
        self._requeue()

    async def _settle_delete(self, call: _Call) -> None:
        try:
            metadata = (await self._find_when_in_sync(call) or {}).get("metadata", {})
        except KubeError:
            return
        # If it has gone, the log is only late. The pod goes on counting as deleted.
        call.accepted = metadata.get("uid") != call.expected.key or "deletionTimestamp" in metadata

    def _check_owner(self, call: _Call, found: Json) -> None:
        if owning_set(found) == self._set_uid:
            call.accepted, call.fault = True, None
        else:
            self.foreign_names.add(call.expected.pod_name)
            call.verdict = "a pod of another owner has that name"

    async def _find_when_in_sync(self, call: _Call) -> Json | None:
        await self._context.writer.until(self._context.may_write)
        async with self._slots:
            return await self._find(call)

    async def _find(self, call: _Call) -> Json | None:
        try:
            expected = call.expected
            return await self._context.kube.get(PODS, expected.namespace, expected.pod_name)
        except NotFound:
            return None


def _cause_of(fault: KubeError | None) -> str:
    """The cause, without quoting the server, whose message may echo a secret from the template."""
    if fault is None or not fault.status:
        return " (no answer)" if isinstance(fault, Unavailable) else " (a bad template)"
    quota = ", over a ResourceQuota" if "exceeded quota" in str(fault) else ""
    return f" (status {fault.status}{quota})"
