"""Gives a pod the topology that its owner asks, and the levels that Topology objects define."""

from collections.abc import Iterable
from typing import Annotated

from msgspec import Meta, Raw
from msgspec.structs import replace

from wakeline.events.facts.membership import BY_WORKER_SET
from wakeline.events.facts.pods import Pod, Topology
from wakeline.events.features import NESTED_TOPOLOGY, REQUIRED_TOPOLOGY
from wakeline.services.common.kube.owners.parts import decode
from wakeline.services.common.kube.reading.common import ApiObject
from wakeline.services.common.kube.reading.topology import whole_unit

_NONE = Topology()
# Each fact of a pod repeats them.
_MOST_TOPOLOGIES = 16


class _TopologyLevel(ApiObject):
    node_label: Annotated[str, Meta(min_length=1, max_length=317)]


class _TopologySpec(ApiObject):
    levels: Annotated[list[_TopologyLevel], Meta(max_length=32)] = []


class _Topology(ApiObject):
    spec: _TopologySpec


def read_levels(raw: Raw | bytes) -> tuple[str, ...]:
    """The node labels of Kueue's or KAI's Topology, widest first."""
    return tuple(each.node_label for each in decode(raw, _Topology).spec.levels)


def inherited(pod: Pod) -> Topology | None:
    """The part of its topology that is its owner's."""
    marks, has = pod.spec.membership, pod.spec.topology or _NONE
    required = has.required if marks.owner_requires else ""
    preferred = has.preferred if marks.owner_prefers else ()
    return Topology("", required, preferred) if required or preferred else None


def combined(first: Topology | None, second: Topology | None) -> Topology | None:
    if not (first and second):
        return first or second
    return Topology("", first.required or second.required, first.preferred or second.preferred)


def with_owners_topology(pod: Pod, before: Pod, asked: Topology | None) -> Pod:
    """`before` is the pod before its gang was inferred. What it asks for itself wins."""
    spec, marks = pod.spec, pod.spec.membership
    if not (asked or spec.topology):
        return pod
    has, asked = spec.topology or _NONE, asked or _NONE
    own_required = "" if marks.owner_requires else has.required
    own_preferred = () if marks.owner_prefers else has.preferred
    required, preferred = own_required or asked.required, own_preferred or asked.preferred
    was, part = whole_unit(before), ""
    # What an owner requires is for all of its pods together.
    is_whole = required != own_required and not (pod.owner and pod.owner.kind == BY_WORKER_SET)
    if was and has.unit.startswith(f"{was} ") and not is_whole:
        part = has.unit.removeprefix(was)
    topology = Topology(whole_unit(pod) + part, required, preferred)
    marks = replace(
        marks, owner_requires=required != own_required, owner_prefers=preferred != own_preferred
    )
    needs = (REQUIRED_TOPOLOGY,) if required and REQUIRED_TOPOLOGY not in spec.unsupported else ()
    spec = replace(
        spec,
        topology=topology if required or preferred else None,
        membership=marks,
        unsupported=(*spec.unsupported, *needs),
    )
    return replace(pod, spec=spec)


def with_levels(pod: Pod, topologies: Iterable[tuple[str, ...]]) -> Pod:
    """All Topology objects count, since a pod does not say which one Kueue would use."""
    spec, rule = pod.spec, pod.spec.topology
    assert rule
    labels, found = {rule.required, *rule.preferred}, set()
    for levels in topologies:
        if last := max((at for at, label in enumerate(levels) if label in labels), default=0):
            found.add(levels[: last + 1])
    rule = replace(rule, levels=tuple(sorted(found)[:_MOST_TOPOLOGIES]))
    is_new = rule.wider_than(rule.required) and NESTED_TOPOLOGY not in spec.unsupported
    unsupported = (*spec.unsupported, NESTED_TOPOLOGY) if is_new else spec.unsupported
    return replace(pod, spec=replace(spec, topology=rule, unsupported=unsupported))
