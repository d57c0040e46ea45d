"""Work that is too large for the nodes is told so, and still asks autoscalers for more."""

import pytest

from support.stage import Stage, in_gang

NEVER = "It can never fit as the nodes are now"
TERM = {"topologyKey": "rack", "labelSelector": {"matchLabels": {"wakeline.dev/gang": "g"}}}
ONE_RACK = {"affinity": {"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [TERM]}}}


def two_full_racks():
    stage = Stage()
    for number in range(4):
        stage.node(f"n{number}", 4, labels={"rack": f"r{number // 2}"})
        stage.pod(f"old{number}", 4, on=f"n{number}")
    return stage


@pytest.mark.parametrize(
    ("cpus", "fields", "larger_than"),
    [
        ([4], {}, None),
        ([5], {}, "node"),
        ([5], {"nodeSelector": {"rack": "none"}}, None),
        ([1, 5], {}, "node"),
        ([4] * 4, {}, None),
        ([3] * 5, {}, "cluster"),
        ([4, 4, 4, 3, 2], {}, "cluster"),
        ([4] * 3, {"nodeSelector": {"rack": "r0"}}, "cluster"),
        ([4] * 2, ONE_RACK, None),
        ([4] * 3, ONE_RACK, "rack"),
    ],
)
def test_only_work_that_is_too_large_for_empty_nodes_is_told_so(cpus, fields, larger_than):
    stage = two_full_racks()
    for number, cpu in enumerate(cpus):
        stage.pod(f"p{number}", cpu, **fields, **(in_gang("g", len(cpus)) if cpus[1:] else {}))
    stage.run(1)
    wait = stage.wait("p0")
    assert (wait.details.get("larger_than"), wait.unschedulable) == (larger_than, True)
    assert (NEVER in wait.message) == bool(larger_than)


@pytest.mark.parametrize(("count", "cpu"), [(1, 5), (5, 4)])
def test_it_is_taken_back_when_a_large_node_comes_though_that_is_full(count, cpu):
    stage = two_full_racks()
    stage.pods("p", count, cpu, **(in_gang("g", count) if count > 1 else {}))
    stage.run(1)
    assert NEVER in stage.wait("p0").message
    stage.pod("resident", 8, on="large")
    stage.node("large", 8)
    stage.run(5)
    assert NEVER not in stage.wait("p0").message
