"""`wakeline export`."""

import dataclasses
import os
import sys
from pathlib import Path
from typing import Annotated

import typer

from wakeline.events.errors import InputError, WakelineError
from wakeline.events.log.interface import Log, LogDamaged
from wakeline.events.log.sqlite import SqliteLog
from wakeline.events.log.sqlite_export import draft_of
from wakeline.events.words import counted
from wakeline.services.cli.options import Format, Output
from wakeline.services.cli.querying import Since, Until
from wakeline.services.common.query.export.copying import Export, Summary
from wakeline.services.common.runtime.location import LogOptions, log_for_reading
from wakeline.services.common.runtime.moments import moment_from
from wakeline.services.common.runtime.terminal import notice, print_json, progress, say

_STANDARD_OUTPUT = "-"
_LINE_SUFFIXES = (".jsonl", ".ndjson")
_BESIDE_A_DATABASE = ("-wal", "-shm", "-journal")


async def command(
    where: LogOptions,
    file: Annotated[
        str,
        typer.Argument(
            metavar="FILE", help="A log file. NAME.jsonl, or - for standard output, is JSON Lines."
        ),
    ],
    since: Since = None,
    until: Until = None,
    redact: Annotated[
        bool, typer.Option("--redact", help="Replace names with pseudonyms, for sharing.")
    ] = False,
    force: Annotated[bool, typer.Option("--force", help="Replace FILE if it exists.")] = False,
    output: Output = Format.TEXT,
) -> None:
    """Save the log in one file, which every command reads with --log, or as JSON Lines for jq."""
    start, end, path = moment_from(since, bare_index=0), moment_from(until), Path(file)
    piped = file == _STANDARD_OUTPUT
    lines = piped or path.suffix.lower() in _LINE_SUFFIXES
    async with log_for_reading(where) as log:
        if not piped:
            _check_target(path, log, force=force)
        with progress("Reading records") as update:
            export = Export(log, await log.bounds(), redact=redact, progress=update)
            await export.choose(start, end)
            if piped:
                await export.write_lines(sys.stdout.buffer)
            elif lines:
                await _write_lines(export, path)
            else:
                await export.write_log(path, where.cluster, overwrite=force)
    summary = export.summary
    if summary.reaches_back:
        notice(
            f"The export reaches back before --since, to record {summary.first}, "
            "because a replay must begin where its era does."
        )
    if output is Format.JSON and not piped:
        print_json(
            {"file": file, "format": "jsonl" if lines else "log"} | dataclasses.asdict(summary)
        )
    elif not piped:
        _print_summary(summary, file, lines=lines)
    if summary.damage:
        raise LogDamaged(f"The export ends at record {summary.last}. {summary.damage}")
    if summary.unreadable and lines:
        raise WakelineError(f"The rest of one era is left out. {summary.unreadable}")
    if summary.unreadable:
        notice(summary.unreadable)


def _check_target(path: Path, log: Log, *, force: bool) -> None:
    if isinstance(log, SqliteLog):
        source = os.path.realpath(log.path)
        parts = [source + suffix for suffix in ("", *_BESIDE_A_DATABASE)]
        exists = os.path.exists(path)
        if os.path.realpath(path) in parts or (exists and os.path.samefile(path, source)):
            raise InputError(f"{path} is the log that is being read. Choose another name.")
    if os.path.exists(path) and not os.path.isfile(path):
        raise InputError(f"{path} is not a regular file. Name one, or - for standard output.")
    if not os.path.isdir(path.parent):
        raise InputError(f"There is no folder {path.parent} to write {path.name} in.")
    if os.path.lexists(path) and not force:
        raise InputError(f"{path} exists already. Choose another name, or pass --force.")
    if os.path.exists(f"{path}-wal") and os.path.getsize(f"{path}-wal"):
        raise InputError(f"{path} is a database that is in use. Choose another name.")


async def _write_lines(export: Export, path: Path) -> None:
    """The file appears whole or not at all."""
    try:
        with draft_of(path) as draft, draft.open("wb") as file:
            await export.write_lines(file)
    except OSError as fault:
        raise InputError(f"Cannot write {path}: {fault.strerror}.") from None


def _print_summary(summary: Summary, file: str, *, lines: bool) -> None:
    redacted = ", with names replaced" if summary.redacted else ""
    say(
        f"Wrote records {summary.first} to {summary.last} ({counted(summary.events, 'event')}) "
        f"to {file}{redacted}."
    )
    if summary.digest and not lines:
        say(f"It replays to position {summary.position}, with the digest {summary.digest}.")
