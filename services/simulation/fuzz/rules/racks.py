"""Required topology, judged from the cluster's own objects."""

from wakeline.services.common.kube.interface import PODS, Json
from wakeline.services.simulation.arithmetic import (
    allocatable,
    exceeded,
    is_finished,
    is_terminating,
    labels_of,
    name_of,
    node_of,
    total,
    uid_of,
    welcomes,
)
from wakeline.services.simulation.cluster.store import Write
from wakeline.services.simulation.fuzz.checker import Rule, Violation
from wakeline.services.simulation.network import Call

_GANG = "wakeline.dev/gang"


class OneDomain(Rule):
    """No bind puts a member outside the domain in which the rest of its gang runs."""

    def on_write(self, write: Write, call: Call | None) -> None:
        pod = write.after
        if not (pod and call and call.verb == "bind" and write.resource == PODS):
            return
        if (key := _required(pod)) and len(domains := self._domains(pod, key)) > 1:
            raise Violation(f"the gang of {name_of(pod)} runs in {sorted(domains)}")

    def excuses_wait(self, pod: Json) -> bool:
        """If no domain that it may use has room for it, or for all that wait with it."""
        if not (key := _required(pod)):
            return False
        checker, needed = self.checker, self.checker.requests[uid_of(pod)]
        waiting = sum(not node_of(each) for each in self._members(pod))
        places = dict.fromkeys(self._domains(pod, key), 0)
        anchored = bool(places)
        for name, node in checker.nodes.items():
            domain = labels_of(node).get(key)
            if domain is None or (anchored and domain not in places) or not welcomes(node, pod):
                continue
            here = (p for p in checker.pods.values() if node_of(p) == name and not is_finished(p))
            used = [checker.requests[uid_of(each)] for each in here]
            places[domain] = places.get(domain, 0) + sum(
                not exceeded(allocatable(node), total(used + [needed] * before), needed)
                for before in range(waiting)
            )
        return max(places.values(), default=0) < waiting

    def _members(self, pod: Json) -> list[Json]:
        gang = labels_of(pod).get(_GANG)
        found = (each for each in self.checker.pods.values() if labels_of(each).get(_GANG) == gang)
        return [each for each in found if not (is_finished(each) or is_terminating(each))]

    def _domains(self, pod: Json, key: str) -> set[str]:
        nodes = (self.checker.nodes.get(node_of(each)) for each in self._members(pod))
        return {labels_of(node)[key] for node in nodes if node and key in labels_of(node)}


def _required(pod: Json) -> str:
    """Only members of a gang by label are judged."""
    annotations = pod["metadata"].get("annotations", {}) if _GANG in labels_of(pod) else {}
    return next((v for name, v in annotations.items() if name.endswith("required-topology")), "")
