"""`wakeline backtest`."""

import dataclasses
import gc
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from wakeline.events.errors import InputError
from wakeline.services.cli.commands.simulate import Queues, scene_of
from wakeline.services.cli.options import Format, Output
from wakeline.services.common.runtime.location import LogOptions
from wakeline.services.common.runtime.terminal import notice, print_json, progress

if TYPE_CHECKING:
    from wakeline.services.simulation.backtest.period import Period

_WORK, _CHANGES = "What to replay", "What to change"
FromLog = Annotated[
    str | None,
    typer.Option(
        "--from",
        metavar="LOG",
        help="A log or a recording. Without this or --jobs, the usual log.",
        rich_help_panel=_WORK,
    ),
]
Since = Annotated[
    str | None,
    typer.Option(
        metavar="MOMENT",
        help="Start at this position, time or age ('7d ago').",
        rich_help_panel=_WORK,
    ),
]
Until = Annotated[
    str | None, typer.Option(metavar="MOMENT", help="End there.", rich_help_panel=_WORK)
]
Jobs = Annotated[
    str | None,
    typer.Option(
        metavar="FILE",
        help="A CSV of name, queue, submitted, duration, pods and gpus. With --from, it is added.",
        rich_help_panel=_WORK,
    ),
]
Files = Annotated[
    list[str] | None,
    typer.Option(
        "-f",
        "--filename",
        metavar="PATH",
        help="Manifests of nodes to add or replace, and of work to add at the start.",
        rich_help_panel=_CHANGES,
    ),
]
WithoutNodes = Annotated[
    list[str] | None,
    typer.Option(
        "--without-node", metavar="NAME", help="Take this node away.", rich_help_panel=_CHANGES
    ),
]
Restart = Annotated[
    bool,
    typer.Option(
        "--restart-evicted",
        help="An evicted job runs again from its start, and not just for its remaining time.",
    ),
]
Report = Annotated[
    Path | None, typer.Option(metavar="FILE", help="Also save an HTML report, with charts.")
]


def command(
    where: LogOptions,
    from_log: FromLog = None,
    since: Since = None,
    until: Until = None,
    jobs: Jobs = None,
    queues: Queues = None,
    files: Files = None,
    without_nodes: WithoutNodes = None,
    restart_evicted: Restart = False,
    html: Report = None,
    output: Output = Format.TEXT,
) -> None:
    """Replay past work under other queues, nodes or load, beside what really happened.

    For example: wakeline backtest --since '7d ago' --queues new.yaml --html report.html
    """
    from wakeline.services.cli.backtested import check_report_path, print_summary, save_report
    from wakeline.services.common.formats.jobs_file import read_jobs
    from wakeline.services.common.formats.manifests.sources import read_text
    from wakeline.services.simulation.backtest.outcome import backtest
    from wakeline.services.simulation.backtest.period import Period
    from wakeline.services.simulation.rewind.additions import facts_of

    # Nearly all that is made here lives to the end, so collecting often would be in vain.
    gc.set_threshold(200_000, 50, 100)
    if html:
        check_report_path(html)
    ignored: list[str] = []
    rows = read_jobs(*read_text(jobs, notice), ignored.append) if jobs is not None else []
    scene = scene_of(files or (), queues)
    if rows and from_log is None and since is None and until is None:
        period = Period(restarts=restart_evicted)
    else:
        source = where if from_log is None else dataclasses.replace(where, log=from_log)
        period = _read(source, since, until, restarts=restart_evicted)
    period.add_facts(facts_of(scene, period.state, period.origin_ms))
    if not period.nodes():
        raise InputError(
            "There are no nodes to run the jobs on. Add them to a log with --from, or pass your "
            "cluster's nodes with -f, after: kubectl get nodes -o yaml > nodes.yaml"
        )
    period.remove_nodes(set(without_nodes or ()))
    period.add_jobs(rows)
    period.assumptions += ignored
    with progress("Replaying pods") as update:
        outcome = backtest(period, update)
    summary = outcome.summary()
    changes = [str(path) for path in (jobs, *(files or ()), queues) if path]
    changes += [f"no node {name}" for name in without_nodes or ()]
    if output is Format.JSON:
        print_json({"summary": summary, "jobs": outcome.jobs()})
    else:
        print_summary(summary, changes)
    if html:
        save_report(html, outcome, summary, changes)


def _read(where: LogOptions, since: str | None, until: str | None, *, restarts: bool) -> "Period":
    from wakeline.services.cli.process import run
    from wakeline.services.common.query.liveness import Listener
    from wakeline.services.common.runtime.location import log_for_reading, reads_demo
    from wakeline.services.common.runtime.moments import moment_from
    from wakeline.services.simulation.backtest.history import read_period

    moments = moment_from(since), moment_from(until)

    async def read() -> "Period":
        async with log_for_reading(where) as log:
            listener = Listener(log, saved=reads_demo(where))
            with progress("Reading records") as update:
                return await read_period(
                    log, *moments, restarts=restarts, progress=update, listener=listener
                )

    return run(read())
