"""`wakeline demo`."""

import dataclasses
import logging
import os
import shlex
from typing import Annotated

import typer

from wakeline.events.errors import InputError, WakelineError
from wakeline.services.common.runtime.location import (
    DEFAULT_DATA_DIR,
    LogOptions,
    cluster_dir,
    demo_options,
    locked_home,
    log_for_writing,
    remembered,
)
from wakeline.services.common.runtime.terminal import print_table

_ALWAYS_SUGGESTED = [
    ("status", "how things stand now"),
    ("events", "every event, in order"),
    ("ui", "all of it on a web page"),
]


async def command(
    where: LogOptions,
    name: Annotated[str, typer.Argument(help="Which incident to stage. See --list.")] = "recovery",
    list_names: Annotated[bool, typer.Option("--list", help="List the incidents.")] = False,
) -> None:
    """Stage an incident and its recovery on a simulated cluster, and leave its log to explore.

    It needs no cluster, and keeps its log apart from any real one in the data directory.
    """
    from wakeline.services.cli.render.demo import Narrator
    from wakeline.services.simulation.demo.running import perform, scenarios

    known = scenarios()
    if list_names:
        print_table(("NAME", "INCIDENT"), ((key, title) for key, (title, _) in known.items()))
        return
    if name not in known:
        raise InputError(f"There is no demo named {name!r}. Choose from: {', '.join(known)}.")
    title, scenario = known[name]
    own = dataclasses.replace(where, data_dir=demo_options(where.data_dir).data_dir)
    # The services would warn of the very faults that are staged.
    logging.getLogger("wakeline.services").setLevel(logging.ERROR)
    with locked_home(own, "demo") as lock:
        if lock is None:
            raise WakelineError(f"Another demo is running in {where.data_dir}. Let it end.")
        # Only a demo that has run to its end leaves its log to be found.
        memory = cluster_dir(own) / "log"
        memory.unlink(missing_ok=True)
        try:
            async with log_for_writing(own, may_choose=True) as log:
                demo_run = await perform(scenario, log, memory.with_name("demo.snapshot"))
        except BaseException:
            memory.unlink(missing_ok=True)
            raise
    program, flags = os.environ.get("WAKELINE_COMMAND", "wakeline"), _flags(where, own)
    commands = [
        (f"{program} {words}{flags}", shows)
        for words, shows in [*demo_run.suggestions, *_ALWAYS_SUGGESTED]
    ]
    await Narrator().tell(title, demo_run, commands)
    if len(set(demo_run.digests.values())) > 1:
        raise WakelineError("The digests differ, which is a fault in Wakeline.")


def _flags(where: LogOptions, own: LogOptions) -> str:
    """What a reading command needs in order to find the demo's log."""
    words: list[str] = []
    if where.cluster != "default":
        words += ["--cluster", where.cluster]
    if words or remembered(where):
        words += ["--data-dir", str(own.data_dir)]
    elif where.data_dir != DEFAULT_DATA_DIR:
        words += ["--data-dir", str(where.data_dir)]
    return "".join(f" {shlex.quote(word)}" for word in words)
