"""The pods and claims that Kubernetes' own controllers would make for a workload."""

import hashlib
import itertools
from collections.abc import Collection, Iterator

import msgspec

from wakeline.services.common.formats.manifests.checking import ClaimShape, Count, shaped
from wakeline.services.common.formats.manifests.reading import Manifest
from wakeline.services.common.kube.interface import Json
from wakeline.services.common.kube.reading.common import ApiObject, Condition
from wakeline.services.common.kube.reading.membership import FOREIGN_QUEUE_LABELS, gang_annotations
from wakeline.services.common.kube.reading.topology import topology_annotations

GROUPS = {"Deployment": "apps", "ReplicaSet": "apps", "StatefulSet": "apps", "Job": "batch"}
TEMPLATE_HASH = "pod-template-hash"


class _Ordinals(ApiObject):
    start: Count = 0


class _Spec(ApiObject):
    template: Json
    replicas: Count = 1
    parallelism: Count = 1
    completions: Count | None = None
    completion_mode: str = ""
    suspend: bool = False
    ordinals: _Ordinals | None = None
    volume_claim_templates: list[ClaimShape] = []


class _Status(ApiObject):
    succeeded: Count = 0
    conditions: list[Condition] = []


class _Workload(ApiObject):
    spec: _Spec
    status: _Status | None = None


class Workload:
    """A Deployment, ReplicaSet, StatefulSet or Job. `wanted` is how many pods it runs at once."""

    def __init__(self, manifest: Manifest, name: str) -> None:
        self.manifest = manifest
        self._name = name
        self._namespace = manifest.namespace
        found = shaped(manifest, (), manifest.body, _Workload)
        self._spec, self._status = found.spec, found.status or _Status()
        self.template = self._spec.template
        self.wanted = self._job_size() if manifest.kind == "Job" else self._spec.replicas
        for index, claim in enumerate(self._spec.volume_claim_templates):
            if not (claim.metadata and claim.metadata.name):
                path = ("spec", "volumeClaimTemplates", index, "metadata", "name")
                raise manifest.error(path, "it is missing")

    def pods(
        self, template: Json, count: int, taken_names: Collection[str]
    ) -> Iterator[tuple[Json, list[Json]]]:
        """`count` more pods, each with its claims. They share what they can of the template."""
        kind, stem = self.manifest.kind, self._name
        labels = dict(template.get("metadata", {}).get("labels", {}))
        if kind == "Deployment":
            labels[TEMPLATE_HASH] = _hash([stem, template])[:10]
        elif kind == "Job":
            labels |= {"job-name": stem[:63], "batch.kubernetes.io/job-name": stem[:63]}
        given = template.get("metadata", {})
        if kind == "Deployment":
            # No ReplicaSet is made, from which the shim would take them.
            given = with_topology_of(self.manifest, given)
        first = self._spec.ordinals.start if self._spec.ordinals else 0
        free = (n for n in itertools.count(first) if f"{stem}-{n}" not in taken_names)
        for number in itertools.islice(free, count):
            name = f"{stem}-{number}"
            metadata = given | {
                "name": name,
                "namespace": self._namespace,
                "labels": labels | self._own_labels(name, number),
                "ownerReferences": [self._reference()],
            }
            metadata.pop("uid", None)
            claims = list(self._claims(name))
            yield {"metadata": metadata, "spec": self._with_claims(template["spec"], name)}, claims

    def as_owner(self) -> Json:
        """The object itself, with the name and UID by which its pods know it."""
        body, identity = self.manifest.body, {"name": self._name, "uid": self._reference()["uid"]}
        return body | {"metadata": body["metadata"] | identity}

    def _job_size(self) -> int:
        spec, status = self._spec, self._status
        ended = any(
            each.type in ("Complete", "Failed") and each.status == "True"
            for each in status.conditions
        )
        if spec.suspend or ended or (spec.completions is None and status.succeeded):
            return 0
        left = spec.parallelism if spec.completions is None else spec.completions - status.succeeded
        return max(0, min(spec.parallelism, left))

    def _own_labels(self, name: str, number: int) -> dict[str, str]:
        if self.manifest.kind == "StatefulSet":
            return {
                "statefulset.kubernetes.io/pod-name": name,
                "apps.kubernetes.io/pod-index": str(number),
            }
        if self._spec.completion_mode == "Indexed":
            return {"batch.kubernetes.io/job-completion-index": str(number)}
        return {}

    def _reference(self) -> Json:
        kind = self.manifest.kind
        uid = self.manifest.body["metadata"].get("uid") or f"{kind}/{self._namespace}/{self._name}"
        identity = {"apiVersion": f"{GROUPS[kind]}/v1", "kind": kind, "name": self._name}
        return identity | {"uid": uid, "controller": True}

    def claim_templates(self) -> list[Json]:
        return list(self.manifest.body["spec"].get("volumeClaimTemplates", ()))

    def _claims(self, pod_name: str) -> Iterator[Json]:
        for claim in self.claim_templates():
            name = f"{claim['metadata']['name']}-{pod_name}"
            metadata = claim["metadata"] | {"name": name, "namespace": self._namespace}
            yield {"metadata": metadata, "spec": claim["spec"]}

    def _with_claims(self, spec: Json, pod_name: str) -> Json:
        names = [claim["metadata"]["name"] for claim in self.claim_templates()]
        if not names:
            return spec
        volumes = [volume for volume in spec.get("volumes", ()) if volume["name"] not in names]
        volumes += [
            {"name": name, "persistentVolumeClaim": {"claimName": f"{name}-{pod_name}"}}
            for name in names
        ]
        return spec | {"volumes": volumes}


def with_topology_of(owner: Manifest, metadata: Json) -> Json:
    """The metadata's own annotations win."""
    said = dict(topology_annotations(owner.body["metadata"].get("annotations", {})))
    return metadata | {"annotations": said | metadata.get("annotations", {})} if said else metadata


def with_marks_of(owner: Manifest, metadata: Json) -> Json:
    """Of a CronJob or a TrainJob, all that the shim would read for the owner that it makes."""
    given = owner.body["metadata"]
    said = {
        "annotations": gang_annotations(given.get("annotations", {})),
        "labels": {k: v for k, v in given.get("labels", {}).items() if k in FOREIGN_QUEUE_LABELS},
    }
    merged = {key: marks | metadata.get(key, {}) for key, marks in said.items() if marks}
    return with_topology_of(owner, metadata | merged)


def _hash(value: object) -> str:
    return hashlib.sha256(msgspec.json.encode(value, order="deterministic")).hexdigest()
