"""The JobSet that Kubeflow Trainer would make for a TrainJob, from the runtime that it names."""

import copy
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from msgspec import field

from wakeline.services.common.formats.manifests.checking import Count, check_object, shaped
from wakeline.services.common.formats.manifests.expansion import with_marks_of
from wakeline.services.common.formats.manifests.reading import Manifest, Notice
from wakeline.services.common.kube.interface import Json
from wakeline.services.common.kube.owners.kinds import JOB_SET
from wakeline.services.common.kube.reading.common import ApiObject, Metadata

TRAINER = "trainer.kubeflow.org"
RUNTIMES = ("ClusterTrainingRuntime", "TrainingRuntime")
_STEP = f"{TRAINER}/trainjob-ancestor-step"
_NODE = "node"
_ONLY_NODES: Json = {
    "name": _NODE,
    "template": {
        "metadata": {"labels": {_STEP: "trainer"}},
        "spec": {"template": {"spec": {"containers": [{"name": _NODE, "image": _NODE}]}}},
    },
}


class _Named(ApiObject):
    name: str


class _Container(_Named):
    resources: dict[str, Json | list[Json]] = {}


class _PodSpec(ApiObject):
    containers: list[_Container]


class _Pod(ApiObject):
    spec: _PodSpec


class _JobSpec(ApiObject):
    template: _Pod


class _Job(ApiObject):
    spec: _JobSpec
    metadata: Metadata = field(default_factory=Metadata)


class _ReplicatedJob(_Named):
    template: _Job
    replicas: Count = 1


class _JobSetSpec(ApiObject):
    replicated_jobs: list[_ReplicatedJob]


class _JobSet(ApiObject):
    spec: _JobSetSpec
    metadata: Metadata | None = None


class _Mpi(ApiObject):
    run_launcher_as_node: bool = False


class _Policy(ApiObject):
    num_nodes: Count | None = None
    mpi: _Mpi | None = None


class _Runtime(ApiObject):
    template: _JobSet
    ml_policy: _Policy = field(default_factory=_Policy)


class _Reference(_Named):
    kind: str = RUNTIMES[0]


class _Trainer(ApiObject):
    num_nodes: Count | None = None
    resources_per_node: Json = {}


class _Override(ApiObject):
    target_jobs: list[_Named] = []
    metadata: Json = {}
    spec: Json = {}


class _Patched(ApiObject):
    template: Json = {}


class _Patch(ApiObject):
    training_runtime_spec: _Patched = field(default_factory=_Patched)


class _TrainJob(ApiObject):
    runtime_ref: _Reference
    trainer: _Trainer = field(default_factory=_Trainer)
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    # Each release of Trainer 2 has one of these.
    pod_spec_overrides: list[_Override] = []
    pod_template_overrides: list[_Override] = []
    runtime_patches: list[_Patch] = []


def job_set_of(manifest: Manifest, runtimes: Iterable[Manifest], notice: Notice) -> Manifest:
    check_object(manifest)
    job = shaped(manifest, ("spec",), manifest.body.get("spec", {}), _TrainJob)
    body, policy = _runtime_of(manifest, job.runtime_ref, runtimes, notice)
    meta = manifest.body["metadata"]
    body = _merged({"metadata": with_marks_of(manifest, {})}, body)
    for patch in _patches(job, manifest.body["spec"]):
        body = _merged(body, patch)
    jobs = shaped(manifest, ("spec",), body, _JobSet).spec.replicated_jobs
    for shape, given in zip(jobs, body["spec"]["replicatedJobs"], strict=True):
        _size(shape, given["template"]["spec"], job.trainer, policy)
    names = {key: meta[key] for key in ("name", "generateName", "namespace") if key in meta}
    body["metadata"] = body.get("metadata", {}) | names
    return replace(manifest, body=body | JOB_SET.resource.typed({}))


def _runtime_of(
    manifest: Manifest, wanted: _Reference, runtimes: Iterable[Manifest], notice: Notice
) -> tuple[Json, _Policy]:
    def identity(kind: str, name: str, of: Manifest) -> tuple[str, str, str]:
        return kind, name, "" if kind == RUNTIMES[0] else of.namespace

    for each in runtimes:
        if identity(each.kind, each.name, each) == identity(wanted.kind, wanted.name, manifest):
            policy = shaped(each, ("spec",), each.body.get("spec", {}), _Runtime).ml_policy
            return copy.deepcopy(each.body["spec"]["template"]), policy
    notice(
        f"{manifest} is read as its nodes alone, since no "
        f"{wanted.kind} {wanted.name!r} is among the manifests. Add it for its other pods and its "
        "defaults."
    )
    return {"spec": {"replicatedJobs": [copy.deepcopy(_ONLY_NODES)]}}, _Policy()


def _patches(job: _TrainJob, given: Json) -> Iterator[Json]:
    yield {"metadata": {"labels": job.labels, "annotations": job.annotations}}
    specs = given.get("podSpecOverrides", ())
    flat = [
        _Override(each.target_jobs, spec={k: v for k, v in spec.items() if k != "targetJobs"})
        for each, spec in zip(job.pod_spec_overrides, specs, strict=True)
    ]
    for each in (*flat, *job.pod_template_overrides):
        template = {"spec": {"template": {"metadata": each.metadata, "spec": each.spec}}}
        jobs = [{"name": target.name, "template": template} for target in each.target_jobs]
        yield {"spec": {"replicatedJobs": jobs}} if jobs else {}
    yield from (each.training_runtime_spec.template for each in job.runtime_patches)


def _merged(base: Any, patch: Any) -> Any:
    """As in a strategic merge patch, items that have names are merged by them."""
    if isinstance(base, dict) and isinstance(patch, dict):
        return base | {key: _merged(base.get(key), value) for key, value in patch.items()}
    if _are_named(base) and _are_named(patch):
        by_name = ({each["name"]: each for each in items} for items in (base, patch))
        return list(_merged(*by_name).values())
    return copy.deepcopy(patch)


def _are_named(items: Any) -> bool:
    return isinstance(items, list) and all(
        isinstance(each, dict) and isinstance(each.get("name"), str) for each in items
    )


def _size(job: _ReplicatedJob, spec: Json, trainer: _Trainer, policy: _Policy) -> None:
    """Under MPI, the step `trainer` is the launcher, and the Job `node` has the workers."""
    is_trainer = (job.template.metadata.labels or {}).get(_STEP) == "trainer"
    launcher_is_node = bool(policy.mpi and policy.mpi.run_launcher_as_node)
    has_nodes = job.name == _NODE if policy.mpi else is_trainer
    nodes = trainer.num_nodes if policy.mpi else trainer.num_nodes or policy.num_nodes
    if has_nodes and nodes:
        each = max(1, (nodes - launcher_is_node) // max(1, job.replicas))
        spec["parallelism"] = spec["completions"] = each
    if has_nodes or (is_trainer and launcher_is_node):
        for container in spec["template"]["spec"]["containers"]:
            if container["name"] == _NODE:
                container["resources"] = _merged(
                    container.get("resources"), trainer.resources_per_node
                )
