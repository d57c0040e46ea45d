"""The names that people give to kinds, which are kubectl's."""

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
)
NAMESPACED_KINDS = frozenset(
    {"cronjob", "experiment", "gang", "job", "model", "pipeline", "podgroup", "service"}
).union(set(_SHORT_NAMES.values()) - CLUSTER_KINDS)


def kinds_meant(typed: str) -> frozenset[str]:
    """Each kind that a word may stand for. A plural's singular is guessed, so there are several."""
    word = typed.lower().partition(".")[0]
    forms = {word, word.removesuffix("s"), word.removesuffix("es")}
    if word.endswith("ies"):
        forms.add(word.removesuffix("ies") + "y")
    return frozenset(forms | {_SHORT_NAMES[form] for form in forms if form in _SHORT_NAMES})
