"""Pod affinity and anti-affinity: a pod's own terms, and those of residents about it."""

from collections.abc import Collection, Iterable, Iterator, Sequence

from msgspec import Struct
from msgspec.structs import replace

from wakeline.events.facts.nodes import Node
from wakeline.events.facts.pods import Pod, PodSpec, PodTerm
from wakeline.events.facts.selectors import CUT_DOWN_LABEL, Requirement, Selector, selects
from wakeline.projections.namespaces import NAME_LABEL
from wakeline.services.common.scheduling.constraints.interface import (
    Constraint,
    NodeSets,
    Reason,
    Remedy,
    Scores,
    scaled,
)
from wakeline.services.common.scheduling.nodes.grid import ALL, Mask, Rows, Verdicts
from wakeline.services.common.scheduling.nodes.matcher import Matcher
from wakeline.services.common.scheduling.nodes.pod_info import PerSpec, kinds_of
from wakeline.services.common.scheduling.nodes.residents import Resident
from wakeline.services.common.scheduling.nodes.snapshot import Snapshot
from wakeline.services.common.scheduling.nodes.tally import SelectorIndex
from wakeline.services.common.scheduling.topics import NAMESPACES, TOPOLOGY, Topic

POD_AFFINITY = "PodAffinity"
POD_ANTI_AFFINITY = "PodAntiAffinity"
RESIDENT_ANTI_AFFINITY = "ResidentAntiAffinity"
# Against 100 points for room, as with kube-scheduler's default weights.
_PREFERRED_POD_POINTS = 200
_CUT_DOWN: Selector = (Requirement(CUT_DOWN_LABEL, "In", ("",)),)


class Term(Struct, frozen=True, cache_hash=True, gc=False):
    """A term that no longer depends on whose it is."""

    matcher: Matcher
    topology_key: str
    weight: int


class _Terms:
    def __init__(self, spec: PodSpec, namespace: str) -> None:
        self.affinity = _resolve(spec.affinity, namespace)
        self.anti_affinity = _with_doubts(_resolve(spec.anti_affinity, namespace))
        self.preferred = _resolve(spec.preferred_pods, namespace)
        # A resident must match every term of a required affinity to count for any.
        self.partners = tuple(term.matcher for term in self.affinity)
        self.tallied: list[tuple[Matcher, ...]] = [self.partners] if self.partners else []
        self.tallied += ((term.matcher,) for term in self.anti_affinity + self.preferred)
        # Those that bear on other pods once it has a node, with whether they do so only by score.
        self.held = [(term, False) for term in self.anti_affinity]
        self.held += ((term, True) for term in self.affinity + self.preferred)
        # Those of its anti-affinity are watched as soon as one such pod is placed.
        self.label_keys = _keys(self.affinity + self.anti_affinity)


