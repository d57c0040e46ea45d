"""Which gang, and which application, a pod counts in. It follows from the pod alone."""

from msgspec.structs import replace

from wakeline.events.base import Thing
from wakeline.events.facts.applications import FROM_LABEL, Application
from wakeline.events.facts.gangs import PodGroup
from wakeline.events.facts.membership import BY_WORKER_SET, GangMark
from wakeline.events.facts.pods import Pod
from wakeline.events.facts.workers import GROUP_LABEL
from wakeline.projections.gang_names import gang_id, name_of_copy, owner_and_copy

_OF_WORKER_SET = GangMark(BY_WORKER_SET)


def mark_of(pod: Pod) -> GangMark | None:
    if pod.owner and pod.owner.kind == BY_WORKER_SET:
        return _OF_WORKER_SET
    return pod.spec.membership.gang


def gang_id_of(pod: Pod) -> str:
    mark = mark_of(pod)
    if mark is None:
        return ""
    if mark.name:
        return gang_id(mark.source, pod.namespace, mark.name)
    return f"{mark.source}:{pod.application}"


def gang_of(pod: Pod) -> Thing | None:
    mark = mark_of(pod)
    if mark is None:
        return None
    name = mark.name or pod.application.partition("/")[2] or (pod.owner or pod).name
    return Thing("gang", pod.namespace, name, gang_id_of(pod))


def owner_of(pod: Pod) -> Thing | None:
    return pod.owner.thing(pod.namespace) if pod.owner else None


def job_of(pod: Pod) -> Thing:
    """What people wait for: its gang, or else its owner, or else the pod alone.

    It has the name that its user gave.
    """
    gang, owner, mark = gang_of(pod), owner_of(pod), mark_of(pod)
    if gang and mark and mark.inferred:
        name, copy = owner_and_copy(gang.name)
        if owner and owner.kind == "job":
            # A JobSet's copies are its restarts, of which only one runs.
            return owner if name == owner.name else replace(gang, name=name)
        return replace(gang, name=name_of_copy(name, copy))
    return gang or owner or pod.thing()


def gang_defined_by(group: PodGroup) -> Thing:
    name = group.thing().name
    return Thing("gang", group.namespace, name, gang_id(group.source, group.namespace, name))


def group_of(pod: Pod) -> str:
    mark = mark_of(pod)
    if mark is _OF_WORKER_SET:
        return pod.labels.get(GROUP_LABEL, "")
    return mark.group if mark else ""


def application_of(pod: Pod) -> Application:
    """What is declared if this is the application's first pod."""
    if pod.application == pod.uid:
        source, name = "Pod", pod.name
    elif pod.owner and pod.application == pod.owner.uid:
        source, name = pod.owner.kind, pod.owner.name
    else:
        source, name = FROM_LABEL, pod.application.partition("/")[2]
    marks = (pod.spec.membership.queue, pod.created_ms, pod.traceparent)
    return Application(pod.application, pod.namespace, name, source, *marks)


def counted_application(pod: Pod) -> str:
    """What queues take for its application. A named gang is one, whatever owns its members."""
    mark = pod.spec.membership.gang
    if mark and mark.name and pod.application == (pod.owner or pod).uid:
        return gang_id_of(pod)
    return pod.application
