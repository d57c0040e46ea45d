"""Pods, gangs and preemptors that claim a few devices, from templates and by name."""

from wakeline.services.common.kube.interface import PODS, Json
from wakeline.services.common.kube.reading.devices import (
    CLAIM_TEMPLATES,
    DEVICE_CLAIMS,
    DEVICE_CLASSES,
    DEVICE_SLICES,
)
from wakeline.services.simulation import objects
from wakeline.services.simulation.arithmetic import name_of, node_of
from wakeline.services.simulation.cluster.claim_controller import ClaimController
from wakeline.services.simulation.fuzz.workload import CHURN, Workload

_DRIVER = "gpu.example.com"


class Devices(Workload):
    """There are too few for all, so that each one that comes free is fought over."""

    def prepare(self) -> None:
        self._made = 0
        ClaimController(self.world.cluster, self.chance.choice([0.01, 0.1, 2]))
        selectors = [{"cel": {"expression": f"device.driver == '{_DRIVER}'"}}]
        self.api.add(
            DEVICE_CLASSES, {"metadata": {"name": "gpu"}, "spec": {"selectors": selectors}}
        )
        for node in ("n0", "n1"):
            self._publish(node)
        for count in (1, 2):
            template = {"metadata": {"name": f"gpus-{count}"}, "spec": {"spec": _asking(count)}}
            self.api.add(CLAIM_TEMPLATES, template)
        self.api.add(DEVICE_CLAIMS, {"metadata": {"name": "shared"}, "spec": _asking(1)})
        for _ in range(4):
            self._add()

    def step(self) -> None:
        if self.chance.random() < 0.2:
            self.api.delete(DEVICE_SLICES, "", node := self.chance.choice(["n0", "n1"]))
            self._publish(node)
        for _ in range(2):
            pod, draw = self.pick(PODS, "claims"), self.chance.random()
            if pod is None or draw < 0.5:
                self._add()
            elif draw < 0.7 and node_of(pod):
                self.api.set_phase("default", name_of(pod), "Succeeded")
            else:
                self.api.delete(PODS, "default", name_of(pod))

    def _publish(self, node: str) -> None:
        """As a driver does each time it starts."""
        pool = {"name": node, "generation": 1 + self._made, "resourceSliceCount": 1}
        devices = [{"name": f"gpu{number}"} for number in range(2)]
        spec = {"driver": _DRIVER, "pool": pool, "nodeName": node, "devices": devices}
        self.api.add(DEVICE_SLICES, {"metadata": {"name": node}, "spec": spec})

    def _add(self) -> None:
        self._made += 1
        name, draw = f"claiming{self._made}", self.chance.random()
        use: Json = {"resourceClaimTemplateName": f"gpus-{self.chance.choice([1, 1, 2])}"}
        labels, annotations, names = {"claims": "yes"}, {}, [name]
        if draw < 0.4:
            use, labels[CHURN] = {"resourceClaimName": "shared" if draw < 0.25 else name}, "yes"
            if draw >= 0.25:
                self.api.add(DEVICE_CLAIMS, {"metadata": {"name": name}, "spec": _asking(1)})
        elif draw < 0.55:
            labels["wakeline.dev/gang"], names = name, [f"{name}-0", f"{name}-1"]
            annotations = {"wakeline.dev/gang-size": "2", "wakeline.dev/gang-timeout-seconds": "20"}
        spec: Json = {
            "resourceClaims": [{"name": "gpu", **use}],
            "priority": 9 if draw > 0.85 else 0,
        }
        for each in names:
            self.api.add(PODS, objects.pod(each, labels=labels, annotations=annotations, **spec))


def _asking(count: int) -> Json:
    request = {"name": "gpu", "exactly": {"deviceClassName": "gpu", "count": count}}
    return {"devices": {"requests": [request]}}
