"""Pods in a snapshot: as columns, each with its distinct values once.

That keeps specs shared, and builds the objects without a Python loop.
"""

import functools
from array import array
from collections.abc import Iterable, Iterator
from itertools import cycle
from operator import attrgetter, methodcaller
from typing import Any, get_type_hints

import msgspec

from wakeline.events.facts.pods import Pod
from wakeline.projections.pods import PodState

_FACT_COLUMNS = Pod.__struct_fields__
_STATE_COLUMNS = PodState.__struct_fields__[1:]
_UNIQUE_COLUMNS = ("uid", "name", "observed_at", "placed_at", "wait_at")
_BY_IDENTITY = ("spec", "labels", "wait")
# Values as JSON, and which of them each pod has: None for one each, and empty if all have the one.
Column = tuple[bytes, bytes | None]
_ARRAY_MARK = b"\xdc"
_copy = methodcaller("__copy__")


def capture_pods(pods: Iterable[PodState], preface: bytes) -> Iterator[bytes]:
    """One piece for each column. Facts are frozen, so a shallow copy fixes the moment."""
    states = list(map(_copy, pods))

    def pieces() -> Iterator[bytes]:
        # Together they are one MessagePack array. It holds JSON, since amounts can pass 64 bits.
        count = 1 + len(_FACT_COLUMNS) + len(_STATE_COLUMNS)
        yield _ARRAY_MARK + count.to_bytes(2) + msgspec.msgpack.encode((preface, None))
        facts = [pod.fact for pod in states]
        for name in _FACT_COLUMNS:
            yield msgspec.msgpack.encode(_pack(name, facts))
        for name in _STATE_COLUMNS:
            yield msgspec.msgpack.encode(_pack(name, states))

    return pieces()


def restore_pods(captured: bytes) -> tuple[bytes, list[PodState]]:
    """The preface and the pods."""
    (preface, _), *saved = msgspec.msgpack.decode(captured, type=list[Column])
    columns: list[Iterable[Any]] = []
    for value_type, (encoded, picks) in zip(_column_types(), saved, strict=True):
        values = msgspec.json.decode(encoded, type=list[value_type])  # type: ignore[valid-type]
        if picks is None:
            columns.append(values)
        else:
            columns.append(map(values.__getitem__, array("I", picks)) if picks else cycle(values))
    facts = map(Pod, *columns[: len(_FACT_COLUMNS)])
    return preface, list(map(PodState, facts, *columns[len(_FACT_COLUMNS) :]))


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
