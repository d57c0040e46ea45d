import random

import pytest

from support.stage import Stage, in_gang, in_task_group, of_type
from wakeline.events.facts.evictions import DisruptionBudget
from wakeline.events.facts.pods import Owner
from wakeline.events.facts.selectors import Requirement
from wakeline.events.position import format_position
from wakeline.events.types.cluster import ApplicationRemoved
from wakeline.events.types.evictions import BudgetObserved, EvictionRefused
from wakeline.events.types.lifecycle import BrakeSet
from wakeline.projections.remnant import Remnant
from wakeline.services.common.scheduling.handover import Handover
from wakeline.services.common.scheduling.planner import Planner


def budget(allowed, name="b"):
    selector = (Requirement("app", "In", ("db",)),)
    return BudgetObserved(DisruptionBudget(name, "default", name, selector, allowed))


def test_the_victim_counts_until_it_is_gone_and_its_room_is_kept(stage_of):
    stage = stage_of(2)
    stage.pods("low", 2, on="n0")
    stage.pod("high", 2, priority=5)
    [order] = of_type(stage.run(), "eviction.ordered")
    assert stage.causes(order)[0].pod.name == "high"
    assert [thing.name for thing in order.about()] == ["high", "low1", "low0"]
    assert (stage.wait("high").code, stage.wait("high").unschedulable) == ("Preempting", False)
    stage.remove("low0")
    stage.status("low1", terminating=True)
    stage.pod("replacement")
    stage.run(60)
    assert stage.placed() == ["low1"]
    stage.remove("low1")
    [placed] = of_type(stage.run(), "pod.placed")
    assert placed.name == "high"
    assert order in stage.causes(placed)
    assert stage.state.evictions.orders == {}


@pytest.mark.parametrize(
    ("residents", "wanted", "expected"),
    [
        ({"a": (0, 4, 2), "b": (1, 4, 1)}, 4, ["b"]),
        ({"a": (0, 2, 1), "b": (0, 2, 1), "c": (1, 4, 1)}, 4, ["c"]),
        ({"a": (0, 2, 1), "b": (0, 2, 1), "c": (1, 4, 2)}, 4, ["a", "b"]),
        ({"a": (0, 1, 1), "b": (0, 1, 1), "c": (0, 2, 1), "d": (1, 4, 9)}, 2, ["c"]),
        ({"a": (0, 1, 1), "b": (0, 3, 1), "d": (1, 4, 9)}, 1, ["a"]),
        ({"a": (0, 1, 1), "b": (0, 3, 2), "d": (1, 4, 9)}, 3, ["b"]),
        ({"a": (0, 2, 1), "b": (0, 2, 9), "d": (1, 4, 5)}, 3, []),
    ],
)
def test_the_least_important_and_then_the_fewest_go(stage_of, residents, wanted, expected):
    stage = stage_of(4, 4)
    for name, (node, cpu, priority) in residents.items():
        stage.pod(name, cpu, on=f"n{node}", priority=priority)
    stage.pod("high", wanted, priority=5)
    stage.run()
    assert stage.victims() == expected


@pytest.mark.parametrize(
    ("resident", "preemptor"),
    [
        ({"scheduler": "default-scheduler"}, {}),
        ({"fact": {"owner": Owner("DaemonSet", "d", "d")}}, {}),
        ({}, {"preemptionPolicy": "Never"}),
        ({}, {"nodeSelector": {"no": "such"}}),
    ],
)
def test_nobody_goes_if_that_is_not_allowed_or_would_not_help(stage_of, resident, preemptor):
    stage = stage_of(1)
    stage.pod("low", on="n0", **resident)
    stage.pod("high", priority=5, **preemptor)
    stage.run(60)
    assert (stage.victims(), stage.wait("high").code) == ([], "NoNodeFits")


def test_a_pod_in_the_way_by_anti_affinity_is_the_only_victim(stage_of):
    stage = stage_of(8)
    stage.pods("bystander", 2, on="n0")
    stage.pod("rival", on="n0", priority=1, labels={"app": "x"})
    term = {"labelSelector": {"matchLabels": {"app": "x"}}, "topologyKey": "kubernetes.io/hostname"}
    apart = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
    stage.pod("high", priority=5, affinity=apart)
    stage.run()
    assert stage.victims() == ["rival"]


