"""The tree of queues, with one line for each resource that matters to a queue."""

from collections.abc import Iterator, Sequence
from typing import Any

from wakeline.events.facts.nodes import is_accelerator
from wakeline.events.words import duration
from wakeline.services.cli.render.sections import Row, print_queue_file_faults
from wakeline.services.common.query.names import command_line_name
from wakeline.services.common.runtime.terminal import print_table, say

_AMOUNTS = ("guaranteed", "max", "used", "borrowed", "demand", "held_idle")
_HEADINGS = (
    *("QUEUE", "RUNNING", "WAITING", "LONGEST WAIT", "RESOURCE"),
    *(key.replace("_", " ").upper() for key in _AMOUNTS),
)


def print_queue_tree(overview: dict[str, Any]) -> None:
    queues = overview["queues"]
    print_table(_HEADINGS, (line for queue in queues for line in _lines(queue)))
    say()
    names = (name for queue in queues for name in _resources(queue))
    shown = dict.fromkeys(names)
    if offered := [f"{name} {overview['capacity'].get(name, 0)}" for name in shown]:
        say(f"The nodes offer {', '.join(offered)}.")
    say(f"As of {overview['time']}. RUNNING and WAITING count pods.")
    if not overview["file"]["version"] and not overview["file"]["refusal"]:
        say("There is no queue file, so there is one unlimited queue.")
    for queue in (each for each in queues if each["starved"]):
        say(
            f"{queue['name']} is owed room: its guarantee covers work that still waits. "
            f"See `wakeline why {command_line_name(queue['starved'])}`."
        )
    print_queue_file_faults(overview["file"])


def _lines(queue: Row) -> Iterator[Sequence[object]]:
    name = "  " * queue["name"].count(".") + queue["name"]
    if queue["source"] == "missing":
        name += " (not in the file)"
    waited_s = queue["longest_wait_seconds"]
    waited = "-" if waited_s is None else duration(int(waited_s) * 1000)
    lead = (name, queue["running_pods"], queue["waiting_pods"], waited)
    for resource in _resources(queue) or ["-"]:
        yield (*lead, resource, *(queue[key].get(resource, "-") for key in _AMOUNTS))
        lead = ("",) * 4


def _resources(queue: Row) -> list[str]:
    """Accelerators come first. Every pod asks for `pods`, so that is shown only if limited."""
    names = {name for key in _AMOUNTS for name in queue[key]} - {"pods"}
    names |= {*queue["guaranteed"], *queue["max"]}
    return sorted(names, key=lambda name: (not is_accelerator(name), name))
