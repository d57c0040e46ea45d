"""Reconciles one WorkerSet: stores its phases, logs and makes the pod calls, writes status."""

import asyncio
import logging
from collections.abc import Collection

from wakeline.events.backoff import Backoff
from wakeline.events.base import Event
from wakeline.events.facts.workers import WHOLE_SET, Phase, WorkerGroup, WorkerSet
from wakeline.events.position import START, causes
from wakeline.events.types.workers import PhaseChanged, TroubleChanged
from wakeline.projections.worker_survey import Survey
from wakeline.services.common.kube.interface import Conflict, Json, KubeError
from wakeline.services.common.kube.reading.worker_sets import Wanted
from wakeline.services.common.runtime.throttled_warning import ThrottledWarning
from wakeline.services.controller.workers.autoscaling.autoscaler import Autoscaler, Autoscaling
from wakeline.services.controller.workers.calls import Calls
from wakeline.services.controller.workers.context import LONGEST_RETRY_S, Context, now_s, wait_for
from wakeline.services.controller.workers.failures import Failures
from wakeline.services.controller.workers.headless import HeadlessService
from wakeline.services.controller.workers.lifecycle import next_phases
from wakeline.services.controller.workers.plan import Plan, PlanInputs
from wakeline.services.controller.workers.status import (
    AUTOSCALING,
    PODS,
    SERVICE,
    TOKEN,
    Troubles,
    make_status,
    outline,
    parts_of,
    phases_in,
    scale_status,
)
from wakeline.services.controller.workers.stored_status import StoredStatus
from wakeline.services.controller.workers.token_secret import TokenSecret

logger = logging.getLogger(__name__)

_COUNTS_EVERY_S = 1
# Reconciling takes time in proportion to the pods, so a large set is reconciled less often.
_SHORTEST_PAUSE_S = 0.01
_PAUSE_PER_POD_S = 0.000_1
_EXPECTED_HOLDS = ("Suspended", "Brake")


