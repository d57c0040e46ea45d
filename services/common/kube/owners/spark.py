"""The driver and executors that Spark would make for a SparkApplication.

The operator turns its fields into Spark's settings, which win over the same ones in `sparkConf`.
"""

import re
from collections.abc import Mapping
from typing import Annotated

from msgspec import Meta, Raw, convert, field

from wakeline.events.facts.quantities import Quantity
from wakeline.services.common.kube.interface import Json
from wakeline.services.common.kube.owners.parts import Count, Layout, Part, decode
from wakeline.services.common.kube.reading.common import ApiObject, Metadata

SPARK_APPLICATION_NAME = "sparkoperator.k8s.io/app-name"
_SIZE = "^([0-9]{1,15})([kKmMgGtT][bB]?|[bB])?$"
_FACTOR = r"^[0-9]{0,3}\.?[0-9]{1,9}$"
_MEBIBYTES = {"b": 1 / 1024**2, "k": 1 / 1024, "m": 1, "g": 1024, "t": 1024**2}
Size = Annotated[str, Meta(pattern=_SIZE)]


class _Gpu(ApiObject):
    name: str
    quantity: Count


class _TemplateSpec(ApiObject):
    containers: list[Json] = []
    init_containers: list[Json] = []
    node_selector: dict[str, str] = {}
    tolerations: list[Json] = []


class _Template(ApiObject):
    metadata: Metadata = field(default_factory=Metadata)
    spec: Json = {}


class _Role(ApiObject):
    template: _Template = field(default_factory=_Template)
    instances: Count | None = None
    cores: Count | None = None
    core_request: Quantity | None = None
    memory: Size | None = None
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
    initial_executors: Count | None = None
    min_executors: Count | None = None


class _Spec(ApiObject):
    type: str = ""
    spark_conf: dict[str, str | int | float | bool] = {}
    driver: _Role = field(default_factory=_Role)
    executor: _Role = field(default_factory=_Role)
    node_selector: dict[str, str] = {}
    memory_overhead_factor: (
        Annotated[str, Meta(pattern=_FACTOR)] | Annotated[float, Meta(ge=0, le=1000)] | None
    ) = None
    dynamic_allocation: _Allocation = field(default_factory=_Allocation)


class _Application(ApiObject):
    metadata: Metadata
    spec: _Spec


class _Settings:
    """Each takes the operator's own field first, if it has one. Names are without `spark.`."""

    def __init__(self, given: Mapping[str, object]) -> None:
        self._given = {name: str(value).strip() for name, value in given.items()}

    def text(self, name: str, own: object = None, default: str = "", form: str = ".*") -> str:
        text = self._given.get(f"spark.{name}", default) if own is None else str(own)
        if own is None and text and not re.match(form, text):
            raise ValueError(f"spark.{name} cannot be {text[:60]!r} - at `$.spec.sparkConf`")
        return text

    def count(self, name: str, own: int | None = None, default: int = 0) -> int:
        return int(self.text(name, own, form="^[0-9]{1,9}$") or default)

    def is_on(self, name: str) -> bool:
        return self.text(name).lower() == "true"

    def mebibytes(self, name: str, own: object = None, default: int = 0, unit: str = "m") -> int:
        found = re.match(_SIZE, self.text(name, own, form=_SIZE))
        return int(int(found[1]) * _MEBIBYTES[(found[2] or unit)[0].lower()]) if found else default

    def under(self, name: str) -> dict[str, str]:
        prefix = f"spark.{name}."
        return {k.removeprefix(prefix): v for k, v in self._given.items() if k.startswith(prefix)}


