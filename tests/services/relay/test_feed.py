"""The messages that a log gives, wherever the relay begins to read it."""

import asyncio
import json
import re
from contextlib import aclosing

import pytest

import wakeline
from support.logs import opened
from support.programs import until_async
from support.transcript import Transcript, application_declared, names, node_seen, pod_seen
from wakeline.events.facts.applications import Application
from wakeline.events.log.sqlite import write_log_file
from wakeline.events.types.cluster import ApplicationDeclared, NodeRemoved, PodBound
from wakeline.events.types.lifecycle import EraStarted
from wakeline.projections.fold import UnreadableRecord
from wakeline.services.relay.feed import Feed, Mark

START = Mark("log", 1)
LAST = NodeRemoved("last", "last")


async def fed(path, transcript, after=START):
    """The feed, once it has come to the end of the transcript."""
    await write_log_file(path, "log", transcript.entries, cluster="default", overwrite=True)
    async with opened(path, writable=False) as log:
        feed = Feed(log, "default", 1, after, asyncio.Event())
        task = asyncio.create_task(feed.run())
        await until_async(
            "the last event",
            lambda: task.done() or (feed.pending and b"node/last" in feed.pending[-1].body),
        )
        if task.done():
            task.result()
        task.cancel()
        await asyncio.wait([task])
    return feed


async def events_of(path, transcript):
    transcript.say("shim", LAST)
    messages = (await fed(path, transcript)).pending
    return [json.loads(each.body) | {"on": each.subject} for each in messages]


def tangled(node="n"):
    """Pods ahead of their application, a deposed writer, a void decision, and an era."""
    log = Transcript()
    log.say("shim", node_seen(node), pod_seen("p"), pod_seen("lost", application="never"))
    log.say("shim", PodBound(*names("p"), node, causes=("2.0", "2.1")))
    log.record("shim", "deposed", 7, node_seen("phantom"))
    log.raw("shim", b"garbage")
    log.say("controller", application_declared())
    log.place("p", node)
    log.record("era", "second", 0, EraStarted("a test"))
    log.say("shim", node_seen(node), pod_seen("p"))
    log.say("controller", application_declared())
    log.say("shim", LAST)
    return log


async def test_it_gives_what_a_python_subscriber_gets_in_causal_order(tmp_path):
    messages = (await fed(tmp_path / "log.db", tangled())).pending
    events = [json.loads(each.body) for each in messages]
    async with (
        wakeline.connect(tmp_path / "log.db") as log,
        aclosing(log.events(order="causal", follow=False)) as deliveries,
    ):
        expected = [(d.position, d.writer, d.traceparent, d.void) async for d in deliveries]
    keys = ("position", "writer", "traceparent", "void")
    assert [tuple(map(event.get, keys)) for event in events] == expected
    assert sum("void" in event for event in events) == 1

    at = [event["type"] for event in events].index("pod.bound")
    assert [event["position"] for event in events[at - 2 : at + 1]] == ["7.0", "2.1", "3.0"]
    assert messages[at].subject == "wakeline.default.events.default.pod.bound"
    assert messages[0].subject == "wakeline.default.events._.term.claimed"
    bound = events[at]
    assert re.fullmatch(r"00-[0-9a-f]{32}-[0-9a-f]{16}-01", bound["traceparent"])
    assert (bound["specversion"], bound["source"]) == ("1.0", "/wakeline/default")
    assert (bound["subject"], bound["causes"]) == ("pod/default/p", "2.0,2.1")
    assert (bound["time"], bound["data"]["node"]) == ("2027-01-15T08:00:02.000Z", "n")
    assert len({event["id"] for event in events}) == len(events)
    for event in events:
        for name in event.keys() - {"data"}:
            assert re.fullmatch("[a-z0-9]{1,20}", name) and isinstance(event[name], str | bool)


async def test_from_any_message_it_goes_on_with_exactly_the_rest(tmp_path):
    whole = list((await fed(tmp_path / "log.db", tangled())).pending)
    for number, message in enumerate(whole[:-1], 1):
        feed = await fed(tmp_path / "log.db", tangled(), Mark.parse(message.mark))
        assert feed.ready and list(feed.pending) == whole[number:]


async def test_a_log_that_differs_only_well_before_the_mark_is_noticed(tmp_path):
    whole = (await fed(tmp_path / "log.db", tangled())).pending
    mark = next(Mark.parse(each.mark) for each in whole if b"pod.placed" in each.body)
    changed = tangled()
    changed.entries[1] = tangled("m").entries[1]
    feed = await fed(tmp_path / "log.db", changed, mark)
    assert feed.differs and not feed.ready


async def test_any_namespace_is_one_word_of_the_subject(tmp_path):
    spaces = ["a.b", "a b", "*", ">", "_", "é", "a%2Eb", "a\r\nb", "x" * 9000, "x" * 9001]
    log = Transcript()
    log.say("shim", *(ApplicationDeclared(Application(s, s, "a", "label")) for s in spaces))
    events = (await events_of(tmp_path / "log.db", log))[1:-1]
    pattern = r"wakeline\.default\.events\.([\w%~-]{2,200})\.application\.declared"
    words = [re.fullmatch(pattern, event["on"], re.ASCII)[1] for event in events]
    assert len(set(words)) == len(spaces) and words[0] == "a%2Eb"
    assert [event["data"]["application"]["namespace"] for event in events] == spaces
    assert all(event["subject"].isprintable() for event in events)


async def test_an_event_too_large_for_nats_comes_without_its_data(tmp_path):
    log = Transcript()
    log.say("shim", NodeRemoved("n", "n", causes=("1.0",) * 160_000))
    _, event, _ = await events_of(tmp_path / "log.db", log)
    assert event["truncated"] and event["position"] == "2.0" and "data" not in event


async def test_a_published_event_comes_once_as_its_publisher_sent_it(tmp_path):
    sent = {"specversion": "1.0", "id": "42", "source": "ci", "type": "deploy.finished"}
    sent |= {"subject": "pod/shop/web", "data": {"v": [2]}, "time": "2027-01-01T00:00:00.000Z"}
    log = Transcript()
    for event in (sent, sent, sent | {"id": "43", "type": "log.replaced"}, sent | {"type": "a >"}):
        log.raw("app-ci", json.dumps(event).encode())
    event, *rest = await events_of(tmp_path / "log.db", log)
    assert sent.items() <= event.items()
    assert (event["writer"], event["position"]) == ("app-ci", "1.0")
    assert event["on"] == "wakeline.default.events.shop.deploy.finished"
    assert [each["writer"] for each in rest] == ["shim", "shim"]


async def test_what_is_only_restated_says_so(tmp_path):
    log = Transcript()
    log.say("shim", NodeRemoved("n", "n", restated=True))
    events = await events_of(tmp_path / "log.db", log)
    assert [event.get("restated") for event in events] == [None, True, None]


async def test_only_a_new_era_gets_it_past_a_record_that_it_cannot_read(tmp_path):
    log = Transcript()
    log.claim("shim")
    with pytest.raises(UnreadableRecord):
        log.say("shim", b'{"type": "from.the_future"}')
    with pytest.raises(UnreadableRecord):
        await fed(tmp_path / "log.db", log)
    log.record("era", "second", 0, EraStarted("a reset"))
    events = await events_of(tmp_path / "log.db", log)
    assert [event["position"] for event in events] == ["1.0", "3.0", "4.0", "5.0"]
