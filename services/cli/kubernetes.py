"""Builds the roles that talk to Kubernetes from a command's options."""

import hashlib
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from wakeline.events import facts, features
from wakeline.services.cli.options import KubeOptions
from wakeline.services.common.kube import reading
from wakeline.services.common.kube.client import Client
from wakeline.services.common.kube.kubeconfig import find_access

if TYPE_CHECKING:
    from wakeline.services.common.kube.watching import Watch
    from wakeline.services.shim.service import Shim


@asynccontextmanager
async def kubernetes(options: KubeOptions) -> AsyncIterator[Client]:
    client = Client(find_access(options.kubeconfig, options.context), rate_limit=options.rate_limit)
    try:
        yield client
    finally:
        await client.close()


def make_shim(
    kube: Client,
    scheduler_name: str,
    node_selector: str,
    no_phases: bool = False,
    watches: Sequence["Watch"] = (),
    no_places: bool = False,
) -> "Shim":
    from wakeline.services.common.kube.reading.label_query import parse_label_query
    from wakeline.services.shim.service import Shim

    # A cursor is good only for the same cluster, read by the same code.
    scope = hashlib.sha256(kube.address.encode())
    code = [path for each in (reading, facts) for path in Path(each.__path__[0]).glob("*.py")]
    for path in [*sorted(code), Path(features.__file__)]:
        scope.update(path.read_bytes())
    pool, resume_scope = parse_label_query(node_selector), scope.hexdigest()[:16]
    return Shim(
        kube,
        scheduler_name,
        pool,
        resume_scope,
        writes_phases=not no_phases,
        writes_places=not no_places,
        watches=watches,
    )
