"""Random changes to a small, full cluster, of every kind that the scheduler must notice."""

import random

from msgspec.structs import replace

from support.objects import container
from support.queues import queue, queue_file
from support.scene import fact_of
from support.stage import Stage, in_gang, in_task_group
from support.storage_objects import claim, mounts, volume
from wakeline.events.facts.evictions import DisruptionBudget
from wakeline.events.facts.selectors import Requirement
from wakeline.events.types.cluster import NodeRemoved, PodObserved
from wakeline.events.types.evictions import BudgetObserved
from wakeline.events.types.lifecycle import BrakeSet
from wakeline.events.types.queues import QueueFileAccepted
from wakeline.events.types.storage import VolumeClaimObserved, VolumeObserved
from wakeline.services.common.formats.queue_file.reading import read_queue_file

HOST, ZONE = "kubernetes.io/hostname", "topology.kubernetes.io/zone"
REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"
TAINT = {"key": "dedicated", "value": "batch", "effect": "NoSchedule"}
APPS, QUEUES = ("db", "web", "etl"), ("p.a", "p.b", "c", "d")


class RandomStory:
    """Each seed uses some of the features, so that rare pairs of them meet.

    With `extras` it may use some of those too, and a seed then tells another story.
    """

    FEATURES = ("queues", "priorities", "gangs", "task groups", "rules", "nominees", "budgets")
    EXTRAS = ("taints", "gates", "volumes")

    def __init__(self, seed, *, extras=False, **options):
        self.chance = chance = random.Random(seed)
        self.features = chance.sample(self.FEATURES, chance.randint(2, len(self.FEATURES)))
        if extras:
            self.features += chance.sample(self.EXTRAS, chance.randint(0, len(self.EXTRAS)))
        self.stage, self._made = Stage(**options), 0
        # The children of the root queue, as the queue file last had them.
        self.queues = []
        for number in range(4):
            self._node(f"n{number}")
        if "queues" in self.features:
            self._file()

    def change(self):
        stage, chance = self.stage, self.chance
        names, placed = sorted(stage.state.cluster.pods), stage.placed()
        kind = chance.choice(["pod"] * 4 + ["end"] * 2 + ["evict", "other", *self.features])
        self._made += 1
        if kind in ("gangs", "task groups"):
            self._gang(f"g{self._made}", kind)
        elif kind == "nominees":
            fact = {"nominated": f"n{chance.randrange(4)}"}
            stage.pod(f"t{self._made}", 1, scheduler="other", fact=fact, **self._fields())
        elif kind == "budgets":
            selector = (Requirement("app", "In", (chance.choice(APPS),)),)
            budget = DisruptionBudget("b", "default", "b", selector, chance.randrange(2))
            stage.fold(BudgetObserved(budget))
        elif kind == "evict":
            stage.remove(
                *[uid for uid in stage.victims() if uid in names and chance.random() < 0.7]
            )
        elif kind == "end" and placed:
            stage.remove(chance.choice(placed))
        elif kind == "other" and names:
            self._other(chance.choice(names))
        else:
            stage.pod(f"p{self._made}", chance.choice([1, 1, 2, 3]), **self._fields())

    def _other(self, name):
        stage, chance = self.stage, self.chance
        pod, kind = stage.state.cluster.pods[name].fact, chance.randrange(8)
        if kind == 0:
            stage.status(name, pod.phase, terminating=True)
        elif kind == 1:
            stage.remove(name)
        elif kind in (2, 3):
            stage.fold(PodObserved(replace(pod, labels=pod.labels | {"app": chance.choice(APPS)})))
        elif kind == 4 and "queues" in self.features:
            self._file()
        elif kind == 5:
            stage.fold(BrakeSet(chance.choice(["none", "none", "evictions"])))
        elif kind == 6:
            stage.fold(NodeRemoved(node := f"n{chance.randrange(5)}", node))
        else:
            self._node(f"n{chance.randrange(5)}")

    def _node(self, name):
        chance = self.chance
        labels, cordoned = {ZONE: chance.choice("ab")}, chance.random() < 0.1
        fields = {"labels": labels, "unschedulable": cordoned}
        if "taints" in self.features and chance.random() < 0.3:
            fields["taints"] = [TAINT]
        self.stage.node(name, chance.randint(3, 5), **fields)

    def _gang(self, name, kind):
        chance, fields = self.chance, self._fields()
        size, cpu = chance.randint(2, 4), chance.randint(1, 2)
        marks = in_gang(name, size, timeout_s=30)
        if kind == "task groups":
            style = f"placeholderTimeoutInSeconds=40 gangSchedulingStyle={chance.choice(STYLES)}"
            marks = in_task_group(name, "all", {"all": (size, cpu)}, style)
        marks["labels"] |= fields.pop("labels")
        for number in range(size + chance.choice([0, 0, 0, 1, -1])):
            mixed = chance.random() < 0.15
            self.stage.pod(f"{name}-{number}", cpu + mixed, **fields, **marks)

    def _fields(self):
        chance = self.chance
        fields = {"labels": {"app": chance.choice(APPS)}}
        if "queues" in self.features:
            fields["labels"]["wakeline.dev/queue"] = f"root.{chance.choice(QUEUES)}"
        if "priorities" in self.features:
            fields["priority"] = chance.choice([0, 0, 1, 2])
        if "rules" in self.features and chance.random() < 0.5:
            term = {"labelSelector": {"matchLabels": {"app": chance.choice(APPS)}}}
            term["topologyKey"] = chance.choice([HOST, ZONE])
            rules = [
                {"affinity": {"podAffinity": {REQUIRED: [term]}}},
                {"affinity": {"podAntiAffinity": {REQUIRED: [term]}}},
                {"topologySpreadConstraints": [term | {"maxSkew": 1}]},
                {"containers": [container(ports=[{"containerPort": 80, "hostPort": 80}])]},
                {"nodeSelector": {ZONE: chance.choice("ab")}},
            ]
            fields |= chance.choice(rules)
        if "taints" in self.features and chance.random() < 0.3:
            fields["tolerations"] = [TAINT]
        if "gates" in self.features and chance.random() < 0.1:
            fields["schedulingGates"] = [{"name": "example.com/approval"}]
        if "volumes" in self.features and chance.random() < 0.2:
            fields["volumes"] = mounts(self._claim_in(chance.choice("ab")))
        return fields

    def _claim_in(self, zone):
        name = f"disk{self._made}"
        self.stage.fold(
            VolumeObserved(fact_of(volume(name, on=[zone], key=ZONE))),
            VolumeClaimObserved(fact_of(claim(name, volume=name))),
        )
        return name

    def _file(self):
        chance = self.chance

        def leaf(name):
            properties = {"preemption.delay": chance.choice(["1ms", "5s"])}
            properties["application.sort.policy"] = chance.choice(["fifo", "fair"])
            return queue(
                name,
                max={"vcore": chance.randint(4, 9)} if chance.random() < 0.6 else None,
                guaranteed={"vcore": chance.randint(1, 4)} if chance.random() < 0.6 else None,
                maxapplications=chance.choice([0, 0, 0, 3]),
                properties=properties,
            )

        parent = queue("p", leaf("a"), leaf("b"), max={"vcore": 9})
        self.queues = [parent, leaf("c"), leaf("d")]
        self.stage.fold(QueueFileAccepted(read_queue_file(queue_file(*self.queues))))


STYLES = ("Soft", "Hard")
