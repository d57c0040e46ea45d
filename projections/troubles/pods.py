"""What is wrong with a pod, judged from the state of one moment."""

import re
from collections.abc import Iterator

from msgspec.structs import replace

from wakeline.events.base import Thing
from wakeline.events.facts.health import (
    NEVER_RAN,
    OUT_OF_MEMORY,
    STARTING,
    BudgetStatus,
    ContainerHealth,
    KubeWarning,
)
from wakeline.events.facts.pods import Pod
from wakeline.events.facts.watched import Notice
from wakeline.events.words import with_detail
from wakeline.projections.failures import (
    blocking_budget,
    ending_of,
    is_of_job,
    killing_probe,
    workload_of,
)
from wakeline.projections.history_samples import reason_of
from wakeline.projections.pods import PodState
from wakeline.projections.state import State
from wakeline.projections.troubles.trouble import NEVER, Kind, Trouble, key_of

LONG_WAIT_MS = 300_000
ALREADY_DOWN = "it was down before its node"
# A volume may take this long to move, and an evicted pod's successor to become ready.
_START_MS = 120_000
_DRAIN_MS = 300_000
_RESTARTS_OF_A_LOOP = 3
_SETUP_WARNINGS = ("FailedMount", "FailedAttachVolume", "FailedCreatePodSandBox")
_REGISTRY_FAULTS = ("RegistryUnreachable", "RegistryUntrusted", "ImageRateLimited")
# A pod that waits for one of these reasons waits for Wakeline itself.
_OWN_FAULTS = ("Undecided", "Held", "NotInSync")
_COUNTS = re.compile(r"[0-9]+")
# After this sentence, kube-scheduler lists the remedies that it tried in vain.
_NO_NODE_FITS = re.compile(r"0/[0-9]+ nodes are available.*?(?=\. )")


def troubles_of_pod(
    state: State, known: PodState, said: Notice | None, node_failed: bool
) -> Iterator[Trouble]:
    """`said` is what another scheduler last said of it.

    Unless `node_failed`, a node that the state lacks is one that the log has yet to learn of.
    """
    pod = known.fact
    if pod.phase == "Succeeded":
        return
    found: list[Trouble | None]
    if pod.terminating:
        found = [_never_started(state, known, said)] if is_of_job(pod) else []
    elif pod.node:
        found = [*_of_containers(state, pod), _of_its_node(state, pod, node_failed)]
    else:
        found = [] if pod.finished or pod.spec.gates else [_wait(state, known, said)]
    for trouble in filter(None, found):
        trouble.workload, trouble.node = workload_of(state, pod), pod.node
        yield trouble


def _never_started(state: State, known: PodState, said: Notice | None) -> Trouble | None:
    """A Job deletes its pods at its deadline, and this may be why it had not finished by then."""
    pod, health = known.fact, state.health.pods.get(known.fact.uid)
    if not pod.node:
        reason = known.wait.message if known.wait else _failed_scheduling(state, pod, said)
        detail = with_detail("it never had a node", _first_sentence(reason))
    elif health and health.failing and health.failing.cannot_pull:
        detail = str(health.failing)
    else:
        return None
    workload = workload_of(state, pod)
    trouble = Trouble(Kind.CANNOT_START, _key(pod, workload), workload, pod.thing(), detail)
    trouble.until_ms, trouble.patience_ms = 0, NEVER
    return trouble


def _of_its_node(state: State, pod: Pod, node_failed: bool) -> Trouble | None:
    known = state.cluster.nodes.get(pod.node)
    if pod.finished or pod.tied_to_node or not (known or node_failed):
        return None
    if known is None or not known.fact.ready:
        thing = known.fact.thing() if known else Thing("node", "", pod.node)
        detail = ALREADY_DOWN if _was_down(state, pod, known.fact.ready_ms if known else 0) else ""
        return Trouble(Kind.NODE_FAILURE, key_of("node", thing), thing, pod.thing(), detail)
    node = known.fact
    if node.unschedulable and (budget := blocking_budget(state, pod)):
        cause = budget.thing()
        detail = f"{budget.healthy} healthy, {budget.desired} needed"
        trouble = Trouble(Kind.DRAIN_BLOCKED, key_of("drain", cause), cause, pod.thing(), detail)
        trouble.patience_ms = 0 if _will_not_allow(state, budget, pod) else _DRAIN_MS
        return trouble
    return None


