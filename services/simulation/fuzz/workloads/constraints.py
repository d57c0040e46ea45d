"""Pods that compete for host ports and for volumes."""

from wakeline.services.common.kube.interface import PODS, Json
from wakeline.services.common.kube.reading.storage import CLAIMS, STORAGE_CLASSES, VOLUMES
from wakeline.services.simulation import objects
from wakeline.services.simulation.arithmetic import name_of
from wakeline.services.simulation.cluster.volume_controller import VolumeController
from wakeline.services.simulation.fuzz.workload import Workload

_CLAIMS = 6
_WAITING = {"volumeBindingMode": "WaitForFirstConsumer"}
_MODES = {"accessModes": ["ReadWriteOnce"]}


class PortsAndVolumes(Workload):
    """Some claims are provisioned. The others want more local disks than there are."""

    def prepare(self) -> None:
        VolumeController(self.world.cluster, self.chance.choice([0.01, 0.5]))
        for name, provisioner in (("local", "kubernetes.io/no-provisioner"), ("csi", "disks")):
            fields = {"metadata": {"name": name}, "provisioner": provisioner, **_WAITING}
            self.api.add(STORAGE_CLASSES, fields)
        for number in range(_CLAIMS):
            size = {"requests": {"storage": "1Gi"}}
            spec = {"storageClassName": "local" if number % 3 else "csi", "resources": size}
            self.api.add(CLAIMS, {"metadata": {"name": f"data-{number}"}, "spec": spec | _MODES})
        self._disks = 0
        self._add_disk()

    def step(self) -> None:
        pod, draw = self.pick(PODS, "churn=stateful"), self.chance.random()
        if draw < 0.2 and self._disks < 3:
            self._add_disk()
        elif draw < 0.35 and pod:
            self.api.delete(PODS, "default", name_of(pod))
        else:
            for name in self.chance.sample([f"stateful-{number}" for number in range(6)], 2):
                if not self.api.find(PODS, "default", name):
                    self.api.add(PODS, self._pod(name))

    def _pod(self, name: str) -> Json:
        claims = self.chance.sample(range(_CLAIMS), self.chance.choice([1, 1, 1, 2]))
        volumes = [
            {"name": f"v{number}", "persistentVolumeClaim": {"claimName": f"data-{number}"}}
            for number in claims
        ]
        pod = objects.pod(name, labels={"churn": "stateful"}, volumes=volumes)
        if self.chance.random() < 0.4:
            pod["spec"]["containers"][0]["ports"] = [{"containerPort": 80, "hostPort": 80}]
        return pod

    def _add_disk(self) -> None:
        self._disks += 1
        host = f"n{self.chance.randrange(3)}"
        term = {"matchExpressions": [{"key": objects.HOSTNAME, "operator": "In", "values": [host]}]}
        spec = {
            "storageClassName": "local",
            "capacity": {"storage": self.chance.choice(["1Gi", "2Gi"])},
            "nodeAffinity": {"required": {"nodeSelectorTerms": [term]}},
        }
        self.api.add(VOLUMES, {"metadata": {"name": f"disk-{self._disks}"}, "spec": spec | _MODES})
