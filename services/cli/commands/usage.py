"""`wakeline usage`."""

from enum import StrEnum
from typing import Annotated

import typer

from wakeline.projections.usage.totals import Grouping
from wakeline.services.cli.querying import Since, Until, ask
from wakeline.services.cli.render.usage import print_usage, print_usage_csv
from wakeline.services.common.query.indexed import IndexedLog
from wakeline.services.common.query.liveness import Listener
from wakeline.services.common.query.usage import Usage, heard_observers, usage
from wakeline.services.common.runtime.location import LogOptions
from wakeline.services.common.runtime.moments import moment_from
from wakeline.services.common.runtime.terminal import print_json


class Format(StrEnum):
    TEXT = "text"
    JSON = "json"
    CSV = "csv"


def command(
    where: LogOptions,
    by: Annotated[
        str, typer.Option(metavar="WHAT", help="queue, namespace, user or label:KEY.")
    ] = "queue",
    since: Since = None,
    until: Until = None,
    output: Annotated[
        Format, typer.Option("-o", "--output", help="How to print the result.")
    ] = Format.TEXT,
) -> None:
    """Show who used what: resource-hours, waits, evictions and lost work."""
    how, start, end = Grouping.parse(by), moment_from(since, bare_index=0), moment_from(until)

    async def question(indexed: IndexedLog, listener: Listener) -> Usage:
        heard = await heard_observers(indexed, listener)
        return await usage(indexed, how, start, end, heard)

    shows = {Format.TEXT: print_usage, Format.CSV: print_usage_csv}
    ask(where, question, shows.get(output, print_json), up_to=end, any_time=True)
