"""Where the API serves things. Every name is checked and quoted, so it stays one segment."""

import functools
from urllib.parse import quote, urlencode

from wakeline.services.common.kube.failures import check_name
from wakeline.services.common.kube.interface import Resource, Scope


def segment(name: str, what: str) -> str:
    return quote(check_name(name, what), safe="")


@functools.lru_cache(maxsize=1024)
def collection_path(resource: Resource, namespace: str) -> str:
    root = f"/apis/{resource.api_version}" if resource.group else f"/api/{resource.version}"
    if resource.namespaced and namespace:
        return f"{root}/namespaces/{segment(namespace, 'namespace')}/{resource.plural}"
    return f"{root}/{resource.plural}"


def object_path(resource: Resource, namespace: str, name: str) -> str:
    if resource.namespaced:
        check_name(namespace, "namespace")
    return f"{collection_path(resource, namespace)}/{segment(name, 'name')}"


def query_path(resource: Resource, scope: Scope, query: dict[str, str]) -> str:
    query = {**query, "labelSelector": scope.labels, "fieldSelector": scope.fields}
    given = {key: value for key, value in query.items() if value}
    return f"{collection_path(resource, scope.namespace)}?{urlencode(given)}"


def namespace_in(path: str) -> str:
    return path.partition("/namespaces/")[2].partition("/")[0]
