"""Pods with resource claims, among gangs, reservations, quotas and preemptors."""

import functools
import random
from contextlib import closing

import pytest
from msgspec.structs import replace

from support.device_objects import (
    DRIVER,
    GPUS,
    MINE,
    DeviceStage,
    cel,
    claim,
    device,
    device_class,
    gpus,
    request,
    resource_slice,
    taint_rule,
    wanting,
)
from support.queues import queue
from support.scene import fact_of
from support.stage import in_gang, of_type
from support.teams import asks, write
from wakeline.events.facts.devices import Allocation, GivenDevice
from wakeline.events.position import format_position
from wakeline.events.types.cluster import NodeObserved, NodeRemoved
from wakeline.events.types.devices import DeviceObjectRemoved
from wakeline.events.types.placements import PlacementRevoked
from wakeline.services.common.query.outlook import outlook_of
from wakeline.services.common.query.queue_overview import queue_overview
from wakeline.services.common.query.views import view_state
from wakeline.services.common.scheduling.forward.run import ForwardRun
from wakeline.services.common.scheduling.forward.tasks import Task
from wakeline.services.common.scheduling.nodes.placer import Placer
from wakeline.services.common.scheduling.work import finish


@pytest.fixture(params=["steady", "restarting"])
def stage_of(request):
    return functools.partial(DeviceStage, restarts=request.param == "restarting")


def on(node, *names):
    return Allocation(tuple(GivenDevice("gpu", DRIVER, node, name) for name in names), node)


def test_devices_are_packed_and_each_is_given_once(stage_of):
    stage = stage_of(4, 2)
    for name in "abcdefg":
        stage.asks(name)
    stage.run()
    assert [stage.node_of(name) for name in "abcdefg"] == ["n1"] * 2 + ["n0"] * 4 + [""]
    assert stage.wait("g").nodes == {"DeviceInUse": 2}
    freed = stage.given("a")
    stage.remove("a")
    stage.run()
    assert not stage.node_of("g")
    stage.free("a")
    stage.run()
    assert stage.given("g") == freed


def test_a_backlog_with_like_claims_is_tried_as_one():
    stage = DeviceStage(1, reviews=False)
    for number in range(200):
        stage.asks(f"p{number:03}")
    stage.run()
    spent = stage.planner.work_spent
    stage.end("p000")
    stage.run()
    assert stage.placed() == ["p001"]
    assert stage.planner.work_spent - spent < 50


def test_a_grant_holds_its_device_until_the_placement_is_revoked(stage_of):
    stage = stage_of(1)
    stage.asks("first")
    stage.asks("second")
    assert len(of_type(stage.run(bind=False), "info.devices_granted")) == 1
    placement = format_position(stage.state.cluster.pods["first"].placed_at)
    stage.fold(PlacementRevoked("first", "default", "first", "n0", placement, "a test", True))
    stage.run()
    assert (stage.placed(), stage.given("second")) == (["second"], ["n0/gpu0"])


@pytest.mark.parametrize("field", ["allocation", "announced"])
def test_a_device_that_another_writer_has_or_may_yet_write_is_taken(stage_of, field):
    stage = stage_of(2)
    stage.add(claim("theirs"))
    stage.change("theirs", **{field: on("n0", "gpu0")})
    stage.asks("ours")
    stage.run()
    assert stage.given("ours") == ["n0/gpu1"]


def test_a_pod_follows_an_allocation_that_it_has_already(stage_of):
    stage = stage_of(0, 1)
    stage.asks("blocked")
    stage.asks("follower")
    stage.change("follower", allocation=on("n1", "gpu0"))
    stage.run()
    assert stage.placed() == ["follower"]


def test_a_shared_claim_is_allocated_and_charged_once(stage_of):
    stage = stage_of(1, 1)
    stage.add(claim("shared"))
    for name in "abc":
        stage.uses(name, "shared")
    stage.run()

    def charges():
        return [pod.fact.spec.charged.get(GPUS, 0) for pod in stage.state.cluster.pods.values()]

    assert ({stage.node_of(name) for name in "abc"}, charges()) == ({"n0"}, [1, 0, 0])
    stage.remove("a")
    assert charges() == [1, 0]


def test_a_pool_for_some_nodes_is_given_with_their_selector(stage_of):
    stage = stage_of(0)
    stage.node("far", 4, labels={"rack": "a"})
    terms = [{"matchExpressions": [{"key": "rack", "operator": "In", "values": ["a"]}]}]
    stage.add(resource_slice("rack", gpus(1), nodeSelector={"nodeSelectorTerms": terms}))
    stage.asks("p")
    stage.asks("q")
    stage.run()
    allocation = stage.claim("p").allocation
    assert (stage.placed(), stage.node_of("p"), allocation.node) == (["p"], "far", "")
    assert allocation.nodes[0].labels[0].values == ("a",)


