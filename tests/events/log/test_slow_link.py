"""A link at 100 kB/s is slow, and a link that carries nothing is dead."""

import asyncio
import json
from contextlib import aclosing, asynccontextmanager

import nats
import pytest

from support.logs import fill, opened, read_all, take
from support.nats import NatsServer, subscribed
from support.objects import node, pod
from support.programs import until, until_async
from support.proxy import Proxy
from support.services import Services
from support.stories import story
from support.transcript import node_seen
from wakeline.events.log.interface import LogUnavailable
from wakeline.events.log.memory import MemoryLog
from wakeline.events.log.nats_connection import NoAnswer
from wakeline.events.log.nats_watchdog import TICK_SECONDS, Traffic, Watchdog
from wakeline.events.record import encode_event
from wakeline.services.common.runtime.clock import Clock
from wakeline.services.common.runtime.host import Host

real = pytest.mark.real


@pytest.fixture
def server(tmp_path):
    with NatsServer(tmp_path / "nats") as running:
        yield running


@pytest.fixture
def link(server):
    with Proxy(server.port) as proxy:
        proxy.throttle(100_000)
        proxy.url = f"nats://127.0.0.1:{proxy.port}"
        yield proxy


class IdleShim:
    name = "shim"

    async def lead(self, writer):
        await asyncio.Event().wait()


@asynccontextmanager
async def hosted(log):
    host = Host(log, [IdleShim()], clock=Clock(), instance="test", homes={})
    running = asyncio.create_task(host.run())
    try:
        yield host.leaderships[0]
    finally:
        running.cancel()
        await asyncio.wait([running])


@real
def test_pods_bind_through_a_first_sync_and_no_service_complains(link, real_cluster, tmp_path):
    real_cluster.create(node("n", "100", "100Gi", pods=1000))
    real_cluster.create_all(pod(f"p{number}") for number in range(250))
    with Services(tmp_path, link.url, real_cluster.kubeconfig) as services:
        services.start_all()
        until("every pod to be bound", lambda: len(real_cluster.placements()) == 250, 120)
        for child in services.children.values():
            assert "NATS" not in child.output()
    assert link.connections == 2 * len(services.children)


@real
async def test_a_standby_on_a_fast_link_waits_for_a_large_record_and_not_for_a_dead_link(
    server, link
):
    async with opened(link.url) as slow, opened(server.url) as fast, hosted(slow) as leader:
        writer = await until_async("a leader", lambda: leader.writer)
        async with hosted(fast) as standby:
            # Each way takes longer than a request, a ping or a heartbeat may.
            async with asyncio.timeout(60):
                await writer.append([node_seen("n", labels={"large": "x" * 560_000})])
            assert (writer.current, standby.writer, link.connections) == (True, None, 2)
            assert (await fast.bounds()).last == 2
            link.black_hole()
            await until_async("the standby to lead", lambda: standby.writer, 15)


@real
async def test_a_long_upload_needs_no_heartbeats_and_pulls_stay_small(server, link):
    async with opened(link.url) as log, await nats.connect(server.url) as listener:
        async with opened(server.url) as fast:
            log_id = await fill(fast, 0)
            for _ in range(40):
                await fast.append("shim", b"x" * 10_000)
        pulls = await subscribed(listener, "$JS.API.CONSUMER.MSG.NEXT.>")
        entries, _ = await asyncio.gather(read_all(log), log.append("shim", b"x" * 450_000))
        assert (len(entries), link.connections, (await log.bounds()).log_id) == (40, 2, log_id)
        sent = [json.loads((await pulls.next_msg()).data) for _ in range(pulls.pending_msgs)]
        assert max(pull.get("max_bytes", 0) for pull in sent) <= 128 * 1024


@real
async def test_a_reader_hears_heartbeats_while_a_large_record_comes(server, link):
    beats = []
    async with opened(server.url) as fast:
        log_id = await fill(fast, 0)
        await fast.append("shim", b"x" * 900_000)
        async with opened(link.url, writable=False) as log:
            log.on_beat(lambda *_: beats.append(link.down.carried_bytes))
            async with aclosing(log.read(log_id, 0)) as reading:
                taking = asyncio.create_task(take(reading, 1))
                await until_async("the record to start", lambda: link.down.carried_bytes > 20_000)
                await fast.beat("shim", "token")
                [carried_bytes] = await until_async("the heartbeat", lambda: beats)
                assert carried_bytes < 900_000
                link.throttle(None)
                await taking


