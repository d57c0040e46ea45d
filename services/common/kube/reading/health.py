"""Reads the health of a pod or a node. No field but these is decoded, and no message is kept."""

import re

import msgspec
from msgspec import Raw, field

from wakeline.events.facts.health import (
    NEVER_RAN,
    STARTING,
    ContainerExit,
    ContainerHealth,
    NodeHealth,
    PodHealth,
    StatusCondition,
)
from wakeline.events.facts.nodes import Node
from wakeline.events.facts.pods import Pod
from wakeline.events.facts.quantities import parse_amounts
from wakeline.services.common.kube.reading.common import (
    ApiObject,
    Condition,
    read_optional_time_ms,
)
from wakeline.services.common.kube.reading.diagnosis import diagnose
from wakeline.services.common.kube.reading.pod_shape import Resources

LONGEST_WORD = 128
MOST_CONDITIONS = 16
_MOST_CONTAINERS = 8
_LONGEST_IMAGE = 300
_CREDENTIALS = re.compile(r"^.*@(?!sha\d+:)", re.S)
# Any other condition of a node means trouble when it is true.
_GOOD_WHEN_TRUE = ("Ready", "Healthy", "Available", "EtcdIsVoter")


class _State(ApiObject):
    reason: str = ""
    message: str = ""
    exit_code: int = 0
    started_at: str | None = None
    finished_at: str | None = None


class _States(ApiObject):
    waiting: _State | None = None
    terminated: _State | None = None


class _ContainerStatus(ApiObject):
    name: str = ""
    image: str = ""
    ready: bool = False
    restart_count: int = 0
    state: _States = field(default_factory=_States)
    last_state: _States = field(default_factory=_States)


class _Status(ApiObject):
    conditions: list[Condition] | None = None
    container_statuses: list[_ContainerStatus] | None = None
    init_container_statuses: list[_ContainerStatus] | None = None


class _Container(ApiObject):
    name: str = ""
    image: str = ""
    resources: Resources | None = None


class _Spec(ApiObject):
    containers: list[_Container] | None = None
    init_containers: list[_Container] | None = None


class _Object(ApiObject):
    # Left undecoded, since it is needed only of a pod in trouble.
    spec: Raw = Raw(b"{}")
    status: _Status = field(default_factory=_Status)


_decode = msgspec.json.Decoder(_Object).decode
_decode_spec = msgspec.json.Decoder(_Spec).decode


def read_condition(condition: Condition, namespace: str = "") -> StatusCondition:
    words = (each[:LONGEST_WORD] for each in (condition.type, condition.status, condition.reason))
    type, status, reason = words
    since_ms = read_optional_time_ms(condition.last_transition_time)
    diagnosis = diagnose(reason, condition.message, namespace)
    return StatusCondition(type, status, reason, since_ms, diagnosis)


def read_node_health(node: Node, raw: Raw | bytes) -> NodeHealth:
    bad = [each for each in _decode(raw).status.conditions or () if _means_trouble(each)]
    bad.sort(key=lambda each: (each.type != "Ready", each.type))
    return NodeHealth(node.uid, node.name, tuple(map(read_condition, bad[:MOST_CONDITIONS])))


def read_pod_health(pod: Pod, raw: Raw | bytes) -> PodHealth:
    found = _decode(raw)
    status = found.status
    statuses = [(each, True) for each in status.init_container_statuses or ()]
    statuses += [(each, False) for each in status.container_statuses or ()]
    unready = _unready(status) if pod.phase == "Running" else None
    told = [(each, init) for each, init in statuses if _is_told(each, unready is not None)]
    containers = []
    if told:
        spec = _decode_spec(found.spec)
        by_name = {c.name: c for c in (*(spec.init_containers or ()), *(spec.containers or ()))}
        containers = [_container(each, by_name, init, pod.namespace) for each, init in told]
        containers.sort(key=lambda each: (not each.failing, not each.restarts))
    return PodHealth(
        pod.uid, pod.namespace, pod.name, tuple(containers[:_MOST_CONTAINERS]), unready
    )


def _means_trouble(condition: Condition) -> bool:
    return (condition.status == "True") != condition.type.endswith(_GOOD_WHEN_TRUE)


def _unready(status: _Status) -> StatusCondition | None:
    ready = next((each for each in status.conditions or () if each.type == "Ready"), None)
    if ready is None or ready.status == "True":
        return None
    # A Job's pod is unready from when the first of its containers has done its work.
    idle = [each for each in status.container_statuses or () if not each.ready]
    done = idle and all(_has_completed(each) and not each.restart_count for each in idle)
    return None if done else read_condition(ready)


def _has_completed(status: _ContainerStatus) -> bool:
    ended = status.state.terminated
    return ended is not None and not ended.exit_code and ended.reason in ("", "Completed")


def _waiting(status: _ContainerStatus) -> _State | None:
    waiting = status.state.waiting
    return waiting if waiting and waiting.reason and waiting.reason not in STARTING else None


def _is_told(status: _ContainerStatus, pod_is_unready: bool) -> bool:
    if status.restart_count or _waiting(status):
        return True
    if status.state.terminated:
        return not _has_completed(status)
    return pod_is_unready and not status.ready


def _container(
    status: _ContainerStatus, specs: dict[str, _Container], init: bool, namespace: str
) -> ContainerHealth:
    spec = specs.get(status.name) or _Container()
    waiting = _waiting(status)
    ended = status.state.terminated
    previous = status.last_state.terminated
    diagnosis = diagnose(waiting.reason, waiting.message, namespace) if waiting else None
    # The runtime wrote the message of these. That of any other end is the container's own.
    if not diagnosis and (last := ended or previous) and last.reason in NEVER_RAN:
        diagnosis = diagnose(last.reason, last.message, namespace)
    limits = parse_amounts(spec.resources.limits) if spec.resources else {}
    return ContainerHealth(
        name=status.name[:LONGEST_WORD],
        image=_CREDENTIALS.sub("", spec.image or status.image)[:_LONGEST_IMAGE],
        init=init,
        ready=status.ready,
        restarts=status.restart_count,
        waiting=waiting.reason[:LONGEST_WORD] if waiting else "",
        ended=_exit(ended),
        previous=_exit(previous),
        memory_limit=limits.get("memory", 0),
        diagnosis=diagnosis,
    )


def _exit(end: _State | None) -> ContainerExit | None:
    if end is None:
        return None
    reason = end.reason[:LONGEST_WORD] or ("Error" if end.exit_code else "Completed")
    started_ms, finished_ms = map(read_optional_time_ms, (end.started_at, end.finished_at))
    return ContainerExit(reason, end.exit_code, started_ms, finished_ms)
