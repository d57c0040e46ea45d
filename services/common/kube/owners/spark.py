"""The driver and executors that Spark would make for a SparkApplication."""

import re
from typing import Annotated

from msgspec import Meta, Raw, field

from wakeline.events.facts.quantities import Quantity
from wakeline.services.common.kube.interface import Json
from wakeline.services.common.kube.owners.parts import Count, Layout, Part, decode
from wakeline.services.common.kube.reading.common import ApiObject, Metadata

_SIZE = "^([0-9]{1,15})(?:([kKmMgGtT])[bB]?)?$"
_MEBIBYTES = {"k": 1 / 1024, "m": 1, "g": 1024, "t": 1024**2}
_LEAST_OVERHEAD_MIB = 384
Size = Annotated[str, Meta(pattern=_SIZE)]


class _Gpu(ApiObject):
    name: str
    quantity: Count


class _Role(ApiObject):
    instances: Count | None = None
    cores: Count = 1
    core_request: Quantity | None = None
    memory: Size = "1g"
    memory_overhead: Size | Count | None = None
    gpu: _Gpu | None = None
    labels: dict[str, str] = {}
    annotations: dict[str, str] = {}
    node_selector: dict[str, str] = {}
    tolerations: list[Json] = []
    affinity: Json = {}
    priority_class_name: str = ""
    sidecars: list[Json] = []
    init_containers: list[Json] = []


class _Allocation(ApiObject):
    enabled: bool = False
    initial_executors: Count = 0
    min_executors: Count = 0


class _Spec(ApiObject):
    type: str = ""
    driver: _Role = field(default_factory=_Role)
    executor: _Role = field(default_factory=_Role)
    node_selector: dict[str, str] = {}
    memory_overhead_factor: (
        Annotated[str, Meta(pattern=r"^[0-9]{0,3}\.?[0-9]{1,9}$")]
        | Annotated[float, Meta(ge=0, le=1000)]
        | None
    ) = None
    dynamic_allocation: _Allocation = field(default_factory=_Allocation)


class _Application(ApiObject):
    metadata: Metadata
    spec: _Spec


def read_spark_application(raw: Raw | bytes) -> Layout:
    """Nothing must start together, since it is the driver that makes the executors."""
    owner = decode(raw, _Application)
    spec, dynamic = owner.spec, owner.spec.dynamic_allocation
    executors = 1 if spec.executor.instances is None else spec.executor.instances
    if dynamic.enabled:
        stated = spec.executor.instances or 0
        executors = max(stated, dynamic.initial_executors, dynamic.min_executors)
    parts = []
    for name, role, count in (("driver", spec.driver, 1), ("executor", spec.executor, executors)):
        labels = {"spark-app-selector": owner.metadata.name, "spark-role": name}
        parts.append(Part(name, _template(spec, role), ("spec", name), count, 0, labels))
    return Layout(parts)


def _template(spec: _Spec, role: _Role) -> Json:
    heap, factor = _mebibytes(role.memory), spec.memory_overhead_factor
    if factor is None:
        factor = 0.4 if spec.type in ("Python", "R") else 0.1
    overhead = max(int(heap * float(factor)), _LEAST_OVERHEAD_MIB)
    if role.memory_overhead is not None:
        overhead = _mebibytes(str(role.memory_overhead))
    resources = {
        "requests": {"cpu": str(role.core_request or role.cores), "memory": f"{heap + overhead}Mi"},
        "limits": {role.gpu.name: str(role.gpu.quantity)} if role.gpu else {},
    }
    fields = {
        "containers": [{"name": "spark", "resources": resources}, *role.sidecars],
        "initContainers": role.init_containers,
        "nodeSelector": spec.node_selector | role.node_selector,
        "tolerations": role.tolerations,
        "affinity": role.affinity,
        "priorityClassName": role.priority_class_name,
    }
    return {
        "metadata": {"labels": role.labels, "annotations": role.annotations},
        "spec": {name: value for name, value in fields.items() if value},
    }


def _mebibytes(size: str) -> int:
    found = re.match(_SIZE, size)
    assert found
    return int(int(found[1]) * _MEBIBYTES[(found[2] or "m").lower()])
