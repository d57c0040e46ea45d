"""Gangs that must keep to one zone, and whose members are replaced."""

from wakeline.services.common.kube.interface import PODS
from wakeline.services.simulation import objects
from wakeline.services.simulation.arithmetic import labels_of, name_of
from wakeline.services.simulation.fuzz.workload import Workload

_RULES = ("wakeline.dev/required-topology", "kueue.x-k8s.io/podset-required-topology")


class Racks(Workload):
    """Some have more members than they need, which start one by one."""

    def prepare(self) -> None:
        self._made = 0
        self._add_gang()

    def step(self) -> None:
        pod, draw = self.pick(PODS, "racks"), self.chance.random()
        if pod is None or draw < 0.4:
            self._add_gang()
            return
        self.api.delete(PODS, "default", name_of(pod))
        if draw < 0.9:
            self._made += 1
            name, annotations = f"racked-again{self._made}", pod["metadata"]["annotations"]
            again = objects.pod(name, "500m", labels=labels_of(pod), annotations=annotations)
            self.api.add(PODS, again)

    def _add_gang(self) -> None:
        self._made += 1
        name, size = f"racked{self._made}", self.chance.randint(2, 3)
        labels = {"racks": "yes", "wakeline.dev/gang": name}
        annotations = {
            "wakeline.dev/gang-size": str(size),
            "wakeline.dev/gang-timeout-seconds": "20",
            self.chance.choice(_RULES): objects.ZONE,
        }
        for number in range(size + self.chance.randrange(2)):
            pod = objects.pod(f"{name}-{number}", "500m", labels=labels, annotations=annotations)
            self.api.add(PODS, pod)
