"""A seed makes a small, full cluster, and a few things that then happen to it."""

import random
from dataclasses import replace

from oracle import fit
from oracle.model import RESOURCES, Budget, Gang, Node, Queue, Work, used
from oracle.referee import Referee
from oracle.telling import amounts
from oracle.workloads import APPS, Workloads, hosts_of
from oracle.world import World

# How likely a scene is to have each. Few meet in one scene, so that a failure is easy to read.
FEATURES = {
    "queues": 0.8,
    "priorities": 0.5,
    "gpus": 0.6,
    "gangs": 0.55,
    "racks": 0.35,
    "rivals": 0.2,
    "ports": 0.2,
    "tight": 0.15,
    "claims": 0.06,
    "budgets": 0.25,
    "shields": 0.3,
    "replicas": 0.15,
    "places": 0.1,
    "runs": 0.18,
    "trouble": 0.25,
}
_TREES = (("a", "b"), ("a", "b", "c"), ("p", "p.a", "p.b", "c"), ("p", "p.a", "p.b", "q", "q.c"))
_MOST_RESIDENTS = 9


def features_of(chance):
    has = {name for name, odds in FEATURES.items() if chance.random() < odds}
    has |= set() if "queues" in has else {"priorities"}
    return has | {"gangs"} if "runs" in has else has


