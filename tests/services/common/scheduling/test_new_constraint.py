"""The constraint of the contributor's guide, added from outside the core."""

import re

import pytest

from support.asking import explained, played, texts
from support.objects import node, pod
from support.programs import CHECKOUT
from support.stage import in_gang
from wakeline.services.common.kube.interface import NODES, PODS
from wakeline.services.common.scheduling.constraints import registry

LICENSED = {"example.com/licensed": "yes"}


@pytest.fixture(autouse=True)
def with_seats(monkeypatch):
    [code] = re.findall(r"```python\n(.*?)```", (CHECKOUT / "CONTRIBUTING.md").read_text(), re.S)
    exec(code, module := {})
    monkeypatch.setattr(registry, "CONSTRAINTS", (*registry.CONSTRAINTS, module["Seats"]))


def seats(count):
    return {"labels": {"example.com/seats": str(count)}}


@pytest.fixture
def stage(stage_of):
    stage = stage_of(8)
    stage.node("seated", 8, **seats(2))
    return stage


def test_pods_wait_for_a_seat_and_are_woken_by_one(stage):
    stage.pods("p", 4, labels=LICENSED)
    stage.pod("plain")
    stage.run()
    assert stage.placed() == ["p0", "p1", "plain"]
    assert stage.wait("p2").message.endswith("2 node(s) had no free licence seat")
    stage.remove("p0")
    stage.run()
    assert stage.node_of("p2") == "seated"
    stage.node("n0", 8, **seats(1))
    stage.run()
    assert stage.node_of("p3") == "n0"


def test_a_gang_that_lacks_a_seat_takes_none(stage):
    marks = in_gang("g", 3)
    marks["labels"] |= LICENSED
    stage.pods("member", 3, **marks)
    stage.pods("p", 2, labels=LICENSED)
    stage.run()
    assert stage.placed() == ["p0", "p1"]
    assert stage.wait("member0").nodes == {"NoSeat": 2}


def test_a_preemptor_evicts_for_a_seat_which_is_then_kept_for_it(stage):
    stage.pods("low", 2, on="seated", labels=LICENSED)
    stage.pod("bystander", on="seated", priority=-1)
    marks = in_gang("g", 2)
    marks["labels"] |= LICENSED
    stage.pods("high", 2, priority=5, **marks)
    stage.run()
    assert stage.victims() == ["low0", "low1"]
    stage.remove("low0")
    stage.pod("replacement", labels=LICENSED)
    stage.run()
    assert "room is kept for gang default/g" in stage.wait("replacement").message
    stage.remove("low1")
    stage.run()
    assert stage.placed() == ["bystander", "high0", "high1"]


def test_why_names_the_rule_and_who_holds_the_seat():
    async def incident(world):
        world.api.add(NODES, node("a", **seats(1)))
        world.api.add(PODS, pod("holder", labels=LICENSED, nodeName="a"))
        world.api.add(PODS, pod("waiter", labels=LICENSED))
        world.start_all()

    answer = explained(played(incident), "pod/default/waiter")
    assert any("no free licence seat" in each for each in texts(answer.findings))
    assert "remove the pod default/holder" in texts(answer.remedies)[0].lower()
