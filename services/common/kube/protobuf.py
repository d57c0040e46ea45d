"""Protobuf's wire format, as far as the two messages need it that Wakeline sends that way."""

from collections.abc import Iterator

PROTOBUF = "application/vnd.kubernetes.protobuf"
MAGIC = b"k8s\0"

# Each field's number, and its bytes or its integer.
Fields = list[tuple[int, bytes | int]]


def binding(name: str, uid: str, version: str, node: str) -> bytes:
    """As kube-scheduler sends it, which spares the API server the reading of JSON.

    The numbers of the fields are from Kubernetes' generated.proto files.
    """
    metadata = _field(1, name.encode()) + _field(5, uid.encode()) + _field(6, version.encode())
    target = _field(3, node.encode())
    return _BINDING_TYPE + _field(2, _field(1, metadata) + _field(2, _NODE_KIND + target))


def parse(data: bytes) -> Iterator[tuple[int, bytes | int]]:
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


def join(fields: Fields) -> bytes:
    return b"".join(
        _varint(number << 3) + _varint(value) if isinstance(value, int) else _field(number, value)
        for number, value in fields
    )


def _field(number: int, value: bytes) -> bytes:
    tag, size = number << 3 | 2, len(value)
    if tag | size < 0x80:
        return b"%c%c%b" % (tag, size, value)
    return _varint(tag) + _varint(size) + value


def _varint(value: int) -> bytes:
    return bytes([value]) if value < 0x80 else bytes([value & 0x7F | 0x80]) + _varint(value >> 7)


_BINDING_TYPE = MAGIC + _field(1, join([(1, b"v1"), (2, b"Binding")]))
_NODE_KIND = _field(1, b"Node")
