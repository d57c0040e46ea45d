"""Reads what a pod takes from its Job or its PriorityClass, unless it says otherwise itself."""

import msgspec
from msgspec import Raw, Struct, field

from wakeline.projections.table import Table
from wakeline.services.common.kube.reading.common import ApiObject, Metadata
from wakeline.services.common.kube.reading.topology import topology_annotations

RUN_TIME = "wakeline.dev/run-time"
ALLOW_PREEMPTION = "yunikorn.apache.org/allow-preemption"


class Default(Struct, frozen=True, gc=False):
    uid: str = ""
    namespace: str = ""
    name: str = ""
    run_time: str | None = None
    deadline_s: int | None = None
    allow_preemption: str | None = None
    # Its annotations about topology, which KAI has users put on the workload.
    topology: tuple[tuple[str, str], ...] = ()

    @property
    def says_anything(self) -> bool:
        said = (self.run_time, self.deadline_s, self.allow_preemption)
        return said != (None, None, None) or bool(self.topology)


class Defaults:
    """Only the Jobs and classes that say anything."""

    def __init__(self) -> None:
        self.jobs, self.classes = Table(Default), Table(Default)


class _Spec(ApiObject):
    active_deadline_seconds: int | None = None


class _Source(ApiObject):
    metadata: Metadata
    spec: _Spec = field(default_factory=_Spec)


_decode = msgspec.json.Decoder(_Source).decode


def read_default(raw: Raw | bytes) -> Default:
    source = _decode(raw)
    meta, said = source.metadata, (source.metadata.annotations or {}).get
    deadline_s = source.spec.active_deadline_seconds
    return Default(
        meta.uid,
        meta.namespace,
        meta.name,
        said(RUN_TIME),
        deadline_s,
        said(ALLOW_PREEMPTION),
        topology_annotations(meta.annotations or {}),
    )
