"""A waiting pod's place in line, when it may start, and what an operator has ordered for it."""

from weakref import WeakKeyDictionary

from wakeline.events.position import Position
from wakeline.projections.membership import job_of
from wakeline.projections.pods import PodState
from wakeline.projections.state import State
from wakeline.services.common.query.jobs import line_at
from wakeline.services.common.query.place_words import describe_place
from wakeline.services.common.query.why.case import Case
from wakeline.services.common.scheduling.line.estimates import FRONT_PODS, MOST_WORK
from wakeline.services.common.scheduling.line.order import Line
from wakeline.services.common.scheduling.pre_enqueue import pre_enqueue

# About a second, since the estimate is only one line of the answer.
_MOST_WORK = MOST_WORK / 2
# One answer may ask about many pods of the same job.
_lines: WeakKeyDictionary[State, tuple[tuple[Position, str], Line]] = WeakKeyDictionary()


async def explain_place_in_line(case: Case, state: State, pod: PodState) -> None:
    for order in state.job_orders.covering(pod.fact)[:1]:
        await case.cite_at(order.position)
    if not pod.fact.spec.managed or pre_enqueue(state, pod, state.time_ms):
        return
    id = job_of(pod.fact).uid
    if state not in _lines or _lines[state][0] != (state.position, id):
        line = line_at(state, state.time_ms, FRONT_PODS, [id], _MOST_WORK)
        _lines[state] = (state.position, id), line
    line = _lines[state][1]
    job = line.jobs.get(id)
    if job and job.place:
        place = describe_place(job)
        if job.starts_ms is None and not line.played_out:
            place += " here, but `wakeline jobs` looks further ahead"
        case.find(f"{'it' if job.thing.kind == 'pod' else job.thing} is {place}")
    elif line.cut:
        case.find(f"over {FRONT_PODS:,} pods are ahead of it. `wakeline jobs` shows its place")
