"""Every scheduler's pods, from a list, or after a short outage from the logged cursor.

After resuming, it writes an annotation on an unbound pod, and is in sync when the watch shows that
write. It lists instead if that is not possible, or if other code or settings logged the cursor.
"""

import asyncio
import logging
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing

from msgspec import Raw

from wakeline.events.facts.pods import Pod
from wakeline.services.common.kube.feed import KubeFeed
from wakeline.services.common.kube.interface import (
    PODS,
    Kube,
    KubeError,
    Scope,
    Throttled,
    Unavailable,
)
from wakeline.services.common.kube.reading.common import read_identity
from wakeline.services.common.kube.reading.pods import PodReader, decode_pod
from wakeline.services.common.runtime.sync import Observations
from wakeline.services.shim.pod_defaults import DefaultsWatcher
from wakeline.services.shim.unbound import Unbound, UnboundPods

logger = logging.getLogger(__name__)
# It may be stale: no fact is logged from it, and a call with an old version reads the pod again.
_WITHOUT_NODE = Scope(fields="spec.nodeName=", cached=True)
_CATCH_UP_TIMEOUT_S = 10
# A webhook of its namespace can hold the write for 30 s.
_PROBE_TIMEOUT_S = 2


class PodFeed(KubeFeed[Pod]):
    """`scope` names all that a cursor depends on. With an empty one, it always lists."""

    def __init__(
        self,
        kube: Kube,
        reader: PodReader,
        unbound: UnboundPods,
        defaults: DefaultsWatcher,
        settle: Callable[[], Awaitable[None]],
        scope: str,
    ) -> None:
        super().__init__(kube, PODS, self._read_and_note)
        self._reader = reader
        self._unbound = unbound
        self._defaults = defaults
        self._settle = settle
        self._cursor_scope = scope
        self.has_listed = False

    async def settle(self) -> None:
        await self._settle()

    def forget(self, uid: str) -> None:
        self._unbound.seen.pop(uid, None)

    async def list_in_parts(self) -> AsyncGenerator[dict[str, Pod | None], None]:
        await self._defaults.first_lists()
        self._unbound.seen.clear()
        async with aclosing(self.kube.list_pages(PODS)) as pages:
            async for page in pages:
                self.version = page.version
                yield dict(map(self.observe, page.items))
        self.has_listed = True

    def cursor(self) -> tuple[str, str] | None:
        return (self.version, self._cursor_scope) if self._cursor_scope else None

    async def resume(self, version: str, scope: str) -> Observations[Pod] | None:
        """A watch never says that its backlog is over, so we write to a pod and await the echo."""
        if scope != self._cursor_scope:
            return None
        await self._defaults.first_lists()
        try:
            probe = await self._find_probe()
            async with asyncio.timeout(_PROBE_TIMEOUT_S):
                echo = await self._unbound.touch(probe.thing()) if probe else ""
            if not echo:
                return None
            async with asyncio.timeout(_CATCH_UP_TIMEOUT_S):
                return await self._changes_until(version, echo)
        except Throttled:
            raise
        except (KubeError, TimeoutError) as fault:
            # The fault may be the probe's alone, as when a webhook of its namespace is down.
            level = logging.DEBUG if isinstance(fault, Unavailable) else logging.INFO
            cause = str(fault) or "no echo"
            logger.log(level, "Pods are listed, since the watch cannot resume: %s", cause)
            return None

    async def _find_probe(self) -> Pod | None:
        self._unbound.seen.clear()
        probe = None
        async with aclosing(self.kube.list_pages(PODS, _WITHOUT_NODE)) as pages:
            async for page in pages:
                for _, pod in map(self.observe, page.items):
                    probe = pod if pod and pod.spec.managed and not pod.terminating else probe
        return probe

    async def _changes_until(self, version: str, echo: str) -> Observations[Pod] | None:
        # The log may be ahead of its cursor, so only each pod's last state may be compared with it.
        last: dict[str, Pod | None] = {}
        async with aclosing(self.kube.watch(PODS, version)) as watch:
            async for changes in watch:
                if changes:
                    last.update(self.observations(changes))
                if any(read_identity(each.object).resource_version == echo for each in changes):
                    return sorted(last.items(), key=lambda observation: observation[1] is not None)
        return None

    def _read_and_note(self, raw: Raw) -> Pod:
        decoded = decode_pod(raw)
        pod = self._defaults.with_logged_defaults(self._reader.read(decoded))
        if pod.spec.managed and not pod.node:
            self._unbound.seen[pod.uid] = Unbound.of(decoded)
        else:
            self._unbound.seen.pop(pod.uid, None)
        return pod
