"""What the controller role runs for models, pipelines and experiments."""

from typing import Any

from wakeline.services.controller.models.keeper import Keeper
from wakeline.services.controller.models.kinds import SERVING_KINDS, ServingFeed
from wakeline.services.kube.interface import Kube
from wakeline.services.runtime.sync import Kind, TableMirror
from wakeline.services.runtime.writer import Writer


class Serving:
    """One term's sync and keeper. They share the feeds, so that each kind is watched once."""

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

    async def keep(self) -> None:
        await Keeper(self._kube, self._writer, self._feeds).run()
