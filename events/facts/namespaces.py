"""What the log knows of a namespace: the labels that namespace selectors look at."""

from wakeline.events.base import Fact, Thing


class Namespace(Fact, frozen=True):
    uid: str
    name: str
    labels: dict[str, str] = {}
    problem: str = ""

    def thing(self) -> Thing:
        return Thing("namespace", "", self.name, self.uid)
