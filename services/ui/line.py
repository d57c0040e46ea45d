"""The line of waiting jobs, for a view of its own and for a card of the overview."""

from itertools import islice

from wakeline.projections.state import State

_JOBS_IN_VIEW = 500
_JOBS_IN_CARD = 8
# With more waiting pods the overview only links to the line, so that moving in time stays quick.
_MOST_PODS_FOR_CARD = 100


def line_view(state: State, now_ms: int, most: int = _JOBS_IN_VIEW) -> dict[str, object]:
    # NumPy comes with the scheduler's rules, and most answers do without it.
    from wakeline.services.common.query.jobs import line_at, view_job
    from wakeline.services.common.scheduling.line.estimates import FRONT_PODS

    line = line_at(state, now_ms, FRONT_PODS)
    jobs = [view_job(state, job, now_ms) for job in islice(line.jobs.values(), most)]
    return {"jobs": jobs, "more": line.cut or len(line.jobs) > most, "as_of_ms": now_ms}


def line_card(state: State, now_ms: int) -> dict[str, object] | None:
    pending = state.cluster.pending
    if not any(pod.fact.spec.managed for pod in pending.values()):
        return None
    if len(pending) > _MOST_PODS_FOR_CARD:
        return {"jobs": [], "more": True, "as_of_ms": now_ms}
    return line_view(state, now_ms, _JOBS_IN_CARD)
