"""Turns a KubeRay RayCluster into a WorkerSet and a Service, and lists what does not carry over."""

import copy
import re
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Annotated, NamedTuple

import msgspec
from msgspec import Meta, Struct

from wakeline.events.errors import InputError
from wakeline.events.facts.quantities import Quantity
from wakeline.events.facts.workers import MAX_PODS_IN_GROUP
from wakeline.services.common.formats.convert.ray_auth import Auth, AuthOptions, choose_auth
from wakeline.services.common.formats.convert.ray_flags import StartParams, group_params
from wakeline.services.common.formats.convert.ray_service import head_service
from wakeline.services.common.formats.convert.ray_start import (
    RayNode,
    keeps_command,
    own_env,
    start_ray_in,
)
from wakeline.services.common.kube.interface import WORKER_SETS, Json
from wakeline.services.common.kube.owners.parts import RAY_HEAD
from wakeline.services.common.kube.reading.topology import topology_annotations

HEAD_GROUP = "head"
_SET_NAME = re.compile(r"[a-z]([-a-z0-9]{0,61}[a-z0-9])?")
_LABEL_VALUE = re.compile(r"[A-Za-z0-9]([-\w.]{0,61}[A-Za-z0-9])?", re.ASCII)
_LONGEST_GROUP_NAME = 50
_MOST_GROUPS = 64
_QUEUE_LABELS = ("wakeline.dev/queue", "yunikorn.apache.org/queue", "volcano.sh/queue-name")
_SPENT_MARKS = (
    *_QUEUE_LABELS,
    "yunikorn.apache.org/app-id",
    "ray.io/gang-scheduling-enabled",
    "ray.io/scheduler-name",
    "kubectl.kubernetes.io/last-applied-configuration",
)
_ADVICE = {
    "enableInTreeAutoscaling": "Ray's autoscaler needs a RayCluster. Give the group `autoscale`",
    "autoscalerOptions": "they are for Ray's autoscaler",
    "idleTimeoutSeconds": "it is for Ray's autoscaler",
    "scaleStrategy": "it names KubeRay's pods. The group has its own `workersToDelete`",
    "gcsFaultToleranceOptions": "set the Redis address and storage namespace in the head's env",
    "enableIngress": "make an Ingress of your own for the head's Service",
    "tlsOptions": "traffic is not encrypted until you mount certificates and set RAY_USE_TLS",
}

Count = Annotated[int, Meta(ge=0, lt=2**31)]


class _Group(Struct, rename="camel", kw_only=True):
    template: Json
    ray_start_params: StartParams = {}
    resources: dict[str, Quantity] = {}
    labels: dict[str, str] = {}


class _Head(_Group):
    service_type: str = ""
    head_service: Json | None = None


class _Workers(_Group):
    group_name: str
    replicas: Count = 0
    min_replicas: Count = 0
    max_replicas: Count | None = None
    num_of_hosts: Annotated[int, Meta(ge=1, le=1024)] = 1
    suspend: bool = False


class _Spec(Struct, rename="camel"):
    head_group_spec: _Head
    worker_group_specs: Annotated[list[_Workers], Meta(max_length=_MOST_GROUPS - 1)] = []
    suspend: bool = False
    ray_version: object = None
    auth_options: AuthOptions | None = None
    head_service_annotations: dict[str, str] | None = None


class _Metadata(Struct):
    name: str
    namespace: str = ""
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}


class _RayCluster(Struct):
    metadata: _Metadata
    spec: _Spec


class Converted(NamedTuple):
    """`notes` has one for each thing that is lost or differs."""

    worker_set: Json
    notes: list[str]
    service: Json
    auth: Auth


def convert_ray_cluster(manifest: Json) -> Converted:
    """The same input gives the same result. Raises InputError."""
    try:
        cluster = msgspec.convert(manifest, _RayCluster)
    except msgspec.ValidationError as fault:
        raise InputError(f"It is invalid: {fault}.") from None
    meta, spec = cluster.metadata, cluster.spec
    if not _SET_NAME.fullmatch(meta.name):
        raise InputError(
            "The name of a WorkerSet is also a Service's: start it with a letter, and use at most "
            "63 lower-case letters, digits and hyphens."
        )
    notes = list(_lost_fields(manifest["spec"]))
    head = spec.head_group_spec
    with _faults_in("spec.headGroupSpec.template"):
        auth = choose_auth(meta.name, spec.auth_options or AuthOptions(), own_env(head.template))
    groups = _groups(cluster, auth, notes)
    queue = next((meta.labels[key] for key in _QUEUE_LABELS if meta.labels.get(key)), "")
    if queue and queue == meta.labels.get("volcano.sh/queue-name"):
        notes.append(f"The Volcano queue {queue!r} becomes spec.queue. Define it in queues.yaml.")
    if kueue := meta.labels.get("kueue.x-k8s.io/queue-name"):
        resume = " Nothing resumes it: take `suspend` off." if spec.suspend else ""
        notes.append(
            f"Kueue does not admit a WorkerSet, so {kueue!r} is not its queue. "
            f"Name one of Wakeline's in spec.queue.{resume}"
        )
    if "ray.io/ft-enabled" in meta.annotations:
        notes.append(_lost("metadata.annotations.ray.io/ft-enabled", "gcsFaultToleranceOptions"))
    if auth.note:
        notes.append(auth.note)
    marks = {"labels": _unspent(meta.labels), "annotations": _unspent(meta.annotations)}
    whole = {"queue": queue, "suspend": spec.suspend, "generateToken": auth.generate_token}
    worker_set = {
        "apiVersion": WORKER_SETS.api_version,
        "kind": WORKER_SETS.kind,
        "metadata": _present({"name": meta.name, "namespace": meta.namespace, **marks}),
        "spec": _present(whole | {"groups": groups}),
    }
    own, annotations = head.head_service or {}, spec.head_service_annotations or {}
    service = head_service(worker_set, own, head.service_type, annotations, head.ray_start_params)
    return Converted(worker_set, notes, service, auth)


