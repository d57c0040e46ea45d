"""What the log knows of a namespace: the labels that namespace selectors look at."""

from wakeline.events.base import ClusterObject


class Namespace(ClusterObject, frozen=True):
    kind = "namespace"

    labels: dict[str, str] = {}
    problem: str = ""
