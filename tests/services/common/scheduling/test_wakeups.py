"""A waiting workload is tried again whenever it could get on, however the cluster changes."""

import math
import os
import random
from contextlib import closing

import pytest
from msgspec.structs import replace

from support.random_story import RandomStory
from support.stage import Stage, in_gang, of_type
from support.teams import GPU, asks, gpu_nodes, team, write
from wakeline.events.facts.evictions import DisruptionBudget
from wakeline.events.facts.selectors import Requirement
from wakeline.events.types.cluster import PodObserved
from wakeline.events.types.evictions import BudgetObserved
from wakeline.services.common.scheduling.pending.requeue import Requeue
from wakeline.services.common.scheduling.planner import Planner

SEEDS = range(int(os.environ.get("WAKEUP_SEEDS", "25")))


@pytest.mark.parametrize("seed", SEEDS)
def test_a_new_planner_finds_nothing_that_the_running_one_missed(seed):
    story = RandomStory(seed)
    stage = story.stage
    for step in range(50):
        for _ in range(story.chance.choice([1, 1, 3])):
            story.change()
        stage.run(story.chance.choice([0, 0, 1, 12]))
        with closing(Planner(stage.state)) as fresh:
            assert fresh.decide_placements(stage.now_ms, 1) == [], step
    stage.planner.retry_all()
    stage.run()
    assert stage.planner.missed_wakeups == 0


@pytest.mark.parametrize("most_restated", [0, math.inf])
@pytest.mark.parametrize("seed", SEEDS[: len(SEEDS) // 5])
def test_nothing_is_missed_among_holds_and_run_times(seed, most_restated):
    """Three teams overload five nodes. No wake-up may rest on the restating of reasons."""
    chance, stage, jobs = random.Random(seed), gpu_nodes(Stage(reviews=False), 5), {}
    stage.planner = Planner(stage.state, most_restated)
    quotas = {"a": (16, 24), "b": (16, 32), "c": (4, 16)}
    write(stage, *(team(name, gpus=n, max={GPU: most}) for name, (n, most) in quotas.items()))
    for step in range(50):
        running = [name for name in jobs if stage.node_of(name)]
        if running and chance.random() < 0.4:
            stage.remove(*jobs.pop(chance.choice(running)))
        else:
            size, gpus = chance.choice([(1, 1), (1, 1), (1, 4), (1, 8), (1, 8), (2, 8), (3, 8)])
            marks = in_gang(f"j{step}", size) if size > 1 else None
            run_time = chance.choice([None, "1m", "5m", "20m", "1h", "9h"])
            stage.pods(f"j{step}-", size, **asks(gpus, chance.choice("abc"), marks, run_time))
            jobs[f"j{step}-0"] = [f"j{step}-{number}" for number in range(size)]
        stage.run(chance.choice([12, 40, 400, 900]))
        while evicted := [name for name in stage.victims() if name in jobs]:
            stage.remove(*(pod for name in evicted for pod in jobs.pop(name)))
            stage.run(12)
        with closing(Planner(stage.state)) as fresh:
            assert fresh.decide_placements(stage.now_ms, 1) == [], step


def test_a_preemptor_is_woken_when_its_victim_loses_the_label_of_its_budget():
    stage = Stage(1)
    selector = (Requirement("app", "In", ("db",)),)
    stage.fold(BudgetObserved(DisruptionBudget("b", "default", "b", selector, 0)))
    stage.pod("low", on="n0", labels={"app": "db"})
    stage.pod("high", priority=5)
    assert of_type(stage.run(60), "eviction.ordered") == []
    stage.fold(PodObserved(replace(stage.state.cluster.pods["low"].fact, labels={})))
    stage.run()
    assert stage.victims() == ["low"]


def test_a_preemptor_takes_room_that_comes_free_under_a_hold_that_yields_to_it():
    stage = gpu_nodes(Stage(), 2)
    write(stage, team("owed", gpus=8), team("guests"))
    stage.pod("guest0", on="n0", **asks(8, "guests"))
    stage.run(1)
    stage.pod("guest1", on="n1", priority=1, **asks(8, "guests"))
    stage.pods("holder", 2, **asks(4, "guests", in_gang("holder", 2)))
    stage.run(20)
    stage.pod("claimant", **asks(8, "owed"))
    stage.run(31)
    assert stage.victims() == ["guest0"]
    stage.remove("guest1")
    stage.run()
    assert (stage.node_of("claimant"), stage.victims()) == ("n1", [])


def test_a_hold_moves_to_room_that_comes_free_for_the_lesser_of_unlike_members():
    stage = Stage(2, 1, 1)
    for number, cpu in enumerate((2, 1, 1)):
        stage.pod(f"on-n{number}", cpu, on=f"n{number}")
    stage.pod("large", 2, **in_gang("g", 2))
    stage.pod("small", 1, **in_gang("g", 2))
    [held] = of_type(stage.run(20), "gang.reserved")
    [other] = {"n1", "n2"}.difference(room.node for room in held.rooms)
    stage.remove(f"on-{other}")
    [moved] = of_type(stage.run(), "gang.reserved")
    assert {room.node for room in moved.rooms} == {"n0", other}


def test_the_retry_of_everything_finds_and_counts_a_missed_wakeup(monkeypatch):
    stage = Stage(1)
    stage.pod("old", on="n0")
    stage.pod("next")
    stage.run(60)
    monkeypatch.setattr(Requeue, "catch_up", lambda *_: ())
    stage.remove("old")
    assert stage.run(60) == []
    stage.planner.retry_all()
    stage.run()
    assert (stage.placed(), stage.planner.missed_wakeups) == (["next"], 1)
