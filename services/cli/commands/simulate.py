"""`wakeline simulate`."""

import dataclasses
import gc
import logging
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from wakeline.events.errors import InputError
from wakeline.services.cli.options import Format, Output
from wakeline.services.common.runtime.location import LogOptions
from wakeline.services.common.runtime.terminal import notice, print_json, progress

if TYPE_CHECKING:
    from wakeline.services.common.formats.manifests.scene import Scene
    from wakeline.services.simulation.what_if import Outcome

Files = Annotated[
    list[str] | None,
    typer.Option(
        "-f",
        "--filename",
        metavar="PATH",
        help="A manifest or dump in YAML or JSON, a folder of them, or - for standard input.",
    ),
]
MoreFiles = Annotated[
    list[str] | None, typer.Argument(metavar="[PATH]...", help="More manifests, as -f takes them.")
]
Queues = Annotated[
    Path | None,
    typer.Option(
        "--queues", metavar="FILE", help="A queues.yaml, or its ConfigMap or Helm values."
    ),
]
_PAST = "From a log"
FromLog = Annotated[
    str | None,
    typer.Option(
        "--from",
        metavar="LOG",
        help="Start from this log's state, and print what would have gone otherwise.",
        rich_help_panel=_PAST,
    ),
]
At = Annotated[
    str | None,
    typer.Option(
        metavar="MOMENT",
        help="A time, an age ('10m ago') or a position. By default, the log's end.",
        rich_help_panel=_PAST,
    ),
]
WithoutNodes = Annotated[
    list[str] | None,
    typer.Option(
        "--without-node", metavar="NAME", help="Take this node away.", rich_help_panel=_PAST
    ),
]

_NO_NODES = (
    "There are no nodes, so no pod can be placed. Add your cluster's: "
    "kubectl get nodes -o yaml > nodes.yaml, and pass -f nodes.yaml too."
)


def command(
    where: LogOptions,
    more_files: MoreFiles = None,
    files: Files = None,
    queues: Queues = None,
    from_log: FromLog = None,
    at: At = None,
    without_nodes: WithoutNodes = None,
    output: Output = Format.TEXT,
) -> None:
    """Schedule manifests or `kubectl get` dumps with no cluster, and say where each pod goes.

    For example: kubectl get nodes,pods -A -o json | wakeline simulate -f - -f job.yaml
    """
    from wakeline.services.cli.simulated import outcome_report, print_outcome

    paths = [*(files or ()), *(more_files or ())]
    from_the_past = from_log is not None or at is not None or bool(without_nodes)
    if not paths and not from_the_past:
        raise InputError("Say what to schedule with -f: files, folders, or - for standard input.")
    # Nearly all that is made here lives to the end, so collecting often would be in vain.
    gc.set_threshold(200_000, 50, 100)
    scene = scene_of(paths, queues)
    if from_the_past:
        from wakeline.services.cli.rewinding import simulate_from

        source = where if from_log is None else dataclasses.replace(where, log=from_log)
        simulate_from(source, at, scene, without_nodes or (), output)
        return
    outcome = _schedule(scene)
    if output is Format.JSON:
        print_json(outcome_report(outcome))
    else:
        print_outcome(outcome)


def scene_of(paths: Sequence[str], queues: Path | None) -> "Scene":
    from wakeline.services.common.formats.manifests.scene import Scene

    scene = Scene(notice)
    if paths:
        _add_manifests(scene, paths)
    if queues:
        _add_queues(scene, queues)
    return scene


def _add_manifests(scene: "Scene", paths: Sequence[str]) -> None:
    from wakeline.services.common.formats.manifests.reading import read_manifests

    scene.apply(read_manifests(paths, notice))
    if not any(scene.objects.values()):
        raise InputError(f"There are no nodes or workloads in {', '.join(paths)}.")


def _add_queues(scene: "Scene", file: Path) -> None:
    from wakeline.services.common.formats.queue_file.reading import load_queue_file
    from wakeline.services.common.kube.interface import CONFIG_MAPS
    from wakeline.services.controller.queues import queue_config_map

    loaded = load_queue_file(file)
    for warning in loaded.warnings:
        notice(warning)
    scene.put(CONFIG_MAPS, queue_config_map(loaded.text))


class _Notices(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        notice(record.getMessage())


def _schedule(scene: "Scene") -> "Outcome":
    from wakeline.services.controller.conditions import condition_in
    from wakeline.services.simulation.what_if import schedule

    logging.basicConfig(handlers=[_Notices()], level=logging.WARNING)
    # A burst of binds outruns the simulated watch of pods, which is no fault of the manifests.
    logging.getLogger("wakeline.services.common.runtime.sync").setLevel(logging.ERROR)
    with progress("Scheduling") as update:
        outcome = schedule(scene, update)
    if not outcome.state.cluster.nodes:
        notice(_NO_NODES)
    for found in outcome.worker_sets:
        for group in found.get("status", {}).get("groups", ()):
            if (ready := condition_in(group, "Ready")).get("reason") == "CreateFailed":
                notice(f"WorkerSet {found['metadata']['name']!r}: {ready['message']}")
    if not outcome.at_rest:
        notice("The services were still at work after ten simulated minutes. This is how it stood.")
    return outcome
