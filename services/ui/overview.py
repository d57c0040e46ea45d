"""One state, cut down to what the front page draws. Its size grows with the nodes alone."""

from contextlib import closing
from itertools import islice

from wakeline.projections.history_samples import Sampler
from wakeline.projections.state import State
from wakeline.services.common.query.status import blockers, is_recording, waiting_by_reason
from wakeline.services.common.query.views import view_hold

_MOST_HELD = 20
_USUAL_RESOURCES = ("cpu", "memory", "pods")


def overview_of(state: State, resource: str) -> dict[str, object]:
    """The nodes come as columns, with amounts of the one `resource`, or of CPU if none has it."""
    cluster = state.cluster
    with closing(Sampler()) as sampler:
        sample = sampler.take(state, 0)
    nodes = [cluster.nodes[name].fact for name in sorted(cluster.nodes)]
    offered = {name for node in nodes for name, amount in node.allocatable.items() if amount}
    resources = [*_USUAL_RESOURCES, *sorted(offered.difference(_USUAL_RESOURCES))]
    resource = resource if resource in resources else resources[0]
    configured = state.queues.tree.configured
    return {
        "resource": resource,
        "resources": resources,
        "recording": is_recording(state),
        "blockers": blockers(state),
        "pods": len(cluster.pods),
        "nodes": {
            "names": [node.name for node in nodes],
            "used": [cluster.used_on(node.name).get(resource, 0) for node in nodes],
            "allocatable": [node.allocatable.get(resource, 0) for node in nodes],
            "not_ready": [index for index, node in enumerate(nodes) if not node.ready],
            "cordoned": [index for index, node in enumerate(nodes) if node.unschedulable],
        },
        "queues": [
            {
                "path": path,
                "used": sample.queues.get(path, {}).get(resource, 0),
                "max": configured[path].settings.max.get(resource) if path in configured else None,
            }
            for path in sorted({*configured, *sample.queues}, key=lambda path: path.split("."))
        ],
        "waiting": waiting_by_reason(state),
        "held": [view_hold(state, hold) for hold in islice(state.holds.listed(), _MOST_HELD)],
        "held_count": len(state.gate.held),
    }
