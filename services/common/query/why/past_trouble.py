"""Trouble that is over, read from events, since the state no longer has it."""

from itertools import pairwise
from typing import NamedTuple

from wakeline.events.facts.health import Workload
from wakeline.events.facts.pods import Pod
from wakeline.events.position import format_position
from wakeline.events.types.health import PodHealthChanged, WarningObserved
from wakeline.events.types.placements import PodDeferred
from wakeline.projections.fold import Step
from wakeline.projections.state import State
from wakeline.services.common.query.why.case import Case
from wakeline.services.common.query.why.containers import describe_failing
from wakeline.services.common.query.why.endings import ending_in
from wakeline.services.common.query.why.notices import said_of_wait
from wakeline.services.common.query.why.owners import sightings
from wakeline.services.common.query.why.pod_lists import last_seen
from wakeline.services.common.query.why.worst_pod import former_pods
from wakeline.services.common.runtime.moments import timestamp

_RECENT_MS = 24 * 3_600_000
_MOST_PODS = 20
_MOST_TOLD = 4


class Trouble(NamedTuple):
    """`step` is a moment at which it went on."""

    step: Step
    text: str

    def __str__(self) -> str:
        at = format_position(self.step.position)
        return f"at {timestamp(self.step.time_ms)} (ask with `--at {at}`), {self.text}"


def last_trouble(case: Case) -> Trouble | None:
    """Of a pod, before it began to leave. A wait for a node counts only if it never got one."""
    pod, end = last_seen(case), ending_in(case)
    steps = [step for step in case.steps if end is None or step.position < end.position]
    if pod and end and steps and not pod.node:
        waits = [event.wait.message for _, event in case.events(PodDeferred)]
        if said := waits[-1] if waits else said_of_wait(case):
            return Trouble(steps[-1], f"{case.thing} never got a node: {said}")
    unready = None
    for step in reversed(steps):
        event = step.event
        if isinstance(event, PodHealthChanged):
            if failing := event.health.failing:
                return Trouble(step, f"in {case.thing}, {describe_failing(case, failing)}")
            if event.health.unready:
                unready = unready or Trouble(step, f"{case.thing} was not ready")
        # A mount often fails once for no named cause, while the kubelet's caches fill.
        if isinstance(event, WarningObserved) and event.warning.volume and event.warning.diagnosis:
            return Trouble(step, f"{case.thing} could not start: {event.warning}")
    return unready


async def recent_troubles(
    case: Case, state: State, owners: list[Workload], pods: list[Pod]
) -> list[Trouble]:
    """Of a workload and its pods, newest first. Pods that failed alike are told once."""
    seen = sightings(case.steps, case.thing)
    began = [
        Trouble(step, f"it had {new.failure}")
        for (_, old), (step, new) in pairwise(seen)
        if new.failure and not old.failure
    ]
    likeliest = sorted(pods, key=lambda pod: (pod.uid in state.health.pods, pod.created_ms))
    things = [pod.thing() for pod in likeliest[-_MOST_PODS:]]
    uids, found = {each.uid for each in owners}, [("", each) for each in began]
    for thing in things + await former_pods(case, state, owners):
        theirs = await case.about(thing)
        pod, trouble = last_seen(theirs), last_trouble(theirs)
        if trouble and pod and pod.owner and pod.owner.uid in uids:
            found.append((trouble.text.replace(str(thing), ""), trouble))
    found.sort(key=lambda each: each[1].step.position)
    newest = sorted(dict(found).values(), key=lambda each: -each.step.position)
    return [each for each in newest if state.time_ms - each.step.time_ms < _RECENT_MS][:_MOST_TOLD]
