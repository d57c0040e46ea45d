"""One set's autoscaling cycle: measure, decide, flush, and only then let the count be used."""

import asyncio
from collections import OrderedDict
from collections.abc import Callable

import msgspec

from wakeline.events.facts.workers import GROUP_LABEL, WorkerGroup, WorkerSet
from wakeline.events.position import START, causes
from wakeline.events.types.workers import GroupAutoscaled
from wakeline.services.common.kube.interface import Kube, KubeError, Refused
from wakeline.services.common.kube.reading.worker_sets import Wanted
from wakeline.services.controller.workers.autoscaling.metrics import Prometheus, read_cpu
from wakeline.services.controller.workers.autoscaling.rule import Memory, Reading, step, wish_for
from wakeline.services.controller.workers.autoscaling.store import StateStore
from wakeline.services.controller.workers.context import Context, now_s, wait_for
from wakeline.services.controller.workers.status import Trouble

_STORES_CACHED = 4096
_SUSPENDED = Trouble("Suspended", "The count is held while the group is suspended.")
_BRAKED = Trouble("Brake", "The count is held while the brake is on.")


class Autoscaling:
    """What the autoscalers of all sets share for one term."""

    def __init__(self, kube: Kube, prometheus: Prometheus) -> None:
        self.prometheus = prometheus
        self._kube = kube
        self._stores: OrderedDict[tuple[str, str], StateStore] = OrderedDict()

    def store_of(self, fact: WorkerSet) -> StateStore:
        key = (fact.namespace, fact.name)
        store = self._stores.setdefault(key, StateStore(self._kube, *key))
        self._stores.move_to_end(key)
        if len(self._stores) > _STORES_CACHED:
            self._stores.popitem(last=False)
        return store


