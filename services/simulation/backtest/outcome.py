"""Runs a backtest, and gathers what it found for each queue and job."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass

from msgspec import Struct

from wakeline.events.facts.nodes import is_accelerator
from wakeline.events.facts.queues import ROOT
from wakeline.projections.state import State
from wakeline.services.common.runtime.moments import format_time
from wakeline.services.simulation.backtest.claims import device_offers
from wakeline.services.simulation.backtest.figures import (
    Course,
    Figures,
    NodeChange,
    Waits,
    area,
    capacity,
    figures_of,
)
from wakeline.services.simulation.backtest.period import Job, Period

# A real start takes a bind, and a real end must be reported, so less than this is no difference.
SAME_WITHIN_MS = 5000
_RESUMES = "An evicted job runs again for its remaining time. --restart-evicted starts it over."
_RESTARTS = "An evicted job runs again from its start."
_LOST = (
    "Lost work is the whole of each run that was cut short, as in `wakeline usage`: what a job "
    "with no checkpoints would lose."
)
_NOT_REPEATED = f"{_LOST} This backtest repeats none of it."
_INSTANT = "Decisions take no time, and a job runs equally long on any node."


class QueueSummary(Struct, frozen=True):
    name: str
    backtest: Figures
    actual: Figures | None


class Agreement(Struct, frozen=True):
    """Of the log's `jobs` that had to be placed, how many waited the `same` in the backtest."""

    jobs: int
    same: int
    difference_seconds: Waits | None


class Summary(Struct, frozen=True):
    """`start` and `end` are on the jobs' clock, which for a log counts from `since`.

    `resource` is the one that tables and charts show. `still_waiting` counts pods by their reason.
    """

    since: str | None
    until: str | None
    start: float
    end: float
    recording: bool
    resource: str
    backtest: Figures
    actual: Figures | None
    queues: list[QueueSummary]
    agreement: Agreement | None
    still_waiting: dict[str, int]
    assumptions: list[str]


class RunView(Struct, frozen=True):
    start: float
    end: float
    nodes: list[str]


class CourseView(Struct, frozen=True):
    submitted: float | None
    waited_seconds: float
    runs: list[RunView]


class JobView(CourseView, frozen=True):
    namespace: str
    name: str
    queue: str
    actual: CourseView | None


@dataclass
class Side:
    """The backtest, or what happened."""

    courses: dict[Job, Course]
    nodes: list[NodeChange]


