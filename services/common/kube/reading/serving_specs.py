"""Reads and checks the specs of the three kinds. A fault is a ValueError that names its cause."""

import graphlib
import re
from typing import Annotated, Any
from urllib.parse import urlsplit

from msgspec import Meta, convert

from wakeline.events.facts.models import Candidate, Join, Source, Step
from wakeline.events.facts.quantities import parse_thousandths, to_amount
from wakeline.services.common.kube.interface import Json
from wakeline.services.common.kube.reading.common import ApiObject

Name = Annotated[str, Meta(min_length=1, max_length=253)]
Reference = Annotated[str, Meta(min_length=1, max_length=512)]
Count = Annotated[int, Meta(ge=0, le=2**31 - 1)]

_MOST_BYTES = 2**63 - 1
_SCHEME = re.compile(r"[a-z][a-z0-9+.-]*://")
# Azure names a container where other schemes name a user.
_AZURE_CONTAINER = re.compile(r"^(abfss?://)[a-z0-9-]+@")
_IPV6_HOST = re.compile(r"://\[[0-9a-fA-F:.]+\]")
_CONTROL = re.compile(r"[\x00-\x1f\x7f]")


class ModelSpec(ApiObject):
    storage_uri: Annotated[str, Meta(max_length=2048)]
    requirements: Annotated[list[Name], Meta(max_length=32)] | None = None
    memory: str | int = 0
    replicas: Count = 1
    server: Annotated[str, Meta(max_length=253)] = ""


class StepSpec(ApiObject):
    name: Name
    inputs: list[Reference] | None = None
    tensor_map: dict[Reference, Name] | None = None


class OutputSpec(ApiObject):
    steps: list[Reference] | None = None
    tensor_map: dict[Reference, Name] | None = None


class PipelineSpec(ApiObject):
    steps: Annotated[list[StepSpec], Meta(min_length=1, max_length=100)]
    output: OutputSpec | None = None


class CandidateSpec(ApiObject):
    name: Name
    weight: Count


class MirrorSpec(ApiObject):
    name: Name
    percent: Annotated[int, Meta(ge=0, le=100)] = 100


class ExperimentSpec(ApiObject):
    candidates: Annotated[list[CandidateSpec], Meta(min_length=1, max_length=100)]
    default: Annotated[str, Meta(max_length=253)] = ""
    mirror: MirrorSpec | None = None


def read_model(name: str, given: Json) -> dict[str, Any]:
    spec = convert(given, ModelSpec)
    _check_uri(spec.storage_uri)
    try:
        memory_bytes = to_amount("memory", parse_thousandths(spec.memory))
    except ValueError as fault:
        raise ValueError(f"memory: {fault}") from None
    return {
        "storage_uri": spec.storage_uri,
        "requirements": tuple(sorted(set(spec.requirements or ()))),
        "memory_bytes": min(memory_bytes, _MOST_BYTES),
        "replicas": spec.replicas,
        "server": spec.server,
    }


def _check_uri(uri: str) -> None:
    """No message repeats the address, which may hold a secret."""
    if not uri:
        raise ValueError("storageUri is empty")
    if _CONTROL.search(uri):
        raise ValueError("storageUri holds a control character")
    if uri.startswith("/"):
        return
    if not _SCHEME.match(uri) or "::" in _IPV6_HOST.sub("", uri):
        raise ValueError("storageUri must be an absolute path, or one address like s3://bucket/key")
    if any(mark in _AZURE_CONTAINER.sub(r"\1", uri) for mark in "@?#"):
        raise ValueError(
            "storageUri holds '@', '?' or '#', so it may carry credentials, which are never "
            "logged. Give them to the agent in its environment"
        )
    try:
        _ = urlsplit(uri).port
    except ValueError:
        raise ValueError("storageUri has a malformed host or port") from None


def read_pipeline(name: str, given: Json) -> dict[str, Any]:
    spec = convert(given, PipelineSpec)
    names = [step.name for step in spec.steps]
    for step in names:
        if step == name:
            raise ValueError(f"the step {step!r} has the name of the pipeline itself")
        if "." in step:
            raise ValueError(f"the step {step!r} has a dot in its name")
        if names.count(step) > 1:
            raise ValueError(f"there are two steps named {step!r}")
    joins = {
        step.name: _join(
            f"the step {step.name!r}", step.inputs or [name], step.tensor_map, name, names
        )
        for step in spec.steps
    }
    needs = {step: [one.step for one in join.sources if one.step] for step, join in joins.items()}
    try:
        order = list(graphlib.TopologicalSorter(needs).static_order())
    except graphlib.CycleError as cycle:
        raise ValueError(f"the steps form a cycle: {' -> '.join(cycle.args[1])}") from None
    output = spec.output or OutputSpec()
    return {
        "steps": tuple(Step(step, joins[step]) for step in order),
        "output": _join("the output", output.steps or [], output.tensor_map, name, names),
    }


def _join(
    taker: str, inputs: list[str], renames: dict[str, str] | None, pipeline: str, steps: list[str]
) -> Join:
    sources = tuple(dict.fromkeys(_source(taker, text, pipeline, steps) for text in inputs))
    renamed = []
    for text, new_name in sorted((renames or {}).items()):
        source = _source(taker, text, pipeline, steps)
        if not source.tensor:
            raise ValueError(f"{taker} maps {text!r}, which names no tensor")
        if source not in sources and Source(source.step, source.side) not in sources:
            raise ValueError(f"{taker} maps {text!r}, which is not among its inputs")
        renamed.append((source, new_name))
    return Join(sources, tuple(renamed))


def _source(taker: str, text: str, pipeline: str, steps: list[str]) -> Source:
    if text == pipeline or f"{text}.".startswith(f"{pipeline}.inputs."):
        return Source("", "inputs", text[len(f"{pipeline}.inputs.") :])
    step, _, rest = text.partition(".")
    side, _, tensor = rest.partition(".")
    if step not in steps:
        raise ValueError(f"{taker} names the unknown step {step!r}")
    if side not in ("", "inputs", "outputs"):
        raise ValueError(f"{taker} names {text!r}. Write STEP, or STEP.outputs.TENSOR")
    return Source(step, "inputs" if side == "inputs" else "outputs", tensor)


def read_experiment(name: str, given: Json) -> dict[str, Any]:
    spec = convert(given, ExperimentSpec)
    if not sum(candidate.weight for candidate in spec.candidates):
        raise ValueError("the weights of the candidates sum to zero")
    return {
        "candidates": tuple(Candidate(each.name, each.weight) for each in spec.candidates),
        "default": spec.default,
        "mirror": spec.mirror.name if spec.mirror else "",
        "mirror_percent": spec.mirror.percent if spec.mirror else 0,
    }
