"""Bounds the pods that workloads expand to, so that a simulation fits in memory."""

import os
import resource
from collections.abc import Sequence
from pathlib import Path

import msgspec

from wakeline.services.common.formats.manifests.reading import FieldPath, Manifest
from wakeline.services.common.kube.interface import Json
from wakeline.services.common.kube.reading.pod_shape import Container

MAX_PODS = 500_000
_PODS_PER_GIB = 25_000
_CONTAINER_LIMIT = Path("/sys/fs/cgroup/memory.max")
# A template that is longer than this, as JSON, counts for more than one pod.
_ORDINARY_BYTES = 500
_READ = frozenset({*Container.__struct_encode_fields__, "image"})


def lean(template: Json) -> Json:
    """Without the commands, variables and probes that each of its pods would repeat in vain."""
    spec = dict(template["spec"])
    for key in spec.keys() & {"containers", "initContainers"}:
        spec[key] = [{k: v for k, v in each.items() if k in _READ} for each in spec[key]]
    return template | {"spec": spec}


def _memory_bytes() -> int:
    """The least of what the machine has, and what the process and its container may take."""
    limits = [os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")]
    if (own := resource.getrlimit(resource.RLIMIT_AS)[0]) != resource.RLIM_INFINITY:
        limits.append(own)
    if _CONTAINER_LIMIT.exists() and (text := _CONTAINER_LIMIT.read_text().strip()).isdecimal():
        limits.append(int(text))
    return min(limits)


class PodBudget:
    def __init__(self) -> None:
        self._limit = min(MAX_PODS, _memory_bytes() * _PODS_PER_GIB >> 30)
        self._pods = 0
        self._weight = 0.0

    def spend(
        self,
        manifest: Manifest,
        path: FieldPath,
        count: int,
        template: Json,
        claims: Sequence[Json] = (),
    ) -> None:
        """Raises InputError."""
        ephemeral = sum("ephemeral" in each for each in template["spec"].get("volumes", ()))
        size = len(msgspec.json.encode((template, claims))) / _ORDINARY_BYTES
        self._pods += count
        self._weight += count * (max(1, size) + len(claims) + ephemeral)
        if self._weight > self._limit:
            cause = f"the workloads come to more than {self._limit:,} pods"
            if self._limit < MAX_PODS:
                cause += f" ({_PODS_PER_GIB:,} for each GiB of memory)"
            if self._pods <= self._limit:
                cause += ", where claims count too, and a large template counts for several"
            raise manifest.error(path, cause)
