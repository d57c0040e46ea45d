"""Quotas hold whichever class a claim names, and whichever alternative it gets."""

import functools

import pytest

from support.device_objects import (
    DRIVER,
    GPUS,
    MINE,
    DeviceStage,
    device_class,
    gpus,
    request,
    resource_slice,
    wanting,
)
from support.queues import queue
from support.stage import in_gang
from support.teams import asks, write
from wakeline.events.facts.devices import class_resource
from wakeline.events.types.devices import DeviceObjectRemoved
from wakeline.services.common.query.jobs import line_at, view_jobs
from wakeline.services.common.query.queue_check import against_classes
from wakeline.services.common.query.queue_overview import queue_overview

BIG = class_resource("big")
IS_BIG = f"device.driver == '{DRIVER}' && {MINE}.big // the new ones"
IN_A = asks(0, "a")


@pytest.fixture(params=["steady", "restarting"])
def stage_of(request):
    return functools.partial(DeviceStage, restarts=request.param == "restarting")


def mixed(stage_of, **most):
    """Four big GPUs on n0, and two others on n1."""
    stage = stage_of(0, 0)
    write(stage, queue("a", **most))
    stage.add(device_class("big", IS_BIG))
    stage.add(resource_slice("n0", gpus(4, big=True)), resource_slice("n1", gpus(2, big=False)))
    return stage


def row(stage, name="root.a"):
    rows = queue_overview(stage.state, stage.state.time_ms)["queues"]
    return next(each for each in rows if each["name"] == name)


def either(*counts):
    ways = [{"name": f"way{count}", **wanting(count=count)} for count in counts]
    return {"name": "gpu", "firstAvailable": ways}


def test_a_narrower_class_counts_toward_the_wider_ones_limit(stage_of):
    stage = mixed(stage_of, max={GPUS: 2})
    for name, count in {"a": 2, "b": 1, "c": 3}.items():
        stage.asks(name, request(of="big", count=count), **IN_A)
    stage.run()
    assert stage.placed() == ["a"]
    assert [stage.wait(name).code for name in "bc"] == ["QuotaFull", "QuotaTooSmall"]
    jobs = view_jobs(stage.state, line_at(stage.state, stage.state.time_ms), 0)
    assert {job.name: job.gpus for job in jobs} == {"b": 1, "c": 3}
    stage.end("a")
    stage.run()
    assert stage.placed() == ["b"]


def test_a_wider_class_gets_only_as_many_of_a_narrower_ones_devices_as_its_limit(stage_of):
    stage = mixed(stage_of, max={BIG: 1})
    stage.asks("first", request(f"{MINE}.big"), **IN_A)
    stage.asks("picky", request(f"{MINE}.big"), **IN_A)
    for name in "xyz":
        stage.asks(name, **IN_A)
    stage.run()
    nodes = [stage.node_of(name) for name in ("first", "picky", *"xyz")]
    assert nodes == ["n0", "", "n1", "n1", ""]
    assert (stage.wait("picky").code, row(stage)["used"][BIG]) == ("QuotaFull", "1")
    assert stage.wait("z").code == "NoNodeFits"
    assert stage.wait("z").message.endswith(f"For other devices, {stage.wait('picky').message}")
    stage.end("picky", "first")
    stage.run()
    assert stage.node_of("z") == "n0"


def test_what_runs_is_counted_again_when_the_file_a_class_or_a_slice_changes(stage_of):
    stage = mixed(stage_of)
    stage.asks("p", request(count=3), **IN_A)
    stage.run()
    assert BIG not in row(stage)["used"]
    write(stage, queue("a", guaranteed={BIG: 1}))
    assert row(stage)["used"][BIG] == "3"
    stage.add(resource_slice("n0", gpus(2, big=False) + gpus(4, big=True)[2:]))
    assert row(stage)["used"][BIG] == "1"
    stage.fold(DeviceObjectRemoved(stage.state.devices.classes.named("", "big").thing()))
    assert BIG not in row(stage)["used"]


def test_a_claim_gets_the_first_alternative_that_its_queue_has_room_for(stage_of):
    stage = stage_of(16)
    write(stage, queue("a", max={GPUS: 7}))
    for name in "abcd":
        stage.asks(name, either(8, 4, 2, 1), **IN_A)
    stage.run()
    assert [len(stage.given(name)) for name in "abcd"] == [4, 2, 1, 0]
    assert stage.wait("d").code == "QuotaFull"
    stage.end("b")
    stage.run()
    assert len(stage.given("d")) == 2


@pytest.mark.parametrize(("shares", "given"), [(False, [1, 1]), (True, [2, 2])])
def test_a_gangs_alternatives_fit_its_queue_together(stage_of, shares, given):
    stage = stage_of(8)
    write(stage, queue("a", max={GPUS: 3}))
    member = asks(0, "a", in_gang("pair", 2))
    stage.asks("x", either(4, 2, 1), **member)
    if shares:
        stage.uses("y", "x", **member)
    else:
        stage.asks("y", either(4, 2, 1), **member)
    stage.run()
    assert stage.placed() == ["x", "y"]
    assert [len(stage.given(name)) for name in ("xx" if shares else "xy")] == given


def test_free_devices_that_are_held_for_large_work_show_as_held_idle(stage_of):
    stage = stage_of(4)
    write(stage, queue("a"))
    stage.asks("small", **IN_A)
    stage.run()
    stage.asks("large", request(count=4), **IN_A)
    stage.run()
    stage.run(15)
    assert row(stage)["held_idle"][GPUS] == "3"


@pytest.mark.parametrize(("most", "warned"), [({}, ["root.a"]), ({GPUS: 2}, [])])
def test_a_check_warns_of_a_limit_on_an_extended_resource_that_claims_pass(most, warned):
    stage = DeviceStage(1)
    stage.add(device_class(extendedResourceName="example.com/gpu"))
    write(stage, queue("a", max={"example.com/gpu": 2} | most))
    assert [each.queue for each in against_classes(stage.state.queues.file, stage.state)] == warned
