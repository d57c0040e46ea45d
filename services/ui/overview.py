"""One state, cut down to what the front page draws. Its size does not grow with the pods."""

import zlib
from itertools import islice

from wakeline.events.facts.pods import Pod
from wakeline.events.words import with_aside
from wakeline.projections.history import queue_thing
from wakeline.projections.history_samples import reasons_of
from wakeline.projections.state import State
from wakeline.services.common.query.queue_report import QueueRow, queue_rows
from wakeline.services.common.query.status import blockers, is_recording, warnings
from wakeline.services.common.query.views import view_hold
from wakeline.services.common.scheduling.reasons import (
    APPLICATIONS,
    QUOTA_FULL,
    TOO_MANY_APPLICATIONS,
)

_MESSAGES_PER_CODE = 4
_EXAMPLES = 3
_MOST_HELD = 20
_USUAL_RESOURCES = ("cpu", "memory", "pods")


def overview_of(state: State, resource: str) -> dict[str, object]:
    """The nodes come as columns, with amounts of the one `resource`, or of CPU if none has it."""
    cluster = state.cluster
    nodes = [cluster.nodes[name].fact for name in sorted(cluster.nodes)]
    offered = {name for node in nodes for name, amount in node.allocatable.items() if amount}
    resources = [*_USUAL_RESOURCES, *sorted(offered.difference(_USUAL_RESOURCES))]
    resource = resource if resource in resources else resources[0]
    return {
        "resource": resource,
        "resources": resources,
        "recording": is_recording(state),
        "blockers": blockers(state),
        "warnings": warnings(state),
        "pods": len(cluster.pods),
        "nodes": {
            "names": [node.name for node in nodes],
            "used": [cluster.used_on(node.name).get(resource, 0) for node in nodes],
            "allocatable": [node.allocatable.get(resource, 0) for node in nodes],
            "not_ready": [index for index, node in enumerate(nodes) if not node.ready],
            "cordoned": [index for index, node in enumerate(nodes) if node.unschedulable],
        },
        "queues": _queues(state, resource),
        "waiting": _waiting(state),
        "held": [view_hold(state, hold) for hold in islice(state.holds.listed(), _MOST_HELD)],
        "held_count": len(state.gate.held),
    }


def waiting_pods(state: State, code: str, message_id: str, most: int) -> dict[str, object]:
    """The oldest that wait with a code, and with one message if its id is given."""
    messages = _by_reason(state).get(code, {})
    chosen = {text: pods for text, pods in messages.items() if message_id in ("", _id_of(text))}
    oldest = sorted((pod for pods in chosen.values() for pod in pods), key=_age)
    uids = {pod.uid for pod in oldest[:most]}
    groups = [
        _message(state, text, pods, shown)
        for text, pods in chosen.items()
        if (shown := [pod for pod in pods if pod.uid in uids])
    ]
    return {"messages": groups, "count": len(oldest)}


def _waiting(state: State) -> list[dict[str, object]]:
    reasons = _by_reason(state)
    counts = {code: sum(map(len, messages.values())) for code, messages in reasons.items()}
    return [
        {
            "code": code,
            "count": counts[code],
            "messages": [
                _message(state, text, pods, pods[:_EXAMPLES])
                for text, pods in islice(reasons[code].items(), _MESSAGES_PER_CODE)
            ],
        }
        for code in sorted(reasons, key=lambda code: (-counts[code], code))
    ]


def _by_reason(state: State) -> dict[str, dict[str, list[Pod]]]:
    """By code and then by message, with the commonest message and the oldest pod first."""
    found: dict[str, dict[str, list[Pod]]] = {}
    for pod, code, text in sorted(reasons_of(state), key=lambda each: _age(each[0].fact)):
        found.setdefault(code, {}).setdefault(text, []).append(pod.fact)
    return {
        code: dict(sorted(messages.items(), key=lambda each: -len(each[1])))
        for code, messages in found.items()
    }


def _message(state: State, text: str, pods: list[Pod], shown: list[Pod]) -> dict[str, object]:
    wait = state.cluster.pods[pods[0].uid].wait
    queue = wait.details.get("queue") if wait else None
    return {
        "id": _id_of(text),
        "text": text,
        "things": [queue_thing(queue)] if queue else [],
        "count": len(pods),
        "pods": [pod.thing() for pod in shown],
    }


def _id_of(message: str) -> str:
    """A message can be too long for an address."""
    return f"{zlib.crc32(message.encode()):08x}"


def _age(pod: Pod) -> tuple[int, str]:
    return pod.created_ms, pod.name


def _queues(state: State, resource: str) -> list[dict[str, object]]:
    """A queue is also full if work waits because what is left of a limit is too little."""
    rows = queue_rows(state)
    full = {path: _limits_reached(row) for path, row in rows.items()}
    for pod in state.cluster.pending.values():
        if pod.wait and pod.wait.code in (QUOTA_FULL, TOO_MANY_APPLICATIONS):
            said = pod.wait.details
            whose = "a user" if "user" in said else "a group" if "group" in said else ""
            limit = with_aside(said.get("resource", ""), whose and f"for {whose}")
            full.setdefault(said.get("queue", ""), set()).add(limit)
    return [
        {
            "path": path,
            "used": row.used.get(resource, 0),
            "max": row.queue.settings.max.get(resource),
            "full": sorted(full[path]),
            "waiting": row.pods["waiting"],
        }
        for path, row in sorted(rows.items(), key=lambda each: each[0].split("."))
        if row.source != "missing" or row.used
    ]


def _limits_reached(row: QueueRow) -> set[str]:
    """A limit of nothing, of which nothing is used, only says what the queue is not for."""
    settings = row.queue.settings
    reached = {name for name, most in settings.max.items() if row.used.get(name, 0) >= max(most, 1)}
    if 0 < settings.max_applications <= len(row.applications):
        reached.add(APPLICATIONS)
    return reached
