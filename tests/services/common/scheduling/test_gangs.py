import pytest

from support.stage import Stage, in_gang, in_task_group, of_type
from wakeline.events.facts.evictions import DisruptionBudget
from wakeline.events.facts.gangs import PodGroup
from wakeline.events.facts.pods import Owner
from wakeline.events.position import format_position
from wakeline.events.types.evictions import BudgetObserved
from wakeline.events.types.gangs import PodGroupObserved
from wakeline.events.types.placements import PlacementRevoked
from wakeline.projections.remnant import Remnant
from wakeline.services.common.kube.reading.membership import read_membership
from wakeline.services.common.scheduling.handover import Handover

SPARK = {"driver": (1, 1), "executor": (3, 1)}
TASK_GROUPS = "yunikorn.apache.org/task-groups"


def test_a_gang_starts_in_one_event_once_all_its_members_exist(stage_of):
    stage = stage_of(2, 2)
    stage.pods("a", 3, **in_gang("g", 4))
    stage.run()
    assert (stage.wait("a0").code, stage.wait("a0").unschedulable) == ("GangIncomplete", False)
    stage.pod("a3", **in_gang("g", 4))
    [event] = stage.run()
    assert len(event.members) == len(stage.placed()) == 4


def test_a_gang_that_lacks_room_takes_none_and_asks_for_nodes(stage_of):
    stage = stage_of(2, 1)
    stage.pods("a", 4, **in_gang("g", 4))
    stage.run(3600)
    assert stage.placed() == []
    assert (stage.wait("a3").code, stage.wait("a3").unschedulable) == ("GangDoesNotFit", True)
    stage.pod("small")
    stage.run()
    assert stage.placed() == ["small"]
    stage.node("new", 2)
    stage.run()
    assert len(stage.placed("a")) == 4


def test_a_gang_is_void_whole():
    stage = Stage(1, 1, 1)
    stage.pods("a", 2, **in_gang("g", 2))
    events = stage.planner.decide(stage.now_ms)
    stage.pod("intruder", on=events[0].members[1].node)
    stage.fold(*events)
    assert stage.placed("a") == []
    stage.run()
    assert stage.placed("a") == ["a0", "a1"]


def test_members_beyond_the_minimum_go_alone_and_before_later_pods(stage_of):
    stage = stage_of(3)
    stage.pods("a", 4, **in_gang("g", 2))
    stage.pod("later")
    stage.run()
    assert stage.placed() == ["a0", "a1", "a2"]
    assert stage.wait("a3").code == "NoNodeFits"


def test_unlike_members_are_placed_largest_first_and_packed_if_need_be(stage_of):
    stage = stage_of(6, 6)
    for name, cpu in (("s0", 2), ("s1", 2), ("s2", 2), ("l0", 3), ("l1", 3)):
        stage.pod(name, cpu, **in_gang("g", 5))
    stage.run()
    assert len(stage.placed()) == 5


def test_two_gangs_do_not_deadlock(stage_of):
    stage = stage_of(1, 1, 1)
    for number in range(3):
        stage.pod(f"filler{number}", on=f"n{number}")
        stage.pod(f"a{number}", **in_gang("a", 3))
        stage.pod(f"b{number}", **in_gang("b", 3))
    for number in range(3):
        stage.run(60)
        stage.remove(f"filler{number}")
    stage.run()
    assert stage.placed() == ["a0", "a1", "a2"]
    stage.remove("a0", "a1", "a2")
    stage.run()
    assert stage.placed() == ["b0", "b1", "b2"]
    assert stage.state.gangs.by_id == {}


def test_a_replacement_starts_alone_and_first(stage_of):
    stage = stage_of(2)
    stage.pod("a0", on="n0", **in_gang("g", 3))
    stage.pod("a1", on="n0", **in_gang("g", 3))
    stage.status("a1", "Succeeded")
    stage.pod("older")
    stage.pod("a2", **in_gang("g", 3))
    stage.run()
    assert stage.placed() == ["a0", "a1", "a2"]


def partly_bound(stage_of):
    stage = stage_of(2)
    stage.pods("bound", 2, on="n0", **in_gang("g", 3))
    stage.pod("last", **in_gang("g", 3))
    return stage


