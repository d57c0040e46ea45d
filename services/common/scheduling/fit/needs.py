"""What a pod asks for, worked out once for all pods of one spec and namespace."""

from collections.abc import Callable, Mapping

import msgspec
from msgspec import Struct
from msgspec.structs import replace

from wakeline.events.facts.pods import Pod, PodSpec, PodTerm
from wakeline.events.facts.selectors import CUT_DOWN_LABEL, Requirement, Selector, selects
from wakeline.services.common.scheduling.fit import reasons
from wakeline.services.common.scheduling.fit.bounded import Bounded
from wakeline.services.common.scheduling.fit.room import EXACT_BELOW

NamespaceLabels = Callable[[str], Mapping[str, str]]
_CUT_DOWN: Selector = (Requirement(CUT_DOWN_LABEL, "In", ("",)),)
_encode = msgspec.json.Encoder(order="deterministic").encode


class Matcher(Struct, frozen=True, cache_hash=True, gc=False):
    """Which pods a term or a spread constraint is about."""

    selector: Selector | None
    namespaces: tuple[str, ...]
    namespace_selector: Selector | None = None
    skips_terminating: bool = False

    def matches(self, pod: Pod, labels_of: NamespaceLabels) -> bool:
        if pod.namespace not in self.namespaces and (
            self.namespace_selector is None
            or not selects(self.namespace_selector, labels_of(pod.namespace))
        ):
            return False
        return selects(self.selector, pod.labels) and not (
            self.skips_terminating and pod.terminating
        )


class Term(Struct, frozen=True, cache_hash=True, gc=False):
    """A term of pod affinity that no longer depends on whose it is."""

    matcher: Matcher
    topology_key: str
    weight: int


class Needs:
    def __init__(self, spec: PodSpec, namespace: str) -> None:
        self.spec = spec
        self.key = _encode((namespace, spec))
        self.barred = reasons.barred(spec)
        self.requests = tuple(sorted(item for item in spec.requests.items() if item[1]))
        self.is_vast = any(amount >= EXACT_BELOW for _, amount in self.requests)
        # Equal for all pods that the nodes' own labels, taints and features treat alike.
        self.node_key = _encode(
            (
                spec.node_selector,
                spec.node_affinity,
                spec.tolerations,
                spec.preferred_nodes,
                spec.node_features,
            )
        )
        self.affinity = _resolve(spec.affinity, namespace)
        self.anti_affinity = _with_doubts(_resolve(spec.anti_affinity, namespace))
        self.preferred = _resolve(spec.preferred_pods, namespace)
        # A resident must match every term of a required affinity to count for any.
        self.partners = tuple(term.matcher for term in self.affinity)
        # As in kube-scheduler, a spread constraint with an empty selector counts no pods.
        spread = [
            (rule, Matcher(rule.selector or None, (namespace,), skips_terminating=True))
            for rule in spec.spread
        ]
        self.hard_spread = tuple(each for each in spread if each[0].required)
        self.soft_spread = tuple(each for each in spread if not each[0].required)
        selectors = [term.selector for term in spec.affinity]
        selectors += [rule.selector for rule in spec.spread]
        # The pod's own labels that these look at.
        self.label_keys = frozenset(test.key for each in selectors for test in each or ())
        self.has_pod_rules = bool(
            spec.affinity or spec.anti_affinity or self.hard_spread or spec.host_ports
        )


class NeedsCache:
    def __init__(self) -> None:
        # An entry keeps its spec alive, so the id cannot pass to another object.
        self._known: Bounded[tuple[int, str], Needs] = Bounded(20_000)

    def of(self, pod: Pod) -> Needs:
        key = (id(pod.spec), pod.namespace)
        return self._known.get(key) or self._known.keep(key, Needs(pod.spec, pod.namespace))


def _with_doubts(terms: tuple[Term, ...]) -> tuple[Term, ...]:
    """Anti-affinity also holds against a pod or a namespace whose labels are not all known."""
    found = dict.fromkeys(terms)
    for term in terms:
        matcher = term.matcher
        doubts = [replace(matcher, selector=_CUT_DOWN)] if matcher.selector else []
        if matcher.namespace_selector:
            doubts += [Matcher(each.selector, (), _CUT_DOWN) for each in (matcher, *doubts)]
        found.update(dict.fromkeys(Term(each, term.topology_key, term.weight) for each in doubts))
    return tuple(found)


def _resolve(terms: tuple[PodTerm, ...], own_namespace: str) -> tuple[Term, ...]:
    resolved = []
    for term in terms:
        is_own = not term.namespaces and term.namespace_selector is None
        namespaces = (own_namespace,) if is_own else term.namespaces
        matcher = Matcher(term.selector, namespaces, term.namespace_selector)
        resolved.append(Term(matcher, term.topology_key, term.weight))
    return tuple(resolved)
