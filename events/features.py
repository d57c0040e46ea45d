"""What this release can do that the first could not, and the rule for a mix of releases.

Each term's claim lists its release's features. A pod that needs one has the feature's name in its
`unsupported`, so a scheduler that has never heard of it makes the pod wait. One that knows it
places the pod only while the shim's term and its own both list it.
"""

from msgspec.structs import replace

from wakeline.events.base import SCHEDULER, SHIM
from wakeline.events.facts.pods import Pod, PodSpec
from wakeline.events.terms import Terms

# An older scheduler says "it has NAME, which Wakeline cannot check", so a name must fit there.
NODE_FEATURES = "required-node-features"
REQUIRED_TOPOLOGY = "required-topology"
# The required label is a level of a Topology object, below another.
NESTED_TOPOLOGY = "nested-topology"
DEVICE_CLAIMS = "device-claims"
# The shim settles each bind that the log has in doubt, and the scheduler leaves its room free.
BINDS_IN_DOUBT = "binds-in-doubt"
# The scheduler obeys holds and bumps. The commands refuse to give one that it would pass over.
JOB_ORDERS = "job-orders"

FEATURES: tuple[str, ...] = (
    JOB_ORDERS,
    NODE_FEATURES,
    BINDS_IN_DOUBT,
    REQUIRED_TOPOLOGY,
    DEVICE_CLAIMS,
    NESTED_TOPOLOGY,
)


def unchecked(spec: PodSpec) -> list[str]:
    """The hard constraints that this release cannot check, whoever holds the terms."""
    return [each for each in spec.unsupported if each not in FEATURES]


def missing_features(terms: Terms, needed: tuple[str, ...] = FEATURES) -> list[tuple[str, str]]:
    """Each of the needed features that a term does not list, with that term's writer."""
    return [
        (feature, writer)
        for feature in needed
        if feature in FEATURES
        for writer in (SHIM, SCHEDULER)
        if (term := terms.current.get(writer)) and feature not in term.features
    ]


def keeping_features(before: Pod, after: Pod) -> Pod:
    """An older shim logs a pod without the constraints that it cannot see. They still hold."""
    listed = after.spec.unsupported
    lost = [each for each in before.spec.unsupported if each in FEATURES and each not in listed]
    if not lost:
        return after
    return replace(after, spec=replace(after.spec, unsupported=(*listed, *lost)))