class PodAffinity(Constraint):
    ignores_requests = True
    reasons = {
        POD_AFFINITY: Reason("node(s) didn't match pod affinity rules", True),
        POD_ANTI_AFFINITY: Reason("node(s) didn't match pod anti-affinity rules"),
        RESIDENT_ANTI_AFFINITY: Reason("node(s) didn't satisfy existing pods anti-affinity rules"),
    }

    def __init__(self, snapshot: Snapshot) -> None:
        super().__init__(snapshot)
        self._terms_of = PerSpec(_Terms).of
        self._labels_of = snapshot.pods.labels_of
        # The terms of residents: required anti-affinity, and all that only count in the score.
        self._anti_affinity_terms: SelectorIndex[Term] = SelectorIndex(self._labels_of)
        self._scoring_terms: SelectorIndex[Term] = SelectorIndex(self._labels_of)
        # From the start, since residents' terms bear on pods that have none.
        snapshot.residents.follow(self)

    def tracks(self, pod: Pod) -> bool:
        spec = pod.spec
        return bool(spec.anti_affinity or spec.affinity or spec.preferred_pods)

    def applies(self, pod: Pod) -> bool:
        of_residents = self._anti_affinity_terms.tallies or self._scoring_terms.tallies
        return bool(of_residents) or self.tracks(pod)

    def prepare_for(self, pod: Pod) -> Iterable[None]:
        return self.snapshot.pods.prepare(self._terms_of(pod).tallied)

    def filter(self, pod: Pod, at: Rows) -> Verdicts:
        own, sums = self._terms_of(pod), self.snapshot.sums
        if own.affinity:
            yield from self._affinity_verdicts(pod, own, at)
        for term in own.anti_affinity:
            rivals = self.snapshot.pods.matching((term.matcher,))
            if rivals.by_node:
                yield POD_ANTI_AFFINITY, sums.any_near(rivals, term.topology_key, at)
        for term, holders in self._anti_affinity_terms.matching(pod):
            yield RESIDENT_ANTI_AFFINITY, sums.any_near(holders, term.topology_key, at)

    def score(self, pod: Pod, fits: Mask) -> Scores:
        if not pod.spec.preferred_pods and not self._scoring_terms.tallies:
            return ()
        index, sums = self.snapshot.pods, self.snapshot.sums
        pulls = [(term, index.matching((term.matcher,))) for term in self._terms_of(pod).preferred]
        pulls += self._scoring_terms.matching(pod)
        # A resident's required affinity has no weight, and counts as the least there is.
        pull = sum(
            (term.weight or 1) * sums.count_near(tally, term.topology_key, ALL)
            for term, tally in pulls
        )
        points = scaled(pull, fits, _PREFERRED_POD_POINTS) if pulls else None
        return () if points is None else [("preferred pod affinity", points)]

    def reserve(self, resident: Resident) -> None:
        self._count(resident, 1)

    def unreserve(self, resident: Resident) -> None:
        self._count(resident, -1)

    def label_keys(self, pod: Pod) -> Collection[str]:
        return self._terms_of(pod).label_keys if self.tracks(pod) else ()

    def kinds(self, pod: Pod) -> Iterator[str]:
        own, of_residents = self._terms_of(pod), self._anti_affinity_terms.candidates(pod)
        terms = [*own.affinity, *own.anti_affinity]
        terms += [term for term, _ in of_residents if selects(term.matcher.selector, pod.labels)]
        tests = (test for term in terms for test in term.matcher.namespace_selector or ())
        if any(test.key != NAME_LABEL for test in tests):
            yield "namespaces"

    def changed_by(self, resident: Resident) -> Iterable[Topic]:
        return self._terms_of(resident.pod).anti_affinity

    def retry_on(self, pod: Pod, codes: Collection[str]) -> Iterator[Topic]:
        own = self._terms_of(pod)
        terms = [*own.affinity] if POD_AFFINITY in codes else []
        terms += own.anti_affinity if POD_ANTI_AFFINITY in codes else ()
        for term in terms:
            yield from (TOPOLOGY, *term.matcher.topics())
        if RESIDENT_ANTI_AFFINITY in codes:
            for term, _ in self._anti_affinity_terms.candidates(pod):
                yield from (TOPOLOGY, NAMESPACES, term)

    def node_sets(self, pods: Sequence[Pod]) -> Sequence[NodeSets]:
        """Members that must be near each other follow the first, so its domain must hold all."""
        kinds = kinds_of(pods)
        followers = [pod for pod in kinds if pod.spec.affinity]
        terms = [self._terms_of(pod) for pod in followers]
        if not followers or any(map(self._has_partners, terms)):
            return ()
        keys, grid = (
            [term.topology_key for own in terms for term in own.affinity],
            self.snapshot.grid,
        )
        narrowest = NodeSets(POD_AFFINITY, max(keys, key=lambda key: grid.domains(key).slots))
        alike = len(followers) == len(kinds) and all(e.affinity == terms[0].affinity for e in terms)
        if alike and all(self._is_first(pod, terms[0]) for pod in kinds):
            return [narrowest]
        # Some follow others, which often needs one domain, but need not.
        return [narrowest, NodeSets()]

    def keeps_apart(self, pods: Sequence[Pod]) -> str:
        shared = [self._terms_of(pod).anti_affinity for pod in pods]
        for term in shared[0]:
            # Which namespaces a selector matches can change while the gang waits.
            matcher = replace(term.matcher, namespace_selector=None)
            if all(term in each for each in shared) and all(
                matcher.matches(pod, self._labels_of) for pod in pods
            ):
                return term.topology_key
        return ""

    def concerns(self, pod: Pod, other: Pod) -> bool:
        return any(
            term.matcher.matches(repelled, self._labels_of)
            for repelling, repelled in ((pod, other), (other, pod))
            if repelling.spec.anti_affinity
            for term in self._terms_of(repelling).anti_affinity
        )

    def repellers(self, pod: Pod) -> Iterator[tuple[str, Collection[str]]]:
        for term in self._terms_of(pod).anti_affinity:
            yield term.topology_key, self.snapshot.pods.matching((term.matcher,)).by_node
        for term, holders in self._anti_affinity_terms.matching(pod):
            yield term.topology_key, holders.by_node

    def labels_watched_by(self, other: Pod) -> Iterable[str]:
        return _keys(self._terms_of(other).anti_affinity) if other.spec.anti_affinity else ()

    def remedy(self, pod: Pod, code: str, node: Node) -> Remedy | None:
        if code == POD_AFFINITY:
            return Remedy("drop its required pod affinity", replace(pod.spec, affinity=()))
        if code == POD_ANTI_AFFINITY:
            spec = replace(pod.spec, anti_affinity=())
            return Remedy("drop its required pod anti-affinity", spec)
        return None

    def _is_first(self, pod: Pod, own: _Terms) -> bool:
        """The first of pods that must be near each other may go anywhere."""
        return not self._has_partners(own) and all(
            matcher.matches(pod, self._labels_of) for matcher in own.partners
        )

    def _has_partners(self, own: _Terms) -> bool:
        partners, sums = self.snapshot.pods.matching(own.partners), self.snapshot.sums
        return any(sums.of(partners, term.topology_key).total for term in own.affinity)

    def _affinity_verdicts(self, pod: Pod, own: _Terms, at: Rows) -> Verdicts:
        partners, sums = self.snapshot.pods.matching(own.partners), self.snapshot.sums
        is_first = self._is_first(pod, own)
        for key in (term.topology_key for term in own.affinity):
            if is_first:
                yield POD_AFFINITY, self.snapshot.grid.domains(key).missing[at]
            else:
                yield POD_AFFINITY, ~sums.any_near(partners, key, at)

    def _count(self, resident: Resident, count: int) -> None:
        for term, is_scoring in self._terms_of(resident.pod).held:
            index = self._scoring_terms if is_scoring else self._anti_affinity_terms
            if (tally := index.tallies.get(term)) is None:
                tally = index.add(term, (term.matcher,))
                self.snapshot.watch_labels(_keys([term]))
                self.snapshot.applies_revision += 1
            tally.add(resident.node, count)
            if not tally.by_node:
                index.remove(term)
                self.snapshot.applies_revision += 1


def _keys(terms: Iterable[Term]) -> set[str]:
    return {test.key for term in terms for test in term.matcher.selector or ()}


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
