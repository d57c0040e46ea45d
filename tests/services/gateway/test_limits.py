"""What the gateway and the agent hold for clients and servers that are slow or say too much."""

import asyncio
import gc
import gzip
import io
import random
import re
import resource
import sys
import weakref
from contextlib import AsyncExitStack, aclosing, suppress
from pathlib import Path

import orjson
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer as Backend

from support.gateway import gateway_before, status_on
from support.programs import until_async
from support.services import run
from support.serving import TENSOR, Site
from support.stories import story
from wakeline.services.agent.http_server import HttpModelServer
from wakeline.services.agent.ports import LoadError, ServerDown
from wakeline.services.common.telemetry.listening import MOST_HEAD_BYTES, MOST_WAITING_CONNECTIONS
from wakeline.services.gateway.bodies import pieces
from wakeline.services.gateway.budget import CALL_BYTES, CLIENTS, MIRRORS, Budget
from wakeline.services.gateway.calls import Answer, Rejected, Request
from wakeline.services.gateway.service import MOST_MIRRORED
from wakeline.services.simulation.serving import experiment, model, pipeline

MIB = 2**20
SMALL = ("--max-request-size", "1Mi", "--max-in-flight-size", "4Mi")


async def echo(request):
    return web.Response(body=await request.read())


def endless(status=200):
    async def handle(request):
        response = web.StreamResponse(status=status)
        await response.prepare(request)
        with suppress(ConnectionError):
            while True:
                await response.write(b" " * 65536)
        return response

    return handle


async def test_unfinished_uploads_and_a_stuck_model_leave_room_for_others(tmp_path):
    calls, release = [], asyncio.Event()

    async def stuck(request):
        calls.append(await request.read())
        await release.wait()
        return web.Response()

    body = bytes(range(256)) * 4096
    async with gateway_before({"echo": echo, "stuck": stuck}, tmp_path, *SMALL) as front:
        # These are answered though no byte of their bodies has come.
        for name, status in (("ghost", 404), ("ghost.pipeline", 404), ("unloaded", 503)):
            assert await status_on(await front.begin(name, MIB)) == status

        uploads = [await front.begin("echo", MIB, body[1:]) for _ in range(20)]
        answers = asyncio.as_completed(
            waits := [asyncio.create_task(status_on(r)) for r in uploads]
        )
        assert [await next(answers) for _ in range(17)] == [503] * 17
        assert await front.infer("echo", body) == (200, body)
        for task, writer in zip(waits, front.writers[3:], strict=True):
            task.cancel()
            writer.transport.abort()

        first = asyncio.create_task(front.infer("stuck", body))
        await until_async("the first call", lambda: calls)
        later = asyncio.as_completed([front.infer("stuck", body) for _ in range(10)])
        assert [(await next(later))[0] for _ in range(8)] == [503] * 8
        assert await front.infer("echo", body) == (200, body)
        release.set()
        assert (await first)[0] == 200
        await asyncio.gather(*later)


async def test_a_client_that_stops_is_cut_off_and_an_answer_has_a_limit(tmp_path):
    async def large(request):
        return web.Response(body=b" " * 32 * MIB)

    async def compressed(request):
        return web.Response(
            body=gzip.compress(b" " * 65 * MIB), headers={"Content-Encoding": "gzip"}
        )

    handlers = {"echo": echo, "large": large, "endless": endless(), "compressed": compressed}
    async with gateway_before(handlers, tmp_path, "--client-timeout-seconds", "0.5") as front:
        unread = await front.begin("large", 0)
        assert await status_on(unread) == 200
        for _ in range(2):
            trickle = asyncio.create_task(status_on(await front.begin("echo", MIB)))
            while not trickle.done():
                front.writers[-1].write(b" ")
                await asyncio.sleep(0.05)
            assert await trickle == 408

        asked = orjson.dumps({"inputs": [TENSOR]})
        for name in ("endless", "compressed", "endless.pipeline"):
            status, answer = await front.infer(name, asked)
            assert (status, b"limit of 64Mi" in answer) == (502, True)
        with suppress(ConnectionError):
            assert len(await unread.read()) < 32 * MIB


async def sent_to(front, data):
    reader, writer = await asyncio.open_connection("127.0.0.1", front.port)
    front.writers.append(writer)
    writer.write(data)
    return reader


