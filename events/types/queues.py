"""Each version of the queue file, as the controller saw it."""

from wakeline.events.base import CONTROLLER, Event, Thing
from wakeline.events.facts.queues import QueueFile, QueueFileFault

QUEUE_CONFIG_MAP = Thing("configmap", "wakeline-system", "wakeline-queues")


class QueueFileEvent(Event, frozen=True):
    writers = frozenset({CONTROLLER})

    def about(self) -> tuple[Thing, ...]:
        return (QUEUE_CONFIG_MAP,)


class QueueFileAccepted(QueueFileEvent, frozen=True, tag="queue_file.accepted"):
    """This file is in force from here on.

    `carried` marks the last good file of an earlier era, said again because today's is invalid.
    """

    file: QueueFile
    carried: bool = False

    def describe(self) -> str:
        how = "was carried into this era" if self.carried else "came into force"
        counts = f"queues: {len(self.file.queues)}, warnings: {len(self.file.warnings)}"
        return f"queue file {self.file.version} {how} ({counts})"


class QueueFileRefused(QueueFileEvent, frozen=True, tag="queue_file.refused"):
    """The file is invalid. The last good one stays in force, and if there is none, pods wait."""

    fault: QueueFileFault

    def describe(self) -> str:
        return f"queue file {self.fault.version} was refused at {self.fault}"


class QueueFileRemoved(QueueFileEvent, frozen=True, tag="queue_file.removed"):
    """The ConfigMap has gone, so there is one unlimited queue."""

    def describe(self) -> str:
        return "the queue file has gone, so there is one unlimited queue"
