"""Who lives where, as far as the rules between pods need to know.

At first it holds only the residents whose own terms bear on newcomers. It takes in all the others
when a pod first asks about its neighbours, their ports or their claims.
"""

from collections import deque
from collections.abc import Collection, Hashable, Iterable
from itertools import chain
from typing import TypeVar

from msgspec import Struct

from wakeline.events.facts.pods import HostPort, Pod
from wakeline.events.facts.selectors import Selector
from wakeline.projections.state import State
from wakeline.services.common.scheduling.fit.grid import Grid, Mask
from wakeline.services.common.scheduling.fit.needs import Matcher, NeedsCache, Term
from wakeline.services.common.scheduling.fit.tally import DomainCounts, SelectorIndex, Tally

G = TypeVar("G")
V = TypeVar("V")
ClaimKey = tuple[str, str]
_MOST_SUMS = 512
_SPARE_TALLIES = 2048
_FEW_RESIDENTS = 200
# Stands for the namespace where a label key is expected.
_NAMESPACE = "<namespace>"


class Resident(Struct, frozen=True, gc=False):
    pod: Pod
    node: str

    def stands_for(self, other: "Resident | None") -> bool:
        """Whether it keeps away every pod that the other did."""
        return (
            other is not None
            and self.node == other.node
            and self.pod.labels == other.pod.labels
            and self.pod.spec == other.pod.spec
        )