def test_room_that_is_coming_free_is_used_before_anyone_is_evicted(stage_of):
    stage = stage_of(1, 1)
    stage.pod("low", on="n0")
    stage.pod("leaving", on="n1", priority=9)
    stage.status("leaving", terminating=True)
    stage.pod("high", priority=5)
    stage.run(899)
    assert (stage.victims(), stage.wait("high").details) == ([], {"node": "n1"})
    stage.run(1)
    assert stage.victims() == ["low"]


def test_two_preemptors_share_no_victim_and_evict_no_more_than_they_need(stage_of):
    stage = stage_of(2, 2, 2)
    for number in range(3):
        stage.pod(f"low{number}", 2, on=f"n{number}")
    stage.pods("high", 3, priority=5)
    orders = of_type(stage.run(), "eviction.ordered")
    assert [[victim.name for victim in each.victims] for each in orders] == [["low2"], [], ["low1"]]
    stage.remove("low2", "low1")
    stage.run()
    assert stage.placed() == ["high0", "high1", "high2", "low0"]


def test_a_preemptor_that_counted_on_anothers_victim_takes_it_over(stage_of):
    stage = stage_of(2)
    stage.pod("low", 2, on="n0")
    stage.pods("high", 2, priority=5)
    stage.run()
    stage.remove("high0")
    stage.run()
    assert stage.state.evictions.by_victim["low"].event.on_behalf_of.name == "high1"


def test_budgets_are_honoured_across_orders(stage_of):
    stage = stage_of(1, 1, 1)
    stage.fold(budget(1))
    stage.pod("db0", on="n0", labels={"app": "db"})
    stage.pod("db1", on="n1", labels={"app": "db"})
    stage.pod("web", on="n2", priority=1)
    stage.pods("high", 3, priority=5)
    stage.run()
    assert stage.victims() == ["db1", "web"]
    stage.fold(budget(2))
    stage.run()
    assert stage.victims() == ["db0", "db1", "web"]


def test_a_pod_with_two_budgets_cannot_be_evicted(stage_of):
    stage = stage_of(1)
    stage.fold(budget(1), budget(1, "other"))
    stage.pod("db", on="n0", labels={"app": "db"})
    stage.pod("high", priority=5)
    stage.run()
    assert stage.victims() == []


def test_after_a_refusal_another_victim_is_taken(stage_of):
    stage = stage_of(1, 1)
    stage.pod("a", on="n0")
    stage.pod("b", on="n1", priority=1)
    stage.pod("high", priority=5)
    for refused, then in (("a", ["b"]), ("b", [])):
        stage.run()
        at = format_position(stage.state.evictions.by_victim[refused].position)
        stage.fold(EvictionRefused(refused, "default", refused, at, "no"))
        stage.run()
        assert stage.victims() == then
    stage.run(30)
    assert stage.victims() == ["a"]


def test_an_order_ends_when_its_preemptor_finds_room_elsewhere(stage_of):
    stage = stage_of(1)
    stage.pod("low", on="n0")
    stage.pod("high", priority=5)
    stage.run()
    stage.node("new", 1)
    stage.run()
    assert (stage.node_of("high"), stage.victims()) == ("new", [])


def test_a_preemptor_whose_room_is_taken_tries_again(stage_of):
    stage = stage_of(1, 1)
    stage.pod("a", on="n0")
    stage.pod("b", on="n1", priority=1)
    stage.pod("high", priority=5)
    stage.run()
    stage.remove("a")
    stage.pod("foreign", on="n0", scheduler="other")
    stage.run()
    assert stage.victims() == ["b"]


def test_a_gang_gives_up_its_surplus_and_then_goes_whole(stage_of):
    stage = stage_of(1, 1, 1)
    for number in range(3):
        stage.pod(f"m{number}", on=f"n{number}", **in_gang("g", 2))
    stage.pod("high0", priority=5)
    stage.run()
    assert stage.victims() == ["m2"]
    stage.pod("high1", priority=5)
    [order] = of_type(stage.run(), "eviction.ordered")
    assert [(each.name, bool(each.gang)) for each in order.victims] == [("m0", True), ("m1", True)]


@pytest.mark.parametrize("protection", [{"priority": 9}, {"labels": {"app": "db"}}])
def test_a_gang_stays_if_one_member_must(stage_of, protection):
    stage = stage_of(1, 1)
    stage.fold(budget(0))
    marks = in_gang("g", 2)
    stage.pod("m0", on="n0", **marks)
    marks["labels"] |= protection.get("labels", {})
    stage.pod("m1", on="n1", priority=protection.get("priority", 0), **marks)
    stage.pod("high", priority=5)
    stage.run()
    assert stage.victims() == []


