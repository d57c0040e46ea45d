"""Turns an operator's `hold`, `bump` or `release` into events, or says why it would do nothing."""

from collections.abc import Iterator
from dataclasses import dataclass

from wakeline.events.base import SCHEDULER, SHIM, Event, Thing
from wakeline.events.errors import InputError, WakelineError
from wakeline.events.features import JOB_ORDERS
from wakeline.events.types.jobs import JobBumped, JobHeld, JobOrdered, JobReleased
from wakeline.events.words import counted
from wakeline.projections.job_orders import belongs_to
from wakeline.projections.membership import gang_of, job_of, owner_of
from wakeline.projections.pods import PodState
from wakeline.projections.state import State
from wakeline.services.common.query.names import Name, command_line_name
from wakeline.services.common.query.status import is_recording

# An era's first record must have room for all orders.
MOST_ORDERS, MOST_UIDS = 250, 5000
LONGEST_REASON = 200
_MAKE_OWNERS = {"deployment": "ReplicaSet", "cronjob": "Job"}


@dataclass(frozen=True)
class Target:
    """`pods` are those that have not finished.

    A Deployment or CronJob makes none itself, so its orders are for the `parts` that it has now.
    """

    job: Thing
    pods: list[PodState]
    parts: tuple["Target", ...] = ()

    @property
    def waiting(self) -> list[PodState]:
        return [pod for pod in self.pods if not pod.node]

    @property
    def uids(self) -> tuple[str, ...]:
        if self.job.kind not in ("gang", "application"):
            return (self.job.uid,)
        return tuple(sorted({(pod.fact.owner or pod.fact).uid for pod in self.pods}))


def find_target(state: State, name: Name) -> Target:
    """A part of a gang stands for all of it, since the rest could not start without that part."""
    if is_recording(state):
        raise InputError("This log is a recording. Wakeline schedules nothing there.")
    if state.writers.era_at and not state.writers.has_synced(SHIM, "pods"):
        raise WakelineError("The shim has yet to list the pods. See `wakeline status`.")
    target = _target(state, _find(state, name))
    gangs = {gang_of(pod.fact) for pod in target.pods}
    if len(gangs) == 1 and (gang := gangs.pop()):
        named = job_of(target.pods[0].fact)
        whole = _target(state, named if named.uid == gang.uid else gang)
        if len(whole.pods) > len(target.pods) or target.job.kind == "pod":
            return whole
    return target


def give(
    state: State, target: Target, kind: type[JobHeld | JobBumped], reason: str, now_ms: int
) -> list[Event]:
    """The order, and then releases of jobs that have gone, if it needs their room."""
    job, orders = target.job, state.job_orders
    _check_obeyed(state, target)
    held = next((pod for pod in target.pods if pod.held_at), None)
    if kind is JobBumped and held:
        holder = command_line_name(orders.covering(held.fact)[0].event.job)
        raise InputError(f"{job} is on hold. First run `wakeline release {holder}`.")
    parts = {each.job.uid: each for each in target.parts or (target,)}
    others = [each.event for id, each in orders.by_job.items() if id not in parts]
    # The last bump goes first, whatever its operator's clock says.
    since_ms = max([now_ms, *(each.since_ms + 1 for each in others)])
    given = [kind(p.job, p.uids, since_ms, reason[:LONGEST_REASON]) for p in parts.values()]
    if _fit([*given, *others]):
        return [*given]
    present = {each.uid for each in _things(state) if each.kind != "application"}
    if not _fit([*given, *(each for each in others if not present.isdisjoint(each.uids))]):
        raise InputError(
            f"At most {MOST_ORDERS} jobs can be held or bumped at once, with {MOST_UIDS:,} pods "
            "that have no owner. Release some, or stop all work with `wakeline brake`."
        )
    gone = (each.job for each in others if present.isdisjoint(each.uids))
    return [*given, *(JobReleased(each, "it has gone") for each in gone)]


