"""Finds where the API serves a kind that is known only by name."""

import difflib
import re
from collections.abc import AsyncGenerator, Awaitable, Callable
from contextlib import aclosing

from wakeline.events.errors import InputError
from wakeline.services.common.kube.interface import Json, KubeError, NotFound, Resource

Discover = Callable[..., Awaitable[Json]]
_NAME = re.compile(r"([a-z0-9-]+)(?:\.(v[0-9][a-z0-9]*))?(?:\.([a-z0-9][a-z0-9.-]*))?")


class NotServed(InputError):
    """The cluster has no kind of this name."""


def full_name(resource: Resource) -> str:
    return f"{resource.plural}.{resource.version}.{resource.group}".rstrip(".")


async def resources_in(discover: Discover, api_version: str) -> list[Resource]:
    group, _, version = api_version.rpartition("/")
    found = await _listing(discover, group, version)
    return [
        Resource(group, version, each["name"], each["kind"], each["namespaced"])
        for each in found["resources"]
        if "/" not in each["name"] and "list" in each["verbs"]
    ]


async def short_names_of(discover: Discover, resource: Resource) -> tuple[str, ...]:
    listed = (await _listing(discover, resource.group, resource.version))["resources"]
    own = (each for each in listed if each["name"] == resource.plural)
    return tuple(name for each in own for name in each.get("shortNames") or ())


async def _listing(discover: Discover, group: str, version: str) -> Json:
    return await (discover("apis", group, version) if group else discover("api", version))


async def find_resource(discover: Discover, name: str) -> Resource:
    """As kubectl names it: `plural`, `plural.group` or `plural.version.group`, or by its kind."""
    parts = _NAME.fullmatch(name.lower()) if len(name) < 400 else None
    if parts is None:
        raise InputError(f"{name[:80]!r} names no kind. Write it as in rayclusters.ray.io.")
    plural, version, group = parts.groups()
    served: list[Resource] = []
    async with aclosing(_api_versions(discover, group, version)) as api_versions:
        async for api_version in api_versions:
            try:
                found = await resources_in(discover, api_version)
            except KubeError as fault:
                # A group that was not asked for may be down, as a metrics server often is.
                if isinstance(fault, NotFound) or not (group or api_version == "v1"):
                    continue
                raise
            for resource in found:
                if plural in (resource.plural, resource.kind.lower()):
                    return resource
            served += found
    names = {each.plural: f"{each.plural}.{each.group}".rstrip(".") for each in served}
    near = " or ".join(names[each] for each in difflib.get_close_matches(plural, names))
    hint = f"Did you mean {near}?" if near else "`kubectl api-resources` lists its kinds."
    raise NotServed(f"The cluster serves no {name}. {hint}")


async def _api_versions(
    discover: Discover, group: str | None, version: str | None
) -> AsyncGenerator[str, None]:
    """A group's preferred version comes first, but need not have all of its kinds."""
    if version:
        yield f"{group}/{version}" if group else version
        return
    if not group:
        yield "v1"
    try:
        groups = [await discover("apis", group)] if group else (await discover("apis"))["groups"]
    except NotFound:
        return
    for each in groups:
        offered = [one["version"] for one in (each["preferredVersion"], *each.get("versions", ()))]
        for one in dict.fromkeys(offered):
            yield f"{group or each['name']}/{one}"