class Census:
    def __init__(self, state: State, grid: Grid, needs: NeedsCache) -> None:
        self._cluster = state.cluster
        self._grid = grid
        self._needs = needs
        self.labels_of = state.namespaces.labels_of
        # Where pods are taken to be, in spite of the fold. None hides one.
        self.pretended: dict[str, Resident | None] = {}
        # The terms of residents: required anti-affinity, and all that only sway the score.
        self.repelling: SelectorIndex[Term] = SelectorIndex()
        self.swaying: SelectorIndex[Term] = SelectorIndex()
        # Every label key that such a term has looked at.
        self.label_keys: frozenset[str] = frozenset()
        # The sum of the fingerprints of watched tallies.
        self.fingerprint = 0
        self.claim_users: dict[ClaimKey, dict[str, Resident]] = {}
        # Nodes whose residents' claims have changed. The attach counts empty it.
        self.claims_changed: dict[str, None] = {}
        self.claims_on: dict[str, dict[str, Pod]] = {}
        self.claim_count = Tally()

        self._known: dict[str, Resident] = {}
        self._complete = False
        self._before: dict[str, Resident | None] = {}
        self._matching: SelectorIndex[tuple[Matcher, ...]] = SelectorIndex()
        self._by_label: dict[str, dict[str, dict[str, None]]] = {}
        self._ports: dict[tuple[str, int], dict[str, Tally]] = {}
        self._summed: deque[tuple[Tally, Hashable]] = deque()
        for node, usage in self._cluster.usage.items():
            for each in usage.pods.values():
                spec = each.fact.spec
                if spec.anti_affinity or spec.affinity or spec.preferred_pods:
                    resident = self._known[each.fact.uid] = Resident(each.fact, node)
                    self._count_terms(resident, 1)

    def folded(self, uid: str) -> Resident | None:
        pod = self._cluster.pods.get(uid)
        return Resident(pod.fact, pod.node) if pod and pod.takes_room else None

    def pretend(self, uid: str, resident: Resident | None) -> None:
        self.pretended[uid] = resident
        self._put(uid, resident)

    def catch_up(self, changed: dict[str, None]) -> None:
        """Drop all pretence, and take in these pods as they are folded."""
        uids = {**self.pretended, **changed}
        self.pretended.clear()
        for uid in uids:
            self._put(uid, self.folded(uid))

    def look_at(self, selector: Selector) -> None:
        if not all(test.key in self.label_keys for test in selector):
            self.label_keys |= {test.key for test in selector}

    def move_to(self, grid: Grid) -> None:
        self._grid = grid
        while self._summed:
            self._summed.pop()[0].sums.clear()

    def forget_tallies(self, *, namespaces_changed: bool) -> bool:
        """Drop what is stale, or is too much to be all in use. Say if there was any."""
        stale: list[tuple[Matcher, ...]] = []
        tallies = self._matching.tallies
        if len(tallies) > _SPARE_TALLIES + 4 * len(self._cluster.pending):
            stale = list(tallies)
            self._by_label.clear()
        elif namespaces_changed:
            stale = [key for key in tallies if any(each.namespace_selector for each in key)]
        for key in stale:
            self._matching.remove(key)
        return bool(stale)

    def has_lost_anyone(self) -> bool:
        """Whether a resident has left, moved or changed since this was last asked."""
        if not self._before:
            return False
        known, changes, self._before = self._known, self._before, {}
        return any(each and not each.stands_for(known.get(uid)) for uid, each in changes.items())

    def complete(self) -> None:
        if self._complete:
            return
        self._complete = True
        known, pretended = self._known, self.pretended
        newcomers = [
            Resident(each.fact, node)
            for node, usage in self._cluster.usage.items()
            for uid, each in usage.pods.items()
            if uid not in known and uid not in pretended
        ]
        newcomers += [each for uid, each in pretended.items() if each and uid not in known]
        for resident in newcomers:
            known[resident.pod.uid] = resident
            if _has_terms(resident.pod):
                self._count_terms(resident, 1)
        for resident in known.values():
            if resident.pod.spec.host_ports or resident.pod.spec.claims:
                self._count_belongings(resident, 1)

    def matching(self, matchers: tuple[Matcher, ...]) -> Tally:
        """The residents that all of these match."""
        if tally := self._matching.tallies.get(matchers):
            return tally
        self.complete()
        tally = self._matching.add(matchers, matchers[0])
        answers: dict[tuple[int, str, bool], bool] = {}
        for uid in self._suspects(matchers):
            resident = self._known[uid]
            pod = resident.pod
            alike = (id(pod.labels), pod.namespace, pod.terminating)
            if alike not in answers:
                answers[alike] = all(each.matches(pod, self.labels_of) for each in matchers)
            if answers[alike]:
                tally.add(resident.node, 1)
        return tally

    def holding(self, port: HostPort) -> list[Tally]:
        """The residents whose host ports conflict with this one."""
        self.complete()
        by_address = self._ports.get((port.protocol, port.port), {})
        return [
            tally
            for address, tally in by_address.items()
            if port.conflicts_with(HostPort(port.port, port.protocol, address))
        ]

    def summed(
        self, tally: Tally, topology_key: str, scope: Hashable = None, eligible: Mask | None = None
    ) -> DomainCounts:
        """`scope` names the `eligible` nodes, which are looked at only the first time."""
        key = (topology_key, scope)
        if sums := tally.sums.get(key):
            return sums
        if len(self._summed) >= _MOST_SUMS:
            oldest, its_key = self._summed.popleft()
            del oldest.sums[its_key]
        sums = tally.sums[key] = DomainCounts(self._grid, topology_key, eligible)
        self._summed.append((tally, key))
        for node, count in tally.by_node.items():
            sums.add(node, count)
        return sums

    def _suspects(self, matchers: tuple[Matcher, ...]) -> Iterable[str]:
        """The smallest known set of residents that holds every match."""
        demands: list[tuple[str, tuple[str, ...]]] = []
        for each in matchers:
            if each.selector is None:
                return ()
            demands += [(test.key, test.values) for test in each.selector if test.operator == "In"]
            if each.namespace_selector is None:
                demands.append((_NAMESPACE, each.namespaces))
        fewest: list[Collection[str]] = [self._known]
        for key, values in demands:
            # An index costs a pass over all residents, so none is made to narrow down a few.
            if (count := sum(map(len, fewest))) <= _FEW_RESIDENTS:
                break
            groups = [self._labelled(key).get(value, {}) for value in dict.fromkeys(values)]
            if sum(map(len, groups)) < count:
                fewest = list(groups)
        return chain.from_iterable(fewest)

    def _labelled(self, key: str) -> dict[str, dict[str, None]]:
        if key not in self._by_label:
            by_value = self._by_label[key] = {}
            for uid, resident in self._known.items():
                if (value := _label(resident.pod, key)) is not None:
                    by_value.setdefault(value, {})[uid] = None
        return self._by_label[key]

    def _put(self, uid: str, after: Resident | None) -> None:
        if after and not self._complete and not _has_terms(after.pod):
            after = None
        before = self._known.get(uid)
        if before is None and after is None:
            return
        same = after is not None and after.stands_for(before)
        if same and before and after and before.pod.terminating == after.pod.terminating:
            self._known[uid] = after
            return
        self._before.setdefault(uid, before)
        if before:
            self._count(before, -1)
            del self._known[uid]
        if after:
            self._known[uid] = after
            self._count(after, 1)

    def _count(self, resident: Resident, count: int) -> None:
        pod = resident.pod
        if _has_terms(pod):
            self._count_terms(resident, count)
        if not self._complete:
            return
        if pod.spec.host_ports or pod.spec.claims:
            self._count_belongings(resident, count)
        for key, by_value in self._by_label.items():
            if (value := _label(pod, key)) is not None:
                _file(by_value, value, pod.uid, None, count)
        for matchers, tally in self._matching.candidates(pod):
            if all(each.matches(pod, self.labels_of) for each in matchers):
                tally.add(resident.node, count)
                if tally.watched:
                    self.fingerprint += count * hash((resident.node, id(tally)))

    def _count_terms(self, resident: Resident, count: int) -> None:
        needs = self._needs.of(resident.pod)
        for term in needs.anti_affinity:
            self._count_term(self.repelling, term, resident.node, count)
        for term in needs.affinity + needs.preferred:
            self._count_term(self.swaying, term, resident.node, count)

    def _count_term(self, index: SelectorIndex[Term], term: Term, node: str, count: int) -> None:
        tally = index.tallies.get(term)
        if tally is None:
            tally = index.add(term, term.matcher)
            self.look_at(term.matcher.selector or ())
        tally.add(node, count)
        if not tally.by_node:
            index.remove(term)

    def _count_belongings(self, resident: Resident, count: int) -> None:
        pod, node = resident.pod, resident.node
        for port in pod.spec.host_ports:
            number = (port.protocol, port.port)
            tally = self._ports.get(number, {}).get(port.address) or Tally()
            tally.add(node, count)
            _file(self._ports, number, port.address, tally, 1 if tally.by_node else -1)
        for claim in dict.fromkeys(pod.spec.claims):
            _file(self.claim_users, (pod.namespace, claim), pod.uid, resident, count)
        if pod.spec.claims:
            _file(self.claims_on, node, pod.uid, pod, count)
            self.claims_changed[node] = None
            self.claim_count.add(node, count * len(pod.spec.claims))


def _label(pod: Pod, key: str) -> str | None:
    return pod.namespace if key == _NAMESPACE else pod.labels.get(key)


def _has_terms(pod: Pod) -> bool:
    spec = pod.spec
    return bool(spec.anti_affinity or spec.affinity or spec.preferred_pods)


def _file(groups: dict[G, dict[str, V]], group: G, key: str, value: V, count: int) -> None:
    """Put an entry in a group or take it out, and keep no empty group."""
    if count > 0:
        groups.setdefault(group, {})[key] = value
    else:
        del groups[group][key]
        if not groups[group]:
            del groups[group]