def release(state: State, target: Target, reason: str) -> list[Event]:
    """Ends every order that covers nothing but the target, under whichever name it was given."""
    orders, own = state.job_orders, {pod.fact.uid for pod in target.pods}
    covering = {o.event.job: None for pod in target.pods for o in orders.covering(pod.fact)}
    wider = [
        job
        for job in covering
        if job != target.job and not own >= {pod.fact.uid for pod in _target(state, job).pods}
    ]
    ended = {job: None for job in covering if job not in wider}
    standing = (orders.by_job.get(each.job.uid) for each in (target, *target.parts))
    ended |= {each.event.job: None for each in standing if each}
    if ended:
        return [JobReleased(job, reason[:LONGEST_REASON]) for job in ended]
    if wider:
        raise InputError(
            f"The order for {target.job} was given for all of {wider[0]}. "
            f"Run `wakeline release {command_line_name(wider[0])}`."
        )
    raise InputError(f"{target.job} is neither on hold nor bumped.")


def _fit(orders: list[JobOrdered]) -> bool:
    return len(orders) <= MOST_ORDERS and sum(len(each.uids) for each in orders) <= MOST_UIDS


def _check_obeyed(state: State, target: Target) -> None:
    job, term = target.job, state.writers.terms.current.get(SCHEDULER)
    if term and JOB_ORDERS not in term.features:
        raise WakelineError("The scheduler's release knows no holds or bumps. Upgrade it first.")
    if target.pods and not any(pod.fact.spec.managed for pod in target.pods):
        raise InputError(f"{job} asks for the scheduler {target.pods[0].fact.spec.scheduler}.")
    if job.kind in _MAKE_OWNERS and not target.parts:
        raise InputError(f"{job} has no {_MAKE_OWNERS[job.kind]} that makes pods now.")
    if not target.pods and job.kind in ("pod", "gang", "application"):
        raise InputError(f"{job} has ended.")
    if job.kind == "pod" and not target.waiting:
        raise InputError(f"{job} has a node already, and only waiting work has a place in line.")


def _target(state: State, job: Thing) -> Target:
    if job.kind in _MAKE_OWNERS:
        owned = state.health.owned_by(job.uid)
        active = {each.uid for each in owned if each.desired and not each.finished_ms}
        active |= state.job_orders.by_job.keys()
        found = (_target(state, each.thing()) for each in owned)
        parts = tuple(each for each in found if each.pods or each.job.uid in active)
        return Target(job, [pod for each in parts for pod in each.pods], parts)
    pods = state.cluster.pods.values()
    return Target(job, [pod for pod in pods if belongs_to(pod.fact, job) and not pod.fact.leaving])


def _things(state: State) -> Iterator[Thing]:
    for pod in state.cluster.pods.values():
        fact = pod.fact
        yield from filter(None, (fact.thing(), owner_of(fact), gang_of(fact), job_of(fact)))
    yield from (each.thing() for each in state.health.workloads.values())
    yield from (each.thing() for each in state.workers.sets)
    yield from (each.thing() for each in state.applications.declared.values())


def _find(state: State, name: Name) -> Thing:
    def matching(things: Iterator[Thing]) -> list[Thing]:
        # A gang may have two names.
        return list({(e.kind, e.uid): e for e in things if name.matches(e, {})}.values())

    found = matching(_things(state))
    found = found or matching(each.event.job for each in state.job_orders.by_job.values())
    # Gangs and applications take their names from other things, which outlast their pods.
    found = [each for each in found if each.kind not in ("gang", "application")] or found
    found = [each for each in found if each.kind != "application"] or found
    if len(found) > 1:
        # One that is being deleted may still be there beside its successor.
        waiting = (pod.fact for pod in state.cluster.pending.values())
        jobs = {each for pod in waiting for each in (job_of(pod), owner_of(pod), pod.thing())}
        if len({each.namespace for each in found}) == 1:
            found = [each for each in found if each in jobs] or found
    if len(found) > 1:
        names = " or ".join(dict.fromkeys(map(command_line_name, found[:4])))
        raise InputError(f"{counted(len(found), 'thing')} have that name: {names}. Say which.")
    if not found:
        raise InputError(f"There is no job or pod {name} now. `wakeline jobs` lists what waits.")
    return found[0]
