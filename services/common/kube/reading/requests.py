"""What a pod costs a node, by kube-scheduler's rules."""

from wakeline.events.facts.nodes import Amounts
from wakeline.events.facts.quantities import parse_thousandths, to_amount
from wakeline.projections.nodes import add_amounts
from wakeline.services.common.kube.reading.pod_shape import (
    Container,
    ContainerStatus,
    Quantities,
    Resources,
    Spec,
    Status,
)

# Sums are made in thousandths and rounded once, as Kubernetes does.
Thousandths = dict[str, int]


def read_requests(spec: Spec, status: Status) -> Amounts:
    statuses: dict[str, ContainerStatus] = {}
    for each in (*(status.container_statuses or ()), *(status.init_container_statuses or ())):
        if each.resources is not None or each.allocated_resources is not None:
            statuses[each.name] = each
    resize = status.condition("PodResizePending") if statuses or spec.resources else None
    infeasible = resize is not None and resize.reason == "Infeasible"

    total: Thousandths = {}
    for container in spec.containers or ():
        add_amounts(total, _charged(container, statuses.get(container.name), infeasible))
    sidecars: Thousandths = {}
    startup_peak: Thousandths = {}
    for container in spec.init_containers or ():
        charged = _charged(container, statuses.get(container.name), infeasible)
        if container.restart_policy == "Always":
            add_amounts(sidecars, charged)
        else:
            add_amounts(charged, sidecars)
            _raise_to(startup_peak, charged)
    if spec.init_containers:
        add_amounts(total, sidecars)
        _raise_to(total, startup_peak)
    if spec.resources:
        _apply_pod_level(total, spec.resources, _held(status), infeasible)
    if spec.overhead:
        add_amounts(total, _parse(spec.overhead))
    total["pods"] = 1000
    return {name: to_amount(name, total[name]) for name in sorted(total) if total[name]}


def _charged(container: Container, status: ContainerStatus | None, infeasible: bool) -> Thousandths:
    """During a resize, the largest of what is asked, allocated and in use."""
    if status is None:
        return _asked(container.resources)
    charged = _held(status)
    if not infeasible:
        _raise_to(charged, _asked(container.resources))
    return charged


def _held(status: ContainerStatus | Status) -> Thousandths:
    """The larger of what the kubelet has allocated and what is in use."""
    held = _parse(status.allocated_resources)
    if status.resources and status.resources.requests != status.allocated_resources:
        _raise_to(held, _parse(status.resources.requests))
    return held


def _asked(resources: Resources | None) -> Thousandths:
    """A limit stands in for a missing request, as it does once the API server has seen the pod."""
    return _parse(resources.limits) | _parse(resources.requests) if resources else {}


def _apply_pod_level(
    total: Thousandths, resources: Resources, held: Thousandths, infeasible: bool
) -> None:
    asked = _asked(resources)
    for name, amount in asked.items():
        huge_pages = name.startswith("hugepages-")
        stated = name in (resources.requests or ())
        if huge_pages or (name in ("cpu", "memory") and (stated or name not in total)):
            total[name] = amount
    for name, amount in held.items() if asked else ():
        if name in ("cpu", "memory") or name.startswith("hugepages-"):
            total[name] = amount if infeasible else max(amount, total.get(name, 0))


def _parse(quantities: Quantities) -> Thousandths:
    if not quantities:
        return {}
    return {name: parse_thousandths(quantity) for name, quantity in quantities.items()}


def _raise_to(peak: Thousandths, other: Thousandths) -> None:
    for name, amount in other.items():
        peak[name] = max(peak.get(name, 0), amount)
