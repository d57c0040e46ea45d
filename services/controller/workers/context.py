"""What the reconcilers of all WorkerSets share for one term, and when they may write."""

import asyncio
import contextlib
import logging
from dataclasses import dataclass, field

from wakeline.events.base import CONTROLLER, SHIM
from wakeline.events.facts.workers import WorkerSet
from wakeline.services.common.kube.interface import WORKER_SETS, Kube, KubeError
from wakeline.services.common.kube.notices import post_notice
from wakeline.services.common.kube.reading.worker_sets import Wanted
from wakeline.services.common.runtime.writer import Writer
from wakeline.services.controller.workers.feed import WorkerSetFeed

logger = logging.getLogger(__name__)

LONGEST_RETRY_S = 30
_NOTICE_TIMEOUT_S = 5


@dataclass(frozen=True)
class Context:
    kube: Kube
    writer: Writer
    feed: WorkerSetFeed
    scheduler_name: str
    # Sets take turns to count their pods, so that many at once cannot hold up the heartbeats.
    turn: asyncio.Lock = field(default_factory=asyncio.Lock)

    def wanted(self, uid: str) -> Wanted | None:
        """The set, if it is not being deleted and the log has caught up with its spec."""
        wanted = self.feed.wanted.get(uid)
        logged = self.writer.state.workers.sets.by_uid.get(uid)
        return wanted if wanted and wanted.fact == logged and not logged.deleting else None

    def may_write(self) -> bool:
        writer = self.writer
        knows_pods = writer.can_trust(SHIM) and writer.has_heard(SHIM)
        sees = writer.at_head and not writer.stalled and knows_pods
        return sees and writer.state.writers.sees(CONTROLLER, WORKER_SETS.plural)

    def braked(self) -> bool:
        return self.writer.state.writers.brake.stops == "all"

    def may_act(self) -> bool:
        return self.may_write() and not self.braked()

    async def post_event(
        self, fact: WorkerSet, reason: str, message: str, *, warning: bool, occasion: str = ""
    ) -> None:
        """Post a Kubernetes event. Failing to is no reason to stop."""
        try:
            async with asyncio.timeout(_NOTICE_TIMEOUT_S):
                await post_notice(
                    self.kube,
                    WORKER_SETS,
                    fact.thing(),
                    reason=reason,
                    message=message,
                    warning=warning,
                    source="wakeline-controller",
                    time_ms=self.writer.clock.now_ms(),
                    occasion=f"{fact.generation} {occasion} {message}",
                )
        except (KubeError, TimeoutError) as fault:
            logger.info("Could not post the %s event of %s: %s", reason, fact.thing(), fault)


async def wait_for(signal: asyncio.Event, until_s: float | None) -> None:
    """Wait until it is set, or until this time on the loop's clock."""
    with contextlib.suppress(TimeoutError):
        async with asyncio.timeout_at(until_s):
            await signal.wait()


def now_s() -> float:
    return asyncio.get_running_loop().time()
