"""The checker's own account of the log, kept from its raw JSON without the product's folds."""

from collections.abc import Mapping
from dataclasses import dataclass, field

import orjson

from wakeline.events.log.interface import Entry
from wakeline.services.common.kube.interface import Json
from wakeline.services.simulation.arithmetic import Amounts, exceeded, total

# Sequence and index.
Place = tuple[int, int]
NEVER: Place = (2**63, 0)
_DECIDING_FIELDS = ("uid", "labels", "taints", "unschedulable", "excluded")


@dataclass
class Placement:
    """`room` is the most that the log has said the node offers since the placement landed."""

    node: str
    at: Place
    seen: Place
    room: Amounts


@dataclass
class LoggedPod:
    application: str
    bound_to: str = ""
    bound_at: Place = NEVER
    placement: Placement | None = None
    finished: bool = False
    terminating: bool = False

    @property
    def node(self) -> str:
        return self.bound_to or (self.placement.node if self.placement else "")


@dataclass
class LoggedNode:
    fact: Json
    changed_at: Place

    @property
    def room(self) -> Amounts:
        room: Amounts = self.fact.get("allocatable", {})
        return room


@dataclass
class Era:
    """All that a new era empties."""

    id: str = ""
    # Each writer's term and count. The count is None once the term is given up.
    terms: dict[str, tuple[str, int | None]] = field(default_factory=dict)
    nodes: dict[str, LoggedNode] = field(default_factory=dict)
    pods: dict[str, LoggedPod] = field(default_factory=dict)
    applications: dict[str, Place] = field(default_factory=dict)
    applications_removed: dict[str, Place] = field(default_factory=dict)
    # By writer, each time that its open syncs changed. None means that it has started none.
    open_syncs: dict[str, list[tuple[Place, frozenset[str] | None]]] = field(default_factory=dict)
    # When each writer first completed the sync of each kind.
    first_synced: dict[tuple[str, str], Place] = field(default_factory=dict)
    # The binds that a shim has said could still land, by pod UID and node.
    doubts: dict[tuple[str, str], Place] = field(default_factory=dict)

    def unsynced(self, writer: str, at: Place = NEVER) -> frozenset[str] | None:
        changes = reversed(self.open_syncs.get(writer, ()))
        return next((kinds for since, kinds in changes if since <= at), None)

    def in_sync(self, writer: str) -> bool:
        return self.unsynced(writer) == frozenset()


