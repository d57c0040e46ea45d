import gc

from support.stage import Stage, in_gang, of_type
from wakeline.events.position import format_position
from wakeline.events.types.cluster import PodRemoved
from wakeline.events.types.placements import PlacementRevoked, PodPlaced
from wakeline.projections.base import Projection
from wakeline.projections.state import State
from wakeline.services.common.scheduling.bounded import Bounded
from wakeline.services.common.scheduling.nodes.placer import Placer
from wakeline.services.common.scheduling.quota.quota import Quota
from wakeline.services.common.scheduling.review import decided_at, review

NOT_ITS_OWN = (type, State, Projection, Placer, Quota, Bounded)


def near(labels, kind="podAffinity"):
    term = {"labelSelector": {"matchLabels": labels}, "topologyKey": "kubernetes.io/hostname"}
    return {kind: {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}


def refuse(stage, name):
    pod = stage.state.cluster.placed[name]
    at = format_position(pod.placed_at)
    stage.fold(PlacementRevoked(name, "default", name, pod.node, at, "a webhook said no", True))


def test_higher_priority_goes_first_and_then_the_older(stage_of):
    stage = stage_of(2)
    stage.pods("low", 2)
    stage.pod("high", priority=5)
    assert [event.name for event in of_type(stage.run(), "pod.placed")] == ["high", "low0"]
    assert stage.wait("low1").nodes == {"Insufficient:cpu": 1}


def test_other_schedulers_pods_are_left_alone(stage_of):
    stage = stage_of(2)
    stage.pod("theirs", scheduler="default-scheduler")
    assert stage.run() == []


def test_a_held_pod_waits_for_its_application(stage_of):
    stage = stage_of(2)
    stage.pod("early", declared=False)
    stage.run()
    assert stage.wait("early").code == "Held"
    stage.declare("early")
    [placed] = stage.run()
    assert "application.declared" in [cause.wire_name() for cause in stage.causes(placed)]


def test_a_placement_names_what_freed_its_room(stage_of):
    stage = stage_of(1, 1)
    stage.pod("done", on="n0")
    stage.pod("other", on="n1")
    stage.pod("next")
    stage.run()
    stage.status("done", "Succeeded")
    stage.status("other", "Running")
    stage.remove("done")
    [placed] = stage.run()
    seen, deferred, freed = stage.causes(placed)
    assert (seen.pod.name, deferred.wait.code) == ("next", "NoNodeFits")
    assert (freed.name, freed.phase) == ("done", "Succeeded")


def test_a_refused_pod_backs_off_and_keeps_no_other_waiting(stage_of):
    stage = stage_of(1)
    stage.pod("refused")
    for backoff_s in (1, 2, 4):
        stage.run(bind=False)
        refuse(stage, "refused")
        stage.run(backoff_s - 0.1, bind=False)
        assert "a webhook said no" in stage.wait("refused").message
        stage.run(0.1, bind=False)
        assert stage.placed() == ["refused"]
    refuse(stage, "refused")
    stage.pod("next")
    stage.run()
    assert stage.placed() == ["next"]


def test_a_void_placement_is_decided_again():
    stage = Stage(1, 1)
    stage.pod("web")
    events = stage.planner.decide(stage.now_ms)
    stage.pod("intruder", on=events[0].node, scheduler="other")
    stage.fold(*events)
    assert stage.placed("web") == []
    stage.run()
    assert stage.node_of("web") not in ("", events[0].node)


def test_a_reason_is_logged_again_only_if_it_really_changes(stage_of):
    stage = stage_of(1)
    stage.pods("big", 3, 4)
    assert len(stage.run()) == 3
    stage.node("small", 1)
    assert stage.run() == []
    stage.restart()
    assert stage.run() == []
    stage.node("cordoned", 8, unschedulable=True)
    assert [event.wait.nodes for event in stage.run()] == [
        {"Cordoned": 1, "Insufficient:cpu": 2}
    ] * 3


def test_a_long_line_hears_of_a_flapping_reason_at_a_bounded_pace():
    stage = Stage(1, 1, reviews=False)
    stage.pods("big", 300, 4)
    stage.run()
    told = []
    for flap in range(21):
        stage.node("n1", 1, unschedulable=not flap % 2)
        told += stage.run(0.1)
    assert len(told + stage.run(60)) == 300
    assert "Cordoned" in stage.wait("big299").nodes


def test_a_pod_follows_the_one_it_waited_for_in_the_same_record(stage_of):
    stage = stage_of(4, 4)
    stage.pod("follower", affinity=near({"app": "leader"}))
    stage.run()
    stage.pod("leader", labels={"app": "leader"})
    assert [event.name for event in stage.planner.decide(stage.now_ms)] == ["leader", "follower"]


def test_a_line_is_split_when_a_residents_term_tells_its_pods_apart(stage_of):
    stage = stage_of(2)
    stage.pod("filler", 2, on="n0")
    stage.pod("shunned", labels={"team": "a"})
    stage.pod("welcome", labels={"team": "b"})
    stage.run()
    stage.pod("picky", on="n0", affinity=near({"team": "a"}, "podAntiAffinity"))
    stage.remove("filler")
    stage.run()
    assert stage.placed() == ["picky", "welcome"]


def test_parked_pods_are_not_tried_again_for_a_new_pod(monkeypatch):
    stage = Stage(4, reviews=False)
    for number in range(50):
        stage.pods(f"big{number}-", 4, 5 + number)
    stage.pods("member", 3, 4, **in_gang("g", 3))
    stage.run(60)
    asked, choose = [], Placer.best_node
    monkeypatch.setattr(
        Placer, "best_node", lambda *args: asked.append(args[1].name) or choose(*args)
    )
    stage.pod("new")
    stage.run(3600)
    assert asked == ["new"]
    assert not stage.planner.busy
    assert stage.planner.next_deadline_ms() is None


def test_a_pod_that_ends_wakes_only_the_shapes_that_its_node_now_has_room_for(monkeypatch):
    stage = Stage(4, reviews=False)
    stage.pods("resident", 4, on="n0")
    for cpu in range(2, 50):
        stage.pod(f"wants{cpu}", cpu)
    stage.run()
    asked, choose = [], Placer.best_node
    monkeypatch.setattr(
        Placer, "best_node", lambda *args: asked.append(args[1].name) or choose(*args)
    )
    for name in ("resident0", "resident1"):
        stage.remove(name)
        stage.run()
    assert asked == stage.placed("wants") == ["wants2"]


def test_room_that_a_void_placement_never_took_goes_to_the_next_pod():
    stage = Stage(3)
    stage.pod("gone", 3)
    stage.pod("next", 2)
    events = stage.planner.decide(stage.now_ms)
    stage.remove("gone")
    stage.fold(*events)
    stage.run()
    assert stage.placed() == ["next"]


def test_rounds_are_short():
    stage = Stage(1000, 1000, 1000, 1000, reviews=False)
    stage.pods("web", 400)
    assert 0 < len(stage.planner.decide(stage.now_ms)) < 400


def objects_held_by(planner):
    """The fold, the placer and the caches that have bounds of their own are left out."""
    seen, todo = set(), [planner]
    while todo:
        each = todo.pop()
        if id(each) not in seen and not isinstance(each, NOT_ITS_OWN):
            seen.add(id(each))
            todo += [*each, *each.values()] if isinstance(each, dict) else gc.get_referents(each)
    return len(seen)


def test_the_planners_memory_stays_flat_under_churn():
    stage = Stage(2, reviews=False)

    def churn(first, last):
        for number in range(first, last):
            stage.pod(f"p{number}", 1 + number % 3, priority=number % 2)
            stage.pods(f"g{number}-", 2, **in_gang(f"g{number}", 2))
            stage.run(11)
            stage.remove(f"p{number}", f"g{number}-0", f"g{number}-1")
            stage.run()
        return objects_held_by(stage.planner)

    assert churn(0, 30) >= churn(30, 120) - 5


def test_review_finds_a_placement_that_did_not_follow_from_the_log():
    stage = Stage(1, 8)
    stage.pod("web")
    seen = format_position(stage.state.position)
    wrong = [PodPlaced("web", "default", "web", "n0", seen)]
    assert decided_at(wrong) == stage.state.position
    assert decided_at([PodRemoved("web", "default", "web")]) is None
    assert "not that pod default/web was placed on n1" in review(stage.state, wrong, 0)[0]
