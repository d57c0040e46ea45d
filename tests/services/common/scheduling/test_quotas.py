"""Where quotas meet gangs, preemption and parking."""

import random

import pytest
from msgspec.structs import replace

from support.queues import queue, queue_file
from support.stage import Stage, in_gang, in_task_group
from wakeline.events.types.cluster import ApplicationDeclared
from wakeline.events.types.queues import QueueFileAccepted
from wakeline.services.common.formats.queue_file.reading import read_queue_file
from wakeline.services.common.scheduling.planner import Planner
from wakeline.services.common.scheduling.quota import quota as policy

AT_ONCE = {"properties": {"preemption.delay": "1ms"}}


def write(stage, *queues):
    stage.fold(QueueFileAccepted(read_queue_file(queue_file(*queues))))


def to(name, marks=None, user=""):
    marks = marks or {"labels": {}, "annotations": {}}
    who = {"yunikorn.apache.org/username": user} if user else {}
    return marks | {"labels": marks["labels"] | who | {"wakeline.dev/queue": f"root.{name}"}}


def count_limit_checks(monkeypatch):
    """Grows by one for each pod that is held against its limits."""
    checked, check = [], policy.limit_in_the_way

    def counting(ledger, asks, *more):
        asks = list(asks)
        checked.extend(asks)
        return check(ledger, asks, *more)

    monkeypatch.setattr(policy, "limit_in_the_way", counting)
    return checked


def starve_under_a_full_parent(stage, **sibling):
    write(stage, queue("p", queue("a"), queue("b", **sibling), max={"vcore": 4}), queue("c"))
    stage.pods("old", 4, on="n0", **to("p.b"))
    stage.pods("g", 3, **to("p.a", in_gang("g", 3)))
    stage.run(11)


def test_siblings_do_not_starve_a_gang_by_keeping_their_parent_full(stage_of):
    stage = stage_of(16)
    starve_under_a_full_parent(stage)
    stage.pods("young", 5, **to("p.b"))
    stage.pod("outsider", **to("c"))
    for name in ("old0", "old1"):
        stage.remove(name)
        stage.run(1)
    wait = stage.wait("young0")
    assert (wait.code, wait.details) == (
        "QueueHeldForGang",
        {"queue": "root.p", "holder": "gang default/g"},
    )
    stage.remove("old2")
    stage.run(1)
    assert stage.placed() == ["g0", "g1", "g2", "old3", "outsider"]


def test_a_held_parent_still_lets_a_sibling_have_its_guarantee(stage_of):
    stage = stage_of(16)
    starve_under_a_full_parent(stage, guaranteed={"vcore": 3})
    stage.pods("young", 5, **to("p.b"))
    stage.remove("old0", "old1")
    stage.run(1)
    assert stage.placed("young") == ["young0"]


def test_a_gang_holds_only_the_limit_and_the_resource_that_it_needs(stage_of):
    stage = stage_of(16)
    write(stage, queue("a", limits=[{"users": ["*"], "maxresources": {"vcore": 3}}]))
    stage.pod("old", on="n0", **to("a", user="ann"))
    stage.pods("g", 3, **to("a", in_gang("g", 3), "ann"))
    stage.run(11)
    stage.pod("young-ann", **to("a", user="ann"))
    stage.pod("young-bob", **to("a", user="bob"))
    stage.pod("young-no-cpu", 0, **to("a", user="ann"))
    stage.run(1)
    assert stage.placed("young") == ["young-bob", "young-no-cpu"]


def test_a_reserved_place_is_no_way_past_another_queues_limit(stage_of):
    stage = stage_of(16)
    write(stage, queue("p", queue("a"), queue("b", max={"vcore": 1}), max={"vcore": 4}))
    marks = in_task_group("spark", "all", {"all": (4, 1)})
    stage.pod("driver", **to("p.a", marks))
    stage.run()
    stage.pods("executor", 3, **to("p.b", marks))
    stage.run()
    assert stage.placed() == ["driver", "executor0"]
    assert stage.wait("executor1").details["queue"] == "root.p.b"


def test_victims_that_free_a_node_also_count_toward_the_quota(stage_of):
    stage = stage_of(2, 2)
    write(stage, queue("a", max={"vcore": 4}, **AT_ONCE))
    for number in range(4):
        stage.pod(f"low{number}", on=f"n{number % 2}", **to("a"))
        stage.run(1)
    stage.pod("high", 2, priority=5, **to("a"))
    stage.run(1)
    assert stage.victims() == ["low1", "low3"]


def test_quota_that_is_coming_free_is_kept_for_the_preemptor(stage_of):
    stage = stage_of(2, 8)
    write(stage, queue("a", max={"vcore": 2}, **AT_ONCE))
    stage.pods("old", 2, on="n0", **to("a"))
    stage.pod("low", **to("a"))
    stage.status("old0", terminating=True)
    stage.pod("high", 2, priority=5, **to("a"))
    stage.run(1)
    assert stage.victims() == ["old1"]
    for name in ("old1", "old0"):
        stage.remove(name)
        stage.run(1)
    assert stage.placed() == ["high"]


def test_a_gang_is_not_summed_again_for_each_victim(monkeypatch):
    stage = Stage(400, reviews=False)
    write(stage, queue("a", max={"vcore": 100}, **AT_ONCE))
    stage.pods("low", 100, on="n0", **to("a"))
    marks = in_gang("g", 100)
    marks["labels"]["wakeline.dev/application"] = "train"
    stage.pods("g", 100, priority=5, **to("a", marks))
    checked = count_limit_checks(monkeypatch)
    stage.run(1)
    assert len(stage.victims()) == 100
    assert len(checked) < 20 * 100


