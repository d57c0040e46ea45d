"""The JetStream log on real servers that die, fill up and fall silent."""

import asyncio
import json
import shutil
from contextlib import aclosing

import nats
import pytest

from support.logs import assert_stops, fill, opened, read_all, retried, take
from support.nats import NatsCluster, NatsServer, subscribed
from support.programs import until_async
from support.proxy import Proxy
from wakeline.events.errors import InputError
from wakeline.events.log import jetstream_reader as reader
from wakeline.events.log.interface import Entry, LogFull, LogUnavailable

pytestmark = pytest.mark.real


@pytest.fixture
def server(tmp_path):
    with NatsServer(tmp_path) as running:
        yield running


@pytest.fixture(autouse=True)
def silent(capfd, caplog):
    yield
    assert capfd.readouterr().err == ""
    assert caplog.get_records("call") == []


async def test_acked_records_and_heartbeats_survive_kill_9(server):
    beats = []
    async with opened(server.url) as log:
        log.on_beat(lambda *beat: beats.append(beat))
        log_id = await fill(log, 20)
        async with aclosing(log.read(log_id, 0)) as reading:
            entries = await take(reading, 20)
            server.kill()
            await assert_stops(reading)
        with pytest.raises(LogUnavailable):
            await log.append("shim", b"never sent")
        await log.beat("shim", "never sent")
        server.start()
        assert (await retried(log.bounds)).log_id == log_id
        assert await read_all(log) == entries
        await log.beat("shim", "back")
        assert await until_async("a heartbeat", lambda: beats) == [("shim", "back")]


async def test_a_store_restored_from_a_backup_or_wiped_is_noticed(server, tmp_path):
    async with opened(server.url) as log:
        log_id = await fill(log, 2)
        server.stop()
        shutil.copytree(server.store, tmp_path / "backup")
        server.start()
        await retried(lambda: fill(log, 2, "lost"))
        cursor = await log.get(4)
        server.kill()
        shutil.rmtree(server.store)
        shutil.copytree(tmp_path / "backup", server.store)
        server.start()
        assert await retried(lambda: fill(log, 5, "other")) == log_id
        await assert_stops(log.read(log_id, cursor))
        server.kill()
        shutil.rmtree(server.store)
        server.start()
        assert (await retried(log.bounds)).log_id != log_id


@pytest.mark.parametrize("busy", [False, True])
async def test_a_purge_stops_a_reader_even_if_writers_carry_on(server, busy):
    async with opened(server.url) as log, await nats.connect(server.url) as admin:
        async with aclosing(log.read(await fill(log, 3), 3)) as reading:
            await anext(reading)
            await admin.jetstream().purge_stream("wakeline-default")
            if busy:
                await log.append("shim", b"after")
            with pytest.raises(LogUnavailable, match="purged"):
                await take(reading, 2)
        bounds = await log.bounds()
        assert (bounds.first, bounds.last) == (4, 3 + busy)


async def test_the_next_pull_is_sent_before_the_last_can_expire_in_silence(server, monkeypatch):
    pull = json.loads(reader._PULL)
    assert pull["expires"] / 1e9 > reader._RENEW_PULL_SECONDS + reader._CHECK_SECONDS
    monkeypatch.setattr(reader, "_PULL", json.dumps(pull | {"expires": 3600 * 10**9}).encode())
    monkeypatch.setattr(reader, "_RENEW_PULL_SECONDS", 0)
    async with opened(server.url) as log, await nats.connect(server.url) as listener:
        log_id = await fill(log, 0)
        pulls = await subscribed(listener, "$JS.API.CONSUMER.MSG.NEXT.>")
        async with aclosing(log.read(log_id, 0)) as reading:
            taking = asyncio.create_task(take(reading, 1))
            for _ in range(3):
                await pulls.next_msg(timeout=30)
            await log.append("shim", b"once")
            assert await taking == [Entry(1, "shim", b"once")]


async def test_a_long_replay_is_whole_and_leaves_no_consumer(server):
    async with opened(server.url) as log:
        await log.bounds()
        # Pulls end on their count among the small records, and on their bytes among the rest.
        sent = [b"%d " % n + b"." * (n % 2000 if n > 5000 else 0) for n in range(10_000)]
        for start in range(0, len(sent), 500):
            await asyncio.gather(*(log.append("shim", data) for data in sent[start : start + 500]))
        assert [entry.data for entry in await read_all(log)] == sent
        await until_async("no consumer", lambda: server.stream()["state"]["consumer_count"] == 0)


async def test_a_full_stream_drops_nothing_and_recovers(server):
    async with opened(server.url, max_bytes=250_000) as log:
        await log.bounds()
        for _ in range(2):
            await log.append("shim", b"x" * 100_000)
        with pytest.raises(LogFull, match="no room"):
            await log.append("shim", b"x" * 100_000)
        assert len(await read_all(log)) == 2
        await log.trim(2)
        await log.append("shim", b"x" * 100_000)
        assert [entry.sequence for entry in await read_all(log)] == [2, 3]


async def test_stream_settings_change_only_when_asked(server):
    ids = set()
    for asked, expected in ((10**6, 10**6), (None, 10**6), (10**7, 10**7)):
        async with opened(server.url, max_bytes=asked) as log:
            ids.add((await log.bounds()).log_id)
        config = server.stream()["config"]
        assert config["max_bytes"] == expected
        assert (config["discard"], config["storage"]) == ("new", "file")
    assert len(ids) == 1


