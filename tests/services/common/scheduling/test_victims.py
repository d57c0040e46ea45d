"""Victims cost the least, and an order that has gone stale ends."""

import orjson
import pytest

from support.objects import container
from support.stage import Stage, in_gang, of_type
from support.teams import asks, gpu_nodes, team, write
from wakeline.events.facts.pods import Owner
from wakeline.events.types.cluster import NodeRemoved, PodStatusChanged
from wakeline.events.types.evictions import BudgetObserved
from wakeline.services.common.kube.reading.batch import read_budget

OPTS_OUT = {"annotations": {"yunikorn.apache.org/allow-preemption": "false"}}


def terminate(stage, name, grace_s):
    ends_ms = stage.now_ms + 1000 * grace_s
    stage.fold(PodStatusChanged(name, "default", name, "Running", False, True, "", ends_ms))


@pytest.mark.parametrize("gang_nodes", [7, 150])
def test_eight_small_pods_go_before_a_gang_that_holds_more(gang_nodes):
    stage = gpu_nodes(Stage(), gang_nodes + 1)
    last = max(stage.state.cluster.nodes)
    for name in sorted(stage.state.cluster.nodes)[:-1]:
        stage.pod(f"member-{name}", on=name, **asks(8, marks=in_gang("g", gang_nodes)))
    stage.pods("small", 8, on=last, **asks(1))
    stage.pod("urgent", priority=5, **asks(8))
    stage.run()
    assert stage.victims() == stage.placed("small")


@pytest.mark.parametrize("nodes", [("n0", "n0"), ("n0", "n1")])
def test_an_executor_goes_before_its_driver(stage_of, nodes):
    stage = stage_of(4) if nodes[1] == "n0" else stage_of(1, 3)
    stage.pod("executor", 3, on=nodes[1], fact={"owner": Owner("Pod", "driver", "driver")})
    stage.pod("driver", 1, on=nodes[0])
    stage.pod("urgent", 1, priority=5)
    stage.run()
    assert stage.victims() == ["executor"]


def test_a_pod_that_opts_out_goes_after_its_equals_but_before_its_betters(stage_of):
    stage = stage_of(3)
    stage.pod("willing", on="n0")
    stage.pod("better", on="n0", priority=1)
    stage.run(1)
    stage.pod("precious", on="n0", **OPTS_OUT)
    for name, victims in (("first", ["willing"]), ("second", ["precious", "willing"])):
        stage.pod(name, priority=5)
        stage.run()
        assert stage.victims() == victims


def test_a_pod_with_accelerators_is_not_evicted_for_cpu_if_another_would_do(stage_of):
    stage = gpu_nodes(stage_of(), 1, cpu=8)
    stage.pod("plain", 6, on="n0")
    stage.pod("training", 2, on="n0", **asks(8))
    stage.pod("urgent", 2, priority=5)
    stage.run()
    assert stage.victims() == ["plain"]


def test_a_victim_is_spared_when_a_later_one_frees_room_for_its_member(stage_of):
    stage = stage_of(4, 4, 4)
    stage.pod("lone", 4, on="n0")
    for number in (1, 2):
        stage.pod(f"old{number}", 4, on=f"n{number}", **in_gang("old", 2))
    stage.pods("new", 2, 4, priority=5, **in_gang("new", 2))
    [order] = of_type(stage.run(), "eviction.ordered")
    assert stage.victims() == ["old1", "old2"]
    assert sorted(room.node for room in order.rooms) == ["n1", "n2"]


@pytest.mark.parametrize(
    ("policy", "healthy", "ready", "goes"),
    [
        ("AlwaysAllow", 0, False, True),
        ("AlwaysAllow", 1, True, False),
        (None, 1, False, True),
        (None, 0, False, False),
    ],
)
def test_a_budget_shields_only_what_the_eviction_api_would(stage_of, policy, healthy, ready, goes):
    stage = stage_of(1)
    budget = {
        "metadata": {"uid": "b", "namespace": "default", "name": "b"},
        "spec": {"selector": {}, "unhealthyPodEvictionPolicy": policy},
        "status": {"currentHealthy": healthy, "desiredHealthy": 1},
    }
    stage.fold(BudgetObserved(read_budget(orjson.dumps(budget))))
    stage.pod("low", on="n0", fact={"ready": ready})
    stage.pod("high", priority=5)
    stage.run()
    assert bool(stage.victims()) == goes


@pytest.mark.parametrize("fate", ["is tainted", "is cordoned", "shrinks", "goes"])
def test_a_preemptor_leaves_a_node_that_no_longer_takes_it(stage_of, fate):
    stage = stage_of(2, 2)
    stage.pod("cheap", 2, on="n0")
    stage.pod("dear", 2, on="n1", priority=1)
    stage.pod("urgent", 2, priority=5)
    stage.run()
    terminate(stage, "cheap", 600)
    if fate == "goes":
        stage.fold(NodeRemoved("n0", "n0"))
    else:
        taints = [{"key": "dead", "effect": "NoSchedule"}] if fate == "is tainted" else []
        stage.node(
            "n0", 1 if fate == "shrinks" else 2, taints=taints, unschedulable=fate == "is cordoned"
        )
    stage.run()
    assert stage.victims() == ["dear"]


def test_a_preemptor_waits_for_a_leaving_pod_only_until_it_is_stuck(stage_of):
    stage = stage_of(1, 1)
    stage.pod("stuck", on="n0", priority=9)
    stage.pod("cheap", on="n1")
    terminate(stage, "stuck", 30)
    stage.pod("urgent", priority=5)
    stage.run(39)
    assert (stage.wait("urgent").code, stage.victims()) == ("Preempting", [])
    stage.run(1)
    assert stage.victims() == ["cheap"]


def test_a_guarantee_is_reclaimed_once_a_leaving_pod_turns_out_to_be_stuck(stage_of):
    stage = stage_of(2, 1)
    write(stage, team("a", cpu=2), team("b", cpu=2))
    stage.pod("running", 2, on="n0", **asks(0, "a"))
    stage.pod("stuck", 1, on="n1", **asks(0, "a"))
    terminate(stage, "stuck", 60)
    stage.pod("claimant", 2, **asks(0, "b"))
    stage.run(69)
    assert stage.victims() == []
    stage.run(1)
    assert stage.victims() == ["running"]


def test_its_own_victim_is_given_longer(stage_of):
    stage = stage_of(1, 1)
    stage.pod("first", on="n0")
    stage.pod("second", on="n1", priority=1)
    stage.pod("urgent", priority=5)
    stage.run()
    terminate(stage, "first", 30)
    stage.run(89)
    assert stage.victims() == ["first"]
    stage.run(1)
    assert stage.victims() == ["second"]


def test_replacements_do_not_take_back_the_port_that_is_being_cleared(stage_of):
    stage = stage_of(8, 8)
    port = {"containers": [container(1, ports=[{"containerPort": 80, "hostPort": 80}])]}
    for number in range(2):
        stage.pod(f"low{number}", on=f"n{number}", **port)
    stage.pods("high", 2, priority=5, **port, **in_gang("g", 2))
    stage.run()
    for number in range(2):
        stage.remove(f"low{number}")
        stage.pod(f"remade{number}", **port)
        stage.run()
    assert stage.placed() == ["high0", "high1"]