def test_a_gang_preempts_for_all_its_members_or_none(stage_of):
    stage = stage_of(1, 1, 1)
    stage.pod("low0", on="n0")
    stage.pod("low1", on="n1")
    stage.pod("top", on="n2", priority=9)
    stage.pods("m", 3, priority=5, **in_gang("g", 3))
    stage.run()
    assert stage.victims() == []
    stage.remove("top")
    stage.run()
    assert stage.victims() == ["low0", "low1"]
    stage.pod("sneak")
    stage.remove("low0")
    stage.run()
    stage.remove("low1")
    stage.run()
    assert stage.placed() == ["m0", "m1", "m2"]


@pytest.mark.parametrize("change", ["loses a member", "grows", "is held"])
def test_an_order_ends_when_its_gang_can_no_longer_start(stage_of, change):
    stage = stage_of(2)
    stage.pod("low", on="n0")
    stage.pods("m", 2, priority=5, **in_gang("g", 2))
    stage.run()
    assert stage.victims() == ["low"]
    if change == "loses a member":
        stage.remove("m1")
    elif change == "grows":
        stage.pod("m2", priority=5, **in_gang("g", 9))
    else:
        stage.fold(ApplicationRemoved("m1", "default", "m1"))
    stage.pod("other")
    stage.run()
    assert (stage.victims(), stage.placed()) == ([], ["low", "other"])


def test_evictions_are_capped_at_ten_a_second():
    stage = Stage(60, reviews=False)
    stage.pods("low", 60, on="n0")
    stage.pods("high", 60, priority=5)
    stage.run()
    assert len(stage.victims()) == 21
    stage.restart()
    stage.run(3)
    assert 40 < len(stage.victims()) <= 51
    stage.run(10)
    assert len(stage.victims()) == 60


def test_the_brake_stops_evictions_and_not_placements(stage_of):
    stage = stage_of(3)
    stage.fold(BrakeSet("evictions"))
    stage.pod("low", 2, on="n0")
    stage.pod("high", 2, priority=5)
    stage.pod("small")
    stage.run()
    assert (stage.victims(), stage.placed()) == ([], ["low", "small"])
    stage.fold(BrakeSet("none"))
    stage.run()
    assert stage.victims() == ["low"]


def test_an_order_is_carried_into_a_new_era():
    old, new = Stage(2), Stage(2)
    old.pods("low", 2, on="n0")
    new.pod("low1", on="n0")
    for stage in (old, new):
        stage.pod("high", 2, priority=5)
    old.run()
    new.fold(*Handover(Remnant.of(old.state)).events(new.state, new.now_ms))
    assert new.victims() == ["low1"]
    assert of_type(new.run(), "eviction.ordered") == []


def random_step(stage, chance, number):
    names, action = sorted(stage.state.cluster.pods), chance.random()
    fields = {"cpu": chance.choice([1, 1, 2, 3]), "priority": chance.choice([0, 0, 1, 2])}
    size = chance.randint(2, 3)
    if action < 0.25 or not names:
        stage.pod(f"p{number}", labels={"app": chance.choice(["db", "web"])}, **fields)
    elif action < 0.4:
        marks = in_gang(f"g{number // 4}", size, timeout_s=30)
        stage.pods(f"g{number}-", chance.randint(1, 4), **fields, **marks)
    elif action < 0.5:
        style = f"placeholderTimeoutInSeconds=40 gangSchedulingStyle={chance.choice(STYLES)}"
        marks = in_task_group(f"y{number // 8}", "all", {"all": (size, 2)}, style)
        stage.pods(f"y{number}-", chance.randint(1, 2), **fields, **marks)
    elif action < 0.65:
        stage.remove(*stage.victims())
    elif action < 0.85:
        stage.remove(chance.choice(names))
    elif action < 0.9:
        stage.status(chance.choice(names), terminating=True)
    elif action < 0.95:
        stage.fold(budget(chance.randrange(2)))
    else:
        stage.node(f"n{chance.randrange(4)}", 4, unschedulable=chance.random() < 0.4)


STYLES = ("Soft", "Hard")


@pytest.mark.parametrize("seed", [12, 13, 14, 15, 33, 75])
def test_a_planner_at_rest_has_missed_nothing_that_a_new_one_would_do(seed):
    stage, chance = Stage(4, 4, 4), random.Random(seed)
    for number in range(60):
        random_step(stage, chance, number)
        stage.run(chance.choice([0, 0, 1, 12]))
        fresh = Planner(stage.state)
        assert fresh.decide_placements(stage.now_ms, 1) == []
        fresh.close()