def test_a_node_with_the_first_alternative_is_preferred(stage_of):
    stage = stage_of(0, 0)
    stage.add(resource_slice("n0", gpus(1, big=False)), resource_slice("n1", gpus(4, big=True)))
    ways = [wanting(f"{MINE}.big", name="big"), wanting(name="any")]
    stage.asks("p", {"name": "gpu", "firstAvailable": ways})
    stage.run()
    assert stage.node_of("p") == "n1"


@pytest.mark.parametrize(
    ("requests", "code", "words"),
    [
        ([request(tolerations=[{"operator": "Exists"}])], "UnsupportedConstraint", "tolerations"),
        ([request(capacity={"requests": {"memory": "1Gi"}})], "UnsupportedConstraint", "capacity"),
        ([request(of="tpu")], "DeviceClassMissing", "tpu"),
        ([request(f"{MINE}.typo")], "DeviceSelectorFailed", "typo"),
        ([request("(")], "DeviceSelectorFailed", "`(`"),
    ],
)
def test_a_claim_that_cannot_be_met_holds_up_only_its_pod(requests, code, words):
    stage = DeviceStage(2)
    stage.asks("bad", *requests)
    stage.asks("good")
    stage.run(60)
    assert (stage.placed(), stage.wait("bad").code) == (["good"], code)
    assert words in stage.wait("bad").message


def test_a_selector_may_fail_on_nodes_that_the_pod_rules_out():
    stage = DeviceStage(1, 0)
    stage.add(resource_slice("n1", gpus(1, big=True)))
    stage.asks("p", request(f"{MINE}.big"), nodeSelector={"kubernetes.io/hostname": "n1"})
    stage.run()
    assert stage.node_of("p") == "n1"


@pytest.mark.parametrize(
    "offer",
    [
        resource_slice("n0", [device("d") | {"taints": [{"key": "k", "effect": "NoSchedule"}]}]),
        resource_slice("n0", [device("d") | {"consumesCounters": [{"counterSet": "s"}]}]),
        resource_slice("n0", [device("d") | {"allowMultipleAllocations": True}]),
        resource_slice("n0", [device("d") | {"bindingConditions": ["Attached"]}]),
        resource_slice("n0", [device("d")], perDeviceNodeSelection=True),
        resource_slice("n0", [device("d")], parts=2),
        resource_slice("n0", [device("d"), device("d")]),
    ],
)
def test_a_device_that_cannot_be_judged_is_not_given_out(offer):
    stage = DeviceStage(0)
    stage.add(offer)
    stage.asks("p")
    stage.run()
    assert stage.wait("p").nodes == {"DeviceUnusable": 1}
    stage.add(resource_slice("n0", gpus(1), generation=2))
    stage.run()
    assert stage.given("p") == ["n0/gpu0"]


@pytest.mark.parametrize(
    ("rule", "left"),
    [
        (taint_rule({}), []),
        (taint_rule({"pool": "n0"}, "NoExecute"), ["n1/gpu0", "n1/gpu1"]),
        (taint_rule({"driver": DRIVER, "device": "gpu0"}), ["n0/gpu1", "n1/gpu1"]),
        (taint_rule({"deviceClassName": "gpu", "pool": "n1"}), ["n0/gpu0", "n0/gpu1"]),
        (taint_rule({"selectors": cel(f"{MINE}.typo")}), []),
        (taint_rule({"selectors": cel("false")}), None),
        (taint_rule({"driver": "other.example.com"}), None),
        (taint_rule({}, "None"), None),
        (taint_rule(None), None),
    ],
)
def test_a_device_that_a_rule_taints_is_not_given_out_until_the_rule_goes(rule, left):
    stage = DeviceStage(2, 2)
    stage.add(rule)
    for name in "abcd":
        stage.asks(name)
    stage.run()
    if left is not None:
        assert sorted(each for name in "abcd" for each in stage.given(name)) == left
        assert "devicetaintrule broken taints it" in stage.wait("d").message or left
        stage.fold(DeviceObjectRemoved(fact_of(rule).thing()))
        stage.run()
    assert stage.placed() == list("abcd")


