"""What `wakeline suspend` and `wakeline resume` share: set the field, and wait for the status."""

import asyncio
from dataclasses import dataclass
from typing import Annotated

import typer

from wakeline.events.errors import InputError, WakelineError
from wakeline.events.facts.workers import WHOLE_SET
from wakeline.services.cli.options import KubeOptions
from wakeline.services.common.kube.interface import (
    WORKER_SETS,
    Conflict,
    Json,
    Kube,
    NotFound,
    Throttled,
    Unavailable,
)
from wakeline.services.common.runtime.terminal import notice, say
from wakeline.services.controller.conditions import condition_in
from wakeline.services.controller.workers.status import parts_of, phases_in

_KINDS = ("workerset", "workersets", "workerset.wakeline.dev", "workersets.wakeline.dev")
_MOST_TRIES = 20
_LOOK_EVERY_S = 0.25


@dataclass(frozen=True)
class Target:
    thing: Annotated[str, typer.Argument(metavar="workerset/NAME", help="The WorkerSet.")]
    namespace: Annotated[
        str | None,
        typer.Option("-n", "--namespace", help="By default, the kubeconfig's namespace."),
    ] = None
    group: Annotated[
        str | None, typer.Option("--group", help="Only this group, not the whole set.")
    ] = None
    wait: Annotated[bool, typer.Option("--wait", help="Return only once it is done.")] = False
    timeout: Annotated[
        float, typer.Option("--timeout", min=0, help="The most seconds to --wait.")
    ] = 600


async def change_suspension(target: Target, access: KubeOptions, *, suspend: bool) -> None:
    from wakeline.services.cli.kubernetes import kubernetes
    from wakeline.services.common.kube.kubeconfig import find_access

    kind, _, name = target.thing.partition("/")
    if kind.lower() not in _KINDS or not name or "/" in name:
        raise InputError(f"{target.thing!r} names no WorkerSet. Write workerset/NAME.")
    namespace = target.namespace or find_access(access.kubeconfig, access.context).namespace
    subject = ("" if target.group is None else f"group {target.group} of ") + f"workerset/{name}"
    async with kubernetes(access) as kube:
        try:
            changed = await _set_field(kube, namespace, name, target.group, suspend)
            group = target.group or WHOLE_SET
            if not suspend:
                _check_free_to_resume(changed["spec"], group)
            if target.wait:
                await _wait(kube, changed, group, suspend, target.timeout)
        except NotFound:
            raise WakelineError(
                f"There is no WorkerSet {name!r} in the namespace {namespace!r}."
            ) from None
    if target.wait:
        say(f"{subject} {'suspended' if suspend else 'resumed and ready'}")
    else:
        say(f"{subject} asked to {'suspend' if suspend else 'resume'}")


async def _set_field(
    kube: Kube, namespace: str, name: str, group: str | None, suspend: bool
) -> Json:
    if group is None:
        return await kube.patch(WORKER_SETS, namespace, name, {"spec": {"suspend": suspend}})
    for _ in range(_MOST_TRIES):
        found = await kube.get(WORKER_SETS, namespace, name)
        groups = {each["name"]: each for each in found["spec"]["groups"]}
        if group not in groups:
            raise InputError(f"It has no group {group!r}. Its groups: {', '.join(groups)}.")
        groups[group]["suspend"] = suspend
        # A merge patch replaces the whole list, so it must not land on someone else's edit.
        unchanged = {"resourceVersion": found["metadata"]["resourceVersion"]}
        body = {"metadata": unchanged, "spec": {"groups": list(groups.values())}}
        try:
            return await kube.patch(WORKER_SETS, namespace, name, body)
        except Conflict:
            continue
    raise WakelineError("The WorkerSet kept changing meanwhile. Try again.")


def _check_free_to_resume(spec: Json, group: str) -> None:
    held = [each["name"] for each in spec["groups"] if each.get("suspend")]
    if group and spec.get("suspend"):
        notice("The whole set is still suspended. Resume it without --group.")
    elif not group and held:
        notice(f"Still suspended by themselves: {', '.join(held)}. Resume each with --group.")


async def _wait(kube: Kube, changed: Json, group: str, suspend: bool, timeout_s: float) -> None:
    meta, loop = changed["metadata"], asyncio.get_running_loop()
    deadline_s, found, told = loop.time() + timeout_s, changed, ""
    while pending := _still_to_do(found, group, suspend):
        if loop.time() >= deadline_s:
            raise WakelineError(f"It is not done after {timeout_s:g} s, and goes on. {pending}")
        if pending != told:
            notice(told := pending)
        await asyncio.sleep(_LOOK_EVERY_S)
        try:
            found = await kube.get(WORKER_SETS, meta["namespace"], meta["name"])
        except (Unavailable, Throttled):
            continue
        if found["metadata"]["uid"] != meta["uid"]:
            raise WakelineError("The WorkerSet was deleted and made again meanwhile.")


def _still_to_do(found: Json, group: str, suspend: bool) -> str:
    spec, status = found["spec"], found.get("status") or {}
    asked = {each["name"]: each.get("suspend", False) for each in spec["groups"]}
    asked[WHOLE_SET] = spec.get("suspend", False)
    if group not in asked:
        raise WakelineError("The group was removed meanwhile.")
    if status.get("observedGeneration", 0) < found["metadata"]["generation"]:
        return "The controller has not seen the change yet."
    phase, part = phases_in(status)[group], parts_of(status)[group]
    if suspend and phase == "Suspended":
        return ""
    if suspend and phase == "Active":
        raise WakelineError("Someone has resumed it meanwhile.")
    covered = [asked[group]] if group else [asked[each["name"]] for each in spec["groups"]]
    if not suspend and (asked[WHOLE_SET] or all(covered)):
        raise WakelineError("It cannot become ready, because its spec still suspends it.")
    condition = condition_in(part, "Suspending" if phase == "Suspending" else "Ready")
    if phase == "Active" and condition["status"] == "True":
        return ""
    return f"{condition['reason']}. {condition.get('message', '')}".strip()
