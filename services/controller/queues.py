"""The queue file, as a kind that the controller syncs.

It lists and watches one ConfigMap by name, so the controller's role can be confined to that one.
"""

import logging
from collections.abc import Iterable
from typing import Any

import msgspec
from msgspec import Raw, Struct

from wakeline.events.base import CONTROLLER, Event
from wakeline.events.facts.queues import QueueFile, QueueFileFault
from wakeline.events.types.queues import (
    QUEUE_CONFIG_MAP,
    QueueFileAccepted,
    QueueFileRefused,
    QueueFileRemoved,
)
from wakeline.events.words import listed
from wakeline.projections.remnant import Remnant
from wakeline.projections.state import State
from wakeline.projections.writers import QUEUES
from wakeline.services.common.kube.feed import KubeFeed
from wakeline.services.common.kube.interface import CONFIG_MAPS, Json, Kube, Scope
from wakeline.services.common.runtime.sync import Kind, Mirror, Observations
from wakeline.services.controller.queue_notices import QueueNotices

logger = logging.getLogger(__name__)

_NAMESPACE, _NAME, _KEY = QUEUE_CONFIG_MAP.namespace, QUEUE_CONFIG_MAP.name, "queues.yaml"
_SCOPE = Scope(_NAMESPACE, fields=f"metadata.name={_NAME}")


class _ConfigMap(Struct, rename="camel"):
    data: dict[str, str] | None = None
    # Where kubectl puts a file that is not UTF-8.
    binary_data: dict[str, bytes] | None = None


class _Version(Struct, frozen=True):
    """The ConfigMap is identified by name, not UID, so recreating it counts as an edit."""

    read: QueueFile | QueueFileFault
    uid: str = _NAME
    name: str = _NAME


def queue_kinds(
    kube: Kube, state: State, previous: Remnant | None = None, notices: QueueNotices | None = None
) -> list[Kind[Any]]:
    """`previous` is from before a new era or log, and its last good file must outlive it."""
    restating = previous and not state.writers.has_synced(CONTROLLER, QUEUES)
    mirror = _QueueMirror(state, previous.queue_file if previous and restating else None)
    feed = _QueueFeed(kube, CONFIG_MAPS, _read, scope=_SCOPE)
    if notices:
        feed.on_read = lambda version, raw: notices.saw(version.read, raw)
    return [Kind(QUEUES, feed, mirror)]


async def ping_queue_file(kube: Kube) -> None:
    """The label keeps the file itself out of the answer."""
    await kube.ping(CONFIG_MAPS, msgspec.structs.replace(_SCOPE, labels="wakeline.dev/none"))


def queue_config_map(text: str) -> Json:
    metadata = {"namespace": _NAMESPACE, "name": _NAME}
    return {"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata, "data": {_KEY: text}}


def _read(raw: Raw) -> _Version:
    # Most clusters have no file, and need not pay for importing the reader.
    from wakeline.services.common.formats.queue_file.reading import read_queue_file
    from wakeline.services.common.formats.text import decode_text

    found = msgspec.json.decode(raw, type=_ConfigMap)
    files = (found.data or {}) | (found.binary_data or {})
    if (file := files.get(_KEY)) is None:
        # A mistyped key must not lift every limit.
        others = f", only {listed(sorted(files))}" if files else ""
        return _Version(QueueFileFault("none", 1, f"the ConfigMap has no key {_KEY}{others}"))
    return _Version(read_queue_file(decode_text(file) if isinstance(file, bytes) else file))


class _QueueFeed(KubeFeed[_Version]):
    def observations(self, changes: Any) -> Observations[_Version]:
        return [(_NAME, version) for _, version in super().observations(changes)]


class _QueueMirror(Mirror[_Version]):
    def __init__(self, state: State, last_good: QueueFile | None) -> None:
        self._queues = state.queues
        self._last_good = last_good

    def uids(self) -> Iterable[str]:
        return [_NAME] if self.current(_NAME) else []

    def current(self, uid: str) -> _Version | None:
        read = self._queues.fault or self._queues.file
        return _Version(read) if read else None

    def events(self, before: _Version | None, after: _Version | None) -> Iterable[Event]:
        if after is None:
            yield QueueFileRemoved()
        elif isinstance(after.read, QueueFile):
            for warning in after.read.warnings:
                logger.warning("In the queue file, %s", warning)
            yield QueueFileAccepted(after.read)
        else:
            logger.error("Refused the queue file, at %s", after.read)
            if self._last_good and before is None:
                yield QueueFileAccepted(self._last_good, carried=True)
            yield QueueFileRefused(after.read)

    def leftovers(self, *, thorough: bool) -> Iterable[Event]:
        self._last_good = None
        return ()
