"""Turns manifests into the objects that a cluster would hold once they were applied."""

from collections import Counter, defaultdict
from collections.abc import Iterable
from dataclasses import dataclass

from wakeline.events.facts.pods import FINISHED_PHASES
from wakeline.events.facts.queues import QueueFileFault
from wakeline.events.types.queues import QUEUE_CONFIG_MAP
from wakeline.services.common.formats.manifests.budget import PodBudget, lean
from wakeline.services.common.formats.manifests.checking import check_object, check_pod, read_with
from wakeline.services.common.formats.manifests.expansion import GROUPS, TEMPLATE_HASH, Workload
from wakeline.services.common.formats.manifests.kinds import RUNTIME_CLASSES, TAKEN
from wakeline.services.common.formats.manifests.operators import (
    OPERATED,
    Made,
    Operated,
    is_suspended,
    stand_ins,
)
from wakeline.services.common.formats.manifests.reading import FieldPath, Manifest, Notice
from wakeline.services.common.formats.queue_file.reading import KEY, read_queue_file
from wakeline.services.common.kube.interface import (
    CONFIG_MAPS,
    NODES,
    PODS,
    PRIORITY_CLASSES,
    WORKER_SETS,
    Json,
    Resource,
)
from wakeline.services.common.kube.owners.parts import BY_NODE_LABELS, LWS
from wakeline.services.common.kube.owners.topology import read_levels
from wakeline.services.common.kube.reading.storage import CLAIMS
from wakeline.services.common.kube.reading.worker_sets import read_worker_set
from wakeline.services.common.kube.reading.workloads import WORKLOADS

_NOT_SIMULATED = (BY_NODE_LABELS, f"{LWS}subgroup-exclusive-topology")
_KUBELET_MAX_PODS = "110"
_BUILT_IN_PRIORITIES = ("system-cluster-critical", "system-node-critical")
_WORKLOADS = {each.kind: each for each in WORKLOADS}

# Namespace and name.
Key = tuple[str, str]


@dataclass(frozen=True, slots=True)
class Staged:
    """An object, and the manifest to blame if the cluster refuses it."""

    body: Json
    source: Manifest | None = None


