"""Facts about namespaces."""

from wakeline.events.base import OBSERVERS, Event, Thing
from wakeline.events.facts.namespaces import Namespace


class NamespaceObserved(Event, frozen=True, tag="namespace.observed"):
    """A namespace appeared, or its labels changed."""

    writers = OBSERVERS

    namespace: Namespace

    def about(self) -> tuple[Thing, ...]:
        return (self.namespace.thing(),)

    def describe(self) -> str:
        return f"{self.namespace.thing()} was seen"


class NamespaceRemoved(Event, frozen=True, tag="namespace.removed"):
    """A namespace has gone."""

    writers = OBSERVERS

    uid: str
    name: str

    def about(self) -> tuple[Thing, ...]:
        return (Thing("namespace", "", self.name, self.uid),)

    def describe(self) -> str:
        return f"namespace {self.name} has gone"
