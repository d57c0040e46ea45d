"""The applications that are declared, and the pods that name each."""

from wakeline.events.facts.applications import Application
from wakeline.events.position import Position
from wakeline.events.stamp import Stamp
from wakeline.events.types.cluster import ApplicationDeclared, ApplicationRemoved
from wakeline.projections.base import Projection, folds
from wakeline.projections.cluster import Cluster


class Applications(Projection):
    declared: dict[str, Application]
    declared_at: dict[str, Position]

    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster
        self.declared = {}
        self.declared_at = {}
        cluster.learn_applications_from(self.declared)

    @folds(ApplicationDeclared)
    def _declared(self, event: ApplicationDeclared, at: Stamp) -> None:
        id = event.application.id
        self.declared[id] = event.application
        self.declared_at[id] = at.position
        self._cluster.application_changed(id, at)

    @folds(ApplicationRemoved)
    def _removed(self, event: ApplicationRemoved, at: Stamp) -> None:
        if self.declared.pop(event.id, None):
            del self.declared_at[event.id]
            self._cluster.application_changed(event.id, at)

    def content(self) -> object:
        return self.declared