@pytest.mark.parametrize("name", ["example.com/gpu", "deviceclass.resource.kubernetes.io/new"])
def test_a_pod_that_asks_for_a_class_as_an_extended_resource_is_told_so(stage_of, name):
    stage = stage_of(2)
    stage.pod("p", containers=[{"name": "main", "resources": {"requests": {name: 1}}}])
    stage.run()
    assert stage.wait("p").code == "NoNodeFits"
    stage.add(device_class("new", extendedResourceName="example.com/gpu"))
    stage.run(10)
    wait = stage.wait("p")
    assert (wait.code, wait.unschedulable) == ("UnsupportedConstraint", True)
    assert "extended resource of deviceclass new" in wait.message
    node = stage.state.cluster.nodes["n0"].fact
    stage.fold(NodeObserved(replace(node, allocatable=node.allocatable | {name: 1})))
    stage.run()
    assert stage.placed() == ["p"]


def test_the_reason_names_a_selector_that_matches_nothing():
    stage = DeviceStage(2)
    stage.asks("p", request("device.driver == 'typo'"))
    stage.run()
    assert "`device.driver == 'typo'` matches none" in stage.wait("p").message


def test_all_counts_for_what_a_node_has_of_its_driver(stage_of):
    stage = stage_of(4, 2)
    stage.add(resource_slice("n0", gpus(9), driver="nic.example.com"))
    write(stage, queue("a", max={GPUS: 6}))
    for name in "ab":
        stage.asks(name, request(allocationMode="All"), **asks(0, "a"))
    stage.run()
    assert [len(stage.given(name)) for name in "ab"] == [2, 4]
    stage.asks("c", request(allocationMode="All"), **asks(0, "a"))
    assert stage.state.cluster.pods["c"].fact.spec.charged[GPUS] == 4
    stage.add(resource_slice("n1", gpus(7), generation=2))
    stage.run()
    assert stage.wait("c").code == "QuotaTooSmall"


