"""Every object in a state as plain data, whatever its kind, for showing one and for comparing."""

from collections.abc import Iterator
from typing import Any

import msgspec

from wakeline.events.base import Thing
from wakeline.events.facts.models import server_thing
from wakeline.projections.history import group_thing, queue_thing
from wakeline.projections.pods import PodState
from wakeline.projections.state import State
from wakeline.projections.table import Table
from wakeline.services.common.query.model_report import model_report
from wakeline.services.common.query.names import same_name
from wakeline.services.common.query.queue_report import queue_report
from wakeline.services.common.query.views import view_node, view_pod
from wakeline.services.common.query.worker_report import worker_report

Fields = dict[str, Any]


def object_in(state: State, thing: Thing) -> Fields | None:
    """The fields of the object with this name, and with this UID if it has one."""
    if thing.kind == "pod":
        pods = (pod for pod in state.cluster.pods.values() if pod.fact.name == thing.name)
        found: Iterator[tuple[Thing, Fields]] = (
            (pod.fact.thing(), pod_fields(state, pod)) for pod in pods
        )
    else:
        found = other_objects(state)
    for each, fields in found:
        if same_name(each, thing) and thing.uid in ("", each.uid):
            return fields
    return None


def pod_fields(state: State, pod: PodState) -> Fields:
    fact = pod.fact
    more = {"labels": fact.labels, "owner": fact.owner, "reason": fact.reason, "spec": fact.spec}
    fields = _plain(view_pod(pod)) | _plain(more)
    if health := state.health.pods.get(fact.uid):
        fields["containers"] = {each.name: str(each) for each in health.containers}
        fields["unready"] = str(health.unready or "")
    fields["held"] = fact.uid in state.gate.held
    for repeated in ("requests", "scheduler"):
        fields["spec"].pop(repeated, None)
    return fields


def other_objects(state: State) -> Iterator[tuple[Thing, Fields]]:
    """All but pods, which are too many to go through this way."""
    for node in state.cluster.nodes.values():
        health = state.health.nodes.get(node.fact.uid)
        more = {"taints": node.fact.taints, "conditions": health.conditions if health else ()}
        yield node.fact.thing(), _plain(view_node(state, node)) | _plain(more)
    for id, application in state.applications.declared.items():
        pods = len(state.cluster.members.get(id, ()))
        yield application.thing(), _plain(application) | {"pods": pods}
    for record in state.gangs.by_id.values():
        kept = {"phase": record.phase, "rooms": record.rooms, "queue": record.queue}
        yield record.gang, _plain(kept)
    # One object may be in several tables, as a Deployment is that is also watched.
    merged: dict[Thing, Fields] = {}
    for table in _tables(state):
        for fact in table:
            merged.setdefault(fact.thing(), {}).update(_plain(fact))
    for facts in (state.health.workloads.values(), state.health.budgets.values()):
        for fact in facts:
            # With its zeros, so that a count falls to 0 and not to nothing.
            merged.setdefault(fact.thing(), {}).update(_plain(msgspec.structs.asdict(fact)))
    for thing, fields in _reported(state):
        merged.setdefault(thing, {}).update(fields)
    yield from merged.items()


def _reported(state: State) -> Iterator[tuple[Thing, Fields]]:
    for queue in queue_report(state)["queues"]:
        yield queue_thing(queue["name"]), queue
    for each in worker_report(state):
        yield Thing("workerset", each["namespace"], each["name"], each["uid"]), each
        for group in each["groups"]:
            yield group_thing(each["namespace"], each["name"], group["name"], each["uid"]), group
    for kinds, rows in model_report(state).items():
        for row in rows:
            if kinds == "servers":
                yield server_thing(row["name"]), row
            else:
                yield Thing(kinds.removesuffix("s"), row["namespace"], row["name"], row["uid"]), row


def _tables(state: State) -> list[Table[Any]]:
    """Those of every projection, so that a new kind is shown and compared with no change here."""
    found = {}
    for projection in state.projections.values():
        for name, value in vars(projection).items():
            nested = isinstance(value, dict) and isinstance(next(iter(value.values()), None), Table)
            for table in value.values() if nested else [value]:
                if isinstance(table, Table) and not name.startswith("_"):
                    found[id(table)] = table
    return list(found.values())


def _plain(value: object) -> Fields:
    fields: Fields = msgspec.to_builtins(value)
    return fields
