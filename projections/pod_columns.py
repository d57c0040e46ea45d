"""Pods in a snapshot: as columns, each with its distinct values once.

That keeps specs, their parts and the text of labels shared, and builds most objects without a
Python loop.
"""

import functools
from array import array
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import chain, cycle, islice
from operator import attrgetter, methodcaller
from typing import Any, get_type_hints

import msgspec

from wakeline.events.facts.pods import Pod, PodSpec
from wakeline.projections.pods import PodState

_FACT_COLUMNS = Pod.__struct_fields__
_STATE_COLUMNS = PodState.__struct_fields__[1:]
_SPEC_COLUMNS = PodSpec.__struct_fields__
_UNIQUE_COLUMNS = ("uid", "name", "observed_at", "placed_at", "wait_at")
# Equal values of these are often different objects. All others are shared, or have no hash.
_BY_VALUE = (
    *("namespace", "application", "owner", "created_ms", "node", "phase", "reason"),
    *("held_at", "bumped_ms", "bound_ms", "waited_before_ms"),
)
# Values as JSON, and which of them each pod has: None for one each, and empty if all have the one.
Column = tuple[bytes, bytes | None]
_SavedLabels = tuple[int, tuple[list[list[str]], bytes], tuple[list[str], bytes]]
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
    fact_columns, state_columns = saved[: len(_FACT_COLUMNS)], saved[len(_FACT_COLUMNS) :]
    facts = map(Pod, *_unpack_all(Pod, _FACT_COLUMNS, fact_columns))
    states = map(PodState, facts, *_unpack_all(PodState, _STATE_COLUMNS, state_columns))
    return preface, list(states)


def _pack(name: str, rows: list[Any]) -> Column:
    values = list(map(attrgetter(name), rows))
    if name in _UNIQUE_COLUMNS:
        return msgspec.json.encode(values), None
    distinct, picks = _distinct(values, by_identity=name not in _BY_VALUE)
    encode = _CODECS[name][0] if name in _CODECS else msgspec.json.encode
    return encode(distinct), picks


def _unpack_all(owner: type, names: Sequence[str], columns: list[Column]) -> list[Iterable[Any]]:
    unpacked: list[Iterable[Any]] = []
    for name, (encoded, picks) in zip(names, columns, strict=True):
        if name in _CODECS:
            values = _CODECS[name][1](encoded)
        else:
            value_type = _types_of(owner)[name]
            values = msgspec.json.decode(encoded, type=list[value_type])  # type: ignore[valid-type]
        unpacked.append(values if picks is None else _picked(values, picks))
    return unpacked


def _distinct(values: list[Any], *, by_identity: bool = False) -> tuple[list[Any], bytes]:
    if not values or values.count(values[0]) == len(values):
        return values[:1], b""
    keys = list(map(id, values)) if by_identity else values
    distinct = dict(zip(keys, values, strict=True))
    numbers = {key: number for number, key in enumerate(distinct)}
    return list(distinct.values()), array("I", map(numbers.__getitem__, keys)).tobytes()


def _picked(distinct: list[Any], picks: bytes) -> Iterator[Any]:
    return map(distinct.__getitem__, array("I", picks)) if picks else cycle(distinct)


def _encode_specs(specs: list[PodSpec]) -> bytes:
    return msgspec.msgpack.encode((len(specs), [_pack(name, specs) for name in _SPEC_COLUMNS]))


def _decode_specs(encoded: bytes) -> list[Any]:
    count, columns = msgspec.msgpack.decode(encoded, type=tuple[int, list[Column]])
    return list(islice(map(PodSpec, *_unpack_all(PodSpec, _SPEC_COLUMNS, columns)), count))


def _encode_labels(labels: list[dict[str, str]]) -> bytes:
    keys = _distinct(list(map(tuple, labels)))
    values = _distinct(list(chain.from_iterable(map(dict.values, labels))))
    return msgspec.msgpack.encode((len(labels), keys, values))


def _decode_labels(encoded: bytes) -> list[Any]:
    count, keys, values = msgspec.msgpack.decode(encoded, type=_SavedLabels)
    remaining = _picked(*values)
    # `zip` stops at the last key, and so leaves the next pod's values where they are.
    return [dict(zip(own, remaining, strict=False)) for own in islice(_picked(*keys), count)]


_types_of = functools.cache(get_type_hints)
_CODECS: dict[str, tuple[Callable[[list[Any]], bytes], Callable[[bytes], list[Any]]]] = {
    "spec": (_encode_specs, _decode_specs),
    "labels": (_encode_labels, _decode_labels),
}