class Scene:
    """`objects` has each kind in the order in which it must be made."""

    def __init__(self, notice: Notice) -> None:
        self.objects: dict[Resource, dict[Key, Staged]] = {resource: {} for resource in TAKEN}
        self._notice = notice
        self._generated: Counter[str] = Counter()
        self._budget = PodBudget()

    def put(self, resource: Resource, body: Json, source: Manifest | None = None) -> None:
        """Add an object as it is, in place of any other of that name."""
        key = _key(body, resource.namespaced)
        self.objects.setdefault(resource, {})[key] = Staged(body, source)

    def apply(self, manifests: Iterable[Manifest]) -> None:
        """Add these, and the pods of their workloads. Raises InputError."""
        given = list(manifests)
        made = Made(given)
        chosen = self._choose(new for old in given for new in stand_ins(old, made, self._notice))
        for resource in TAKEN:
            for (_, name), manifest in chosen[resource.group, resource.kind].items():
                body: Json = manifest.body | {"apiVersion": resource.api_version}
                body["metadata"] = body["metadata"] | {"name": name}
                self.put(resource, self._admit(resource, manifest, body), manifest)
        workloads = {
            (kind, *key): Workload(manifest, key[1])
            for kind, group in GROUPS.items()
            for key, manifest in chosen[group, kind].items()
        }
        self._expand(workloads)
        for key, kind in OPERATED.items():
            for (_, name), manifest in chosen[key].items():
                self._operate(Operated(kind, manifest, name), made)
        if suspended := [each for each in given if is_suspended(each)]:
            first, *more = suspended
            others = f" and {len(more):,} more" if more else ""
            self._notice(f"No pods are made for {first}{others}, since `suspend` is true.")

    def _choose(self, manifests: Iterable[Manifest]) -> dict[Key, dict[Key, Manifest]]:
        """The manifests that matter, by group and kind, then by namespace and name."""
        namespaced = {(each.group, each.kind): each.namespaced for each in TAKEN}
        namespaced |= {(group, kind): True for kind, group in GROUPS.items()}
        namespaced |= dict.fromkeys(OPERATED, True)
        chosen: dict[Key, dict[Key, Manifest]] = defaultdict(dict)
        skipped: dict[str, list[Manifest]] = {}
        for manifest in manifests:
            kind = (manifest.group, manifest.kind)
            if kind == ("", CONFIG_MAPS.kind) and self._take_queue_file(manifest):
                continue
            if kind not in namespaced:
                _refuse_near_miss(manifest, namespaced)
                is_namesake = any(manifest.kind == name for _, name in namespaced)
                name = f"{manifest.kind}.{manifest.group}" if is_namesake else manifest.kind
                skipped.setdefault(name, []).append(manifest)
                continue
            check_object(manifest)
            key = (_key(manifest.body, namespaced[kind])[0], self._name_for(manifest))
            if earlier := chosen[kind].get(key):
                self._notice(
                    f"{manifest.kind} {key[1]!r} at {manifest.where()} replaces the one at "
                    f"{earlier.where()}."
                )
            chosen[kind][key] = manifest
        for name, (first, *more) in skipped.items():
            others = f" and {len(more):,} more" if more else ""
            self._notice(
                f"Skipped {name} {first.name!r} ({first.where()}){others}: "
                "this kind is not simulated."
            )
        return chosen

    def _take_queue_file(self, manifest: Manifest) -> bool:
        if manifest.name != QUEUE_CONFIG_MAP.name:
            return False
        check_object(manifest)
        if manifest.namespace != QUEUE_CONFIG_MAP.namespace:
            self._notice(
                f"{manifest} is not the queue file, which is in the namespace "
                f"{QUEUE_CONFIG_MAP.namespace}."
            )
            return True
        data = manifest.body.get("data")
        if not isinstance(text := data.get(KEY) if isinstance(data, dict) else None, str):
            raise manifest.error(("data", KEY), "it is missing")
        if isinstance(fault := read_queue_file(text), QueueFileFault):
            raise manifest.error(("data", KEY), str(fault))
        self.put(CONFIG_MAPS, manifest.body, manifest)
        return True

    def _name_for(self, manifest: Manifest) -> str:
        if manifest.body["metadata"].get("name"):
            return manifest.name
        self._generated[manifest.name] += 1
        return f"{manifest.name}{self._generated[manifest.name]}"

    def _admit(self, resource: Resource, manifest: Manifest, body: Json) -> Json:
        if resource == PODS:
            return self._admit_pod(manifest, (), body)
        if resource == NODES:
            return self._admit_node(manifest, body)
        if resource.kind == "Topology":
            read_with(manifest, (), body, read_levels)
        if resource != WORKER_SETS:
            return body
        fact = read_with(manifest, (), body, read_worker_set).fact
        groups = []
        for index, group in enumerate(body["spec"]["groups"]):
            path, counts = ("spec", "groups", index), fact.groups[index]
            template = lean(self._admit_pod(manifest, (*path, "template"), group["template"]))
            pods = max(counts.replicas, counts.min_replicas) * counts.hosts
            self._budget.spend(manifest, path, pods, template)
            groups.append(group | {"template": template})
        return body | {"spec": body["spec"] | {"groups": groups}}

    def _admit_node(self, manifest: Manifest, node: Json) -> Json:
        """Fill in what a kubelet would report, where a manifest written by hand leaves it out."""
        metadata, status = node["metadata"], node.get("status", {})
        if "uid" in metadata:
            return node
        room = status.get("allocatable") or status.get("capacity")
        if not room:
            cause = "it is missing. Say what the node offers, as in {cpu: 8, memory: 32Gi}"
            raise manifest.error(("status", "allocatable"), cause)
        labels = {"kubernetes.io/hostname": metadata["name"][:63], **metadata.get("labels", {})}
        return node | {
            "metadata": metadata | {"labels": labels},
            "status": status | {"allocatable": {"pods": _KUBELET_MAX_PODS, **room}},
        }

    def _admit_pod(self, manifest: Manifest, path: FieldPath, pod: Json) -> Json:
        """Apply the classes that a pod names. A pod from a dump has been through that already."""
        check_pod(manifest, path, pod)
        spec, from_dump = dict(pod["spec"]), not path and "uid" in pod["metadata"]
        name = spec.get("priorityClassName")
        if name and "priority" in spec:
            if ("", name) not in self.objects[PRIORITY_CLASSES]:
                del spec["priorityClassName"]
        elif name and name not in _BUILT_IN_PRIORITIES:
            self._class(manifest, (*path, "spec", "priorityClassName"), PRIORITY_CLASSES, name)
        if (name := spec.get("runtimeClassName")) and not from_dump:
            found = self._class(
                manifest, (*path, "spec", "runtimeClassName"), RUNTIME_CLASSES, name
            )
            scheduling = found.get("scheduling", {})
            spec["overhead"] = found.get("overhead", {}).get("podFixed", {})
            spec["tolerations"] = [*spec.get("tolerations", ()), *scheduling.get("tolerations", ())]
            own, required = spec.get("nodeSelector", {}), scheduling.get("nodeSelector", {})
            if own | required != required | own:
                cause = f"it contradicts the node selector of the RuntimeClass {name!r}"
                raise manifest.error((*path, "spec", "nodeSelector"), cause)
            spec["nodeSelector"] = own | required
        return pod | {"spec": spec}

    def _class(self, manifest: Manifest, path: FieldPath, resource: Resource, name: str) -> Json:
        if found := self.objects[resource].get(("", name)):
            return found.body
        raise manifest.error(
            path,
            f"no {resource.kind} {name!r} is among the manifests, so Kubernetes would refuse the "
            f"pod. Add it, for example from `kubectl get {resource.plural} -o yaml`",
        )

    def _expand(self, workloads: dict[tuple[str, str, str], Workload]) -> None:
        """A dump may hold a workload with its pods. Only the pods that it lacks are made."""
        living: Counter[tuple[str, str, str]] = Counter()
        names: dict[str, set[str]] = defaultdict(set)
        for (namespace, name), pod in self.objects[PODS].items():
            names[namespace].add(name)
            if pod.body.get("status", {}).get("phase") not in FINISHED_PHASES:
                living.update(_owners(pod.body))
        for key, workload in workloads.items():
            manifest, namespace = workload.manifest, key[1]
            template = lean(self._admit_pod(manifest, ("spec", "template"), workload.template))
            self.put(_WORKLOADS[manifest.kind], workload.as_owner(), manifest)
            if any(owner in workloads for owner in _owners(manifest.body)):
                continue
            lacking = max(0, workload.wanted - living[key])
            size = "parallelism" if manifest.kind == "Job" else "replicas"
            self._budget.spend(
                manifest, ("spec", size), lacking, template, workload.claim_templates()
            )
            for body, claims in workload.pods(template, lacking, names[namespace]):
                names[namespace].add(body["metadata"]["name"])
                self.put(PODS, body, manifest)
                for claim in claims:
                    self.objects[CLAIMS].setdefault(_key(claim, True), Staged(claim, manifest))

    def _operate(self, owner: Operated, made: Made) -> None:
        manifest = owner.manifest
        annotations = manifest.body["metadata"].get("annotations", ())
        for name in filter(annotations.__contains__, _NOT_SIMULATED):
            self._notice(
                f"{manifest} may fit less well on a cluster: "
                f"its annotation {name} is not simulated."
            )
        for resource, body in owner.objects():
            self.objects.setdefault(resource, {}).setdefault(
                _key(body, True), Staged(body, manifest)
            )
        for part in owner.parts() if not made.by(manifest) else ():
            template = lean(self._admit_pod(manifest, part.path, part.template))
            self._budget.spend(manifest, part.path[:-1], owner.count(part), template)
            for body in owner.pods(part, template, self.objects[PODS]):
                self.put(PODS, body, manifest)


