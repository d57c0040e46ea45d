"""`wakeline status`."""

from typing import Any

from msgspec.structs import asdict

from wakeline.events.errors import WakelineError
from wakeline.events.words import counted, quantity
from wakeline.services.cli.options import Format, Output
from wakeline.services.cli.process import run
from wakeline.services.cli.querying import read_newest
from wakeline.services.cli.render.reports import print_held
from wakeline.services.cli.render.sections import print_sections, sections_of
from wakeline.services.common.query.outlook import Capacity, Outlook, outlook_of
from wakeline.services.common.query.status import Status, WriterView, describe_open_syncs, status_of
from wakeline.services.common.runtime.clock import Clock
from wakeline.services.common.runtime.location import LogOptions, log_for_reading
from wakeline.services.common.runtime.terminal import print_json, print_section, say

_HELD_SHOWN = 20
_WRONG_SHOWN = 10


def command(where: LogOptions, output: Output = Format.TEXT) -> None:
    """Show what is wrong, how full the cluster is, which services run, and what waits."""

    async def main() -> tuple[Status, Outlook, dict[str, Any], WakelineError | None]:
        async with log_for_reading(where) as log:
            state, damage, listener = await read_newest(log, where)
            await listener.wait_for_writers(state)
            status = status_of(state, listener.terms, log_full=listener.log_full)
            now_ms = Clock().now_ms() if any(each.alive for each in status.writers) else 0
            return status, outlook_of(state, now_ms), sections_of(state), damage

    status, outlook, sections, damage = run(main())
    if output is Format.JSON:
        print_json(asdict(outlook) | asdict(status) | sections)
    else:
        _print_wrong(status, outlook)
        _print_capacity(outlook.capacity)
        _print_status(status)
        print_sections(sections)
    if damage:
        raise damage


def _print_wrong(status: Status, outlook: Outlook) -> None:
    if status.blockers:
        say("Nothing is being scheduled:")
        for blocker in status.blockers:
            say(f"  {blocker}")
        say()
    for warning in status.warnings:
        say(f"Warning: {warning}")
        say()
    if status.brake.stops != "none":
        reason = f": {status.brake.reason}" if status.brake.reason else "."
        what = "evictions" if status.brake.stops == "evictions" else "all decisions"
        say(f"The brake has stopped {what} since {status.brake.since}{reason}")
        say()
    if not outlook.knows_failures:
        say("Crashes, failed pulls, failed Jobs and stuck rollouts go unseen: no shim or recorder")
        say("has listed them. It has yet to start, or is of the first release, which logs none.")
    if not outlook.wrong:
        if outlook.knows_failures:
            say("No node or workload is in trouble. For the past, see `wakeline incidents`.")
        return
    say("What is wrong, worst first. For more, see `wakeline incidents`.")
    for each in outlook.wrong[:_WRONG_SHOWN]:
        say(f"  {each.summary}")
    if len(outlook.wrong) > _WRONG_SHOWN:
        say(f"  and {len(outlook.wrong) - _WRONG_SHOWN:,} more")


def _print_capacity(capacity: Capacity) -> None:
    def row(resource: str, total: int) -> tuple[str, ...]:
        used, wanted = capacity.used.get(resource, 0), capacity.waiting.get(resource, 0)
        cells = [quantity(resource, each) for each in (used, total, wanted)]
        return resource, *cells[:2], f"{used * 100 // total}%", cells[2]

    rows = (row(resource, total) for resource, total in capacity.allocatable.items() if total)
    print_section(("RESOURCE", "REQUESTED", "OF", "FULL", "WAITED FOR"), rows)
    if capacity.not_ready or capacity.cordoned:
        say(f"Nodes left out: {capacity.not_ready:,} not ready and {capacity.cordoned:,} cordoned.")


def _print_status(status: Status) -> None:
    counts = status.counts
    say()
    say(f"Position {status.position} at {status.time}, digest {status.digest}")
    say(
        f"{counted(counts['nodes'], 'node')}, {counted(counts['applications'], 'application')}, "
        f"{counted(counts['pods'], 'pod')}: {counts['bound']:,} bound, {counts['placed']:,} being "
        f"bound, {counts['waiting']:,} waiting. The gate holds {counts['held'] or 'nothing'}."
    )
    headings = ("WRITER", "STATE", "INSTANCE", "TERM", "SINCE", "FEATURES", "SYNC")
    print_section(headings, map(_writer_row, status.writers))
    rows = ((w.code, w.pods, w.examples[0], w.message) for w in status.waiting)
    print_section(("WAITING", "PODS", "SUCH AS", "MESSAGE"), rows)
    cut = ((c.kind, c.namespace or "-", c.name, c.problem, c.effect) for c in status.cut_down)
    print_section(("CUT DOWN", "NAMESPACE", "NAME", "BECAUSE", "SO"), cut)
    print_held(status.held[:_HELD_SHOWN])
    if len(status.held) > _HELD_SHOWN:
        say(f"and {len(status.held) - _HELD_SHOWN:,} more, which `-o json` lists.")


def _writer_row(writer: WriterView) -> tuple[str, ...]:
    life = "stopped" if writer.released else "alive" if writer.alive else "silent"
    hanging = {sync.kind: sync.reason for sync in writer.syncs if not sync.complete}
    if writer.in_sync is None or writer.released:
        sync = "-"
    elif hanging:
        sync = f"syncing {describe_open_syncs(hanging)}"
    else:
        sync = "in sync" if writer.in_sync else "not started"
    features = ",".join(writer.features) or "-"
    return writer.name, life, writer.instance, writer.term, writer.since_time, features, sync
