"""Pods and gangs in queues, while the queue file is shrunk, broken, removed and written again."""

import itertools
import json

from wakeline.services.common.kube.interface import CONFIG_MAPS, PODS, Json
from wakeline.services.controller.queues import queue_config_map
from wakeline.services.simulation import objects
from wakeline.services.simulation.arithmetic import name_of, takes_room
from wakeline.services.simulation.fuzz.workload import Workload

_QUEUES = ("root.team.a", "root.team.a", "root.team.b", "root.team.b", "root.default", "root.typo")
_INVALID = ("partitions: [", "partitions:\n- name: default\n  queus: []\n", "")


class Quotas(Workload):
    # The file decides over every pod.
    alone = True

    def prepare(self) -> None:
        self._numbers = itertools.count()
        self._write(self._valid() if self.chance.random() < 0.85 else _INVALID[0])
        self._submit()

    def step(self) -> None:
        action = self.chance.choice(["submit"] * 4 + ["gang", "end", "end", "edit", "edit"])
        pod = self.pick(PODS)
        if action == "edit":
            self._write(self.chance.choice([self._valid(), self._valid(), None, *_INVALID[1:]]))
        elif action == "gang":
            self._submit_gang()
        elif action == "submit" or pod is None:
            self._submit()
        elif takes_room(pod) and self.chance.random() < 0.5:
            self.api.set_phase("default", name_of(pod), "Succeeded")
        else:
            self.api.delete(PODS, "default", name_of(pod))

    def _submit(self) -> None:
        for _ in range(self.chance.randint(1, 3)):
            labels = {"wakeline.dev/queue": self.chance.choice(_QUEUES)}
            if self.chance.random() < 0.5:
                labels["wakeline.dev/application"] = self.chance.choice(["etl", "report", "tune"])
            cpu = self.chance.choice(["500m", "1", "2"])
            name, priority = f"job-{next(self._numbers)}", self.chance.choice([0, 0, 0, 5])
            self.api.add(PODS, objects.pod(name, cpu, labels=labels, priority=priority))

    def _submit_gang(self) -> None:
        name, size = f"gang-{next(self._numbers)}", self.chance.randint(2, 3)
        labels = {
            "wakeline.dev/queue": self.chance.choice(_QUEUES),
            "wakeline.dev/application": name,
            "wakeline.dev/gang": name,
        }
        marks = {"wakeline.dev/gang-size": str(size)}
        for member in range(size):
            self.api.add(
                PODS, objects.pod(f"{name}-{member}", "1", labels=labels, annotations=marks)
            )

    def _valid(self) -> str:
        names = self.chance.choice([("a", "b"), ("a", "b"), ("a",)])
        most = {"max": {"vcore": self.chance.randint(3, 5)}}
        team = {"name": "team", "resources": most, "queues": [self._leaf(name) for name in names]}
        root = {"name": "root", "submitacl": "*", "queues": [team, {"name": "default"}]}
        return json.dumps({"partitions": [{"name": "default", "queues": [root]}]}, indent=1)

    def _leaf(self, name: str) -> Json:
        chance = self.chance
        return {
            "name": name,
            "maxapplications": chance.choice([0, 0, 1, 2]),
            "resources": {
                "guaranteed": {"vcore": chance.randint(0, 1)},
                "max": {"vcore": chance.randint(1, 3)},
            },
            "properties": {
                "application.sort.policy": chance.choice(["fifo", "fair"]),
                "preemption.delay": "1s",
            },
        }

    def _write(self, text: str | None) -> None:
        where = (CONFIG_MAPS, "wakeline-system", "wakeline-queues")
        if not self.api.find(*where):
            if text is not None:
                self.api.add(CONFIG_MAPS, queue_config_map(text))
        elif text is None:
            self.api.delete(*where)
        else:
            self.api.patch(*where, {"data": {"queues.yaml": text}})
