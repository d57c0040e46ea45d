"""Reads Kubernetes' Warning events, and those that name a preemptor, without their messages."""

import hashlib
import re

import msgspec
from msgspec import Raw, Struct, field

from wakeline.events.base import Thing
from wakeline.events.facts.health import PREEMPTED, PULL_FAILURES, Diagnosis, KubeWarning
from wakeline.services.common.kube.reading.common import (
    ApiObject,
    Identity,
    read_optional_time_ms,
)
from wakeline.services.common.kube.reading.diagnosis import diagnose
from wakeline.services.common.kube.reading.health import LONGEST_WORD

FAILED_SCHEDULING = "FailedScheduling"
_LONGEST_MESSAGE = 1024
_LONGEST_NAME = 253
_CONTAINER = re.compile(r"spec\.\w*[cC]ontainers\{([a-z0-9-]{1,63})\}")
_VOLUME = re.compile(r'(?:\w+\.\w+ failed|Multi-Attach error) for volume "([a-z0-9.-]{1,253})"')
_PREEMPTOR = re.compile(
    r"Preempted by (?:pod (?P<uid>[0-9a-f-]{36})|(?P<namespace>[a-z0-9-]+)/(?P<name>[a-z0-9.-]+)) "
)


class _Reference(Identity):
    kind: str = ""
    field_path: str = ""


class _Metadata(Identity):
    creation_timestamp: str | None = None


class _Source(ApiObject):
    component: str = ""


class _Series(ApiObject):
    count: int = 0
    last_observed_time: str | None = None


class _Event(ApiObject):
    metadata: _Metadata
    involved_object: _Reference
    related: _Reference | None = None
    type: str = ""
    reason: str = ""
    message: str = ""
    source: _Source = field(default_factory=_Source)
    reporting_component: str = ""
    count: int = 0
    first_timestamp: str | None = None
    last_timestamp: str | None = None
    event_time: str | None = None
    series: _Series | None = None


class ReadEvent(Struct, frozen=True, gc=False):
    """One Event object. It has no `warning` if it is of no interest."""

    uid: str
    name: str
    warning: KubeWarning | None = None


decode_event = msgspec.json.Decoder(_Event).decode


def read_event(scheduler_name: str | None, raw: Raw | bytes) -> ReadEvent:
    """The log has said already why the pods of `scheduler_name` wait. None means all pods."""
    event = decode_event(raw)
    meta, reason = event.metadata, event.reason[:LONGEST_WORD]
    source = (event.source.component or event.reporting_component)[:LONGEST_WORD]
    waits = reason == FAILED_SCHEDULING
    echo = waits and scheduler_name != "" and scheduler_name in (None, source)
    # The event before it has the cause, and the pod's status has this much.
    echo = echo or event.message.removeprefix("Error: ") in PULL_FAILURES
    if echo or (event.type != "Warning" and reason != PREEMPTED):
        return ReadEvent(meta.uid, meta.name)
    subject, series = _thing(event.involved_object), event.series or _Series()
    container = _CONTAINER.fullmatch(event.involved_object.field_path)
    volume = _VOLUME.match(event.message)
    diagnosis = None if waits else diagnose(reason, event.message, subject.namespace)
    if reason == PREEMPTED:
        diagnosis = _preemptor(event)
    said = (subject, reason, source, container[1] if container else "", volume[1] if volume else "")
    gist = msgspec.json.encode((said, diagnosis and (diagnosis.code, diagnosis.object)))
    first = event.first_timestamp or event.event_time or meta.creation_timestamp
    warning = KubeWarning(
        hashlib.sha256(gist).hexdigest()[:24],
        *said,
        diagnosis=diagnosis,
        message=event.message[:_LONGEST_MESSAGE] if waits else "",
        count=max(1, event.count, series.count),
        first_ms=read_optional_time_ms(first),
        last_ms=read_optional_time_ms(series.last_observed_time or event.last_timestamp or first),
    )
    return ReadEvent(meta.uid, meta.name, warning)


def _thing(named: _Reference) -> Thing:
    # A kubelet gives its node's name as the UID.
    uid = "" if named.uid == named.name else named.uid
    parts = (named.kind.lower(), named.namespace, named.name, uid)
    return Thing(*(each[:_LONGEST_NAME] for each in parts))


def _preemptor(event: _Event) -> Diagnosis | None:
    named = event.related
    if named is None and (found := _PREEMPTOR.match(event.message)):
        named = _Reference(kind="Pod", **found.groupdict(""))
    return Diagnosis("Preemptor", _thing(named)) if named else None
