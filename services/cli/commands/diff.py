"""`wakeline diff`."""

from collections import Counter
from typing import Annotated

import typer
from msgspec.structs import replace

from wakeline.services.cli.options import Format, Namespace, Output
from wakeline.services.cli.querying import MOMENT_HELP, ask, warn_if_blind
from wakeline.services.cli.render.changes import print_changes
from wakeline.services.common.query.diff import Diff, diff
from wakeline.services.common.query.indexed import IndexedLog
from wakeline.services.common.query.liveness import Listener
from wakeline.services.common.runtime.location import LogOptions
from wakeline.services.common.runtime.moments import moment_from
from wakeline.services.common.runtime.terminal import print_json, print_section, say


def command(
    where: LogOptions,
    before: Annotated[str, typer.Argument(metavar="FROM", help=MOMENT_HELP)],
    after: Annotated[
        str | None, typer.Argument(metavar="TO", help="By default, the end of the log.")
    ] = None,
    namespace: Namespace = None,
    output: Output = Format.TEXT,
) -> None:
    """Show what changed between two moments."""
    start, end = moment_from(before), moment_from(after)

    async def question(indexed: IndexedLog, listener: Listener) -> Diff:
        found = await diff(indexed, start, end)
        await warn_if_blind(indexed, listener, start, end)
        changes = [each for each in found.changes if namespace in (None, each.thing.namespace)]
        return replace(found, changes=changes)

    ask(where, question, print_json if output is Format.JSON else _print_diff, up_to=end)


def _print_diff(found: Diff) -> None:
    before, after = found.before, found.after
    counts = Counter(each.change for each in found.changes)
    summary = ", ".join(f"{count:,} {change}" for change, count in sorted(counts.items()))
    say(
        f"From {before.position} ({before.time}) to {after.position} ({after.time}): "
        f"{summary or 'nothing changed'}."
    )
    if found.changes:
        say()
        print_changes(found.changes)
    rows = ((mark.position, mark.time, mark.message) for mark in found.writers)
    print_section(("POSITION", "TIME", "MEANWHILE"), rows)