class WorkerSetReconciler:
    def __init__(self, context: Context, wanted: Wanted, autoscaling: Autoscaling) -> None:
        self._context, self._state = context, context.writer.state
        self._uid = wanted.fact.uid
        self._progress = self._state.workers.progress[self._uid]
        self._requeued = asyncio.Event()
        self._stored = StoredStatus(context.kube, wanted)
        self._calls = Calls(context, self._uid, self._progress, self.requeue)
        self._autoscaler = Autoscaler(
            context, autoscaling, self._uid, self._last_count, self.requeue
        )
        self.service = HeadlessService(context, self._uid, self.requeue)
        self._token = TokenSecret(context, self._uid, self.requeue)
        self._warning = ThrottledWarning(logger, f"Reconciling {wanted.fact.thing()}")
        self._failures = Failures()
        self._indexes: dict[str, Collection[int]] = {}
        self._counts_due_s = 0.0
        self._requeue_at_s: list[float] = []

    def requeue(self) -> None:
        self._requeued.set()

    async def run(self) -> None:
        context, backoff = self._context, Backoff(0.1, LONGEST_RETRY_S)
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self.service.run())
            tasks.create_task(self._token.run())
            tasks.create_task(self._autoscaler.run())
            while True:
                async with context.turn:
                    await asyncio.sleep(0)
                await context.writer.until(context.may_write)
                self._requeued.clear()
                self._requeue_at_s.clear()
                try:
                    if wanted := context.wanted(self._uid):
                        await self._reconcile(wanted, tasks)
                except KubeError as fault:
                    if not isinstance(fault, Conflict):
                        self._warning.report(fault)
                    await backoff.wait(min(fault.retry_after_s, LONGEST_RETRY_S))
                    continue
                backoff.reset()
                self._warning.clear()
                if wanted:
                    pods = len(self._state.cluster.members.get(self._uid, ()))
                    await asyncio.sleep(_SHORTEST_PAUSE_S + pods * _PAUSE_PER_POD_S)
                await wait_for(self._requeued, min(self._requeue_at_s, default=None))

    async def _reconcile(self, wanted: Wanted, tasks: asyncio.TaskGroup) -> None:
        fact, stored = wanted.fact, self._stored
        if not await stored.agrees_with(wanted):
            return
        survey = self._survey(fact)
        latched = phases_in(stored.value)
        phases = next_phases(fact, latched, survey.is_empty)
        stepped = [name for name, phase in phases.items() if phase != latched.get(name, "Active")]
        if stepped:
            await self._write(self._status(wanted, survey, phases, self._troubles()))
            self.requeue()
        if await self._log_phases(fact, phases) or stepped:
            survey = self._survey(fact)
        self._autoscaler.notice()
        if not self._context.braked():
            await self._act(wanted, survey, phases, tasks)
        if stepped:
            await self._announce(fact, stepped, phases)
        elif phases_in(stored.value) != latched:
            # A read has shown the late write of an earlier term.
            self.requeue()
        elif await stored.agrees_with(wanted):
            await self._report(wanted, survey, phases)

    async def _act(
        self, wanted: Wanted, survey: Survey, phases: dict[str, Phase], tasks: asyncio.TaskGroup
    ) -> None:
        fact, context, stored = wanted.fact, self._context, self._stored
        if context.wanted(self._uid) is None or self._observed() != fact:
            return
        backing_off = self._failures.backing_off(survey, now_s())
        self._requeue_at_s += backing_off.values()
        known = {
            name: count
            for name, count in self._desired(fact, phases).items()
            if name not in wanted.autoscale or name in self._autoscaler.counts
        }
        inputs = PlanInputs(known, backing_off, self._indexes, self._calls.foreign_names)
        plan = Plan(fact, self._observed_at(), self._progress, survey, inputs)
        self._calls.follow(tasks, plan.withdrawn)
        # Pods may be going because the set has gone, and its own watch may be late in saying so.
        if plan.creates:
            latched = phases_in(stored.value)
            agrees = await stored.agrees_with(wanted, read=True)
            if not agrees or phases_in(stored.value) != latched:
                return
        self._indexes = plan.indexes
        dropped = self._calls.drop(fact.generation, plan.withdrawn, survey.names)
        if events := [*dropped, *plan.deletes, *plan.creates]:
            await context.writer.append(events)
            self._calls.follow(tasks, plan.withdrawn)
            self.requeue()

    async def _report(self, wanted: Wanted, survey: Survey, phases: dict[str, Phase]) -> None:
        fact, troubles = wanted.fact, self._troubles()
        status = self._status(wanted, survey, phases, troubles)
        self._token.set_needed(wanted.generate_token and status["ready"] < status["desired"])
        changes = self._trouble_changes(fact, troubles)
        if status == self._stored.value and not changes:
            return
        if outline(status) == outline(self._stored.value) and now_s() < self._counts_due_s:
            self._requeue_at_s.append(self._counts_due_s)
            return
        self._counts_due_s = now_s() + _COUNTS_EVERY_S
        # Post before logging: the log suppresses repeats, so the other order could lose an event.
        for change in changes:
            if change.reason and change.reason not in _EXPECTED_HOLDS:
                _, words = troubles[change.activity, change.group].in_full()
                message = (f"Group {change.group}: " if change.group else "") + words
                await self._context.post_event(fact, change.reason, message, warning=True)
        await self._context.writer.append(changes)
        if status != self._stored.value:
            await self._write(status)

    async def _write(self, status: Json) -> None:
        await self._context.writer.until(self._context.may_write)
        self._counts_due_s = now_s() + _COUNTS_EVERY_S
        await self._stored.write(status)

    async def _log_phases(self, fact: WorkerSet, phases: dict[str, Phase]) -> bool:
        progress = self._progress
        events: list[Event] = [
            PhaseChanged(
                *(fact.uid, fact.namespace, fact.name, name),
                phase,
                causes=causes(self._observed_at(), progress.phase_at.get(name, START)),
            )
            for name, phase in phases.items()
            if phase != progress.phase(name)
        ]
        await self._context.writer.append(events)
        return bool(events)

    async def _announce(self, fact: WorkerSet, names: list[str], phases: dict[str, Phase]) -> None:
        for name in [WHOLE_SET] if WHOLE_SET in names else names:
            reason = "Resumed" if phases[name] == "Active" else phases[name]
            message = f"{reason} {f'the group {name}' if name else 'the whole set'}."
            await self._context.post_event(fact, reason, message, warning=False)

    def _trouble_changes(self, fact: WorkerSet, troubles: Troubles) -> list[TroubleChanged]:
        logged = {
            (each.activity, each.group): (each.reason, each.message)
            for each in self._progress.troubles.values()
        }
        unquoted = {key: (each.reason, each.message) for key, each in troubles.items()}
        return [
            TroubleChanged(
                *(fact.uid, fact.namespace, fact.name, group),
                activity,
                *unquoted.get((activity, group), ()),
                causes=causes(self._observed_at()),
            )
            for activity, group in sorted({*logged, *troubles})
            if logged.get((activity, group)) != unquoted.get((activity, group))
        ]

    def _troubles(self) -> Troubles:
        troubles = {(PODS, group): trouble for group, trouble in self._calls.troubles().items()}
        troubles |= {(AUTOSCALING, group): why for group, why in self._autoscaler.holds.items()}
        if self.service.trouble:
            troubles[SERVICE, WHOLE_SET] = self.service.trouble
        if self._token.trouble:
            troubles[TOKEN, WHOLE_SET] = self._token.trouble
        return troubles

    def _status(
        self, wanted: Wanted, survey: Survey, phases: dict[str, Phase], troubles: Troubles
    ) -> Json:
        fact = wanted.fact
        desired, now_ms = self._desired(fact, phases), self._context.writer.clock.now_ms()
        status = make_status(fact, survey, phases, desired, troubles, self._stored.value, now_ms)
        if wanted.scaled_group:
            status["scale"] = scale_status(fact, wanted.scaled_group, status)
        return status

    def _desired(self, fact: WorkerSet, phases: dict[str, Phase]) -> dict[str, int]:
        def count(group: WorkerGroup) -> int:
            if not group.autoscaled:
                return group.replicas
            counted = self._autoscaler.counts.get(group.name)
            return self._last_count(group) if counted is None else counted

        active = (group for group in fact.groups if phases[group.name] == "Active")
        return {group.name: group.bounded(count(group)) for group in active}

    def _last_count(self, group: WorkerGroup) -> int:
        """Where an autoscaler with no state starts, so that losing its state deletes no pod."""
        status = self._stored.value
        if phases_in(status).get(group.name) != "Active":
            return group.replicas
        return int(parts_of(status)[group.name].get("desired", group.replicas))

    def _survey(self, fact: WorkerSet) -> Survey:
        members = self._state.cluster.members.get(self._uid, {})
        return Survey(fact, members.values(), self._progress)

    def _observed(self) -> WorkerSet | None:
        return self._state.workers.sets.by_uid.get(self._uid)

    def _observed_at(self) -> int:
        return self._state.workers.sets.observed_at.get(self._uid, START)
