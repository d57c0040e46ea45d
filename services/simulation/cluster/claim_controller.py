"""A stand-in for Kubernetes' controller of resource claims."""

from wakeline.services.common.kube.interface import PODS, Json, Resource
from wakeline.services.common.kube.reading.devices import (
    CLAIM_TEMPLATES,
    DELETE_PROTECTION,
    DEVICE_CLAIMS,
)
from wakeline.services.simulation.arithmetic import is_finished, is_terminating, node_of, uid_of
from wakeline.services.simulation.cluster.cluster import SimulatedCluster
from wakeline.services.simulation.cluster.stand_ins import StandIn
from wakeline.services.simulation.cluster.store import Write, key_of


class ClaimController(StandIn):
    """Makes a template's claim for each pod, and frees a claim `delay_s` after its last pod ends.

    A consumer that it has never seen, such as one that a dump leaves out, keeps its claim.
    """

    def __init__(self, cluster: SimulatedCluster, delay_s: float = 0.1) -> None:
        self.delay_s = delay_s
        self._ended: set[str] = set()
        super().__init__(cluster)

    def _notice(self, write: Write) -> None:
        found = write.after or write.before
        if found and write.resource == DEVICE_CLAIMS:
            self._later(self.delay_s, self._free, DEVICE_CLAIMS, found)
        if not (found and write.resource == PODS and found["spec"].get("resourceClaims")):
            return
        if not write.after or is_finished(found) or (is_terminating(found) and not node_of(found)):
            self._ended.add(uid_of(found))
            for name in claim_names(found):
                if claim := self._api.find(DEVICE_CLAIMS, key_of(found)[0], name):
                    self._later(self.delay_s, self._free, DEVICE_CLAIMS, claim)
        elif write.before is None:
            self._later(self.delay_s, self._make_claims, PODS, found)

    def _make_claims(self, _: Resource, pod: Json) -> None:
        (namespace, name), made = key_of(pod), list(pod["status"].get("resourceClaimStatuses", ()))
        owner = {"apiVersion": "v1", "kind": "Pod", "name": name, "uid": uid_of(pod)}
        known = {each["name"] for each in made}
        for use in (each for each in pod["spec"]["resourceClaims"] if each["name"] not in known):
            wanted = use.get("resourceClaimTemplateName")
            if template := wanted and self._api.find(CLAIM_TEMPLATES, namespace, wanted):
                metadata = {
                    "generateName": f"{name}-{use['name']}"[:56] + "-",
                    "ownerReferences": [owner | {"controller": True}],
                }
                body = {"metadata": metadata, "spec": template["spec"]["spec"]}
                claim = self._api.create(DEVICE_CLAIMS, namespace, body)
                made.append({"name": use["name"], "resourceClaimName": key_of(claim)[1]})
        if len(made) > len(known):
            status = {"status": {"resourceClaimStatuses": made}}
            self._api.patch(PODS, namespace, name, status, subresource="status")

    def _free(self, resource: Resource, claim: Json) -> None:
        meta, key = claim["metadata"], key_of(claim)
        consumers = claim.get("status", {}).get("reservedFor", [])
        left = [each for each in consumers if each["uid"] not in self._ended]
        is_protected = DELETE_PROTECTION in meta.get("finalizers", ())
        frees = is_protected and not left and bool(consumers or is_terminating(claim))
        if frees or left != consumers:
            status = {"reservedFor": left or None} | ({"allocation": None} if frees else {})
            self._api.patch(resource, *key, {"status": status}, subresource="status")
        if frees:
            others = [each for each in meta["finalizers"] if each != DELETE_PROTECTION]
            self._api.patch(resource, *key, {"metadata": {"finalizers": others or None}})
        elif not left and any(
            each["uid"] in self._ended for each in meta.get("ownerReferences", ())
        ):
            self._api.delete(resource, *key)


def claim_names(pod: Json) -> list[str]:
    uses = (*pod["spec"].get("resourceClaims", ()), *pod["status"].get("resourceClaimStatuses", ()))
    return [name for each in uses if (name := each.get("resourceClaimName"))]
