"""Shows a waiting job's queue, place and estimated start on its pods, and in an event on its owner.

Nothing depends on these, so they are worked out in spare time, and never enter the log.
"""

import asyncio
import logging
from collections.abc import Callable
from itertools import islice
from typing import TYPE_CHECKING

from wakeline.events.facts.pods import Pod
from wakeline.events.words import sentence
from wakeline.projections.membership import owner_of
from wakeline.services.common.kube.interface import (
    PODS,
    Conflict,
    Json,
    Kube,
    KubeError,
    NotFound,
    Resource,
)
from wakeline.services.common.kube.notices import post_notice
from wakeline.services.common.runtime.throttled_warning import ThrottledWarning
from wakeline.services.common.runtime.writer import Writer
from wakeline.services.shim.line_marks import IN_DOUBT, NO_MARKS, Marks, MarksShown
from wakeline.services.shim.line_worker import work_out_line
from wakeline.services.shim.unbound import UnboundPods

if TYPE_CHECKING:
    from wakeline.services.common.scheduling.line.order import Job, Line

logger = logging.getLogger(__name__)

WRITES_PER_SECOND = 5
_MOST_PODS = 5000
_LEAST_PODS_PER_ROUND = 100
# Most pods start before this, and are never written to.
_FIRST_PAUSE_S = 2
_PAUSE_PER_STEP_S = 0.02
_REST_AFTER_FAULT_S = 60
_OVERDUE_MS = 60_000
_EVENT_EVERY_MS = 600_000
_WRITE_TIMEOUT_S = 5
_SHUNNED_MS = 60_000


