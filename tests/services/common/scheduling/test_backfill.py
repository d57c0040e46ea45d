"""Large work gets room held, and work that will end in time may use it."""

import pytest

from support.stage import Stage, in_gang, of_type
from support.teams import GPU, asks, gpu_nodes, team, write
from wakeline.events.facts.evictions import DisruptionBudget
from wakeline.events.types.evictions import BudgetObserved
from wakeline.projections.remnant import Remnant
from wakeline.services.common.scheduling.handover import Handover

HOUR_S = 3600


def test_a_stream_of_small_pods_does_not_starve_a_large_one(stage_of):
    stage = stage_of(4)
    stage.pods("small", 2, 2)
    stage.run()
    stage.pod("large", 4)
    assert of_type(stage.run(9), "gang.reserved") == []
    stage.run(1)
    for number in range(2):
        stage.pod(f"later{number}", 2)
        stage.remove(f"small{number}")
        stage.run(1)
    assert stage.placed() == ["large"]
    assert stage.state.gangs.by_id == {}


def test_a_pod_for_which_any_other_makes_room_holds_nothing(stage_of):
    stage = gpu_nodes(stage_of(), 1)
    stage.pods("old", 8, on="n0", **asks(1))
    stage.pods("new", 3, 8, **asks(1))
    assert of_type(stage.run(HOUR_S), "gang.reserved") == []


def held_for_an_hour(stage, run_time="1h"):
    """One pod keeps a gang from both nodes."""
    gpu_nodes(stage, 2).pod("running", **asks(1, run_time=run_time))
    stage.run()
    stage.pods("big", 2, **asks(8, marks=in_gang("big", 2)))
    assert of_type(stage.run(10), "gang.reserved")
    return stage


def test_only_work_that_ends_before_the_room_is_due_may_use_it(stage_of):
    stage = held_for_an_hour(stage_of())
    stage.pod("a-long", **asks(1, run_time="1h"))
    stage.pod("b-unknown", **asks(1))
    stage.pod("short", **asks(1, run_time="59m"))
    stage.pod("deadline", activeDeadlineSeconds=600, **asks(1))
    stage.pods("gang", 2, **asks(4, marks=in_gang("small", 2), run_time="30m"))
    placed = [each for each in stage.run() if each.wire_name().endswith(".placed")]
    assert stage.placed() == ["deadline", "gang0", "gang1", "running", "short"]
    assert all(each.backfilled for each in placed)


def test_nothing_is_backfilled_while_the_room_could_be_due_at_any_moment(stage_of):
    stage = held_for_an_hour(stage_of(), run_time=None)
    stage.pod("short", **asks(1, run_time="1s"))
    stage.run()
    assert stage.placed("short") == []


def test_room_that_comes_early_is_not_lent_for_longer_than_it_must_wait(stage_of):
    stage = held_for_an_hour(stage_of())
    stage.pod("first", **asks(1, run_time="10m"))
    stage.run()
    stage.remove("running")
    stage.pod("second", **asks(1, run_time="20m"))
    stage.run()
    assert stage.placed() == ["first"]


def test_a_liar_is_evicted_once_it_alone_is_in_the_way(stage_of):
    stage = held_for_an_hour(stage_of())
    stage.pod("liar", **asks(1, run_time="1m"))
    stage.run(HOUR_S - 100)
    assert stage.victims() == []
    stage.remove("running")
    [order] = of_type(stage.run(), "eviction.ordered")
    assert (order.reason, stage.victims()) == ("Overstay", ["liar"])
    stage.remove("liar")
    stage.pod("remade", **asks(1, run_time="1m"))
    stage.run()
    assert stage.placed() == ["big0", "big1"]


@pytest.mark.parametrize(("guaranteed", "victims"), [(0, ["liar"]), (1, [])])
def test_a_liar_stays_if_its_replacement_would_reclaim_the_room(stage_of, guaranteed, victims):
    stage = gpu_nodes(stage_of(), 2)
    write(stage, team("a", gpus=16), team("b", gpus=guaranteed), team("c"))
    stage.pod("running", **asks(1, "c", run_time="1h"))
    stage.run()
    stage.pods("big", 2, **asks(8, "a", in_gang("big", 2)) | {"preemptionPolicy": "Never"})
    stage.run(10)
    stage.pod("liar", **asks(1, "b", run_time="1m"))
    stage.run(100)
    write(stage, team("a", gpus=8), team("b", gpus=guaranteed), team("c"))
    stage.remove("running")
    stage.run(1)
    assert stage.victims() == victims


def test_a_backfilled_pod_has_all_of_its_time(stage_of):
    stage = held_for_an_hour(stage_of())
    stage.pod("honest", **asks(1, run_time="30m"))
    stage.run()
    stage.remove("running")
    stage.run(1799)
    assert stage.victims() == []
    stage.run(1)
    assert stage.victims() == ["honest"]


def test_a_pod_that_was_not_backfilled_may_run_late(stage_of):
    stage = held_for_an_hour(stage_of())
    stage.run(2 * HOUR_S)
    assert stage.victims() == []


