"""The answer of `wakeline queues`: the report of `status`, and how each queue stands."""

from contextlib import closing
from typing import Any

from wakeline.events.position import format_position
from wakeline.projections.queue_ledger import Ledger
from wakeline.projections.state import State
from wakeline.services.common.query.device_counts import devices_on
from wakeline.services.common.query.queue_report import quantities, queue_report
from wakeline.services.common.runtime.moments import format_time
from wakeline.services.common.scheduling.quota.standing import Standings
from wakeline.services.common.scheduling.quota.starvation import starved_guarantees
from wakeline.services.common.scheduling.work import finish


def queue_overview(state: State, now_ms: int) -> dict[str, Any]:
    report = queue_report(state)
    with closing(Ledger(state.queues)) as ledger:
        standings = Standings(state, ledger)
        starved = finish(starved_guarantees(standings, now_ms))
    rows = report.pop("queues")
    for row in rows:
        each, workload = standings.by_path[row["name"]], starved.get(row["name"])
        waited_ms = None if each.oldest_ms is None else max(0, now_ms - each.oldest_ms)
        row |= {
            "borrowed": quantities(each.borrowed),
            "demand": quantities(each.demand),
            "held_idle": quantities(each.held_idle),
            "longest_wait_seconds": waited_ms and waited_ms / 1000,
            "starved": workload and workload.members[0].fact.thing(),
        }
    return {
        "position": format_position(state.position),
        "time": format_time(now_ms),
        "file": report,
        "capacity": quantities(ledger.capacity | devices_on(state, state.cluster.nodes)[0]),
        "queues": rows,
    }
