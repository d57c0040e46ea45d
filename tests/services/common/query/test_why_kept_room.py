"""`why` says who will get the room that victims are still leaving."""

import pytest

from support.asking import texts, why_waits
from support.stage import Stage, in_gang
from support.teams import GPU, asks, gpu_nodes, team, write
from wakeline.events.position import format_position
from wakeline.events.types.evictions import EvictionRefused
from wakeline.events.types.jobs import JobBumped
from wakeline.services.common.query.jobs import line_at
from wakeline.services.common.query.why import waiting


def evicting(members):
    stage = gpu_nodes(Stage(), 2)
    write(stage, team("owed", gpus=8), team("guests"))
    for number in range(2):
        stage.pod(f"low{number}", on=f"n{number}", **asks(8, "guests", in_gang("low", 2)))
    stage.pods("first", members, priority=100, **asks(8, "guests", in_gang("first", members)))
    stage.run(31)
    for name in stage.victims():
        stage.status(name, terminating=True)
    return stage


@pytest.mark.parametrize(
    ("later", "told"),
    [
        (asks(8, "owed"), "that room is guaranteed to pod default/later"),
        (asks(8, "guests") | {"priority": 1000}, "pod default/later has a higher priority"),
    ],
)
@pytest.mark.parametrize("members", [1, 2])
@pytest.mark.parametrize("age_s", [5, 31])
def test_a_preemptor_is_told_to_wait_only_for_what_it_will_get(later, told, members, age_s):
    stage = evicting(members)
    stage.pod("later", **later)
    stage.run(age_s)
    _, case = why_waits(stage, "first0")
    stage.remove("low0", "low1")
    stage.run(1)
    starts = members == 1
    assert stage.node_of("later")
    assert bool(stage.node_of("first0")) == starts
    assert (f"It will not start there, since {told}." in texts(case.findings)) != starts
    assert any(text.startswith("Wait for") for text in texts(case.remedies)) == starts


@pytest.mark.parametrize(
    ("queue", "told"), [("owed", "but goes to this"), ("guests", "which comes")]
)
def test_a_claimant_is_not_told_that_a_borrower_comes_first(queue, told):
    stage = evicting(2)
    stage.pod("later", **asks(8, queue))
    stage.run(31)
    _, case = why_waits(stage, "later")
    assert any(f"is kept for gang default/first, {told}" in text for text in texts(case.findings))


def test_a_preemptor_whose_bind_would_be_refused_needs_one_change_and_has_no_start(monkeypatch):
    # A stage has no services, which would count as a stopped scheduler.
    monkeypatch.setattr(waiting, "blockers", lambda _: [])
    stage = gpu_nodes(Stage(), 1)
    stage.pod("low", on="n0", **asks(8))
    stage.pod("high", priority=100, **asks(8))
    stage.run()
    while order := stage.state.evictions.orders.get("high"):
        at = format_position(order.position)
        stage.fold(EvictionRefused("low", "default", "low", at, "frozen", of_preemptor=True))
        stage.run()
    _, case = why_waits(stage, "high")
    assert texts(case.remedies)[0] == "Clear what Kubernetes objects to: frozen."
    assert "two changes" not in " ".join(texts(case.findings))
    assert line_at(stage.state, stage.now_ms).jobs["high"].starts_ms is None


@pytest.mark.parametrize(
    ("age_s", "when"),
    [(29, "may reclaim from 1970-01-01T00:17:41"), (31, "It is old enough to reclaim")],
)
def test_kept_room_is_told_apart_from_what_pods_borrow(age_s, when):
    stage = evicting(1)
    stage.pod("later", **asks(8, "owed"))
    stage.now_ms += 1000 * age_s
    stage.fold()
    findings = " ".join(texts(why_waits(stage, "later")[1].findings))
    assert when in findings
    kept = f"(and has 8 {GPU} reserved for pods that are to come)"
    assert f"Queue root.guests borrows 16 {GPU} {kept}: 2 pods" in findings


@pytest.mark.parametrize(("minimum", "removed"), [(4, 4), (2, 2)])
@pytest.mark.parametrize("most", [4, 8])
def test_no_remedy_leaves_a_running_gang_short(minimum, removed, most):
    stage = gpu_nodes(Stage(), 1)
    write(stage, team("a", max={GPU: most}))
    stage.pods("member", 4, on="n0", **asks(most // 4, "a", in_gang("train", minimum)))
    stage.pod("later", **asks(most // 2, "a"))
    stage.run(1)
    _, case = why_waits(stage, "later")
    removals = [each for each in case.remedies if each.text.startswith("Remove")]
    assert removals
    for remedy in removals:
        assert sum(thing.kind == "pod" for thing in remedy.things) == removed
        assert ("which ends gang default/train" in remedy.text) == (removed == 4)


def test_covered_work_is_told_that_it_waits_its_turn_in_its_own_queue():
    stage = gpu_nodes(Stage(), 2)
    write(stage, team("a", gpus=8), team("b", gpus=8))
    stage.pod("long", on="n0", **asks(4, "a"))
    stage.pods("wide", 2, **asks(8, "b", in_gang("wide", 2)))
    stage.run(20)
    stage.pod("mine", **asks(4, "b"))
    stage.run(60)
    _, case = why_waits(stage, "mine")
    assert any("no right to pass gang default/wide" in text for text in texts(case.findings))
    assert any("`wakeline bump pod/mine -n default`" in text for text in texts(case.remedies))
    stage.fold(JobBumped(stage.state.cluster.pods["mine"].fact.thing(), ("mine",), stage.now_ms))
    stage.run(1)
    assert stage.node_of("mine")
