"""Posts the Kubernetes events that `kubectl describe` shows. Nothing depends on them."""

import contextlib
import hashlib

from wakeline.events.base import Thing
from wakeline.services.common.kube.interface import EVENTS, Conflict, Kube, Resource
from wakeline.services.common.runtime.moments import timestamp

_LONGEST_MESSAGE = 1024
_LONGEST_NAME_STEM = 230


async def post_notice(
    kube: Kube,
    resource: Resource,
    about: Thing,
    *,
    reason: str,
    message: str,
    warning: bool,
    source: str,
    time_ms: int,
    occasion: str,
    related: Thing | None = None,
) -> None:
    """The name comes from the `occasion`, so posting the same one again makes no second event."""
    suffix = hashlib.sha256(f"{about.uid} {reason} {occasion}".encode()).hexdigest()[:16]
    namespace = about.namespace or "default"
    body = {
        "apiVersion": "v1",
        "kind": "Event",
        "metadata": {"name": f"{about.name[:_LONGEST_NAME_STEM].rstrip('.-')}.{suffix}"},
        "involvedObject": {
            "apiVersion": resource.api_version,
            "kind": resource.kind,
            "namespace": about.namespace,
            "name": about.name,
            "uid": about.uid,
        },
        "type": "Warning" if warning else "Normal",
        "reason": reason,
        "message": message[:_LONGEST_MESSAGE],
        "source": {"component": source},
        "reportingComponent": source,
        "firstTimestamp": timestamp(time_ms),
        "lastTimestamp": timestamp(time_ms),
        "count": 1,
    }
    if related:
        names = {"namespace": related.namespace, "name": related.name, "uid": related.uid}
        body["related"] = {"kind": related.kind.capitalize(), **names}
    with contextlib.suppress(Conflict):
        await kube.create(EVENTS, namespace, body)
