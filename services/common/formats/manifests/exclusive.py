"""What JobSet's and LeaderWorkerSet's webhooks add to pods for an `exclusive-topology`."""

from wakeline.services.common.kube.interface import Json
from wakeline.services.common.kube.owners.parts import COMPLETION_INDEX, JOBSET, LWS

JOB_KEY, GROUP_KEY = f"{JOBSET}job-key", f"{LWS}group-key"
_REQUIRED = "requiredDuringSchedulingIgnoredDuringExecution"


def with_exclusive_domain(spec: Json, labels: dict[str, str], node_label: str) -> Json:
    """A group's first pod takes a domain that has no other group, and the rest follow it.

    On a cluster a Job's other pods are made later, with a node selector. Here all exist at once,
    so an affinity to the first stands for that.
    """
    key = GROUP_KEY if GROUP_KEY in labels else JOB_KEY
    term: Json = {"topologyKey": node_label}
    if key == JOB_KEY:
        term["namespaceSelector"] = {}
    first = {key: labels[key]} | ({COMPLETION_INDEX: "0"} if key == JOB_KEY else {})
    selectors: dict[str, Json] = {"podAffinity": {"matchLabels": first}}
    if first.items() <= labels.items():
        others = [
            {"key": key, "operator": "Exists"},
            {"key": key, "operator": "NotIn", "values": [labels[key]]},
        ]
        selectors["podAntiAffinity"] = {"matchExpressions": others}
    affinity = dict(spec.get("affinity") or {})
    for kind, selector in selectors.items():
        own = affinity.get(kind) or {}
        terms = [*(own.get(_REQUIRED) or ()), term | {"labelSelector": selector}]
        affinity[kind] = own | {_REQUIRED: terms}
    return spec | {"affinity": affinity}
