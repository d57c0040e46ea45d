"""What operators order for single jobs, and how long jobs have run."""

from wakeline.events.base import ERA, OPERATOR, SCHEDULER, Event, Thing
from wakeline.events.words import with_detail


class JobEvent(Event, frozen=True):
    """`job` is a pod, a gang, an application or the owner of pods."""

    writers = frozenset({OPERATOR, ERA})

    job: Thing

    def about(self) -> tuple[Thing, ...]:
        return (self.job,)


class JobOrdered(JobEvent, frozen=True):
    """An order that stands until it is released, or until another is given for the same job.

    It covers the job's pods that have one of the `uids`, or whose owner has. So a pod that its
    owner makes again is covered, and a job that is made again under its old name is not.
    """

    uids: tuple[str, ...]
    since_ms: int
    reason: str = ""


class JobHeld(JobOrdered, frozen=True, tag="info.job_held"):
    """None of the job's pods is placed until it is released. Those that run go on."""

    def describe(self) -> str:
        return with_detail(f"an operator put {self.job} on hold", self.reason)


class JobBumped(JobOrdered, frozen=True, tag="info.job_bumped"):
    """The job goes first among the work of its priority in its queue."""

    def describe(self) -> str:
        return with_detail(f"an operator bumped {self.job} to the front of its queue", self.reason)


class JobReleased(JobEvent, frozen=True, tag="info.job_released"):
    """The job's hold or bump is over, and it has the place that its age gives it."""

    reason: str = ""

    def describe(self) -> str:
        return with_detail(f"an operator released {self.job}", self.reason)


class RunHistoryRestated(Event, frozen=True, tag="info.run_history_restated"):
    """How long jobs ran in earlier eras, for estimates, by a hash of what they have in common."""

    writers = frozenset({SCHEDULER})

    samples: dict[str, tuple[int, ...]]

    def describe(self) -> str:
        return "the run times of an earlier era's jobs are kept for estimates"
