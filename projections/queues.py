"""The queue file in force, and the last one refused.

A pod's queue is a function of its facts and the file, so the fold does no work for each pod and
the order of events cannot matter. Readers that need usage sum it with a `Ledger`.
"""

from wakeline.events.facts.pods import Pod
from wakeline.events.facts.queues import QueueFile, QueueFileFault
from wakeline.events.position import START, Position
from wakeline.events.stamp import Stamp
from wakeline.events.types.queues import QueueFileAccepted, QueueFileRefused, QueueFileRemoved
from wakeline.projections.applications import Applications
from wakeline.projections.base import Projection, folds
from wakeline.projections.cluster import Cluster
from wakeline.projections.queue_tree import Account, QueueTree


class Queues(Projection):
    file: QueueFile | None
    file_at: Position
    fault: QueueFileFault | None
    fault_at: Position

    def __init__(self, cluster: Cluster, applications: Applications) -> None:
        self.cluster = cluster
        self.file = None
        self.file_at = START
        # Set while the ConfigMap holds an invalid file.
        self.fault = None
        self.fault_at = START
        # Replaced whenever a pod's account may have changed, so caches compare it by identity.
        self.tree = QueueTree(None)
        self._declared = applications.declared

    def account_of(self, pod: Pod) -> Account:
        """A pod's own label comes first, so it counts even while its application is unknown."""
        marks = pod.spec.membership
        if marks.admitted:
            return self.tree.of_kueue
        asked = marks.queue
        if not asked and (application := self._declared.get(pod.application)):
            asked = application.queue
        if marks.foreign_queue:
            asked = self.tree.asked(asked, marks.foreign_queue)
        return self.tree.account(asked, marks.user, marks.groups, pod.namespace)

    @folds(QueueFileAccepted)
    def _accepted(self, event: QueueFileAccepted, at: Stamp) -> None:
        self.fault, self.fault_at = None, START
        if event.file != self.file:
            self.file, self.file_at = event.file, at.position
            self.tree = QueueTree(self.file)

    @folds(QueueFileRefused)
    def _refused(self, event: QueueFileRefused, at: Stamp) -> None:
        self.fault, self.fault_at = event.fault, at.position
        if self.file is None:
            self.tree = QueueTree(None, self.fault)

    @folds(QueueFileRemoved)
    def _removed(self, event: QueueFileRemoved, at: Stamp) -> None:
        self.file = self.fault = None
        self.file_at = self.fault_at = START
        self.tree = QueueTree(None)

    def restore(self, saved: bytes) -> None:
        super().restore(saved)
        self.tree = QueueTree(self.file, self.fault)

    def content(self) -> object:
        return (self.file, self.fault) if self.file or self.fault else None
