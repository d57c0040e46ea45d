"""Namespaces and their labels."""

from collections.abc import Mapping

from wakeline.events.facts.namespaces import Namespace
from wakeline.events.stamp import Stamp
from wakeline.events.types.namespaces import NamespaceObserved, NamespaceRemoved
from wakeline.projections.base import Projection, folds
from wakeline.projections.table import Table

NAME_LABEL = "kubernetes.io/metadata.name"


class Namespaces(Projection):
    table: Table[Namespace]

    def __init__(self) -> None:
        self.table = Table(Namespace)

    def labels_of(self, name: str) -> Mapping[str, str]:
        """Kubernetes labels every namespace with its name, so that much is always known."""
        namespace = self.table.named("", name)
        return {NAME_LABEL: name, **(namespace.labels if namespace else {})}

    @folds(NamespaceObserved)
    def _observed(self, event: NamespaceObserved, at: Stamp) -> None:
        self.table.put(event.namespace, at.position)

    @folds(NamespaceRemoved)
    def _removed(self, event: NamespaceRemoved, at: Stamp) -> None:
        self.table.drop(event.uid)

    def content(self) -> object:
        return list(self.table)