class LineWriter:
    def __init__(
        self, kube: Kube, writer: Writer, unbound: UnboundPods, binds_are_busy: Callable[[], bool]
    ) -> None:
        self._kube, self._writer, self._unbound = kube, writer, unbound
        self._cluster = writer.state.cluster
        self._binds_are_busy = binds_are_busy
        self._shown = MarksShown()
        # When each owner's next event may be posted, and when each namespace is tried again.
        self._events_from_ms: dict[str, int] = {}
        self._shunned_until_ms: dict[str, int] = {}
        self._warning = ThrottledWarning(logger, "Writing places in line")

    async def run(self) -> None:
        writer, state = self._writer, self._writer.state
        # What an earlier term has written.
        self._shown.pods = {uid: (p.marks, 0) for uid, p in self._unbound.seen.items() if p.marks}
        seen, again_ms = -1, None
        while True:
            left_s = None if again_ms is None else max(0, again_ms - writer.clock.now_ms()) / 1000
            await writer.until(lambda: state.position != seen, left_s)  # noqa: B023
            await asyncio.sleep(_FIRST_PAUSE_S)
            await writer.until(lambda: writer.at_head and state.writers.sees(writer.name))
            seen, again_ms = state.position, None
            waits = any(pod.wait for pod in self._cluster.pending.values())
            if waits or self._shown.pods:
                again_ms = await self._round(waits=waits)

    async def _round(self, *, waits: bool) -> int | None:
        """Returns when to look again even if nothing happens."""
        now_s = asyncio.get_running_loop().time
        jobs, rests_until_s = await self._work_out() if waits else ({}, now_s())
        now_ms = self._writer.clock.now_ms()
        for times in (self._events_from_ms, self._shunned_until_ms):
            for key in [key for key, ms in times.items() if ms <= now_ms]:
                del times[key]
        due = self._shown.due(self._cluster, jobs, now_ms, self._shunned_until_ms)
        starts_ms = [job.starts_ms for job in jobs.values() if job.starts_ms is not None]
        # An estimate that time has overtaken is news too.
        later_ms = [*self._shunned_until_ms.values()]
        later_ms += (ms + _OVERDUE_MS for ms in starts_ms if ms > now_ms)
        most = max(_LEAST_PODS_PER_ROUND, int((rests_until_s - now_s()) * WRITES_PER_SECOND))
        chosen = [(pod, marks, jobs.get(pod.uid)) for pod, marks in due[:most]]
        settled = len(due) == len(chosen)
        del jobs
        for pod, marks, job in chosen:
            if pod.namespace not in self._shunned_until_ms:
                settled &= await self._try_showing(pod, marks, job)
        await asyncio.sleep(rests_until_s - now_s())
        return min(later_ms, default=None) if settled else now_ms

    async def _work_out(self) -> tuple[dict[str, "Job"], float]:
        state, clock = self._writer.state, self._writer.clock
        while True:
            try:
                line, rests_until_s = await work_out_line(
                    state, clock, _MOST_PODS, self._spare_time
                )
            except Exception:
                # Whichever pod or queue has caused it, binds must go on.
                logger.exception("Working out places in line failed, and is tried again.")
                await asyncio.sleep(_REST_AFTER_FAULT_S)
            else:
                return _pods_to_mark(line), rests_until_s

    async def _spare_time(self, pause_s: float = _PAUSE_PER_STEP_S) -> None:
        await asyncio.sleep(pause_s)
        while self._binds_are_busy() or not self._writer.at_head:
            await asyncio.sleep(10 * _PAUSE_PER_STEP_S)

    async def _try_showing(self, pod: Pod, marks: Marks, job: "Job | None") -> bool:
        try:
            await self._spare_time(1 / WRITES_PER_SECOND)
            async with asyncio.timeout(_WRITE_TIMEOUT_S):
                written = await self._write(pod, marks)
                if written and job:
                    await self._tell_owner(pod, written, job)
        except NotFound:
            self._shown.note(pod, NO_MARKS, 0)
        except Conflict:
            return False
        except (KubeError, TimeoutError) as fault:
            self._shown.note(pod, IN_DOUBT, 0)
            # Its namespace may have a webhook that is down, which must not hold up the others.
            self._shunned_until_ms[pod.namespace] = self._writer.clock.now_ms() + _SHUNNED_MS
            self._warning.report(str(fault) or "no answer")
            return False
        return True

    async def _write(self, pod: Pod, marks: Marks) -> Json | None:
        """Each write changes the pod's version, which a bind carries. So a placed pod gets none."""
        metadata: Json = {"annotations": marks.annotations()}
        unbound = await self._unbound.latest(pod) if pod.uid in self._cluster.pending else None
        known = self._cluster.pods.get(pod.uid)
        if unbound and pod.uid in self._cluster.pending:
            metadata["resourceVersion"] = unbound.version
        elif known and known.fact.node and marks is NO_MARKS:
            metadata["uid"] = pod.uid
        else:
            return None
        try:
            # Annotations may be written through the status, which needs no right to edit pods.
            written = await self._kube.patch(
                PODS, pod.namespace, pod.name, {"metadata": metadata}, subresource="status"
            )
        finally:
            if unbound:
                self._unbound.doubt(pod.uid, unbound)
        self._shown.note(pod, marks, self._writer.clock.now_ms())
        self._warning.clear()
        return written

    async def _tell_owner(self, pod: Pod, written: Json, job: "Job") -> None:
        from wakeline.services.common.query.place_words import describe_place

        owner, now_ms = owner_of(pod), self._writer.clock.now_ms()
        if owner is None or pod.owner is None:
            return
        reason, message = "Queued", f"it is {describe_place(job)}" if job.place else ""
        if job.obstacle and not job.place:
            reason, message = job.obstacle.code, job.obstacle.message
        # A hold, or a first estimate, is told at once. Figures that drift are told seldom.
        key = f"{owner.uid} {reason} {job.basis is None}"
        references = written["metadata"].get("ownerReferences", ())
        reference = next((each for each in references if each["uid"] == owner.uid), None)
        if key in self._events_from_ms or reference is None:
            return
        self._events_from_ms[key] = now_ms + _EVENT_EVERY_MS
        group, _, version = reference.get("apiVersion", "").rpartition("/")
        await asyncio.sleep(1 / WRITES_PER_SECOND)
        await post_notice(
            self._kube,
            Resource(group, version, "", pod.owner.kind),
            owner,
            reason=reason,
            message=sentence(message),
            warning=False,
            source=pod.spec.scheduler,
            time_ms=now_ms,
            occasion=written["metadata"]["resourceVersion"],
        )


def _pods_to_mark(line: "Line") -> dict[str, "Job"]:
    """By UID: the first pod of each job, in order, and then the others."""
    jobs = list(islice(line.jobs.values(), _MOST_PODS))
    others = ((pod.fact.uid, job) for job in jobs for pod in job.pods[1:])
    return {job.pods[0].fact.uid: job for job in jobs} | dict(
        islice(others, _MOST_PODS - len(jobs))
    )
