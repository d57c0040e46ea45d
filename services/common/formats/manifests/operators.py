"""The pods and objects that CronJobs and other projects' operators would make."""

import hashlib
import itertools
from collections.abc import Container, Iterator
from dataclasses import replace

from wakeline.events.errors import InputError
from wakeline.events.facts.membership import BY_VOLCANO
from wakeline.services.common.formats.convert.ray_owners import RAY_KINDS, convert_ray
from wakeline.services.common.formats.manifests.checking import check_object, read_with, shaped
from wakeline.services.common.formats.manifests.exclusive import (
    GROUP_KEY,
    JOB_KEY,
    with_exclusive_domain,
)
from wakeline.services.common.formats.manifests.expansion import with_marks_of, with_topology_of
from wakeline.services.common.formats.manifests.reading import Manifest, Notice
from wakeline.services.common.formats.manifests.train_jobs import RUNTIMES, TRAINER, job_set_of
from wakeline.services.common.kube.interface import JOBS, SERVICES, Json, Resource
from wakeline.services.common.kube.owners import kinds
from wakeline.services.common.kube.owners.parts import FOLLOWERS, JOBSET, LWS, Part
from wakeline.services.common.kube.owners.spark import SPARK_APPLICATION_NAME
from wakeline.services.common.kube.reading.batch import POD_GROUPS
from wakeline.services.common.kube.reading.common import ApiObject, Condition, Metadata
from wakeline.services.common.kube.reading.membership import GROUP_SIZE
from wakeline.services.common.kube.reading.topology import EXCLUSIVE

# By group and kind. Jobs are expanded with Kubernetes' other workloads.
OPERATED = {
    (kind.resource.group, kind.resource.kind): kind
    for kind in kinds.OWNER_KINDS
    if kind is not kinds.JOB
}
_NAMED_BY_LABEL = {
    f"{JOBSET}jobset-name": "JobSet",
    f"{LWS}name": "LeaderWorkerSet",
    SPARK_APPLICATION_NAME: "SparkApplication",
}
_ENDED = ("Succeeded", "Complete", "Completed", "Failed")


class _Suspension(ApiObject):
    suspend: bool = False


class _Spec(_Suspension):
    run_policy: _Suspension | None = None


class _State(ApiObject):
    phase: str = ""
    state: str = ""


class _Status(ApiObject):
    conditions: list[Condition] = []
    # Those of Volcano, Spark and a RayJob. A RayCluster's `state` is a word.
    state: _State | str = ""
    application_state: _State | None = None
    job_deployment_status: str = ""


class _Lifecycle(ApiObject):
    spec: _Spec
    status: _Status | None = None


class _JobTemplate(ApiObject):
    spec: Json
    metadata: Metadata | None = None


class _CronSpec(ApiObject):
    job_template: _JobTemplate


class _CronJob(ApiObject):
    spec: _CronSpec


class Made:
    """Which owners have something of theirs among the manifests, and Trainer's runtimes."""

    def __init__(self, manifests: list[Manifest]) -> None:
        self._owners: set[tuple[str, str, str]] = set()
        # Newest first, since a later manifest replaces an earlier one.
        self.runtimes = [m for m in manifests if m.group == TRAINER and m.kind in RUNTIMES][::-1]
        for manifest in manifests:
            meta = manifest.body.get("metadata", {})
            labels, owners = meta.get("labels"), meta.get("ownerReferences")
            # What is malformed here is reported when the manifest is checked.
            named = [
                (each.get("kind"), each.get("name"))
                for each in (owners if isinstance(owners, list) else ())
                if isinstance(each, dict)
            ]
            if manifest.kind == "Pod" and isinstance(labels, dict):
                named += [
                    (kind, labels[key]) for key, kind in _NAMED_BY_LABEL.items() if key in labels
                ]
            if manifest.kind in ("Pod", "Job", "StatefulSet", "RayCluster", "JobSet"):
                self._owners.update((str(k), manifest.namespace, str(n)) for k, n in named)

    def by(self, manifest: Manifest) -> bool:
        return (manifest.kind, manifest.namespace, manifest.name) in self._owners


def stand_ins(manifest: Manifest, made: Made, notice: Notice) -> list[Manifest]:
    """A CronJob stands for one run of its Job, and a TrainJob for its JobSet.

    KubeRay's kinds stand for what `convert` makes.
    """
    if manifest.group == TRAINER and manifest.kind in ("TrainJob", *RUNTIMES):
        if manifest.kind in RUNTIMES or made.by(manifest) or _is_idle(manifest):
            return []
        return [job_set_of(manifest, made.runtimes, notice)]
    if (manifest.group, manifest.kind) == ("batch", "CronJob"):
        check_object(manifest)
        shaped(manifest, (), manifest.body, _CronJob)
        if made.by(manifest) or _is_idle(manifest):
            return [manifest]
        template = manifest.body["spec"]["jobTemplate"]
        names = {"name": manifest.name, "namespace": manifest.namespace}
        metadata = with_marks_of(manifest, template.get("metadata", {})) | names
        job = JOBS.typed({"metadata": metadata, "spec": template["spec"]})
        return [replace(manifest, body=job, outer=(manifest, ("spec", "jobTemplate")))]
    if manifest.group != "ray.io" or manifest.kind not in RAY_KINDS:
        return [manifest]
    if made.by(manifest):
        return [manifest] if manifest.kind == "RayCluster" else []
    if manifest.kind == "RayJob":
        if _is_idle(manifest):
            return []
        if "clusterSelector" in manifest.body["spec"]:
            notice(f"Skipped {manifest}: it runs on a cluster that exists already.")
            return []
    try:
        bodies, _ = convert_ray(manifest.body)
    except InputError as fault:
        raise manifest.error((), str(fault)) from None
    bodies = [body for body in bodies if body["kind"] != SERVICES.kind]
    read_as = " and ".join(f"a {body['kind']}" for body in bodies)
    notice(f"{manifest} is read as {read_as}. `wakeline convert` shows it, and what differs.")
    return [replace(manifest, body=body) for body in bodies]


