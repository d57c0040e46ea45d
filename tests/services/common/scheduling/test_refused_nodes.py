"""Admission refuses to bind a pod to one node, and would bind it to another."""

import pytest

from support.stage import Stage, in_gang, of_type
from wakeline.events.position import format_position
from wakeline.events.types.evictions import EvictionRefused
from wakeline.events.types.placements import PlacementRevoked
from wakeline.projections.refused_nodes import MOST_NODES
from wakeline.services.common.scheduling.line.estimates import estimated_line
from wakeline.services.common.scheduling.work import finish


@pytest.fixture(params=[False, True], ids=["running", "restarted"])
def stage_of(request):
    return lambda *cpus: Stage(*cpus, restarts=request.param)


def run(stage, seconds, refused, accepted_on="elsewhere"):
    """Plays the shim, second by second. Returns the time and node of each refused bind."""
    tries = []
    for second in range(seconds + 1):
        stage.run(min(second, 1), bind=False)
        for uid, pod in list(stage.state.cluster.placed.items()):
            if pod.node not in refused:
                stage.bind(uid, pod)
                continue
            tries.append((second, pod.node))
            where = (pod.node, format_position(pod.placed_at))
            stage.fold(PlacementRevoked(uid, "default", uid, *where, "no", True, accepted_on))
    return tries


def test_a_pod_goes_to_another_node_and_its_like_may_use_the_first(stage_of):
    stage = stage_of(2, 1)
    stage.pod("ours")
    assert run(stage, 1, {"n0"}) == [(0, "n0")]
    assert stage.node_of("ours") == "n1"
    stage.pod("like")
    stage.run()
    assert stage.node_of("like") == "n0"


def test_a_pod_that_waits_for_another_node_keeps_no_like_pod_waiting(stage_of):
    stage = stage_of(1, 1)
    stage.pod("busy", on="n1")
    stage.pod("ours")
    run(stage, 2, {"n0"})
    assert stage.wait("ours").nodes == {"BindRefusedOnNode": 1, "Insufficient:cpu": 1}
    stage.pod("like")
    stage.run()
    assert (stage.node_of("like"), stage.node_of("ours")) == ("n0", "")
    stage.remove("busy")
    stage.run()
    assert stage.node_of("ours") == "n1"


def test_a_refusal_with_no_node_that_accepts_changes_no_placement(stage_of):
    """All that an earlier release logged are such."""
    stage = stage_of(2, 1)
    stage.pod("ours")
    assert run(stage, 7, {"n0"}, accepted_on="") == [(0, "n0"), (1, "n0"), (3, "n0"), (7, "n0")]


def test_the_node_is_tried_again_after_ever_longer_times():
    stage = Stage(1, reviews=False)
    stage.pod("ours")
    times = [second for second, _ in run(stage, 3000, {"n0"})]
    assert times == [0, 120, 360, 840, 1800, 2760]


def test_a_node_whose_labels_change_is_tried_at_once(stage_of):
    stage = stage_of(1)
    stage.pod("ours")
    run(stage, 5, {"n0"})
    stage.node("n0", 1, labels={"approved": "yes"})
    stage.run()
    assert stage.node_of("ours") == "n0"


def test_many_refused_nodes_are_tried_ever_more_slowly_and_few_are_remembered():
    stage = Stage(*[1] * 100, reviews=False)
    stage.pod("ours")
    tries = run(stage, 4200, set(stage.state.cluster.nodes))
    assert [second for second, _ in tries[:9]] == [0, 1, 3, 7, 15, 31, 63, 123, 183]
    [avoided] = stage.state.refused_nodes.by_key.values()
    assert len(tries) > len(avoided.nodes) == MOST_NODES


def test_after_two_refusals_the_node_that_passed_a_dry_run_is_preferred(stage_of):
    stage = stage_of(*[2] * 9, 1)
    stage.pod("ours")
    assert len(run(stage, 3, {f"n{n}" for n in range(9)}, accepted_on="n9")) == 2
    assert stage.node_of("ours") == "n9"


def test_old_refusals_are_forgotten():
    stage = Stage(2, 1, reviews=False)
    for name in ("old", "new"):
        stage.pod(name)
        run(stage, 1, {"n0"})
        stage.remove(name)
        stage.run(3600)
    assert list(stage.state.refused_nodes.by_key) == ["new"]


def test_a_half_bound_gang_is_completed_and_its_next_pods_avoid_the_node_too(stage_of):
    stage = stage_of(1, 1, 1)
    for run_name, refusals in (("first", 1), ("second", 0)):
        stage.pods(run_name, 2, **in_gang("g", 2))
        assert len(run(stage, 1, {"n0"})) == refusals
        assert sorted(map(stage.node_of, stage.placed())) == ["n1", "n2"]
        stage.remove(*stage.placed())


def test_a_gang_that_stays_half_bound_is_given_up_in_time():
    stage = Stage(1, 1, reviews=False)
    stage.pods("member", 2, **in_gang("g", 2, timeout_s=300))
    run(stage, 365, {"n0"})
    assert len(stage.victims()) == 1


def test_a_pod_preempts_elsewhere_when_the_only_free_node_is_refused(stage_of):
    stage = stage_of(1, 1)
    stage.pod("low", on="n1")
    stage.pod("high", priority=5)
    run(stage, 1, {"n0"})
    assert stage.victims() == ["low"]


def test_a_preemptor_whose_dry_run_is_refused_clears_another_node(stage_of):
    stage = stage_of(1, 1)
    stage.pod("lowest", on="n0")
    stage.pod("low", on="n1", priority=1)
    stage.pod("high", priority=5)
    stage.run()
    order = format_position(stage.state.evictions.by_victim["lowest"].position)
    stage.fold(
        EvictionRefused("lowest", "default", "lowest", order, "no", True, "high", "n0", "n1")
    )
    stage.run(0.5)
    assert "its bind to n0 would be refused: no" in stage.wait("high").message
    stage.run(0.5)
    assert stage.victims() == ["low"]


def test_room_is_held_on_a_node_that_takes_the_pod(stage_of):
    stage = stage_of(2, 2)
    stage.pod("small", on="n1")
    stage.pod("large", 2)
    run(stage, 1, {"n0"})
    [held] = of_type(stage.run(20), "gang.reserved")
    assert [room.node for room in held.rooms] == ["n1"]


def test_an_estimate_does_not_count_on_the_policy_being_lifted():
    stage = Stage(1, 1)
    stage.pod("busy", on="n1", annotations={"wakeline.dev/run-time": "1h"})
    stage.pod("ours")
    began_ms = stage.now_ms
    run(stage, 2, {"n0"})
    job = finish(estimated_line(stage.state, stage.now_ms)).jobs["ours"]
    assert job.starts_ms == began_ms + 3_600_000
