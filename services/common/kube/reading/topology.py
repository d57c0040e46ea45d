"""Reads which pods must, or would rather, share a rack or another domain of nodes."""

import re
from collections.abc import Mapping

from msgspec.structs import replace

from wakeline.events.facts.membership import BY_WORKER_SET
from wakeline.events.facts.pods import Pod, Topology
from wakeline.events.features import REQUIRED_TOPOLOGY
from wakeline.projections.membership import gang_id_of
from wakeline.projections.worker_survey import replica_of_hosts

Texts = Mapping[str, str]

_KUEUE = "kueue.x-k8s.io/"
_REQUIRED = (
    "wakeline.dev/required-topology",
    f"{_KUEUE}podset-required-topology",
    "kai.scheduler/topology-required-placement",
)
_PREFERRED = (
    "wakeline.dev/preferred-topology",
    f"{_KUEUE}podset-preferred-topology",
    "kai.scheduler/topology-preferred-placement",
)
# The labels by which operators name what Kueue makes a pod set of.
_POD_SETS = (
    f"{_KUEUE}podset",
    "jobset.sigs.k8s.io/replicatedjob-name",
    "training.kubeflow.org/replica-type",
    "ray.io/group",
)
_VOLCANO_MODE = "volcano.sh/network-topology-mode"
_VOLCANO_TIER = "volcano.sh/network-topology-highest-tier"
_NOT_HONOURED = (
    f"{_KUEUE}podset-slice-required-topology",
    f"{_KUEUE}podset-slice-required-topology-constraints",
    "kai.scheduler/segment-topology-required-placement",
    _VOLCANO_MODE,
    _VOLCANO_TIER,
)
# JobSet's webhook sends a Job's other pods after its first, which must so take a roomy domain.
EXCLUSIVE = "alpha.jobset.sigs.k8s.io/exclusive-topology"
_ANNOTATIONS = frozenset((*_REQUIRED, *_PREFERRED, *_NOT_HONOURED))
_ON_PODS = _ANNOTATIONS | {EXCLUSIVE}
_MOST_LEVELS = 8
_LABEL_KEY = re.compile(
    r"([a-z0-9]([a-z0-9.-]{0,251}[a-z0-9])?/)?[A-Za-z0-9]([\w.-]{0,61}[A-Za-z0-9])?", re.ASCII
)


def topology_annotations(annotations: Texts) -> tuple[tuple[str, str], ...]:
    return tuple(each for each in annotations.items() if each[0] in _ANNOTATIONS)


def with_topology(pod: Pod, annotations: Texts, of_job: tuple[tuple[str, str], ...]) -> Pod:
    """The pod's own annotations win over its Job's. A fault becomes its `problem`."""
    if not of_job and _ON_PODS.isdisjoint(annotations):
        return pod
    spec, said = pod.spec, {**dict(of_job), **annotations}
    if _is_pinned_by_kueue(pod, said):
        said = {name: text for name, text in said.items() if not name.startswith(_KUEUE)}
    unsupported = [f"the annotation {name}" for name in _not_honoured(said)]
    try:
        required, preferred = _required(said), _preferred(said)
    except ValueError as fault:
        return replace(pod, spec=replace(spec, membership=spec.membership.with_problem(str(fault))))
    if required:
        unsupported.append(REQUIRED_TOPOLOGY)
    if not preferred and _LABEL_KEY.fullmatch(said.get(EXCLUSIVE, "")):
        preferred = (said[EXCLUSIVE],)
    preferred = tuple(key for key in preferred if key != required)
    topology = Topology(_unit(pod, said), required, preferred) if required or preferred else None
    spec = replace(spec, topology=topology, unsupported=(*spec.unsupported, *unsupported))
    return replace(pod, spec=spec)


def read_owner_topology(annotations: Texts) -> Topology | None:
    """Raises ValueError."""
    said = dict(topology_annotations(annotations))
    if names := _not_honoured(said):
        raise ValueError(f"Wakeline cannot check its annotation {names[0]}")
    required, preferred = _required(said), _preferred(said)
    return Topology("", required, preferred) if required or preferred else None


def is_placed_whole_by_kueue(annotations: Texts) -> bool:
    """Kueue finds one domain for all the pods of such a template, before any of them starts."""
    return _REQUIRED[1] in annotations


def _not_honoured(said: Texts) -> list[str]:
    """Volcano takes a tier with no mode, or with an unknown one, as hard."""
    soft = (_VOLCANO_MODE, _VOLCANO_TIER) if said.get(_VOLCANO_MODE, "").lower() == "soft" else ()
    return [name for name in _NOT_HONOURED if name in said and name not in soft]


def _is_pinned_by_kueue(pod: Pod, said: Texts) -> bool:
    """Kueue has chosen the domains itself, and has written them into the node selector."""
    levels = (text for name, text in said.items() if name in _ANNOTATIONS)
    pinned = not pod.spec.node_selector.keys().isdisjoint(("kubernetes.io/hostname", *levels))
    return pinned and f"{_KUEUE}workload" in said


def _required(said: Texts) -> str:
    names = [name for name in _REQUIRED if name in said]
    keys = {key for name in names for key in _label_keys(name, said[name], 1)}
    if len(keys) > 1:
        raise ValueError(f"the annotations {' and '.join(names)} name different labels")
    return keys.pop() if keys else ""


def _preferred(said: Texts) -> tuple[str, ...]:
    name = next((name for name in _PREFERRED if name in said), None)
    return _label_keys(name, said[name], _MOST_LEVELS) if name else ()


def _label_keys(name: str, text: str, most: int) -> tuple[str, ...]:
    keys = [each.strip() for each in text.split(",", most)]
    if len(keys) <= most and all(map(_LABEL_KEY.fullmatch, keys)):
        return tuple(dict.fromkeys(keys))
    wanted = "one node label" if most == 1 else f"up to {most} node labels, with commas between"
    raise ValueError(
        f"the annotation {name} is malformed: it is {text[:60]!r}, and must name {wanted}"
    )


def whole_unit(pod: Pod) -> str:
    """Its unit is this, or this and a part after a space."""
    return gang_id_of(pod) or (pod.application if pod.application != pod.uid else "")


def _unit(pod: Pod, said: Texts) -> str:
    whole = whole_unit(pod)
    part = ""
    if pod.owner and pod.owner.kind == BY_WORKER_SET:
        part = replica_of_hosts(pod.owner.name, pod.name)
    # Another's requirement is for the whole gang, whatever Kueue's annotations say.
    names = [name for name in _REQUIRED if name in said] or [n for n in _PREFERRED if n in said][:1]
    if not part and names in ([_REQUIRED[1]], [_PREFERRED[1]]):
        pod_set = next(filter(None, map(pod.labels.get, _POD_SETS)), "")
        part = said.get(f"{_KUEUE}podset-group-name") or pod_set
    elif not part and not names:
        part = pod.labels.get("jobset.sigs.k8s.io/job-key", "")
    return f"{whole} {part[:253]}" if whole and part else whole
