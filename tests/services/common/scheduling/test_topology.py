"""Required and preferred topology, from the annotations to the decisions."""

from collections import Counter

import orjson
import pytest

from support import objects
from support.stage import Stage, in_gang, in_task_group, of_type
from wakeline.events.facts.workers import WorkerGroup, WorkerSet
from wakeline.events.types.cluster import NodeRemoved, PodObserved
from wakeline.events.types.workers import WorkerSetObserved
from wakeline.services.common.kube.reading.pods import PodReader

REQUIRED, PREFERRED = "wakeline.dev/required-topology", "wakeline.dev/preferred-topology"
KUEUE, KAI = "kueue.x-k8s.io/", "kai.scheduler/"
IN_A_RACK = {REQUIRED: "rack"}


def racks(stage, **sizes):
    """Nodes of 4 CPUs, named for their rack. A rack's first letter is its block."""
    for rack, size in sizes.items():
        for number in range(size):
            stage.node(f"{rack}-{number}", 4, labels={"rack": rack, "block": rack[0]})
    return stage


def member(size, annotations=IN_A_RACK, gang="g", **labels):
    marks = in_gang(gang, size)
    return {"labels": marks["labels"] | labels, "annotations": marks["annotations"] | annotations}


def spread(stage, prefix="g"):
    return Counter(stage.node_of(name).partition("-")[0] for name in stage.placed(prefix))


def owned(stage, name, kind, **fields):
    manifest = objects.pod(name, 4, **fields)
    owner = {"apiVersion": "wakeline.dev/v1alpha1", "kind": kind, "name": "s", "uid": "s"}
    manifest["metadata"] |= {"uid": name, "ownerReferences": [owner | {"controller": True}]}
    stage.declare("s")
    stage.fold(PodObserved(PodReader("wakeline")(orjson.dumps(manifest))))


def worker_set(stage, replicas, hosts, least=None, **fields):
    group = WorkerGroup("w", replicas, replicas if least is None else least, hosts=hosts)
    stage.fold(WorkerSetObserved(WorkerSet("s", "default", "s", groups=(group,))))
    marks = {"labels": {"wakeline.dev/group": "w"}, "annotations": IN_A_RACK}
    for host in range(hosts):
        for replica in range(replicas):
            name = f"s-w-{replica}-h{host}-00000" if hosts > 1 else f"s-w-{replica}-00000"
            owned(stage, name, "WorkerSet", **marks, **fields)


def fill(stage, *nodes, **fields):
    for node in nodes or list(stage.state.cluster.nodes):
        stage.pod(f"on-{node}", 4, on=node, **fields)


@pytest.mark.parametrize(
    "name",
    [
        *(REQUIRED, f"{KUEUE}podset-required-topology", f"{KAI}topology-required-placement"),
        *(PREFERRED, f"{KUEUE}podset-preferred-topology", f"{KAI}topology-preferred-placement"),
    ],
)
def test_a_gang_takes_the_tightest_rack_that_fits(stage_of, name):
    stage = racks(stage_of(4, 4, 4), a=2, b=5, c=3, d=4)
    stage.pods("g", 3, 4, **member(3, {name: "rack"}))
    stage.run()
    assert spread(stage) == {"c": 3}


def test_it_waits_until_one_rack_has_room_though_the_cluster_has(stage_of):
    stage = racks(stage_of(4, 4, 4), a=2, b=3)
    fill(stage, "b-0")
    stage.pods("g", 3, 4, **member(3))
    stage.run()
    assert (stage.placed("g"), stage.wait("g0").code) == ([], "GangDoesNotFit")
    stage.remove("on-b-0")
    stage.run()
    assert spread(stage) == {"b": 3}


def test_its_reason_is_about_a_rack_that_is_large_enough(stage_of):
    stage = racks(stage_of(), a=2, b=4)
    fill(stage, "b-0", "b-1", "b-2")
    stage.pods("g", 3, 4, **member(3))
    stage.run()
    assert stage.wait("g0").nodes["OtherTopologyDomain"] == 2


