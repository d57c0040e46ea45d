"""What waits in vain costs little work, and does not upset the order of what can start."""

import pytest

from support.objects import container
from support.stage import Stage, in_gang
from support.teams import asks, gpu_nodes
from wakeline.events.facts.pods import Owner
from wakeline.services.common.scheduling import placement, planner
from wakeline.services.common.scheduling.constraints import registry
from wakeline.services.common.scheduling.constraints.interface import Constraint, NodeSets, Reason
from wakeline.services.common.scheduling.nodes import pod_index
from wakeline.services.common.scheduling.pending.bounds import Bounds
from wakeline.services.common.scheduling.preemption import victim_search
from wakeline.services.common.scheduling.work import WORK_PER_STEP

HOST = "kubernetes.io/hostname"


def counted(monkeypatch, module, name):
    calls, real = [], getattr(module, name)
    monkeypatch.setattr(module, name, lambda *args: calls.append(args) or real(*args))
    return calls


def avoiding(app):
    term = {"topologyKey": HOST, "labelSelector": {"matchLabels": {"app": app}}}
    return {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}


def full(nodes):
    stage = Stage(reviews=False)
    for number in range(nodes):
        stage.node(f"n{number}", 2, labels={HOST: f"n{number}"})
        stage.pod(f"old{number}", 2, on=f"n{number}")
    return stage


def test_pods_of_many_sizes_that_one_rule_refuses_are_ruled_out_together(monkeypatch):
    stage, never = full(1), {"preemptionPolicy": "Never"}
    stage.pod(
        "avoided", 0, on="n0", labels={"app": "x"}, fact={"owner": Owner("DaemonSet", "d", "d")}
    )
    for number in range(600):
        stage.pod(
            f"blocked{number}", f"{1000 + number}m", priority=9, affinity=avoiding("x"), **never
        )
    stage.pod("low", 2)
    stage.pod("high", 2, priority=5, **never)
    stage.run(60)
    bounds = counted(monkeypatch, Bounds, "_for_placement")
    stage.remove("old0")
    stage.run()
    assert (stage.placed(), len(bounds) < 10) == (["avoided", "high"], True)
    stage.remove("high", "low", "avoided")
    stage.run()
    assert stage.placed() == ["blocked0"]


def test_room_on_one_node_wakes_no_pod_that_is_pinned_to_another(monkeypatch):
    stage = full(50)
    for number in range(50):
        stage.pod(f"pinned{number}", 2, nodeSelector={HOST: f"n{number}"})
    stage.run(60)
    bounds = counted(monkeypatch, Bounds, "_for_placement")
    stage.remove("old37")
    stage.run()
    assert (stage.placed("pinned"), len(bounds)) == (["pinned37"], 1)


@pytest.mark.parametrize("rule", ["anti-affinity", "port"])
def test_one_free_node_wakes_no_gang_that_needs_one_for_each_member(monkeypatch, rule):
    stage = full(3)
    for number in range(50):
        marks = in_gang(f"g{number}", 2)
        marks["labels"]["app"] = f"g{number}"
        if rule == "port":
            marks["containers"] = [container(1, ports=[{"containerPort": 80, "hostPort": 80}])]
        else:
            marks["affinity"] = avoiding(f"g{number}")
        stage.pods(f"g{number}-", 2, **marks)
    stage.run(5)
    attempts = counted(monkeypatch, planner, "attempt")
    stage.remove("old0")
    stage.run()
    assert len(attempts) < 5
    stage.remove("old1")
    stage.run()
    assert stage.placed("g0-") == ["g0-0", "g0-1"]


def test_a_backlog_of_gangs_costs_one_attempt_each_and_its_first_come_to_hold(monkeypatch):
    stage = full(20)
    for number in range(40):
        stage.pods(f"g{number}-", 2, 2, **in_gang(f"g{number}", 2))
    attempts = counted(monkeypatch, planner, "attempt")
    stage.run(5)
    assert len(attempts) == 40
    stage.run(60)
    holders = [each.gang.name for each in stage.state.gangs.by_id.values() if each.rooms]
    assert holders and sorted(holders) == [f"g{number}" for number in range(len(holders))]
    assert len(attempts) <= 40 + 3 * len(holders)


