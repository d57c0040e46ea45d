"""Priorities and guarantees together evict neither in a circle nor for nothing."""

import os
import random

import pytest

from support.stage import Stage, in_gang, of_type
from support.teams import asks, gpu_nodes, team, write
from wakeline.services.common.formats.jobs_file import JobRow
from wakeline.services.common.scheduling.preemption.preemptors import Preemptors
from wakeline.services.simulation.backtest.outcome import backtest
from wakeline.services.simulation.backtest.period import Period


def runs_of(nodes, teams, jobs):
    stage = gpu_nodes(Stage(), nodes)
    write(stage, *teams)
    period = Period()
    period.add_facts(list(stage.log.values()))
    for queue, submitted_s, duration_s, pods, gpus, priority in jobs:
        times_ms = 1000 * submitted_s, 1000 * duration_s
        period.add_jobs([JobRow("job", queue, *times_ms, pods, gpus, priority=priority)])
    outcome = backtest(period)
    assert outcome.summary().backtest.waiting == 0
    return [job.runs for job in outcome.jobs()]


def most_runs_of_a_job(nodes, teams, jobs):
    return max(map(len, runs_of(nodes, teams, jobs)))


@pytest.mark.parametrize(
    ("teams", "jobs"),
    [
        (
            [team("p", team("a"), team("b"), gpus=8), team("c", gpus=8)],
            [
                ("c", 7, 557, 2, 4, 0),
                ("p.a", 11, 1179, 3, 4, 0),
                ("p.b", 38, 2156, 1, 8, 0),
                ("c", 54, 671, 1, 4, 0),
                ("p.a", 71, 1205, 1, 8, 0),
                ("c", 74, 2883, 1, 4, 0),
            ],
        ),
        (
            [team("p", team("a"), team("b"), gpus=8), team("c", gpus=8)],
            [
                ("p.a", 604, 1726, 1, 4, 0),
                ("c", 1370, 2446, 2, 8, 0),
                ("c", 1548, 2838, 2, 4, 0),
                ("p.a", 1761, 1738, 2, 4, 0),
                ("c", 2067, 1907, 2, 4, 0),
                ("p.b", 2771, 2185, 1, 8, 0),
            ],
        ),
        (
            [team("a", gpus=8), team("b", gpus=8)],
            [
                ("b", 11, 2152, 2, 8, 0),
                ("a", 27, 2082, 1, 2, 0),
                ("b", 60, 1397, 1, 4, 0),
                ("b", 61, 1958, 1, 4, 0),
                ("b", 75, 2729, 1, 8, 0),
                ("b", 92, 931, 1, 4, 0),
                ("a", 99, 1485, 2, 4, 0),
            ],
        ),
        (
            [team("p", team("a", gpus=4), team("b", gpus=8), gpus=12), team("c", gpus=4)],
            [
                ("p.a", 369, 2261, 1, 4, 0),
                ("c", 1148, 2195, 2, 4, 1000),
                ("p.a", 1695, 2382, 3, 4, 100),
                ("p.a", 2481, 1825, 2, 8, 1000),
            ],
        ),
    ],
    ids=["siblings", "behind-a-sibling", "evicted-before", "own-priority"],
)
def test_no_job_starts_only_to_be_evicted(teams, jobs):
    runs = [run for each in runs_of(2, teams, jobs) for run in each]
    assert min(run.end - run.start for run in runs) >= 1


@pytest.mark.parametrize(
    "jobs",
    [
        [
            ("b", 37, 1992, 1, 8, 0),
            ("b", 33, 1160, 1, 4, 1000),
            ("a", 10, 1642, 2, 8, 100),
            ("a", 11, 1496, 1, 8, 0),
            ("b", 47, 1573, 3, 4, 1000),
            ("a", 37, 1661, 3, 4, 100),
        ],
        [("a", 49, 1161, 2, 8, 1000), ("b", 53, 1060, 3, 4, 100), ("b", 79, 1525, 1, 8, 0)],
    ],
    ids=["both-reclaim", "one-reclaims"],
)
def test_two_teams_with_small_work_and_large_work_of_higher_priority_come_to_rest(jobs):
    assert most_runs_of_a_job(2, [team("a", gpus=8), team("b", gpus=8)], jobs) <= 3


@pytest.mark.parametrize("seed", range(int(os.environ.get("CIRCLE_SEEDS", "20"))))
def test_no_mix_of_teams_sizes_and_priorities_evicts_in_a_circle(seed):
    chance = random.Random(seed)
    nested = team("p", team("a", gpus=4), team("b", gpus=8), gpus=12)
    teams, leaves = chance.choice(
        [
            ([team("a", gpus=8), team("b", gpus=8)], ["a", "b"]),
            ([nested, team("c", gpus=4)], ["p.a", "p.b", "c"]),
            ([team("p", team("a"), team("b"), gpus=8), team("c", gpus=8)], ["p.a", "p.b", "c"]),
        ]
    )
    jobs = [
        (
            f"root.{chance.choice(leaves)}",
            chance.randrange(100),
            chance.randrange(1000, 2000),
            *chance.choice([(1, 4), (1, 8), (2, 8), (3, 4), (2, 4)]),
            chance.choice([0, 0, 100, 1000]),
        )
        for _ in range(9)
    ]
    # A circle would come round every 30 s.
    assert most_runs_of_a_job(chance.choice([2, 2, 3]), teams, jobs) <= len(jobs)


