"""What is wrong with a pod that has its node: the node, a container, a volume or a probe."""

from msgspec.structs import replace

from wakeline.events.base import Thing
from wakeline.events.facts.health import (
    CRASH_LOOP,
    OUT_OF_MEMORY,
    STARTING,
    ContainerHealth,
    KubeWarning,
)
from wakeline.events.facts.pods import Pod
from wakeline.events.position import Position
from wakeline.events.types.cluster import PodObserved, PodStatusChanged
from wakeline.events.types.health import PodHealthChanged
from wakeline.events.words import counted, quantity, with_aside, with_detail
from wakeline.projections.failures import killing_probe
from wakeline.projections.state import State
from wakeline.services.common.query.why.case import Case
from wakeline.services.common.query.why.node_failures import failures_in, own_steps
from wakeline.services.common.query.why.warned import tell_warnings, warnings_in
from wakeline.services.common.runtime.moments import timestamp

# These only repeat what a container's state says, or are about the time before it had a node.
_TOLD_OTHERWISE = ("BackOff", "Failed", "FailedScheduling")
_MOST_SUMMED_UP = 3
# The kubelet forgets a container's back-off once it has run this long.
_RECOVERED_MS = 600_000
_PULL_ADVICE = {
    "ImageNotFound": "correct the image's name or tag, or push {}",
    "ImageDenied": "check the name of {}, and the pod's imagePullSecrets",
}


async def explain_trouble(case: Case, state: State, pod: Pod) -> str:
    """What follows the pod's name in a summary, or nothing if all is well."""
    node = state.cluster.nodes.get(pod.node)
    if node and not node.fact.ready:
        home = Thing("node", "", pod.node)
        for failure in failures_in(await own_steps(case, home))[-1:]:
            case.cite(failure.began, failure.told)
            case.find(f"its phase, {pod.phase}, is only what {home} last reported", home)
            return f"is on {home}, which {failure}"
    health = state.health.pods.get(pod.uid)
    containers = health.containers if health else ()
    if pod.ready and _is_ready_since_its_health(case):
        containers = tuple(
            replace(each, waiting="", ended=None, previous=each.last_exit) for each in containers
        )
    warnings = [each for each in warnings_in(case) if each.reason not in _TOLD_OTHERWISE]
    if failing := [each for each in containers if each.failing and each.waiting not in STARTING]:
        return _explain_failing(case, pod, failing, warnings)
    if pod.phase == "Pending" and warnings:
        # A mount's timeout follows the warning that says why, and says less.
        cause = next((each for each in reversed(warnings) if each.diagnosis), warnings[-1])
        tell_warnings(case, [each for each in warnings if each is not cause])
        return f"cannot start on {pod.node}: {cause}"
    tell_warnings(case, warnings)
    for each in containers:
        if each.restarts and (last := each.previous):
            if not pod.ready or state.time_ms - last.finished_ms < _RECOVERED_MS:
                advise_on(case, each)
                case.recovered = pod.ready
                return f"runs on {pod.node} again, after {describe_failing(case, each)}"
            case.find(f"at {timestamp(last.finished_ms)}, {describe_failing(case, each)}")
    if pod.phase == "Running" and not pod.ready:
        probe = _probe(warnings, ("ReadinessProbe", "StartupProbe"))
        if unready := health and health.unready:
            since = f" since {timestamp(unready.since_ms)}" if unready.since_ms else ""
            waits = next(
                (f"container {c.name} is not ready" for c in containers if not c.ready), ""
            )
            head = f"runs on {pod.node}, but has not been ready{since}"
            return with_detail(head, _probe_text(probe) if probe else waits or unready.reason)
        if probe:
            return f"runs on {pod.node}, but is not ready: {_probe_text(probe)}"
    return ""


