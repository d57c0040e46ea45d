"""A stored `resume_after` notices whatever happened to the log while its subscriber was down."""

import asyncio
from contextlib import aclosing

import pytest

import wakeline
from support.asking import log_file, memory_log
from support.services import run
from support.transcript import Transcript, node_seen, pod_seen
from wakeline.events.types.lifecycle import EraStarted


def transcript(*names):
    log = Transcript()
    for name in names:
        log.say("shim", node_seen(name), pod_seen(name, labels={"team": name}))
    return log


async def read(log, after=None, order="log"):
    events = wakeline.Reader(log).events(after=after, order=order, follow=False)
    return [each async for each in events]


async def cursors(log):
    state = await wakeline.Reader(log).state()
    return [(await read(log))[-1].resume_after, state.resume_after]


@pytest.mark.parametrize("order", ["log", "causal"])
@pytest.mark.parametrize("names", ["", "a", "abc", "abcde"])
async def test_a_wipe_is_noticed_however_long_the_new_log_is(names, order):
    new = memory_log(transcript(*names).entries, "new")
    for cursor in await cursors(memory_log(transcript(*"abc").entries)):
        with pytest.raises(wakeline.LogReplaced, match="another log") as raised:
            await read(new, cursor, order)
        assert not isinstance(raised.value, wakeline.LogTrimmed)
        with pytest.raises(wakeline.LogReplaced):
            await wakeline.Reader(new).state(cursor)


@pytest.mark.parametrize("names", ["a", "abx", "axc", "axcde"])
async def test_a_rollback_is_noticed_even_if_the_cursors_own_record_is_there_again(names):
    restored = memory_log(transcript(*names).entries)
    for cursor in await cursors(memory_log(transcript(*"abc").entries)):
        with pytest.raises(wakeline.LogReplaced, match="rolled back"):
            await read(restored, cursor)
        with pytest.raises(wakeline.LogReplaced, match="rolled back"):
            await wakeline.Reader(restored).state(cursor)


async def test_cursors_and_bare_positions_go_on_from_the_same_place():
    longer = memory_log(transcript(*"abc").entries)
    for after in ("3.1", "3", *await cursors(memory_log(transcript(*"ab").entries))):
        assert [each.position for each in await read(longer, after)] == ["4.0", "4.1"]
        state = await wakeline.Reader(longer).state(after)
        assert [pod.labels for pod in state.pods] == [{"team": "a"}, {"team": "b"}]
    empty = await wakeline.Reader(memory_log([])).state()
    assert await read(longer, empty.resume_after) == await read(longer)


async def test_a_trimmed_cursor_has_its_own_error_which_both_older_handlers_catch():
    written = transcript(*"ab")
    log = memory_log(written.entries)
    stored = ["2.0", *await cursors(log)]
    async with aclosing(wakeline.Reader(log).events(after="2.1")) as following:
        await anext(following), await anext(following)
        for name in "12":
            written.record("era", name, 0, EraStarted("a test"))
            log.store("era", written.entries[-1].data)
        await log.trim(5)
        with pytest.raises(wakeline.LogTrimmed):
            await anext(following)
    for after in stored:
        with pytest.raises(wakeline.LogTrimmed, match="outside the log") as raised:
            await read(log, after)
        assert isinstance(raised.value, wakeline.InputError)
        assert isinstance(raised.value, wakeline.LogReplaced)


@pytest.mark.parametrize("after", ["2.0@", "2.0@nonsense", "@0123abcd", "2.0.1@0123abcd"])
async def test_a_mangled_cursor_is_refused(after):
    with pytest.raises(wakeline.InputError, match="is not a position"):
        await read(memory_log(transcript("a").entries), after)


def test_commands_take_a_cursor_for_a_position(tmp_path):
    entries = transcript(*"ab").entries
    cursor = asyncio.run(cursors(memory_log(entries[:2])))[0]
    asked = ("--at", cursor, "--data-dir", tmp_path / "data")
    same = run("replay", "--log", log_file(tmp_path / "same.db", entries), *asked)
    assert same.stdout.startswith("Position 2.1 ")
    other = run("replay", "--log", log_file(tmp_path / "other.db", entries, "other"), *asked)
    assert other.returncode and "from another log" in other.stderr
