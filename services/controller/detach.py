"""Takes Wakeline's finalizers off, for when no controller is left to do it."""

from collections.abc import AsyncIterator
from contextlib import aclosing, suppress

from msgspec import Raw

from wakeline.events.base import Thing
from wakeline.services.common.kube.interface import Conflict, Kube, NotFound, Resource
from wakeline.services.common.kube.reading.common import read_metadata
from wakeline.services.common.kube.serving_kinds import EXPERIMENTS, MODELS, PIPELINES
from wakeline.services.controller.models.reconciler import FINALIZER


async def remove_finalizers(kube: Kube) -> AsyncIterator[Thing]:
    """Yields each object that it has freed. Other finalizers stay."""
    for resource in (MODELS, PIPELINES, EXPERIMENTS):
        conflicts = True
        while conflicts:
            conflicts = False
            for raw in await _listed(kube, resource):
                meta = read_metadata(raw)
                if not meta.finalizers or FINALIZER not in meta.finalizers:
                    continue
                others = [name for name in meta.finalizers if name != FINALIZER]
                body = {
                    "metadata": {"resourceVersion": meta.resource_version, "finalizers": others}
                }
                try:
                    await kube.patch(resource, meta.namespace, meta.name, body)
                except (Conflict, NotFound):
                    conflicts = True
                else:
                    yield Thing(resource.kind.lower(), meta.namespace, meta.name)


async def _listed(kube: Kube, resource: Resource) -> list[Raw]:
    with suppress(NotFound):
        async with aclosing(kube.list_pages(resource)) as pages:
            return [raw async for page in pages for raw in page.items]
    return []
