"""A pod as the fold holds it: Kubernetes' fact, and what was decided about it."""

import functools
from array import array
from collections.abc import Iterable
from itertools import cycle
from operator import attrgetter
from typing import Any, get_type_hints

import msgspec
from msgspec import Struct

from wakeline.events.facts.pods import FINISHED_PHASES, Pod
from wakeline.events.facts.waits import Wait
from wakeline.events.position import START, Position


class Refusal(Struct, frozen=True, gc=False):
    """Kubernetes has turned down this many binds of a pod, the last at this time."""

    count: int
    time_ms: int
    message: str
    position: Position


class PodState(Struct, gc=False):
    """`node` is where it is placed or bound, and `fact.node` is set only once it is bound."""

    fact: Pod
    observed_at: Position
    node: str = ""
    placed_at: Position = START
    wait: Wait | None = None
    wait_at: Position = START
    refusal: Refusal | None = None

    @property
    def takes_room(self) -> bool:
        return bool(self.node) and self.fact.phase not in FINISHED_PHASES


# A snapshot stores columns, each with its distinct values once. That keeps specs shared, and
# builds the objects without a Python loop.
_FACT_COLUMNS = Pod.__struct_fields__
_STATE_COLUMNS = PodState.__struct_fields__[1:]
_UNIQUE_COLUMNS = ("uid", "name", "observed_at", "placed_at", "wait_at")
_BY_IDENTITY = ("spec", "labels", "wait")
# Values as JSON, and which of them each pod has: None for one each, and empty if all have the one.
Column = tuple[bytes, bytes | None]


def save_pods(pods: Iterable[PodState]) -> list[Column]:
    states = list(pods)
    facts = [pod.fact for pod in states]
    columns = [_pack(name, facts) for name in _FACT_COLUMNS]
    return columns + [_pack(name, states) for name in _STATE_COLUMNS]


def restore_pods(saved: list[Column]) -> list[PodState]:
    columns: list[Iterable[Any]] = []
    for value_type, (encoded, picks) in zip(_column_types(), saved, strict=True):
        values = msgspec.json.decode(encoded, type=list[value_type])  # type: ignore[valid-type]
        if picks is None:
            columns.append(values)
        else:
            columns.append(map(values.__getitem__, array("I", picks)) if picks else cycle(values))
    facts = map(Pod, *columns[: len(_FACT_COLUMNS)])
    return list(map(PodState, facts, *columns[len(_FACT_COLUMNS) :]))


@functools.cache
def _column_types() -> list[Any]:
    fact_types, state_types = get_type_hints(Pod), get_type_hints(PodState)
    return [*map(fact_types.get, _FACT_COLUMNS), *map(state_types.get, _STATE_COLUMNS)]


def _pack(name: str, rows: list[Any]) -> Column:
    values = list(map(attrgetter(name), rows))
    if name in _UNIQUE_COLUMNS:
        return msgspec.json.encode(values), None
    if not values or values.count(values[0]) == len(values):
        return msgspec.json.encode(values[:1]), b""
    keys = list(map(id, values)) if name in _BY_IDENTITY else values
    distinct = dict(zip(keys, values, strict=True))
    numbers = {key: number for number, key in enumerate(distinct)}
    picks = array("I", map(numbers.__getitem__, keys))
    return msgspec.json.encode(list(distinct.values())), picks.tobytes()
