"""Kubernetes' selectors in one normal form, and what they match."""

import re
from collections.abc import Mapping

from wakeline.events.base import Fact

# Added, with an empty value, to the labels of a pod or namespace if some had to be left out.
CUT_DOWN_LABEL = "wakeline.dev/cut-down"

_INT64 = re.compile(r"[+-]?[0-9]{1,19}")


class Requirement(Fact, frozen=True):
    """One test of a label: In, NotIn, Exists, DoesNotExist, Gt or Lt."""

    key: str
    operator: str
    values: tuple[str, ...] = ()

    def matches(self, labels: Mapping[str, str]) -> bool:
        value = labels.get(self.key)
        match self.operator:
            case "In":
                return value in self.values
            case "NotIn":
                return value not in self.values
            case "Exists":
                return value is not None
            case "DoesNotExist":
                return value is None
            case "Gt" | "Lt" if value is not None and len(self.values) == 1:
                return compares(value, self.operator, self.values[0])
        return False


# All requirements must hold, so an empty selector matches everything. None matches nothing.
Selector = tuple[Requirement, ...]


def selects(selector: Selector | None, labels: Mapping[str, str]) -> bool:
    for test in selector or ():
        if not test.matches(labels):
            return False
    return selector is not None


class NodeTerm(Fact, frozen=True):
    """One alternative of a node affinity. `weight` is set if it is only preferred."""

    labels: Selector = ()
    fields: Selector = ()
    weight: int = 0

    def matches(self, name: str, labels: Mapping[str, str]) -> bool:
        if not self.labels and not self.fields:
            return False
        return selects(self.labels, labels) and selects(self.fields, {"metadata.name": name})


def compares(value: str, operator: str, bound: str) -> bool:
    """Gt or Lt. Text that is no 64-bit integer passes neither."""
    left, right = _int64(value), _int64(bound)
    if left is None or right is None:
        return False
    return left > right if operator == "Gt" else left < right


def _int64(text: str) -> int | None:
    if _INT64.fullmatch(text) and -(2**63) <= int(text) < 2**63:
        return int(text)
    return None
