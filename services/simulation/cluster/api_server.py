"""The API server's rules for reads and writes, as plain calls that take no time."""

from collections.abc import Collection

import orjson

from wakeline.events.facts.membership import BY_VOLCANO
from wakeline.services.common.kube.failures import DISRUPTION_BUDGET, check_name
from wakeline.services.common.kube.interface import (
    CONFIG_MAPS,
    EVENTS,
    EVERYTHING,
    NAMESPACES,
    NODES,
    PODS,
    PRIORITY_CLASSES,
    Conflict,
    Json,
    NotFound,
    Refused,
    Resource,
    Scope,
    Throttled,
    Unavailable,
)
from wakeline.services.common.kube.reading.batch import DISRUPTION_BUDGETS, POD_GROUPS
from wakeline.services.common.runtime.clock import Clock
from wakeline.services.common.runtime.moments import timestamp
from wakeline.services.simulation.cluster.admission import (
    admit_pod,
    check_metadata,
    check_pod_update,
    invalid,
)
from wakeline.services.simulation.cluster.patches import merged
from wakeline.services.simulation.cluster.selectors import scope_test, selects
from wakeline.services.simulation.cluster.store import Store, Table

FINISHED = ("Succeeded", "Failed")

_BUILT_IN_GROUPS = ("", "apps", "batch", "policy", "autoscaling")
_NO_STATUS_SUBRESOURCE = (CONFIG_MAPS, EVENTS, POD_GROUPS[BY_VOLCANO])
_SET_BY_SERVER = (
    *("namespace", "uid", "resourceVersion", "generation", "creationTimestamp"),
    *("deletionTimestamp", "deletionGracePeriodSeconds"),
)


