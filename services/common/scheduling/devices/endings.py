"""When the devices that waiting work holds on a node will have come free, by the fold alone."""

import math
from collections.abc import Sequence

from wakeline.events.facts.devices import ClaimSpec, DeviceId
from wakeline.events.facts.pods import Pod
from wakeline.projections.state import State
from wakeline.services.common.scheduling.devices.stock import Stock
from wakeline.services.common.scheduling.preemption.victim_index import will_end


def devices_due_ms(state: State, stock: Stock, pods: Sequence[tuple[Pod, str]]) -> int:
    """Not before then, even if pods of unknown length end at once. It is 0 if none can tell."""
    latest_ms = 0
    for node, claims in _claims_by_node(state, pods).items():
        if (row := stock.grid.rows.get(node)) is None:
            continue
        ends_ms = [_free_ms(state, stock.inventory.ids[e]) for e in stock.reach.devices_on(row)]
        for by_ms in (latest_ms, *sorted({ms for ms in ends_ms if latest_ms < ms < math.inf})):
            if stock.fit_with(tuple(claims), row, [ms <= by_ms for ms in ends_ms]):
                latest_ms = int(by_ms)
                break
        else:
            return 0
    return latest_ms


def _claims_by_node(state: State, pods: Sequence[tuple[Pod, str]]) -> dict[str, list[ClaimSpec]]:
    found: dict[str, list[ClaimSpec]] = {}
    counted: set[str] = set()
    for pod, node in pods:
        if needs := pod.spec.devices:
            found.setdefault(node, []).extend(needs.own)
            for claim in (state.devices.claims.named(pod.namespace, n) for n in needs.shared):
                if claim and claim.uid not in counted and not state.devices.allocation_of(claim):
                    counted.add(claim.uid)
                    found[node].append(claim.spec)
    return found


def _free_ms(state: State, id: DeviceId) -> float:
    devices, latest_ms = state.devices, 0
    for uid in devices.holders.get(id, ()):
        consumers = devices.consumers_of(devices.claims.by_uid[uid])
        if not consumers:
            return math.inf
        for pod in filter(None, map(state.cluster.pods.get, consumers)):
            if pod.takes_room:
                if not will_end(pod.fact):
                    return math.inf
                latest_ms = max(latest_ms, state.run_times.ends_ms(pod.fact) or 0)
    return latest_ms
