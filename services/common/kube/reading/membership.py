"""Reads which application, queue and gang a pod belongs to.

Anyone who can make a pod writes this text, so a fault in it becomes a `problem` and never raises.
"""

import functools
import math
import re
from collections.abc import Mapping
from typing import Annotated

import msgspec
from msgspec import Meta, Struct

from wakeline.events.facts.membership import (
    BY_COSCHEDULING,
    BY_LABEL,
    BY_TASK_GROUPS,
    BY_VOLCANO,
    GangMark,
    Membership,
    TaskGroup,
)
from wakeline.events.facts.pods import PodSpec
from wakeline.events.facts.quantities import Quantity, parse_amounts, parse_duration_ms
from wakeline.services.common.kube.reading.common import UNREADABLE
from wakeline.services.common.kube.reading.constraints import read_constraints
from wakeline.services.common.kube.reading.defaults import RUN_TIME, Default
from wakeline.services.common.kube.reading.pod_shape import Spec

Texts = Mapping[str, str]

LARGEST_GANG = 100_000
# One pod's annotation makes the scheduler fit this many members.
_MOST_TASK_MEMBERS = 5000
_LONGEST_NAME = 253
_LONGEST_JSON = 64 * 1024
LONGEST_TIMEOUT_S = 365 * 24 * 3600
_GANG, _GANG_SIZE = "wakeline.dev/gang", "wakeline.dev/gang-size"
_GANG_TIMEOUT = "wakeline.dev/gang-timeout-seconds"
_TASK_GROUPS = "yunikorn.apache.org/task-groups"
_TASK_GROUP = "yunikorn.apache.org/task-group-name"
_PARAMETERS = "yunikorn.apache.org/schedulingPolicyParameters"
_USER = "yunikorn.apache.org/user.info"
_KUEUE_WORKLOAD = "kueue.x-k8s.io/workload"
GROUP_SIZE = "leaderworkerset.sigs.k8s.io/size"
FOREIGN_QUEUE_LABELS = ("kai.scheduler/queue", "kueue.x-k8s.io/queue-name")
_NOTHING = Membership()


class _Malformed(ValueError):
    def __init__(self, annotation: str, fault: object) -> None:
        super().__init__(f"the annotation {annotation} is malformed: {str(fault)[:200]}")


class _UserInfo(Struct):
    user: str | None = None
    groups: list[str] | None = None


class _TaskGroup(Struct, rename="camel"):
    name: Annotated[str, Meta(min_length=1, max_length=_LONGEST_NAME)]
    min_member: Annotated[int, Meta(ge=0, le=LARGEST_GANG)]
    min_resource: dict[str, Quantity]
    labels: dict[str, str] | None = None
    node_selector: msgspec.Raw = msgspec.Raw(b"null")
    tolerations: msgspec.Raw = msgspec.Raw(b"null")
    affinity: msgspec.Raw = msgspec.Raw(b"null")
    topology_spread_constraints: msgspec.Raw = msgspec.Raw(b"null")


def read_application_name(labels: Texts, annotations: Texts) -> str:
    return (
        labels.get("wakeline.dev/application")
        or labels.get("yunikorn.apache.org/app-id")
        or annotations.get("yunikorn.apache.org/app-id")
        or labels.get("applicationId")
        or labels.get("spark-app-selector")
        or ""
    )[:_LONGEST_NAME]


def read_foreign_queue(labels: Texts) -> str:
    kai, kueue = FOREIGN_QUEUE_LABELS
    return (labels.get(kai) or labels.get(kueue) or "")[:_LONGEST_NAME]


def read_membership(labels: Texts, annotations: Texts) -> Membership:
    if not labels and not annotations:
        return _NOTHING
    queue = (
        labels.get("wakeline.dev/queue")
        or annotations.get("wakeline.dev/queue")
        or labels.get("yunikorn.apache.org/queue")
        or annotations.get("yunikorn.apache.org/queue")
        or labels.get("queue")
        or ""
    )[:1024]
    foreign_queue = read_foreign_queue(labels)
    user = labels.get("yunikorn.apache.org/username", "")
    groups: tuple[str, ...] = ()
    try:
        if _USER in annotations:
            user, groups = _user(annotations[_USER])
        size = annotations.get(GROUP_SIZE)
        return Membership(
            *(queue, user, groups, _gang(labels, annotations)),
            group_size=_whole(GROUP_SIZE, size, LARGEST_GANG) if size else 0,
            kueue_workload=annotations.get(_KUEUE_WORKLOAD, "")[:_LONGEST_NAME],
            foreign_queue=foreign_queue,
        )
    except _Malformed as fault:
        return Membership(queue, user, groups, problem=str(fault), foreign_queue=foreign_queue)


def read_owner_marks(annotations: Texts, *, default: bool) -> tuple[bool, int]:
    """Whether an owner's pods are a gang, and its timeout or 0. Raises ValueError."""
    said = annotations.get(_GANG, str(default)).lower()
    if said not in ("true", "false"):
        raise _Malformed(_GANG, f"it is {said[:60]!r}, and must be true or false")
    return said == "true", _timeout_s(annotations) if said == "true" else 0


def gang_annotations(annotations: Texts) -> dict[str, str]:
    """Those that `read_owner_marks` reads."""
    return {name: annotations[name] for name in (_GANG, _GANG_TIMEOUT) if name in annotations}


def _timeout_s(annotations: Texts) -> int:
    timeout = annotations.get(_GANG_TIMEOUT)
    return 0 if timeout is None else _whole(_GANG_TIMEOUT, timeout, LONGEST_TIMEOUT_S)


