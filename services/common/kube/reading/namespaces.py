"""Reads a namespace."""

from msgspec import Raw

from wakeline.events.facts.namespaces import Namespace
from wakeline.services.common.kube.reading.common import read_metadata


def read_namespace(raw: Raw | bytes) -> Namespace:
    meta = read_metadata(raw)
    return Namespace(meta.uid, meta.name, dict(sorted((meta.labels or {}).items())))
