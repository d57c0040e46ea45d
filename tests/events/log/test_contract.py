"""What every log backend must do."""

import asyncio
import secrets
import shutil
from contextlib import aclosing

import nats
import pytest

from support.logs import assert_stops, fill, opened, read_all, retried, take
from support.nats import NatsServer
from support.programs import until_async
from wakeline.events.errors import InputError
from wakeline.events.log.interface import MAX_RECORD_BYTES, Batch, Entry
from wakeline.events.log.memory import MemoryLog
from wakeline.events.log.sqlite import write_log_file


class Backend:
    """Two handles on one log, and the ways to harm it from outside."""

    def __init__(self, log, other):
        self.log, self.other = log, other


class Memory(Backend):
    async def wipe(self):
        self.log.wipe("another")

    async def restore(self, log_id, entries):
        self.log.roll_back(0)
        for entry in entries:
            await self.log.append(entry.writer, entry.data)


class Sqlite(Backend):
    async def wipe(self):
        self.log.path.unlink()

    async def restore(self, log_id, entries):
        backup = self.log.path.with_name("backup")
        await write_log_file(backup, log_id, entries)
        shutil.copyfile(backup, self.log.path)


class JetStream(Backend):
    async def wipe(self):
        await self.admin.delete_stream(f"wakeline-{self.log.cluster}")

    async def restore(self, log_id, entries):
        config = (await self.admin.stream_info(f"wakeline-{self.log.cluster}")).config
        await self.wipe()
        await self.admin.add_stream(config)
        for entry in entries:
            await self.log.append(entry.writer, entry.data)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with NatsServer(tmp_path_factory.mktemp("nats")) as running:
        yield running


@pytest.fixture(params=["memory", "sqlite", pytest.param("jetstream", marks=pytest.mark.real)])
def address(request, tmp_path):
    if request.param == "jetstream":
        return request.getfixturevalue("server").url
    return tmp_path / "log.db" if request.param == "sqlite" else None


@pytest.fixture
async def backend(address):
    if address is None:
        log = MemoryLog("first")
        yield Memory(log, log)
    elif not isinstance(address, str):
        async with opened(address) as log, opened(address) as other:
            yield Sqlite(log, other)
    else:
        cluster = secrets.token_hex(4)
        async with (
            opened(address, cluster=cluster) as log,
            opened(address, cluster=cluster) as other,
            await nats.connect(address) as client,
        ):
            backend = JetStream(log, other)
            backend.admin = client.jetstream(timeout=30)
            yield backend


@pytest.fixture
def log(backend):
    return backend.log


async def test_a_new_log_is_empty_and_has_one_id_for_all(backend, log):
    bounds, seen_by_other = await asyncio.gather(log.bounds(), backend.other.bounds())
    assert bounds == seen_by_other
    assert (bounds.first, bounds.last, bounds.stored_bytes) == (1, 0, 0)
    assert [await log.get(sequence) for sequence in (-1, 0, 1, 2**70)] == [None] * 4
    assert await log.last_from("shim") is None


async def test_messages_come_back_unchanged(log):
    await log.bounds()
    entries = [
        Entry(1, "shim", b"\x00\xff\r\n"),
        Entry(2, "agent.server-0", b""),
        Entry(3, "shim", b"x" * MAX_RECORD_BYTES),
        Entry(4, "agent", b"{}"),
    ]
    for entry in entries:
        await log.append(entry.writer, entry.data)
    assert await read_all(log) == entries
    assert [await log.get(entry.sequence) for entry in entries] == entries
    assert await log.last_from("shim") == entries[2]
    assert await log.last_from("agent.server-0") == entries[1]
    assert (await log.bounds()).stored_bytes >= MAX_RECORD_BYTES


async def test_oversize_records_and_bad_writers_are_refused_and_harm_nothing(log):
    await log.bounds()
    with pytest.raises(InputError, match="over the limit"):
        await log.append("shim", b"x" * (MAX_RECORD_BYTES + 1))
    for writer in ("", "a b", "*", ">", "a..b", "a.", "a\r\nPUB b", "a\n", "é", "a" * 400):
        with pytest.raises(InputError, match="cannot name a writer"):
            await log.append(writer, b"x")
        with pytest.raises(InputError, match="cannot name a writer"):
            await log.last_from(writer)
        await log.beat(writer, "token")
    await log.append("shim", b"x")
    assert await read_all(log) == [Entry(1, "shim", b"x")]