def _was_down(state: State, pod: Pod, before_ms: int) -> bool:
    health = state.health.pods.get(pod.uid)
    unready = health and health.unready and 0 < health.unready.since_ms < before_ms
    return bool(pod.phase == "Pending" or unready or (health and health.failing))


def _will_not_allow(state: State, budget: BudgetStatus, pod: Pod) -> bool:
    """Any drain waits for a budget now and then, while the last evicted pod's successor starts."""
    if budget.needs_every_pod:
        return True
    for uid, other in state.cluster.members.get(pod.application, {}).items():
        health = state.health.pods.get(uid)
        if not other.fact.leaving and (
            (other.wait and other.wait.unschedulable)
            or (health and health.failing)
            or (not other.node and _failed_scheduling(state, other.fact))
        ):
            return True
    return False


def _of_containers(state: State, pod: Pod) -> list[Trouble | None]:
    """The gravest of each kind, since two containers can fail for two causes."""
    if pod.finished and ending_of(pod.reason, None):
        return []
    workload, health = workload_of(state, pod), state.health.pods.get(pod.uid)
    containers = health.containers if health else ()
    warnings = state.health.warnings_of(pod.thing())
    found = [each for one in containers if (each := _of_container(pod, workload, one, warnings))]
    found.sort(key=lambda each: (each.until_ms is None, -each.patience_ms))
    gravest = {each.kind: each for each in found}
    if any(each.until_ms is None for each in found) or (found and pod.finished):
        return [*gravest.values()]
    if pod.finished:
        detail = f"it ended with {pod.reason}" if pod.reason else ""
        trouble = Trouble(Kind.CRASH_LOOP, _key(pod, workload), workload, pod.thing(), detail)
        trouble.until_ms = 0
        return [_ended(pod, trouble, pod.reason.startswith(OUT_OF_MEMORY))]
    for warning in warnings if pod.phase == "Pending" else ():
        if warning.reason in _SETUP_WARNINGS:
            key = _key(pod, workload, "start")
            trouble = Trouble(Kind.CANNOT_START, key, workload, pod.thing())
            trouble.detail, trouble.patience_ms = str(warning), _START_MS
            return [*(gravest | {trouble.kind: trouble}).values()]
    return [*gravest.values(), _unready(state, pod, workload, warnings)]


def _key(pod: Pod, workload: Thing, family: str = "workload") -> str:
    """Whatever stops the pods of a Job belongs to the story of its failure."""
    return key_of("workload" if is_of_job(pod) else family, workload)


def _ended(pod: Pod, trouble: Trouble, killed: bool) -> Trouble:
    """An owner tries again, so a failed pod counts by itself only if it has none."""
    if killed:
        trouble.kind = Kind.OUT_OF_MEMORY
    elif pod.owner:
        trouble.patience_ms = NEVER
    else:
        trouble.kind = Kind.POD_FAILED
    return trouble


def _of_container(
    pod: Pod, workload: Thing, container: ContainerHealth, warnings: list[KubeWarning]
) -> Trouble | None:
    last = container.last_exit
    killed = last is not None and last.reason == OUT_OF_MEMORY
    if not (killed or container.diagnosis) and (probe := killing_probe(warnings, container)):
        container = replace(container, diagnosis=probe.diagnosis)
    # Pods that were made one by one have nothing but their image in common.
    shared = workload if pod.owner else Thing("image", pod.namespace, container.image or pod.name)
    kind = Kind.OUT_OF_MEMORY if killed else Kind.CRASH_LOOP
    trouble = Trouble(kind, _key(pod, shared), workload, pod.thing(), str(container))
    waits = container.waiting not in ("", *STARTING)
    stuck = waits and not container.crash_looping and not pod.finished
    # The kubelet shows a container that cannot be run as crash-looping between its tries.
    if stuck or (last and last.reason in NEVER_RAN):
        trouble.kind, trouble.key = Kind.CANNOT_START, _key(pod, shared, "start")
    if container.cannot_pull:
        trouble.kind, trouble.key = Kind.IMAGE_PULL, f"image {_source_of(container)}"
    elif not (stuck or (container.crash_looping and not pod.finished)):
        if not last or not (killed or pod.finished or container.restarts >= _RESTARTS_OF_A_LOOP):
            return None
        if not (killed or last.exit_code or container.diagnosis):
            return None
        trouble.since_ms = trouble.until_ms = last.finished_ms
        trouble.detail = str(replace(container, waiting="", ended=last))
        return _ended(pod, trouble, killed) if pod.finished else trouble
    return trouble


