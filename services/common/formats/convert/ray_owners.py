"""Turns a RayJob or a RayService into the objects of its cluster, and a RayJob's submitter."""

import copy
import json
import shlex
from typing import Annotated

import msgspec
from msgspec import Meta, Struct, field

from wakeline.events.errors import InputError
from wakeline.services.common.formats.convert.ray import HEAD_GROUP, convert_ray_cluster
from wakeline.services.common.formats.convert.ray_auth import Auth
from wakeline.services.common.formats.convert.ray_start import add_env, plain_env
from wakeline.services.common.formats.manifests.bodies import to_body
from wakeline.services.common.formats.text import Malformed
from wakeline.services.common.formats.yaml_loader import load_documents
from wakeline.services.common.kube.interface import JOBS, Json

_CLUSTER_FIELDS = {"RayJob": "rayClusterSpec", "RayService": "rayClusterConfig"}
RAY_KINDS = ("RayCluster", *_CLUSTER_FIELDS)
_SUBMITTER_RESOURCES = {
    "requests": {"cpu": "500m", "memory": "200Mi"},
    "limits": {"cpu": "1", "memory": "1Gi"},
}
_ENDS = "delete or suspend the WorkerSet once the Job has ended"
_ADVICE = {
    "serveConfigV2": "once the set runs, give that text to `serve deploy`",
    **dict.fromkeys(("shutdownAfterJobFinishes", "ttlSecondsAfterFinished"), _ENDS),
}
# So that Serve notices a dead replica or head soon.
_SERVE_VARIABLES = {
    "RAY_timeout_ms_task_wait_for_death_info": "0",
    "RAY_gcs_server_request_timeout_seconds": "5",
    "RAY_SERVE_KV_TIMEOUT_S": "5",
}


class _Container(Struct):
    command: list[str] = []
    env: list[Json] = []


class _PodSpec(Struct):
    containers: Annotated[list[_Container], Meta(min_length=1)]


class _Template(Struct):
    spec: _PodSpec


class _SubmitterConfig(Struct, rename="camel"):
    backoff_limit: int = 2


class _JobSpec(Struct, rename="camel"):
    entrypoint: str = ""
    runtime_env: str = field(default="", name="runtimeEnvYAML")
    job_id: str = ""
    metadata: dict[str, str] = {}
    entrypoint_num_cpus: float = 0
    entrypoint_num_gpus: float = 0
    entrypoint_resources: str = ""
    submission_mode: str = "K8sJobMode"
    submitter_pod_template: _Template | None = None
    submitter_config: _SubmitterConfig = field(default_factory=_SubmitterConfig)
    suspend: bool = False


def convert_ray(manifest: Json) -> tuple[list[Json], list[str]]:
    """The objects that take its place, and a note for each thing that is lost or differs.

    Raises InputError.
    """
    key, spec = _CLUSTER_FIELDS.get(manifest["kind"]), manifest.get("spec")
    if key is None:
        worker_set, notes, service, _ = convert_ray_cluster(manifest)
        return [worker_set, service], [_goes_first(manifest), *notes]
    if not isinstance(spec, dict) or not isinstance(cluster := spec.get(key), dict):
        raise InputError(f"It has no spec.{key}, so there is no cluster to convert.")
    cluster = cluster | ({"suspend": True} if spec.get("suspend") is True else {})
    try:
        worker_set, notes, service, auth = convert_ray_cluster(manifest | {"spec": cluster})
    except InputError as fault:
        raise InputError(str(fault).replace("spec.", f"spec.{key}.", 1)) from None
    notes = [f"spec.{key}.{n.removeprefix('spec.')}" if n.startswith("spec.") else n for n in notes]
    results, carried = [worker_set, service], {key}
    if manifest["kind"] == "RayService":
        for group in worker_set["spec"]["groups"]:
            add_env(group["template"]["spec"]["containers"][0], plain_env(_SERVE_VARIABLES))
    if manifest["kind"] == "RayJob":
        try:
            job = msgspec.convert(spec, _JobSpec)
        except msgspec.ValidationError as fault:
            raise InputError(f"Its spec is invalid: {fault}.") from None
        carried.update(_JobSpec.__struct_encode_fields__)
        if job.submission_mode != "InteractiveMode":
            results.append(_submitter(job, spec, worker_set, auth))
            notes.append("A Job submits its entrypoint. The WorkerSet stays when that has ended.")
    for name, value in spec.items():
        if name not in carried and value not in (False, {}, [], None, ""):
            advice = _ADVICE.get(name, "a WorkerSet has nothing like it")
            notes.append(f"spec.{name} is not carried over: {advice}.")
    return results, [_goes_first(manifest), *notes]