def _explain_failing(
    case: Case, pod: Pod, failing: list[ContainerHealth], warnings: list[KubeWarning]
) -> str:
    for other in failing[_MOST_SUMMED_UP:]:
        case.find(f"also, {describe_failing(case, other)}")
    tell_warnings(case, warnings)
    for each in failing[:_MOST_SUMMED_UP]:
        advise_on(case, each)
    told = ", and ".join(describe_failing(case, each) for each in failing[:_MOST_SUMMED_UP])
    if failing[0].crash_looping:
        return f"is crash-looping on {pod.node}: {told}"
    return f"{'cannot start' if failing[0].waiting else 'is failing'} on {pod.node}: {told}"


def _is_ready_since_its_health(case: Case) -> bool:
    """Health is paced and readiness is not, so a recovery shows in the pod's status first."""
    health, status = case.last(PodHealthChanged), case.last(PodStatusChanged, PodObserved)
    return bool(health and status and status.position > health.position)


def last_failing(case: Case, before: Position) -> ContainerHealth | None:
    """For a pod that has ended or gone, whose health the state may no longer have."""
    said = [(s, e.health) for s, e in case.events(PodHealthChanged) if s.position < before]
    if not said or not (failing := said[-1][1].failing):
        return None
    case.cite(said[-1][0])
    return failing


def describe_failing(case: Case, container: ContainerHealth) -> str:
    subject = f"{'init container' if container.init else 'container'} {container.name}"
    last, detail = container.last_exit, str(container.diagnosis or "")
    if container.cannot_pull:
        # While the kubelet backs off, only its earlier warning says what the registry answered.
        said = (w.diagnosis for w in reversed(warnings_in(case)) if w.container == container.name)
        detail = detail or str(
            next((d for d in said if d and d.code.startswith(("Image", "Registry"))), "")
        )
        text = f"{subject} cannot pull the image {container.image} ({container.waiting})"
        return f"{text}, as {detail}" if detail else text
    if last is None or container.waiting not in ("", CRASH_LOOP):
        return f"{subject} waits in {container.waiting}" + (f", as {detail}" if detail else "")
    marks = [str(last), *filter(None, [container.waiting])]
    marks += [counted(container.restarts, "restart")] if container.restarts else []
    if last.reason == OUT_OF_MEMORY:
        limit = container.memory_limit
        how = "ran out of memory" + (
            f" at its limit of {quantity('memory', limit)}" if limit else ""
        )
    elif probe := killing_probe(warnings_in(case), container):
        how = f"was killed because {probe.diagnosis}"
    elif detail:
        how = f"failed, as {detail}"
    else:
        how = "exited with an error" if last.exit_code else "exited"
    return with_aside(f"{subject} {how}", "; ".join(marks))


def advise_on(case: Case, container: ContainerHealth) -> None:
    pod, last = case.thing, container.last_exit
    code = container.diagnosis.code if container.diagnosis else ""
    if container.cannot_pull:
        advice = _PULL_ADVICE.get(code, "check that {} exists, and that the node may pull it")
        case.advise(advice.format(container.image))
    elif last and last.reason == OUT_OF_MEMORY:
        what = "raise the memory limit" if container.memory_limit else "raise the memory request"
        case.advise(f"{what} of container {container.name}, or make it use less")
    elif killing_probe(warnings_in(case), container):
        case.advise(f"check the probe of container {container.name}, and the time that it allows")
    elif last and not code:
        previous = " --previous" if container.previous and not container.ended else ""
        case.advise(
            "read its output, which the log does not hold: "
            f"`kubectl logs {pod.name} -n {pod.namespace} -c {container.name}{previous}`"
        )


def _probe(warnings: list[KubeWarning], codes: tuple[str, ...]) -> KubeWarning | None:
    return next((w for w in reversed(warnings) if w.diagnosis and w.diagnosis.code in codes), None)


def _probe_text(probe: KubeWarning) -> str:
    return f"{probe.diagnosis}" + (f" in container {probe.container}" if probe.container else "")
