"""What Kubernetes' Warning events say of a thing."""

from collections.abc import Sequence

from wakeline.events.facts.health import KubeWarning
from wakeline.events.types.cluster import PodObserved
from wakeline.events.types.health import WarningObserved
from wakeline.services.common.query.names import same_name
from wakeline.services.common.query.why.case import Case
from wakeline.services.common.runtime.moments import timestamp

_MOST_TOLD = 3


def warnings_in(case: Case) -> list[KubeWarning]:
    """Oldest first, each as last logged. Unlike the state, this has those that have expired."""
    born_ms = max((event.pod.created_ms for _, event in case.events(PodObserved)), default=0)
    said = {event.warning.uid: event.warning for _, event in case.events(WarningObserved)}
    own = [
        each
        for each in said.values()
        if same_name(each.subject, case.thing) and (each.subject.uid or each.last_ms >= born_ms)
    ]
    return sorted(own, key=lambda each: each.last_ms)


def tell_warnings(case: Case, warnings: Sequence[KubeWarning]) -> None:
    for each in warnings[-_MOST_TOLD:]:
        last = f", last at {timestamp(each.last_ms)}" if each.last_ms else ""
        case.find(f"Kubernetes warned of {each.subject}{last}: {each}")
