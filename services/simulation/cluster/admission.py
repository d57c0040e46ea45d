"""What the simulated API server fills in and refuses: the part that scheduling depends on."""

import re
from collections.abc import Iterable

from wakeline.services.common.kube.interface import Json, Refused, Resource

_NAME = re.compile(r"[a-z0-9]([-a-z0-9]*[a-z0-9])?(\.[a-z0-9]([-a-z0-9]*[a-z0-9])?)*")
_LABEL_VALUE = re.compile(r"([A-Za-z0-9]([-A-Za-z0-9_.]{0,61}[A-Za-z0-9])?)?")
_POD_DEFAULTS = {
    "schedulerName": "default-scheduler",
    "restartPolicy": "Always",
    "terminationGracePeriodSeconds": 30,
}
_NODE_TROUBLES = ("node.kubernetes.io/not-ready", "node.kubernetes.io/unreachable")
_ALWAYS_MUTABLE = ("tolerations", "activeDeadlineSeconds", "schedulingGates")
_MUTABLE_WHILE_GATED = ("nodeSelector", "affinity")


def invalid(resource: Resource, name: str, fault: str) -> Refused:
    return Refused(f'{resource.kind} "{name}" is invalid: {fault}', 422, "Invalid")


def check_metadata(resource: Resource, metadata: Json) -> None:
    """Also drops empty lists and maps, as the real server's encoding does."""
    name = metadata["name"]
    any_name = resource.plural == "events" or resource.group == "rbac.authorization.k8s.io"
    if not name or not (any_name or (len(name) <= 253 and _NAME.fullmatch(name))):
        raise invalid(resource, name, "metadata.name: must be a lowercase RFC 1123 subdomain")
    for key in ("labels", "annotations", "finalizers", "ownerReferences"):
        if key in metadata and not metadata[key]:
            del metadata[key]
    for value in metadata.get("labels", {}).values():
        if not isinstance(value, str) or not _LABEL_VALUE.fullmatch(value):
            raise invalid(resource, name, f"metadata.labels: Invalid value: {value!r}")


def admit_pod(resource: Resource, pod: Json, priority_classes: Iterable[Json]) -> None:
    """Fills in a new pod, in place."""
    spec = pod["spec"] = _POD_DEFAULTS | pod.get("spec", {})
    if not spec.get("containers"):
        raise invalid(resource, pod["metadata"]["name"], "spec.containers: Required value")
    if spec.get("nodeName") and spec.get("schedulingGates"):
        raise invalid(resource, pod["metadata"]["name"], "spec.nodeName: Forbidden while gated")
    for container in (*spec["containers"], *spec.get("initContainers", ())):
        amounts = container.setdefault("resources", {})
        if limits := amounts.get("limits"):
            amounts["requests"] = limits | amounts.get("requests", {})
        for port in container.get("ports", ()):
            port.setdefault("protocol", "TCP")
            if spec.get("hostNetwork"):
                port.setdefault("hostPort", port.get("containerPort"))
    _tolerate_brief_trouble(spec.setdefault("tolerations", []))
    _resolve_priority(pod, priority_classes)
    pod["status"] = {"phase": "Pending"}
    if spec.get("schedulingGates"):
        gated = {"type": "PodScheduled", "status": "False", "reason": "SchedulingGated"}
        pod["status"]["conditions"] = [gated]


def check_pod_update(resource: Resource, old: Json, new: Json) -> None:
    before, after = old["spec"], new.get("spec", {})
    gates = before.get("schedulingGates", ())
    mutable = _ALWAYS_MUTABLE + (_MUTABLE_WHILE_GATED if gates else ())

    def fixed(spec: Json) -> Json:
        kept = {key: value for key, value in spec.items() if key not in mutable}
        for key in ("containers", "initContainers"):
            kept[key] = [{**container, "image": ""} for container in spec.get(key, ())]
        return kept

    new_gate = any(gate not in gates for gate in after.get("schedulingGates", ()))
    if new_gate or fixed(before) != fixed(after):
        fault = "spec: Forbidden: pod updates may not change these fields"
        raise invalid(resource, old["metadata"]["name"], fault)


def _tolerate_brief_trouble(tolerations: list[Json]) -> None:
    covered = [t.get("key", "") for t in tolerations if t.get("effect", "") in ("", "NoExecute")]
    tolerations += [
        {"key": key, "operator": "Exists", "effect": "NoExecute", "tolerationSeconds": 300}
        for key in _NODE_TROUBLES
        if key not in covered and "" not in covered
    ]


def _resolve_priority(pod: Json, classes: Iterable[Json]) -> None:
    spec = pod["spec"]
    forbidden = f'pods "{pod["metadata"]["name"]}" is forbidden'
    if name := spec.get("priorityClassName"):
        chosen = next((found for found in classes if found["metadata"]["name"] == name), None)
        if chosen is None:
            message = f"{forbidden}: no PriorityClass with name {name} was found"
            raise Refused(message, 403, "Forbidden")
    else:
        chosen = next((found for found in classes if found.get("globalDefault")), None)
    resolved = {"priority": 0, "preemptionPolicy": "PreemptLowerPriority"}
    if chosen is not None:
        spec["priorityClassName"] = chosen["metadata"]["name"]
        resolved["priority"] = chosen["value"]
        resolved["preemptionPolicy"] = chosen.get("preemptionPolicy", "PreemptLowerPriority")
    for key, value in resolved.items():
        if spec.setdefault(key, value) != value:
            raise Refused(f"{forbidden}: {key} must come from a PriorityClass", 403, "Forbidden")
