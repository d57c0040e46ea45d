"""Compares the log with the live cluster, and looks for states that should not last."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping

from msgspec import Struct

from wakeline.events.base import CONTROLLER, Thing
from wakeline.events.facts.models import agent_of
from wakeline.events.facts.nodes import Amounts
from wakeline.events.facts.pods import Pod
from wakeline.events.facts.quantities import format_amount
from wakeline.events.facts.watched import WatchedObject
from wakeline.events.words import duration
from wakeline.projections.nodes import add_amounts
from wakeline.projections.state import State
from wakeline.services.common.kube.discovery import full_name
from wakeline.services.common.query.survey import OWN_KINDS, Found, Survey

_SUSPEND_FIELD = re.compile(r"spec\.(?:\w+\[(?P<group>[^]]+)\]\.)?suspend")
# To suspend one of these stops new runs or steps, and leaves those under way alone.
_SUSPENDS_ONLY_NEW_WORK = re.compile(r"Cron|^Scheduled|^Workflow$")
_LONGEST_OWNER_CHAIN = 8
# Each object by UID, with the fields that are compared.
Sides = dict[str, tuple[Thing, Mapping[str, object]]]


class Finding(Struct, frozen=True):
    """`check` is drift, overbooked, orphan, stuck_finalizer, half_suspended, replaced_owner or
    false_ready."""

    check: str
    thing: Thing
    message: str


class Audit:
    """`alive` has the terms whose heartbeats were heard."""

    def __init__(
        self, state: State, live: Survey, alive: Collection[str], now_ms: int, stuck_after_ms: int
    ) -> None:
        self._state = state
        self._live = live
        self._alive = alive
        self._now_ms = now_ms
        self._stuck_after_ms = stuck_after_ms
        self._pods_under: dict[str, list[Pod]] = defaultdict(list)
        for pod in live.pods.values():
            owner = pod.owner
            for _ in range(_LONGEST_OWNER_CHAIN):
                if owner:
                    self._pods_under[owner.uid].append(pod)
                    above = live.objects.get(owner.uid)
                    owner = above.fact.owner if above else None
        facts = (each.fact for each in live.objects.values())
        self._kinds_with_pods = {fact.resource for fact in facts if fact.uid in self._pods_under}

    def findings(self) -> list[Finding]:
        found = [*self._drift(), *self._overbooked(), *self._orphans(), *self._replaced_owners()]
        for each in self._live.objects.values():
            for check, message in (
                ("stuck_finalizer", self._stuck_finalizer(each)),
                ("half_suspended", self._half_suspended(each)),
                ("false_ready", self._false_ready(each)),
            ):
                if message:
                    found.append(Finding(check, each.fact.thing(), message))
        return sorted(found, key=lambda each: (each.check, str(each.thing), each.message))

    def _drift(self) -> Iterator[Finding]:
        logged, live = self._sides()
        for uid in logged.keys() | live.keys():
            thing = (logged.get(uid) or live[uid])[0]
            if uid not in live:
                yield Finding("drift", thing, "it is in the log, but not in the cluster")
            elif uid not in logged:
                yield Finding("drift", thing, "it is in the cluster, but not in the log")
            else:
                ours, theirs = logged[uid][1], live[uid][1]
                if differing := [name for name in ours if ours[name] != theirs[name]]:
                    message = f"the log and the cluster differ in its {', '.join(differing)}"
                    yield Finding("drift", thing, message)

    def _sides(self) -> tuple[Sides, Sides]:
        state, survey = self._state, self._live
        logged: Sides = {}
        live: Sides = {}
        for side, nodes, pods in (
            (logged, state.cluster.nodes_by_uid, (p.fact for p in state.cluster.pods.values())),
            (live, survey.nodes, survey.pods.values()),
        ):
            for node in nodes.values():
                names = ("allocatable", "labels", "taints", "unschedulable", "ready")
                side[node.uid] = node.thing(), {name: getattr(node, name) for name in names}
            for pod in pods:
                fields = {name: getattr(pod, name) for name in ("node", "phase", "terminating")}
                side[pod.uid] = pod.thing(), fields | {"requests": pod.spec.requests}
        tables = dict(state.watched.objects.items())
        own = (state.workers.sets, *state.models.tables.values())
        for resource, table in zip(OWN_KINDS, own, strict=True):
            if state.writers.has_synced(CONTROLLER, resource.plural):
                tables[full_name(resource)] = table
        for name in tables.keys() & survey.listed.keys():
            for fact in tables[name]:
                # Of an object whose fields were chosen, the log has no generation.
                whole = getattr(fact, "values", None) is None
                logged[fact.uid] = fact.thing(), {"generation": fact.generation} if whole else {}
        for each in survey.objects.values():
            if each.fact.resource in tables:
                live[each.fact.uid] = each.fact.thing(), {"generation": each.fact.generation}
        return logged, live

    def _overbooked(self) -> Iterator[Finding]:
        used: dict[str, Amounts] = defaultdict(dict)
        for pod in self._live.pods.values():
            if not pod.finished:
                add_amounts(used[pod.node], pod.spec.requests)
        offered = {name for node in self._live.nodes.values() for name in node.allocatable}
        for node in self._live.nodes.values():
            over = [
                f"{format_amount(name, amount)} {name} of its {format_amount(name, room)}"
                for name, amount in sorted(used[node.name].items())
                # One that no node offers is a scheduler extender's to count.
                if name in offered and amount > (room := node.allocatable.get(name, 0))
            ]
            if over:
                yield Finding("overbooked", node.thing(), f"its pods ask for {', '.join(over)}")

    def _orphans(self) -> Iterator[Finding]:
        holds = self._state.holds
        for hold in filter(holds.is_orphan, holds.listed()):
            pod = self._live.pods.get(hold.id)
            recent = self._now_ms - hold.since_ms <= self._stuck_after_ms
            # A drain leaves these on a node, and Kubernetes collects them a minute after it goes.
            if recent and pod and hold.missing[0].kind == "node" and _outlives_drain(pod):
                continue
            needs = " and ".join(map(str, hold.missing))
            yield Finding("orphan", hold.thing, f"a finished sync did not find its {needs}")

    def _replaced_owners(self) -> Iterator[Finding]:
        facts = [each.fact for each in self._live.objects.values()]
        names = {(fact.kind, fact.namespace, fact.name) for fact in facts}
        # The garbage collector has already found those that are being deleted.
        dependents: list[Pod | WatchedObject] = [
            *(pod for pod in self._live.pods.values() if not pod.terminating),
            *(fact for fact in facts if not fact.deleting and fact.uid not in self._live.pods),
        ]
        for each in dependents:
            owner = each.owner
            # Two API groups can each have a kind and an object of the same name.
            if owner is None or owner.uid in self._live.objects:
                continue
            if any((owner.kind, space, owner.name) in names for space in (each.namespace, "")):
                message = (
                    f"it belongs to an earlier {owner.kind} {owner.name}, with UID {owner.uid}"
                )
                yield Finding("replaced_owner", each.thing(), message)

    def _overdue(self, found: Found, what: str) -> str:
        waited_ms = self._now_ms - found.since_ms.get(what, self._now_ms)
        return duration(waited_ms) if waited_ms > self._stuck_after_ms else ""

    def _stuck_finalizer(self, found: Found) -> str:
        if found.fact.finalizers and (waited := self._overdue(found, "deletion")):
            return f"its deletion has waited {waited} for {', '.join(found.fact.finalizers)}"
        return ""

    def _half_suspended(self, found: Found) -> str:
        if waited := self._overdue(found, "Suspending"):
            return f"it has been suspending for {waited}"
        if "Suspending" in found.since_ms or _SUSPENDS_ONLY_NEW_WORK.search(found.fact.kind):
            return ""
        pods = self._pods_under.get(found.fact.uid, ())
        for path, value in found.fact.fields.items():
            if value is True and (field := _SUSPEND_FIELD.fullmatch(path)):
                # Operators name their label differently, but its value is the group's name.
                left = sorted(
                    pod.name
                    for pod in pods
                    if not pod.leaving and (not field["group"] or _in_group(pod, field["group"]))
                )
                if left:
                    return f"{path} is true, but nothing is deleting {', '.join(left[:5])}"
        return ""

    def _false_ready(self, found: Found) -> str:
        fact = found.fact
        if fact.kind == "Pod" or not (fact.holds("Ready") or fact.holds("Available")):
            return ""
        ready = sum(pod.ready for pod in self._pods_under.get(fact.uid, ()))
        if found.desired is not None:
            message = f"it says Ready, with {ready} ready pods for {found.desired} replicas"
            return message if ready < found.desired else ""
        if fact.resource.endswith(".wakeline.dev"):
            return self._unserved(fact)
        asked = any(
            v for k, v in fact.fields.items() if k.startswith("spec") and k.endswith(".replicas")
        )
        if fact.deleting or fact.fields.get("spec.suspend"):
            return ""
        # A kind that never owns pods is judged by other things, which are not known here.
        empty = asked and not ready and fact.resource in self._kinds_with_pods
        return "it says that it is ready, but none of its pods is" if empty else ""

    def _unserved(self, fact: WatchedObject) -> str:
        models = self._state.models
        table = models.tables.get(fact.kind.lower())
        declared = table.by_uid.get(fact.uid) if table else None
        if declared is None:
            return ""
        names = declared.uses() or (fact.name,)
        dead = [name for name in names if not self._serves(fact.namespace, name)]
        return f"it says Ready, but no live server has {', '.join(dead)} loaded" if dead else ""

    def _serves(self, namespace: str, name: str) -> bool:
        models, terms = self._state.models, self._state.writers.terms
        model = models.models.named(namespace, name)
        return any(
            slot.state == "loaded"
            and models.is_up(slot.server)
            and terms.id_of(agent_of(slot.server)) in self._alive
            for slot in (models.slots_of(model.uid) if model else ())
        )


def _outlives_drain(pod: Pod) -> bool:
    return pod.finished or pod.tied_to_node


def _in_group(pod: Pod, group: str) -> bool:
    return any("group" in key and value == group for key, value in pod.labels.items())
