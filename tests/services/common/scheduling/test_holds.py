"""A hold is on the room that will come free first, and only while that can happen."""

import pytest

from support.stage import in_gang, of_type
from support.teams import GPU, asks, gpu_nodes
from wakeline.events.facts.pods import Owner

REPLICA = {"owner": Owner("ReplicaSet", "web", "web")}


def racks(stage, count, size):
    for number in range(count * size):
        stage.node(f"n{number:02}", 96, resources={GPU: 8}, labels={"rack": f"r{number // size}"})
    return stage


def in_one_rack(name, size):
    fields = asks(8, marks=in_gang(name, size))
    term = {"topologyKey": "rack", "labelSelector": {"matchLabels": fields["labels"]}}
    rule = {"podAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
    return fields | {"affinity": rule}


def held(stage):
    return sorted(room.node for each in stage.state.gangs.by_id.values() for room in each.rooms)


def test_a_hold_ends_once_a_pod_that_never_does_stands_in_it(stage_of):
    stage = gpu_nodes(stage_of(), 3)
    stage.pod("job", on="n0", **asks(1))
    stage.pods("big", 3, **asks(8, marks=in_gang("g", 3)))
    stage.run(11)
    stage.pod("later", **asks(8))
    stage.run(1)
    assert not stage.placed("later")
    stage.pod("web", priority=5, fact=REPLICA, **asks(1))
    stage.run(1)
    assert (held(stage), stage.placed("later")) == ([], ["later"])


def test_a_hold_moves_to_nodes_that_come_free(stage_of):
    stage = gpu_nodes(stage_of(), 6)
    for number in range(6):
        stage.pod(f"on-n{number}", on=f"n{number}", **asks(8))
    stage.pods("big", 3, **asks(8, marks=in_gang("g", 3)))
    stage.run(11)
    stage.pods("later", 3, **asks(8))
    for node in sorted(stage.state.cluster.nodes.keys() - set(held(stage))):
        stage.remove(f"on-{node}")
        stage.run(1)
    assert (len(stage.placed("big")), stage.placed("later")) == (3, [])


def test_a_hold_moves_to_a_free_node_after_another_was_taken_from_it(stage_of):
    """It was last tried while a node was free, so one free node is no more than it had then."""
    stage = gpu_nodes(stage_of(), 4)
    for number in (1, 2, 3):
        stage.pod(f"on-n{number}", on=f"n{number}", **asks(8))
    stage.pods("big", 3, **asks(8, marks=in_gang("g", 3)))
    stage.run(11)
    [other] = stage.state.cluster.nodes.keys() - set(held(stage))
    stage.pod("foreign", on="n0", **asks(8))
    stage.pod("later", **asks(8))
    stage.run(1)
    stage.remove(f"on-{other}")
    stage.run(1)
    assert other in held(stage)
    assert stage.placed("later") == []


@pytest.mark.parametrize("soon", [0, 11])
def test_a_gang_holds_the_rack_that_is_due_first(stage_of, soon):
    stage = racks(stage_of(), 12, 2)
    for number in range(24):
        run_time = "5m" if number // 2 == soon else "100h"
        selector = {"nodeSelector": {"rack": f"r{number // 2}"}}
        stage.pod(f"old{number}", **asks(8, run_time=run_time), **selector)
    stage.run(1)
    stage.pods("big", 2, **in_one_rack("g", 2))
    stage.run(11)
    assert held(stage) == [f"n{2 * soon:02}", f"n{2 * soon + 1:02}"]


def test_an_elastic_gang_starts_in_a_rack_that_has_room_for_all_of_it(stage_of):
    stage = racks(stage_of(), 2, 4)
    for node in ("n00", "n01"):
        stage.pod(f"on-{node}", on=node, **asks(8))
    stage.pods("big", 4, **in_one_rack("g", 2))
    stage.run()
    assert len(stage.placed("big")) == 4


@pytest.mark.parametrize("edited", ["100h", None])
def test_a_backfilled_pod_gains_no_time_by_an_edit(stage_of, edited):
    stage = gpu_nodes(stage_of(), 2)
    stage.pod("running", **asks(1, run_time="1h"))
    stage.run()
    stage.pods("big", 2, **asks(8, marks=in_gang("g", 2)))
    stage.run(11)
    stage.pod("filler", **asks(8, run_time="10m"))
    [placed] = of_type(stage.run(1), "pod.placed")
    assert "was backfilled" in placed.describe()
    stage.pod("filler", on=placed.node, **asks(8, run_time=edited))
    stage.remove("running")
    stage.run(590)
    assert stage.victims() == []
    stage.run(20)
    assert stage.victims() == ["filler"]


def test_a_preempting_gang_finds_the_cheapest_of_many_racks(stage_of):
    stage = racks(stage_of(), 12, 2)
    for rack in range(11):
        for number in (2 * rack, 2 * rack + 1):
            stage.pod(f"old{number}", on=f"n{number:02}", **asks(4, marks=in_gang(f"g{rack}", 2)))
    for node in ("n22", "n23"):
        stage.pod(f"small-{node}", on=node, **asks(1))
    stage.pods("big", 2, priority=5, **in_one_rack("g", 2))
    stage.run()
    assert stage.victims() == ["small-n22", "small-n23"]


def test_of_members_made_in_one_second_the_last_goes_first(stage_of):
    stage = gpu_nodes(stage_of(), 3)
    for name in ("master", "worker0", "worker1"):
        stage.pod(name, **asks(8, marks=in_gang("g", 2)))
    stage.run()
    stage.pod("urgent", priority=5, **asks(8))
    stage.run()
    assert stage.victims() == ["worker1"]


@pytest.mark.parametrize(("waited_s", "first"), [(7200, "again"), (0, "holder")])
def test_an_evicted_pod_keeps_the_time_that_it_waited_and_not_the_time_that_it_ran(
    stage_of, waited_s, first
):
    stage, job = gpu_nodes(stage_of(), 1), {"application": "job"}
    stage.pod("before", on="n0", **asks(8))
    stage.pod("victim", fact=job, **asks(8))
    stage.run(waited_s)
    stage.remove("before")
    stage.run(86_400)
    stage.pod("holder", **asks(8))
    stage.run(3600)
    stage.pod("urgent", priority=10, **asks(8))
    stage.run(1)
    assert stage.victims() == ["victim"]
    stage.remove("victim")
    stage.pod("again", fact=job, **asks(8))
    stage.pod("sibling", fact=job, **asks(8))
    stage.run(60)
    order = []
    for _ in range(3):
        stage.remove(*stage.placed())
        stage.run(60)
        order += stage.placed()
    assert (order[0], order[2]) == (first, "sibling")