def test_a_partly_bound_gang_is_released_whole_after_fifteen_minutes(stage_of):
    stage = partly_bound(stage_of)
    stage.run(899)
    assert stage.victims() == []
    [order] = of_type(stage.run(1), "eviction.ordered")
    assert (order.reason, stage.victims()) == ("GangIncomplete", ["bound0", "bound1"])
    stage.remove("bound0")
    stage.run()
    assert stage.placed("last") == []
    stage.remove("bound1")
    stage.run()
    assert stage.wait("last").code == "GangIncomplete"
    assert not stage.state.evictions.orders and not stage.state.gangs.by_id


def test_a_release_waits_until_its_budget_lets_the_whole_gang_go(stage_of):
    stage = partly_bound(stage_of)
    stage.fold(BudgetObserved(DisruptionBudget("b", "default", "b", (), 1)))
    stage.run(1000)
    assert stage.victims() == []
    stage.fold(BudgetObserved(DisruptionBudget("b", "default", "b", (), 2)))
    stage.run()
    assert stage.victims() == ["bound0", "bound1"]


def test_a_gang_that_shrinks_with_nobody_waiting_is_left_running(stage_of):
    stage = partly_bound(stage_of)
    stage.run(600)
    stage.remove("last")
    stage.run(3600)
    assert stage.victims() == []


def test_a_gang_whose_member_never_binds_is_released(stage_of):
    stage = stage_of(4)
    stage.pod("bound", on="n0", **in_gang("g", 2, timeout_s=20))
    stage.pod("refused", **in_gang("g", 2, timeout_s=20))
    for _ in range(40):
        stage.run(1, bind=False)
        if pod := stage.state.cluster.placed.get("refused"):
            at = format_position(pod.placed_at)
            stage.fold(PlacementRevoked("refused", "default", "refused", "n0", at, "no", True))
    assert stage.victims() == ["bound"]


def test_a_stream_of_small_pods_does_not_starve_a_gang(stage_of):
    stage = stage_of(2, 2)
    stage.pods("small", 4)
    stage.run()
    stage.pods("big", 2, 2, **in_gang("g", 2))
    for number in range(4, 12):
        stage.pod(f"small{number}")
        stage.run(5)
        stage.remove(*stage.placed("small")[:1])
    stage.run()
    assert stage.placed() == ["big0", "big1"]


def test_a_gang_holds_back_only_room_that_it_could_use(stage_of):
    stage = stage_of()
    for name in ("busy", "service", "theirs"):
        stage.node(name, 5, labels={"pool": "gpu"})
    stage.node("elsewhere", 5)
    stage.pod("job", 2, on="busy")
    stage.pod("web", 2, on="service", fact={"owner": Owner("ReplicaSet", "web", "rs")})
    stage.pod("foreign", 2, on="theirs", scheduler="other")
    stage.pod("big", 4, nodeSelector={"pool": "gpu"}, **in_gang("g", 1))
    [hold] = of_type(stage.run(10), "gang.reserved")
    assert [room.node for room in hold.rooms] == ["busy"]
    there = {"nodeSelector": {"kubernetes.io/hostname": "busy"}}
    stage.pod("later", 1, **there)
    stage.pod("no-cpu", None, **there)
    stage.pod("important", 1, priority=1, **there)
    stage.run()
    assert {"no-cpu", "important"} < set(stage.placed())
    assert "room is kept for gang default/g" in stage.wait("later").message


def test_a_hold_lapses_so_that_it_cannot_block_what_it_waits_for(stage_of):
    stage = stage_of(4)
    stage.pod("driver", on="n0")
    stage.pod("big", 4, **in_gang("g", 1))
    stage.run(10)
    stage.pod("executor")
    stage.run(899)
    assert stage.placed("executor") == []
    events = stage.run(11)
    assert stage.placed("executor") == ["executor"]
    assert of_type(events, "gang.reserved")[0].until_ms - stage.now_ms == 920_000


def test_task_groups_reserve_room_for_members_that_come_later(stage_of):
    stage = stage_of(2, 2)
    stage.pod("driver", **in_task_group("spark", "driver", SPARK))
    [event] = stage.run()
    assert sum(room.count for room in event.reserved) == 3
    stage.pod("stranger", priority=9, preemptionPolicy="Never")
    stage.run()
    assert "Reserved" in stage.wait("stranger").nodes
    for number in range(4):
        stage.pod(f"executor{number}", **in_task_group("spark", "executor"))
        stage.run()
    assert stage.placed() == ["driver", "executor0", "executor1", "executor2"]
    assert stage.wait("executor3").code == "NoNodeFits"
    assert stage.state.gangs.by_id == {}


