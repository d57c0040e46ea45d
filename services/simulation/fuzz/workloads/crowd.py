"""A full cluster that teams share, with a backlog of every kind, where pods keep ending."""

import itertools
import json
from typing import Any

from wakeline.services.common.kube.interface import CONFIG_MAPS, NODES, PODS, Json
from wakeline.services.common.kube.reading.batch import DISRUPTION_BUDGETS
from wakeline.services.controller.queues import queue_config_map
from wakeline.services.simulation import objects
from wakeline.services.simulation.arithmetic import name_of, takes_room
from wakeline.services.simulation.fuzz.workload import Workload

_TEAMS = ("a", "b", "c")


class Crowd(Workload):
    # The file decides over every pod.
    alone = True

    def prepare(self) -> None:
        chance, self._numbers = self.chance, itertools.count()
        if chance.random() < 0.75:
            root = {"name": "root", "submitacl": "*", "queues": list(map(self._queue, _TEAMS))}
            file = {"partitions": [{"name": "default", "queues": [root]}]}
            self.api.add(CONFIG_MAPS, queue_config_map(json.dumps(file)))
        spec = {"maxUnavailable": 0, "selector": {"matchLabels": {"guarded": "yes"}}}
        metadata = {"name": "guarded", "namespace": "default"}
        self.api.add(DISRUPTION_BUDGETS, {"metadata": metadata, "spec": spec})
        for node in self.api.items(NODES):
            for _ in range(int(node["status"]["allocatable"]["cpu"])):
                labels = self._team() | {"guarded": chance.choice(["yes", "no"])}
                self._add("1", labels, nodeName=name_of(node))
        for _ in range(12):
            self._submit()

    def step(self) -> None:
        chance = self.chance
        running = [pod for pod in self.api.items(PODS) if takes_room(pod)]
        action = chance.choice(["end", "end", "end", "relabel", "join"])
        if action == "join" or not running:
            name, zone = f"new{next(self._numbers)}", {objects.ZONE: chance.choice("ab")}
            self.api.add(NODES, objects.node(name, "2", "8Gi", labels=zone))
        elif action == "relabel":
            change = {"metadata": {"labels": {"guarded": "no"}}}
            self.api.patch(PODS, "default", name_of(chance.choice(running)), change)
        else:
            self.api.delete(PODS, "default", name_of(chance.choice(running)))
            self._submit()

    def _submit(self) -> None:
        chance, labels = self.chance, self._team()
        spec: Json = {"priority": chance.choice([0, 0, 0, 5])}
        if chance.random() < 0.25:
            spec["nodeSelector"] = {objects.ZONE: chance.choice("ab")}
        cpu, size = f"{chance.randint(5, 25)}00m", chance.choice([1, 1, 1, 2, 3])
        if size > 1:
            name = f"gang{next(self._numbers)}"
            labels |= {"wakeline.dev/gang": name, "wakeline.dev/application": name}
            spec["annotations"] = {"wakeline.dev/gang-size": str(size)}
        for _ in range(size):
            self._add(cpu, labels, **spec)

    def _add(self, cpu: str, labels: Json, **spec: Any) -> None:
        self.api.add(PODS, objects.pod(f"job{next(self._numbers)}", cpu, labels=labels, **spec))

    def _team(self) -> Json:
        return {"wakeline.dev/queue": f"root.{self.chance.choice(_TEAMS)}"}

    def _queue(self, name: str) -> Json:
        guaranteed = self.chance.randint(0, 4)
        most = guaranteed + self.chance.randint(3, 9)
        return {
            "name": name,
            "resources": {"guaranteed": {"vcore": guaranteed}, "max": {"vcore": most}},
            "properties": {"preemption.delay": "1s"},
        }