def test_a_gang_that_is_larger_than_any_rack_is_told_so_and_starts_once_one_grows(stage_of):
    stage = racks(stage_of(), a=2, b=2)
    stage.pods("g", 3, 4, **member(3))
    assert not of_type(stage.run(60), "gang.reserved")
    assert stage.wait("g0").details["larger_than"] == "rack"
    racks(stage, b=3).run()
    assert spread(stage) == {"b": 3}


@pytest.mark.parametrize("size", [1, 2])
def test_a_node_without_the_label_is_in_no_domain(stage_of, size):
    stage = stage_of(8)
    stage.pods("g", size, **(member(2) if size > 1 else {"annotations": IN_A_RACK}))
    stage.run()
    assert stage.wait("g0").nodes == {"NoTopologyLabel": 1}
    assert "(no node has the label rack)" in stage.wait("g0").message
    racks(stage, a=1).run()
    assert spread(stage) == {"a": size}
    stage.pods("large", 1, 5, annotations=IN_A_RACK)
    stage.run()
    assert "no node has the label" not in stage.wait("large0").message


@pytest.mark.parametrize(
    ("size", "expected"),
    [
        (4, {"b1": 4}),
        # Block a is the tighter, but it would take three racks.
        (6, {"b1": 4, "b3": 2}),
        (9, {"b1": 4, "b2": 3, "b3": 2}),
        (11, {"b1": 4, "b2": 3, "a1": 2, "a2": 2}),
    ],
)
def test_a_preference_spans_as_few_as_it_can(stage_of, size, expected):
    stage = racks(stage_of(4), a1=2, a2=2, a3=2, b1=4, b2=3, b3=2)
    stage.pods("g", size, 4, **member(size, {PREFERRED: "rack, block"}))
    stage.run()
    assert spread(stage) == expected


def test_a_preference_keeps_nothing_waiting_and_evicts_no_more(stage_of):
    stage = racks(stage_of(4), a=3, b=1)
    fill(stage, "a-0", "a-1", "a-2")
    stage.pods("g", 3, 4, priority=9, **member(3, {PREFERRED: "rack"}))
    stage.run(60)
    [victim] = stage.victims()
    stage.remove(victim)
    stage.run()
    assert spread(stage) == {"a": 1, "b": 1, "n0": 1}


def test_unlike_members_span_few_racks_too(stage_of):
    stage = racks(stage_of(), a=1, b=2, c=1, d=3, e=1)
    stage.pods("g", 3, 4, **member(5, {PREFERRED: "rack"}))
    stage.pods("g-small", 2, 3, **member(5, {PREFERRED: "rack"}))
    stage.run()
    assert spread(stage) == {"d": 3, "b": 2}


def test_a_preference_works_within_a_requirement(stage_of):
    stage = racks(stage_of(), a1=2, a2=1, a3=1, b1=3, b2=2, c1=3)
    stage.pods("g", 4, 4, **member(4, {REQUIRED: "block", PREFERRED: "rack"}))
    stage.run()
    assert spread(stage) == {"b1": 3, "b2": 1}


@pytest.mark.parametrize("name", [REQUIRED, PREFERRED])
def test_a_replacement_returns_to_its_rack(stage_of, name):
    stage = racks(stage_of(), a=5, b=2)
    stage.pods("g", 2, 4, **member(2, {name: "rack"}))
    stage.run()
    stage.remove("g0")
    stage.pod("g2", 4, **member(2, {name: "rack"}))
    stage.run()
    assert spread(stage) == {"b": 2}


def test_a_replacement_waits_for_its_rack_until_the_rest_of_its_gang_leaves(stage_of):
    stage = racks(stage_of(), a=5, b=2)
    stage.pods("g", 2, 4, on="b-0", **member(1))
    fill(stage, "b-1")
    stage.pod("new", 4, **member(1))
    stage.run()
    assert stage.wait("new").nodes == {"OtherTopologyDomain": 5, "Insufficient:cpu": 2}
    stage.status("g0", terminating=True)
    stage.run()
    assert not stage.placed("new")
    stage.status("g1", terminating=True)
    stage.run()
    assert spread(stage, "new") == {"a": 1}


