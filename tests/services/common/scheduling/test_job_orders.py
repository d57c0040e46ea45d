"""What a hold, a bump and a release do to waiting work, kept room, evictions and quota."""

import pytest

from support.failures import workload_seen
from support.ordering import bump, hold, let_go
from support.stage import Stage, in_gang, in_task_group, of_type
from support.teams import GPU, asks, gpu_nodes, team, write
from wakeline.events.errors import InputError
from wakeline.events.facts.pods import Owner
from wakeline.services.common.query import ordering


def owned(uid="train-1", name="train"):
    return {"fact": {"owner": Owner("Job", name, uid)}}


def full(stage, *waiting, **fields):
    stage.node("n0", 1)
    stage.pod("first", on="n0", **fields)
    for name in waiting:
        stage.now_ms += 1000
        stage.pod(name, **fields)
    stage.run()
    return stage


def next_to_start(stage):
    stage.remove(*stage.placed())
    stage.run()
    return stage.placed()


def test_a_held_pod_is_passed_over_and_gets_its_place_back(stage_of):
    stage = full(stage_of(), "a", "b", "c")
    hold(stage, "a", reason="bad data")
    assert next_to_start(stage) == ["b"]
    wait = stage.wait("a")
    assert (wait.code, wait.unschedulable) == ("OnHold", False)
    assert wait.message == "an operator put pod default/a on hold: bad data"
    let_go(stage, "a")
    assert next_to_start(stage) == ["a"]


def test_a_hold_covers_replacements_and_spares_what_runs_and_a_job_made_again(stage_of):
    stage = stage_of(4)
    stage.pod("old", on="n0", **owned())
    hold(stage, "job/train")
    stage.pod("replacement", **owned())
    stage.pod("again", **owned("train-2"))
    stage.run(1000)
    assert (stage.placed(), stage.victims()) == (["again", "old"], [])


def test_a_member_stands_for_its_gang_and_the_next_run_is_free(stage_of):
    stage = stage_of(2)
    stage.pods("g", 2, **in_gang("g", 2))
    assert hold(stage, "pod/g1").kind == "gang"
    stage.run(20)
    assert [stage.wait(name).code for name in ("g0", "g1")] == ["OnHold"] * 2
    stage.remove("g0", "g1")
    stage.pods("next", 2, **in_gang("g", 2))
    stage.run()
    assert stage.placed() == ["next0", "next1"]


@pytest.mark.parametrize("size", [1, 2], ids=["large pod", "gang"])
def test_held_work_gives_up_the_room_that_it_had_gathered(stage_of, size):
    stage = gpu_nodes(stage_of(), size)
    stage.pod("small", on="n0", **asks(1))
    stage.pods("big", size, **asks(8, marks=in_gang("g", 2) if size == 2 else None))
    stage.run(11)
    stage.pod("later", **asks(4))
    stage.run(1)
    assert not stage.placed("later")
    hold(stage, "big0")
    stage.run(1)
    assert (stage.placed("later"), stage.state.gangs.by_id) == (["later"], {})


def test_places_kept_for_members_to_come_are_given_up(stage_of):
    stage = stage_of(3)
    stage.pod("driver", **in_task_group("app", "driver", {"driver": (1, "1"), "exec": (2, "1")}))
    stage.run()
    stage.pod("other", 2)
    stage.run(1)
    assert stage.placed() == ["driver"]
    hold(stage, "driver")
    stage.run(1)
    assert stage.placed() == ["driver", "other"]


def test_a_held_gang_that_partly_runs_is_not_evicted_for_its_timeout(stage_of):
    stage = stage_of(1)
    stage.pod("g0", on="n0", **in_gang("g", 2, timeout_s=60))
    stage.pod("g1", **in_gang("g", 2, timeout_s=60))
    stage.run(30)
    hold(stage, "g")
    stage.run(600)
    assert stage.victims() == []


def test_a_held_preemptor_spares_its_victims_at_once(stage_of):
    stage = full(stage_of())
    stage.pod("urgent", priority=10)
    stage.run()
    evictions = stage.state.evictions
    assert [v.name for v in evictions.still_to_evict(evictions.orders["urgent"])] == ["first"]
    hold(stage, "urgent")
    assert evictions.still_to_evict(evictions.orders["urgent"]) == []
    (ended,) = of_type(stage.run(60), "eviction.ended")
    assert (ended.outcome, stage.victims()) == ("an operator put it on hold", [])


