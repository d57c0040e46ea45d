"""What the log knows of gangs, and of room that is kept for pods which are not placed yet."""

from wakeline.events.base import Fact, Thing
from wakeline.events.facts.nodes import Amounts

# Ends the name of a PodGroup that was cut down or has something unsupported, so that no release
# takes it for a definition.
CUT_DOWN_SUFFIX = "?"


class PodGroup(Fact, frozen=True):
    """A PodGroup of coscheduling or Volcano, as `source` says."""

    uid: str
    namespace: str
    name: str
    source: str
    min_member: int = 0
    task_minimums: dict[str, int] = {}
    problem: str = ""
    min_resources: Amounts = {}
    timeout_s: int = 0
    # A hard constraint that Wakeline cannot check.
    unsupported: str = ""

    def thing(self) -> Thing:
        return Thing("podgroup", self.namespace, self.name.removesuffix(CUT_DOWN_SUFFIX), self.uid)


class Member(Fact, frozen=True):
    """A pod of a gang, and its node. It is in the gang's namespace."""

    uid: str
    name: str
    node: str


class Room(Fact, frozen=True):
    """Room on a node for `count` pods with these `requests` each, of a gang's `group` if set."""

    node: str
    requests: Amounts
    count: int = 1
    group: str = ""


class Finished(Fact, frozen=True):
    """This many members of one `group` and one `owner`, by UID, have finished their work."""

    owner: str
    group: str
    count: int