@pytest.mark.parametrize("node_returns", [True, False])
def test_a_replacement_waits_while_its_gangs_node_is_unknown(stage_of, node_returns):
    stage = racks(stage_of(), a=1, b=2)
    stage.pod("g0", 4, on="b-0", **member(1))
    stage.fold(NodeRemoved(stage.state.cluster.nodes["b-0"].fact.uid, "b-0"))
    stage.pod("new", 4, **member(1))
    stage.run()
    assert stage.wait("new").nodes == {"OtherTopologyDomain": 2}
    if node_returns:
        racks(stage, b=1)
    else:
        stage.remove("g0")
    stage.run()
    assert spread(stage, "new") == {"b" if node_returns else "a": 1}


def test_preemption_clears_one_rack(stage_of):
    stage = racks(stage_of(), a=2, b=3, c=3)
    fill(stage, "b-0", "b-1", "b-2", "c-0", "c-1")
    stage.pods("g", 3, 4, priority=9, **member(3))
    stage.run(60)
    assert stage.victims() == ["on-c-0", "on-c-1"]
    stage.remove(*stage.victims())
    stage.run()
    assert spread(stage) == {"c": 3}


def test_a_hold_gathers_one_rack_and_leaves_the_others_in_use(stage_of):
    stage = racks(stage_of(), a=2, b=3)
    fill(stage, "b-0", "b-1")
    stage.pods("g", 3, 4, **member(3))
    [hold] = of_type(stage.run(60), "gang.reserved")
    assert sorted(room.node for room in hold.rooms) == ["b-0", "b-1", "b-2"]
    stage.pods("later", 3, 4)
    stage.run()
    assert spread(stage, "later") == {"a": 2}
    stage.remove("on-b-0", "on-b-1")
    stage.run()
    assert spread(stage) == {"b": 3}


@pytest.mark.parametrize("least", [0, 1, 3])
def test_each_replica_of_a_worker_set_has_a_rack_of_its_own_choice(stage_of, least):
    stage = racks(stage_of(), a=1, b=2, c=4, d=1)
    worker_set(stage, 3, 2, least)
    stage.run()
    assert [spread(stage, f"s-w-{n}") for n in range(3)] == [{"b": 2}, {"c": 2}, {"c": 2}]


def test_replicas_of_one_host_share_a_rack(stage_of):
    stage = racks(stage_of(), a=2, b=3, c=2)
    worker_set(stage, 3, 1, 2)
    stage.run()
    assert spread(stage, "s") == {"b": 3}


def test_no_replica_of_the_minimum_starts_unless_each_has_a_rack(stage_of):
    stage = racks(stage_of(), a=3, b=1, c=1)
    worker_set(stage, 2, 2)
    stage.run()
    assert not stage.placed()
    racks(stage, c=2).run()
    assert spread(stage, "s") == {"a": 2, "c": 2}


def test_a_replica_that_is_larger_than_any_rack_is_told_so(stage_of):
    stage = racks(stage_of(), a=2, b=2, c=2)
    worker_set(stage, 2, 3)
    stage.run()
    assert stage.wait("s-w-0-h0-00000").details["larger_than"] == "rack"


@pytest.mark.parametrize("priority", [0, 9])
def test_holds_and_preemption_clear_a_rack_for_each_of_many_replicas(priority):
    stage = racks(Stage(), a=1, **{f"r{number}": 2 for number in range(40)})
    fill(stage)
    worker_set(stage, 40, 2, priority=priority)
    [plan] = of_type(stage.run(60), "eviction.ordered" if priority else "gang.reserved")
    nodes = {room.node for room in plan.rooms}
    assert nodes == stage.state.cluster.nodes.keys() - {"a-0"}
    stage.remove(*(f"on-{node}" for node in nodes))
    stage.run()
    assert [list(spread(stage, f"s-w-{n}-").values()) for n in range(40)] == [[2]] * 40


def test_replicas_leave_a_head_the_only_node_that_suits_it(stage_of):
    # Too many kinds of member for the search that backtracks.
    stage = racks(stage_of(), a=2, **{f"r{number}": 2 for number in range(17)})
    for number in range(17):
        said = {f"{KUEUE}podset-required-topology": "rack"}
        stage.pods(f"g{number}-", 2, 4, **member(35, said, **{f"{KUEUE}podset": str(number)}))
    stage.pod("head", 4, nodeSelector={"rack": "a"}, **member(35, {}))
    stage.run()
    assert len(stage.placed()) == 35


