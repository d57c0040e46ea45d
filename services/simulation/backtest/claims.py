"""A period's resource claims. The forward run allocates them, but for those of others' pods."""

from itertools import groupby
from operator import itemgetter

from wakeline.events.base import Event
from wakeline.events.facts.devices import DeviceClaim
from wakeline.events.facts.nodes import Amounts, Node
from wakeline.events.types.cluster import NodeObserved, NodeRemoved
from wakeline.events.types.devices import (
    DeviceClaimObserved,
    DeviceClassObserved,
    DeviceObjectRemoved,
    DeviceSliceObserved,
    DeviceTaintRuleObserved,
)
from wakeline.projections.state import State
from wakeline.services.common.scheduling.devices.census import Census
from wakeline.services.common.scheduling.forward.claims import unallocated
from wakeline.services.simulation.backtest.figures import NodeChange
from wakeline.services.simulation.backtest.period import Period

_OFFERS = (DeviceClassObserved, DeviceSliceObserved, DeviceTaintRuleObserved, DeviceObjectRemoved)


def release_claims(period: Period) -> None:
    """Of each other claim, keep only that it was made."""
    foreign = {(t.pod.namespace, use.name) for t in period.others for use in t.pod.device_claims}
    made = set(period.state.devices.claims.by_uid)
    logged, period.changes = period.changes, []
    for time_ms, event in logged:
        thing = (
            event.about()[0]
            if isinstance(event, DeviceClaimObserved | DeviceObjectRemoved)
            else None
        )
        if not thing or thing.kind != DeviceClaim.kind or (thing.namespace, thing.name) in foreign:
            period.changes.append((time_ms, event))
        elif isinstance(event, DeviceClaimObserved) and thing.uid not in made:
            made.add(thing.uid)
            # A pod's own claim must be there even if the pod now comes sooner.
            made_ms = period.origin_ms if event.claim.owner_uid else time_ms
            period.changes.append((made_ms, DeviceClaimObserved(unallocated(event.claim))))


def device_offers(period: Period) -> list[NodeChange]:
    """Before it is played: the devices by class over time, as a nameless node that offers them."""
    devices = period.state.devices
    changes = [each for each in period.changes if isinstance(each[1], _OFFERS)]
    if not (devices.slices or changes):
        return []
    at_start: list[Event] = [
        *map(DeviceClassObserved, devices.classes),
        *map(DeviceSliceObserved, devices.slices),
        *map(DeviceTaintRuleObserved, devices.taint_rules),
    ]
    changes += (e for e in period.changes if isinstance(e[1], NodeObserved | NodeRemoved))
    state, nodes = State(), set(period.state.cluster.nodes)
    census, found, seen = Census(state.devices), list[NodeChange](), None
    ordered = [(period.origin_ms, each) for each in at_start] + sorted(changes, key=itemgetter(0))
    for time_ms, events in groupby(ordered, itemgetter(0)):
        comings = 0
        for _, event in events:
            if isinstance(event, NodeObserved | NodeRemoved):
                count = len(nodes)
                (nodes.add if isinstance(event, NodeObserved) else nodes.discard)(
                    event.about()[0].name
                )
                comings += count != len(nodes)
            else:
                state.apply([event], time_ms)
        if comings or seen != state.devices.offers_revision:
            offered: Amounts = census.total(nodes)[0]
            seen = state.devices.offers_revision
            found.append((time_ms, "", Node("", "", allocatable=offered)))
    return found
