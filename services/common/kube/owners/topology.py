"""Keeps a pod with the gang that was inferred for it, within the topology that its owner asks."""

from msgspec.structs import replace

from wakeline.events.facts.pods import Pod, Topology
from wakeline.events.features import REQUIRED_TOPOLOGY
from wakeline.services.common.kube.reading.topology import whole_unit

_NONE = Topology()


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
    if was and has.unit.startswith(f"{was} "):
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
