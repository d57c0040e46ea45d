"""Which pods a term of pod affinity or a spread constraint is about."""

from collections.abc import Callable, Iterator, Mapping

from msgspec import Struct

from wakeline.events.facts.pods import Pod
from wakeline.events.facts.selectors import Selector, selects
from wakeline.services.common.scheduling.topics import NAMESPACES, Topic

NamespaceLabels = Callable[[str], Mapping[str, str]]
_LABEL, _ANY_POD = "label", "any pod"


class Matcher(Struct, frozen=True, cache_hash=True, gc=False):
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

    def topics(self) -> Iterator[Topic]:
        """Every pod that it matches has one of these among its `topics_of`."""
        test = next((each for each in self.selector or () if each.operator == "In"), None)
        yield from ((_LABEL, test.key, value) for value in test.values) if test else (_ANY_POD,)
        if self.namespace_selector:
            yield NAMESPACES


def topics_of(pod: Pod) -> list[Topic]:
    return [_ANY_POD, *((_LABEL, *label) for label in pod.labels.items())]