@dataclass
class Outcome:
    period: Period
    start_ms: int
    end_ms: int
    backtest: Side
    actual: Side | None
    queues: dict[str, list[Job]]

    def summary(self) -> Summary:
        period, resources = self.period, self.resources()
        ours, theirs = (self._figures(side, resources) for side in (self.backtest, self.actual))
        waits = (pod.wait for pod in period.state.cluster.pending.values())
        assumptions = [_RESTARTS if period.restarts else _RESUMES]
        if any(side[""].evictions for side in (ours, theirs) if side):
            assumptions.append(_LOST if period.restarts else _NOT_REPEATED)
        assumptions += [_INSTANT, *period.assumptions]
        return Summary(
            format_time(self.start_ms) if self.actual else None,
            format_time(self.end_ms) if self.actual else None,
            self._seconds(self.start_ms),
            self._seconds(self.end_ms),
            period.recording,
            resources[0],
            ours[""],
            theirs.get(""),
            [QueueSummary(name, ours[name], theirs.get(name)) for name in self.queues],
            self._agreement(),
            dict(Counter(wait.message for wait in waits if wait).most_common()),
            assumptions,
        )

    def jobs(self) -> list[JobView]:
        queue_of = {job: name for name, jobs in self.queues.items() for job in jobs}
        views = []
        for job in self.period.jobs:
            ours = self._view(self.backtest.courses.get(job))
            theirs = (
                self._view(self.actual.courses.get(job)) if self.actual and job.actual else None
            )
            course = (ours.submitted, ours.waited_seconds, ours.runs)
            views.append(JobView(*course, job.namespace, job.name, queue_of[job], theirs))
        return views

    def resources(self) -> list[str]:
        """Those that the jobs ask for. First comes the commonest accelerator, or else CPU."""
        tasks = (task for job in self.period.jobs for task in job.tasks)
        asked = Counter(name for task in tasks for name in task.pod.spec.requests)
        runs = (r for job in self.period.jobs for t in (*job.tasks, *job.actual) for r in t.runs)
        asked.update(name for run in runs for name in run.devices or ())
        names = sorted(asked.keys() - {"pods"}) or ["pods"]
        return sorted(names, key=lambda n: -asked[n] if is_accelerator(n) else n != "cpu")

    def _figures(self, side: Side | None, resources: list[str]) -> dict[str, Figures]:
        """By queue, and for all under the empty name."""
        if side is None:
            return {}
        room = {n: area(capacity(side.nodes, n, self.end_ms), self.start_ms) for n in resources}
        return {
            name: figures_of(courses_of(side, jobs), room, self.start_ms)
            for name, jobs in {"": self.period.jobs, **self.queues}.items()
        }

    def _agreement(self) -> Agreement | None:
        if self.actual is None:
            return None
        placed = {job: real for job, real in self.actual.courses.items() if real.has_wait}
        gaps_ms = [
            abs(ours.waited_ms - real.waited_ms)
            for job, real in placed.items()
            if (ours := self.backtest.courses.get(job))
        ]
        same = sum(gap_ms <= SAME_WITHIN_MS for gap_ms in gaps_ms)
        return Agreement(len(placed), same, Waits.of(gaps_ms))

    def _view(self, course: Course | None) -> CourseView:
        if course is None:
            return CourseView(None, 0, [])
        runs = [RunView(self._seconds(a), self._seconds(b), nodes) for a, b, nodes in course.runs]
        return CourseView(self._seconds(course.arrived_ms), course.waited_ms / 1000, runs)

    def _seconds(self, time_ms: int) -> float:
        seconds, rest = divmod(time_ms - self.period.origin_ms, 1000)
        return (time_ms - self.period.origin_ms) / 1000 if rest else seconds


def backtest(period: Period, progress: Callable[[int, int], None] | None = None) -> Outcome:
    nodes = period.nodes() + device_offers(period)
    period.play(progress)
    start_ms, end_ms = _extent(period)
    ours = Side(_courses(period.jobs, end_ms, actual=False), nodes)
    theirs = Side(_courses(period.jobs, end_ms, actual=True), period.actual_nodes)
    queues = defaultdict(list)
    for job in period.jobs:
        queues[_queue_of(job, period.state)].append(job)
    actual = None if period.until_ms is None else theirs
    return Outcome(period, start_ms, end_ms, ours, actual, dict(sorted(queues.items())))


def courses_of(side: Side, jobs: Iterable[Job]) -> list[Course]:
    return [course for job in jobs if (course := side.courses.get(job))]


def _extent(period: Period) -> tuple[int, int]:
    if period.until_ms is not None:
        return period.origin_ms, period.until_ms
    tasks = [task for job in period.jobs for task in job.tasks]
    times_ms = [task.arrives_ms for task in tasks if task.arrives_ms is not None]
    times_ms += (run.end_ms or run.start_ms for task in tasks for run in task.runs)
    return min(times_ms, default=period.origin_ms), max(times_ms, default=period.origin_ms)


def _courses(jobs: list[Job], end_ms: int, *, actual: bool) -> dict[Job, Course]:
    found = ((job, Course.of(job.actual if actual else job.tasks, end_ms)) for job in jobs)
    return {job: course for job, course in found if course}


def _queue_of(job: Job, state: State) -> str:
    """Under the backtest's last file, so that both sides of a row have the same jobs.

    One that no file admits, or that there is no file for, goes by the queue that it asked for.
    """
    pod = job.tasks[0].pod
    account, asked = state.queues.account_of(pod), pod.spec.membership.queue.lower()
    if asked and (account.refusal or not state.queues.file):
        return asked if asked.partition(".")[0] == ROOT else f"{ROOT}.{asked}"
    return account.leaf.path