@pytest.mark.parametrize(
    ("limit", "code"),
    [
        ({"max": {"vcore": 2}}, "QuotaFull"),
        ({"max": {"vcore": "500m"}}, "QuotaTooSmall"),
        ({"maxapplications": 1}, "TooManyApplications"),
    ],
)
def test_pods_that_wait_for_quota_cost_nothing_while_other_queues_are_busy(
    monkeypatch, limit, code
):
    stage = Stage(16, reviews=False)
    write(stage, queue("a", **limit), queue("b", max={"vcore": 8}))
    stage.pod("old", 2, on="n0", **to("a"))
    for number in range(100):
        stage.pod(f"waiting{number}", f"{1000 + number}m", **to("a"))
    stage.run(60)
    assert stage.wait("waiting99").code == code
    assert not stage.planner.busy
    assert stage.planner.next_deadline_ms() is None
    checked = count_limit_checks(monkeypatch)
    stage.pod("new", **to("b"))
    stage.run()
    assert stage.placed("new") == ["new"]
    stage.remove("new")
    stage.run()
    assert len(checked) == 1


def test_pods_that_lack_nodes_cost_a_busy_queue_nothing_however_many_applications(monkeypatch):
    stage = Stage(4, reviews=False)
    write(stage, queue("a", max={"vcore": 500}, properties={"application.sort.policy": "fair"}))
    stage.pod("old", on="n0", **to("a"))
    for number in range(100):
        marks = to("a")
        marks["labels"]["wakeline.dev/application"] = f"app{number}"
        stage.pod(f"waiting{number}", 5 + number, **marks)
    stage.run(60)
    checked = count_limit_checks(monkeypatch)
    stage.pod("new", **to("a"))
    stage.run()
    assert stage.placed("new") == ["new"]
    assert len(checked) < 5


def test_each_pod_stops_asking_for_nodes_when_its_own_quota_is_gone(stage_of):
    stage = stage_of(4)
    write(stage, queue("a", max={"vcore": 9}))
    stage.pod("old", on="n0", **to("a"))
    stage.pod("small", 5, **to("a"))
    stage.pod("large", 8, **to("a"))
    stage.run()
    assert stage.wait("large").unschedulable
    stage.pod("new", **to("a"))
    stage.run()
    assert (stage.wait("small").code, stage.wait("large").code) == ("NoNodeFits", "QuotaFull")


def test_a_waiting_pod_follows_its_application_to_another_queue(stage_of):
    stage = stage_of(8)
    write(stage, queue("a", max={"vcore": 1}), queue("b"))
    stage.pods("p", 2, labels={"wakeline.dev/application": "train"})
    application = stage.state.applications.declared[stage.state.cluster.pods["p0"].fact.application]
    for name, placed in (("root.a", ["p0"]), ("root.b", ["p0", "p1"])):
        stage.fold(ApplicationDeclared(replace(application, queue=name)))
        stage.run()
        assert stage.placed() == placed


def test_a_gang_in_two_queues_starts_when_the_second_has_quota(stage_of):
    stage = stage_of(8)
    write(stage, queue("a"), queue("b", max={"vcore": 1}))
    stage.pod("old", on="n0", **to("b"))
    stage.pod("g0", **to("a", in_gang("g", 2)))
    stage.pod("g1", **to("b", in_gang("g", 2)))
    stage.run(11)
    stage.remove("old")
    stage.run()
    assert stage.placed() == ["g0", "g1"]


def random_file(stage, chance):
    def limits():
        most = chance.randint(3, 7)
        promised = {"guaranteed": {"vcore": 2}} if chance.random() < 0.5 else {}
        return {"max": {"vcore": most}, **promised, **AT_ONCE}

    parent = queue("p", queue("a", **limits()), queue("b", **limits()), max={"vcore": 7})
    write(stage, parent, queue("c", maxapplications=chance.randint(1, 2)))


@pytest.mark.parametrize("seed", range(6))
def test_no_pod_that_waits_for_quota_misses_its_turn(seed):
    stage, chance = Stage(4, 4, 4), random.Random(seed)
    random_file(stage, chance)
    for number in range(60):
        names, action = sorted(stage.state.cluster.pods), chance.random()
        where, cpu = chance.choice(["p.a", "p.b", "c"]), chance.randint(1, 3)
        priority = chance.choice([0, 0, 0, 1])
        if action < 0.35 or not names:
            marks = to(where)
            marks["labels"]["wakeline.dev/application"] = f"{where}{chance.randrange(3)}"
            stage.pod(f"p{number}", cpu, priority=priority, **marks)
        elif action < 0.5:
            marks = to(where, in_gang(f"g{number}", cpu + 1))
            stage.pods(f"g{number}-", cpu + 1, priority=priority, **marks)
        elif action < 0.6:
            stage.remove(*stage.victims())
        elif action < 0.9:
            stage.remove(chance.choice(stage.placed() or names))
        elif action < 0.95:
            stage.status(chance.choice(names), terminating=True)
        else:
            random_file(stage, chance)
        stage.run(chance.choice([0, 1, 12]))
        fresh = Planner(stage.state)
        assert fresh.decide_placements(stage.now_ms, 1) == []
        fresh.close()