def read_run_time_s(annotations: Texts, deadline_s: int | None, job: Default) -> tuple[int, str]:
    """The longest that the pod or its Job says it runs, or 0; and what is wrong with that.

    A Job's deadline runs from before its pods start, so none of them outlasts it.
    """
    text = annotations.get(RUN_TIME, job.run_time)
    if text is None:
        if deadline_s and job.deadline_s:
            deadline_s = min(deadline_s, job.deadline_s)
        return max(0, min(deadline_s or job.deadline_s or 0, LONGEST_TIMEOUT_S)), ""
    run_time_ms = parse_duration_ms(text.strip()[:100])
    if run_time_ms and run_time_ms <= 1000 * LONGEST_TIMEOUT_S:
        return math.ceil(run_time_ms / 1000), ""
    fault = f"it is {text[:60]!r}, and must be a duration such as 90m, 2h or 3d, of up to a year"
    whose = RUN_TIME if RUN_TIME in annotations else f"{RUN_TIME} of its Job"
    return 0, str(_Malformed(whose, fault))


def _user(text: str) -> tuple[str, tuple[str, ...]]:
    try:
        info = msgspec.json.decode(_bounded(text), type=_UserInfo)
    except UNREADABLE as fault:
        raise _Malformed(_USER, fault) from None
    return info.user or "", tuple(info.groups or ())


def _gang(labels: Texts, annotations: Texts) -> GangMark | None:
    if name := labels.get(_GANG):
        size = _whole(_GANG_SIZE, annotations.get(_GANG_SIZE), LARGEST_GANG)
        return GangMark(BY_LABEL, name, size=size, timeout_s=_timeout_s(annotations))
    if _GANG_SIZE in annotations:
        raise _Malformed(_GANG_SIZE, f"it needs the label {_GANG}, which names the gang")
    if name := labels.get("scheduling.x-k8s.io/pod-group"):
        return GangMark(BY_COSCHEDULING, name)
    if name := (
        annotations.get("scheduling.k8s.io/group-name")
        or annotations.get("scheduling.volcano.sh/group-name")
    ):
        task = annotations.get("volcano.sh/task-spec") or labels.get("volcano.sh/task-spec", "")
        return GangMark(BY_VOLCANO, name[:_LONGEST_NAME], task[:_LONGEST_NAME])
    if _TASK_GROUP in annotations or _TASK_GROUPS in annotations:
        return _yunikorn_gang(annotations)
    return None


def _yunikorn_gang(annotations: Texts) -> GangMark:
    group = annotations.get(_TASK_GROUP, "")[:_LONGEST_NAME]
    try:
        task_groups = _task_groups(_bounded(annotations.get(_TASK_GROUPS, "[]")))
    except UNREADABLE as fault:
        raise _Malformed(_TASK_GROUPS, fault) from None
    if group and task_groups and all(each.name != group for each in task_groups):
        raise _Malformed(_TASK_GROUP, f"{_TASK_GROUPS} has no group named {group!r}")
    words = annotations.get(_PARAMETERS, "").split()
    parameters = {key: value for key, _, value in (word.partition("=") for word in words)}
    timeout = parameters.get("placeholderTimeoutInSeconds", "0")
    timeout_s = 0 if timeout == "0" else _whole(_PARAMETERS, timeout, LONGEST_TIMEOUT_S)
    style = parameters.get("gangSchedulingStyle", "Soft")
    if style not in ("Soft", "Hard"):
        raise _Malformed(_PARAMETERS, f"gangSchedulingStyle is {style[:60]!r}, not Soft or Hard")
    return GangMark(BY_TASK_GROUPS, "", group, 0, task_groups, timeout_s, style == "Hard")


@functools.lru_cache(maxsize=64)
def _task_groups(text: str) -> tuple[TaskGroup, ...]:
    groups = msgspec.json.decode(text, type=list[_TaskGroup])
    if len({group.name for group in groups}) < len(groups):
        raise ValueError("two groups have the same name")
    if sum(group.min_member for group in groups) > _MOST_TASK_MEMBERS:
        raise ValueError(f"the groups have more than {_MOST_TASK_MEMBERS:,} members in all")
    return tuple(map(_task_group, groups))


def _task_group(group: _TaskGroup) -> TaskGroup:
    labels = dict(sorted((group.labels or {}).items()))
    fields = {
        "nodeSelector": group.node_selector,
        "tolerations": group.tolerations,
        "affinity": group.affinity,
        "topologySpreadConstraints": group.topology_spread_constraints,
    }
    spec = msgspec.json.decode(msgspec.json.encode(fields), type=Spec)
    placement = msgspec.json.encode(PodSpec(**read_constraints(spec, group.name, labels)))
    requests = parse_amounts({**group.min_resource, "pods": 1})
    requests = {resource: amount for resource, amount in requests.items() if amount}
    return TaskGroup(group.name, group.min_member, requests, labels, placement.decode())


def _whole(annotation: str, text: str | None, most: int) -> int:
    if text and re.fullmatch(r"[0-9]{1,9}", text.strip()) and 1 <= int(text) <= most:
        return int(text)
    found = "it is missing" if text is None else f"it is {text[:60]!r}"
    raise _Malformed(annotation, f"{found}, and must be a whole number from 1 to {most:,}")


def _bounded(text: str) -> str:
    if len(text) > _LONGEST_JSON:
        raise ValueError(f"it is longer than {_LONGEST_JSON:,} characters")
    return text