class Autoscaler:
    """`counts` may be acted on. `holds` says, by group, why a count is not following its metric."""

    def __init__(
        self,
        context: Context,
        shared: Autoscaling,
        set_uid: str,
        starting_count: Callable[[WorkerGroup], int],
        requeue: Callable[[], None],
    ) -> None:
        self.counts: dict[str, int] = {}
        self.holds: dict[str, Trouble] = {}
        self._context, self._shared, self._uid = context, shared, set_uid
        self._state = context.writer.state
        self._progress = self._state.workers.progress[set_uid]
        self._starting_count, self._requeue = starting_count, requeue
        self._store: StateStore | None = None
        self._due_s: dict[str, float] = {}
        self._noticed: object = None
        self._changed = asyncio.Event()

    def notice(self) -> None:
        """Start a cycle now if the spec, a phase or the brake has changed."""
        fact = self._state.workers.sets.by_uid.get(self._uid)
        setting = (fact, dict(self._progress.phases), self._context.braked())
        if setting != self._noticed:
            self._noticed = setting
            self._changed.set()

    async def run(self) -> None:
        context = self._context
        while True:
            await wait_for(self._changed, min(self._due_s.values(), default=None))
            await context.writer.until(lambda: context.may_write() and context.wanted(self._uid))
            # The reconciler may be held up, and the due time of a group that has gone never moves.
            self.notice()
            if self._changed.is_set():
                self._changed.clear()
                self._due_s.clear()
            wanted = context.feed.wanted[self._uid]
            if wanted.autoscale or self.counts:
                before = (self.counts, self.holds)
                await self._cycle(wanted)
                if (self.counts, self.holds) != before:
                    self._requeue()

    async def _cycle(self, wanted: Wanted) -> None:
        fact, began_s = wanted.fact, now_s()
        store = self._store = self._store or self._shared.store_of(fact)
        groups = [group for group in fact.groups if group.autoscaled]
        due = [group for group in groups if self._due_s.get(group.name, 0) <= began_s]
        for group in due:
            self._due_s[group.name] = began_s + wanted.autoscale[group.name].interval_seconds
        try:
            memories = await self._recall(store, fact, groups)
            holds = await self._decide(wanted, due, memories)
            await self._context.writer.until(self._context.may_write)
            encoded = {name: msgspec.json.encode(each).decode() for name, each in memories.items()}
            store.put(fact, encoded)
            await store.flush(fact)
        except KubeError as fault:
            message = f"The ConfigMap {store.name} cannot be used: {fault.for_log()}"
            self.holds = {group.name: Trouble("StateUnavailable", message) for group in groups}
            if isinstance(fault, Refused):
                # That will not pass by itself, and the group must not wait for it to start.
                self.counts = {g.name: self._starting_count(g) for g in groups} | self.counts
            return
        await self._log_changes(fact, memories)
        self.counts = {name: memory.replicas for name, memory in memories.items()}
        self.holds = holds
        for name in [name for name, hold in holds.items() if hold in (_SUSPENDED, _BRAKED)]:
            self._due_s.pop(name, None)

    async def _recall(
        self, store: StateStore, fact: WorkerSet, groups: list[WorkerGroup]
    ) -> dict[str, Memory]:
        data, memories = await store.read(fact), {}
        for group in groups:
            count = group.bounded(self._starting_count(group))
            memories[group.name] = Memory(count, count)
            try:
                if group.name in data:
                    memories[group.name] = msgspec.json.decode(data[group.name], type=Memory)
            except (msgspec.DecodeError, RecursionError) as fault:
                message = (
                    f"The key {group.name} of the ConfigMap {store.name} is corrupt ({fault}). "
                    f"The autoscaler starts again from {count} replicas."
                )
                await self._context.post_event(fact, "StateCorrupt", message, warning=True)
        return memories

    async def _decide(
        self, wanted: Wanted, due: list[WorkerGroup], memories: dict[str, Memory]
    ) -> dict[str, Trouble]:
        """Update each due group's memory in place, and return why any count is held."""
        holds = {name: hold for name, hold in self.holds.items() if name in memories}
        async with asyncio.TaskGroup() as tasks:
            readings = [
                tasks.create_task(self._measure(wanted, group, memories[group.name].replicas))
                for group in due
            ]
        now_ms = self._context.writer.clock.now_ms()
        for group, measured in zip(due, readings, strict=True):
            reading = self._pause_of(group) or measured.result()
            if isinstance(reading, Trouble):
                holds[group.name] = reading
            else:
                holds.pop(group.name, None)
                delay_s = wanted.autoscale[group.name].scale_down_delay_seconds
                memories[group.name] = step(memories[group.name], reading, group, delay_s, now_ms)
        return holds

    def _pause_of(self, group: WorkerGroup) -> Trouble | None:
        fact = self._state.workers.sets.by_uid.get(self._uid)
        if group.suspend or not fact or fact.suspend or group.name in self._progress.phases:
            return _SUSPENDED
        return _BRAKED if self._context.braked() else None

    async def _measure(self, wanted: Wanted, group: WorkerGroup, count: int) -> Reading | Trouble:
        if pause := self._pause_of(group):
            return pause
        settings, now_ms = wanted.autoscale[group.name], self._context.writer.clock.now_ms()
        if not settings.cpu_utilization:
            value = await self._shared.prometheus.query(settings.query, now_ms)
            if isinstance(value, Trouble):
                return value
            return Reading("the query", value, settings.target_per_replica)
        ready = [
            pod
            for member in self._state.cluster.members.get(self._uid, {}).values()
            if (pod := member.fact).ready and not pod.terminating
            if pod.labels.get(GROUP_LABEL) == group.name
        ]
        found = await read_cpu(self._context.kube, wanted.fact, group, ready, now_ms)
        if isinstance(found, Trouble):
            return found
        total, gap = found
        # With no pod there would be no CPU use to scale up on again.
        reading = Reading("CPU use in percent, summed,", total, settings.cpu_utilization, 1)
        # What is missing could only add to the sum, so a rise can be trusted.
        count = group.bounded(count)
        return gap if gap and wish_for(reading, count, group) <= count else reading

    async def _log_changes(self, fact: WorkerSet, memories: dict[str, Memory]) -> None:
        """Log each group's last change unless the log has it, as it may not after a crash."""
        observed_at = self._state.workers.sets.observed_at.get(self._uid, START)
        for name, memory in memories.items():
            change = memory.last_change
            if change and change != self._progress.scalings.get(name):
                message = f"Autoscaled the group {name} {change.describe()}."
                occasion = str(change.time_ms)
                await self._context.post_event(
                    fact, "Autoscaled", message, warning=False, occasion=occasion
                )
                subject = (fact.uid, fact.namespace, fact.name, name)
                event = GroupAutoscaled(*subject, change, causes=causes(observed_at))
                await self._context.writer.append([event])
