"""`wakeline queues` and `wakeline queues check`."""

from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import typer

from wakeline.events.errors import InputError
from wakeline.events.facts.nodes import Amounts
from wakeline.events.facts.queues import QueueFile
from wakeline.events.words import counted
from wakeline.projections.nodes import add_amounts
from wakeline.projections.state import State
from wakeline.services.cli.options import Format, Output
from wakeline.services.cli.process import run
from wakeline.services.cli.querying import At, ask, read_newest, warn_if_blind
from wakeline.services.common.query.blind_spots import blind_at_end
from wakeline.services.common.query.indexed import IndexedLog
from wakeline.services.common.query.liveness import Listener
from wakeline.services.common.query.queue_check import (
    ERROR,
    WARNING,
    Finding,
    against_classes,
    against_nodes,
    against_pods,
    among_guarantees,
    capacity_in,
)
from wakeline.services.common.runtime.clock import Clock
from wakeline.services.common.runtime.location import (
    LogOptions,
    log_for_reading,
    reads_demo,
)
from wakeline.services.common.runtime.moments import moment_from
from wakeline.services.common.runtime.terminal import notice, print_json, say


def command(where: LogOptions, at: At = None, output: Output = Format.TEXT) -> None:
    """Show the tree of queues, with what each is guaranteed, uses, borrows and waits for."""
    from wakeline.services.cli.render.queues import print_queue_tree
    from wakeline.services.common.query.queue_overview import queue_overview

    show = print_json if output is Format.JSON else print_queue_tree
    moment = moment_from(at)

    async def then(indexed: IndexedLog, listener: Listener) -> tuple[State, int]:
        state = await indexed.state_at(moment)
        await warn_if_blind(indexed, listener, moment)
        asked_ms = min((moment and moment.time_ms) or 0, (await indexed.extent()).last_ms)
        return state, max(state.time_ms, asked_ms)

    if moment:
        ask(where, then, lambda found: show(queue_overview(*found)), up_to=moment)
    else:
        show(queue_overview(*run(_now(where))))


def check(
    where: LogOptions,
    file: Annotated[
        Path,
        typer.Argument(
            metavar="FILE", help="A queues.yaml, or its ConfigMap or Helm values. - is stdin."
        ),
    ],
    manifests: Annotated[
        list[str] | None,
        typer.Option(
            "-f",
            "--filename",
            metavar="PATH",
            help="Take the nodes from manifests, not the log: a file, a folder, or - for stdin.",
        ),
    ] = None,
    strict: Annotated[bool, typer.Option("--strict", help="Fail on warnings too.")] = False,
    output: Output = Format.TEXT,
) -> None:
    """Check a queue file before you apply it. It exits with status 1 if it would be refused.

    It warns of resources that no node offers, of guarantees that exceed the cluster or name
    different resources, and of pods that it would turn away. With no nodes and no log, it checks
    the file alone.
    """
    from wakeline.services.common.formats.queue_file.reading import (
        InvalidQueueFile,
        load_queue_file,
    )

    nodes = None
    try:
        loaded = load_queue_file(Path("/dev/stdin") if str(file) == "-" else file)
    except InvalidQueueFile as fault:
        findings = [Finding(ERROR, "Invalid", fault.cause, fault.line)]
    else:
        findings = [Finding(WARNING, "FileWarning", text, line) for line, text in loaded.remarks]
        nodes, more = _against_cluster(loaded.file, manifests, where)
        findings += [*among_guarantees(loaded.file), *more]
    valid = all(each.severity != ERROR for each in findings)
    if output is Format.JSON:
        print_json({"valid": valid, "nodes": nodes, "findings": findings})
    else:
        _print_findings(file, findings, nodes, valid=valid)
    raise typer.Exit(1 if not valid or (strict and findings) else 0)


subcommands = (check,)


async def _now(where: LogOptions) -> tuple[State, int]:
    """The newest state, and the time: the clock's if the log is being written, or else its own."""
    async with log_for_reading(where) as log:
        state, damage, listener = await read_newest(log, where)
        if damage:
            raise damage
        warnings = await blind_at_end(state, listener)
        for warning in warnings:
            notice(warning)
        live = not warnings and listener.terms
        return state, max(state.time_ms, Clock().now_ms() if live else 0)


def _against_cluster(
    file: QueueFile, manifests: list[str] | None, where: LogOptions
) -> tuple[int | None, list[Finding]]:
    """With how many nodes it was compared, and what that found."""
    if manifests:
        sizes = _node_sizes(manifests)
        capacity: Amounts = {}
        for size in sizes:
            add_amounts(capacity, size)
        return len(sizes), list(against_nodes(file, capacity))
    if reads_demo(where):
        # No log is known, or only the demo's, whose nodes are not the user's.
        return None, []
    state, _ = run(_now(where))
    count = sum(not node.excluded for node in state.cluster.nodes_by_uid.values())
    found = list(against_nodes(file, capacity_in(state))) if count else []
    return count, [*found, *against_classes(file, state), *against_pods(file, state)]


def _node_sizes(paths: list[str]) -> list[Amounts]:
    import orjson

    from wakeline.services.common.formats.manifests.reading import read_manifests
    from wakeline.services.common.formats.manifests.scene import Scene
    from wakeline.services.common.kube.interface import NODES
    from wakeline.services.common.kube.reading.nodes import read_node

    scene = Scene(notice)
    scene.apply(each for each in read_manifests(paths, notice) if each.kind == NODES.kind)
    if not (nodes := scene.objects[NODES].values()):
        raise InputError(
            f"There are no nodes in {', '.join(paths)}. "
            "Save your cluster's with: kubectl get nodes -o yaml > nodes.yaml"
        )
    bodies = (each.body | {"metadata": each.body["metadata"] | {"uid": "-"}} for each in nodes)
    return [read_node(orjson.dumps(body)).allocatable for body in bodies]


def _print_findings(
    file: Path, findings: Sequence[Finding], nodes: int | None, *, valid: bool
) -> None:
    for each in findings:
        say(f"{file}{f':{each.line}' if each.line else ''}: {each.severity}: {each.message}")
    if not valid:
        say("Wakeline would refuse this file. It is read only up to its first error.")
        return
    warnings = counted(len(findings), "warning") if findings else "no warnings"
    compared = "It was compared with no nodes: give some with -f, or a log with --log."
    if nodes == 0:
        compared = "The log has no nodes yet to compare it with."
    elif nodes:
        compared = f"It was compared with {counted(nodes, 'node')}."
    say(f"{file} is valid, with {warnings}. {compared}")
