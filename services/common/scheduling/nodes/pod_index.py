"""Counts the residents that a selector matches. It costs nothing until a pod first asks."""

from collections.abc import Collection, Iterable
from itertools import chain

from wakeline.events.facts.pods import Pod
from wakeline.projections.state import State
from wakeline.services.common.scheduling.groups import add_to_group, remove_from_group
from wakeline.services.common.scheduling.nodes.matcher import Matcher, topics_of
from wakeline.services.common.scheduling.nodes.residents import Follower, Resident, Residents
from wakeline.services.common.scheduling.nodes.tally import SelectorIndex, Tally
from wakeline.services.common.scheduling.topics import Topic
from wakeline.services.common.scheduling.work import Search, Work

_SPARE_TALLIES = 2048
_FEW_RESIDENTS = 200
_PODS_PER_WORK = 200
# Stands for the namespace where a label key is expected.
_NAMESPACE = "<namespace>"


class PodIndex(Follower):
    def __init__(self, state: State, residents: Residents, work: Work) -> None:
        self._cluster = state.cluster
        self._residents, self._work = residents, work
        self.labels_of = state.namespaces.labels_of
        self._matching: SelectorIndex[tuple[Matcher, ...]] = SelectorIndex(self.labels_of)
        self._by_label: dict[str, dict[str, dict[str, None]]] = {}

    def prepare(self, matchers: Iterable[tuple[Matcher, ...]]) -> Search[None]:
        """Make these tallies in steps, since the first ones cost passes over all residents."""
        for each in matchers:
            if each not in self._matching.tallies:
                yield from self._residents.prepare(self, self._work)
                self.matching(each)
                if self._work.ends_step():
                    yield

    def matching(self, matchers: tuple[Matcher, ...]) -> Tally:
        """The residents that all of these match."""
        if tally := self._matching.tallies.get(matchers):
            return tally
        known = self._all()
        tally = self._matching.add(matchers, matchers)
        answers: dict[tuple[int, str, bool], bool] = {}
        for uid in self._suspects(matchers):
            resident = known[uid]
            pod = resident.pod
            alike = (id(pod.labels), pod.namespace, pod.terminating)
            if alike not in answers:
                answers[alike] = all(each.matches(pod, self.labels_of) for each in matchers)
            if answers[alike]:
                tally.add(resident.node, 1)
        return tally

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

    def tracks(self, pod: Pod) -> bool:
        return True

    def start(self, residents: Iterable[Resident]) -> None:
        """It has no tally or index yet."""

    def reserve(self, resident: Resident) -> None:
        pod = resident.pod
        for key, by_value in self._by_label.items():
            if (value := _label(pod, key)) is not None:
                add_to_group(by_value, value, pod.uid, None)
        for _, tally in self._matching.matching(pod):
            tally.add(resident.node, 1)

    def unreserve(self, resident: Resident) -> None:
        for key, by_value in self._by_label.items():
            if (value := _label(resident.pod, key)) is not None:
                remove_from_group(by_value, value, resident.pod.uid)
        for _, tally in self._matching.matching(resident.pod):
            tally.add(resident.node, -1)

    def changed_by(self, resident: Resident) -> Iterable[Topic]:
        return topics_of(resident.pod)

    def _all(self) -> dict[str, Resident]:
        return self._residents.follow(self)

    def _suspects(self, matchers: tuple[Matcher, ...]) -> Iterable[str]:
        """The smallest known set of residents that holds every match."""
        demands: list[tuple[str, tuple[str, ...]]] = []
        for each in matchers:
            if each.selector is None:
                return ()
            demands += [(test.key, test.values) for test in each.selector if test.operator == "In"]
            if each.namespace_selector is None:
                demands.append((_NAMESPACE, each.namespaces))
        fewest: list[Collection[str]] = [self._all()]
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
            is_label = key != _NAMESPACE
            self._work.spent += len(self._all()) / _PODS_PER_WORK
            for uid, resident in self._all().items():
                value = resident.pod.labels.get(key) if is_label else resident.pod.namespace
                if value in by_value:
                    by_value[value][uid] = None
                elif value is not None:
                    by_value[value] = {uid: None}
        return self._by_label[key]


def _label(pod: Pod, key: str) -> str | None:
    return pod.namespace if key == _NAMESPACE else pod.labels.get(key)
