"""The log as a file: shared by processes, passed around, damaged and replaced."""

import asyncio
import os
import random
import sqlite3
import subprocess
import sys
from contextlib import aclosing, closing

import pytest

from support.logs import assert_stops, fill, opened, read_all, take
from support.programs import until_async
from wakeline.events.errors import InputError
from wakeline.events.log.interface import Entry, LogDamaged, LogFull, LogUnavailable
from wakeline.events.log.sqlite import write_log_file

ENTRIES = [Entry(n, "shim", b"<%d>" % n + b"." * 300) for n in range(100, 2600)]

WRITER = """
import asyncio, sys
from wakeline.events.log.opening import LogSettings, open_log

async def main(path, writer):
    log = await open_log(LogSettings(path), writable=True)
    for number in range(30):
        await log.append(writer, b"%d" % number)
    await log.beat(writer, "alive")
    sys.stdin.read()
    await log.close()
    assert "nats" not in sys.modules

asyncio.run(main(*sys.argv[1:]))
"""

KILLED_IN_A_COMMIT = """
import os, sqlite3, sys
database = sqlite3.connect(sys.argv[1])
database.execute("PRAGMA cache_size = 1")
database.execute("UPDATE entries SET data = zeroblob(500)")
os._exit(0)
"""


@pytest.fixture
def path(tmp_path):
    return tmp_path / "odd ?#%name.db"


async def read_until_damage(path):
    entries = []
    async with opened(path, writable=False) as log:
        with pytest.raises(LogDamaged) as damage:
            async for batch in log.read("incident", 99):
                entries += batch.entries
                assert batch.pending
    assert entries == ENTRIES[: len(entries)]
    assert f"at record {100 + len(entries)}." in str(damage.value)
    return entries


async def test_processes_write_follow_and_hear_each_other(path):
    beats = set()
    async with opened(path) as log:
        log.on_beat(lambda *beat: beats.add(beat))
        async with aclosing(log.read((await log.bounds()).log_id, 0)) as reading:
            await anext(reading)
            commands = [[sys.executable, "-c", WRITER, path, writer] for writer in "abc"]
            writers = [subprocess.Popen(each, stdin=subprocess.PIPE) for each in commands]
            try:
                entries = await take(reading, 90)
                await until_async("three heartbeats", lambda: len(beats) == 3)
            finally:
                for writer in writers:
                    writer.communicate()
    assert [writer.returncode for writer in writers] == [0, 0, 0]
    for name in "abc":
        assert [int(entry.data) for entry in entries if entry.writer == name] == list(range(30))
    assert list(path.parent.iterdir()) == [path]
    assert path.stat().st_mode & 0o777 == 0o600


async def test_writers_that_create_a_file_together_agree_on_its_id(path):
    async def log_id():
        async with opened(path) as log:
            return (await log.bounds()).log_id

    assert len(set(await asyncio.gather(*(log_id() for _ in range(6))))) == 1


async def test_heartbeats_go_on_while_their_file_is_recycled(path):
    heard = []
    async with opened(path) as sender, opened(path, writable=False) as listener:
        listener.on_beat(lambda _, token: heard.append(token))
        for _ in range(100):
            await sender.beat("shim", "x" * 1000)
        await sender.beat("shim", "last")
        await until_async("the last heartbeat", lambda: "last" in heard)
        assert sum(each.stat().st_size for each in path.parent.glob("*-beats")) < 66_000


async def test_an_export_keeps_positions_and_reading_it_changes_nothing(path):
    await write_log_file(path, "incident", ENTRIES, cluster="east")
    assert path.stat().st_mode & 0o777 == 0o600
    path.chmod(0o400)
    before = path.read_bytes(), path.parent.stat().st_mtime_ns
    async with opened(path, writable=False) as log:
        assert (log.cluster, (await log.bounds()).log_id) == ("east", "incident")
        assert await read_all(log) == ENTRIES
        await log.beat("shim", "token")
        with pytest.raises(InputError, match="reading only"):
            await log.append("shim", b"x")
    assert (path.read_bytes(), path.parent.stat().st_mtime_ns) == before
    assert list(path.parent.iterdir()) == [path]


async def test_a_failed_export_leaves_nothing_and_overwrites_nothing(path):
    with pytest.raises(InputError, match="no gaps"):
        await write_log_file(path, "incident", [ENTRIES[0], ENTRIES[2]])
    assert list(path.parent.iterdir()) == []
    path.write_text("precious")
    with pytest.raises(InputError, match="exists already"):
        await write_log_file(path, "incident", ENTRIES)
    assert path.read_text() == "precious"


