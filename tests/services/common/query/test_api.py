"""The public Python API, on a log in a file."""

import asyncio
from contextlib import aclosing

import pytest

import wakeline
from support.transcript import Transcript, application_declared, names, node_seen, pod_seen
from wakeline.events.log.opening import LogSettings, open_log
from wakeline.events.log.sqlite import write_log_file
from wakeline.events.types.cluster import PodBound, PodRemoved

FACTS = ("node", "pod", "application")


@pytest.fixture
async def path(tmp_path):
    log = Transcript()
    log.say("shim", node_seen("n"), pod_seen("p", node="n"), pod_seen("q"))  # 2.0 to 2.2
    log.say("shim", PodBound(*names("q"), "n"), pod_seen("lost", application="never"))  # 3
    log.record("shim", "an old term", 7, node_seen("ghost"))  # 4
    log.say("controller", application_declared())  # 6
    log.say("shim", PodRemoved(*names("lost")))  # 7
    log.place("lost", "n")  # 9
    await write_log_file(tmp_path / "log.db", "id", log.entries, cluster="default")
    return tmp_path / "log.db"


async def deliveries(path, *types, **options):
    async with wakeline.connect(path) as log:
        return [each async for each in log.events(*types, follow=False, **options)]


async def positions(path, *types, **options):
    return [each.position for each in await deliveries(path, *types, **options)]


async def test_log_order_leaves_out_what_fencing_ignored(path):
    assert await positions(path, *FACTS) == ["2.0", "2.1", "2.2", "3.0", "3.1", "6.0", "7.0", "9.0"]
    assert await positions(path, PodBound, "node.observed") == ["2.0", "3.0"]
    assert await positions(path, "pod", after="2.1") == ["2.2", "3.0", "3.1", "7.0", "9.0"]
    assert (await deliveries(path, "pod.placed"))[0].void == "the pod has gone"


async def test_causal_order_gives_an_application_before_its_allocations(path):
    causal = await positions(path, *FACTS, order="causal")
    assert causal == ["2.0", "6.0", "2.1", "2.2", "3.0", "3.1", "7.0", "9.0"]


@pytest.mark.parametrize("order", ["log", "causal"])
async def test_resuming_after_any_delivery_loses_nothing(path, order):
    whole = await deliveries(path, order=order)
    for number, delivery in enumerate(whole, 1):
        rest = [each.position for each in whole[number:]]
        again = await positions(path, order=order, after=delivery.resume_after)
        assert again[len(again) - len(rest) :] == rest
        assert order == "causal" or again == rest


async def test_the_state_at_a_position_or_a_time(path):
    async with wakeline.connect(path) as log:
        assert [pod.name for pod in (await log.state("2.1")).pods] == ["p"]
        assert [held.name for held in (await log.state("3")).held] == ["lost", "p", "q"]
        assert (await log.state("2027-01-15T08:00:02.5Z")).position == "3.1"
        newest = await log.state()
    assert [(pod.name, pod.node) for pod in newest.pods] == [("p", "n"), ("q", "n")]
    assert (newest.position, newest.held) == ("9.0", [])


@pytest.mark.parametrize(
    ("at", "message"),
    [
        ("10.0", "outside the log, which runs from record 1 .* to record 9"),
        ("2.3", r"record 2 ends at 2\.2"),
        ("2020-01-01T00:00:00Z", "outside the log"),
        ("soon", "not a moment"),
    ],
)
async def test_a_moment_outside_the_log_is_refused(path, at, message):
    async with wakeline.connect(path) as log:
        with pytest.raises(wakeline.InputError, match=message):
            await log.state(at)


async def test_an_unknown_type_is_refused(path):
    with pytest.raises(wakeline.InputError, match=r"pod\.bound"):
        await positions(path, "pod.bond")


async def test_following_brings_new_events_and_notices_a_wipe(path):
    more = Transcript()
    more.claim("agent-a")
    writable = await open_log(LogSettings(str(path)), writable=True)
    async with wakeline.connect(path) as log, aclosing(log.events(after="9.0")) as events:
        await writable.append("agent-a", more.entries[0].data)
        await writable.close()
        assert (await anext(events)).writer == "agent-a"
        await write_log_file(path, "new", more.entries, cluster="default", overwrite=True)
        with pytest.raises(wakeline.LogReplaced):
            await asyncio.wait_for(anext(events), 60)
