"""Dynamic resource claims, judged from the cluster's own objects."""

from collections import Counter

from wakeline.services.common.kube.interface import PODS, Json
from wakeline.services.common.kube.reading.devices import DEVICE_CLAIMS, DEVICE_SLICES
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
from wakeline.services.simulation.cluster.claim_controller import claim_names
from wakeline.services.simulation.cluster.store import Write, key_of
from wakeline.services.simulation.fuzz.checker import Rule, Violation
from wakeline.services.simulation.network import Call


class DevicesGivenOnce(Rule):
    """No device is in two claims, and a pod runs only where its claims are reserved for it.

    At rest no claim is kept for a pod that waits, and no lone pod waits beside free devices.
    Pools are taken to be named after their nodes.
    """

    def on_write(self, write: Write, call: Call | None) -> None:
        if write.resource == DEVICE_CLAIMS:
            for device, count in self._taken().items():
                if count > 1:
                    raise Violation(f"{'/'.join(device)} is in {count} claims")
            for pod in self.checker.pods.values():
                if node_of(pod) and not (is_finished(pod) or is_terminating(pod)):
                    self._check_claims(pod)
        elif write.resource == PODS and write.after and call and call.verb == "bind":
            self._check_claims(write.after)

    def at_rest(self) -> None:
        for claim in self.world.api.items(DEVICE_CLAIMS):
            pods = map(self.checker.pods.get, _consumers(claim))
            is_used = any(pod and node_of(pod) for pod in pods)
            if (_devices(claim) or claim["metadata"].get("finalizers")) and not is_used:
                raise Violation(f"claim {name_of(claim)} is kept for no pod that runs")
        for pod in self.checker.pods.values():
            is_lone = "wakeline.dev/gang" not in labels_of(pod)
            if is_lone and not (node_of(pod) or is_terminating(pod)) and (node := self._room(pod)):
                logged = self.checker.fold.state.cluster.pods.get(uid_of(pod))
                wait = logged and logged.wait
                if not (wait and ("Reserved" in wait.nodes or "queue" in wait.details)):
                    raise Violation(f"pod {name_of(pod)} has devices on {node}, but waits: {wait}")

    def _claims_of(self, pod: Json) -> list[Json]:
        found = (self.world.api.find(DEVICE_CLAIMS, key_of(pod)[0], n) for n in claim_names(pod))
        return [claim for claim in found if claim]

    def _taken(self) -> Counter[tuple[str, str]]:
        return Counter(each for c in self.world.api.items(DEVICE_CLAIMS) for each in _devices(c))

    def _check_claims(self, pod: Json) -> None:
        claims = self._claims_of(pod)
        if len(claims) < len(pod["spec"].get("resourceClaims", ())):
            raise Violation(f"pod {name_of(pod)} is bound without its claim")
        for claim in claims:
            pools = {pool for pool, _ in _devices(claim)}
            if uid_of(pod) not in _consumers(claim) or pools != {node_of(pod)}:
                raise Violation(
                    f"pod {name_of(pod)} is on {node_of(pod)} with {claim.get('status')}"
                )

    def _room(self, pod: Json) -> str:
        """A node that has all it needs, if it has one claim for a count of any devices."""
        claims, checker = self._claims_of(pod), self.checker
        if len(claims) != 1:
            return ""
        wanted = claims[0]["spec"]["devices"]["requests"][0]["exactly"].get("count", 1)
        own, taken = {pool for pool, _ in _devices(claims[0])}, self._taken()
        for offer in (each["spec"] for each in self.world.api.items(DEVICE_SLICES)):
            name, node = offer["nodeName"], checker.nodes.get(offer["nodeName"])
            free = sum((name, each["name"]) not in taken for each in offer["devices"])
            here = (p for p in checker.pods.values() if node_of(p) == name and not is_finished(p))
            used = total(checker.requests[uid_of(each)] for each in here)
            if node is None or exceeded(allocatable(node), used, checker.requests[uid_of(pod)]):
                continue
            if (name in own if own else free >= wanted) and welcomes(node, pod):
                return str(name)
        return ""


def _devices(claim: Json) -> list[tuple[str, str]]:
    results = claim.get("status", {}).get("allocation", {}).get("devices", {}).get("results", ())
    return [(each["pool"], each["device"]) for each in results if not each.get("adminAccess")]


def _consumers(claim: Json) -> list[str]:
    return [each["uid"] for each in claim.get("status", {}).get("reservedFor", ())]