def test_a_driver_waits_if_its_executors_would_not_fit_where_they_must_go(stage_of):
    stage = stage_of(8)
    groups = {"driver": (1, 1), "executor": (2, 1, {"nodeSelector": {"disk": "ssd"}})}
    stage.pod("driver", **in_task_group("spark", "driver", groups))
    stage.run()
    assert stage.wait("driver").details["member"] == "executor #1"
    stage.node("ssd", 2, labels={"disk": "ssd"})
    [event] = stage.run()
    assert [(room.node, room.count) for room in event.reserved] == [("ssd", 2)]


def test_a_member_larger_than_its_place_goes_where_it_fits(stage_of):
    stage = stage_of(2)
    stage.pod("driver", **in_task_group("spark", "driver", {"driver": (1, 1), "executor": (1, 1)}))
    stage.run()
    stage.pod("executor", 3, **in_task_group("spark", "executor"))
    stage.run()
    assert stage.wait("executor").code == "NoNodeFits"
    stage.node("large", 3)
    stage.pod("other")
    stage.run()
    assert (stage.node_of("executor"), stage.node_of("other")) == ("large", "n0")


@pytest.mark.parametrize("ending", ["timeout", "driver finishes"])
def test_unused_reservations_end(stage_of, ending):
    stage = stage_of(4)
    parameters = "placeholderTimeoutInSeconds=60"
    stage.pod("driver", **in_task_group("spark", "driver", SPARK, parameters))
    stage.pod("other", 3)
    stage.run(59)
    assert stage.placed("other") == []
    if ending == "driver finishes":
        stage.status("driver", "Succeeded")
    stage.run(1 if ending == "timeout" else 0)
    assert stage.placed("other") == ["other"]


def test_a_soft_gang_goes_pod_by_pod_after_its_timeout(stage_of):
    stage = stage_of(2)
    marks = in_task_group("job", "all", {"all": (3, 1)}, "placeholderTimeoutInSeconds=30")
    stage.pods("a", 3, **marks)
    stage.run(29)
    assert stage.placed() == []
    stage.run(3600)
    assert (stage.placed(), stage.victims()) == (["a0", "a1"], [])


def test_a_hard_gang_fails_after_its_timeout_which_starts_once_some_of_it_fits(stage_of):
    stage = stage_of(2)
    stage.pod("filler", 2, on="n0")
    parameters = "placeholderTimeoutInSeconds=30 gangSchedulingStyle=Hard"
    stage.pods("a", 3, **in_task_group("job", "all", {"all": (3, 1)}, parameters))
    stage.run(3600)
    stage.remove("filler")
    assert of_type(stage.run(29), "eviction.ordered") == []
    [order] = of_type(stage.run(1), "eviction.ordered")
    assert (order.reason, len(order.victims), stage.placed()) == ("GangTimedOut", 3, [])
    assert stage.wait("a0").code == "GangTimedOut"


def test_pods_wait_for_their_pod_group_and_its_task_minimums(stage_of):
    stage = stage_of(8)

    def marks(task):
        return {"annotations": {"scheduling.k8s.io/group-name": "g", "volcano.sh/task-spec": task}}

    stage.pods("worker", 3, **marks("worker"))
    stage.run()
    assert stage.wait("worker0").code == "PodGroupMissing"
    stage.fold(PodGroupObserved(PodGroup("u", "default", "g", "volcano", 3, {"ps": 1})))
    stage.run()
    assert stage.wait("worker0").code == "GangIncomplete"
    stage.pod("ps", **marks("ps"))
    [event] = of_type(stage.run(), "gang.placed")
    assert sorted(member.name for member in event.members) == ["ps", "worker0", "worker1"]
    assert len(stage.placed()) == 4


def test_a_gang_too_large_for_a_record_is_refused():
    stage = Stage(reviews=False)
    stage.node("n" * 250, 2000, pods=2000)
    stage.pods("a" * 240, 1400, **in_gang("g", 1400))
    stage.pod("other")
    stage.run()
    assert stage.placed() == ["other"]
    assert stage.wait("a" * 240 + "0").code == "GangTooLarge"


