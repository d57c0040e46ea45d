"""Turns Seldon Core 2's Models, Pipelines and Experiments into Wakeline's."""

import copy
import difflib
import re
from collections.abc import Iterator
from typing import Any

from wakeline.events.errors import InputError
from wakeline.services.common.kube.interface import Json
from wakeline.services.common.kube.reading.common import Metadata
from wakeline.services.common.kube.serving_kinds import SERVING_KINDS

_API_VERSION = "mlops.seldon.io/v1alpha1"
_NAME = re.compile(r"[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*")
_KEPT_METADATA = ("name", "namespace", "labels", "annotations")
_LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"

# Seldon's fields. True: Wakeline acts on it. False: it does not. Else the fields inside it.
FIELDS: dict[str, dict[str, Any]] = {
    "Model": {
        **dict.fromkeys(("storageUri", "requirements", "memory", "replicas", "server"), True),
        **dict.fromkeys(("modelType", "artifactVersion", "schemaUri", "secretName"), False),
        **dict.fromkeys(("minReplicas", "maxReplicas", "preloaded", "dedicated"), False),
        **dict.fromkeys(("logger", "explainer", "llm", "parameters"), False),
    },
    "Pipeline": {
        "steps": {
            **dict.fromkeys(("name", "inputs", "tensorMap"), True),
            **dict.fromkeys(("inputsJoinType", "joinWindowMs", "batch"), False),
            **dict.fromkeys(("triggers", "triggersJoinType"), False),
        },
        "output": {"steps": True, "tensorMap": True, "stepsJoin": False, "joinWindowMs": False},
        **dict.fromkeys(("input", "dataflow", "allowCycles", "maxStepRevisits"), False),
    },
    "Experiment": {
        "default": True,
        "candidates": {"name": True, "weight": True},
        "mirror": {"name": True, "percent": True},
        "resourceType": False,
    },
}


def convert_seldon(manifest: Json) -> tuple[Json, list[str]]:
    """The converted manifest, and a note for each field that Wakeline does not act on."""
    kinds = (each for each in SERVING_KINDS if each.resource.kind == manifest.get("kind"))
    kind = next(kinds, None)
    if kind is None or manifest.get("apiVersion") != _API_VERSION:
        raise InputError(
            f"Only the Model, Pipeline and Experiment of {_API_VERSION} convert. "
            "In place of a Server, run `wakeline agent` beside each model server."
        )
    metadata, spec = _metadata(manifest.get("metadata")), manifest.get("spec")
    if not isinstance(spec, dict):
        raise InputError("It has no spec.")
    notes = list(_notes(spec, FIELDS[kind.resource.kind], "spec"))
    try:
        problem = kind.fact_of(Metadata(name=metadata["name"]), spec).problem
    except TypeError as fault:
        problem = f"the spec is not JSON: {fault}"
    if problem:
        raise InputError(f"It is invalid: {problem}.")
    converted = {"apiVersion": kind.resource.api_version, "kind": kind.resource.kind}
    return converted | copy.deepcopy({"metadata": metadata, "spec": spec}), notes


def _metadata(given: object) -> Json:
    if not isinstance(given, dict) or not isinstance(name := given.get("name"), str):
        raise InputError("It has no metadata.name.")
    if len(name) > 253 or not _NAME.fullmatch(name):
        raise InputError(
            f"The name {name[:80]!r} is illegal in Kubernetes: use lower-case letters, digits, "
            "'-' and '.'."
        )
    # Seldon's finalizers would never come off, and the rest belongs to the old object.
    kept = {key: given[key] for key in _KEPT_METADATA if given.get(key)}
    if isinstance(annotations := kept.pop("annotations", None), dict):
        annotations = {key: value for key, value in annotations.items() if key != _LAST_APPLIED}
    return kept | ({"annotations": annotations} if annotations else {})


def _notes(value: object, fields: dict[str, Any], path: str) -> Iterator[str]:
    if isinstance(value, list):
        for index, item in enumerate(value):
            yield from _notes(item, fields, f"{path}[{index}]")
    if not isinstance(value, dict):
        return
    for key, inner in value.items():
        if key not in fields:
            close = difflib.get_close_matches(str(key), fields, 1)
            hint = f" Did you mean {close[0]}?" if close else ""
            raise InputError(f"{path} has the unknown field {str(key)[:80]!r}.{hint}")
        if fields[key] is False:
            yield f"{path}.{key} is kept, but Wakeline does not act on it"
        elif fields[key] is not True:
            yield from _notes(inner, fields[key], f"{path}.{key}")
