"""The whole state, as JSON and as tables."""

from collections.abc import Iterable
from typing import Any

from msgspec.structs import asdict, replace

from wakeline.events.facts.quantities import format_amount
from wakeline.projections.state import State
from wakeline.services.cli.render.sections import print_sections, sections_of
from wakeline.services.common.query.views import HeldView, NodeView, PodView, StateView, view_state
from wakeline.services.common.runtime.terminal import print_section, say


def state_report(state: State, namespace: str | None = None) -> dict[str, Any]:
    view = asdict(_view(state, namespace))
    # A state alone does not know its log.
    del view["resume_after"]
    return view | sections_of(state, namespace)


def print_state(state: State, namespace: str | None = None) -> None:
    view = _view(state, namespace)
    say(f"Position {view.position} at {view.time}, digest {view.digest}")
    print_section(("NODE", "STATUS", "USED"), map(_node_row, view.nodes))
    print_section(("NAMESPACE", "POD", "NODE", "STATUS"), map(_pod_row, view.pods))
    print_sections(sections_of(state, namespace))
    print_held(view.held)


def _view(state: State, namespace: str | None) -> StateView:
    view = view_state(state)
    if namespace is None:
        return view
    return replace(
        view,
        pods=[each for each in view.pods if each.namespace == namespace],
        applications=[each for each in view.applications if each.namespace == namespace],
        held=[each for each in view.held if each.namespace == namespace],
        objects=[each for each in view.objects if each.namespace == namespace],
    )


def print_held(held: list[HeldView]) -> None:
    print_section(("HELD", "NAMESPACE", "NAME", "SINCE", "WAITS FOR"), map(_held_row, held))


def _node_row(node: NodeView) -> tuple[str, ...]:
    status = "Ready" if node.ready else "NotReady"
    if node.unschedulable:
        status += ",Cordoned"
    return node.name, status, usage_of(node, node.used) or "-"


def usage_of(node: NodeView, resources: Iterable[str]) -> str:
    def share(name: str) -> str:
        used, offered = node.used.get(name, 0), node.allocatable.get(name, 0)
        return f"{name} {format_amount(name, used)}/{format_amount(name, offered)}"

    return ", ".join(map(share, resources))


def _pod_row(pod: PodView) -> tuple[str, ...]:
    if pod.terminating:
        status = "Terminating"
    elif pod.wait:
        status = f"Waiting: {pod.wait.message}"
    else:
        status = "Placed" if pod.placed_on and not pod.node else pod.phase
    return pod.namespace, pod.name, pod.placed_on or "-", status


def _held_row(held: HeldView) -> tuple[str, ...]:
    needs = ", ".join(map(str, held.missing))
    orphan = " (an orphan)" if held.orphan else ""
    return held.kind, held.namespace, held.name, held.since, needs + orphan