class ApiServer:
    """The calls of `Kube`, and a few for scenarios. Results are the store's own: only read them."""

    def __init__(self, clock: Clock, store: Store) -> None:
        self.unserved: list[Resource] = []
        self._clock = clock
        self._store = store

    def table(self, resource: Resource) -> Table:
        if resource in self.unserved:
            raise NotFound("the server could not find the requested resource", 404, "NotFound")
        return self._store.table(resource)

    def items(self, resource: Resource, scope: Scope = EVERYTHING) -> list[Json]:
        """In order of namespace and name."""
        objects, test = self.table(resource).objects, scope_test(resource, scope)
        keys = objects if test is None else [key for key in objects if test(objects[key])]
        return [objects[key] for key in sorted(keys)]

    def find(self, resource: Resource, namespace: str, name: str) -> Json | None:
        return self.table(resource).objects.get((namespace if resource.namespaced else "", name))

    def get(self, resource: Resource, namespace: str, name: str) -> Json:
        found = self.find(resource, namespace, name)
        if found is None:
            check_name(name)
            if resource.namespaced:
                check_name(namespace, "namespace")
            raise NotFound(f'{resource.plural} "{name}" not found', 404, "NotFound")
        return found

    def add(self, resource: Resource, manifest: Json) -> Json:
        """Stage an object: its namespace is made if need be, and its status and priority kept."""
        namespace = manifest["metadata"].get("namespace", "default")
        if resource.namespaced and not self.find(NAMESPACES, "", namespace):
            self.create(NAMESPACES, "", {"metadata": {"name": namespace}})
        spec = manifest.get("spec", {})
        stated = {key: spec[key] for key in ("priority", "preemptionPolicy") if key in spec}
        if resource == PODS and stated:
            manifest = merged(manifest, {"spec": dict.fromkeys(stated)})
        new = self._admitted(resource, namespace, manifest)
        if resource == PODS:
            new["spec"] |= stated
        if "status" in manifest:
            new["status"] = new.get("status", {}) | copy_of(manifest["status"])
        return self._store.put(self.table(resource), new)

    def create(self, resource: Resource, namespace: str, body: Json) -> Json:
        table = self.table(resource)
        if body.get("metadata", {}).get("resourceVersion"):
            raise Unavailable("resourceVersion should not be set on objects to be created", 500)
        return self._store.put(table, self._admitted(resource, namespace, body))

    def update(self, resource: Resource, namespace: str, body: Json) -> Json:
        metadata = body.get("metadata", {})
        old = self.get(resource, namespace, metadata.get("name", ""))
        _check_preconditions(resource, old, uid=metadata.get("uid") or None)
        if not metadata.get("resourceVersion") and not is_built_in(resource):
            fault = "metadata.resourceVersion: must be specified for an update"
            raise invalid(resource, metadata["name"], fault)
        return self._replace(resource, old, merged({}, copy_of(body)), "")

    def patch(
        self,
        resource: Resource,
        namespace: str,
        name: str,
        body: Json,
        *,
        subresource: str = "",
        strategic: bool = False,
    ) -> Json:
        if strategic and not is_built_in(resource):
            message = "a custom resource takes no strategic merge patch"
            raise Refused(message, 415, "UnsupportedMediaType")
        old = self.get(resource, namespace, name)
        if subresource and (subresource != "status" or resource in _NO_STATUS_SUBRESOURCE):
            raise NotFound("the server could not find the requested resource", 404, "NotFound")
        return self._replace(resource, old, merged(old, copy_of(body), strategic), subresource)

    def delete(
        self,
        resource: Resource,
        namespace: str,
        name: str,
        uid: str | None = None,
        grace_s: int | None = None,
    ) -> None:
        found = self.get(resource, namespace, name)
        _check_preconditions(resource, found, uid)
        table, metadata = self.table(resource), found["metadata"]
        grace_s = _grace_s(found, grace_s) if resource == PODS else 0
        shorter = grace_s < metadata.get("deletionGracePeriodSeconds", grace_s + 1)
        if shorter and (resource == PODS or "finalizers" in metadata):
            marks: Json = {
                "deletionTimestamp": self.timestamp(grace_s),
                "deletionGracePeriodSeconds": grace_s,
            }
            if "generation" in metadata and "deletionTimestamp" not in metadata:
                marks["generation"] = metadata["generation"] + 1
            self._store.put(table, {**found, "metadata": metadata | marks})
        if not grace_s and "finalizers" not in metadata:
            self._store.remove(table, found)

    def bind(self, namespace: str, name: str, uid: str, version: str, node: str) -> None:
        pod = self.get(PODS, namespace, name)
        _check_preconditions(PODS, pod, uid or None, version)
        if "deletionTimestamp" in pod["metadata"]:
            raise _conflict(PODS, pod, f"pod {name} is being deleted, cannot be assigned to a host")
        if bound := pod["spec"].get("nodeName"):
            raise _conflict(PODS, pod, f'pod {name} is already assigned to node "{bound}"')
        if pod["spec"].get("schedulingGates"):
            raise _conflict(PODS, pod, f"pod {name} has non-empty .spec.schedulingGates")
        self._set_condition(merged(pod, {"spec": {"nodeName": node}}), "PodScheduled", None)

    def evict(self, namespace: str, name: str, uid: str) -> None:
        pod = self.get(PODS, namespace, name)
        _check_preconditions(PODS, pod, uid)
        if "deletionTimestamp" not in pod["metadata"]:
            if pod["status"].get("phase") not in ("Pending", *FINISHED):
                self._spend_budget(pod)
            self._set_condition(pod, "DisruptionTarget", "EvictionByEvictionAPI")
        self.delete(PODS, namespace, name, uid)

    def set_phase(self, namespace: str, name: str, phase: str) -> Json:
        """Report what a kubelet would. A running pod is also ready."""
        ready = {
            "type": "Ready",
            "status": str(phase == "Running"),
            "lastTransitionTime": self.timestamp(),
        }
        body = {"status": {"phase": phase, "conditions": [ready]}}
        return self.patch(PODS, namespace, name, body, subresource="status", strategic=True)

    def timestamp(self, later_s: int = 0) -> str:
        return timestamp(self._clock.now_ms() + later_s * 1000)

    def _admitted(self, resource: Resource, namespace: str, body: Json) -> Json:
        new = resource.typed(merged({"metadata": {}}, copy_of(body)))
        given = new["metadata"]
        metadata = new["metadata"] = _without(given, _SET_BY_SERVER)
        if resource.namespaced:
            if given.get("namespace", namespace) != check_name(namespace, "namespace"):
                message = "the namespace of the provided object does not match the request's"
                raise Refused(message, 400, "BadRequest")
            self.get(NAMESPACES, "", namespace)
            metadata["namespace"] = namespace
        chance = self._clock.chance
        if not metadata.setdefault("name", "") and metadata.get("generateName"):
            suffix = "".join(chance.choices("bcdfghjklmnpqrstvwxz2456789", k=5))
            metadata["name"] = metadata["generateName"][:58] + suffix
        check_metadata(resource, metadata)
        name = metadata["name"]
        if resource != NODES and resource not in _NO_STATUS_SUBRESOURCE:
            new.pop("status", None)
        if resource == PODS:
            admit_pod(resource, new, self._store.table(PRIORITY_CLASSES).objects.values())
        elif resource == NAMESPACES:
            metadata.setdefault("labels", {})["kubernetes.io/metadata.name"] = name
            new["status"] = {"phase": "Active"}
        elif resource == NODES and "capacity" in new.setdefault("status", {}):
            new["status"].setdefault("allocatable", new["status"]["capacity"])
        if self.find(resource, namespace, name):
            raise Conflict(f'{resource.plural} "{name}" already exists', 409, "AlreadyExists")
        uid = f"{chance.getrandbits(128):032x}"
        metadata["uid"] = f"{uid[:8]}-{uid[8:12]}-{uid[12:16]}-{uid[16:20]}-{uid[20:]}"
        metadata["creationTimestamp"] = self.timestamp()
        if resource == PODS or (resource.group and "spec" in new) or not is_built_in(resource):
            metadata["generation"] = 1
        return new

    def _replace(self, resource: Resource, old: Json, wanted: Json, subresource: str) -> Json:
        was, given = old["metadata"], wanted.get("metadata", {})
        _check_preconditions(resource, old, None, given.get("resourceVersion", ""))
        if given.get("name") != was["name"]:
            raise Refused("the name of the object does not match the URL's", 400, "BadRequest")
        if subresource and not is_built_in(resource):
            given = was
        if (given.get("uid") or was["uid"]) != was["uid"]:
            raise invalid(resource, was["name"], "metadata.uid: field is immutable")
        metadata = _without(given, _SET_BY_SERVER) | {k: was[k] for k in _SET_BY_SERVER if k in was}
        check_metadata(resource, metadata)
        body_from, status_from = (old, wanted) if subresource else (wanted, old)
        if resource in _NO_STATUS_SUBRESOURCE:
            status_from = wanted
        new = resource.typed(_without(body_from, ("status",))) | {"metadata": metadata}
        if "status" in status_from:
            new["status"] = status_from["status"]
        if _without(new, ("metadata", "status")) != _without(old, ("metadata", "status")):
            if resource == PODS:
                check_pod_update(resource, old, new)
            if "generation" in was:
                metadata["generation"] += 1
        if "deletionTimestamp" in was:
            if any(f not in was.get("finalizers", ()) for f in metadata.get("finalizers", ())):
                fault = "no new finalizers can be added if the object is being deleted"
                raise invalid(resource, was["name"], fault)
            if "finalizers" not in metadata and not was["deletionGracePeriodSeconds"]:
                self._store.remove(self.table(resource), old)
                return new
        return self._store.put(self.table(resource), new)

    def _set_condition(self, pod: Json, kind: str, reason: str | None) -> None:
        condition = {
            "type": kind,
            "status": "True",
            "reason": reason,
            "message": None,
            "lastTransitionTime": self.timestamp(),
        }
        change = {"status": {"conditions": [condition]}}
        self._store.put(self.table(PODS), merged(pod, change, strategic=True))

    def _spend_budget(self, pod: Json) -> None:
        nearby = self.items(DISRUPTION_BUDGETS, Scope(pod["metadata"]["namespace"]))
        budgets = [budget for budget in nearby if selects(budget["spec"].get("selector"), pod)]
        if not budgets:
            return
        if len(budgets) > 1:
            raise Unavailable("This pod has more than one PodDisruptionBudget", 500)
        budget = budgets[0]
        status = budget.get("status", {})
        healthy = 0 < status.get("desiredHealthy", 0) <= status.get("currentHealthy", 0)
        lenient = budget["spec"].get("unhealthyPodEvictionPolicy") == "AlwaysAllow"
        if not is_ready(pod) and (healthy or lenient):
            return
        stale = status.get("observedGeneration", 0) < budget["metadata"]["generation"]
        if stale or status.get("disruptionsAllowed", 0) < 1:
            message = "Cannot evict pod as it would violate the pod's disruption budget."
            raise Throttled(message, 429, DISRUPTION_BUDGET, 10 if stale else 0)
        spent = {"status": {"disruptionsAllowed": status["disruptionsAllowed"] - 1}}
        self._store.put(self.table(DISRUPTION_BUDGETS), merged(budget, spent))


