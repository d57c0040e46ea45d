"""Priorities and guarantees together do not evict in a circle."""

import pytest

from support.stage import Stage
from support.teams import asks, gpu_nodes, team, write
from wakeline.services.common.formats.jobs_file import JobRow
from wakeline.services.simulation.backtest.outcome import backtest
from wakeline.services.simulation.backtest.period import Period


def test_two_teams_with_small_work_and_large_work_of_higher_priority_come_to_rest():
    stage = gpu_nodes(Stage(), 2)
    write(stage, team("a", gpus=8), team("b", gpus=8))
    period = Period()
    period.add_facts(list(stage.log.values()))
    for queue, submitted_s, duration_s, pods, gpus, priority in [
        ("b", 37, 1992, 1, 8, 0),
        ("b", 33, 1160, 1, 4, 1000),
        ("a", 10, 1642, 2, 8, 100),
        ("a", 11, 1496, 1, 8, 0),
        ("b", 47, 1573, 3, 4, 1000),
        ("a", 37, 1661, 3, 4, 100),
    ]:
        times_ms = 1000 * submitted_s, 1000 * duration_s
        period.add_jobs([JobRow("job", queue, *times_ms, pods, gpus, priority=priority)])
    outcome = backtest(period)
    assert outcome.summary().backtest.waiting == 0
    assert max(len(job.runs) for job in outcome.jobs()) <= 3


@pytest.mark.parametrize(
    ("is_remade", "claimed", "guarantee", "victims"),
    [
        (True, 4, 4, []),
        (False, 4, 4, ["small"]),
        (True, 8, 4, ["small"]),
        (True, 4, 8, ["small"]),
    ],
)
def test_evicted_work_does_not_trade_covered_work_for_room_that_would_be_reclaimed(
    is_remade, claimed, guarantee, victims
):
    stage = gpu_nodes(Stage(), 1)
    write(stage, team("a", gpus=guarantee), team("b", gpus=4))
    stage.pod("small", on="n0", **asks(4, "a"))
    stage.pod("large", priority=100, **asks(8, "a"))
    stage.state.cluster.pods["large"].waited_before_ms = 30_000 * is_remade
    stage.pod("claimant", nodeSelector={"not": "yet"}, **asks(claimed, "b"))
    stage.run(60)
    assert stage.victims() == victims
    stage.remove("claimant")
    stage.run(60)
    assert stage.victims() == ["small"]
