"""Builds the roles that talk to Kubernetes from a command's options."""

import hashlib
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from wakeline.events import facts, features
from wakeline.services.cli.options import KubeOptions, ShimOptions
from wakeline.services.common.kube import reading
from wakeline.services.common.kube.client import Client
from wakeline.services.common.kube.kubeconfig import find_access

if TYPE_CHECKING:
    from wakeline.services.shim.service import Shim


@asynccontextmanager
async def kubernetes(options: KubeOptions) -> AsyncIterator[Client]:
    client = Client(find_access(options.kubeconfig, options.context), rate_limit=options.rate_limit)
    try:
        yield client
    finally:
        await client.close()


async def make_shim(kube: Client, options: ShimOptions) -> "Shim":
    from wakeline.services.common.kube.reading.label_query import parse_label_query
    from wakeline.services.common.kube.watching import find_watches
    from wakeline.services.shim.service import Shim

    watches = await find_watches(kube.discover, options.watch or (), wait=True)
    # A cursor is good only for the same cluster, read by the same code.
    scope = hashlib.sha256(kube.address.encode())
    code = [path for each in (reading, facts) for path in Path(each.__path__[0]).glob("*.py")]
    for path in [*sorted(code), Path(features.__file__)]:
        scope.update(path.read_bytes())
    pool, resume_scope = parse_label_query(options.node_selector), scope.hexdigest()[:16]
    return Shim(
        kube,
        options.scheduler_name,
        pool,
        resume_scope,
        writes_phases=not options.no_pod_group_phases,
        writes_places=not options.no_places_on_pods,
        watches=watches,
    )
