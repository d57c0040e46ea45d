"""The name and the manifest of each pod of a WorkerSet."""

import hashlib
import itertools
from collections.abc import Container
from typing import Any

from wakeline.events.facts.workers import GROUP_LABEL, WORKER_SET_LABEL, WorkerGroup, WorkerSet
from wakeline.projections.worker_survey import TEMPLATE_LABEL, Slot
from wakeline.services.common.kube.interface import WORKER_SETS, Json

SET_UID_LABEL = "wakeline.dev/workerset-uid"
HOST_LABEL = "wakeline.dev/host"


def host_name(group: WorkerGroup, slot: Slot) -> str:
    return f"{slot.group}-{slot.replica}" + (f"-h{slot.host}" if group.hosts > 1 else "")


def pod_name(fact: WorkerSet, group: WorkerGroup, slot: Slot, taken: Container[str] = ()) -> str:
    """The same each time, so that a repeated create conflicts instead of making a second pod.

    Only a name that is `taken`, as by a pod stuck terminating, leads on to the next.
    """
    digests = (hashlib.sha256(f"{fact.uid} {turn}".encode()) for turn in itertools.count())
    names = (f"{fact.name}-{host_name(group, slot)}-{each.hexdigest()[:5]}" for each in digests)
    return next(name for name in names if name not in taken)


def owner_reference(fact: WorkerSet) -> Json:
    return {
        "apiVersion": WORKER_SETS.api_version,
        "kind": WORKER_SETS.kind,
        "name": fact.name,
        "uid": fact.uid,
        "controller": True,
        "blockOwnerDeletion": True,
    }


def owning_set(found: Json) -> str:
    """The UID of the WorkerSet that owns an object, or the empty string."""
    for owner in found["metadata"].get("ownerReferences") or ():
        if owner["kind"] == WORKER_SETS.kind and owner["apiVersion"].startswith("wakeline.dev/"):
            return str(owner["uid"])
    return ""


def may_take_over(found: Json) -> bool:
    """Whether an object was made for a WorkerSet, which may have left it behind as an orphan."""
    metadata = found["metadata"]
    labelled = WORKER_SET_LABEL in (metadata.get("labels") or {})
    return bool(owning_set(found)) or (labelled and not metadata.get("ownerReferences"))


def pod_manifest(
    fact: WorkerSet, group: WorkerGroup, template: Json, slot: Slot, name: str, scheduler_name: str
) -> Json:
    """Raises ValueError for a template that has not even the shape of a pod."""
    metadata, spec = _part(template, "metadata", dict), _part(template, "spec", dict)
    labels = {
        **_part(metadata, "labels", dict),
        **({"wakeline.dev/queue": fact.queue} if fact.queue else {}),
        WORKER_SET_LABEL: fact.name,
        SET_UID_LABEL: fact.uid,
        GROUP_LABEL: group.name,
        "wakeline.dev/replica": str(slot.replica),
        HOST_LABEL: str(slot.host),
        TEMPLATE_LABEL: group.template,
    }
    told = {
        "WAKELINE_WORKERSET": fact.name,
        "WAKELINE_GROUP": group.name,
        "WAKELINE_REPLICA": str(slot.replica),
        "WAKELINE_HOST": str(slot.host),
        "WAKELINE_HOSTS": str(group.hosts),
    }
    containers = {
        key: [_with_variables(container, told) for container in _part(spec, key, list)]
        for key in ("initContainers", "containers")
        if key in spec
    }
    return {
        "apiVersion": "v1",
        "kind": "Pod",
        "metadata": {
            **{key: metadata[key] for key in ("annotations", "finalizers") if metadata.get(key)},
            "name": name,
            "namespace": fact.namespace,
            "labels": labels,
            "ownerReferences": [owner_reference(fact)],
        },
        "spec": {
            **spec,
            **containers,
            "schedulerName": spec.get("schedulerName") or scheduler_name,
            "hostname": host_name(group, slot),
            "subdomain": fact.name,
        },
    }


def _with_variables(container: object, told: dict[str, str]) -> Json:
    """Ours go first, so that the template's own can refer to them as $(NAME)."""
    if not isinstance(container, dict):
        raise ValueError("a container in the template is not a mapping")
    ours = [{"name": name, "value": value} for name, value in told.items()]
    return {**container, "env": ours + _part(container, "env", list)}


def _part(parent: Json, key: str, shape: type) -> Any:
    value = parent.get(key)
    if value is not None and not isinstance(value, shape):
        raise ValueError(f"{key} in the template is not a {'list' if shape is list else 'mapping'}")
    return value or shape()
