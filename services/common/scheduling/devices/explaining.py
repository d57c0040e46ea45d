"""Words for why nodes cannot give a pod its devices."""

from collections.abc import Iterator, Sequence

import numpy as np

from wakeline.events.facts.devices import ALL_DEVICES, Alternative, DeviceId
from wakeline.events.words import counted, listed
from wakeline.projections.state import State
from wakeline.services.common.scheduling.devices.holdings import Need
from wakeline.services.common.scheduling.devices.stock import Stock

_NODES_LOOKED_AT = 64
_LONGEST_SELECTOR = 300


def quoted(expression: str) -> str:
    text = " ".join(expression.split())
    return f"`{text[:_LONGEST_SELECTOR]}{'...' if len(text) > _LONGEST_SELECTOR else ''}`"


def why_no_match(stock: Stock, needs: Sequence[Need], rows: Sequence[int]) -> str:
    """The first selector after which none of these nodes has enough devices left."""
    for need in needs:
        for alternatives in need.spec.wanted:
            found = [_shortage(stock, way, rows) for way in alternatives]
            if all(found):
                return "; ".join(found)
    names = [match.attribute for need in needs for match in need.spec.matches]
    if names:
        return f"too few of the matching devices have the same {listed(names)}"
    return "the matching devices are too few for all of its requests together"


def why_unusable(stock: Stock, needs: Sequence[Need], rows: Sequence[int]) -> str:
    inventory = stock.inventory
    for device in _matching(stock, needs, rows):
        if not inventory.usable[device]:
            fault = inventory.fault_of(device)
            return f"Wakeline does not give out {'/'.join(inventory.ids[device])}, since {fault}"
    return "it asks for all devices, and a pool is incomplete"


def who_holds(state: State, stock: Stock, needs: Sequence[Need], rows: Sequence[int]) -> str:
    ids = (stock.inventory.ids[device] for device in _matching(stock, needs, rows))
    by_holder: dict[str, list[str]] = {}
    for id in ids:
        if who := _holder(state, id):
            by_holder.setdefault(who, []).append("/".join(id))
    held = (
        f"{listed(its, 1)} {'are' if len(its) > 1 else 'is'} held by {who}"
        for who, its in by_holder.items()
    )
    return listed(list(held))


def _shortage(stock: Stock, way: Alternative, rows: Sequence[int]) -> str:
    selectors = stock.selectors_of(way) or ()
    wanted = 1 if way.count == ALL_DEVICES else way.count
    for end in range(len(selectors) + 1):
        passing = stock.inventory.select(selectors[:end]).passing
        most = int(np.max(stock.reach.counts(passing)[list(rows)], initial=0))
        if most >= wanted:
            continue
        asks = f"request {way.name} needs {counted(wanted, 'device')}, and"
        if not end:
            return f"{asks} no node has more than {most}" if most else f"{asks} none is offered"
        of_class = end <= len(selectors) - len(way.selectors)
        whose = f" of class {way.device_class}" if of_class else ""
        passes = f"at most {most} on a node" if most else "none"
        return f"{asks} the selector {quoted(selectors[end - 1])}{whose} matches {passes}"
    return ""


def _matching(stock: Stock, needs: Sequence[Need], rows: Sequence[int]) -> Iterator[int]:
    ways = [way for need in needs for each in need.spec.wanted for way in each]
    devices = (each for row in rows[:_NODES_LOOKED_AT] for each in stock.reach.devices_on(row))
    for device in dict.fromkeys(devices):
        if any(stock.selection(way).passing[device] for way in ways):
            yield device


def _holder(state: State, id: DeviceId) -> str:
    devices, pods = state.devices, state.cluster.pods
    for claim in (devices.claims.by_uid[uid] for uid in sorted(devices.holders.get(id, ()))):
        users = sorted(str(pods[u].fact.thing()) for u in devices.consumers_of(claim) if u in pods)
        return users[0] if users else str(claim.thing())
    return ""
