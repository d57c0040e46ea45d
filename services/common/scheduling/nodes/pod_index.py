"""Counts the residents that a selector matches. It costs nothing until a pod first asks.

It follows only those that it has counted, or that have come or changed since. So it cannot tell
when the others go, and the indexes by label name pods that have gone until they are made anew.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable
from itertools import chain, islice

from wakeline.events.facts.pods import Pod
from wakeline.projections.state import State
from wakeline.services.common.scheduling.nodes.matcher import Matcher, topics_of
from wakeline.services.common.scheduling.nodes.residents import Follower, Resident, Residents
from wakeline.services.common.scheduling.nodes.tally import SelectorIndex, Tally
from wakeline.services.common.scheduling.topics import Topic
from wakeline.services.common.scheduling.work import Search, Work, finish

_SPARE_TALLIES = 2048
_SPARE_ENTRIES = 2048
_FEW_RESIDENTS = 200
_PODS_PER_WORK = 200
_PODS_AT_ONCE = 50
# Stands for the namespace where a label key is expected.
_NAMESPACE = "<namespace>"
# The UIDs of the pods with each value of a label.
_Index = defaultdict[str, dict[str, None]]


class PodIndex(Follower):
    def __init__(self, state: State, residents: Residents, work: Work) -> None:
        self._cluster = state.cluster
        self._residents, self._work = residents, work
        self.labels_of = state.namespaces.labels_of
        self._matching: SelectorIndex[tuple[Matcher, ...]] = SelectorIndex(self.labels_of)
        self._by_label: dict[str, _Index] = {}
        self._indexed_since = 0

    def prepare(self, matchers: Iterable[tuple[Matcher, ...]]) -> Search[None]:
        """Make these tallies in steps, since each new index costs a pass over all pods."""
        for each in matchers:
            if each not in self._matching.tallies:
                self._tally(each, (yield from self._suspects(each)))
                if self._work.ends_step():
                    yield

    def matching(self, matchers: tuple[Matcher, ...]) -> Tally:
        """The residents that all of these match."""
        tally = self._matching.tallies.get(matchers)
        return tally or self._tally(matchers, finish(self._suspects(matchers)))

    def forget_tallies(self, *, namespaces_changed: bool) -> None:
        """Drop those that are stale, or all if there are more than the waiting pods can need."""
        stale: list[tuple[Matcher, ...]] = []
        tallies = self._matching.tallies
        if len(tallies) > _SPARE_TALLIES + 4 * len(self._cluster.pending):
            stale = list(tallies)
            self._by_label.clear()
        elif namespaces_changed:
            stale = [key for key in tallies if any(each.namespace_selector for each in key)]
        for key in stale:
            self._matching.remove(key)
        if self._indexed_since > _SPARE_ENTRIES + len(self._cluster.pods):
            self._by_label, self._indexed_since = {}, 0

    def tracks(self, pod: Pod) -> bool:
        return True

    def reserve(self, resident: Resident) -> None:
        pod = resident.pod
        self._indexed_since += 1
        for key, by_value in self._by_label.items():
            if (value := _label(pod, key)) is not None:
                by_value[value][pod.uid] = None
        for _, tally in self._matching.matching(pod):
            tally.add(resident.node, 1)

    def unreserve(self, resident: Resident) -> None:
        for _, tally in self._matching.matching(resident.pod):
            tally.add(resident.node, -1)

    def changed_by(self, resident: Resident) -> Iterable[Topic]:
        return topics_of(resident.pod)

    def _tally(self, matchers: tuple[Matcher, ...], suspects: Iterable[str]) -> Tally:
        known, folded = self._residents.follow_changes(self), self._cluster.pods
        tally = self._matching.add(matchers, matchers)
        answers: dict[tuple[int, str, bool], bool] = {}
        for uid in suspects:
            if resident := known.get(uid):
                pod = resident.pod
            elif (state := folded.get(uid)) and state.node:
                pod = state.fact
            else:
                continue
            alike = (id(pod.labels), pod.namespace, pod.terminating)
            if alike not in answers:
                answers[alike] = all(each.matches(pod, self.labels_of) for each in matchers)
            if answers[alike] and (resident := resident or self._residents.find(uid)):
                known[uid] = resident
                tally.add(resident.node, 1)
        return tally

    def _suspects(self, matchers: tuple[Matcher, ...]) -> Search[Iterable[str]]:
        """The smallest known set of pods that holds every match."""
        demands: list[tuple[str, tuple[str, ...]]] = []
        for each in matchers:
            if each.selector is None:
                return ()
            demands += [(test.key, test.values) for test in each.selector if test.operator == "In"]
            if each.namespace_selector is None:
                demands.append((_NAMESPACE, each.namespaces))
        fewest: list[Collection[str]] = [self._cluster.pods, self._residents.follow_changes(self)]
        for key, values in demands:
            # An index costs a pass over all residents, so none is made to narrow down a few.
            if (count := sum(map(len, fewest))) <= _FEW_RESIDENTS:
                break
            if key not in self._by_label:
                self._by_label[key] = yield from self._index_by(key)
            groups = [self._by_label[key].get(value, {}) for value in dict.fromkeys(values)]
            if sum(map(len, groups)) < count:
                fewest = list(groups)
        return dict.fromkeys(chain(*fewest))

    def _index_by(self, key: str) -> Search[_Index]:
        by_value: _Index = defaultdict(dict)
        pods, is_label = iter(self._cluster.pods.items()), key != _NAMESPACE
        for _ in range(0, len(self._cluster.pods), _PODS_AT_ONCE):
            for uid, each in islice(pods, _PODS_AT_ONCE):
                value = each.fact.labels.get(key) if is_label else each.fact.namespace
                if value is not None and each.node:
                    by_value[value][uid] = None
            if self._work.ends_step(_PODS_AT_ONCE / _PODS_PER_WORK):
                yield
        for uid, resident in self._residents.follow_changes(self).items():
            if (value := _label(resident.pod, key)) is not None:
                by_value[value][uid] = None
        return by_value


def _label(pod: Pod, key: str) -> str | None:
    return pod.namespace if key == _NAMESPACE else pod.labels.get(key)
