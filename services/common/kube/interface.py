"""The calls that services make to Kubernetes, and how they can fail.

No call retries: only the caller knows whether that is safe.
"""

from collections.abc import AsyncGenerator
from typing import Any, Protocol

from msgspec import Raw, Struct

from wakeline.events.errors import WakelineError

Json = dict[str, Any]


class Resource(Struct, frozen=True):
    """A kind, and where the API serves it. The core group is the empty string.

    A feed reads it in the first that is served of `version` and `older_versions`.
    """

    group: str
    version: str
    plural: str
    kind: str
    namespaced: bool = True
    older_versions: tuple[str, ...] = ()

    @property
    def api_version(self) -> str:
        return f"{self.group}/{self.version}" if self.group else self.version

    def typed(self, body: Json) -> Json:
        return {"apiVersion": self.api_version, "kind": self.kind, **body}


PODS = Resource("", "v1", "pods", "Pod")
NODES = Resource("", "v1", "nodes", "Node", namespaced=False)
NAMESPACES = Resource("", "v1", "namespaces", "Namespace", namespaced=False)
EVENTS = Resource("", "v1", "events", "Event")
CONFIG_MAPS = Resource("", "v1", "configmaps", "ConfigMap")
SERVICES = Resource("", "v1", "services", "Service")
SECRETS = Resource("", "v1", "secrets", "Secret")
JOBS = Resource("batch", "v1", "jobs", "Job")
PRIORITY_CLASSES = Resource("scheduling.k8s.io", "v1", "priorityclasses", "PriorityClass", False)
WORKER_SETS = Resource("wakeline.dev", "v1alpha1", "workersets", "WorkerSet")


class KubeError(WakelineError):
    """A call failed. `status` is the HTTP status, or 0 if no answer came."""

    def __init__(
        self, message: str, status: int = 0, reason: str = "", retry_after_s: float = 0
    ) -> None:
        super().__init__(message)
        self.status = status
        self.reason = reason
        self.retry_after_s = retry_after_s


class NotFound(KubeError):
    """404: no such object, or the kind is not served."""


class Conflict(KubeError):
    """409: it exists already, or a UID or resource version is stale."""


class Expired(KubeError):
    """410: the resource version or continue token is too old. List again."""


class Throttled(KubeError):
    """429: nothing was done. `reason` is "DisruptionBudget" if one blocks an eviction."""


class Refused(KubeError):
    """Any other 4xx: nothing was done, and the same call would be refused again."""


class Unavailable(KubeError):
    """No answer, or a 5xx. A write may have happened, and may still happen."""


class WebhookFailed(Unavailable):
    """An admission webhook did not answer. Admission comes first, so nothing was written."""


class Scope(Struct, frozen=True):
    """Which objects a list or watch covers. Empty means all.

    A `cached` list may be stale, and may come in one page. It uses the API server's indexes, where
    a consistent one can take a scan of etcd.
    """

    namespace: str = ""
    labels: str = ""
    fields: str = ""
    cached: bool = False


EVERYTHING = Scope()
NOTHING = Scope(fields="metadata.name=none")


class Page(Struct, frozen=True):
    """Part of a consistent list. Items stay undecoded, so a reader pays only for its fields.

    Those of a built-in kind have no `kind` or `apiVersion`.
    """

    items: list[Raw]
    version: str


class Change(Struct, frozen=True, gc=False):
    """A watch notification: ADDED, MODIFIED, DELETED or BOOKMARK."""

    type: str
    object: Raw


class Kube(Protocol):
    """`namespace` is the empty string for a kind that has none."""

    def list_pages(
        self, resource: Resource, scope: Scope = EVERYTHING
    ) -> AsyncGenerator[Page, None]:
        """A consistent list of the newest state, in at least one page."""

    def watch(
        self, resource: Resource, version: str, scope: Scope = EVERYTHING
    ) -> AsyncGenerator[list[Change], None]:
        """Changes after `version`, in batches of whatever has arrived.

        The first batch is empty and means that the server accepted the request. It ends when the
        server closes it in good order, which a real one does every 20 s: watch again from the last
        version seen, with no new list. It raises Unavailable on a broken or dead link.
        """

    async def get(self, resource: Resource, namespace: str, name: str) -> Json: ...

    async def create(self, resource: Resource, namespace: str, body: Json) -> Json: ...

    async def update(self, resource: Resource, namespace: str, body: Json) -> Json: ...

    async def patch(
        self,
        resource: Resource,
        namespace: str,
        name: str,
        body: Json,
        *,
        subresource: str = "",
        strategic: bool = False,
    ) -> Json:
        """A JSON merge patch; `strategic` merges conditions by type on built-in kinds.

        A `metadata.resourceVersion` in the body is a precondition. A `metadata.uid` is not: another
        object's is Refused, except in a custom kind's status, where it is ignored.
        """

    async def delete(
        self, resource: Resource, namespace: str, name: str, uid: str, grace_s: int | None = None
    ) -> None:
        """Raises Conflict if the name now belongs to another UID."""

    async def bind(self, namespace: str, name: str, uid: str, version: str, node: str) -> None:
        """Raises Conflict if the UID or version is stale, or the pod is bound or deleting."""

    async def evict(self, namespace: str, name: str, uid: str) -> None: ...

    async def rehearse_bind(self, namespace: str, name: str, uid: str, node: str) -> None:
        """A dry run. It raises what admission would, and binds nothing."""

    async def rehearse_eviction(self, namespace: str, name: str, uid: str) -> None:
        """A dry run. It raises what admission would, and evicts nothing."""

    async def serves(self, resource: Resource) -> bool:
        """Whether discovery has the kind in this version, which takes no right to the kind."""

    async def ping(self, resource: Resource, scope: Scope) -> None:
        """Return if these may be listed, or on a 429. It waits for no other call or limit."""

    async def close(self) -> None: ...
