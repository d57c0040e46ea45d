"""Reads a node. Heartbeat times and image lists are skipped, so status noise logs nothing."""

import msgspec
from msgspec import Raw, field

from wakeline.events.facts.nodes import Node, Taint
from wakeline.events.facts.quantities import Quantity, parse_amounts
from wakeline.events.facts.selectors import Selector, selects
from wakeline.services.common.kube.reading.common import (
    ApiObject,
    Condition,
    Metadata,
    read_optional_time_ms,
)


class _Spec(ApiObject):
    taints: list[Taint] | None = None
    unschedulable: bool = False


class _Status(ApiObject):
    allocatable: dict[str, Quantity] | None = None
    capacity: dict[str, Quantity] | None = None
    conditions: list[Condition] | None = None
    declared_features: list[str] | None = None


class _Node(ApiObject):
    metadata: Metadata
    spec: _Spec = field(default_factory=_Spec)
    status: _Status = field(default_factory=_Status)


_decode = msgspec.json.Decoder(_Node).decode


def read_node(raw: Raw | bytes, pool: Selector = ()) -> Node:
    node = _decode(raw)
    labels = dict(sorted((node.metadata.labels or {}).items()))
    readiness = [each for each in node.status.conditions or () if each.type == "Ready"]
    return Node(
        uid=node.metadata.uid,
        name=node.metadata.name,
        allocatable=parse_amounts(node.status.allocatable or node.status.capacity),
        labels=labels,
        taints=tuple(node.spec.taints or ()),
        unschedulable=node.spec.unschedulable,
        ready=all(each.status == "True" for each in readiness),
        excluded=not selects(pool, labels),
        declared_features=tuple(sorted(node.status.declared_features or ())),
        ready_ms=read_optional_time_ms(readiness[0].last_transition_time) if readiness else 0,
    )
