"""What the log knows of disruption budgets, and of the pods that are told to go."""

from wakeline.events.base import Fact, Thing
from wakeline.events.facts.selectors import Selector

# Why pods are evicted.
FOR_PRIORITY = "Priority"
FOR_GUARANTEE = "QueueGuarantee"
GANG_INCOMPLETE = "GangIncomplete"
GANG_TIMED_OUT = "GangTimedOut"


class DisruptionBudget(Fact, frozen=True):
    """`allowed` is how many of the selected pods may be evicted now."""

    uid: str
    namespace: str
    name: str
    selector: Selector | None = None
    allowed: int = 0
    problem: str = ""

    def thing(self) -> Thing:
        return Thing("poddisruptionbudget", self.namespace, self.name, self.uid)


class Victim(Fact, frozen=True):
    """`gang` is set if its whole gang goes with it."""

    uid: str
    namespace: str
    name: str
    node: str = ""
    gang: str = ""

    def thing(self) -> Thing:
        return Thing("pod", self.namespace, self.name, self.uid)
