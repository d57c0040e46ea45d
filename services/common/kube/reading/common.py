"""The parts that all Kubernetes objects share: metadata, conditions and selectors."""

import functools
import re
from datetime import datetime

import msgspec
from msgspec import Raw, Struct

from wakeline.events.facts.selectors import NodeTerm, Requirement, Selector
from wakeline.services.common.kube.nesting import decode_at_any_depth

# What a reader raises for an object that it cannot understand.
UNREADABLE = (msgspec.DecodeError, ValueError, RecursionError)
_TRACEPARENT = re.compile(r"[0-9a-f]{2}-[0-9a-f]{32}-[0-9a-f]{16}-[0-9a-f]{2}")


class ApiObject(Struct, rename="camel", gc=False):
    """A part of a Kubernetes object. Fields that are not declared are skipped unread."""


class Unread(ApiObject):
    """Only its presence matters."""


class OwnerReference(ApiObject):
    kind: str = ""
    name: str = ""
    uid: str = ""
    api_version: str = ""
    controller: bool | None = False


class Identity(ApiObject):
    uid: str = ""
    name: str = ""
    namespace: str = ""
    resource_version: str = ""


class Metadata(Identity):
    labels: dict[str, str] | None = None
    annotations: dict[str, str] | None = None
    owner_references: list[OwnerReference] | None = None
    finalizers: list[str] | None = None
    generation: int = 0
    creation_timestamp: str | None = None
    deletion_timestamp: str | None = None

    def controller(self) -> OwnerReference | None:
        """The owner that manages the object, or else the first."""
        owners = self.owner_references
        return next((each for each in owners if each.controller), owners[0]) if owners else None

    def traceparent(self) -> str:
        text = (self.annotations or {}).get("traceparent")
        return text if text and _TRACEPARENT.fullmatch(text) else ""


class Condition(ApiObject):
    type: str = ""
    status: str = ""
    reason: str = ""
    message: str = ""
    last_transition_time: str | None = None


class Expression(ApiObject):
    key: str
    operator: str
    values: list[str] | None = None


class LabelSelector(ApiObject):
    match_labels: dict[str, str] | None = None
    match_expressions: list[Expression] | None = None


class NodeSelectorTerm(ApiObject):
    match_expressions: list[Expression] | None = None
    match_fields: list[Expression] | None = None


class NodeSelector(ApiObject):
    node_selector_terms: list[NodeSelectorTerm] | None = None


class _Identified(ApiObject):
    metadata: Identity


class _Described(ApiObject):
    metadata: Metadata


_decode_identified = msgspec.json.Decoder(_Identified).decode


def read_metadata(raw: Raw | bytes) -> Metadata:
    return msgspec.json.decode(raw, type=_Described).metadata


def read_identity(raw: Raw) -> Identity:
    return decode_at_any_depth(_decode_identified, raw).metadata


@functools.lru_cache(maxsize=4096)
def read_time_ms(text: str | None) -> int:
    return int(datetime.fromisoformat(text).timestamp() * 1000) if text else 0


def read_optional_time_ms(text: str | None) -> int:
    """For a time that no decision needs, so that a bad one does not make its object unreadable."""
    try:
        return max(0, read_time_ms(text))
    except (ValueError, OverflowError):
        return 0


def read_requirements(expressions: list[Expression] | None) -> Selector:
    return tuple(
        Requirement(each.key, each.operator, tuple(each.values or ())) for each in expressions or ()
    )


def read_selector(selector: LabelSelector | None) -> Selector | None:
    if selector is None:
        return None
    pairs = sorted((selector.match_labels or {}).items())
    exact = tuple(Requirement(key, "In", (value,)) for key, value in pairs)
    return exact + read_requirements(selector.match_expressions)


def read_node_term(term: NodeSelectorTerm, weight: int = 0) -> NodeTerm:
    labels, fields = read_requirements(term.match_expressions), read_requirements(term.match_fields)
    return NodeTerm(labels, fields, weight)


def read_node_selector(selector: NodeSelector | None) -> tuple[NodeTerm, ...] | None:
    if selector is None:
        return None
    return tuple(map(read_node_term, selector.node_selector_terms or ()))