def _refuse_near_miss(manifest: Manifest, taken: Iterable[Key]) -> None:
    """Skipping a misspelled Pod would give a wrong answer. Other projects' kinds are skipped."""
    if "." in manifest.group:
        return
    for group, kind in taken:
        if kind.lower() == manifest.kind.lower().strip():
            if kind != manifest.kind:
                raise manifest.error(("kind",), f"it must be written {kind}")
            raise manifest.error(
                ("apiVersion",), f"it must be {f'{group}/VERSION' if group else 'v1'}"
            )


def _key(body: Json, namespaced: bool) -> Key:
    metadata = body["metadata"]
    return (metadata.get("namespace") or "default") if namespaced else "", metadata.get("name", "")


def _owners(body: Json) -> list[tuple[str, str, str]]:
    namespace, owners = _key(body, True)[0], []
    suffix = "-" + body["metadata"].get("labels", {}).get(TEMPLATE_HASH, "")
    for owner in body["metadata"].get("ownerReferences", ()):
        kind, name = owner.get("kind", ""), owner.get("name", "")
        owners.append((kind, namespace, name))
        # A Deployment's ReplicaSet is named after it, so that need not be in the dump.
        if kind == "ReplicaSet" and name.endswith(suffix):
            owners.append(("Deployment", namespace, name.removesuffix(suffix)))
    return owners