@pytest.mark.parametrize("policy", [None, "fifo", "fair"])
def test_the_last_to_be_bumped_goes_first_until_released(stage_of, policy):
    stage = stage_of()
    if policy:
        write(stage, team("a", properties={"application.sort.policy": policy}))
    full(stage, "a", "b", "c", "d", "e", **asks(0, "a"))
    for name in "edc":
        bump(stage, name)
    let_go(stage, "d")
    assert [next_to_start(stage)[0] for _ in range(5)] == list("ceabd")


def test_in_a_fair_queue_a_bump_beats_an_application_that_uses_less(stage_of):
    stage = stage_of(2)
    write(stage, team("a", properties={"application.sort.policy": "fair"}))
    greedy = asks(0, "a", {"labels": {"applicationId": "greedy"}})
    stage.pod("runs", on="n0", **greedy)
    stage.pod("modest", **asks(0, "a"))
    stage.pod("more", **greedy)
    bump(stage, "more")
    stage.run()
    assert stage.placed() == ["more", "runs"]


def test_a_bumped_gang_takes_over_the_room_of_the_one_ahead(stage_of):
    stage = gpu_nodes(stage_of(), 2)
    stage.pod("small", on="n0", **asks(1))
    for name in ("old", "new"):
        stage.pods(name, 2, **asks(8, marks=in_gang(name, 2)))
        stage.run(11)
    bump(stage, "new")
    stage.run(11)
    assert next_to_start(stage) == ["new0", "new1"]


def test_a_bump_gives_no_priority_no_quota_and_no_victims(stage_of):
    stage = gpu_nodes(stage_of(), 1)
    write(stage, team("a", max={GPU: 2}), team("b"))
    stage.pod("over", **asks(4, "a"))
    stage.pod("runs", on="n0", **asks(8, "b"))
    stage.pod("high", priority=5, preemptionPolicy="Never", **asks(8, "b"))
    stage.pod("low", **asks(8, "b"))
    bump(stage, "over")
    bump(stage, "low")
    stage.run(120)
    assert stage.victims() == []
    assert next_to_start(stage) == ["high"]


def test_an_order_is_released_under_any_name_for_the_same_pods():
    stage = Stage()
    stage.pods("p", 2, **in_gang("g", 2), **owned())
    hold(stage, "job/train")
    let_go(stage, "gang/g")
    assert stage.state.job_orders.by_job == {}


@pytest.mark.parametrize(
    ("order", "name", "cause"),
    [
        (hold, "nothing", "There is no job or pod nothing now"),
        (hold, "first", "has a node already"),
        (hold, "foreign", "asks for the scheduler default-scheduler"),
        (bump, "p0", "is on hold. First run `wakeline release job/train -n default`"),
        (let_go, "p0", "was given for all of job default/train"),
        (let_go, "first", "neither on hold nor bumped"),
    ],
)
def test_an_order_that_would_do_nothing_is_refused(order, name, cause):
    stage = full(Stage())
    stage.pods("p", 2, **owned())
    stage.pod("foreign", schedulerName="default-scheduler")
    hold(stage, "train")
    with pytest.raises(InputError, match=cause):
        order(stage, name)


def test_orders_are_bounded_and_those_of_gone_jobs_make_way(monkeypatch):
    monkeypatch.setattr(ordering, "MOST_ORDERS", 2)
    stage = full(Stage(), "a", "b", "c")
    hold(stage, "a")
    hold(stage, "b")
    with pytest.raises(InputError, match="At most 2 jobs"):
        hold(stage, "c")
    stage.remove("a")
    hold(stage, "c")
    assert list(stage.state.job_orders.by_job) == ["b", "c"]


@pytest.mark.parametrize(("kind", "part"), [("Deployment", "ReplicaSet"), ("CronJob", "Job")])
def test_an_order_for_an_owner_of_owners_covers_all_that_it_has(stage_of, kind, part):
    stage = full(stage_of())
    stage.fold(workload_seen(kind, "web"))
    with pytest.raises(InputError, match=f"has no {part}"):
        hold(stage, f"{kind.lower()}/web")
    for name in ("old", "new"):
        stage.fold(workload_seen(part, name, owner=Owner(kind, "web", "uid-web"), desired=1))
        stage.pod(f"{name}-1", fact={"owner": Owner(part, name, f"uid-{name}")})
    hold(stage, f"{kind.lower()}/web")
    assert next_to_start(stage) == []
    assert {stage.wait(name).code for name in ("old-1", "new-1")} == {"OnHold"}
    let_go(stage, f"{kind.lower()}/web")
    assert not stage.state.job_orders.by_job and next_to_start(stage) == ["old-1"]