async def test_a_head_has_a_size_and_a_time(tmp_path):
    start = b"GET /healthz HTTP/1.1\r\nHost: a\r\nAuthorization: " + b"t" * 16000 + b"\r\nCookie: "
    full = start.ljust(MOST_HEAD_BYTES - 4, b"c") + b"\r\n\r\n"
    async with gateway_before({"echo": echo}, tmp_path, "--client-timeout-seconds", "1") as front:
        kept, writer = await sent_to(front, full), front.writers[-1]
        assert b" 200 " in await kept.readuntil(b"\r\n\r\n")
        assert await status_on(await sent_to(front, start.ljust(MOST_HEAD_BYTES, b"c"))) == 431

        trickle = asyncio.create_task(status_on(await sent_to(front, start)))
        while not trickle.done():
            front.writers[-1].write(b"c")
            await asyncio.wait([trickle], timeout=0.3)
        assert await trickle == 408

        # Neither an idle connection's time nor the bytes of earlier requests count.
        post = b"POST /v2/models/echo/infer HTTP/1.1\r\nHost: a\r\nContent-Length: 300000\r\n\r\n"
        writer.write((post + b"x" * 300_000 + full) * 10 + full * 40)
        for size in [300_000, 0] * 10 + [0] * 40:
            assert b" 200 " in await kept.readuntil(b"\r\n\r\n")
            assert await kept.readexactly(size) == b"x" * size
        writer.write(start)
        assert await status_on(kept) == 408


async def test_no_kind_of_body_counts_as_a_head(tmp_path):
    body = random.Random(0).randbytes(2 * MIB) + b" " * 8 * MIB

    async def chunked():
        for piece in pieces(body):
            yield piece

    async with gateway_before({"echo": echo}, tmp_path) as front:
        for data, headers in (
            (chunked(), {}),
            (io.BytesIO(gzip.compress(body)), {"Content-Encoding": "gzip"}),
            (io.BytesIO(body), {"Connection": "Upgrade", "Upgrade": "h2c"}),
            (io.BytesIO(body), {"Expect": "100-continue"}),
        ):
            async with front.client.post("/v2/models/echo/infer", data=data, headers=headers) as r:
                assert await r.read() == body


async def test_the_stillest_connection_makes_room_but_not_one_that_waits_for_a_model(tmp_path):
    called, release = asyncio.Event(), asyncio.Event()

    async def stuck(request):
        called.set()
        await release.wait()
        return web.Response()

    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 2 * MOST_WAITING_CONNECTIONS), hard))
    flags = ("--client-timeout-seconds", "600")
    async with gateway_before({"echo": echo, "stuck": stuck}, tmp_path, *flags) as front:
        served = await front.begin("stuck", 0)
        await called.wait()
        stalled = [await sent_to(front, b"GET /") for _ in range(MOST_WAITING_CONNECTIONS)]
        assert await status_on(await front.begin("echo", 0)) == 200
        with suppress(ConnectionError):
            assert await asyncio.wait_for(stalled[0].read(), 30) == b""
        assert not stalled[1].at_eof()
        release.set()
        assert await status_on(served) == 200


@pytest.mark.skipif(sys.platform != "linux", reason="It reads /proc.")
async def test_the_memory_of_unread_answers_is_given_back(tmp_path):
    async def large(request):
        return web.Response(body=b" " * 12 * MIB)

    def resident_mib():
        status = Path(f"/proc/{front.process.pid}/status").read_text()
        return int(re.search(r"VmRSS:\s+(\d+)", status)[1]) // 1024

    async with gateway_before(
        {"large": large}, tmp_path, "--client-timeout-seconds", "600"
    ) as front:
        before_mib = resident_mib()
        assert (await front.infer("large"))[0] == 200
        for _ in range(12):
            assert await status_on(await front.begin("large", 0)) == 200
        # The last answer stays, so a heap could not shrink from its top.
        for writer in front.writers[:-1]:
            writer.transport.abort()
        await until_async("the memory to be freed", lambda: resident_mib() < before_mib + 40)


def test_a_budget_too_small_for_one_request_is_refused():
    result = run("gateway", "--max-in-flight-size", "16Mi")
    assert result.returncode != 0
    assert "no room for one request of 16Mi" in result.stderr