def _unready(
    state: State, pod: Pod, workload: Thing, warnings: list[KubeWarning]
) -> Trouble | None:
    health, host = state.health.pods.get(pod.uid), state.cluster.nodes.get(pod.node)
    if not (health and health.unready and host and host.fact.ready) or pod.ready or is_of_job(pod):
        return None
    probes = {each.diagnosis.code: each for each in warnings if each.diagnosis}
    probe = probes.get("ReadinessProbe")
    # A startup probe says how long a start may take, and the kubelet enforces that.
    if not probe and "StartupProbe" in probes:
        return None
    trouble = Trouble(Kind.NOT_READY, _key(pod, workload), workload, pod.thing())
    idle = next((str(each) for each in health.containers if not each.ready), health.unready.reason)
    trouble.detail = idle
    if probe:
        where = f" in container {probe.container}" if probe.container else ""
        trouble.detail = f"{probe.diagnosis}{where}"
    if health.unready.since_ms:
        trouble.since_ms = max(health.unready.since_ms, host.fact.ready_ms)
    trouble.patience_ms = _START_MS
    return trouble


def _source_of(container: ContainerHealth) -> str:
    """The registry if that is at fault, and else the image."""
    if container.diagnosis and container.diagnosis.code in _REGISTRY_FAULTS:
        host, slash, _ = container.image.partition("/")
        return host if slash and ("." in host or ":" in host) else "docker.io"
    return container.image


def _failed_scheduling(state: State, pod: Pod, notice: Notice | None = None) -> str:
    """The last word. Warnings are logged late, and a notice is not logged when it is repeated."""
    said = [(notice.first_ms, notice.message)] if notice else []
    warnings = reversed(state.health.warnings_of(pod.thing()))
    said += [(each.last_ms, each.message) for each in warnings if each.reason == "FailedScheduling"]
    return max(said, key=lambda each: each[0], default=(0, ""))[1]


def _first_sentence(said: str) -> str:
    return (first[0] if (first := _NO_NODE_FITS.match(said)) else said).rstrip(". ")


def keep_reason(old: Trouble, new: Trouble, now_ms: int) -> None:
    """A wait that is long stays in its incident. A cordon gives all waits one reason, at once."""
    unknown = old.key == Kind.OUTAGE or old.key.startswith("wait OtherScheduler")
    if unknown or now_ms - old.since_ms < LONG_WAIT_MS or new.key == old.key:
        return
    new.key, new.cause = old.key, old.cause
    if new.detail != (earlier := old.earlier or old.detail):
        new.earlier = earlier
        new.changed_ms = old.changed_ms if new.detail == old.detail else now_ms


def _wait(state: State, known: PodState, notice: Notice | None) -> Trouble:
    pod, wait = known.fact, known.wait
    cause = workload_of(state, pod)
    code, message = reason_of(state, known)
    key = f"wait {code} {sorted(wait.nodes) if wait else ''}"
    if code in _OWN_FAULTS:
        key = Kind.OUTAGE.value
    elif wait and (queue := wait.details.get("queue")):
        cause = Thing("queue", "", queue)
        key = key_of("wait", cause)
    elif not wait and (said := _failed_scheduling(state, pod, notice)):
        message = _first_sentence(said)
        key = f"wait {_COUNTS.sub('', message)}"
    trouble = Trouble(Kind.LONG_WAIT, key, cause, pod.thing(), message.rstrip(". "))
    trouble.since_ms, trouble.patience_ms = pod.created_ms, LONG_WAIT_MS
    return trouble
