"""A pod as the fold holds it: Kubernetes' fact, and what was decided about it."""

from collections.abc import Iterable
from operator import attrgetter
from typing import Any, get_type_hints

import msgspec
from msgspec import Raw, Struct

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


def save_pods(pods: Iterable[PodState]) -> bytes:
    states = list(pods)
    facts = [pod.fact for pod in states]
    columns = [_pack(name, facts) for name in _FACT_COLUMNS]
    columns += [_pack(name, states) for name in _STATE_COLUMNS]
    return msgspec.json.encode(columns)


def restore_pods(saved: bytes | Raw) -> list[PodState]:
    fact_types, state_types = get_type_hints(Pod), get_type_hints(PodState)
    types = [fact_types[name] for name in _FACT_COLUMNS]
    types += [state_types[name] for name in _STATE_COLUMNS]
    packed = msgspec.json.decode(saved, type=list[tuple[Raw, list[int] | None]])
    columns: list[Iterable[Any]] = []
    for value_type, (raw, picks) in zip(types, packed, strict=True):
        values = msgspec.json.decode(raw, type=list[value_type])  # type: ignore[valid-type]
        columns.append(values if picks is None else map(values.__getitem__, picks))
    facts = map(Pod, *columns[: len(_FACT_COLUMNS)])
    return list(map(PodState, facts, *columns[len(_FACT_COLUMNS) :]))


def _pack(name: str, rows: list[Any]) -> tuple[list[Any], list[int] | None]:
    values = list(map(attrgetter(name), rows))
    if name in _UNIQUE_COLUMNS:
        return values, None
    keys = list(map(id, values)) if name in _BY_IDENTITY else values
    distinct = dict(zip(keys, values, strict=True))
    numbers = {key: number for number, key in enumerate(distinct)}
    return list(distinct.values()), list(map(numbers.__getitem__, keys))
