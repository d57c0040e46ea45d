"""Queues, WorkerSets and models, as `status` and `replay` both show them."""

from collections.abc import Sequence
from typing import Any

from wakeline.projections.state import State
from wakeline.services.common.query.model_report import model_report
from wakeline.services.common.query.queue_report import queue_report
from wakeline.services.common.query.worker_report import worker_report
from wakeline.services.common.runtime.terminal import print_section, say

Row = dict[str, Any]


def sections_of(state: State, namespace: str | None = None) -> dict[str, Any]:
    lists = {"worker_sets": worker_report(state), **model_report(state)}
    return {"queues": queue_report(state)} | {
        key: [
            row for row in rows if namespace is None or row.get("namespace", namespace) == namespace
        ]
        for key, rows in lists.items()
    }


def print_sections(sections: dict[str, Any]) -> None:
    _print_queues(sections["queues"])
    sets = sections["worker_sets"]
    print_section(
        ("NAMESPACE", "WORKERSET", "GROUP", "PHASE", "DESIRED", "CURRENT", "READY", "HELD UP BY"),
        (_group_row(each, group) for each in sets for group in each["groups"]),
    )
    for kind in ("model", "pipeline", "experiment"):
        print_section(
            ("NAMESPACE", kind.upper(), "READY", "REASON", "MESSAGE"),
            map(_serving_row, sections[f"{kind}s"]),
        )
    print_section(
        ("SERVER", "LOADED", "STATE"),
        (
            (row["name"], row["loaded"], "up" if row["up"] else f"down: {row['fault']}")
            for row in sections["servers"]
        ),
    )


def _print_queues(report: Row) -> None:
    if report["version"]:
        headings = ("QUEUE", "RUNNING", "WAITING", "USED/MAX", "GUARANTEED")
        print_section(headings, map(_queue_row, report["queues"]))
    print_queue_file_faults(report)


def print_queue_file_faults(report: Row) -> None:
    if report["refusal"] or report["warnings"]:
        say()
    if refusal := report["refusal"]:
        effect = (
            f"The last good file, {report['version']}, stays in force."
            if report["version"]
            else "There is no earlier file, so all pods wait."
        )
        cause = refusal["cause"].rstrip(".")
        say(f"The queue file was refused at line {refusal['line']}: {cause}. {effect}")
    for warning in report["warnings"]:
        say(f"Queue file warning: {warning}")


def _queue_row(queue: Row) -> Sequence[object]:
    used, most = queue["used"], queue["max"]
    names = [name for name in {**most, **used} if name in most or name != "pods"]
    shares = [f"{n} {used.get(n, 0)}" + (f"/{most[n]}" if n in most else "") for n in names]
    guaranteed = [f"{name} {amount}" for name, amount in queue["guaranteed"].items()]
    name = queue["name"] + (" (not in the file)" if queue["source"] == "missing" else "")
    counts = queue["running_pods"], queue["waiting_pods"]
    return name, *counts, ", ".join(shares) or "-", ", ".join(guaranteed) or "-"


def _serving_row(row: Row) -> Sequence[object]:
    ready = "yes" if row["ready"] else "no"
    return row["namespace"], row["name"], ready, row["reason"], row["message"]


def _group_row(worker_set: Row, group: Row) -> Sequence[object]:
    troubles = [t["message"] for t in worker_set["troubles"] if t["group"] in ("", group["name"])]
    names = worker_set["namespace"], worker_set["name"], group["name"], group["phase"]
    return *names, group["desired"], group["current"], group["ready"], "; ".join(troubles) or "-"
