"""The names that people give to kinds, which are kubectl's."""

import re
from collections.abc import Mapping, Sequence

# By the kind that its things have: `plural.version.group`, and then its short names.
WatchedKinds = Mapping[str, Sequence[str]]

_VERSION = re.compile(r"v[0-9][a-z0-9]*(\.|$)")
_SHORT_NAMES = {
    "po": "pod",
    "allocation": "pod",
    "no": "node",
    "ns": "namespace",
    "app": "application",
    "ws": "workerset",
    "workergroup": "group",
    "pv": "persistentvolume",
    "pvc": "persistentvolumeclaim",
    "sc": "storageclass",
    "pdb": "poddisruptionbudget",
    "deploy": "deployment",
    "sts": "statefulset",
    "rs": "replicaset",
    "ds": "daemonset",
    "quota": "resourcequota",
    "cj": "cronjob",
}
CLUSTER_KINDS = frozenset(
    {"namespace", "node", "persistentvolume", "queue", "server", "storageclass"}
    | {"deviceclass", "devicetaintrule", "resourceslice"}
)
NAMESPACED_KINDS = frozenset(
    {
        "cronjob",
        "experiment",
        "gang",
        "job",
        "model",
        "pipeline",
        "podgroup",
        "resourceclaim",
        "service",
    }
).union(set(_SHORT_NAMES.values()) - CLUSTER_KINDS)
# The API group that a bare name means. A PodGroup of any group defines a gang.
_GROUPS = {
    **dict.fromkeys((CLUSTER_KINDS | NAMESPACED_KINDS) - {"podgroup"}, "wakeline.dev"),
    **dict.fromkeys(("namespace", "node", "pod", "service"), ""),
    **dict.fromkeys(("persistentvolume", "persistentvolumeclaim"), ""),
    **dict.fromkeys(("daemonset", "deployment", "replicaset", "statefulset"), "apps"),
    **dict.fromkeys(("cronjob", "job"), "batch"),
    **dict.fromkeys(("deviceclass", "resourceclaim", "resourceslice"), "resource.k8s.io"),
    "devicetaintrule": "resource.k8s.io",
    "poddisruptionbudget": "policy",
    "storageclass": "storage.k8s.io",
}


def kinds_meant(typed: str) -> frozenset[str]:
    """Each kind that a word may stand for. A plural's singular is guessed, so there are several."""
    word = typed.lower().partition(".")[0]
    forms = {word, word.removesuffix("s"), word.removesuffix("es")}
    if word.endswith("ies"):
        forms.add(word.removesuffix("ies") + "y")
    return frozenset(forms | {_SHORT_NAMES[form] for form in forms if form in _SHORT_NAMES})


def split_kind(typed: str) -> tuple[str, str]:
    """The word and the API group of `word[.version][.group]`."""
    word, _, rest = typed.lower().partition(".")
    version = _VERSION.match(rest)
    return word, rest[version.end() :] if version else rest


def means_another(kind: str, group: str) -> bool:
    """Whether the bare name is taken, as `job` is for Volcano's Job."""
    return _GROUPS.get(kind, group) != group


def is_called(kind: str, typed: str, watched: WatchedKinds) -> bool:
    """Whether what was typed can mean the things of this kind."""
    (word, group), (own_word, own_group) = split_kind(typed), split_kind(kind)
    resource, *short_names = watched.get(kind) or [kind]
    plural, served_in = split_kind(resource)
    if own_word not in kinds_meant(word) and word not in (plural, *short_names):
        return False
    return not group or group == (own_group or served_in or _GROUPS.get(kind, group))