@pytest.mark.parametrize("old_limit", [None, 10**7])
@pytest.mark.parametrize("new_limit", [300_000, 520_000], ids=["below", "barely above"])
async def test_a_lower_limit_waits_until_the_log_is_trimmed(server, caplog, old_limit, new_limit):
    async with opened(server.url, max_bytes=old_limit) as log:
        await log.bounds()
        for _ in range(5):
            await log.append("shim", b"x" * 100_000)
    async with opened(server.url, max_bytes=new_limit) as log:
        await log.bounds()
        assert len(await read_all(log)) == 5
        assert server.stream()["config"]["max_bytes"] == (old_limit or -1)
        await log.trim(5)
        await log.bounds()
        assert server.stream()["config"]["max_bytes"] == new_limit
        assert [entry.sequence for entry in await read_all(log)] == [5]
    [warning] = caplog.messages
    assert f"a limit of {new_limit:,} could make NATS drop" in warning
    caplog.clear()


async def test_fewer_replicas_lose_nothing_and_do_not_wait_for_a_lower_limit(tmp_path, caplog):
    with NatsCluster(tmp_path) as cluster:
        async with opened(cluster.url, replicas=3) as log:
            await retried(log.bounds)
            await fill(log, 20)
        async with opened(cluster.url, replicas=1, max_bytes=100) as log:
            await retried(log.bounds)
            assert len(await retried(lambda: read_all(log))) == 20
        configs = [each.stream()["config"] for each in cluster.servers if each.stream()]
        assert (1, -1) in [(each["num_replicas"], each["max_bytes"]) for each in configs]
    caplog.clear()


async def test_a_small_payload_limit_is_named_and_breaks_nothing(tmp_path):
    with NatsServer(tmp_path, "max_payload: 4096") as server:
        async with opened(server.url) as log:
            await log.bounds()
            with pytest.raises(LogUnavailable, match="max_payload"):
                await log.append("shim", b"x" * 4097)
            await log.append("shim", b"x" * 4096)
            assert (await log.bounds()).last == 1


async def test_a_limit_on_the_size_of_a_pull_is_kept(tmp_path):
    server = NatsServer(tmp_path)
    server.jetstream = "limits { max_request_batch: 7 }"
    with server:
        async with opened(server.url) as log:
            await fill(log, 30)
            assert [entry.sequence for entry in await read_all(log)] == list(range(1, 31))


async def test_a_client_closed_by_a_server_error_is_replaced(server):
    async with opened(server.url) as log:
        await fill(log, 1)
        client = (await log._reconnector.connection())._client
        await client.publish("a", b"x" * client.max_payload, headers={"over": "the limit"})
        await until_async("nats-py to give up", lambda: client.is_closed)
        assert (await retried(log.bounds)).last == 1


async def test_a_reader_creates_nothing_and_names_the_clusters_there_are(server):
    async with opened(server.url, cluster="east") as log:
        await fill(log, 1)
    with pytest.raises(InputError, match=r"no log for the cluster 'default'.*'east'"):
        async with opened(server.url, writable=False):
            pass
    assert server.stream() == {}
    async with opened(server.url, writable=False, cluster="east") as log:
        assert len(await read_all(log)) == 1


async def test_a_dead_link_is_noticed_and_nothing_is_sent_late(server):
    with Proxy(server.port) as proxy:
        async with opened(f"nats://127.0.0.1:{proxy.port}") as log:
            async with aclosing(log.read(await fill(log, 1), 1)) as reading:
                await anext(reading)
                proxy.black_hole()
                with pytest.raises(LogUnavailable):
                    await log.append("shim", b"swallowed")
                await assert_stops(reading)
            proxy.heal()
            await retried(log.bounds)
            await log.append("shim", b"next")
            assert await log.last_from("shim") == Entry(2, "shim", b"next")
            async with aclosing(log.read((await log.bounds()).log_id, 2)) as reading:
                await anext(reading)
                proxy.cut()
                await assert_stops(reading)


async def test_a_silent_address_does_not_hide_a_live_one(server):
    with Proxy(server.port) as proxy:
        proxy.black_hole()
        for _ in range(4):
            async with opened(f"nats://127.0.0.1:{proxy.port}, {server.url}") as log:
                assert (await log.bounds()).last == 0


async def test_three_servers_lose_the_streams_leader_and_no_acked_record(tmp_path):
    seen = []

    async def follow():
        async with aclosing(reader.read(log_id, seen[-1] if seen else 0)) as reading:
            async for batch in reading:
                seen.extend(batch.entries)
                if seen and seen[-1].data == b"end":
                    return

    with NatsCluster(tmp_path) as cluster:
        async with opened(cluster.url, replicas=3) as log, opened(cluster.url) as reader:
            log_id = (await retried(log.bounds)).log_id
            follower = asyncio.create_task(retried(follow))
            sent = [b"%d" % number for number in range(20)] + [b"end"]
            for data in sent:
                if data == b"10":
                    (await until_async("a stream leader", cluster.stream_leader)).kill()
                await retried(lambda data=data: log.append("shim", data))
            await follower
    assert [entry.sequence for entry in seen] == list(range(1, len(seen) + 1))
    assert list(dict.fromkeys(entry.data for entry in seen)) == sent


async def test_both_services_that_race_to_create_a_log_get_it(server):
    # nats-server 2.9 tells the loser that subjects overlap in about one race of thirty.
    for number in range(200):
        cluster = f"race-{number}"
        async with (
            opened(server.url, cluster=cluster) as a,
            opened(server.url, cluster=cluster) as b,
        ):
            first, second = await asyncio.gather(a.bounds(), b.bounds())
            assert first == second


async def test_another_stream_on_the_logs_subjects_is_named_as_the_cause(server):
    async with await nats.connect(server.url) as client, opened(server.url) as log:
        await client.jetstream().add_stream(name="other", subjects=["wakeline.>"])
        with pytest.raises(LogUnavailable, match="subjects overlap"):
            await log.bounds()