def _goes_first(manifest: Json) -> str:
    return (
        f"If this {manifest['kind']} is in the cluster, delete it before you apply the result. "
        "KubeRay owns the head's Service, and may delete new pods that carry its labels."
    )


def _submitter(job: _JobSpec, given: Json, worker_set: Json, auth: Auth) -> Json:
    meta, head = worker_set["metadata"], given["rayClusterSpec"]["headGroupSpec"]
    port = head.get("rayStartParams", {}).get("dashboard-port", 8265)
    address, job_id = f"{HEAD_GROUP}-0.{meta['name']}:{port}", job.job_id or meta["name"]
    template = copy.deepcopy(given.get("submitterPodTemplate"))
    if template is None:
        pod = head["template"]["spec"]
        image = pod["containers"][0].get("image", "")
        container = {"name": "submitter", "image": image, "resources": _SUBMITTER_RESOURCES}
        secrets = {key: pod[key] for key in ("imagePullSecrets",) if key in pod}
        template = copy.deepcopy({"spec": {"containers": [container], **secrets}})
    template["spec"] = {"restartPolicy": "Never", **template["spec"], "schedulerName": "wakeline"}
    container = template["spec"]["containers"][0]
    if not container.get("command"):
        container["command"] = ["/bin/bash", "-c", "--"]
        container["args"] = [_script(job, shlex.quote(f"http://{address}"), shlex.quote(job_id))]
    ours = {"RAY_DASHBOARD_ADDRESS": address, "RAY_JOB_SUBMISSION_ID": job_id}
    add_env(container, plain_env(ours) + auth.env_for(container.get("env", [])))
    if queue := worker_set["spec"].get("queue"):
        try:
            metadata = template.setdefault("metadata", {})
            metadata["annotations"] = {
                "wakeline.dev/queue": queue,
                **metadata.get("annotations", {}),
            }
        except (AttributeError, TypeError):
            raise InputError("spec.submitterPodTemplate.metadata is invalid.") from None
    spec = {"backoffLimit": job.submitter_config.backoff_limit, "template": template}
    names = {key: meta[key] for key in ("name", "namespace") if key in meta}
    return JOBS.typed(
        {"metadata": names, "spec": spec | ({"suspend": True} if job.suspend else {})}
    )


def _script(job: _JobSpec, address: str, job_id: str) -> str:
    """A retry follows the job that was submitted, and does not submit another."""
    if not job.entrypoint.strip():
        raise InputError("spec.entrypoint is missing.")
    try:
        environment = next(map(to_body, load_documents(job.runtime_env.encode())), None)
    except (Malformed, RecursionError) as fault:
        raise InputError(f"spec.runtimeEnvYAML is invalid: {fault}.") from None
    options = {
        "runtime-env-json": environment and json.dumps(environment),
        "metadata-json": job.metadata and json.dumps(job.metadata),
        "entrypoint-num-cpus": job.entrypoint_num_cpus,
        "entrypoint-num-gpus": job.entrypoint_num_gpus,
        "entrypoint-resources": job.entrypoint_resources,
    }
    flags = "".join(f" --{k} {shlex.quote(str(v))}" for k, v in options.items() if v)
    at = f"--address {address}"
    # As in KubeRay, the entrypoint is shell text.
    return (
        f"until ray job list {at} >/dev/null; do sleep 5; done\n"
        f"if ray job status {at} {job_id} >/dev/null 2>&1; then\n"
        f"  exec ray job logs {at} --follow {job_id}\nfi\n"
        f"ray job submit {at} --submission-id {job_id}{flags} -- {job.entrypoint.strip()}\n"
    )
