"""`wakeline jobs`."""

from datetime import datetime
from typing import Annotated

import typer

from wakeline.events.errors import InputError, WakelineError
from wakeline.events.position import format_position
from wakeline.events.words import listed, sentence, span
from wakeline.projections.state import State
from wakeline.services.cli.options import Format, Namespace, Output
from wakeline.services.cli.querying import At, read_newest
from wakeline.services.common.query.jobs import (
    JobView,
    dormant_orders,
    is_under,
    line_at,
    view_jobs,
)
from wakeline.services.common.query.queue_report import queue_rows
from wakeline.services.common.query.status import blockers, is_recording, status_of
from wakeline.services.common.runtime.clock import Clock
from wakeline.services.common.runtime.location import LogOptions, log_for_reading
from wakeline.services.common.runtime.moments import Moment, format_time, moment_from
from wakeline.services.common.runtime.replay import replay
from wakeline.services.common.runtime.terminal import notice, print_json, print_table, progress, say

_HEADINGS = ("PLACE", "NAMESPACE", "JOB", "QUEUE", "USER", "GPUS", "WAITED", "STARTS", "BLOCKED BY")


async def command(
    where: LogOptions,
    queue: Annotated[
        str | None, typer.Option(metavar="NAME", help="Only this queue, and those under it.")
    ] = None,
    namespace: Namespace = None,
    at: At = None,
    output: Output = Format.TEXT,
) -> None:
    """List the waiting jobs in the scheduler's order, with what blocks each and when it may start.

    An estimate says what it rests on: declared run times, or the history of like jobs.
    """
    state, now_ms, stopped, damage = await _read(where, moment_from(at))
    if queue is not None:
        known = sorted(queue_rows(state))
        if not any(is_under(path, queue) for path in known):
            raise InputError(f"There is no queue {queue}. There are {listed(known, 10)}.")
    line = line_at(state, now_ms)
    jobs = view_jobs(state, line, now_ms, queue, namespace)
    if not line.played_out and any(job.place and not job.starts_at for job in jobs):
        notice("The line is too long to play to its end, so its later starts are unknown.")
    if is_recording(state):
        notice("This is a recording. Places and estimates are those that Wakeline would give.")
    else:
        for blocker in stopped:
            notice(f"Nothing is being scheduled. {blocker}")
    for order in dormant_orders(state):
        if namespace in (None, order.job.namespace):
            notice(f"{sentence(order.describe())} It has no waiting pod now.")
    if output is Format.JSON:
        moment = {"position": format_position(state.position), "time": format_time(now_ms)}
        print_json(moment | {"jobs": jobs})
    elif jobs:
        print_table(_HEADINGS, (_row(job, now_ms) for job in jobs))
    else:
        say("No job waits.")
    if damage:
        raise damage


async def _read(
    where: LogOptions, at: Moment | None
) -> tuple[State, int, list[str], WakelineError | None]:
    """The state, the time to count from, what stops all scheduling, and any damage to the log."""
    async with log_for_reading(where) as log:
        if at:
            with progress("Replaying records") as update:
                state = (await replay(log, at, update)).state
            return state, at.time_ms or state.time_ms, blockers(state), None
        state, damage, listener = await read_newest(log, where)
        await listener.wait_for_writers(state)
        if await listener.is_copy():
            return state, state.time_ms, blockers(state), damage
        status = status_of(state, listener.terms, log_full=listener.log_full)
        now_ms = Clock().now_ms() if listener.terms else 0
        return state, max(now_ms, state.time_ms), status.blockers, damage


def _row(job: JobView, now_ms: int) -> tuple[object, ...]:
    place = f"{job.place}{'^' if job.bumped else ''}" if job.place else job.state
    starts = "unknown"
    if job.starts_at:
        left_s = round(datetime.fromisoformat(job.starts_at).timestamp() - now_ms / 1000)
        starts = f"in {span(left_s)} ({job.estimate_basis})" if left_s > 0 else "now"
    names = job.namespace, job.name, job.queue, job.user
    return place, *names, job.gpus, span(job.waited_seconds), starts, f"{job.reason}: {job.message}"
