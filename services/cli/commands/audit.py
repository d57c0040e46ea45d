"""`wakeline audit`."""

import asyncio
from typing import TYPE_CHECKING, Annotated

import typer

from wakeline.events.log.interface import Log
from wakeline.events.position import format_position
from wakeline.services.cli.options import Format, KubeOptions, Output
from wakeline.services.cli.querying import read_newest
from wakeline.services.cli.retention import duration_s
from wakeline.services.common.runtime.clock import Clock
from wakeline.services.common.runtime.location import LogOptions, log_for_reading
from wakeline.services.common.runtime.terminal import notice, print_json, print_table, say

if TYPE_CHECKING:
    from wakeline.services.common.kube.client import Client
    from wakeline.services.common.query.audit import Finding


async def command(
    where: LogOptions,
    access: KubeOptions,
    stuck_after: Annotated[
        str, typer.Option(help="How long a deletion or a suspension may take.")
    ] = "5m",
    recheck_after: Annotated[
        str, typer.Option(help="Report only what is still so after this long.")
    ] = "3s",
    output: Output = Format.TEXT,
) -> None:
    """Compare the log with the live cluster, and look for states that should not last.

    It finds drift, overbooked nodes, orphans, stuck finalizers, half-finished suspensions,
    dependents of a replaced owner, and Ready with nothing behind it. It changes nothing, and exits
    with status 1 on a finding.
    """
    from wakeline.services.cli.kubernetes import kubernetes

    stuck_after_ms = int(duration_s("--stuck-after", stuck_after) * 1000)
    recheck_s = duration_s("--recheck-after", recheck_after)
    async with log_for_reading(where) as log, kubernetes(access) as kube:
        position, findings, unchecked = await _look(log, kube, where, stuck_after_ms)
        if findings and recheck_s:
            # A busy cluster is always a moment ahead of its log.
            await asyncio.sleep(recheck_s)
            before = {(each.check, each.thing) for each in findings}
            position, findings, unchecked = await _look(log, kube, where, stuck_after_ms)
            findings = [each for each in findings if (each.check, each.thing) in before]
    for each in unchecked:
        notice(f"Not checked: {each}")
    if output is Format.JSON:
        print_json({"position": position, "findings": findings, "unchecked": unchecked})
    elif findings:
        rows = ((each.check, each.thing, each.message) for each in findings)
        print_table(("FINDING", "OBJECT", "DETAIL"), rows)
    else:
        say(f"No findings: the log at {position} agrees with the cluster.")
    raise typer.Exit(1 if findings else 0)


async def _look(
    log: Log, kube: "Client", where: LogOptions, stuck_after_ms: int
) -> tuple[str, "list[Finding]", list[str]]:
    from wakeline.services.common.query.audit import Audit
    from wakeline.services.common.query.survey import survey

    state, damage, listener = await read_newest(log, where)
    if damage:
        raise damage
    live = await survey(kube, kube.discover, sorted(state.watched.objects))
    await listener.wait_for_writers(state)
    findings = Audit(state, live, listener.terms, Clock().now_ms(), stuck_after_ms).findings()
    return format_position(state.position), findings, live.unchecked
