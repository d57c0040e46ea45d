"""What a recorder knows besides nodes and pods: Kubernetes' own events, and any watched kind."""

from wakeline.events.base import Fact, Thing
from wakeline.events.facts.pods import Owner


class Notice(Fact, frozen=True):
    """A Kubernetes event about scheduling or eviction. Its repeats are not logged."""

    uid: str
    namespace: str
    name: str
    subject: Thing
    reason: str
    message: str
    source: str = ""
    first_ms: int = 0


class ObjectCondition(Fact, frozen=True):
    type: str
    status: str
    reason: str = ""


class WatchedObject(Fact, frozen=True):
    """`resource` is `plural.version.group`. `fields` has replica and suspend fields by path."""

    uid: str
    namespace: str
    name: str
    kind: str
    resource: str
    generation: int = 0
    owner: Owner | None = None
    finalizers: tuple[str, ...] = ()
    deleting: bool = False
    conditions: tuple[ObjectCondition, ...] = ()
    fields: dict[str, int | bool] = {}
    problem: str = ""

    def thing(self) -> Thing:
        return Thing(self.kind.lower(), self.namespace, self.name, self.uid)

    def holds(self, condition: str) -> bool:
        return any(each.type == condition and each.status == "True" for each in self.conditions)
