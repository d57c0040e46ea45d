"""The fixed codes of the fit rules, and the words that go with them."""

from wakeline.events.facts.pods import PodSpec
from wakeline.events.facts.waits import Wait
from wakeline.events.features import unchecked

# Why a pod waits.
NO_NODE_FITS = "NoNodeFits"
SCHEDULING_GATED = "SchedulingGated"
UNSUPPORTED = "UnsupportedConstraint"
AWAITING_UPGRADE = "AwaitingUpgrade"

# Why one node turns it down, in the order in which the rules are asked.
UNKNOWN_NODE = "UnknownNode"
CUT_DOWN = "NodeCutDown"
OUTSIDE_POOL = "OutsidePool"
CORDONED = "Cordoned"
TAINT = "UntoleratedTaint"
NODE_AFFINITY = "NodeAffinity"
NODE_FEATURES = "NodeDeclaredFeatures"
INSUFFICIENT = "Insufficient:"
HOST_PORT = "HostPortInUse"
VOLUME_AFFINITY = "VolumeNodeAffinity"
NO_VOLUME = "NoVolumeAvailable"
NO_STORAGE = "NoStorageCapacity"
CLAIM_IN_USE = "ClaimInUse"
ATTACH_LIMIT = "AttachLimit"
SPREAD_LABEL = "SpreadLabelMissing"
SPREAD_SKEW = "SpreadSkew"
POD_AFFINITY = "PodAffinity"
POD_ANTI_AFFINITY = "PodAntiAffinity"
RESIDENT_ANTI_AFFINITY = "ResidentAntiAffinity"
RESERVED = "Reserved"

# These stand even if other pods leave.
LASTING = frozenset(
    {OUTSIDE_POOL, CORDONED, TAINT, NODE_AFFINITY, NODE_FEATURES, SPREAD_LABEL, POD_AFFINITY}
    | {CUT_DOWN, VOLUME_AFFINITY, NO_VOLUME, NO_STORAGE}
)

# Close to kube-scheduler's words, which people search for and alert on.
_WORDS = {
    CUT_DOWN: "node(s) were too large for the log or could not be read",
    OUTSIDE_POOL: "node(s) were outside the scheduler's node pool",
    CORDONED: "node(s) were unschedulable",
    TAINT: "node(s) had untolerated taint(s)",
    NODE_AFFINITY: "node(s) didn't match Pod's node affinity/selector",
    NODE_FEATURES: "node(s) didn't match Pod's required features",
    INSUFFICIENT + "pods": "Too many pods",
    HOST_PORT: "node(s) didn't have free ports for the requested pod ports",
    VOLUME_AFFINITY: "node(s) didn't match PersistentVolume's node affinity",
    NO_VOLUME: "node(s) didn't find available persistent volumes to bind",
    NO_STORAGE: "node(s) did not have enough free storage",
    CLAIM_IN_USE: "node(s) could not share a ReadWriteOncePod claim with the pod that uses it",
    ATTACH_LIMIT: "node(s) exceed max volume count",
    SPREAD_LABEL: "node(s) didn't match pod topology spread constraints (missing required label)",
    SPREAD_SKEW: "node(s) didn't match pod topology spread constraints",
    POD_AFFINITY: "node(s) didn't match pod affinity rules",
    POD_ANTI_AFFINITY: "node(s) didn't match pod anti-affinity rules",
    RESIDENT_ANTI_AFFINITY: "node(s) didn't satisfy existing pods anti-affinity rules",
    RESERVED: "node(s) were reserved for a gang or a preemptor",
}


def no_node_fits(counts: dict[str, int]) -> Wait:
    """Each node is counted once, under the first rule that turned it down."""
    parts = [
        f"{count} {_WORDS.get(code) or code.replace(':', ' ', 1)}" for code, count in counts.items()
    ]
    causes = ", ".join(parts) or "the cluster has no nodes"
    message = f"0/{sum(counts.values())} nodes are available: {causes}"
    return Wait(NO_NODE_FITS, message, counts, unschedulable=True)


def barred(spec: PodSpec) -> Wait | None:
    """Why no node can take this pod, however many there are."""
    if spec.gates:
        return Wait(SCHEDULING_GATED, f"it has the scheduling gates {', '.join(spec.gates)}")
    if spec.unsupported and (listed := " and ".join(unchecked(spec))):
        return Wait(UNSUPPORTED, f"it has {listed}, which Wakeline cannot check")
    return None
