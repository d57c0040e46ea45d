"""Hundreds of pods that wait for GPUs, which are all held by pods under a disruption budget.

So those of high priority can evict no running pod, and any of them starts only as a holder ends.
"""

import itertools
import time

from chaos.churn import delete_with_gang, in_gang
from chaos.witness import GPU, Background, label, node_of
from support.objects import pod

GPUS_PER_NODE = 4
WAITING_PODS = 300
MARK = {"backlog": "yes"}
URGENT = {
    "apiVersion": "scheduling.k8s.io/v1",
    "kind": "PriorityClass",
    "metadata": {"name": "urgent"},
    "value": 100,
}
BUDGET = {
    "apiVersion": "policy/v1",
    "kind": "PodDisruptionBudget",
    "metadata": {"name": "holders", "namespace": "default"},
    "spec": {"maxUnavailable": 0, "selector": {"matchLabels": MARK}},
}


class Backlog(Background):
    """Its pods ask for no CPU, so they leave the other users their room."""

    def __init__(self, witness, chance):
        self.plane = witness.plane
        self.witness = witness
        self.chance = chance
        self.numbers = itertools.count()
        # The UIDs of the first holders, and of the pods that were created to wait.
        self.born_bound, self.submitted = set(), set()

    def fill(self):
        self.plane.create_all([URGENT, BUDGET])
        holders = self.plane.create_all(
            pod(f"holder-{node}-{number}", None, resources={GPU: 1}, labels=MARK, nodeName=node)
            for node in self.witness.node_room
            for number in range(GPUS_PER_NODE)
        )
        for each in holders:
            # A budget covers no pod that has yet to start.
            self.plane.set_phase(each["metadata"]["name"])
            self.born_bound.add(each["metadata"]["uid"])
        pods = []
        while len(pods) < WAITING_PODS:
            pods += self._next_job()
        self.submitted.update(each["metadata"]["uid"] for each in self.plane.create_all(pods))

    def waiting(self):
        return [each for each in self._own_pods() if not node_of(each)]

    def step(self):
        time.sleep(0.5)
        if len(self.waiting()) < WAITING_PODS:
            for each in self._next_job():
                self.submitted.add(self.plane.create(each)["metadata"]["uid"])
        node = self.chance.choice(sorted(self.witness.node_room))
        holders = [each for each in self._own_pods() if node_of(each) == node]
        # Now and then a whole node comes free, or else the large pods would never start.
        for each in holders if self.chance.random() < 0.15 else holders[:1]:
            delete_with_gang(self.witness, each)

    def _own_pods(self):
        return [each for each in list(self.witness.pods.values()) if label(each, "backlog")]

    def _next_job(self):
        chance, number = self.chance, next(self.numbers)
        name, memory = f"job-{number}", f"{64 + number % 1000}Mi"
        kind = chance.choices(("plain", "urgent", "gang"), (6, 3, 1))[0]
        if kind == "gang":
            size, gpus = chance.randint(2, 4), {GPU: chance.randint(1, 2)}
            marks = in_gang(name, size)
            marks["labels"] |= MARK
            return [pod(f"{name}-{n}", None, memory, resources=gpus, **marks) for n in range(size)]
        if kind == "urgent":
            fields = {"resources": {GPU: chance.randint(3, 4)}, "priorityClassName": "urgent"}
        else:
            fields = {"resources": {GPU: chance.randint(1, 3)}}
        return [pod(name, None, memory, labels=MARK, **fields)]
