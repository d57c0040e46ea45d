"""Host ports and volumes, judged from the cluster's own objects."""

from wakeline.services.common.kube.interface import PODS, Json
from wakeline.services.common.kube.reading.storage import CLAIMS, VOLUMES
from wakeline.services.simulation.arithmetic import (
    is_finished,
    is_terminating,
    labels_of,
    name_of,
    node_of,
    uid_of,
)
from wakeline.services.simulation.cluster.store import Write
from wakeline.services.simulation.fuzz.checker import Rule, Violation
from wakeline.services.simulation.network import Call
from wakeline.services.simulation.objects import HOSTNAME


class HostPorts(Rule):
    """No bind puts a pod beside one that has the same host port."""

    def on_write(self, write: Write, call: Call | None) -> None:
        pod = _just_bound(write, call)
        if pod is None or not (ports := _host_ports(pod)):
            return
        for uid, other in self.checker.pods.items():
            beside = uid != uid_of(pod) and node_of(other) == node_of(pod)
            if beside and not is_finished(other) and ports & _host_ports(other):
                raise Violation(f"pods {name_of(pod)} and {name_of(other)} share a host port")


class Volumes(Rule):
    """A volume is given away once, and a pod is bound after its claims, where their disks are."""

    def on_write(self, write: Write, call: Call | None) -> None:
        if call and write.resource == VOLUMES and write.before and write.after:
            holder = write.before["spec"].get("claimRef")
            if holder and holder != write.after["spec"].get("claimRef"):
                raise Violation(f"volume {name_of(write.after)} was taken from {holder['name']}")
        if pod := _just_bound(write, call):
            for claim in self._claims(pod):
                self._check_disk(pod, claim)

    def at_rest(self) -> None:
        for uid, pod in self.checker.pods.items():
            logged = self.checker.fold.state.cluster.pods.get(uid)
            placed = logged and logged.node and not node_of(pod) and not is_terminating(pod)
            if placed and self._claims(pod):
                raise Violation(f"pod {name_of(pod)} is still waiting for its claims to be bound")

    def _claims(self, pod: Json) -> list[Json]:
        sources = (each.get("persistentVolumeClaim") for each in pod["spec"].get("volumes", ()))
        namespace = pod["metadata"]["namespace"]
        found = (self.world.api.find(CLAIMS, namespace, s["claimName"]) for s in sources if s)
        return [claim for claim in found if claim]

    def _check_disk(self, pod: Json, claim: Json) -> None:
        volume = self.world.api.find(VOLUMES, "", claim["spec"].get("volumeName", ""))
        if volume is None:
            raise Violation(f"pod {name_of(pod)} was bound before its claim {name_of(claim)}")
        # Other labels can change under a bind that is on its way.
        node = self.checker.nodes.get(node_of(pod))
        host = labels_of(node).get(HOSTNAME) if node else node_of(pod)
        terms = volume["spec"].get("nodeAffinity", {}).get("required", {}).get("nodeSelectorTerms")
        if terms and not any(_allows_host(term, host) for term in terms):
            raise Violation(f"pod {name_of(pod)} cannot reach {name_of(volume)} from {host}")


def _just_bound(write: Write, call: Call | None) -> Json | None:
    return write.after if call and call.verb == "bind" and write.resource == PODS else None


def _host_ports(pod: Json) -> set[tuple[str, int]]:
    return {
        (port.get("protocol", "TCP"), port["hostPort"])
        for container in pod["spec"]["containers"]
        for port in container.get("ports", ())
        if port.get("hostPort") and not port.get("hostIP")
    }


def _allows_host(term: Json, host: str | None) -> bool:
    tests = term.get("matchExpressions", ())
    return all(host in t["values"] for t in tests if (t["key"], t["operator"]) == (HOSTNAME, "In"))