def read_spark_application(raw: Raw | bytes) -> Layout:
    """Nothing must start together, since it is the driver that makes the executors."""
    owner = decode(raw, _Application)
    spec, dynamic = owner.spec, owner.spec.dynamic_allocation
    conf = _Settings(spec.spark_conf)
    executors = conf.count("executor.instances", spec.executor.instances, 1)
    if dynamic.enabled or conf.is_on("dynamicAllocation.enabled"):
        executors = max(
            conf.count("executor.instances", spec.executor.instances),
            conf.count("dynamicAllocation.initialExecutors", dynamic.initial_executors),
            conf.count("dynamicAllocation.minExecutors", dynamic.min_executors),
        )
    parts = []
    for name, role, count in (("driver", spec.driver, 1), ("executor", spec.executor, executors)):
        labels = {"spark-app-selector": owner.metadata.name, "spark-role": name}
        labels[SPARK_APPLICATION_NAME] = owner.metadata.name
        parts.append(
            Part(name, _template(spec, conf, name, role), ("spec", name), count, 0, labels)
        )
    return Layout(parts)


def _template(spec: _Spec, conf: _Settings, name: str, role: _Role) -> Json:
    meta, given = role.template.metadata, role.template.spec
    base, ours = convert(given, _TemplateSpec), f"kubernetes.{name}"
    # Spark runs in the template's first container, unless one has the name that it is told.
    told = conf.text(f"{ours}.podTemplateContainerName", default=f"spark-kubernetes-{name}")
    named = [each for each in base.containers if each.get("name") == told]
    main = next(iter(named + base.containers), {})
    own = convert(main.get("resources", {}), dict[str, Json])
    cores = conf.text(f"{ours}.request.cores", role.core_request)
    requests = {
        "cpu": cores or str(conf.count(f"{name}.cores", role.cores, 1)),
        "memory": f"{_memory_mib(spec, conf, name, role)}Mi",
    }
    limits = {k: v for k, v in own.get("limits", {}).items() if k not in requests}
    if role.gpu:
        limits[role.gpu.name] = str(role.gpu.quantity)
    elif gpus := conf.count(f"{name}.resource.gpu.amount"):
        limits[conf.text(f"{name}.resource.gpu.vendor", default="nvidia.com") + "/gpu"] = str(gpus)
    resources = {"requests": own.get("requests", {}) | requests, "limits": limits}
    others = [each for each in base.containers if each is not main]
    selector = base.node_selector | conf.under("kubernetes.node.selector") | spec.node_selector
    fields = {
        "containers": [main | {"name": "spark", "resources": resources}, *others, *role.sidecars],
        "initContainers": base.init_containers + role.init_containers,
        "nodeSelector": selector | conf.under(f"{ours}.node.selector") | role.node_selector,
        "tolerations": base.tolerations + role.tolerations,
        "affinity": role.affinity,
        "priorityClassName": role.priority_class_name,
    }
    annotations = (meta.annotations or {}) | conf.under(f"{ours}.annotation") | role.annotations
    labels = (meta.labels or {}) | conf.under(f"{ours}.label") | role.labels
    return {
        "metadata": {"labels": labels, "annotations": annotations},
        "spec": given | {key: value for key, value in fields.items() if value},
    }


def _memory_mib(spec: _Spec, conf: _Settings, name: str, role: _Role) -> int:
    heap = conf.mebibytes(f"{name}.memory", role.memory, 1024)
    usual = "0.4" if spec.type in ("Python", "R") else "0.1"
    factor = conf.text(f"{name}.memoryOverheadFactor", form=_FACTOR) or conf.text(
        "kubernetes.memoryOverheadFactor", spec.memory_overhead_factor, form=_FACTOR
    )
    least = conf.mebibytes(f"{name}.minMemoryOverhead", default=384)
    overhead = max(int(heap * float(factor or usual)), least)
    total = heap + conf.mebibytes(f"{name}.memoryOverhead", role.memory_overhead, overhead)
    if name == "executor" and spec.type == "Python":
        total += conf.mebibytes("executor.pyspark.memory")
    if name == "executor" and conf.is_on("memory.offHeap.enabled"):
        total += conf.mebibytes("memory.offHeap.size", unit="b")
    return total