@pytest.mark.parametrize(
    ("is_remade", "selector", "victims"),
    [(True, {}, []), (False, {}, ["small"]), (True, {"not": "there"}, ["small"])],
)
def test_evicted_work_does_not_trade_covered_work_for_part_of_what_a_claim_needs(
    is_remade, selector, victims
):
    stage = gpu_nodes(Stage(), 2)
    write(stage, team("a", gpus=4), team("b", gpus=16), team("c"))
    stage.pod("small", on="n0", **asks(4, "a"))
    stage.pod("borrower", on="n1", priority=100, **asks(8, "c"))
    stage.pod("large", priority=100, **asks(8, "a"))
    stage.state.cluster.pods["large"].waited_before_ms = 30_000 * is_remade
    stage.pods("claimant", 2, nodeSelector=selector, **asks(8, "b", in_gang("g", 2)))
    stage.run(60)
    assert stage.victims()[-1:] == victims
    stage.remove("claimant0", "claimant1")
    stage.run(60)
    assert "small" in stage.victims()


def one_node_with_covered_work(claimed=8, claimant_after_s=0):
    """Team b's claim waits, since `small` is within team a's guarantee and takes half the node."""
    stage = gpu_nodes(Stage(), 1)
    write(stage, team("a", gpus=4), team("b", gpus=claimed))
    stage.pod("small", on="n0", **asks(4, "a"))
    stage.pod("large", priority=100, **asks(8, "a"))
    stage.run(claimant_after_s)
    stage.pod("claimant", **asks(8, "b"))
    return stage


def test_a_borrower_evicts_nothing_for_room_that_waiting_work_would_reclaim():
    stage = one_node_with_covered_work()
    stage.run(60)
    assert stage.victims() == []
    assert "since pod default/claimant would reclaim the room" in stage.wait("large").message
    stage.remove("claimant")
    stage.run(60)
    assert stage.victims() == ["small"]


def test_waiting_work_that_no_guarantee_covers_keeps_nobody_from_evicting():
    stage = one_node_with_covered_work(claimed=4)
    stage.run(60)
    stage.remove(*stage.victims())
    stage.run(1)
    assert stage.placed() == ["large"]


def test_a_claim_that_comes_during_the_evictions_gets_the_room_before_the_borrower_starts():
    stage = one_node_with_covered_work(claimant_after_s=60)
    stage.run(1)
    assert stage.victims() == ["small"]
    stage.remove("small")
    events = stage.run(60)
    assert [each.uid for each in of_type(events, "pod.placed")] == ["claimant"]
    [ended] = of_type(events, "eviction.ended")
    assert ended.outcome == "the room that came free is guaranteed to pod default/claimant"


def test_a_higher_priority_that_comes_during_the_evictions_starts_instead():
    stage = gpu_nodes(Stage(), 1)
    stage.pod("low", on="n0", **asks(8))
    stage.pod("middle", priority=10, **asks(8))
    stage.run(1)
    stage.pod("high", priority=20, **asks(8))
    stage.run(1)
    stage.remove("low")
    assert [each.uid for each in of_type(stage.run(60), "pod.placed")] == ["high"]


def test_a_teams_own_hold_does_not_let_a_borrower_start_ahead_of_its_covered_work():
    stage = gpu_nodes(Stage(), 2)
    write(stage, team("a", gpus=8), team("b", gpus=8))
    stage.pod("runs0", on="n0", priority=100, **asks(8, "a"))
    stage.pod("runs1", on="n1", priority=100, **asks(8, "b"))
    stage.pods("own", 2, **asks(8, "b", in_gang("own", 2)))
    stage.pods("borrower", 2, priority=100, **asks(8, "a", in_gang("borrower", 2)))
    stage.run(1)
    stage.pod("covered", **asks(8, "b"))
    stage.run(60)
    stage.remove("runs0", "runs1")
    stage.run(60)
    assert (stage.placed(), stage.victims()) == (["covered"], [])


def test_a_preemptor_does_not_take_the_held_room_that_made_it_evict():
    stage = gpu_nodes(Stage(), 4)
    for node in ("n1", "n2"):
        stage.pod(f"peer-{node}", on=node, priority=100, **asks(8))
    stage.pod("victim", on="n3", **asks(8))
    stage.pods("holder", 3, priority=100, **asks(8, marks=in_gang("g", 3)))
    stage.run(20)
    stage.pod("later", priority=100, **asks(8))
    stage.run(5)
    assert (stage.victims(), stage.node_of("later")) == (["victim"], "")
    stage.remove("victim")
    stage.run(1)
    assert stage.node_of("later") == "n3"


def test_small_work_does_not_reclaim_room_for_work_beyond_its_guarantee(stage_of):
    stage = gpu_nodes(stage_of(), 1)
    write(stage, team("a", gpus=4), team("b"))
    stage.pod("borrower", on="n0", priority=100, **asks(8, "b"))
    stage.pod("large", priority=100, **asks(8, "a"))
    stage.pod("small", **asks(4, "a"))
    stage.run(60)
    stage.remove("borrower")
    stage.run(60)
    assert (stage.placed(), stage.victims()) == (["small"], [])
    stage.remove("large")
    # Work that comes after the reclaim had no part in it.
    stage.pod("later", priority=100, **asks(8, "a"))
    stage.run(60)
    assert stage.victims() == ["small"]


def test_the_look_ahead_reads_one_waiting_pod_of_a_kind(monkeypatch):
    stage, read = one_node_with_covered_work(), []
    stage.reviews = False
    stage.pods("backlog", 200, **asks(8, "b"))
    stage.run(60)
    add = Preemptors._add
    monkeypatch.setattr(Preemptors, "_add", lambda *args: read.append(args) or add(*args))
    stage.remove("claimant")
    stage.run(60)
    assert "since pod default/backlog0 would reclaim" in stage.wait("large").message
    assert len(read) < 10
