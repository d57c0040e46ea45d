"""What `simulate` prints."""

from collections import Counter
from typing import Any

from wakeline.events.words import counted, with_detail
from wakeline.services.cli.render.reports import state_report, usage_of
from wakeline.services.common.query.views import NodeView, PodView, view_state
from wakeline.services.common.runtime.terminal import print_table, say
from wakeline.services.simulation.what_if import Outcome


def outcome_report(outcome: Outcome) -> dict[str, Any]:
    return state_report(outcome.state) | {"evicted": _evicted(outcome)}


def print_outcome(outcome: Outcome) -> None:
    view = view_state(outcome.state)
    nodes = {node.name for node in view.nodes}
    rows, tally = [], Counter[str]()
    for pod in view.pods:
        result, detail = _result(pod, outcome, nodes)
        tally[result] += 1
        rows.append((pod.namespace, pod.name, pod.node or "-", with_detail(result, detail)))
    for gone in _evicted(outcome):
        tally["evicted"] += 1
        rows.append((gone["namespace"], gone["name"], "-", f"evicted from {gone['node']}"))
    if rows:
        print_table(("NAMESPACE", "POD", "NODE", "RESULT"), rows)
        say()
    if view.nodes:
        print_table(("NODE", "REQUESTED"), map(_node_row, view.nodes))
        say()
    totals = f"{counted(len(rows), 'pod')} on {counted(len(nodes), 'node')}"
    results = ", ".join(f"{count:,} {result}" for result, count in tally.most_common())
    say(with_detail(totals, results) + ".")


def _result(pod: PodView, outcome: Outcome, nodes: set[str]) -> tuple[str, str]:
    if pod.phase in ("Succeeded", "Failed"):
        return "finished", ""
    if pod.uid in outcome.had_node:
        return "already bound", "" if pod.node in nodes else "its node is not among the manifests"
    if pod.node:
        return "placed", ""
    if pod.terminating:
        return "terminating", ""
    if pod.wait:
        return "waiting", pod.wait.message
    if pod.placed_on:
        return "waiting", f"it has room on {pod.placed_on}, but its volumes are not ready"
    return "waiting", "its WorkerSet is not among the manifests"


def _node_row(node: NodeView) -> tuple[str, str]:
    room = node.allocatable
    shown = [name for name in room if name in ("cpu", "memory", "pods") or name in node.used]
    return node.name, usage_of(node, shown)


def _evicted(outcome: Outcome) -> list[dict[str, str]]:
    return [
        {key: pod["metadata"][key] for key in ("namespace", "name", "uid")}
        | {"node": pod["spec"]["nodeName"]}
        for pod in outcome.evicted
    ]
