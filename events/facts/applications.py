"""What the log knows of an application, which is a set of pods that belong together."""

from wakeline.events.base import Fact, Thing

FROM_LABEL = "label"
FROM_WORKER_SET = "WorkerSet"


class Application(Fact, frozen=True):
    """`source` is "label", or the kind of the object that it stands for.

    Its id is that object's UID, or `namespace/name` if it comes from a label.
    """

    id: str
    namespace: str
    name: str
    source: str
    queue: str = ""
    created_ms: int = 0
    traceparent: str = ""

    def thing(self) -> Thing:
        return Thing("application", self.namespace, self.name, self.id)