@pytest.mark.parametrize(
    ("groups", "dropped"),
    [
        pytest.param([CLIENTS, CLIENTS, "a/b"], 0, id="the stillest client"),
        pytest.param(["a/slow", "a/slow", CLIENTS], 1, id="a slow model's newest call"),
        pytest.param(["a/b", "a/b", MIRRORS], 2, id="a mirror before all"),
    ],
)
@story
async def test_who_gives_way(groups, dropped):
    async def wait(group):
        async with budget.hold(group) as hold:
            hold.take(MIB)
            await asyncio.sleep(10)

    budget = Budget(3 * (MIB + CALL_BYTES))
    waiting = [asyncio.create_task(wait(group)) for group in [*groups, "a/new"]]
    outcomes = await asyncio.gather(*waiting, return_exceptions=True)
    assert {n: each.status for n, each in enumerate(outcomes) if each} == {dropped: 503}
    assert budget.held_bytes == 0


@story
async def test_a_request_that_could_never_fit_drops_no_other():
    budget = Budget(MIB)
    async with AsyncExitStack() as stack:
        await stack.enter_async_context(budget.hold(MIRRORS))
        with pytest.raises(Rejected):
            async with budget.hold("a/b") as hold:
                hold.take(MIB)
        assert budget.held_bytes == CALL_BYTES


@story
async def test_the_copies_that_a_pipeline_makes_count():
    site, names = Site(), [f"m{number}" for number in range(8)]
    wide = pipeline("wide", steps=[{"name": name} for name in names], output={"steps": ["m0"]})
    narrow = pipeline("narrow", steps=[{"name": "m0"}], output={"steps": ["m0"]})
    await site.serve(*map(model, names), wide, narrow)
    body = orjson.dumps({"inputs": [TENSOR | {"data": ["x" * MIB]}]})

    async def status_of(name):
        async with Budget(4 * MIB).hold(name) as hold:
            return (await site.gateway.infer("default", name, Request(body, {}, hold.take))).status

    assert [await status_of(f"{name}.pipeline") for name in ("narrow", "wide")] == [200, 503]


@pytest.mark.parametrize("cancelled", [False, True])
@story
async def test_a_pipeline_that_fails_or_is_cancelled_is_freed_without_a_collection(cancelled):
    async def refuse(name, request):
        await asyncio.sleep(1)
        return Answer(500, b"no")

    def charge(size_bytes):
        pass

    site, alive = Site(servers=["a"]), weakref.ref(charge)
    steps = [{"name": "one"}, {"name": "two", "inputs": ["one"]}]
    await site.serve(
        model("one"), model("two"), pipeline("p", steps=steps, output={"steps": ["two"]})
    )
    site.servers["a"].answer = refuse
    request = Request(orjson.dumps({"inputs": [TENSOR]}), {}, charge)
    gc.disable()
    try:
        with suppress(TimeoutError):
            async with asyncio.timeout(0.5 if cancelled else 2):
                assert (await site.gateway.infer("default", "p.pipeline", request)).status == 500
        del request, charge
        await asyncio.sleep(1)
        assert alive() is None
    finally:
        gc.enable()


@story
async def test_a_stuck_mirror_keeps_to_the_budget_and_holds_up_no_other_mirror():
    site, copies = Site(servers=["a"]), []
    splits = [experiment(f"to-{name}", {"iris": 1}, mirror={"name": name}) for name in "xy"]
    await site.serve(*map(model, ["iris", "x", "y"]), *splits)
    answer = site.servers["a"].answer

    async def stick(name, request):
        if "iris" not in name:
            copies.append(name.split("_")[1])
            await asyncio.sleep(50)
        return await answer(name, request)

    site.servers["a"].answer = stick
    for name in ["x"] * (MOST_MIRRORED + 1) + ["y"]:
        await site.infer(f"to-{name}.experiment")
    assert (copies.count("x"), copies.count("y")) == (MOST_MIRRORED, 1)

    site.gateway.budget = budget = Budget(4 * MIB)
    body = orjson.dumps({"inputs": [TENSOR]}) + b" " * MIB
    for _ in range(10):
        assert (await site.gateway.infer("default", "to-y.experiment", Request(body))).status == 200
    assert budget.held_bytes == 3 * (len(body) + CALL_BYTES)


@pytest.mark.parametrize("status", [200, 500])
async def test_an_agent_stops_reading_an_endless_answer(status):
    application = web.Application()
    application.router.add_post("/{path:.*}", endless(status))
    async with (
        Backend(application, host="127.0.0.1") as backend,
        aclosing(HttpModelServer(f"http://127.0.0.1:{backend.port}")) as server,
    ):
        with pytest.raises(ServerDown, match="more than 8 MiB"):
            await server.index()
        if status == 200:
            await server.load("iris")
        else:
            with pytest.raises(LoadError, match="500: an answer of more than 8 MiB"):
                await server.load("iris")