class Scene:
    def __init__(self, seed, trials):
        self.chance = chance = random.Random(seed)
        self.has = features_of(chance) | ({"topology"} if seed % 6 == 0 else set())
        self.world = World()
        self.cluster = self.world.cluster
        self.referee = Referee(self.world, trials, self._on_order)
        self.workloads = Workloads(chance, self.has, self.cluster)
        self._odds = self.workloads.odds

    def play(self):
        chance = self.chance
        self._nodes()
        if "queues" in self.has:
            self._queues()
        for _ in range(chance.randint(1, 2) if "budgets" in self.has else 0):
            apps = tuple(chance.sample(APPS, chance.randint(1, 2)))
            self.cluster.budgets.append(Budget(apps, chance.randint(1, 3), self._odds(0.3)))
        # One queue gets most, so that it borrows.
        greedy = chance.choice(self.workloads.leaves)
        if self._odds(0.7, "places"):
            self._submit(self.workloads.make(arriving=True, queues=greedy, places=True))
            self.referee.run_to_rest()
        self._fill(greedy)
        for act in range(2 if "runs" in self.has or self._odds(0.2) else 1):
            for _ in range(chance.randint(1, 2)):
                self._submit(self.workloads.make(arriving=True, queues=self._neediest()))
            if "runs" in self.has:
                self._change_a_run()
            if self._odds(0.4, "replicas"):
                self._grow()
            if self._odds(0.5 if act else 0.15):
                self._mishap()
            self.referee.run_to_rest()
        growing = any(pod.gang and pod.gang.growing for pod in self.cluster.pods.values())
        if growing or self._odds(0.2, "runs") or self._odds(0.02):
            # Long enough for holds to lapse, and for any gang's timeout.
            self.world.stir(900)
            self.referee.run_to_rest()

    def _nodes(self):
        chance = self.chance
        for number in range(chance.randint(2, 4)):
            gpus = chance.choice([0, 2, 4, 4]) if "gpus" in self.has else 0
            node = Node(
                f"n{number}", {"cpu": chance.randint(3, 6), "gpu": gpus}, chance.choice("xy")
            )
            self.world.tell(f"{node.name} in rack {node.rack} has {amounts(node.room)}")
            self.world.set_node(node)

    def _queues(self):
        queues, paths = {}, self.chance.choice(_TREES)
        for path in paths:
            queue = queues[path] = Queue(path)
            parent = queues.get(path.rpartition(".")[0])
            for name in RESOURCES if "gpus" in self.has else ("cpu",):
                self._set_amounts(queue, parent, list(queues.values()), name)
            if not any(each.startswith(f"{path}.") for each in paths):
                queue.applications = 2 if self._odds(0.15, "runs") else 0
                queue.protected = self._odds(0.04)
                self.workloads.leaves.append((queue, parent) if parent else (queue,))
        self.workloads.leaves.remove(())
        self.world.set_queues(list(queues.values()))

    def _set_amounts(self, queue, parent, queues, name):
        """As a queue file must have it, children get no more than their parent."""
        size = max(2, sum(node.room[name] for node in self.cluster.nodes.values()))
        most = parent.max.get(name, size) if parent else size
        if self._odds(0.12 if parent or queue.path not in "pq" else 0.45):
            most = queue.max[name] = self.chance.randint(max(1, most // 2), most)
        if parent:
            siblings = [each for each in queues if each.path.startswith(f"{parent.path}.")]
            left = parent.guaranteed.get(name, parent.max.get(name, size))
            most = min(most, left - sum(each.guaranteed.get(name, 0) for each in siblings))
        if most > 0 and self._odds(0.45 if name == "cpu" and "gpus" in self.has else 0.7):
            queue.guaranteed[name] = self.chance.randint(
                min(most, size // 4 + 1), min(most, size * 2 // 3 + 1)
            )

    def _fill(self, greedy):
        """With work that fits, wherever chance puts it."""
        cluster, places = self.cluster, [p for e in self.cluster.kept.values() for p in e.pods]
        for _ in range(12):
            pods = self.workloads.make(arriving=False, queues=greedy if self._odds(0.6) else None)
            residents = cluster.residents()
            admitted = fit.admitted(Work("", pods), residents + places)
            if admitted and len(residents + pods) <= (
                3 if "tight" in self.has else _MOST_RESIDENTS
            ):
                nodes = dict(self.chance.sample(list(cluster.nodes.items()), len(cluster.nodes)))
                if placement := next(fit.placements(nodes, pods, residents, places), None):
                    self._submit(placement)

    def _neediest(self):
        """Most often, new work is of the queue with the most guarantee left."""
        residents = self.cluster.residents()

        def left(queues):
            slack = (n - used(q, residents, r) for q in queues for r, n in q.guaranteed.items())
            return max(slack, default=0)

        return max(self.workloads.leaves, key=left) if self._odds(0.6) else None

    def _submit(self, pods):
        if gang := pods[0].gang:
            self.world.tell(f"gang {gang.name} needs {gang.minimum}")
            if gang.shares_claim:
                self.world.tell(f"gang {gang.name} shares a claim")
                self.world.add_claim(gang)
            if gang.hosts > 1:
                self.world.set_minimum(gang, gang.minimum)
        for pod in pods:
            self.world.create(pod, pod.node)

    def _whole_gangs(self):
        cluster = self.cluster
        gangs = dict.fromkeys(pod.gang for pod in cluster.residents() if pod.runs and pod.gang)
        return [gang for gang in gangs if not gang.absent and cluster.short_by(gang) <= 0]

    def _has_waiting(self, gang):
        return any(pod.gang is gang and not pod.runs for pod in self.cluster.pods.values())

    def _grow(self):
        for gang in [each for each in self._whole_gangs() if each.hosts > 1][:1]:
            if not self.cluster.short_by(gang) and not self._has_waiting(gang):
                self.world.tell(f"gang {gang.name} grows by a replica")
                gang.growing = True
                self.world.set_minimum(gang, gang.minimum + gang.hosts)
                for host in hosts_of(self.cluster.running(gang)[0], [gang.minimum]):
                    self.world.create(host)

    def _change_a_run(self):
        chance, cluster, world = self.chance, self.cluster, self.world
        if not (gangs := [each for each in self._whole_gangs() if each.hosts == 1]):
            return
        running = cluster.running(gang := chance.choice(gangs))
        pod = chance.choice(running)
        if self._odds(0.25) and not self._has_waiting(gang):
            again = Gang(gang.name, gang.minimum)
            for each in running:
                world.succeed(each, collected=False)
            self._submit([replace(e, gang=again, owner=f"{e.owner}+", node="") for e in running])
        else:
            if len(running) > 1 and self._odds(0.5):
                other = chance.choice([each for each in running if each is not pod])
                world.succeed(other, collected=self._odds(0.7))
            if self._odds(0.5):
                world.fail(pod)
            else:
                some = cluster.running(gang) if self._odds(0.5) else [pod]
                world.tell(f"{', '.join(each.name for each in some)} will exit with 0 on deletion")
                world.delete(some, exit_phase="Succeeded")

    def _mishap(self):
        running = [pod for pod in self.cluster.residents() if pod.runs]
        if self._odds(0.4, "trouble"):
            self._lose(self.chance.choice(list(self.cluster.nodes)))
        elif running:
            pod = self.chance.choice(running)
            self.world.tell(f"{pod.name} is deleted")
            self.world.delete([pod])

    def _on_order(self, rooms):
        if not rooms or not self._odds(0.3, "trouble"):
            return False
        name = self.chance.choice(rooms).node
        self.world.later(self.chance.choice([0, 2]), lambda: self._lose(name))
        return True

    def _lose(self, name):
        nodes = self.cluster.nodes
        if name in nodes and sum(node.takes_pods for node in nodes.values()) > 1:
            orders = (each for each in self.cluster.kept.values() if each.kind == "order")
            self.referee.judge.tried(
                "OrdersEnd", any(p.node == name for e in orders for p in e.pods)
            )
            how = self.chance.choice(["dies", "is removed", "is cordoned"])
            self.world.lose_node(nodes[name], how)
