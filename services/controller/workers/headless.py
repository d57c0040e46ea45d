"""The headless Service that gives the pods of a WorkerSet their DNS names."""

import asyncio
import logging
from collections.abc import Callable
from contextlib import aclosing

from wakeline.events.backoff import Backoff
from wakeline.events.errors import WakelineError
from wakeline.events.facts.workers import WORKER_SET_LABEL, WorkerSet
from wakeline.services.common.kube.feed import KubeFeed
from wakeline.services.common.kube.interface import (
    SERVICES,
    Conflict,
    Json,
    Kube,
    KubeError,
    NotFound,
    Refused,
    Scope,
)
from wakeline.services.common.kube.reading.common import read_identity
from wakeline.services.common.runtime.throttled_warning import ThrottledWarning
from wakeline.services.controller.workers.context import LONGEST_RETRY_S, Context
from wakeline.services.controller.workers.pods import (
    SET_UID_LABEL,
    may_take_over,
    owner_reference,
    owning_set,
)
from wakeline.services.controller.workers.status import Trouble

logger = logging.getLogger(__name__)


class HeadlessService:
    def __init__(self, context: Context, set_uid: str, requeue: Callable[[], None]) -> None:
        self.trouble: Trouble | None = None
        # The Service's own UID, once it is known to be in order.
        self.uid = ""
        self._context, self._set_uid, self._requeue = context, set_uid, requeue
        self._recheck = asyncio.Event()

    def recheck(self) -> None:
        self._recheck.set()

    async def run(self) -> None:
        context, backoff = self._context, Backoff(0.5, LONGEST_RETRY_S)
        while True:
            await context.writer.until(lambda: context.may_act() and context.wanted(self._set_uid))
            self._recheck.clear()
            try:
                found = await _ensure(context.kube, context.feed.wanted[self._set_uid].fact)
            except KubeError as fault:
                if not isinstance(fault, Conflict):
                    message = f"Could not keep the Service: {fault.for_log()}"
                    self._report(Trouble("ServiceFailed", message))
            else:
                self.uid = found["metadata"]["uid"]
                self._report(None)
                await self._recheck.wait()
                self.uid = ""
            # Also after a loss, in case something keeps deleting it.
            await backoff.wait()

    def _report(self, trouble: Trouble | None) -> None:
        if trouble != self.trouble:
            self.trouble = trouble
            self._requeue()


async def watch_services(kube: Kube, on_loss: Callable[[Callable[[str], bool]], None]) -> None:
    """`on_loss` gets a test that tells by UID whether a Service may have gone."""
    feed = KubeFeed(kube, SERVICES, read_identity, scope=Scope(labels=WORKER_SET_LABEL))
    backoff, warning = Backoff(0.5, LONGEST_RETRY_S), ThrottledWarning(logger, "Watching Services")
    while True:
        try:
            listed = await feed.list()
            on_loss(lambda uid, listed=listed: uid not in listed)  # type: ignore[misc]
            warning.clear()
            async with aclosing(feed.follow()) as changes:
                async for observations in changes:
                    backoff.reset()
                    if gone := {uid for uid, found in observations if found is None}:
                        on_loss(gone.__contains__)
        except WakelineError as fault:
            warning.report(fault)
            await backoff.wait()


async def _ensure(kube: Kube, fact: WorkerSet) -> Json:
    ownership = {
        "labels": {WORKER_SET_LABEL: fact.name},
        "ownerReferences": [owner_reference(fact)],
    }
    # With the UID, a predecessor's pods get no names. Workers must find each other before ready.
    selector = {WORKER_SET_LABEL: fact.name, SET_UID_LABEL: fact.uid}
    spec = {"clusterIP": "None", "selector": selector, "publishNotReadyAddresses": True}
    new = {"metadata": {"name": fact.name, **ownership}, "spec": spec}
    try:
        found = await kube.get(SERVICES, fact.namespace, fact.name)
    except NotFound:
        return await kube.create(SERVICES, fact.namespace, new)
    if owning_set(found) == fact.uid:
        return found
    if not may_take_over(found):
        raise Refused(
            f"the Service {fact.name} belongs to something else, so the pods have no DNS names. "
            "Delete it, or give the WorkerSet another name."
        )
    unchanged = {"resourceVersion": found["metadata"]["resourceVersion"]}
    body = {"metadata": ownership | unchanged, "spec": spec}
    try:
        return await kube.patch(SERVICES, fact.namespace, fact.name, body)
    except NotFound:
        # The garbage collector got there first.
        return await kube.create(SERVICES, fact.namespace, new)
