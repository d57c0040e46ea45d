"""Tells whoever edits the queue file, in `kubectl describe`, whether it was taken."""

import asyncio
import logging
from typing import NamedTuple

import msgspec
from msgspec import Raw

from wakeline.events.backoff import Backoff
from wakeline.events.facts.queues import QueueFile, QueueFileFault
from wakeline.events.types.queues import QUEUE_CONFIG_MAP
from wakeline.services.common.kube.interface import CONFIG_MAPS, Kube, KubeError
from wakeline.services.common.kube.notices import post_notice
from wakeline.services.common.kube.reading.common import read_identity
from wakeline.services.common.runtime.writer import Writer

logger = logging.getLogger(__name__)

_TIMEOUT_S = 10


class _Seen(NamedTuple):
    read: QueueFile | QueueFileFault
    uid: str
    resource_version: str


class QueueNotices:
    def __init__(self, kube: Kube, writer: Writer) -> None:
        self._kube, self._writer = kube, writer
        self._seen: _Seen | None = None
        self._told: _Seen | None = None

    def saw(self, read: QueueFile | QueueFileFault, config_map: Raw) -> None:
        identity = read_identity(config_map)
        self._seen = _Seen(read, identity.uid, identity.resource_version)
        self._writer.wake()

    async def run(self) -> None:
        backoff = Backoff(first_s=1, longest_s=60)
        while True:
            await self._writer.until(self._has_news)
            seen = self._seen
            assert seen
            try:
                async with asyncio.timeout(_TIMEOUT_S):
                    await self._post(seen)
            except (KubeError, TimeoutError) as fault:
                logger.info("Could not post the event about the queue file: %s", fault)
                await backoff.wait()
            else:
                self._told = seen
                backoff.reset()

    def _has_news(self) -> bool:
        """It waits until the log has the verdict.

        A good file is news too, since no leader can know what an earlier one told of a refusal.
        """
        queues, seen, told = self._writer.state.queues, self._seen, self._told
        if seen is None or (
            told and (told.read.version, told.uid) == (seen.read.version, seen.uid)
        ):
            return False
        if isinstance(seen.read, QueueFileFault):
            return seen.read == queues.fault
        return queues.fault is None and seen.read == queues.file

    async def _post(self, seen: _Seen) -> None:
        read, last_good = seen.read, self._writer.state.queues.file
        reason, message = "QueueFileAccepted", "The queue file is valid, and in force."
        if isinstance(read, QueueFileFault):
            effect = (
                "The last good one stays in force."
                if last_good
                else "There is no earlier one, so all pods wait."
            )
            reason, message = "QueueFileRefused", f"The queue file was refused. {effect} At {read}"
        await post_notice(
            self._kube,
            CONFIG_MAPS,
            msgspec.structs.replace(QUEUE_CONFIG_MAP, uid=seen.uid),
            reason=reason,
            message=message,
            warning=isinstance(read, QueueFileFault),
            source="wakeline-controller",
            time_ms=self._writer.clock.now_ms(),
            occasion=seen.resource_version,
        )
