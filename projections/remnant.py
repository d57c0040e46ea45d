"""The part of an old state that writers must log again after a new era or a new log."""

from msgspec import Struct

from wakeline.events.base import SHIM, Thing
from wakeline.events.facts.evictions import KeptWait
from wakeline.events.facts.queues import QueueFile
from wakeline.events.position import Position
from wakeline.events.terms import Term
from wakeline.projections.evictions import Order
from wakeline.projections.gang_runs import Run
from wakeline.projections.gangs import GangState
from wakeline.projections.state import State
from wakeline.projections.statements import Statements
from wakeline.projections.workers import Progress


class Remnant(Struct, frozen=True):
    """`placements` has each placed pod, its node and when it was placed."""

    shim_term: Term | None
    placements: list[tuple[Thing, str, Position]]
    binds_in_doubt: list[tuple[Thing, str]]
    gangs: list[GangState]
    orders: list[Order]
    queue_file: QueueFile | None
    worker_sets: list[Progress]
    gang_runs: dict[str, Run]
    backfilled: dict[str, int]
    run_history: dict[str, tuple[int, ...]]
    waits: list[KeptWait]
    stated: Statements

    @classmethod
    def of(cls, state: State, *, whole: bool = True) -> "Remnant":
        return cls(
            state.writers.terms.current.get(SHIM),
            [(pod.fact.thing(), pod.node, pod.placed_at) for pod in state.cluster.placed.values()],
            [(doubt.event.thing(), doubt.event.node) for doubt in state.doubts],
            list(state.gangs.by_id.values()),
            list(state.evictions.orders.values()),
            state.queues.file,
            list(state.workers.progress.values()),
            {id: run for id, run in state.gang_runs.by_id.items() if run.grown or run.listed()},
            dict(state.run_times.backfilled),
            state.run_history.samples,
            state.evictions.seniority.kept(state.cluster.pods.values()),
            Statements(state, whole=whole),
        )
