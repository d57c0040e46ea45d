"""The queues as `status` and `replay` show them: limits, usage, and the faults of the file."""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any

from wakeline.events.facts.nodes import Amounts
from wakeline.events.facts.pods import Pod
from wakeline.events.facts.quantities import format_amount
from wakeline.events.facts.queues import Limit, Queue
from wakeline.events.position import format_position
from wakeline.projections.membership import counted_application
from wakeline.projections.nodes import add_amounts
from wakeline.projections.queue_tree import NOBODY
from wakeline.projections.state import State


@dataclass
class QueueRow:
    """`source` is file, default, rule, or missing for a queue that pods ask for in vain."""

    queue: Queue
    source: str
    used: Amounts = field(default_factory=dict)
    users: dict[str, Amounts] = field(default_factory=dict)
    applications: set[str] = field(default_factory=set)
    pods: Counter[str] = field(default_factory=Counter)


def queue_report(state: State) -> dict[str, Any]:
    """Amounts are quantities as kubectl shows them. A parent's figures include its children's."""
    queues = state.queues
    file, fault = queues.file, queues.fault
    refusal = fault and {
        "version": fault.version,
        "line": fault.line,
        "cause": fault.cause,
        "position": format_position(queues.fault_at),
    }
    rows = queue_rows(state)
    return {
        "version": file.version if file else None,
        "position": format_position(queues.file_at) if file else None,
        "warnings": list(file.warnings) if file else [],
        "refusal": refusal,
        "queues": [_shown(rows[path]) for path in sorted(rows, key=lambda path: path.split("."))],
    }


def queue_rows(state: State) -> dict[str, QueueRow]:
    source = "file" if state.queues.file else "default"
    rows = {path: QueueRow(queue, source) for path, queue in state.queues.tree.configured.items()}
    # Pods of one template in one application count alike, so each such set is summed once.
    alike: dict[tuple[int, str, str, bool], list[Pod]] = {}
    for uid, pod in state.cluster.pods.items():
        fact, running = pod.fact, pod.takes_room
        if fact.spec.managed and (running or uid in state.cluster.pending):
            key = (id(fact.spec), fact.application, fact.namespace, running)
            alike.setdefault(key, []).append(fact)
    for (*_, running), pods in alike.items():
        fact = pods[0]
        account = state.queues.account_of(fact)
        requests = {name: amount * len(pods) for name, amount in fact.spec.charged.items()}
        for queue in account.queues:
            row = rows.get(queue.path) or rows.setdefault(queue.path, QueueRow(queue, "missing"))
            if row.source == "missing" and not account.refusal:
                row.queue, row.source = queue, "rule"
            row.pods["running" if running else "waiting"] += len(pods)
            if running:
                user = fact.spec.membership.user or NOBODY
                add_amounts(row.used, requests)
                add_amounts(row.users.setdefault(user, {}), requests)
                row.applications.add(counted_application(fact))
    return rows


def _shown(row: QueueRow) -> dict[str, Any]:
    settings = row.queue.settings
    return {
        "name": row.queue.path,
        "source": row.source,
        "leaf": row.queue.leaf,
        "guaranteed": quantities(settings.guaranteed),
        "max": quantities(settings.max),
        "max_applications": settings.max_applications or None,
        "limits": [_limit(limit) for limit in row.queue.limits],
        "used": quantities(row.used),
        "over_max": [name for name, most in settings.max.items() if row.used.get(name, 0) > most],
        "used_by_user": {user: quantities(row.users[user]) for user in sorted(row.users)},
        "running_applications": len(row.applications),
        "running_pods": row.pods["running"],
        "waiting_pods": row.pods["waiting"],
    }


def _limit(limit: Limit) -> dict[str, Any]:
    return {
        "users": list(limit.names.users),
        "groups": list(limit.names.groups),
        "max": quantities(limit.max),
        "max_applications": limit.max_applications or None,
    }


def quantities(amounts: Amounts) -> dict[str, str]:
    return {name: format_amount(name, amounts[name]) for name in sorted(amounts)}
