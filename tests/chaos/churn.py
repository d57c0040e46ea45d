"""Users who keep submitting and deleting work, and a kubelet that runs and ends it."""

import itertools
import time

from chaos.witness import Background, label, node_of
from support.objects import container, pod

SETS = "/apis/wakeline.dev/v1alpha1/namespaces/default/workersets"
MOST_PODS = 70
APART = {
    "podAntiAffinity": {
        "requiredDuringSchedulingIgnoredDuringExecution": [
            {
                "labelSelector": {"matchLabels": {"loner": "yes"}},
                "topologyKey": "kubernetes.io/hostname",
            }
        ]
    }
}


def gang_of(manifest):
    return label(manifest, "wakeline.dev/gang")


def delete(plane, manifest):
    path = f"/api/v1/namespaces/default/pods/{manifest['metadata']['name']}"
    options = {"gracePeriodSeconds": 0, "preconditions": {"uid": manifest["metadata"]["uid"]}}
    plane.request("DELETE", path, options)


def in_gang(name, size):
    return {
        "labels": {"wakeline.dev/gang": name},
        "annotations": {"wakeline.dev/gang-size": str(size)},
    }


def delete_with_gang(witness, victim):
    for each in list(witness.pods.values()):
        if each is victim or (gang_of(victim) and gang_of(each) == gang_of(victim)):
            delete(witness.plane, each)


class Kubelet(Background):
    def __init__(self, witness):
        self.witness = witness

    def step(self):
        time.sleep(0.3)
        for each in list(self.witness.pods.values()):
            if "deletionTimestamp" in each["metadata"]:
                delete(self.witness.plane, each)
            elif node_of(each) and each["status"]["phase"] == "Pending":
                self.witness.plane.set_phase(each["metadata"]["name"])


class Users(Background):
    def __init__(self, witness, chance):
        self.plane = witness.plane
        self.witness = witness
        self.chance = chance
        self.numbers = itertools.count()

    def step(self):
        time.sleep(0.15)
        crowded = len(self.own_pods()) > MOST_PODS
        actions = (self.add_pod, self.add_gang, self.change_set, self.remove)
        self.chance.choices(actions, (0, 0, 1, 9) if crowded else (5, 1, 1, 4))[0]()

    def own_pods(self):
        return [each for each in list(self.witness.pods.values()) if not label(each, "backlog")]

    def add_pod(self):
        # Few names, so that they come back with new UIDs.
        name, cpu = f"pod-{self.chance.randrange(80)}", self.chance.randint(1, 4)
        rules = (
            {"labels": {"loner": "yes"}, "affinity": APART} if self.chance.random() < 0.2 else {}
        )
        self.plane.create(pod(name, cpu, **rules))

    def add_gang(self):
        name, size = f"gang-{next(self.numbers)}", self.chance.randint(2, 5)
        for member in range(size):
            self.plane.create(pod(f"{name}-{member}", 2, **in_gang(name, size)))

    def change_set(self):
        name = f"set-{self.chance.randrange(3)}"
        if self.chance.random() < 0.1:
            self.plane.delete(f"{SETS}/{name}")
            return
        group = {
            "name": "g",
            "replicas": self.chance.randint(1, 6),
            "minReplicas": 1,
            "suspend": self.chance.random() < 0.25,
            "template": {"spec": {"containers": [container(1)]}},
        }
        kind = {"apiVersion": "wakeline.dev/v1alpha1", "kind": "WorkerSet"}
        names = {"name": name, "namespace": "default"}
        self.plane.apply(kind | {"metadata": names, "spec": {"groups": [group]}})

    def remove(self):
        if pods := self.own_pods():
            delete_with_gang(self.witness, self.chance.choice(pods))
