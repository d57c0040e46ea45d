"""Waits, use and evictions, worked out in one way for a backtest and for what happened."""

from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import fmean

from msgspec import Struct

from wakeline.events.facts.nodes import Node
from wakeline.projections.usage.totals import percentile
from wakeline.services.common.scheduling.forward.tasks import Run, Task

Span = tuple[int, int]
# A span, and how much is held during it.
Load = tuple[int, int, float]
# A time, a node's name, and the node if it then exists.
NodeChange = tuple[int, str, Node | None]


class Waits(Struct, frozen=True):
    mean: float
    median: float
    p95: float
    longest: float

    @classmethod
    def of(cls, spans_ms: Sequence[int]) -> "Waits | None":
        """In seconds."""
        if not spans_ms:
            return None
        counts = Counter(spans_ms)
        ranked = (percentile(counts, percent) or 0 for percent in (50, 95, 100))
        return cls(*(round(ms / 1000, 3) for ms in (fmean(spans_ms), *ranked)))


class Figures(Struct, frozen=True):
    """`waiting` counts the jobs that still waited at the end, and `evictions` counts pods.

    `utilisation` is the share of the nodes' whole room, by resource. `lost_resource_seconds` is
    what went into runs that were cut short, with CPU in cores. It counts them whole even if the
    job resumes, since the log cannot tell what a real job kept, and both sides must compare.
    """

    jobs: int
    waiting: int
    wait_seconds: Waits | None
    utilisation: dict[str, float]
    evictions: int
    lost_resource_seconds: dict[str, float]


@dataclass(slots=True)
class Course:
    """How one job went. Each of its `runs` lasts while any of its pods is at work."""

    tasks: Sequence[Task]
    end_ms: int
    arrived_ms: int
    runs: list[tuple[int, int, list[str]]]
    waits: list[Span]

    @classmethod
    def of(cls, tasks: Sequence[Task], end_ms: int) -> "Course | None":
        """None if it had not arrived by the end."""
        lives = [
            (task.arrives_ms, _by(task.over_ms, end_ms))
            for task in tasks
            if task.arrives_ms is not None and task.arrives_ms <= _by(task.over_ms, end_ms)
        ]
        if not lives:
            return None
        # A pod that is evicted twice in the instant of its start is still one pod.
        nodes = {
            (run.start_ms, _by(run.stopped_ms or run.end_ms, end_ms), task): run.node
            for task in tasks
            for run in task.runs
            if run.start_ms <= end_ms
        }
        worked = sorted((start, end, node) for (start, end, _), node in nodes.items())
        runs: list[tuple[int, int, list[str]]] = []
        for start, end, node in worked:
            if runs and (start < runs[-1][1] or (start, end) == runs[-1][:2]):
                runs[-1][2].append(node)
                runs[-1] = (runs[-1][0], max(end, runs[-1][1]), runs[-1][2])
            else:
                runs.append((start, end, [node]))
        gang = tasks[0].pod.spec.membership.gang
        waits = _waits(lives, [run[:2] for run in worked], (gang and gang.size) or 1)
        return cls(tasks, end_ms, min(lives)[0], runs, waits)

    @property
    def waited_ms(self) -> int:
        """All the time for which it had pods, and too few of them ran."""
        return sum(end - start for start, end in self.waits)

    @property
    def is_waiting(self) -> bool:
        alive = [t for t in self.tasks if t.over_ms is None or t.over_ms > self.end_ms]
        runs = (run for task in alive for run in task.runs if run.start_ms <= self.end_ms)
        stops = (run.stopped_ms or run.end_ms for run in runs)
        arrived = any(t.arrives_ms is not None and t.arrives_ms <= self.end_ms for t in alive)
        return arrived and all(ms is not None and ms <= self.end_ms for ms in stops)

    @property
    def has_wait(self) -> bool:
        """A job that ran from the start, and was left alone, says nothing of waits."""
        return bool(self.waits) or not all(task.pod.node for task in self.tasks)

    def loads(self, resource: str) -> Iterable[Load]:
        for task in self.tasks:
            for run in task.runs:
                if amount := _held(task, run, resource):
                    yield min(run.start_ms, self.end_ms), _by(run.end_ms, self.end_ms), amount


def capacity(nodes: Iterable[NodeChange], resource: str, end_ms: int) -> list[Load]:
    loads: list[Load] = []
    offered: dict[str, int] = {}
    for time_ms, name, node in nodes:
        amount = node.allocatable.get(resource, 0) if node and not node.excluded else 0
        if more := amount - offered.get(name, 0):
            loads.append((min(time_ms, end_ms), end_ms, _units(resource, more)))
        offered[name] = amount
    return loads


def area(loads: Iterable[Load], since_ms: int) -> float:
    """In resource-seconds."""
    return sum(amount * max(0, end - max(start, since_ms)) for start, end, amount in loads) / 1000


def figures_of(courses: Sequence[Course], room: dict[str, float], since_ms: int) -> Figures:
    """`room` has the resource-seconds that the nodes offered."""
    evictions, lost = 0, dict.fromkeys(room, 0.0)
    for course in courses:
        for task in course.tasks:
            for run in task.runs:
                if run.stopped_ms is not None and run.stopped_ms <= course.end_ms:
                    evictions += 1
                    for name in room:
                        held = _held(task, run, name)
                        lost[name] += held * (_by(run.end_ms, course.end_ms) - run.start_ms) / 1000
    used = {name: sum(area(each.loads(name), since_ms) for each in courses) for name in room}
    return Figures(
        len(courses),
        sum(course.is_waiting for course in courses),
        Waits.of([course.waited_ms for course in courses if course.has_wait]),
        {name: round(used[name] / all, 4) if all else 0 for name, all in room.items()},
        evictions,
        {name: round(seconds, 3) for name, seconds in lost.items()},
    )


def _held(task: Task, run: Run, resource: str) -> float:
    devices = run.devices.get(resource, 0) if run.devices else 0
    return devices or _units(resource, task.pod.spec.requests.get(resource, 0))


def _units(resource: str, amount: int) -> float:
    return amount / 1000 if resource == "cpu" else amount


def _by(time_ms: int | None, end_ms: int) -> int:
    return end_ms if time_ms is None else min(time_ms, end_ms)


def _waits(lives: list[Span], runs: list[Span], needed: int) -> list[Span]:
    """The times when some pods waited, and fewer than `needed` ran."""
    edges = [(ms, step, 0) for life in lives for ms, step in zip(life, (1, -1), strict=True)]
    edges += [(ms, 0, step) for run in runs for ms, step in zip(run, (1, -1), strict=True)]
    found: list[Span] = []
    last_ms = alive = running = 0
    for time_ms, arrived, started in sorted(edges):
        if running < min(alive, needed) and time_ms > last_ms:
            found.append((last_ms, time_ms))
        last_ms, alive, running = time_ms, alive + arrived, running + started
    return found
