"""The controller: it says what is wanted, and keeps the pods and status of Wakeline's kinds."""

import asyncio

from wakeline.events.base import CONTROLLER
from wakeline.services.controller.models.service import keep_models, model_kinds
from wakeline.services.controller.queues import queue_kinds
from wakeline.services.controller.workers.feed import WorkerSetFeed, WorkerSetMirror
from wakeline.services.kube.interface import Kube
from wakeline.services.runtime.sync import Kind, synchronize
from wakeline.services.runtime.writer import Writer


class Controller:
    name = CONTROLLER

    def __init__(
        self, kube: Kube, *, scheduler_name: str = "wakeline", prometheus_url: str | None = None
    ) -> None:
        self._kube = kube
        self._scheduler_name = scheduler_name
        self._prometheus_url = prometheus_url

    async def lead(self, writer: Writer) -> None:
        kube, state = self._kube, writer.state
        feed = WorkerSetFeed(kube)
        kinds = [
            Kind("workersets", feed, WorkerSetMirror(state)),
            *queue_kinds(kube, state),
            *model_kinds(kube, state),
        ]
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(synchronize(writer, kinds))
            tasks.create_task(keep_models(kube, writer))
