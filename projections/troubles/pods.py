"""What is wrong with a pod, judged from the state of one moment."""

import re
from collections.abc import Iterator

from wakeline.events.base import Thing
from wakeline.events.facts.health import OUT_OF_MEMORY, BudgetStatus, ContainerHealth
from wakeline.events.facts.pods import Pod
from wakeline.projections.failures import blocking_budget, ending_of, workload_of
from wakeline.projections.history_samples import reason_of
from wakeline.projections.pods import PodState
from wakeline.projections.state import State
from wakeline.projections.troubles.trouble import NEVER, Kind, Trouble, key_of

LONG_WAIT_MS = 300_000
# A volume may take this long to move, and an evicted pod's successor to become ready.
_START_MS = 120_000
_DRAIN_MS = 300_000
_RESTARTS_OF_A_LOOP = 3
_STARTING = ("", "ContainerCreating", "PodInitializing")
_SETUP_WARNINGS = ("FailedMount", "FailedAttachVolume", "FailedCreatePodSandBox")
_REGISTRY_FAULTS = ("RegistryUnreachable", "RegistryUntrusted", "ImageRateLimited")
# A pod that waits for one of these reasons waits for Wakeline itself.
_OWN_FAULTS = ("Undecided", "Held", "NotInSync")
_COUNTS = re.compile(r"[0-9]+|preemption:.*")


def troubles_of_pod(state: State, known: PodState, said: str = "") -> Iterator[Trouble]:
    """`said` is what another scheduler said of it, in a log that has no warnings."""
    pod = known.fact
    if pod.terminating or pod.phase == "Succeeded":
        return
    found: list[Trouble | None]
    if pod.node:
        found = [_of_containers(state, pod), None if pod.finished else _of_its_node(state, pod)]
    else:
        found = [] if pod.finished or pod.spec.gates else [_wait(state, known, said)]
    for trouble in filter(None, found):
        trouble.workload, trouble.node = workload_of(state, pod), pod.node
        yield trouble


def _of_its_node(state: State, pod: Pod) -> Trouble | None:
    known = state.cluster.nodes.get(pod.node)
    if known is None or pod.tied_to_node:
        return None
    node = known.fact
    if not node.ready:
        return Trouble(Kind.NODE_FAILURE, key_of("node", node.thing()), node.thing(), pod.thing())
    if node.unschedulable and (budget := blocking_budget(state, pod)):
        cause = budget.thing()
        detail = f"{budget.healthy} healthy, {budget.desired} needed"
        trouble = Trouble(Kind.DRAIN_BLOCKED, key_of("drain", cause), cause, pod.thing(), detail)
        trouble.patience_ms = 0 if _will_not_allow(state, budget, pod) else _DRAIN_MS
        return trouble
    return None


def _will_not_allow(state: State, budget: BudgetStatus, pod: Pod) -> bool:
    """Any drain waits for a budget now and then, while the last evicted pod's successor starts."""
    if budget.desired >= budget.expected:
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


def _of_containers(state: State, pod: Pod) -> Trouble | None:
    if pod.finished and ending_of(pod.reason, None):
        return None
    workload, health = workload_of(state, pod), state.health.pods.get(pod.uid)
    containers = health.containers if health else ()
    found = [each for one in containers if (each := _of_container(pod, workload, one))]
    if found:
        return min(found, key=lambda each: (each.until_ms is not None, each.patience_ms))
    key = key_of("workload", workload)
    if pod.finished:
        killed = pod.reason.startswith(OUT_OF_MEMORY)
        kind = Kind.OUT_OF_MEMORY if killed else Kind.CRASH_LOOP
        detail = f"it ended with {pod.reason}" if pod.reason else ""
        patience_ms = 0 if killed else NEVER
        return Trouble(
            kind, key, workload, pod.thing(), detail, until_ms=0, patience_ms=patience_ms
        )
    for warning in state.health.warnings_of(pod.thing()) if pod.phase == "Pending" else ():
        if warning.reason in _SETUP_WARNINGS:
            trouble = Trouble(Kind.CANNOT_START, key_of("start", workload), workload, pod.thing())
            trouble.detail, trouble.patience_ms = str(warning), _START_MS
            return trouble
    return None


def _of_container(pod: Pod, workload: Thing, container: ContainerHealth) -> Trouble | None:
    last = container.last_exit
    killed = last is not None and last.reason == OUT_OF_MEMORY
    # Pods that were made one by one have nothing but their image in common.
    shared = workload if pod.owner else Thing("image", pod.namespace, container.image or pod.name)
    kind = Kind.OUT_OF_MEMORY if killed else Kind.CRASH_LOOP
    trouble = Trouble(kind, key_of("workload", shared), workload, pod.thing(), str(container))
    if container.cannot_pull:
        trouble.kind, trouble.key = Kind.IMAGE_PULL, f"image {_source_of(container)}"
    elif container.crash_looping and not pod.finished:
        pass
    elif container.waiting not in _STARTING and not pod.finished:
        trouble.kind, trouble.key = Kind.CANNOT_START, key_of("start", shared)
    elif last and (killed or pod.finished or container.restarts >= _RESTARTS_OF_A_LOOP):
        if not (killed or last.exit_code or container.diagnosis):
            return None
        trouble.since_ms = trouble.until_ms = last.finished_ms
        if pod.finished and not killed:
            trouble.patience_ms = NEVER
    else:
        return None
    return trouble


def _source_of(container: ContainerHealth) -> str:
    """The registry if that is at fault, and else the image."""
    if container.diagnosis and container.diagnosis.code in _REGISTRY_FAULTS:
        host, slash, _ = container.image.partition("/")
        return host if slash and ("." in host or ":" in host) else "docker.io"
    return container.image


def _failed_scheduling(state: State, pod: Pod) -> str:
    warnings = reversed(state.health.warnings_of(pod.thing()))
    return next((each.message for each in warnings if each.reason == "FailedScheduling"), "")


def _wait(state: State, known: PodState, said: str) -> Trouble:
    pod, wait = known.fact, known.wait
    cause = workload_of(state, pod)
    code, message = reason_of(state, known)
    key = f"wait {code} {sorted(wait.nodes) if wait else ''}"
    if code in _OWN_FAULTS:
        key = Kind.OUTAGE.value
    elif wait and (queue := wait.details.get("queue")):
        cause = Thing("queue", "", queue)
        key = key_of("wait", cause)
    elif not wait and (said := _failed_scheduling(state, pod) or said):
        message, key = said.partition(" preemption:")[0], f"wait {_COUNTS.sub('', said)}"
    trouble = Trouble(Kind.LONG_WAIT, key, cause, pod.thing(), message.rstrip(". "))
    trouble.since_ms, trouble.patience_ms = pod.created_ms, LONG_WAIT_MS
    return trouble
