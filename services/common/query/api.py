"""The Python API for other services: follow events, and read the state at a moment."""

import sqlite3
from collections.abc import AsyncGenerator, AsyncIterator
from contextlib import aclosing, asynccontextmanager
from os import PathLike, fspath
from pathlib import Path
from typing import Literal

from msgspec import Struct
from msgspec.structs import replace

from wakeline.events.base import Event
from wakeline.events.errors import InputError
from wakeline.events.log.interface import Log, LogDamaged
from wakeline.events.log.opening import LogSettings, open_log
from wakeline.events.position import format_position, sequence_of, short_hash
from wakeline.projections.fold import Fold, Step
from wakeline.projections.traces.spans import Context
from wakeline.projections.traces.tracer import Tracer
from wakeline.services.common.query.incidents.listing import incidents, listen
from wakeline.services.common.query.incidents.telling import Incident
from wakeline.services.common.query.indexed import IndexedLog
from wakeline.services.common.query.liveness import Listener
from wakeline.services.common.query.projection import DurableProjection, Handler
from wakeline.services.common.query.steps import void_reason
from wakeline.services.common.query.subscription import (
    CausalOrder,
    Start,
    cursor_after,
    cursor_suffix,
    entries_from,
)
from wakeline.services.common.query.views import StateView, view_state
from wakeline.services.common.query.wanted import Wanted
from wakeline.services.common.runtime.moments import moment_from
from wakeline.services.common.runtime.replay import replay


class Delivery(Struct, frozen=True):
    """An event that counts.

    Store `resume_after`, and pass it as `after` to go on with nothing lost. `void` is the reason
    why a decision changed nothing where it landed, or None. `traceparent` is the W3C context of
    the event's span, for continuing its trace, or None if the event is in no trace.
    """

    event: Event
    position: str
    time_ms: int
    writer: str
    resume_after: str
    void: str | None = None
    traceparent: str | None = None


class Reader:
    """A log, open for reading. Get one from `connect`."""

    def __init__(self, log: Log) -> None:
        self._log = log
        self._indexed = IndexedLog(log, None, None)
        self._listener: Listener | None = None

    async def state(self, at: str | None = None) -> StateView:
        """The state just after a position or a time, or else the newest."""
        moment = moment_from(at)
        fold = await replay(self._log, moment)
        if moment and moment.log:
            Start(str(at).strip().lower()).check(fold)
        return replace(view_state(fold.state), resume_after=cursor_after(fold))

    async def incidents(
        self, since: str | None = None, until: str | None = None, *, namespace: str | None = None
    ) -> list[Incident]:
        """What went wrong in a period, grouped by its cause, worst first.

        The first call indexes the whole log. Later ones read only what is new.
        """
        period = moment_from(since, bare_index=0), moment_from(until)
        await self._indexed.refresh()
        if self._indexed.damage:
            raise LogDamaged(self._indexed.damage)
        self._listener = self._listener or Listener(self._log)
        self._listener.start_over()
        heard = await listen(self._indexed, self._listener)
        return (await incidents(self._indexed, *period, namespace, 0, heard)).incidents

    async def project(
        self,
        db: sqlite3.Connection,
        handler: Handler,
        *kinds: str,
        name: str = "default",
        follow: bool = True,
    ) -> None:
        """Call `handler(db, change)` for each thing of these kinds that comes, changes or goes.

        What it writes to `db` is committed with the cursor, so each change counts exactly once.
        """
        await DurableProjection(self._log, db, handler, kinds, name).run(follow=follow)

    async def events(
        self,
        *types: str | type[Struct],
        after: str | None = None,
        order: Literal["log", "causal"] = "log",
        follow: bool = True,
    ) -> AsyncGenerator[Delivery, None]:
        """Events of these types (by default all), from just after a position or from the start.

        Raises LogReplaced if the log was wiped or rolled back since `after`, or is meanwhile.
        """
        if order not in ("log", "causal"):
            raise InputError(f"The order is 'log' or 'causal', not {order!r}.")
        wanted = Wanted(types)
        bounds = await self._log.bounds()
        resumed = Start(after)
        start, first = resumed.position, await resumed.first_to_fold(self._log, bounds)
        fold = Fold(bounds.log_id)
        causal = CausalOrder(fold) if order == "causal" else None
        before, tracer = f"0.0@{short_hash(bounds.log_id)}", Tracer()
        # Of the wanted steps that are not delivered yet.
        contexts: dict[int, Context | None] = {}
        async with aclosing(entries_from(self._log, fold, first, follow=follow)) as entries:
            async for entry in entries:
                if entry.sequence < sequence_of(start) and not causal:
                    fold.apply(entry)
                    if entry.sequence + 1 == sequence_of(start):
                        tracer.resume(fold.state)
                    continue
                suffix = ""
                for step in fold.steps(entry):
                    if step.ignored:
                        continue
                    if not suffix:
                        resumed.check(fold)
                        suffix = cursor_suffix(fold)
                    cursor = format_position(step.position) + suffix
                    context = tracer.take(step)
                    tracer.drain()
                    if step.event in wanted:
                        contexts[step.position] = context
                    released = causal.release(step) if causal else [step]
                    due = [each for each in released if each.event in wanted]
                    for each in due:
                        context = contexts.pop(each.position)
                        # Until the last of those released together, a restart must see all again.
                        resume_after = cursor if each is due[-1] else before
                        if step.position > start and (event := wanted.pick(each.event)):
                            yield _delivery(replace(each, event=event), resume_after, context)
                    before = cursor
                resumed.check(fold)


@asynccontextmanager
async def connect(
    log: str | PathLike[str],
    *,
    cluster: str = "default",
    user: str | None = None,
    password: str | None = None,
    token: str | None = None,
    credentials_file: str | Path | None = None,
    ca_file: str | Path | None = None,
    cert_file: str | Path | None = None,
    key_file: str | Path | None = None,
    tls_first: bool = False,
    domain: str | None = None,
) -> AsyncIterator[Reader]:
    """Open a log for reading: a file, or `nats://` or `tls://` addresses."""
    settings = LogSettings(
        fspath(log),
        cluster,
        user=user,
        password=password,
        token=token,
        credentials_file=credentials_file,
        ca_file=ca_file,
        cert_file=cert_file,
        key_file=key_file,
        tls_first=tls_first,
        domain=domain,
    )
    opened = await open_log(settings, writable=False)
    reader = Reader(opened)
    try:
        yield reader
    finally:
        await reader._indexed.close()
        await opened.close()


def _delivery(step: Step, resume_after: str, context: Context | None) -> Delivery:
    assert step.event is not None
    position, void = format_position(step.position), void_reason(step)
    traceparent = context.traceparent if context else None
    return Delivery(
        step.event, position, step.time_ms, step.writer, resume_after, void, traceparent
    )