@real
async def test_a_link_that_is_dead_one_way_is_noticed_though_heartbeats_come(server, link):
    async def beat():
        while True:
            await other.beat("shim", "token")
            await asyncio.sleep(0.1)

    beats = []
    async with opened(link.url) as log, opened(server.url) as other:
        log.on_beat(lambda *heard: beats.append(heard))
        async with aclosing(log.read(await fill(log, 0), 0)) as reading:
            await anext(reading)
            link.up.swallowing = True
            beating = asyncio.create_task(beat())
            with pytest.raises(LogUnavailable, match="stopped answering"):
                await log.append("shim", b"swallowed")
            beating.cancel()
    assert beats


@real
async def test_a_request_that_arrives_and_gets_no_answer_times_out(server):
    async with opened(server.url) as log, await nats.connect(server.url) as mute:
        await subscribed(mute, "mute")
        with pytest.raises(NoAnswer, match=r"within 0\.1 s"):
            await (await log._reconnector.connection()).request("mute", b"", 0.1)


@pytest.mark.parametrize(
    ("ahead_bytes", "answers_per_s", "heartbeats_per_s", "dead_after_s"),
    [
        pytest.param(0, 0, 0, 3, id="silent"),
        pytest.param(1_000_000, 0, 0, 3, id="silent during an upload"),
        pytest.param(0, 0, 50_000, 3, id="only heartbeats"),
        pytest.param(100_000, 0, 1000, 103, id="an upload that never ends"),
        pytest.param(0, 100, 1000, None, id="a slow download"),
    ],
)
def test_when_a_ping_is_given_up(ahead_bytes, answers_per_s, heartbeats_per_s, dead_after_s):
    traffic = Traffic()
    traffic.sent_bytes = ahead_bytes
    watchdog = Watchdog(traffic)

    def tick():
        traffic.received_bytes += (answers_per_s + heartbeats_per_s) * TICK_SECONDS
        traffic.unasked_bytes += heartbeats_per_s * TICK_SECONDS
        watchdog.tick()
        return watchdog.dead

    assert next((n * TICK_SECONDS for n in range(1, 1000) if tick()), None) == dead_after_s


class Port:
    """One process's way to a log in memory."""

    def __init__(self, log, read_delay_s=0):
        self._log, self._read_delay_s = log, read_delay_s

    def __getattr__(self, name):
        return getattr(self._log, name)

    async def read(self, log_id, after):
        async with aclosing(self._log.read(log_id, after)) as batches:
            async for batch in batches:
                await asyncio.sleep(self._read_delay_s if batch.entries else 0)
                yield batch


@story
async def test_a_claim_and_a_record_that_are_read_back_late_are_sent_once_and_keep_the_term():
    log = MemoryLog("log")
    async with hosted(Port(log, read_delay_s=20)) as leader:
        await until_async("a claim", lambda: log.entries)
        async with hosted(log) as standby:
            writer = await until_async("a leader", lambda: leader.writer)
            await writer.append([node_seen("n")])
            assert (len(log.entries), standby.writer) == (2, None)


@pytest.mark.parametrize("acknowledged", [False, True])
@story
async def test_a_leader_whose_records_are_refused_or_lost_is_replaced(acknowledged):
    async def lose(writer, data):
        if not acknowledged:
            raise LogUnavailable("Refused.")

    log = MemoryLog("log")
    async with hosted(port := Port(log)) as leader:
        writer = await until_async("a leader", lambda: leader.writer)
        async with hosted(log) as standby:
            port.append = lose
            appending = asyncio.create_task(writer.append([node_seen("n")]))
            await until_async("the standby to lead", lambda: standby.writer, 8)
            appending.cancel()


@story
async def test_only_events_that_must_stay_together_make_a_large_record():
    log = MemoryLog("log")
    events = [node_seen(f"n{number}", labels={"a": "x" * 1000}) for number in range(500)]
    async with hosted(log) as leader:
        writer = await until_async("a leader", lambda: leader.writer)
        await writer.append_encoded([encode_event(event) for event in events])
        assert max(len(entry.data) for entry in log.entries) < 140_000
        before = len(log.entries)
        await writer.append(events)
        assert len(log.entries) == before + 1