@pytest.mark.parametrize("priority", [0, 9])
def test_a_gang_pays_once_for_the_claim_that_it_shares(stage_of, priority):
    stage = stage_of(4)
    write(stage, queue("a", max={GPUS: 4}))
    stage.asks("old", request(count=4), **asks(0, "a"))
    stage.run()
    stage.add(claim("shared", request(count=4)))
    marks = in_gang("g", 3)
    marks["labels"]["wakeline.dev/queue"] = "a"
    for name in "abc":
        stage.uses(name, "shared", priority=priority, **marks)
    stage.run(31)
    assert (stage.wait("a").code != "QuotaTooSmall", len(stage.victims())) == (True, priority // 9)
    stage.end("old")
    stage.run()
    assert stage.placed() == list("abc")


@pytest.mark.parametrize("seed", range(3))
def test_answers_that_outlive_changes_to_offers_and_nodes_equal_new_ones(seed):
    chance, stage = random.Random(seed), DeviceStage(*[3] * 8, reviews=False)
    aligned = [{"matchAttribute": f"{DRIVER}/numa"}]
    stage.asks("plain", request(count=3))
    stage.asks("aligned", request(count=2), constraints=aligned)
    stage.asks("all", request(allocationMode="All"))
    stage.add(claim("other"))
    pods, lasting = [pod.fact for pod in stage.state.cluster.pods.values()], Placer(stage.state)
    rack = [{"matchExpressions": [{"key": "rack", "operator": "In", "values": ["a"]}]}]
    for step in range(2, 60):
        name, draw = f"n{chance.randrange(10)}", chance.randrange(6)
        devices = [device(f"gpu{n}", numa=chance.randrange(3)) for n in range(chance.randrange(5))]
        if draw == 0:
            stage.node(name, 4, labels={"rack": chance.choice("ab")})
        elif draw == 1:
            stage.fold(NodeRemoved(name, name))
        elif draw == 2:
            stage.add(taint_rule({"pool": chance.choice([name, "rack"])}))
        elif draw == 3:
            stage.change("other", allocation=on(chance.choice([name, "rack"]), "gpu0"))
        else:
            reach = {"nodeSelector": {"nodeSelectorTerms": rack}} if draw == 4 else {}
            pool, parts = "rack" if reach else name, chance.choice([1, 1, 1, 2])
            stage.add(resource_slice(pool, devices, generation=step, parts=parts, **reach))
        lasting.refresh({})
        for pod in (pod for pod in pods if chance.random() < 0.6):
            kept, new = (
                {code: nodes.tolist() for code, nodes in placer.refusals(pod).items()}
                for placer in (lasting, Placer(stage.state))
            )
            assert kept == new


def test_a_pod_waits_for_each_thing_that_it_names(stage_of):
    stage = stage_of(1)
    steps = [
        (lambda: stage.templated("p", ""), "has not made its claim"),
        (lambda: stage.templated("p", "made"), "made does not exist"),
        (lambda: stage.add(claim("made", request(of="late"))), "belongs to another pod"),
        (lambda: stage.change("made", owner_uid="p", terminating=True), "being deleted"),
        (lambda: stage.change("made", terminating=False), "deviceclass late"),
    ]
    for step, words in steps:
        step()
        stage.run(6)
        assert words in stage.wait("p").message
    stage.add(device_class("late"))
    stage.run()
    assert stage.placed() == ["p"]


def test_a_gang_gets_all_its_devices_or_none(stage_of):
    stage = stage_of(2, 1)
    for name in "ab":
        stage.asks(name, request(count=2), **in_gang("g", 2))
    stage.run()
    assert (stage.placed(), stage.state.devices.holders) == ([], {})
    stage.add(resource_slice("n1", gpus(2), generation=2))
    stage.run()
    assert sorted(stage.given("a") + stage.given("b")) == [
        "n0/gpu0",
        "n0/gpu1",
        "n1/gpu0",
        "n1/gpu1",
    ]


@pytest.mark.parametrize("members", [1, 2])
def test_large_work_gathers_devices_as_they_come_free(stage_of, members):
    stage = stage_of(4)
    for number in range(4):
        stage.asks(f"old{number}")
    stage.run(1)
    marks = in_gang("g", 2) if members > 1 else {}
    for number in range(members):
        stage.asks(f"large{number}", request(count=4 // members), **marks)
    stage.run(11)
    for number in range(4):
        stage.asks(f"new{number}")
        stage.end(f"old{number}")
        stage.run(1)
    assert stage.placed() == [f"large{number}" for number in range(members)]


def lasting(run_time):
    return {"annotations": {"wakeline.dev/run-time": run_time}}


@pytest.mark.parametrize("members", [1, 2])
def test_short_work_uses_held_devices_and_goes_if_it_overstays(stage_of, members):
    stage = stage_of(4)
    stage.asks("old", request(count=2), **lasting("1h"))
    stage.run(1)
    marks = in_gang("g", 2) if members > 1 else {}
    for number in range(members):
        stage.asks(f"large{number}", request(count=4 // members), **marks)
    stage.run(11)
    stage.asks("long", **lasting("2h"))
    stage.asks("unknown")
    stage.asks("short", **lasting("30m"))
    stage.run(1)
    assert (stage.placed(), list(stage.state.run_times.backfilled)) == (["old", "short"], ["short"])
    stage.run(3590)
    assert stage.victims() == []
    stage.end("old")
    stage.run(1)
    assert stage.victims() == ["short"]
    stage.end("short")
    stage.run()
    assert stage.placed() == [f"large{number}" for number in range(members)]


def test_held_devices_are_due_when_enough_that_match_come_free(stage_of):
    stage = stage_of(0)
    big = request(f"{MINE}.big")
    stage.add(resource_slice("n0", [*gpus(3, big=True), device("small", big=False)]))
    stage.asks("on-small", request(f"!{MINE}.big"), **lasting("9h"))
    for name in ("1h", "5h", "1m"):
        stage.asks(name, big, **lasting(name))
    stage.run(1)
    stage.asks("large", request(f"{MINE}.big", count=2))
    stage.run(11)
    for name in ("2h", "40m"):
        stage.asks(name, big, **lasting(name))
        stage.run(1)
    stage.end("1m")
    stage.run()
    assert stage.placed() == ["1h", "40m", "5h", "on-small"]


def test_a_hold_that_has_gathered_devices_does_not_lapse(stage_of):
    stage = stage_of(4)
    for number in range(4):
        stage.asks(f"old{number}")
    stage.run(1)
    stage.asks("large", request(count=4))
    stage.run(11)
    stage.end("old0")
    stage.asks("new")
    stage.run(1000)
    assert not stage.node_of("new")


def test_of_many_nodes_the_one_that_lacks_the_fewest_devices_is_cleared():
    stage = DeviceStage(*[3] * 150, reviews=False)
    for number in range(450):
        stage.asks(f"p{number:03}")
    stage.run()
    there = [name for name in stage.placed() if stage.node_of(name) == "n99"]
    stage.end(there.pop())
    stage.asks("urgent", request(count=3), priority=9)
    stage.run()
    assert stage.victims() == there


def test_a_quota_counts_devices_by_class(stage_of):
    stage = stage_of(8)
    write(stage, queue("a", max={GPUS: 3}))
    for name, count in {"two": 2, "two-more": 2, "one": 1, "four": 4}.items():
        stage.asks(name, request(count=count), **asks(0, "a"))
    stage.run()
    assert stage.placed() == ["one", "two"]
    assert [stage.wait(name).code for name in ("two-more", "four")] == [
        "QuotaFull",
        "QuotaTooSmall",
    ]
    stage.end("two")
    stage.run()
    assert stage.placed() == ["one", "two-more"]


def test_only_the_holder_of_a_matching_device_is_evicted(stage_of):
    stage = stage_of(0)
    stage.add(resource_slice("n0", [device("big", big=True), device("small", big=False)]))
    stage.asks("on-big", request(f"{MINE}.big"), priority=5)
    stage.asks("on-small", priority=1)
    stage.pod("bystander")
    stage.run()
    stage.asks("urgent", request(f"{MINE}.big"), priority=9)
    stage.asks("rival", priority=1)
    stage.run()
    assert stage.victims() == ["on-big"]
    stage.remove("on-big")
    assert not of_type(stage.run(3), "eviction.ended")
    stage.free("on-big")
    stage.run()
    assert (stage.placed(), stage.given("urgent")) == (
        ["bystander", "on-small", "urgent"],
        ["n0/big"],
    )


def test_nobody_is_evicted_for_a_device_that_is_about_to_be_freed(stage_of):
    stage = stage_of(2)
    stage.asks("ending")
    stage.asks("staying")
    stage.run()
    stage.remove("ending")
    stage.asks("urgent", priority=9)
    stage.run(1)
    assert stage.victims() == []
    stage.free("ending")
    stage.run()
    assert stage.placed() == ["staying", "urgent"]


def test_a_shared_claim_is_freed_only_with_all_its_pods(stage_of):
    stage = stage_of(1)
    stage.add(claim("shared"))
    stage.uses("low", "shared")
    stage.uses("middle", "shared", priority=5)
    stage.run()
    stage.asks("lesser", priority=3)
    stage.run()
    assert stage.victims() == []
    stage.asks("greater", priority=9)
    stage.run()
    assert stage.victims() == ["low", "middle"]


def test_a_gang_preempts_for_devices_on_several_nodes(stage_of):
    stage = stage_of(2, 2, 2)
    for number in range(6):
        stage.asks(f"small{number}")
    stage.run()
    for name in "ab":
        stage.asks(name, request(count=2), priority=9, **in_gang("g", 2))
    stage.run()
    assert len(stage.victims()) == 4
    stage.end(*stage.victims())
    stage.run()
    assert len(stage.given("a") + stage.given("b")) == 4


def test_a_guarantee_of_devices_is_reclaimed_and_no_more(stage_of):
    stage = stage_of(4)
    write(stage, queue("a", guaranteed={GPUS: 2}), queue("b", guaranteed={GPUS: 2}))
    for number in range(4):
        stage.asks(f"a{number}", **asks(0, "a"))
    stage.run()
    for number in range(3):
        stage.asks(f"b{number}", **asks(0, "b"))
    for _ in range(4):
        stage.run(31)
        stage.end(*stage.victims())
    assert (len(stage.placed("a")), len(stage.placed("b"))) == (2, 2)


def test_queues_take_turns_by_their_share_of_devices(stage_of):
    stage = stage_of(8)
    write(stage, queue("a"), queue("b"))
    for number in range(4):
        stage.asks(f"a{number}", request(count=2), **asks(0, "a"))
    for number in range(8):
        stage.asks(f"b{number}", **asks(0, "b"))
    stage.run()
    assert (len(stage.placed("a")), len(stage.placed("b"))) == (2, 4)


def test_a_forward_run_frees_the_devices_of_a_pod_that_ends():
    stage = DeviceStage(1)
    for name in "ab":
        stage.asks(name)
    tasks = [Task(stage.state.cluster.pods[name].fact, needs_ms=5000) for name in "ab"]
    with closing(ForwardRun(stage.state, stage.now_ms, tasks)) as run:
        finish(run.play())
    assert [task.runs[0].start_ms - stage.now_ms for task in tasks] == [0, 5000]


def test_reports_count_devices_by_class():
    stage = DeviceStage(4, 2)
    stage.asks("running", request(count=3))
    stage.run()
    stage.add(taint_rule({"device": "gpu0"}), claim("shared", request(count=2)))
    for name in "ab":
        stage.uses(name, "shared")
    stage.run()
    full, queues = outlook_of(stage.state).capacity, queue_overview(stage.state, stage.now_ms)
    assert [each[GPUS] for each in (full.allocatable, full.used, full.waiting)] == [5, 3, 2]
    assert (queues["capacity"][GPUS], queues["queues"][0]["demand"][GPUS]) == ("5", "2")
    nodes = view_state(stage.state).nodes
    assert [(each.used.get(GPUS), each.allocatable[GPUS]) for each in nodes] == [(3, 4), (None, 1)]
