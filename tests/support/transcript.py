"""Logs written by hand, record by record, for tests of the fold and of what reads it."""

from wakeline.events.facts.applications import Application
from wakeline.events.facts.nodes import Node
from wakeline.events.facts.pods import Pod, PodSpec
from wakeline.events.log.interface import Entry
from wakeline.events.position import format_position
from wakeline.events.record import encode_event, encode_record
from wakeline.events.types.cluster import ApplicationDeclared, NodeObserved, PodObserved
from wakeline.events.types.lifecycle import SyncCompleted, SyncStarted, TermClaimed
from wakeline.events.types.placements import PodPlaced
from wakeline.projections.fold import Fold

START_MS = 1_800_000_000_000


def node_seen(name, cpu=4000, uid=None, **fields):
    return NodeObserved(Node(uid or f"uid-{name}", name, {"cpu": cpu, "pods": 110}, **fields))


def pod_seen(name, cpu=1000, application="app", **fields):
    spec = PodSpec("wakeline", True, {"cpu": cpu, "pods": 1})
    return PodObserved(Pod(f"uid-{name}", "default", name, application, spec, **fields))


def application_declared(id="app", source="WorkerSet"):
    return ApplicationDeclared(Application(id, "default", id, source))


def names(pod):
    """The fields with which most events name a pod."""
    return f"uid-{pod}", "default", pod


class Transcript:
    """Each record is one second after the last, and is folded at once."""

    def __init__(self):
        self.entries = []
        self.steps = []
        self.fold = Fold("log")

    @property
    def state(self):
        return self.fold.state

    @property
    def position(self):
        return format_position(self.state.position)

    def raw(self, writer, data):
        entry = Entry(len(self.entries) + 1, writer, data)
        self.entries.append(entry)
        steps = list(self.fold.steps(entry))
        self.steps += steps
        return steps

    def record(self, writer, term, count, *events, **claim):
        time_ms = START_MS + 1000 * len(self.entries)
        encoded = [each if isinstance(each, bytes) else encode_event(each) for each in events]
        return self.raw(writer, encode_record(writer, term, count, time_ms, encoded, **claim))

    def claim(self, writer, term=None):
        terms = self.state.writers.terms
        term = term or f"term-{len(self.entries) + 1}"
        claimed = TermClaimed(f"process of {term}", "home")
        return self.record(writer, term, 0, claimed, replaces=terms.id_of(writer), era=terms.era)

    def say(self, writer, *events):
        if writer not in self.state.writers.terms.current:
            self.claim(writer)
        term = self.state.writers.terms.current[writer]
        return self.record(writer, term.id, term.count + 1, *events)

    def sync(self, writer):
        return self.say(writer, SyncStarted("all"), SyncCompleted("all"))

    def place(self, pod, node, seen=None):
        return self.say("scheduler", PodPlaced(*names(pod), node, seen or self.position))