class Operated:
    """An owner from the table. Its pods are shaped as its operator's, for the shim to judge."""

    def __init__(self, kind: kinds.OwnerKind, manifest: Manifest, name: str) -> None:
        self.manifest, self._kind, self._name = manifest, kind, name
        self._namespace, given = manifest.namespace, manifest.body["metadata"]
        self._uid = (
            given.get("uid") or f"{kind.resource.plural}.{manifest.group}/{self._namespace}/{name}"
        )
        self._body = manifest.body | {"metadata": given | {"name": name, "uid": self._uid}}
        assert kind.read
        self._layout = read_with(manifest, (), self._body, kind.read)
        if not self._layout.parts:
            raise manifest.error(("spec",), "it defines no pods")

    def objects(self) -> Iterator[tuple[Resource, Json]]:
        resource, parts = self._kind.resource, self._layout.parts
        if self._kind is not kinds.VOLCANO_JOB:
            yield resource, self._body | {"apiVersion": resource.api_version}
        else:
            tasks = {part.role: part.minimum for part in parts}
            spec = {"minMember": self._layout.total or sum(tasks.values()), "minTaskMember": tasks}
            given = self._body["spec"]
            partitions = [
                task["partitionPolicy"] for task in given["tasks"] if "partitionPolicy" in task
            ]
            spec |= {"networkTopology": given.get("networkTopology"), "subGroupPolicy": partitions}
            names = {"name": self._name, "namespace": self._namespace}
            metadata = with_topology_of(self.manifest, names)
            yield POD_GROUPS[BY_VOLCANO], {"metadata": metadata, "spec": spec}

    def parts(self) -> list[Part]:
        return [] if _is_idle(self.manifest) else self._layout.parts

    def count(self, part: Part) -> int:
        return part.count * self._layout.copies

    def pods(self, part: Part, template: Json, taken: Container[tuple[str, str]]) -> Iterator[Json]:
        given, resource = template.get("metadata", {}), self._kind.resource
        owner = {"apiVersion": resource.api_version, "kind": self._kind.through or resource.kind}
        owner |= {"name": self._name, "uid": self._uid}
        for copy in range(self._layout.copies if part.count else 0):
            stem, labels = self._name, given.get("labels", {}) | part.labels
            annotations = dict(given.get("annotations", {}))
            if self._kind is kinds.LEADER_WORKER_SET:
                stem = f"{stem}-{copy}"
                labels |= {
                    f"{LWS}group-index": str(copy),
                    GROUP_KEY: stem[-63:].lstrip("-."),
                }
                annotations[GROUP_SIZE] = str(sum(each.count for each in self._layout.parts))
            elif self._kind is kinds.VOLCANO_JOB:
                annotations["scheduling.k8s.io/group-name"] = self._name
            elif part.exclusive:
                annotations[EXCLUSIVE] = part.exclusive
            groups = itertools.cycle(self._groups(part, labels, template["spec"]))
            names = (f"{stem}-{part.role.replace('.', '-')}-{n}" for n in itertools.count())
            free = (name for name in names if (self._namespace, name) not in taken)
            for name in itertools.islice(free, part.count):
                labels, spec = next(groups)
                metadata = {
                    "name": name,
                    "namespace": self._namespace,
                    "labels": labels,
                    "annotations": annotations,
                    "ownerReferences": [owner | {"controller": True}],
                }
                yield {"metadata": metadata, "spec": spec}

    def _groups(self, part: Part, labels: Json, spec: Json) -> Iterator[tuple[Json, Json]]:
        """The labels and the spec of each of a JobSet's Jobs, or of the part's one group."""
        for job in range(part.jobs or 1):
            if part.jobs:
                name = f"{self._namespace}/{self._name}-{part.role.removesuffix(FOLLOWERS)}-{job}"
                labels = labels | {JOB_KEY: hashlib.sha256(name.encode()).hexdigest()[:40]}
            key = part.exclusive
            yield labels, with_exclusive_domain(spec, labels, key) if key else spec


def is_suspended(manifest: Manifest) -> bool:
    """Manifests that are written for Kueue often are."""
    kind = (manifest.group, manifest.kind)
    if kind not in OPERATED and manifest.group not in ("batch", "ray.io", TRAINER):
        return False
    spec = manifest.body.get("spec")
    places = (spec, spec.get("runPolicy")) if isinstance(spec, dict) else ()
    return any(isinstance(each, dict) and each.get("suspend") is True for each in places)


def _is_idle(manifest: Manifest) -> bool:
    """Whether it is suspended or over."""
    found = shaped(manifest, (), manifest.body, _Lifecycle)
    spec, status = found.spec, found.status or _Status()
    words = [each.type for each in status.conditions if each.status == "True"]
    words.append(status.job_deployment_status)
    for state in (status.state, status.application_state):
        if isinstance(state, _State):
            words.append((state.phase or state.state).title())
    suspended = spec.suspend or bool(spec.run_policy and spec.run_policy.suspend)
    return suspended or any(word in _ENDED for word in words)