def test_work_that_could_not_be_evicted_is_not_backfilled(stage_of):
    stage = held_for_an_hour(stage_of())
    stage.fold(BudgetObserved(DisruptionBudget("b", "default", "b", (), 1)))
    stage.pod("guarded", **asks(1, run_time="1m"))
    stage.run()
    assert stage.placed("guarded") == []


def quota_held_for_an_hour(stage):
    """There are nodes to spare, and one pod keeps a gang from all of its queue's maximum."""
    write(gpu_nodes(stage, 4), team("a", max={GPU: 16}))
    stage.pod("running", **asks(1, "a", run_time="1h"))
    stage.run()
    stage.pods("big", 2, **asks(8, "a", in_gang("big", 2)))
    [hold] = of_type(stage.run(10), "gang.reserved")
    assert (hold.queue, hold.rooms) == ("root.a", ())
    return stage


def test_only_work_that_ends_before_the_quota_is_due_may_use_it(stage_of):
    stage = quota_held_for_an_hour(stage_of())
    for name, run_time in (("long", "1h"), ("short", "59m"), ("unknown", None)):
        stage.pod(name, **asks(1, "a", run_time=run_time))
    [placed] = of_type(stage.run(), "pod.placed")
    assert (placed.name, placed.backfilled) == ("short", True)
    assert not of_type(stage.run(59 * 60), "gang.stalled")
    stage.remove("short", "running")
    stage.run()
    assert stage.placed() == ["big0", "big1"]


def test_a_liar_is_evicted_from_held_quota(stage_of):
    stage = quota_held_for_an_hour(stage_of())
    stage.pod("liar", **asks(1, "a", run_time="1m"))
    stage.run(600)
    assert stage.victims() == []
    stage.remove("running")
    [order] = of_type(stage.run(), "eviction.ordered")
    assert (order.reason, stage.victims()) == ("Overstay", ["liar"])


def test_a_hold_is_kept_until_it_is_due_though_it_gains_nothing(stage_of):
    stage = gpu_nodes(stage_of(), 2)
    stage.pod("running", **asks(1, run_time="1m"))
    stage.run()
    stage.pods("big", 2, **asks(8, marks=in_gang("big", 2)))
    stage.run(10)
    stage.pod("urgent", priority=5, **asks(1, run_time="2h"))
    assert not of_type(stage.run(HOUR_S), "gang.stalled")


def test_short_work_holds_no_room_that_is_only_lent_to_it(stage_of):
    """Its own hold would be due sooner, and would keep other short work out of that room."""
    stage = gpu_nodes(stage_of(), 2)
    for node, gpus, run_time in (("n0", 1, "5m"), ("n1", 8, "1h")):
        started = {"started_ms": stage.now_ms}
        stage.pod(f"on-{node}", on=node, fact=started, **asks(gpus, run_time=run_time))
    stage.pods("big", 2, **asks(8, marks=in_gang("big", 2)))
    stage.run(10)
    stage.pod("whole", **asks(8, run_time="10m"))
    stage.run(10)
    stage.pod("small", **asks(1, run_time="30m"))
    stage.run()
    assert stage.placed("small") == ["small"]


def test_a_new_era_remembers_who_was_backfilled():
    old, new = held_for_an_hour(Stage()), gpu_nodes(Stage(), 2)
    old.pod("liar", **asks(1, run_time="1m"))
    old.run()
    new.pod("liar", on="n0", fact={"started_ms": new.now_ms}, **asks(1, run_time="1m"))
    new.pods("big", 2, **asks(8, marks=in_gang("big", 2)))
    new.fold(*Handover(Remnant.of(old.state)).events(new.state, new.now_ms))
    new.run(60)
    assert new.victims() == ["liar"]


def test_a_hold_takes_the_nodes_that_come_free_first(stage_of):
    stage = gpu_nodes(stage_of(), 3)
    for number, run_time in enumerate([None, "9h", "2h"]):
        started = {"started_ms": stage.now_ms}
        stage.pods(f"old{number}-", 2, on=f"n{number}", fact=started, **asks(4, run_time=run_time))
    stage.pod("large", **asks(8))
    [hold] = of_type(stage.run(10), "gang.reserved")
    assert [room.node for room in hold.rooms] == ["n2"]


@pytest.mark.parametrize(
    "text", ["", "2", "soon", "-1h", "0s", "400d", "9000h", "1h" * 5000, "٢h"], ids=lambda t: t[:9]
)
def test_a_malformed_run_time_makes_only_its_pod_wait(text):
    stage = Stage(2)
    stage.pod("bad", annotations={"wakeline.dev/run-time": text})
    stage.pod("good", annotations={"wakeline.dev/run-time": " 1h30m "})
    stage.run()
    assert stage.placed() == ["good"]
    assert stage.wait("bad").code == "InvalidAnnotation"
    assert "wakeline.dev/run-time" in stage.wait("bad").message


def test_holders_in_other_pools_do_not_keep_work_from_holding(stage_of):
    stage = stage_of()
    for pool in "abcdef":
        stage.node(pool, 2, labels={"pool": pool})
        stage.pods(f"small-{pool}", 2, on=pool)
        stage.pod(f"large-{pool}", 2, nodeSelector={"pool": pool})
    assert len(of_type(stage.run(10), "gang.reserved")) == 6