def test_a_member_without_the_annotation_goes_anywhere(stage_of):
    stage = racks(stage_of(), a=2, b=3)
    stage.pods("g", 2, 4, **member(3))
    stage.pod("launcher", 4, nodeSelector={"rack": "a"}, **member(3, {}))
    stage.run()
    assert (spread(stage), spread(stage, "launcher")) == ({"b": 2}, {"a": 1})


@pytest.mark.parametrize(
    ("joined", "expected"), [({}, {"a": 2, "b": 2}), ({f"{KUEUE}podset-group-name": "x"}, {"c": 4})]
)
def test_kueues_pod_sets_choose_separately_unless_they_are_joined(stage_of, joined, expected):
    stage = racks(stage_of(), a=2, b=2, c=4)
    said = {f"{KUEUE}podset-required-topology": "rack"} | joined
    for name in ("leaders", "workers"):
        stage.pods(f"g-{name}", 2, 4, **member(4, said, **{f"{KUEUE}podset": name}))
    stage.run()
    assert spread(stage) == expected


def test_pods_that_kueue_has_pinned_go_where_it_chose(stage_of):
    stage = racks(stage_of(), a=1, b=1)
    said = {f"{KUEUE}workload": "w", f"{KUEUE}podset-slice-required-topology": "rack"}
    for rack in "ab":
        stage.pod(f"g{rack}", nodeSelector={"rack": rack}, **member(2, said))
    stage.run()
    assert spread(stage) == {"a": 1, "b": 1}


def test_an_owners_pods_that_are_no_gang_follow_the_first_to_the_roomiest_rack(stage_of):
    stage = racks(stage_of(), a=1, b=3, c=2)
    for number in range(4):
        owned(stage, f"j{number}", "Job", annotations=IN_A_RACK)
    stage.run()
    assert spread(stage, "j") == {"b": 3}


def test_room_for_members_to_come_is_reserved_in_the_same_rack(stage_of):
    stage = racks(stage_of(), a=2, b=3)
    marks = in_task_group("app", "driver", {"driver": (1, 4), "executors": (2, 4)})
    stage.pod("g", 4, labels=marks["labels"], annotations=marks["annotations"] | IN_A_RACK)
    [placed] = of_type(stage.run(), "gang.placed")
    assert {each.node[0] for each in (*placed.members, *placed.reserved)} == {"b"}


@pytest.mark.parametrize(
    ("said", "code"),
    [
        ({REQUIRED: ""}, "InvalidAnnotation"),
        ({REQUIRED: "rack,block"}, "InvalidAnnotation"),
        ({REQUIRED: "<name>"}, "InvalidAnnotation"),
        ({PREFERRED: "rack,,block"}, "InvalidAnnotation"),
        ({PREFERRED: "r," * 100_000}, "InvalidAnnotation"),
        ({REQUIRED: "rack", f"{KAI}topology-required-placement": "block"}, "InvalidAnnotation"),
        ({f"{KUEUE}podset-slice-required-topology": "rack"}, "UnsupportedConstraint"),
        ({f"{KAI}segment-topology-required-placement": "rack"}, "UnsupportedConstraint"),
        ({"volcano.sh/network-topology-mode": "hard"}, "UnsupportedConstraint"),
        ({"volcano.sh/network-topology-highest-tier": "1"}, "UnsupportedConstraint"),
    ],
)
def test_an_annotation_that_cannot_be_honoured_makes_only_its_pod_wait(said, code):
    stage = racks(Stage(), a=1)
    stage.pod("bad", annotations=said)
    soft = {"mode": "Soft", "highest-tier": "1"}
    stage.pod("soft", annotations={f"volcano.sh/network-topology-{k}": v for k, v in soft.items()})
    stage.run()
    assert (stage.placed(), stage.wait("bad").code) == (["soft"], code)
    assert all(name in stage.wait("bad").message for name in said)
    stage.pod("bad", annotations=IN_A_RACK)
    stage.run()
    assert stage.placed() == ["bad", "soft"]
