"""A user who reads one of `why`'s remedies and does as it says, on a copy of a stage.

It goes by the words, and uses none of `why`'s code. Words that it does not know fail the test.
"""

import copy
import re

from msgspec.structs import replace

from support.queues import queue_file
from support.stage import Stage
from wakeline.events.facts.pods import Toleration
from wakeline.events.types.cluster import NodeObserved, PodObserved
from wakeline.events.types.jobs import JobBumped
from wakeline.events.types.queues import QueueFileAccepted
from wakeline.projections.state import State
from wakeline.services.common.formats.queue_file.reading import read_queue_file

HOST = "kubernetes.io/hostname"
RULES = {
    "required pod affinity": "affinity",
    "required pod anti-affinity": "anti_affinity",
    "topology spread constraints": "spread",
    "host ports": "host_ports",
}
# Each is also the name of the method that does it.
PHRASES = {
    "remove_pods": r"remove the pods? (.+?)(?:, which ends .+)?",
    "bump": r"run `wakeline bump (\w+)/(\S+) -n default`, to go first in its queue",
    "wait_for_pods": r"wait for (.+) to go",
    "add_nodes_like": r"add (a|\d+) nodes? like (\S+)",
    "add_nodes_with": r"add (a|\d+) nodes? with room for (\w+) cpu and 64Mi memory(.*)",
    "lower_request": r"lower its request to (\w+) cpu",
    "uncordon": r"uncordon node (\S+)",
    "tolerate": r"tolerate the taint (\w+)=(\w+):(\w+)",
    "drop_selector": r"drop (\S+)=\S+ from its node selector",
    "drop_rule": rf"drop its ({'|'.join(RULES)})",
    "raise_limits": r"raise (the limit of .+)",
    "create_pods": r"create (\d+) more pods? of the gang, or lower its size",
    "remove_gates": r"remove its scheduling gates, \S+",
    "clear_mates": r"clear what keeps (.+) waiting",
}


class User:
    """`name` is the pod that was asked about. `done` lists the kinds of change that were made."""

    def __init__(self, stage, name, queues=()):
        self.stage = Stage(reviews=False)
        self.stage.state, self.stage.now_ms = State.restore(stage.state.save()), stage.now_ms
        self.name, self.queues, self.done = name, copy.deepcopy(queues), []

    def follow(self, remedy):
        self._things = remedy.things
        advice = remedy.text.removesuffix(".").partition(". ")[0]
        for clause in (advice[0].lower() + advice[1:]).split(", and "):
            matches = ((kind, re.fullmatch(words, clause)) for kind, words in PHRASES.items())
            kind, match = next((each for each in matches if each[1]), (None, None))
            assert match, f"no user knows how to {clause}"
            getattr(self, kind)(*match.groups())
            self.done.append(kind)

    def remove_pods(self, names):
        pods = self.stage.state.cluster.pods
        self.stage.remove(*(name for name in self._named(names) if name in pods))

    wait_for_pods = remove_pods

    def bump(self, kind, name):
        [job] = (each for each in self._things if (each.kind, each.name) == (kind, name))
        self.stage.fold(JobBumped(job, (self._pod().uid,), self.stage.now_ms))

    def add_nodes_like(self, count, model):
        node = self.stage.state.cluster.nodes[model].fact
        for name in _new_names(count):
            labels = node.labels | {HOST: name}
            self.stage.fold(NodeObserved(replace(node, uid=name, name=name, labels=labels)))

    def add_nodes_with(self, count, cpu, labels):
        for name in _new_names(count):
            self.stage.node(name, cpu, labels=dict(re.findall(r"(\S+)=(\w+)", labels)))

    def lower_request(self, cpu):
        self._edit(self.name, requests=self._pod().spec.requests | {"cpu": _millicores(cpu)})

    def uncordon(self, name):
        node = self.stage.state.cluster.nodes[name].fact
        self.stage.fold(NodeObserved(replace(node, unschedulable=False)))

    def tolerate(self, key, value, effect):
        more = Toleration(key, "Equal", value, effect)
        self._edit(self.name, tolerations=(*self._pod().spec.tolerations, more))

    def drop_selector(self, key):
        selector = dict(self._pod().spec.node_selector)
        del selector[key]
        self._edit(self.name, node_selector=selector)

    def drop_rule(self, rule):
        self._edit(self.name, **{RULES[rule]: ()})

    def raise_limits(self, limits):
        for path, count, what in re.findall(r"queue root\.(\S+) to (\w+) (\w+)", limits):
            queue = {"queues": self.queues}
            for name in path.split("."):
                queue = next(each for each in queue["queues"] if each["name"] == name)
            if what == "cpu":
                queue["resources"]["max"]["vcore"] = count
            else:
                queue["maxapplications"] = int(count)
        self.stage.fold(QueueFileAccepted(read_queue_file(queue_file(*self.queues))))

    def create_pods(self, count):
        pod = replace(self._pod(), created_ms=self.stage.now_ms)
        self.stage.fold(*(PodObserved(replace(pod, uid=n, name=n)) for n in _new_names(count)))

    def remove_gates(self):
        self._edit(self.name, gates=())

    def clear_mates(self, names):
        for name in self._named(names):
            assert self._pod(name).spec.gates, f"no user can clear what keeps {name} waiting"
            self._edit(name, gates=())

    def _named(self, names):
        """A long list is cut short in the sentence, and whole in its `things`."""
        if names.endswith(" more"):
            return [thing.name for thing in self._things if thing.kind == "pod"]
        bare = re.sub(r" \(.*?\)|default/", "", names)
        return re.split(", | and ", bare)

    def _pod(self, name=None):
        return self.stage.state.cluster.pods[name or self.name].fact

    def _edit(self, name, **fields):
        """The pod keeps its place in line, since no remedy promises anything about that."""
        pods = self.stage.state.cluster.pods
        pod, observed_at = pods[name].fact, pods[name].observed_at
        self.stage.fold(PodObserved(replace(pod, spec=replace(pod.spec, **fields))))
        pods[name].observed_at = observed_at


def _millicores(cpu):
    return int(cpu[:-1]) if cpu.endswith("m") else 1000 * int(cpu)


def _new_names(count):
    return [f"new-{number}" for number in range(1 if count == "a" else int(count))]
