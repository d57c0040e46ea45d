"""Edits a ResourceClaim in protobuf, which keeps its opaque parameters byte for byte.

The API server compares those as bytes, and respells them for every write in JSON. So it refuses
any such write to a claim whose author spelled them another way, as a change to an immutable field.
"""

from collections.abc import Callable

from wakeline.services.common.kube.interface import Json
from wakeline.services.common.kube.protobuf import MAGIC, Fields, join, parse

# The numbers of fields, from Kubernetes' generated.proto files.
_OBJECT, _METADATA, _STATUS, _RESERVED_FOR = 2, 1, 3, 2
_IDENTITY = {"uid": 5, "resourceVersion": 6}
_ANNOTATIONS, _FINALIZERS = 12, 14
_CONSUMER = {"apiGroup": 1, "resource": 3, "name": 4, "uid": 5}


def patched_claim(stored: bytes, patch: Json, *, strategic: bool) -> bytes:
    """It applies a patch's identity, finalizers, annotations and `reservedFor`."""
    meta, status = patch.get("metadata", {}), patch.get("status", {})

    def edit_metadata(fields: Fields) -> Fields:
        for name, number in _IDENTITY.items():
            fields = _with(fields, number, [meta[name].encode()]) if name in meta else fields
        if "finalizers" in meta:
            kept = _values(fields, _FINALIZERS) if strategic else []
            wanted = [*kept, *map(str.encode, meta["finalizers"])]
            fields = _with(fields, _FINALIZERS, list(dict.fromkeys(wanted)))
        entries = {dict(parse(each))[1]: each for each in _values(fields, _ANNOTATIONS)}
        for key, value in meta.get("annotations", {}).items():
            entries.pop(key.encode(), None)
            if value is not None:
                entries[key.encode()] = join([(1, key.encode()), (2, value.encode())])
        return _with(fields, _ANNOTATIONS, list(entries.values()))

    def edit_status(fields: Fields) -> Fields:
        consumers = [
            join([(_CONSUMER[name], text.encode()) for name, text in each.items()])
            for each in status.get("reservedFor") or ()
        ]
        return _with(fields, _RESERVED_FOR, consumers) if "reservedFor" in status else fields

    def edit_claim(fields: Fields) -> Fields:
        return _within(_within(fields, _METADATA, edit_metadata), _STATUS, edit_status)

    return MAGIC + join(_within(list(parse(stored[len(MAGIC) :])), _OBJECT, edit_claim))


def _within(fields: Fields, number: int, edit: Callable[[Fields], Fields]) -> Fields:
    return _with(fields, number, [join(edit(list(parse(b"".join(_values(fields, number))))))])


def _values(fields: Fields, number: int) -> list[bytes]:
    return [value for own, value in fields if own == number and isinstance(value, bytes)]


def _with(fields: Fields, number: int, values: list[bytes]) -> Fields:
    return [*(each for each in fields if each[0] != number), *((number, v) for v in values)]
