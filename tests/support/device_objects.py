"""Manifests for dynamic resource claims, and a stage that plays Kubernetes' part."""

from msgspec.structs import replace

from support.objects import pod
from support.scene import KINDS, fact_of
from support.stage import Stage
from wakeline.events.facts.devices import ClaimUse
from wakeline.events.types.devices import DeviceClaimObserved

DRIVER = "gpu.example.com"
GPUS = "gpu.deviceclass.resource.k8s.io/devices"
MINE = f"device.attributes['{DRIVER}']"
_TYPES = {bool: "bool", int: "int", str: "string"}


def _object(kind, name, spec, **metadata):
    head = {"apiVersion": "resource.k8s.io/v1", "kind": kind}
    return head | {"metadata": {"name": name, **metadata}, "spec": spec}


def cel(*expressions):
    return [{"cel": {"expression": each}} for each in expressions]


def device_class(name="gpu", *expressions, **spec):
    selectors = cel(*(expressions or [f"device.driver == '{DRIVER}'"]))
    return _object("DeviceClass", name, {"selectors": selectors, **spec})


def device(name, memory="16Gi", **attributes):
    typed = {k: v if isinstance(v, dict) else {_TYPES[type(v)]: v} for k, v in attributes.items()}
    return {"name": name, "attributes": typed, "capacity": {"memory": {"value": memory}}}


def gpus(count, **attributes):
    return [device(f"gpu{number}", **attributes) for number in range(count)]


def resource_slice(pool, devices, *, generation=1, parts=1, driver=DRIVER, name=None, **reach):
    """Unless `reach` says otherwise, the pool is named after its node."""
    spec = {"driver": driver, "devices": devices, **(reach or {"nodeName": pool})}
    spec["pool"] = {"name": pool, "generation": generation, "resourceSliceCount": parts}
    return _object("ResourceSlice", name or f"{pool}-{generation}-{driver}", spec)


def taint_rule(selector, effect="NoSchedule"):
    spec = {"deviceSelector": selector, "taint": {"key": "example.com/broken", "effect": effect}}
    return _object("DeviceTaintRule", "broken", spec)


def wanting(*expressions, of="gpu", **fields):
    return {"deviceClassName": of, "selectors": cel(*expressions), **fields}


def request(*expressions, name="gpu", **fields):
    return {"name": name, "exactly": wanting(*expressions, **fields)}


def claim(name, *requests, namespace="default", **fields):
    spec = {"devices": {"requests": list(requests) or [request()], **fields}}
    return _object("ResourceClaim", name, spec, namespace=namespace)


def template(name, *requests):
    spec = {"spec": claim(name, *requests)["spec"]}
    return _object("ResourceClaimTemplate", name, spec, namespace="default")


def using(name, *claims, source="resourceClaimName", **fields):
    uses = [{"name": f"use{n}", source: each} for n, each in enumerate(claims or [name])]
    return pod(name, resourceClaims=uses, **fields)


class DeviceStage(Stage):
    """Each node has that many GPUs. Claims are written before a bind, and freed on request."""

    def __init__(self, *counts, **options):
        super().__init__(*[64] * len(counts), **options)
        self.add(device_class())
        for number, count in enumerate(counts):
            self.add(resource_slice(f"n{number}", gpus(count)))

    def add(self, *manifests):
        self.fold(*(KINDS[each["kind"]][1](fact_of(each)) for each in manifests))

    def asks(self, name, *requests, constraints=(), **fields):
        self.add(claim(name, *requests, constraints=list(constraints)))
        self.uses(name, name, **fields)

    def uses(self, name, *claims, **fields):
        self.pod(name, resourceClaims=using(name, *claims)["spec"]["resourceClaims"], **fields)

    def templated(self, name, made):
        uses = {"device_claims": (ClaimUse(made, templated=True),)}
        self.pod(name, resourceClaims=[{"name": "gpu"}], fact=uses)

    def bind(self, uid, pod):
        devices = self.state.devices
        for each in devices.claims_of(pod.fact):
            written = {"allocation": devices.allocation_of(each)}
            assert written["allocation"], f"{uid} was placed without devices"
            self.change(each.name, reserved_for=(*each.reserved_for, uid), **written)
        assert all(len(each) == 1 for each in devices.holders.values())
        super().bind(uid, pod)

    def change(self, name, **fields):
        self.fold(DeviceClaimObserved(replace(self.claim(name), **fields)))

    def free(self, *names):
        for name in names:
            self.change(name, allocation=None, reserved_for=())

    def end(self, *names):
        self.remove(*names)
        self.free(*names)

    def claim(self, name):
        return self.state.devices.claims.named("default", name)

    def given(self, name):
        allocation = self.claim(name).allocation
        return [f"{each.pool}/{each.device}" for each in allocation.devices] if allocation else []