@pytest.mark.parametrize("writable", [False, True])
async def test_files_that_are_no_log_are_refused_and_left_alone(tmp_path, writable):
    (tmp_path / "text").write_text("kind: Pod\n" * 100)
    (tmp_path / "byte").write_text("\n")
    with closing(sqlite3.connect(tmp_path / "database")) as database:
        database.execute("CREATE TABLE other (a)")
    before = {each: each.read_bytes() for each in tmp_path.iterdir()}
    os.mkfifo(tmp_path / "pipe")
    for each in (*before, tmp_path / "pipe", tmp_path):
        with pytest.raises(InputError, match="is not a Wakeline log"):
            async with opened(each, writable=writable):
                pass
    assert {each: each.read_bytes() for each in before} == before


async def test_a_missing_file_a_newer_format_and_another_cluster_are_named(path):
    with pytest.raises(InputError, match="There is no log at"):
        async with opened(path, writable=False):
            pass
    assert not path.exists()
    await write_log_file(path, "incident", [], cluster="east")
    with pytest.raises(InputError, match="belongs to the cluster 'east'"):
        async with opened(path, cluster="west"):
            pass
    with closing(sqlite3.connect(path)) as database:
        database.execute("PRAGMA user_version = 2")
    with pytest.raises(InputError, match="Upgrade Wakeline"):
        async with opened(path, writable=False):
            pass


@pytest.mark.parametrize("share", [0.9, 0.5, 0.2])
async def test_a_file_cut_short_yields_its_start_and_says_where_it_breaks(path, share):
    await write_log_file(path, "incident", ENTRIES)
    os.truncate(path, int(path.stat().st_size * share))
    assert len(await read_until_damage(path)) > (share - 0.15) * len(ENTRIES)


async def test_the_last_sound_record_of_a_writer_is_found_in_a_file_cut_short(path):
    await write_log_file(path, "incident", ENTRIES)
    os.truncate(path, path.stat().st_size // 2)
    sound = await read_until_damage(path)
    async with opened(path, writable=False) as log:
        assert await log.last_from("shim") == sound[-1]
        assert await log.last_from("nobody") is None


async def test_one_changed_byte_is_noticed(path):
    await write_log_file(path, "incident", ENTRIES)
    path.write_bytes(path.read_bytes().replace(b"<1500>", b"<1501>"))
    assert len(await read_until_damage(path)) == 1400


async def test_random_damage_never_gives_wrong_entries_or_a_raw_error(path):
    await write_log_file(path, "incident", ENTRIES[:200])
    sound, dice, refused = path.read_bytes(), random.Random(1), 0
    for _ in range(60):
        data = bytearray(sound)
        at = dice.randrange(0, len(data), 16384) + dice.choice([0, 8, 20, 100, 15_500, 16_350])
        data[at : at + 16] = dice.randbytes(16)
        path.write_bytes(data[: dice.choice([len(data), dice.randrange(len(data))])])
        try:
            async with opened(path, writable=False) as log:
                assert await read_all(log) == ENTRIES[:200]
        except (LogDamaged, InputError):
            refused += 1
    assert refused > 20


async def test_a_reader_gets_past_a_writer_killed_in_a_commit(path):
    await write_log_file(path, "incident", ENTRIES)
    subprocess.run([sys.executable, "-c", KILLED_IN_A_COMMIT, path], check=True)
    assert len(list(path.parent.iterdir())) == 2
    async with opened(path, writable=False) as log:
        assert await read_all(log) == ENTRIES


async def test_a_replaced_file_is_a_new_log_and_junk_in_its_place_is_waited_out(path):
    async with opened(path) as log, aclosing(log.read(await fill(log, 1), 0)) as reading:
        await take(reading, 1)
        path.write_text("junk" * 100)
        await assert_stops(reading)
        with pytest.raises(LogUnavailable, match="not a Wakeline log"):
            await log.bounds()
        await write_log_file(path, "incident", ENTRIES[:2], overwrite=True)
        await log.append("shim", b"next")
        assert await read_all(log) == [*ENTRIES[:2], Entry(102, "shim", b"next")]


@pytest.mark.parametrize("limit", ["disk", "max_bytes"])
async def test_a_full_log_drops_nothing_and_recovers(path, limit):
    async with opened(path, max_bytes=250_000 if limit == "max_bytes" else None) as log:
        if limit == "disk":
            await log._file.rows("PRAGMA max_page_count = 18")  # SQLite fails as on a full disk.
        for _ in range(2):
            await log.append("shim", b"x" * 100_000)
        with pytest.raises(LogFull):
            await log.append("shim", b"x" * 100_000)
        assert len(await read_all(log)) == 2
        await log.trim(2)
        await log.append("shim", b"x" * 100_000)
        assert (await log.bounds()).last == 3
