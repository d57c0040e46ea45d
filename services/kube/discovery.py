"""Finds where the API serves a kind that is known only by name."""

import re
from collections.abc import Awaitable, Callable

from wakeline.events.errors import InputError
from wakeline.services.kube.interface import Json, NotFound, Resource

Discover = Callable[..., Awaitable[Json]]
_NAME = re.compile(r"([a-z0-9-]+)(?:\.(v[0-9][a-z0-9]*))?(?:\.([a-z0-9][a-z0-9.-]*))?")


def full_name(resource: Resource) -> str:
    return f"{resource.plural}.{resource.version}.{resource.group}".rstrip(".")


async def resources_in(discover: Discover, api_version: str) -> list[Resource]:
    group, _, version = api_version.rpartition("/")
    found = await (discover("apis", group, version) if group else discover("api", version))
    return [
        Resource(group, version, each["name"], each["kind"], each["namespaced"])
        for each in found["resources"]
        if "/" not in each["name"] and "list" in each["verbs"]
    ]


async def find_resource(discover: Discover, name: str) -> Resource:
    """As kubectl names it: `plural.group` or `plural.version.group`. The kind serves as well."""
    parts = _NAME.fullmatch(name.lower()) if len(name) < 400 else None
    if parts is None:
        raise InputError(f"{name[:80]!r} names no kind. Write it as in rayclusters.ray.io.")
    plural, version, group = parts.groups()
    served: list[Resource] = []
    try:
        if group and not version:
            version = (await discover("apis", group))["preferredVersion"]["version"]
        served = await resources_in(discover, f"{group}/{version}" if group else version or "v1")
    except NotFound:
        pass
    for resource in served:
        if plural in (resource.plural, resource.kind.lower()):
            return resource
    raise InputError(f"The cluster serves no {name}. `kubectl api-resources` lists its kinds.")
