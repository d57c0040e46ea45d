"""The controller: it says what is wanted, and keeps the pods and status of Wakeline's kinds."""

import asyncio
from contextlib import aclosing

from wakeline.events.base import CONTROLLER
from wakeline.services.common.kube.interface import Kube
from wakeline.services.common.kube.serving_kinds import SERVING_KINDS, ServingFeed
from wakeline.services.common.runtime.sync import Kind, synchronize
from wakeline.services.common.runtime.writer import Writer
from wakeline.services.controller.models.reconciler import StatusReconciler
from wakeline.services.controller.queue_notices import QueueNotices
from wakeline.services.controller.queues import ping_queue_file, queue_kinds
from wakeline.services.controller.workers.autoscaling.autoscaler import Autoscaling
from wakeline.services.controller.workers.autoscaling.metrics import (
    Prometheus,
    check_prometheus_url,
)
from wakeline.services.controller.workers.context import Context
from wakeline.services.controller.workers.feed import WorkerSetFeed, WorkerSetMirror
from wakeline.services.controller.workers.manager import Manager


class Controller:
    name = CONTROLLER

    def __init__(
        self, kube: Kube, *, scheduler_name: str = "wakeline", prometheus_url: str | None = None
    ) -> None:
        if prometheus_url:
            check_prometheus_url(prometheus_url)
        self._kube = kube
        self._scheduler_name = scheduler_name
        self._prometheus_url = prometheus_url

    async def ping(self) -> None:
        await ping_queue_file(self._kube)

    async def lead(self, writer: Writer) -> None:
        kube, state = self._kube, writer.state
        # The sync and the reconcilers share the feeds, so that each kind is watched once.
        feed, serving = WorkerSetFeed(kube), [ServingFeed(kube, kind) for kind in SERVING_KINDS]
        notices = QueueNotices(kube, writer)
        kinds = [
            Kind("workersets", feed, WorkerSetMirror(state)),
            *queue_kinds(kube, state, writer.previous, notices),
            *(each.sync_kind(state) for each in serving),
        ]
        prometheus = Prometheus(self._prometheus_url)
        context = Context(kube, writer, feed, self._scheduler_name)
        manager = Manager(context, Autoscaling(kube, prometheus))
        async with aclosing(prometheus), asyncio.TaskGroup() as tasks:
            tasks.create_task(synchronize(writer, kinds))
            tasks.create_task(manager.run())
            tasks.create_task(notices.run())
            tasks.create_task(StatusReconciler(kube, writer, serving).run())