def test_reservations_are_said_again_where_they_still_hold():
    old, new = Stage(4), Stage(4)
    old.pod("driver", **in_task_group("spark", "driver", SPARK))
    old.run()
    new.pod("driver", on="n0", **in_task_group("spark", "driver", SPARK))
    new.pod("foreign", on="n0", scheduler="other")
    [event] = Handover(Remnant.of(old.state)).events(new.state, new.now_ms)
    assert [(room.group, room.count) for room in event.rooms] == [("executor", 2)]
    assert Handover(Remnant.of(old.state)).events(new.state, event.until_ms) == []
    assert Handover(Remnant.of(old.state)).events(Stage(4).state, new.now_ms) == []


@pytest.mark.parametrize(
    ("annotations", "cause"),
    [
        *(({"wakeline.dev/gang-size": size}, "gang-size") for size in ("0", "-1", "x", "", "٣")),
        ({"wakeline.dev/gang-size": "9" * 5000}, "whole number"),
        ({}, "it is missing"),
        ({"wakeline.dev/gang-size": "2", "wakeline.dev/gang-timeout-seconds": "1m"}, "timeout"),
    ],
)
def test_a_malformed_gang_size_makes_only_that_pod_wait(annotations, cause):
    stage = Stage(4)
    stage.pod("bad", labels={"wakeline.dev/gang": "g"}, annotations=annotations)
    stage.pods("good", 2, **in_gang("g", 2))
    stage.run()
    assert stage.placed() == ["good0", "good1"]
    assert stage.wait("bad").code == "InvalidAnnotation"
    assert cause in stage.wait("bad").message


def group(fields):
    return '[{"name": "a", "minMember": 1, "minResource": {"cpu": 1}, ' + fields + "}]"


@pytest.mark.parametrize(
    ("key", "text"),
    [
        *((TASK_GROUPS, text) for text in ("", "{", "{}", "[1]", '[{"name": "a"}]', "[" * 60_000)),
        (TASK_GROUPS, group('"minMember": -1')),
        (TASK_GROUPS, group('"minMember": 1000000000')),
        (TASK_GROUPS, group('"minResource": {"cpu": "lots"}')),
        (TASK_GROUPS, group('"minResource": {"cpu": -1}')),
        (TASK_GROUPS, group('"tolerations": {"key": 1}')),
        (TASK_GROUPS, group('"affinity": ' + "[" * 20_000 + "]" * 20_000)),
        (TASK_GROUPS, group('"labels": {"a": "\\ud800"}')),
        (TASK_GROUPS, group('"name": "b"')),
        ("yunikorn.apache.org/schedulingPolicyParameters", "gangSchedulingStyle=Firm"),
        ("yunikorn.apache.org/schedulingPolicyParameters", "placeholderTimeoutInSeconds=soon"),
        ("yunikorn.apache.org/user.info", '{"groups": "admins"}'),
    ],
    ids=lambda text: text[-30:],
)
def test_a_malformed_yunikorn_annotation_is_a_problem_and_no_error(key, text):
    problem = read_membership({}, {"yunikorn.apache.org/task-group-name": "a", key: text}).problem
    assert key in problem
    assert len(problem) < 400


def test_a_gated_pod_that_defines_task_groups_makes_only_its_gang_wait(stage_of):
    stage = stage_of(8)
    marks = in_task_group("spark", "", {"all": (2, 1)})
    stage.pod("gated", schedulingGates=[{"name": "example.com/later"}], **marks)
    stage.pod("ready", **marks)
    stage.pod("other")
    stage.run()
    assert stage.placed() == ["other"]
    assert stage.wait("ready").code == "GangIncomplete"


def test_task_groups_that_would_take_seconds_to_fit_are_refused():
    stage = Stage(8)
    stage.pod("driver", **in_task_group("spark", "a", {"a": (1, 1), "b": (5000, "1m")}))
    stage.run()
    assert stage.wait("driver").code == "InvalidAnnotation"
    assert "5,000" in stage.wait("driver").message


def test_a_running_pod_with_a_malformed_gang_size_still_counts_for_its_user():
    stage = Stage(8)
    marks = in_gang("g", "many")
    marks["annotations"]["yunikorn.apache.org/user.info"] = '{"user": "ann", "groups": ["ml"]}'
    stage.pod("p", on="n0", **marks)
    membership = stage.state.cluster.pods["p"].fact.spec.membership
    assert (membership.user, membership.groups) == ("ann", ("ml",))
    assert "gang-size" in membership.problem
