"""`wakeline verify`."""

from typing import Annotated

import typer

from wakeline.events.words import counted
from wakeline.projections.snapshots import SqliteSnapshots, open_snapshot
from wakeline.services.cli.options import Format, Output
from wakeline.services.common.query.verification import Verification, verify
from wakeline.services.common.runtime.location import LogOptions, log_for_reading, saved_snapshots
from wakeline.services.common.runtime.terminal import print_json, print_section, progress, say


async def command(
    where: LogOptions,
    decisions: Annotated[
        bool,
        typer.Option(
            "--decisions", help="Also check that each placement and eviction would be repeated."
        ),
    ] = False,
    output: Output = Format.TEXT,
) -> None:
    """Check the log's integrity, and that the data directory's snapshots equal a replay.

    It exits with status 1 on a finding.
    """
    paths = saved_snapshots(where)
    opened = {str(path): open_snapshot(await SqliteSnapshots(path).read(), None) for path in paths}
    snapshots = {name: fold for name, fold in opened.items() if fold}
    async with log_for_reading(where) as log:
        with progress("Verifying records") as update:
            result = await verify(log, snapshots, decisions=decisions, progress=update)
    if output is Format.JSON:
        print_json(result)
    else:
        _print(result, decisions)
    raise typer.Exit(1 if result.findings else 0)


def _print(result: Verification, decisions: bool) -> None:
    read = f"{counted(result.records, 'record')} and {counted(result.events, 'event')}"
    say(f"Read {read}, up to {result.position}. The digest is {result.digest}.")
    for reason, count in result.ignored.items():
        say(f"Fencing ignored {counted(count, 'record')}: {reason}.")
    say(f"Compared {counted(result.snapshots, 'saved snapshot')} with the replay.")
    if decisions:
        say(f"Decided {counted(result.decisions, 'record')} of the scheduler's again.")
    if result.older_decisions:
        say(f"Passed over {counted(result.older_decisions, 'record')} of an older release's.")
    rows = ((each.kind, each.position, each.message) for each in result.findings)
    print_section(("FINDING", "POSITION", "DETAIL"), rows)
    if not result.findings:
        say("No findings.")
