"""Edits a ResourceClaim in protobuf, which keeps its opaque parameters byte for byte.

The API server compares those as bytes, and respells them for every write in JSON. So it refuses
any such write to a claim whose author spelled them another way, as a change to an immutable field.
"""

from collections.abc import Callable, Iterator

from wakeline.services.common.kube.interface import Json

PROTOBUF = "application/vnd.kubernetes.protobuf"
_MAGIC = b"k8s\0"
# The numbers of fields, from Kubernetes' generated.proto files.
_OBJECT, _METADATA, _STATUS, _RESERVED_FOR = 2, 1, 3, 2
_IDENTITY = {"uid": 5, "resourceVersion": 6}
_ANNOTATIONS, _FINALIZERS = 12, 14
_CONSUMER = {"apiGroup": 1, "resource": 3, "name": 4, "uid": 5}

# Each field's number, and its bytes or its integer.
_Fields = list[tuple[int, bytes | int]]


def patched_claim(stored: bytes, patch: Json, *, strategic: bool) -> bytes:
    """It applies a patch's identity, finalizers, annotations and `reservedFor`."""
    meta, status = patch.get("metadata", {}), patch.get("status", {})

    def edit_metadata(fields: _Fields) -> _Fields:
        for name, number in _IDENTITY.items():
            fields = _with(fields, number, [meta[name].encode()]) if name in meta else fields
        if "finalizers" in meta:
            kept = _values(fields, _FINALIZERS) if strategic else []
            wanted = [*kept, *map(str.encode, meta["finalizers"])]
            fields = _with(fields, _FINALIZERS, list(dict.fromkeys(wanted)))
        entries = {dict(_parse(each))[1]: each for each in _values(fields, _ANNOTATIONS)}
        for key, value in meta.get("annotations", {}).items():
            entries.pop(key.encode(), None)
            if value is not None:
                entries[key.encode()] = _join([(1, key.encode()), (2, value.encode())])
        return _with(fields, _ANNOTATIONS, list(entries.values()))

    def edit_status(fields: _Fields) -> _Fields:
        consumers = [
            _join([(_CONSUMER[name], text.encode()) for name, text in each.items()])
            for each in status.get("reservedFor") or ()
        ]
        return _with(fields, _RESERVED_FOR, consumers) if "reservedFor" in status else fields

    def edit_claim(fields: _Fields) -> _Fields:
        return _within(_within(fields, _METADATA, edit_metadata), _STATUS, edit_status)

    return _MAGIC + _join(_within(list(_parse(stored[len(_MAGIC) :])), _OBJECT, edit_claim))


def _within(fields: _Fields, number: int, edit: Callable[[_Fields], _Fields]) -> _Fields:
    return _with(fields, number, [_join(edit(list(_parse(b"".join(_values(fields, number))))))])


def _values(fields: _Fields, number: int) -> list[bytes]:
    return [value for own, value in fields if own == number and isinstance(value, bytes)]


def _with(fields: _Fields, number: int, values: list[bytes]) -> _Fields:
    return [*(each for each in fields if each[0] != number), *((number, v) for v in values)]


def _parse(data: bytes) -> Iterator[tuple[int, bytes | int]]:
    """These messages have only integers, and fields with a length."""
    at = 0

    def integer() -> int:
        nonlocal at
        value = shift = 0
        while True:
            byte, at = data[at], at + 1
            value, shift = value | (byte & 0x7F) << shift, shift + 7
            if byte < 0x80:
                return value

    while at < len(data):
        tag, value = integer(), integer()
        if tag & 7:
            at += value
            yield tag >> 3, data[at - value : at]
        else:
            yield tag >> 3, value


def _join(fields: _Fields) -> bytes:
    return b"".join(
        _varint(number << 3) + _varint(value)
        if isinstance(value, int)
        else _varint(number << 3 | 2) + _varint(len(value)) + value
        for number, value in fields
    )


def _varint(value: int) -> bytes:
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + _varint(value >> 7)
