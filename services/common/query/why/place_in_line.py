"""A waiting pod's place in line, when it may start, and what an operator has ordered for it."""

from weakref import WeakKeyDictionary

from wakeline.events.position import Position
from wakeline.projections.membership import job_of
from wakeline.projections.pods import PodState
from wakeline.projections.state import State
from wakeline.services.common.query.jobs import line_at
from wakeline.services.common.query.place_words import describe_place
from wakeline.services.common.query.why.case import Case
from wakeline.services.common.scheduling.line.estimates import FRONT_PODS
from wakeline.services.common.scheduling.line.order import Line
from wakeline.services.common.scheduling.pre_enqueue import pre_enqueue

# One answer may ask about many pods of the same job.
_lines: WeakKeyDictionary[State, tuple[tuple[Position, str], Line]] = WeakKeyDictionary()


async def explain_place_in_line(case: Case, state: State, pod: PodState) -> None:
    for order in state.job_orders.covering(pod.fact)[:1]:
        await case.cite_at(order.position)
    if not pod.fact.spec.managed or pre_enqueue(state, pod, state.time_ms):
        return
    id = job_of(pod.fact).uid
    if state not in _lines or _lines[state][0] != (state.position, id):
        _lines[state] = (state.position, id), line_at(state, state.time_ms, FRONT_PODS, [id])
    line = _lines[state][1]
    job = line.jobs.get(id)
    if job and job.place:
        case.find(f"{'it' if job.thing.kind == 'pod' else job.thing} is {describe_place(job)}")
    elif line.cut:
        case.find(f"over {FRONT_PODS:,} pods are ahead of it. `wakeline jobs` shows its place")
