"""Finds, through the history index, the steps from which one thing's trace is made."""

import re
from collections.abc import Callable, Iterable
from contextlib import aclosing
from itertools import islice

import msgspec
from msgspec.structs import replace

from wakeline.events.base import Event, Thing
from wakeline.events.errors import InputError
from wakeline.events.facts.health import Workload
from wakeline.events.facts.pods import Pod
from wakeline.events.log.interface import Bounds
from wakeline.events.position import Position, is_position, parse_position, position_at, sequence_of
from wakeline.events.record import decode_record
from wakeline.events.types.cluster import (
    ApplicationDeclared,
    ApplicationRemoved,
    NodeObserved,
    PodObserved,
)
from wakeline.events.types.evictions import EvictionOrdered, PodDisrupted
from wakeline.events.types.health import WarningObserved, WorkloadObserved, WorkloadRemoved
from wakeline.events.types.watched import NoticeObserved
from wakeline.projections.fold import Step
from wakeline.projections.history import things_of
from wakeline.projections.traces.pods import application_of_gang
from wakeline.projections.traces.recoveries import RECOVERY
from wakeline.projections.traces.spans import Span
from wakeline.projections.traces.tracer import Tracer
from wakeline.projections.traces.workloads import WORKLOAD_KINDS
from wakeline.services.common.query.history import first_position
from wakeline.services.common.query.indexed import IndexedLog
from wakeline.services.common.runtime.moments import Moment
from wakeline.services.common.runtime.replay import stored_entries

APPLICATION_KINDS = ("application", "workerset", "group")
_MOST_LINKED = 120
# A failed workload links to the pods that failed last, which need not be its newest.
_MOST_BLAMED = 500
# Of the events that name a node without its UID. Most are its pods'.
_MOST_ON_NODE = 2000
_TOLD_IN_NODE = (PodDisrupted, WarningObserved, NoticeObserved)
_CLOCK_SKEW_MS = 60_000
_MOST_PUBLISHED = 100
_RECORDS_AT_ONCE = 1000
# Writers that restart this close together are shown as one recovery.
_TOGETHER_MS = 30_000