def is_built_in(resource: Resource) -> bool:
    return resource.group in _BUILT_IN_GROUPS or resource.group.endswith(".k8s.io")


def is_ready(pod: Json) -> bool:
    conditions = pod["status"].get("conditions", ())
    return any(c["type"] == "Ready" and c["status"] == "True" for c in conditions)


def copy_of(found: Json) -> Json:
    copy: Json = orjson.loads(orjson.dumps(found))
    return copy


def _without(found: Json, keys: Collection[str]) -> Json:
    return {key: value for key, value in found.items() if key not in keys}


def _grace_s(pod: Json, asked_s: int | None) -> int:
    if not pod["spec"].get("nodeName") or pod["status"].get("phase") in FINISHED:
        return 0
    return int(pod["spec"]["terminationGracePeriodSeconds"]) if asked_s is None else asked_s


def _check_preconditions(
    resource: Resource, found: Json, uid: str | None, version: str = ""
) -> None:
    metadata = found["metadata"]
    if uid is not None and uid != metadata["uid"]:
        raise _conflict(resource, found, f"the UID is {metadata['uid']}, not {uid}")
    if version and version != metadata["resourceVersion"]:
        raise _conflict(resource, found, "the object has been modified")


def _conflict(resource: Resource, found: Json, cause: str) -> Conflict:
    target = f'{resource.plural} "{found["metadata"]["name"]}"'
    return Conflict(f"Operation cannot be fulfilled on {target}: {cause}", 409, "Conflict")
