"""Label and field selectors, as the simulated API server reads them."""

import re
from collections.abc import Callable
from functools import lru_cache
from typing import Any

from wakeline.events.errors import InputError
from wakeline.events.facts.selectors import selects as matches
from wakeline.services.common.kube.interface import Json, Refused, Resource, Scope
from wakeline.services.common.kube.reading.label_query import parse_label_query

Test = Callable[[Json], bool]

_FIELD_TERM = re.compile(r"([\w.]+)(==|=|!=)(.*)")
_INVOLVED = ("kind", "namespace", "name", "uid", "apiVersion")
_FIELDS = {
    "pods": (
        *("spec.nodeName", "spec.schedulerName", "spec.restartPolicy", "spec.serviceAccountName"),
        *("status.phase", "status.podIP", "status.nominatedNodeName"),
    ),
    "nodes": ("spec.unschedulable",),
    "namespaces": ("status.phase",),
    "events": ("reason", "type", *(f"involvedObject.{field}" for field in _INVOLVED)),
}


@lru_cache(maxsize=256)
def scope_test(resource: Resource, scope: Scope) -> Test | None:
    """Whether an object is in the scope, or None if every object is."""
    tests = [_field_test(resource, term) for term in scope.fields.split(",") if term]
    if scope.namespace and resource.namespaced:
        tests.append(lambda found: found["metadata"]["namespace"] == scope.namespace)
    if scope.labels.strip():
        try:
            wanted = parse_label_query(scope.labels)
        except InputError as fault:
            raise Refused(str(fault), 400, "BadRequest") from None
        tests.append(lambda found: matches(wanted, found["metadata"].get("labels", {})))
    if len(tests) <= 1:
        return tests[0] if tests else None
    return lambda found: all(test(found) for test in tests)


def selects(selector: Json | None, found: Json) -> bool:
    """A LabelSelector. An empty one selects everything, and a missing one nothing."""
    if selector is None:
        return False
    labels = found["metadata"].get("labels", {})
    for term in selector.get("matchExpressions", ()):
        operator, key = term["operator"], term["key"]
        hit = labels.get(key) in term["values"] if operator in ("In", "NotIn") else key in labels
        if hit != (operator in ("In", "Exists")):
            return False
    return all(labels.get(key) == value for key, value in selector.get("matchLabels", {}).items())


def _field_test(resource: Resource, term: str) -> Test:
    match = _FIELD_TERM.fullmatch(term)
    supported = ("metadata.name", "metadata.namespace", *_FIELDS.get(resource.plural, ()))
    if not match or match[1] not in supported:
        raise Refused(f"field label not supported: {term}", 400, "BadRequest")
    steps, equal, wanted = match[1].split("."), match[2] != "!=", match[3]
    unset = "false" if match[1] == "spec.unschedulable" else ""

    def test(found: Json) -> bool:
        value: Any = found
        for step in steps:
            value = value.get(step) if value else None
        return bool((("true" if value is True else value or unset) == wanted) == equal)

    return test
