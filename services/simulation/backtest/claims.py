"""A period's resource claims. The forward run allocates them, but for those of others' pods."""

from wakeline.events.facts.devices import DeviceClaim
from wakeline.events.types.devices import DeviceClaimObserved, DeviceObjectRemoved
from wakeline.services.common.scheduling.forward.claims import unallocated
from wakeline.services.simulation.backtest.period import Period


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