def test_members_that_keep_apart_are_not_rearranged_on_too_few_nodes(monkeypatch):
    stage = full(3)
    stage.node("large", 8, labels={HOST: "large"})
    marks = in_gang("g", 3)
    marks["labels"]["app"] = "g"
    stage.pods("member", 3, affinity=avoiding("g"), **marks)
    searches = counted(monkeypatch, placement, "arrange")
    stage.run()
    assert (stage.placed("member"), searches) == ([], [])
    stage.remove("old0", "old1")
    stage.run()
    assert len(stage.placed("member")) == 3


def test_a_holder_is_not_tried_again_for_free_room_that_it_holds(monkeypatch):
    stage = full(3)
    marks = in_gang("g", 3)
    marks["labels"]["app"] = "g"
    stage.pods("member", 3, affinity=avoiding("g"), **marks)
    stage.remove("old0")
    stage.run(60)
    assert [len(each.rooms) for each in stage.state.gangs.by_id.values()] == [3]
    attempts = counted(monkeypatch, planner, "attempt")
    stage.pod("another", 0, on="n2")
    stage.run()
    assert attempts == []


def test_the_first_pod_with_anti_affinity_reads_the_residents_in_steps(monkeypatch):
    for name, value in (("_PODS_PER_WORK", 0.001), ("_PODS_AT_ONCE", 1), ("_FEW_RESIDENTS", 0)):
        monkeypatch.setattr(pod_index, name, value)
    stage = full(6)
    for number in range(5):
        stage.pod(f"rival{number}", 0, on=f"n{number}", labels={"app": "x"})
    stage.pod("new", 0, affinity=avoiding("x"))
    for _ in range(6):
        assert stage.planner.decide(stage.now_ms) == []
    stage.run()
    assert stage.node_of("new") == "n5"


def test_unlike_members_share_the_search_for_victims(monkeypatch):
    stage = full(100)
    for number in range(64):
        stage.pod(f"member{number}", f"{1500 + number}m", priority=5, **in_gang("g", 64))
    trials = counted(monkeypatch, victim_search, "spare_needless")
    stage.run()
    assert len(stage.victims()) == 64
    assert len(trials) < 64 * 10


@pytest.mark.parametrize("labels", [("zone", "rack"), ("rack", "zone")])
def test_of_two_confinements_the_narrower_chooses(monkeypatch, labels):
    def confining(label):
        class Confining(Constraint):
            reasons = {label: Reason(f"node(s) were in another {label}")}

            def node_sets(self, pods):
                return [NodeSets(label, label)]

        return Confining

    monkeypatch.setattr(registry, "CONSTRAINTS", (*registry.CONSTRAINTS, *map(confining, labels)))
    stage = Stage()
    for name, rack in zip("abcd", "1233", strict=True):
        stage.node(name, 1, labels={"zone": "z", "rack": rack})
    stage.pods("member", 2, **in_gang("g", 2))
    stage.run()
    assert {stage.node_of(name) for name in stage.placed()} == {"c", "d"}


def test_a_late_pod_is_evicted_for_a_holder_however_many_reasons_are_to_be_restated():
    stage = gpu_nodes(Stage(reviews=False), 2)
    stage.pod("running", **asks(1, run_time="1h"))
    stage.run()
    stage.pods("big", 2, **asks(8, marks=in_gang("big", 2)))
    stage.run(10)
    stage.pod("liar", **asks(1, run_time="10m"))
    stage.run()
    stage.remove("running")
    for number in range(800):
        stage.pod(f"huge{number}", 1000 + number)
    stage.run(599)
    stage.node("of-a-new-size", 1)
    stage.run(3)
    assert stage.victims() == ["liar"]


def test_attempts_that_each_pause_do_not_keep_one_cycle_going(monkeypatch):
    def slow(cycle, workload, real=planner.attempt):
        if cycle.core.work.ends_step(WORK_PER_STEP):
            yield
        return (yield from real(cycle, workload))

    monkeypatch.setattr(planner, "attempt", slow)
    stage = Stage(reviews=False)
    stage.node("n", 8)
    for number in range(10):
        stage.pod(f"p{number}", f"{100 + number}m")
    assert [len(stage.planner.decide(stage.now_ms)) for _ in range(2)] == [0, 1]
