"""Reads a namespace."""

import msgspec
from msgspec import Raw

from wakeline.events.facts.namespaces import Namespace
from wakeline.services.common.kube.reading.common import ApiObject, Metadata


class _Namespace(ApiObject):
    metadata: Metadata


def read_namespace(raw: Raw | bytes) -> Namespace:
    meta = msgspec.json.decode(raw, type=_Namespace).metadata
    return Namespace(meta.uid, meta.name, dict(sorted((meta.labels or {}).items())))