@contextmanager
def _faults_in(path: str) -> Iterator[None]:
    try:
        yield
    except ValueError as fault:
        raise InputError(f"{path} is invalid: {fault}.") from None


def _groups(cluster: _RayCluster, auth: Auth, notes: list[str]) -> list[Json]:
    name, head = cluster.metadata.name, cluster.spec.head_group_spec
    own_command = keeps_command(cluster.metadata.annotations)
    version = str(cluster.spec.ray_version)
    head_at = (f"{HEAD_GROUP}-0.{name}", str(head.ray_start_params.get("port", 6379)))

    def template(path: str, group: str, given: _Group) -> Json:
        # Groups may share one template, through a YAML anchor.
        given.template = copy.deepcopy(given.template)
        with _faults_in(f"{path}.resources"):
            params = given.ray_start_params | group_params(given.resources, given.labels)
        node = RayNode(
            name, group, given is head, *head_at, params, given.labels, own_command, version, auth
        )
        with _faults_in(f"{path}.template"):
            notes.extend(f"{path}: {note}" for note in start_ray_in(given.template, node))
        if (scheduler := given.template["spec"].pop("schedulerName", "wakeline")) != "wakeline":
            notes.append(f"{path}: the schedulerName {scheduler!r} is dropped, for Wakeline's.")
        return given.template

    one = {"replicas": 1, "minReplicas": 1, "maxReplicas": 1}
    groups = [
        {"name": HEAD_GROUP, **one, "template": template("spec.headGroupSpec", RAY_HEAD, head)}
    ]
    for index, workers in enumerate(cluster.spec.worker_group_specs):
        path = f"spec.workerGroupSpecs[{index}]"
        group = re.sub("[^a-z0-9]+", "-", workers.group_name.lower())
        group = group[:_LONGEST_GROUP_NAME].strip("-")
        if not group or any(group == earlier["name"] for earlier in groups):
            raise InputError(f"{path}.groupName is empty or taken, as {group!r}. Rename it.")
        if group != workers.group_name:
            notes.append(f"{path}.groupName becomes {group!r}, since it is part of host names.")
        sizes = _sizes(path, workers)
        groups.append(
            {
                "name": group,
                **sizes,
                "template": template(path, _label(workers.group_name, group), workers),
            }
        )
        own = workers.template["metadata"].get("annotations") or {}
        if workers.num_of_hosts > 1 and topology_annotations(cluster.metadata.annotations | own):
            notes.append(f"{path}: each replica now chooses its own topology domain.")
    return groups


def _label(given: str, group: str) -> str:
    """Selectors name a group as KubeRay did."""
    return given if _LABEL_VALUE.fullmatch(given) else group


def _sizes(path: str, workers: _Workers) -> Json:
    least, most = workers.min_replicas, workers.max_replicas
    if most is not None and least > most:
        raise InputError(f"{path}.minReplicas is above its maxReplicas.")
    if max(workers.replicas, least) * workers.num_of_hosts > MAX_PODS_IN_GROUP:
        raise InputError(f"{path} has more than {MAX_PODS_IN_GROUP:,} pods. Split the group.")
    return {
        "replicas": workers.replicas,
        "minReplicas": least,
        **({} if most is None else {"maxReplicas": most}),
        **({"hostsPerReplica": workers.num_of_hosts} if workers.num_of_hosts > 1 else {}),
        **({"suspend": True} if workers.suspend else {}),
    }


def _lost_fields(spec: Json) -> Iterator[str]:
    parts: list[tuple[str, Json, type[Struct]]] = [
        ("spec", spec, _Spec),
        ("spec.headGroupSpec", spec["headGroupSpec"], _Head),
    ]
    for index, workers in enumerate(spec.get("workerGroupSpecs", ())):
        parts.append((f"spec.workerGroupSpecs[{index}]", workers, _Workers))
    for path, given, shape in parts:
        for key, value in given.items():
            if key not in shape.__struct_encode_fields__ and value not in (False, {}, [], None):
                yield _lost(f"{path}.{key}", key)


def _lost(path: str, key: str) -> str:
    return f"{path} is not carried over: {_ADVICE.get(key, 'a WorkerSet has nothing like it')}."


def _unspent(marks: dict[str, str]) -> dict[str, str]:
    return {key: value for key, value in marks.items() if key not in _SPENT_MARKS}


def _present(fields: Json) -> Json:
    return {key: value for key, value in fields.items() if value}
