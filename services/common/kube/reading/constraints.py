"""Reads where a pod may go and where it would like to: affinity, spread, ports and volumes."""

from collections.abc import Mapping
from typing import Any

import msgspec

from wakeline.events.facts.pods import HostPort, PodTerm, Spread
from wakeline.events.facts.selectors import Requirement, Selector
from wakeline.events.features import DEVICE_CLAIMS, NODE_FEATURES
from wakeline.services.common.kube.reading.common import (
    read_node_selector,
    read_node_term,
    read_selector,
)
from wakeline.services.common.kube.reading.node_features import read_node_features
from wakeline.services.common.kube.reading.pod_shape import (
    Affinity,
    AffinityTerm,
    ClaimSource,
    Spec,
    SpreadConstraint,
)

Labels = Mapping[str, str]
# Fields of PodSpec, by name.
Fields = dict[str, Any]

# Each bars a pod until the shim has tied it to its PodGroup or Workload.
SCHEDULING_GROUP, WORKLOAD_REFERENCE = "a scheduling group", "a workload reference"

# Disks named in the pod itself have rules for sharing and attaching that Wakeline does not check.
_INLINE_DISKS = (
    "awsElasticBlockStore",
    "azureDisk",
    "cinder",
    "gcePersistentDisk",
    "iscsi",
    "portworxVolume",
    "rbd",
    "vsphereVolume",
)


def read_constraints(spec: Spec, pod_name: str, labels: Labels) -> Fields:
    fields: Fields = {"host_ports": _host_ports(spec)}
    unsupported = [DEVICE_CLAIMS] if spec.resource_claims else []
    if spec.workload_ref:
        unsupported.append(WORKLOAD_REFERENCE)
    if spec.scheduling_group:
        unsupported.append(SCHEDULING_GROUP)
    if features := read_node_features(spec):
        fields["node_features"] = features
        unsupported.append(NODE_FEATURES)
    if spec.node_selector:
        fields["node_selector"] = dict(sorted(spec.node_selector.items()))
    if spec.tolerations:
        fields["tolerations"] = tuple(spec.tolerations)
    if spec.affinity:
        fields |= _affinity(spec.affinity, labels)
    if spec.topology_spread_constraints:
        fields["spread"] = tuple(_spread(each, labels) for each in spec.topology_spread_constraints)
    if spec.volumes:
        sources: set[str] = set().union(*spec.volumes)
        if "persistentVolumeClaim" in sources or "ephemeral" in sources:
            fields |= _claims(spec, pod_name)
        if not sources.isdisjoint(_INLINE_DISKS):
            unsupported += [f"an inline {disk} volume" for disk in _INLINE_DISKS if disk in sources]
    fields["unsupported"] = tuple(unsupported)
    return fields


def _affinity(affinity: Affinity, labels: Labels) -> Fields:
    fields: Fields = {}
    if nodes := affinity.node_affinity:
        fields["node_affinity"] = read_node_selector(nodes.required)
        fields["preferred_nodes"] = tuple(
            read_node_term(each.preference, each.weight) for each in nodes.preferred or ()
        )
    preferred: list[PodTerm] = []
    for name, rules, sign in (
        ("affinity", affinity.pod_affinity, 1),
        ("anti_affinity", affinity.pod_anti_affinity, -1),
    ):
        if rules:
            fields[name] = tuple(_term(each, labels, 0) for each in rules.required or ())
            for each in rules.preferred or ():
                preferred.append(_term(each.pod_affinity_term, labels, sign * each.weight))
    fields["preferred_pods"] = tuple(preferred)
    return fields


def _term(term: AffinityTerm, labels: Labels, weight: int) -> PodTerm:
    selector = _with_keys(read_selector(term.label_selector), term.match_label_keys, "In", labels)
    return PodTerm(
        term.topology_key,
        _with_keys(selector, term.mismatch_label_keys, "NotIn", labels),
        tuple(sorted(term.namespaces or ())),
        read_selector(term.namespace_selector),
        weight,
    )


def _spread(rule: SpreadConstraint, labels: Labels) -> Spread:
    return Spread(
        rule.topology_key,
        rule.max_skew,
        _with_keys(read_selector(rule.label_selector), rule.match_label_keys, "In", labels),
        required=rule.when_unsatisfiable != "ScheduleAnyway",
        min_domains=rule.min_domains or 1,
        honors_affinity=rule.node_affinity_policy != "Ignore",
        honors_taints=rule.node_taints_policy == "Honor",
    )


def _with_keys(
    selector: Selector | None, keys: list[str] | None, operator: str, labels: Labels
) -> Selector | None:
    """Newer API servers have merged these keys already, with the values of that time."""
    if selector is None or not keys:
        return selector
    merged = {test.key for test in selector if test.operator == operator}
    missing = [key for key in keys if key in labels and key not in merged]
    return selector + tuple(Requirement(key, operator, (labels[key],)) for key in missing)


def _host_ports(spec: Spec) -> tuple[HostPort, ...]:
    lasting = spec.containers or []
    if spec.init_containers:
        lasting = lasting + [c for c in spec.init_containers if c.restart_policy == "Always"]
    found = []
    for container in lasting:
        for port in container.ports or ():
            if number := port.host_port or (port.container_port if spec.host_network else 0):
                found.append(HostPort(number, port.protocol or "TCP", port.host_ip or "0.0.0.0"))
    return tuple(found)


def _claims(spec: Spec, pod_name: str) -> Fields:
    named: list[str] = []
    ephemeral: list[str] = []
    for volume in spec.volumes or ():
        if source := volume.get("persistentVolumeClaim"):
            named.append(msgspec.json.decode(source, type=ClaimSource).claim_name)
        elif "ephemeral" in volume:
            name = msgspec.json.decode(volume.get("name", b'""'), type=str)
            ephemeral.append(f"{pod_name}-{name}")
    return {"claims": tuple(dict.fromkeys(named + ephemeral)), "ephemeral_claims": tuple(ephemeral)}
