"""Bounds the pods that workloads expand to, so that a simulation fits in 2 GiB."""

from collections.abc import Sequence

import msgspec

from wakeline.services.common.formats.manifests.reading import FieldPath, Manifest
from wakeline.services.common.kube.interface import Json
from wakeline.services.common.kube.reading.pod_shape import Container

MAX_PODS = 50_000
# A template that is longer than this, as JSON, counts for more than one pod.
_ORDINARY_BYTES = 500
_READ = frozenset({*Container.__struct_encode_fields__, "image"})


def lean(template: Json) -> Json:
    """Without the commands, variables and probes that each of its pods would repeat in vain."""
    spec = dict(template["spec"])
    for key in spec.keys() & {"containers", "initContainers"}:
        spec[key] = [{k: v for k, v in each.items() if k in _READ} for each in spec[key]]
    return template | {"spec": spec}


class PodBudget:
    def __init__(self) -> None:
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
        if self._weight > MAX_PODS:
            cause = f"the workloads come to more than {MAX_PODS:,} pods"
            if self._pods <= MAX_PODS:
                cause += ", where claims count too, and a large template counts for several"
            raise manifest.error(path, cause)
