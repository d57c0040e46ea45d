"""Finds, through the history index, the steps from which one thing's trace is made."""

from collections.abc import Iterable
from contextlib import aclosing
from itertools import islice

import msgspec
from msgspec.structs import replace

from wakeline.events.base import Thing
from wakeline.events.errors import InputError
from wakeline.events.log.interface import Bounds
from wakeline.events.position import Position, is_position, parse_position, position_at, sequence_of
from wakeline.events.record import decode_record
from wakeline.events.types.cluster import ApplicationDeclared, ApplicationRemoved, PodObserved
from wakeline.projections.fold import Step
from wakeline.projections.history import things_of
from wakeline.projections.traces.recoveries import RECOVERY
from wakeline.projections.traces.spans import Span
from wakeline.projections.traces.tracer import Tracer, application_of_gang
from wakeline.services.common.query.indexed import IndexedLog
from wakeline.services.common.runtime.replay import stored_entries

APPLICATION_KINDS = ("application", "workerset", "group")
_MOST_LINKED = 20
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
        if thing.kind == "pod":
            pods = [thing]
        elif thing.kind == "gang":
            own = reversed(await self._add(thing))
            about = (each for step in own if step.event for each in step.event.about())
            pods = [each for each in dict.fromkeys(about) if each.kind == "pod"]
        elif thing.kind in APPLICATION_KINDS:
            pods = await self._members(thing.uid, await self._add_application(thing.uid), pod_limit)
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
            key: await self._indexed.positions_of(thing, until=self.end)
            + (await self._indexed.published_about(thing, self.end))[-_MOST_PUBLISHED:]
            for key, thing in keys.items()
            if key not in self._read
        }
        # Together, since the pods of one application tend to share their records.
        await self._add_at(position for positions in wanted.values() for position in positions)
        for key, positions in wanted.items():
            self._read[key] = [self._steps[each] for each in positions if each in self._steps]
        return [step for key in keys for step in self._read[key]]

    async def _add_at(self, positions: Iterable[Position]) -> None:
        steps = await self._indexed.steps_at(set(positions) - self._steps.keys())
        self._steps.update((step.position, step) for step in steps if not step.ignored)

    async def _add_marks(self, condition: str) -> None:
        sql = f"SELECT position FROM marks WHERE {condition} AND position <= ?"
        await self._add_at(row[0] for row in await self._indexed.store.rows(sql, self.end))

    async def _add_application(self, id: str) -> list[Step]:
        rows = await self._indexed.store.rows(
            "SELECT DISTINCT kind, namespace, name FROM mentions "
            "WHERE uid = ? AND uid != '' AND kind IN ('application', 'workerset')",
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

    async def _add_linked(self) -> None:
        """Others whose spans these link to, such as a pod that made room or a gang that took it."""
        events = [step.event for step in self._steps.values() if step.event]
        causes = {parse_position(at) for event in events for at in event.causes if is_position(at)}
        outside = sorted(causes - self._steps.keys())[-5 * _MOST_LINKED :]
        events += [step.event for step in await self._indexed.steps_at(outside) if step.event]
        firsts = dict.fromkeys(thing for event in events for thing in event.about()[:1])
        new = (
            thing
            for thing in firsts
            if thing.kind in ("pod", "gang") and thing.uid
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
        found: dict[Thing, None] = {}
        gaps = (await self._indexed.extent()).gaps
        while first and not alone and last >= first and len(found) <= limit:
            if damaged := next((gap for gap in gaps if gap.first <= last < gap.resumes), None):
                last = damaged.first - 1
                continue
            resumed = (gap.resumes for gap in gaps if gap.resumes <= last)
            start = max(first, last - _RECORDS_AT_ONCE + 1, *resumed)
            found |= dict.fromkeys(reversed(await self._pods_seen(id, start, last)))
            last = start - 1
        return list(found | early)

    async def _pods_seen(self, id: str, first: int, last: int) -> list[Thing]:
        sign = b'"application":' + msgspec.json.encode(id)
        stretch = Bounds(self._indexed.bounds.log_id, first, last, 0)
        pods = []
        async with aclosing(stored_entries(self._indexed.log, stretch, first)) as entries:
            async for entry in entries:
                record = decode_record(entry.data) if sign in entry.data else None
                events = record.events if record and isinstance(record.events, list) else []
                for position, event in enumerate(events, position_at(entry.sequence)):
                    member = isinstance(event, PodObserved) and event.pod.application == id
                    if member and position <= self.end:
                        pods.append(event.about()[0])
        return pods
