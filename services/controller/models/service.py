"""What the controller role runs for models, pipelines and experiments."""

from typing import Any

from wakeline.services.common.kube.interface import Kube
from wakeline.services.common.kube.serving_kinds import SERVING_KINDS, ServingFeed
from wakeline.services.common.runtime.sync import Kind, TableMirror
from wakeline.services.common.runtime.writer import Writer
from wakeline.services.controller.models.keeper import Keeper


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