async def test_concurrent_appends_keep_each_handles_order(backend, log):
    await log.bounds()
    sent = [b"%d" % number for number in range(40)]
    handles = {"one": log, "two": backend.other}
    await asyncio.gather(
        *(handle.append(writer, data) for data in sent for writer, handle in handles.items())
    )
    entries = await read_all(log)
    assert [entry.sequence for entry in entries] == list(range(1, 81))
    for writer in handles:
        assert [entry.data for entry in entries if entry.writer == writer] == sent


async def test_a_reader_at_the_head_hears_so_at_once_and_then_follows(backend, log):
    log_id = await fill(log, 2)
    async with aclosing(log.read(log_id, await log.get(2))) as reading:
        assert await anext(reading) == Batch([], 0)
        for sequence in (3, 4):
            waiting = asyncio.ensure_future(anext(reading))
            await backend.other.append("scheduler", b"new")
            assert await waiting == Batch([Entry(sequence, "scheduler", b"new")], 0)


async def test_pending_counts_down_through_a_backlog_of_large_records(log):
    log_id = (await log.bounds()).log_id
    for number in range(12):
        await log.append("shim", bytes([number]) * 700_000)
    seen = []
    async with aclosing(log.read(log_id, 1)) as reading:
        async for batch in reading:
            seen += [entry.data[0] for entry in batch.entries]
            assert batch.pending == 11 - len(seen)
            if not batch.pending:
                break
    assert seen == list(range(1, 12))


async def test_a_read_that_cannot_be_continuous_is_refused(log):
    log_id = await fill(log, 5)
    await log.trim(3)
    await assert_stops(log.read("another", 3))
    for after in (0, 1, 6, Entry(3, "shim", b"other"), Entry(2, "shim", b"record 2")):
        await assert_stops(log.read(log_id, after))
    async with aclosing(log.read(log_id, 2)) as reading:
        assert [entry.sequence for entry in await take(reading, 3)] == [3, 4, 5]


async def test_trim_removes_only_what_is_below_and_never_the_newest(log):
    await log.bounds()
    await log.trim(5)
    await fill(log, 5)
    for before, first in ((0, 1), (1, 1), (3, 3), (2, 3), (99, 5)):
        await log.trim(before)
        bounds = await log.bounds()
        assert (bounds.first, bounds.last) == (first, 5)
        assert await log.get(first - 1) is None
    await log.append("shim", b"next")
    assert [entry.sequence for entry in await read_all(log)] == [5, 6]


async def test_a_trim_behind_a_reader_does_not_stop_it(log):
    log_id = await fill(log, 5)
    async with aclosing(log.read(log_id, 5)) as reading:
        await anext(reading)
        await log.trim(4)
        waiting = asyncio.ensure_future(anext(reading))
        await asyncio.sleep(0 if isinstance(log, MemoryLog) else 1.2)  # Past a periodic check.
        await log.append("shim", b"next")
        assert await waiting == Batch([Entry(6, "shim", b"next")], 0)


async def test_a_wipe_stops_a_reader_and_gives_a_new_id(backend, log):
    log_id = await fill(log, 2)
    async with aclosing(log.read(log_id, 0)) as reading:
        await take(reading, 2)
        await backend.wipe()
        await assert_stops(reading)
    bounds = await retried(log.bounds)
    assert bounds.log_id != log_id
    assert bounds.last == 0
    assert await backend.other.bounds() == bounds


@pytest.mark.parametrize("length", [1, 3, 5])
async def test_a_restore_stops_a_reader_even_if_the_log_has_grown_back(backend, log, length):
    log_id = await fill(log, 3)
    async with aclosing(log.read(log_id, 0)) as reading:
        *_, newest = await take(reading, 3)
        await backend.restore(log_id, [Entry(n + 1, "shim", b"other") for n in range(length)])
        await assert_stops(reading)
    assert (await log.bounds()).log_id == log_id
    await assert_stops(log.read(log_id, newest))


async def test_heartbeats_reach_everyone_and_store_nothing(backend, log):
    own, others = [], []
    await log.bounds()
    await log.beat("shim", "before anyone listened")
    await log.bounds()
    log.on_beat(lambda *beat: own.append(beat))
    backend.other.on_beat(lambda *beat: others.append(beat))
    await backend.other.bounds()
    await log.beat("agent.a", "two words\n")
    await until_async("the heartbeat", lambda: own and others)
    assert own == others == [("agent.a", "two words\n")]
    assert (await log.bounds()).last == 0
