"""What the controller role runs for models, pipelines and experiments."""

from typing import Any
from weakref import WeakKeyDictionary

from wakeline.projections.state import State
from wakeline.services.controller.models.keeper import Keeper
from wakeline.services.controller.models.kinds import SERVING_KINDS, ServingFeed
from wakeline.services.kube.interface import Kube
from wakeline.services.runtime.sync import Kind, TableMirror
from wakeline.services.runtime.writer import Writer

# The sync and the keeper of one fold share its feeds, so that each kind is watched once.
_FEEDS: WeakKeyDictionary[State, list[ServingFeed]] = WeakKeyDictionary()


def model_kinds(kube: Kube, state: State) -> list[Kind[Any]]:
    kinds: list[Kind[Any]] = []
    for feed in _feeds(kube, state):
        kind = feed.kind
        mirror = TableMirror(state.models.tables[kind.fact.kind], kind.declared, kind.removal)
        kinds.append(Kind(kind.resource.plural, feed, mirror))
    return kinds


async def keep_models(kube: Kube, writer: Writer) -> None:
    await Keeper(kube, writer, _feeds(kube, writer.state)).run()


def _feeds(kube: Kube, state: State) -> list[ServingFeed]:
    return _FEEDS.setdefault(state, [ServingFeed(kube, kind) for kind in SERVING_KINDS])
