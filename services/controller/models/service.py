"""What the controller role runs for models, pipelines and experiments."""

from typing import Any

from wakeline.services.common.kube.interface import Kube
from wakeline.services.common.kube.serving_kinds import SERVING_KINDS, ServingFeed
from wakeline.services.common.runtime.sync import Kind, TableMirror
from wakeline.services.common.runtime.writer import Writer
from wakeline.services.controller.models.reconciler import StatusReconciler


class Serving:
    """One term's sync and reconciler. They share the feeds, so each kind is watched once."""

    def __init__(self, kube: Kube, writer: Writer) -> None:
        self._kube = kube
        self._writer = writer
        self._feeds = [ServingFeed(kube, kind) for kind in SERVING_KINDS]

    def kinds(self) -> list[Kind[Any]]:
        kinds: list[Kind[Any]] = []
        for feed in self._feeds:
            kind = feed.kind
            table = self._writer.state.models.tables[kind.fact.kind]
            mirror = TableMirror(table, kind.declared, kind.removal)
            kinds.append(Kind(kind.resource.plural, feed, mirror))
        return kinds

    async def reconcile(self) -> None:
        await StatusReconciler(self._kube, self._writer, self._feeds).run()