class Gathering:
    """The steps that one trace needs. The tracer makes of them what it would of the whole log."""

    def __init__(self, indexed: IndexedLog, end: Position) -> None:
        self.end = end
        self._indexed = indexed
        self._steps: dict[Position, Step] = {}
        self._read: dict[tuple[str, str, str], list[Step]] = {}
        self._nodes: set[str] = set()
        # The UIDs whose spans make up the trace: the thing's, and those of workloads that it owns.
        self.groups: set[str] = set()

    def spans(self) -> list[Span]:
        tracer = Tracer()
        for position in sorted(self._steps):
            tracer.take(self._steps[position])
        return [*tracer.drain(), *tracer.unfinished()]

    async def identify(self, thing: Thing) -> Thing:
        for step in reversed(await self._add(thing)):
            for each in things_of(step):
                if each.uid and replace(each, uid=thing.uid and each.uid) == thing:
                    return each
        raise InputError(f"The log has not seen {thing} by then, so it has no trace.")

    async def gather(self, thing: Thing, pod_limit: int) -> tuple[list[Thing], bool]:
        """Returns the pods to show, and whether there are more."""
        await self._add_marks("type = 'era.started'")
        pods: list[Thing] = []
        self.groups.add(thing.uid)
        if thing.kind == "pod":
            pods = [thing]
        elif thing.kind == "gang":
            own = reversed(await self._add(thing))
            about = (each for step in own if step.event for each in step.event.about())
            pods = [each for each in dict.fromkeys(about) if each.kind == "pod"]
        elif thing.kind in APPLICATION_KINDS:
            pods = await self._members(thing.uid, await self._add_application(thing.uid), pod_limit)
        elif thing.kind == "node":
            await self._add_drains(thing)
        if thing.kind in (*WORKLOAD_KINDS, *APPLICATION_KINDS):
            owned = await self._add_workload(thing.uid, pod_limit)
            pods = pods if thing.kind in APPLICATION_KINDS else owned
        await self._add_pods(pods[:pod_limit])
        await self._add_linked()
        return pods[:pod_limit], len(pods) > pod_limit

    async def recovery(self, writer: str) -> tuple[Thing, list[Span]]:
        await self._add_marks("type != 'brake.set'")
        spans = self.spans()
        roots = sorted((s for s in spans if s.name == RECOVERY), key=lambda s: s.start.position)
        own = [root for root in roots if writer in ("", root.scope.group)]
        if not own:
            known = ", ".join(dict.fromkeys(root.scope.group for root in roots)) or "none"
            raise InputError(f"No such writer has had a term by then. Those that have: {known}.")
        last = own[-1].start
        together = {
            root.scope.group: root.scope.thing
            for root in roots
            if abs(root.start.time_ms - last.time_ms) <= _TOGETHER_MS
        }
        terms = set(together.values())
        return own[-1].scope.thing, [span for span in spans if span.scope.thing in terms]

    async def _add(self, *things: Thing) -> list[Step]:
        """The steps about all that had these names."""
        keys = {(thing.kind, thing.namespace, thing.name): thing for thing in things}
        wanted = {
            key: await self._positions(thing)
            + (await self._indexed.published_about(thing, self.end))[-_MOST_PUBLISHED:]
            for key, thing in keys.items()
            if key not in self._read
        }
        # Together, since the pods of one application tend to share their records.
        await self._add_at(position for positions in wanted.values() for position in positions)
        for key, positions in wanted.items():
            self._read[key] = [self._steps[each] for each in positions if each in self._steps]
        return [step for key in keys for step in self._read[key]]

    async def _positions(self, thing: Thing) -> list[Position]:
        every = await self._indexed.positions_of(thing, until=self.end)
        if thing.kind != "node":
            return every
        steps = await self._indexed.steps_at(every[-_MOST_ON_NODE:])
        told = [step.position for step in steps if isinstance(step.event, _TOLD_IN_NODE)]
        return sorted({*told, *await self._of_node(thing.name)})

    async def _of_node(self, name: str) -> list[Position]:
        """What is said of the nodes that had this name, without what is said of their pods."""
        node, found = Thing("node", "", name), []
        for uid in await self._indexed.uids_of(node, self.end):
            found += await self._indexed.positions_by_uid(replace(node, uid=uid), self.end)
        return found

    async def _add_at(self, positions: Iterable[Position]) -> None:
        steps = await self._indexed.steps_at(set(positions) - self._steps.keys())
        self._steps.update((step.position, step) for step in steps if not step.ignored)

    async def _add_drains(self, node: Thing) -> None:
        """If it was ever cordoned: the pods that it had, and the budgets that may guard them."""
        events = (step.event for step in await self._add(node))
        if not any(isinstance(each, NodeObserved) and each.node.unschedulable for each in events):
            return
        positions = await self._indexed.positions_of(node, until=self.end)
        steps = await self._indexed.steps_at(positions[-_MOST_ON_NODE:])
        pods = dict.fromkeys(t for s in reversed(steps) for t in things_of(s) if t.kind == "pod")
        rows = await self._indexed.store.rows(
            "SELECT DISTINCT kind, namespace, name FROM mentions WHERE kind = 'poddisruptionbudget'"
        )
        namespaces = {pod.namespace for pod in pods}
        budgets = [Thing(*row) for row in rows if row[1] in namespaces]
        guarded = {budget.namespace for budget in budgets}
        await self._add(*budgets, *[p for p in pods if p.namespace in guarded][:_MOST_BLAMED])

    async def _add_marks(self, condition: str) -> None:
        sql = f"SELECT position FROM marks WHERE {condition} AND position <= ?"
        await self._add_at(row[0] for row in await self._indexed.store.rows(sql, self.end))

    async def _add_application(self, id: str) -> list[Step]:
        """With whatever has its UID: a WorkerSet, a workload, or an object of a watched kind."""
        rows = await self._indexed.store.rows(
            "SELECT DISTINCT kind, namespace, name FROM mentions "
            "WHERE uid = ? AND uid != '' AND +kind NOT IN ('pod', 'node', 'group')",
            id,
        )
        things = [Thing(*row) for row in rows]
        return await self._add(*things, *(replace(thing, kind="gang") for thing in things))

    async def _add_pods(self, pods: list[Thing]) -> None:
        events = [step.event for step in await self._add(*pods)]
        uids = {pod.uid for pod in pods}
        seen = (event.pod for event in events if isinstance(event, PodObserved))
        for id in dict.fromkeys(pod.application for pod in seen if pod.uid in uids):
            await self._add_application(id)
        about = (thing for event in events if event for thing in event.about())
        nodes = {thing.name for thing in about if thing.kind == "node"} - self._nodes
        self._nodes |= nodes
        await self._add_at([at for name in nodes for at in await self._of_node(name)])

    async def _add_workload(self, uid: str, limit: int) -> list[Thing]:
        """It and the workloads that it owns. Returns their pods, newest first."""
        steps = await self._add_application(uid)
        seen = _workloads_in(steps)
        if uid not in seen:
            return []
        owned = [each for each in seen.values() if each.owner and each.owner.uid == uid]
        owned.sort(key=lambda each: each.created_ms)
        for each in owned[-limit:]:
            self.groups.add(each.uid)
            steps += await self._add_application(each.uid)
        own = [step for step in steps if _workloads_in([step]).keys() & self.groups]
        first = min(step.position for step in own)
        if created_ms := seen[uid].created_ms:
            # Its pods may have been logged before it.
            made = Moment(time_ms=created_ms - _CLOCK_SKEW_MS)
            first = min(first, await first_position(self._indexed, made))
        ends = (step for step in steps if isinstance(step.event, WorkloadRemoved))
        gone = {step.event.about()[0].uid: step.position for step in ends if step.event}
        last = max(gone.get(each, self.end) for each in self.groups)
        failed = any(each.failure for step in own for each in _workloads_in([step]).values())
        pods = await self._search(
            self.groups,
            lambda pod: pod.owner.uid if pod.owner else "",
            range(sequence_of(first), sequence_of(last) + 1),
            max(limit, _MOST_BLAMED) if failed else limit,
        )
        if failed:
            await self._add_pods(pods[:_MOST_BLAMED])
        return pods

    async def _add_linked(self) -> None:
        """Others whose spans these link to, such as a pod that made room or a gang that took it."""
        events = [step.event for step in self._steps.values() if step.event]
        causes = {parse_position(at) for event in events for at in event.causes if is_position(at)}
        outside = sorted(causes - self._steps.keys())[-5 * _MOST_LINKED :]
        events += [step.event for step in await self._indexed.steps_at(outside) if step.event]
        firsts = dict.fromkeys(thing for event in events for thing in event.about()[:1])
        for thing in dict.fromkeys(thing for event in events for thing in _blamed_by(event)):
            if named := thing if thing.name else await self._indexed.named_by_uid(thing.uid, "pod"):
                firsts[named] = None
        new = (
            thing
            for thing in firsts
            if thing.kind in ("pod", "gang")
            if (thing.kind, thing.namespace, thing.name) not in self._read
        )
        linked = list(islice(new, _MOST_LINKED))
        await self._add_pods([thing for thing in linked if thing.kind == "pod"])
        for gang in (thing for thing in linked if thing.kind == "gang"):
            await self._add_application(application_of_gang(gang))

    async def _members(self, id: str, own: list[Step], limit: int) -> list[Thing]:
        """An application's pods, newest first. The index lacks them, so records are searched."""
        first, last, alone = 0, sequence_of(self.end), False
        early: dict[Thing, None] = {}
        removed = True
        for step in sorted(own, key=lambda step: step.position):
            event = step.event
            if isinstance(event, ApplicationDeclared) and event.application.id == id:
                if removed:
                    first, early = sequence_of(step.position), {}
                last, removed = sequence_of(self.end), False
                alone = event.application.source == "Pod"
                early |= dict.fromkeys(each for each in things_of(step) if each.kind == "pod")
                if alone:
                    early[replace(event.application.thing(), kind="pod")] = None
            elif isinstance(event, ApplicationRemoved) and event.id == id:
                last, removed = sequence_of(step.position), True
        records = range(first, last + 1) if first and not alone else range(0)
        found = await self._search({id}, lambda pod: pod.application, records, limit)
        return list(dict.fromkeys((*found, *early)))

    async def _search(
        self, ids: set[str], id_of: Callable[[Pod], str], records: range, limit: int
    ) -> list[Thing]:
        """The pods that belong to these ids, newest first, until there are more than `limit`."""
        found: dict[Thing, None] = {}
        first, last = records.start, records.stop - 1
        gaps = (await self._indexed.extent()).gaps
        while last >= first and len(found) <= limit:
            if damaged := next((gap for gap in gaps if gap.first <= last < gap.resumes), None):
                last = damaged.first - 1
                continue
            resumed = (gap.resumes for gap in gaps if gap.resumes <= last)
            start = max(first, last - _RECORDS_AT_ONCE + 1, *resumed)
            found |= dict.fromkeys(reversed(await self._pods_seen(ids, id_of, start, last)))
            last = start - 1
        return list(found)

    async def _pods_seen(
        self, ids: set[str], id_of: Callable[[Pod], str], first: int, last: int
    ) -> list[Thing]:
        sign = re.compile(b"|".join(re.escape(msgspec.json.encode(id)) for id in ids))
        stretch = Bounds(self._indexed.bounds.log_id, first, last, 0)
        pods = []
        async with aclosing(stored_entries(self._indexed.log, stretch, first)) as entries:
            async for entry in entries:
                record = decode_record(entry.data) if sign.search(entry.data) else None
                events = record.events if record and isinstance(record.events, list) else []
                for position, event in enumerate(events, position_at(entry.sequence)):
                    member = isinstance(event, PodObserved) and id_of(event.pod) in ids
                    if member and position <= self.end:
                        pods.append(event.about()[0])
        return pods


def _workloads_in(steps: list[Step]) -> dict[str, Workload]:
    events = (step.event for step in steps)
    return {
        each.workload.uid: each.workload for each in events if isinstance(each, WorkloadObserved)
    }


def _blamed_by(event: Event) -> Iterable[Thing]:
    """Preemptors, some by UID alone. An order with none is in its first victim's trace."""
    match event:
        case EvictionOrdered():
            return (*(Thing("pod", "", "", uid) for uid in event.waiting[:1]), *event.about()[1:2])
        case PodDisrupted(on_behalf_of=Thing() as by):
            return (by,)
        case WarningObserved() if event.warning.preemptor:
            return (event.warning.preemptor,)
    return ()
