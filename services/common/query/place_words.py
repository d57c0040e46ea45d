"""A job's place and estimate in words, for `why` and for Kubernetes' events."""

from wakeline.services.common.runtime.moments import timestamp
from wakeline.services.common.scheduling.line.order import Basis, Job

_GROUNDS = {
    Basis.ROOM: "as it waits for no job to finish",
    Basis.DECLARED: "by declared run times",
    Basis.HISTORY: "by the history of like jobs",
}


def describe_place(job: Job) -> str:
    place = f"number {job.place:,} in line, in queue {job.queue}"
    if job.starts_ms is None or job.basis is None:
        return f"{place}. When it will start is unknown"
    start = timestamp(job.starts_ms)
    return f"{place}. It is expected to start at {start}, {_GROUNDS[job.basis]}"
