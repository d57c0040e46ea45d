"""A plan of evictions is found where the cheapest next victim is a wrong turn, and holds whole."""

import pytest

from support.queues import queue
from support.stage import Stage, in_gang, in_task_group, of_type
from support.teams import asks, team, write
from wakeline.events.facts.pods import Owner
from wakeline.services.common.scheduling.preemption import victim_backtracking


def affine(kind, to, app, marks=None):
    term = {"labelSelector": {"matchLabels": {"app": to}}, "topologyKey": "rack"}
    marks = marks or {}
    return marks | {
        "labels": marks.get("labels", {}) | {"app": app},
        "affinity": {kind: {"requiredDuringSchedulingIgnoredDuringExecution": [term]}},
    }


@pytest.mark.parametrize("other_nodes", [0, 200])
def test_a_large_victim_does_not_use_up_what_its_queue_borrows(other_nodes):
    stage = Stage(3, *[1] * other_nodes)
    write(stage, team("a", cpu=1), team("b", cpu=3))
    stage.pod("large", 2, on="n0", **asks(0, "a"))
    stage.pod("small", 1, on="n0", **asks(0, "a"))
    stage.pod("claimant", 3, **asks(0, "b"))
    stage.run(30)
    assert stage.victims() == ["large", "small"]


def test_a_member_does_not_clear_the_only_node_of_another(stage_of):
    stage = stage_of(2, 2)
    stage.pod("cheap", 2, on="n0")
    stage.pod("dear", 2, on="n1", priority=1)
    stage.pod("free", 2, priority=5, **in_gang("g", 2))
    stage.pod(
        "tied", 1, priority=5, nodeSelector={"kubernetes.io/hostname": "n0"}, **in_gang("g", 2)
    )
    stage.run()
    assert stage.victims() == ["cheap", "dear"]


def test_two_small_victims_go_where_they_lose_less_than_one_large(stage_of):
    stage = stage_of(7)
    stage.pod("large", 5, on="n0")
    stage.pods("small", 2, 1, on="n0")
    stage.pod("urgent", 2, priority=5)
    stage.run()
    assert stage.victims() == ["small0", "small1"]


def test_the_search_for_a_cheaper_plan_is_bounded(monkeypatch):
    stage, spent = Stage(sum(range(10, 34))), []
    for cpu in range(10, 34):
        stage.pod(f"low{cpu}", cpu, on="n0")
    improve = victim_backtracking.Backtracking.improve

    def counted(search):
        work = search._core.work
        before, plan = work.spent, (yield from improve(search))
        spent.append(work.spent - before)
        return plan

    monkeypatch.setattr(victim_backtracking.Backtracking, "improve", counted)
    stage.pod("urgent", "250500m", priority=5)
    stage.run()
    assert stage.victims()
    assert 0.9 < max(spent) / victim_backtracking.MOST_WORK < 1.1


def test_no_member_evicts_the_pod_that_another_must_be_near(stage_of):
    stage = stage_of()
    stage.node("n0", 3, labels={"rack": "a"})
    stage.pod("cache", 1, on="n0", labels={"app": "cache"})
    stage.pod("follower", 2, priority=5, **affine("podAffinity", "cache", "g", in_gang("g", 2)))
    stage.pod("other", 1, priority=5, **in_gang("g", 2))
    assert of_type(stage.run(60), "eviction.ordered") == []


def test_a_pod_does_not_evict_all_its_kind_to_be_the_first_of_them(stage_of):
    stage = stage_of()
    stage.node("n0", 2, labels={"rack": "a"})
    stage.pod("old", 1, on="n0", labels={"app": "web"})
    stage.pod("new", 2, priority=5, **affine("podAffinity", "web", "web"))
    assert of_type(stage.run(60), "eviction.ordered") == []


def test_an_executor_is_not_evicted_with_its_driver_unless_its_room_is_needed(stage_of):
    stage = stage_of(8, "2500m")
    stage.pod("driver", 8, on="n0")
    stage.pod("executor", 1, on="n1", fact={"owner": Owner("Pod", "driver", "driver")})
    stage.pod("large", 7, priority=5, **in_gang("g", 3))
    stage.pod("small", 1, priority=5, **in_gang("g", 3))
    stage.pod(
        "tied", 1, priority=5, nodeSelector={"kubernetes.io/hostname": "n1"}, **in_gang("g", 3)
    )
    stage.run()
    assert stage.victims() == ["driver"]


def test_a_members_own_order_ends_when_it_must_start_with_its_gang(stage_of):
    stage = stage_of(1, 1, 2)
    stage.pods("low", 2, on="n2")
    stage.pods("member", 3, priority=5, **in_gang("g", 2))
    stage.run()
    assert list(stage.state.evictions.orders) == ["member2"]
    stage.node("n0", 1, unschedulable=True)
    stage.remove("member0")
    stage.run()
    assert list(stage.state.evictions.orders) == ["label:default/g"]


def driver_with_places(stage, *queues):
    """It runs on 1 CPU, and has 4 more kept for its executors."""
    write(stage, *queues)
    marks = in_task_group("spark", "driver", {"driver": (1, 1), "executor": (2, 2)})
    stage.pod("driver", **asks(0, "org.a", marks))
    stage.run()
    return stage


@pytest.mark.parametrize(
    ("node", "most", "theirs", "reclaimed"),
    [(5, None, 0, True), (99, {"vcore": 5}, 0, True), (5, None, 5, False)],
    ids=["on a full node", "under a full maximum", "unless they are guaranteed"],
)
def test_a_borrowers_places_go_to_a_guarantee(stage_of, node, most, theirs, reclaimed):
    org = queue("org", team("a", cpu=theirs), team("b", cpu=4), max=most)
    stage = driver_with_places(stage_of(node), org)
    stage.pod("claimant", 4, **asks(0, "org.b"))
    stage.run(29)
    assert stage.placed() == ["driver"]
    stage.run(1)
    assert (bool(stage.node_of("claimant")), stage.victims()) == (reclaimed, [])


@pytest.mark.parametrize(("cpu", "victims"), [(5, ["driver"]), (6, [])])
def test_places_go_with_pods_but_never_in_vain(stage_of, cpu, victims):
    stage = driver_with_places(stage_of(6), queue("org", team("a"), team("b", cpu=6)))
    stage.pod("foreign", 1, on="n0", scheduler="other")
    stage.pod("claimant", cpu, **asks(0, "org.b"))
    released = of_type(stage.run(30), "gang.released")
    assert (len(released), stage.victims()) == (len(victims), victims)