class Ledger:
    """`requests` has what each pod ever made asks for, by UID, from the cluster's own objects."""

    def __init__(self, requests: Mapping[str, Amounts]) -> None:
        self.era = Era()
        self._requests = requests

    def take(self, entry: Entry) -> Json | None:
        """Account for a message. Return its record if that counts."""
        try:
            record: Json = orjson.loads(entry.data)
            counts = self._fence(entry.writer, record)
        except (orjson.JSONDecodeError, KeyError, TypeError):
            return None
        for index, event in enumerate(record["events"] if counts else ()):
            subject, _, verb = event["type"].partition(".")
            at = (entry.sequence, index)
            if choices := choices_in(event):
                self._place(choices, place_of(event["seen"]), at)
            elif subject in ("pod", "placement"):
                self._pod_event(verb, event, at)
            elif subject == "node":
                self._node_event(verb, event, at)
            elif subject == "application":
                self._application_event(verb, event, at)
            elif subject in ("term", "sync"):
                self._writer_event(verb, event, record, at)
            elif subject == "info":
                self._doubt_event(verb, event, at)
        return record if counts else None

    def usage(self) -> dict[str, dict[str, int]]:
        residents: dict[str, list[Amounts]] = {}
        for uid, pod in self.era.pods.items():
            if pod.node and not pod.finished:
                residents.setdefault(pod.node, []).append(self._requests[uid])
        return {node: total(asked) for node, asked in residents.items()}

    def _fence(self, writer: str, record: Json) -> bool:
        if writer == "era":
            self.era = Era(record["term"])
            return True
        if writer == "operator":
            return True
        term, count = self.era.terms.get(writer, ("", None))
        if record["count"] == 0:
            named = (record.get("era", ""), record.get("replaces", ""))
            counts = named == (self.era.id, term) and record["term"] != term
        else:
            counts = (record["term"], record["count"] - 1) == (term, count)
        if counts:
            self.era.terms[writer] = (record["term"], record["count"])
        return bool(counts)

    def _place(self, choices: list[tuple[str, str]], seen: Place, at: Place) -> None:
        era, usage = self.era, self.usage()
        for uid, name in choices:
            pod, node = era.pods.get(uid), era.nodes.get(name)
            if not pod or pod.node or pod.finished or pod.terminating:
                return
            if not node or node.changed_at > seen:
                return
            if exceeded(node.room, usage.get(name, {}), self._requests[uid]):
                return
            usage[name] = total([usage.get(name, {}), self._requests[uid]])
        for uid, name in choices:
            era.pods[uid].placement = Placement(name, at, seen, era.nodes[name].room)

    def _pod_event(self, verb: str, event: Json, at: Place) -> None:
        pods, fields = self.era.pods, event.get("pod", event)
        if verb == "observed":
            application = fields["application"]
            pods.setdefault(fields["uid"], LoggedPod(application)).application = application
        if (pod := pods.get(fields.get("uid"))) is None:
            return
        if verb in ("observed", "bound") and fields.get("node"):
            pod.bound_to, pod.bound_at = fields["node"], min(pod.bound_at, at)
        if verb in ("observed", "status_changed"):
            pod.finished = fields.get("phase") in ("Succeeded", "Failed")
            pod.terminating = fields.get("terminating", False)
        elif verb == "removed":
            del pods[fields["uid"]]
        elif verb == "revoked" and pod.placement and not pod.finished:
            pod.placement = (
                None if pod.placement.at == place_of(event["placement"]) else pod.placement
            )

    def _node_event(self, verb: str, event: Json, at: Place) -> None:
        nodes = self.era.nodes
        if verb == "removed":
            if event["name"] in nodes and nodes[event["name"]].fact["uid"] == event["uid"]:
                del nodes[event["name"]]
        elif verb == "observed":
            fact, name = event["node"], event["node"]["name"]
            old = nodes.get(name)
            same = old and all(old.fact.get(key) == fact.get(key) for key in _DECIDING_FIELDS)
            node = nodes[name] = LoggedNode(fact, old.changed_at if old and same else at)
            for pod in self.era.pods.values():
                if (placement := pod.placement) and placement.node == name:
                    placement.room = larger(placement.room, node.room)

    def _application_event(self, verb: str, event: Json, at: Place) -> None:
        if verb == "declared":
            self.era.applications.setdefault(event["application"]["id"], at)
        elif verb == "removed" and event["id"] in self.era.applications:
            del self.era.applications[event["id"]]
            self.era.applications_removed[event["id"]] = at

    def _writer_event(self, verb: str, event: Json, record: Json, at: Place) -> None:
        era, writer = self.era, record["writer"]
        if verb == "cursor":
            return
        kinds = era.unsynced(writer) or frozenset()
        after = None
        if verb == "started":
            after = kinds | {event["kind"]}
        elif verb == "completed":
            after = kinds - {event["kind"]}
            era.first_synced.setdefault((writer, event["kind"]), at)
        elif verb == "released":
            era.terms[writer] = (record["term"], None)
        era.open_syncs.setdefault(writer, []).append((at, after))

    def _doubt_event(self, verb: str, event: Json, at: Place) -> None:
        doubts = self.era.doubts
        if verb == "bind_in_doubt":
            doubts[event["uid"], event["node"]] = at
        elif verb == "bind_settled":
            self.era.doubts = {
                key: since for key, since in doubts.items() if key[0] != event["uid"]
            }


def choices_in(event: Json) -> list[tuple[str, str]]:
    """The pod UIDs and node names of a placement, or nothing for any other event."""
    if event["type"] == "pod.placed":
        return [(event["uid"], event["node"])]
    if event["type"] == "gang.placed":
        return [(member["uid"], member["node"]) for member in event["members"]]
    return []


def place_of(position: str) -> Place:
    sequence, _, index = position.partition(".")
    return int(sequence), int(index)


def larger(one: Amounts, other: Amounts) -> Amounts:
    return {name: max(one.get(name, 0), other.get(name, 0)) for name in {**one, **other}}
