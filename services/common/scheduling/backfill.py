"""When held room is due, and which work may use it until then."""

from collections.abc import Iterable

from wakeline.events.facts.gangs import Room
from wakeline.events.facts.nodes import Amounts
from wakeline.projections.nodes import add_amounts, lacking, subtract_amounts
from wakeline.projections.pods import PodState
from wakeline.projections.state import State
from wakeline.services.common.scheduling.preemption.victim_index import will_end

# No work ends by then, so none is backfilled.
NEVER = -1


def by_node(rooms: Iterable[Room]) -> dict[str, Amounts]:
    found: dict[str, Amounts] = {}
    for room in rooms:
        asked = {name: amount * room.count for name, amount in room.requests.items()}
        add_amounts(found.setdefault(room.node, {}), asked)
    return found


def due_ms(state: State, rooms: Iterable[Room], *, surely: bool = False) -> int:
    """The room cannot all be free before then, even if pods of unknown length end at once.

    It is NEVER if pods that do not end have come to stand in it. With `surely`, pods of
    unknown length are such pods.
    """
    latest_ms = 0
    for name, asked in by_node(rooms).items():
        node, usage = state.cluster.nodes.get(name), state.cluster.usage.get(name)
        if node and usage:
            used = dict(usage.used)
            ending = (pod.fact for pod in usage.pods.values() if will_end(pod.fact))
            ending = (pod for pod in ending if not surely or state.run_times.ends_ms(pod))
            for ends_ms, _, pod in sorted(
                (state.run_times.ends_ms(p) or 0, p.uid, p) for p in ending
            ):
                if not lacking(node.fact.allocatable, used, asked):
                    break
                subtract_amounts(used, pod.spec.requests)
                latest_ms = max(latest_ms, ends_ms)
            if lacking(node.fact.allocatable, used, asked):
                return NEVER
    return latest_ms


def backfilled_pods(state: State) -> Iterable[tuple[PodState, int]]:
    """Each that still runs, with the time by which it must have ended."""
    for uid in state.run_times.backfilled:
        pod = state.cluster.pods[uid]
        if pod.takes_room and not pod.fact.terminating:
            yield pod, state.run_times.ends_ms(pod.fact) or 0
