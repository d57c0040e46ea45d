"""How the client fails: against a scripted server, and against a real one that is disturbed."""

import asyncio
import json
from contextlib import AsyncExitStack, aclosing, suppress

import pytest
from aiohttp import web
from aiohttp.test_utils import RawTestServer

from support import objects
from support.programs import free_port
from wakeline.services.common.kube.client import Client
from wakeline.services.common.kube.http.session import Limits
from wakeline.services.common.kube.interface import (
    CONFIG_MAPS,
    PODS,
    Expired,
    Refused,
    Scope,
    Throttled,
    Unavailable,
)
from wakeline.services.common.kube.kubeconfig import Access, Cluster, User, find_access

NS = "default"
ADDED = b'{"type":"ADDED","object":{"n":1}}\n'
GONE = b'{"type":"ERROR","object":{"kind":"Status","code":410,"reason":"Expired"}}\n'


@pytest.fixture
async def stack():
    async with AsyncExitStack() as stack:
        yield stack


@pytest.fixture
def client(stack):
    def make(access, rate_limit=None, **limits):
        kube = Client(access, rate_limit=rate_limit, limits=Limits(**limits))
        stack.push_async_callback(kube.close)
        return kube

    return make


@pytest.fixture
def scripted(stack, client):
    async def serve(handler, **options):
        server = await stack.enter_async_context(RawTestServer(handler, host="127.0.0.1"))
        cluster = Cluster(f"http://127.0.0.1:{server.port}/prefix")
        return client(Access(cluster, User(token="secret"), "a test"), **options)

    return serve


async def test_a_body_that_cannot_be_encoded_is_refused(client):
    kube = client(Access(Cluster(f"http://127.0.0.1:{free_port()}"), User(), "a test"))
    nested = {}
    for _ in range(300):
        nested = {"a": nested}
    # A custom kind's free-form part can hold either, and a service may send that part on.
    for spec in ({"priority": 10**20}, nested):
        with pytest.raises(Refused, match="cannot be sent"):
            await kube.create(PODS, NS, {"spec": spec})


def streaming(*pieces, then_silence=False):
    async def handler(request):
        if "watch" not in request.query:
            return web.json_response({})
        reply = web.StreamResponse()
        await reply.prepare(request)
        for piece in pieces:
            await reply.write(piece)
            await asyncio.sleep(0.01)
        while then_silence and request.transport:
            await asyncio.sleep(0.02)
        return reply

    return handler


async def drain(stream, seen):
    async for batch in stream:
        seen += [change.type for change in batch]


@pytest.mark.parametrize(
    ("status", "headers", "kind", "wait_s"),
    [
        (429, {"Retry-After": "7"}, Throttled, 7),
        (429, {"Retry-After": "999999"}, Throttled, 60),
        (429, {"Retry-After": "tomorrow"}, Throttled, 0),
        (503, {"Retry-After": "1"}, Unavailable, 1),
        (410, {}, Expired, 0),
        (401, {}, Refused, 0),
        (307, {"Location": "/elsewhere"}, Unavailable, 0),
    ],
)
async def test_a_refusal_is_reported_and_not_retried(scripted, status, headers, kind, wait_s):
    requests = []

    async def handler(request):
        requests.append((request.path, request.headers.get("Authorization")))
        return web.Response(status=status, headers=headers, text="<p>\nNot\x1b[2J now</p>")

    with pytest.raises(kind) as error:
        await (await scripted(handler)).bind(NS, "a", "uid", "1", "n")
    assert (error.value.status, error.value.retry_after_s) == (status, wait_s)
    assert str(error.value).isprintable()
    # No token either, since this server has no TLS.
    assert requests == [("/prefix/api/v1/namespaces/default/pods/a/binding", None)]


async def test_a_write_whose_reply_is_lost_is_not_sent_again(scripted):
    methods = []

    async def handler(request):
        methods.append(request.method)
        if request.method != "GET":
            request.transport.abort()
        return web.json_response({})

    kube = await scripted(handler)
    for write in (
        lambda: kube.delete(PODS, NS, "a", "uid"),
        lambda: kube.update(PODS, NS, objects.pod("a")),
        lambda: kube.bind(NS, "a", "uid", "1", "n"),
    ):
        await kube.get(PODS, NS, "a")
        with pytest.raises(Unavailable, match="connection broke"):
            await write()
    assert methods == ["GET", "DELETE", "GET", "PUT", "GET", "POST"]


async def test_a_list_whose_token_expires_does_not_look_complete(scripted):
    async def handler(request):
        if request.query.get("continue") == "a+b/=":
            return web.json_response({"reason": "Expired"}, status=410)
        metadata = {"resourceVersion": "5", "continue": "a+b/="}
        return web.json_response({"metadata": metadata, "items": [{}]})

    pages = (await scripted(handler)).list_pages(PODS)
    assert (await anext(pages)).version == "5"
    with pytest.raises(Expired):
        await anext(pages)


async def test_an_answer_that_is_no_list_is_not_an_empty_list(scripted):
    with pytest.raises(Unavailable, match="Check that it is a Kubernetes API server"):
        await anext((await scripted(streaming())).list_pages(PODS))


async def test_changes_are_put_together_from_any_pieces(scripted):
    kube = await scripted(streaming(ADDED[:5], ADDED[5:] + ADDED + ADDED[:-1], b"\n"))
    seen = []
    await drain(kube.watch(PODS, "1"), seen)
    assert seen == ["ADDED"] * 3


@pytest.mark.parametrize(
    ("pieces", "kind", "cause"),
    [
        ([ADDED + GONE + ADDED], Expired, "410"),
        ([ADDED, ADDED[:9]], Unavailable, "middle of a change"),
        ([ADDED + b"x" * 2000], Unavailable, "over 1000 bytes"),
    ],
    ids=["expired", "cut", "endless"],
)
async def test_changes_before_a_fault_are_delivered(scripted, pieces, kind, cause):
    kube = await scripted(streaming(*pieces), watch_line_bytes=1000)
    seen = []
    with pytest.raises(kind, match=cause):
        await drain(kube.watch(PODS, "1"), seen)
    assert seen == ["ADDED"]


async def test_watches_leave_the_connections_to_calls(scripted, stack):
    kube = await scripted(streaming(then_silence=True), connections=1)
    for _ in range(3):
        assert await anext(await stack.enter_async_context(aclosing(kube.watch(PODS, "1")))) == []
    assert await asyncio.wait_for(kube.get(PODS, NS, "a"), 15) == {}


async def test_closing_the_client_ends_its_watches(scripted):
    kube = await scripted(streaming(then_silence=True))
    stream = kube.watch(PODS, "1")
    await anext(stream)
    reading = asyncio.create_task(drain(stream, []))
    await asyncio.sleep(0)
    await kube.close()
    with pytest.raises(Unavailable):
        await asyncio.wait_for(reading, 15)


async def test_calls_beyond_the_burst_wait_for_the_rate_limit(scripted):
    kube = await scripted(streaming(), rate_limit=20)
    loop = asyncio.get_running_loop()
    started = loop.time()
    await asyncio.gather(*(kube.get(PODS, NS, "a") for _ in range(27)))
    assert loop.time() - started > 0.25


async def test_nobody_listens(client):
    server = f"https://127.0.0.1:{free_port()}"
    kube = client(Access(Cluster(server), User(), "a test"))
    for call in (kube.get(PODS, NS, "a"), anext(kube.watch(PODS, "1"))):
        with pytest.raises(Unavailable, match=f"{server}: Connection refused. Check") as error:
            await call
        assert error.value.status == 0


@pytest.mark.real
async def test_a_quiet_watch_ends_in_good_order_after_a_bookmark(real_cluster, client):
    kube = client(find_access(real_cluster.kubeconfig, None), watch_s=6)
    made = await kube.create(PODS, NS, objects.pod("a"))
    stream = kube.watch(PODS, made["metadata"]["resourceVersion"], Scope(labels="x"))
    await anext(stream)
    await kube.create(PODS, NS, objects.pod("not-selected"))
    seen = []
    await drain(stream, seen)
    assert set(seen) == {"BOOKMARK"}


@pytest.mark.real
async def test_a_frozen_server_is_noticed_though_its_sockets_stay_open(real_cluster, client):
    access = find_access(real_cluster.kubeconfig, None)
    version = real_cluster.create(objects.pod("a"))["metadata"]["resourceVersion"]
    stream = client(access, watch_s=2, watch_overdue_s=0.1).watch(PODS, version)
    await anext(stream)
    real_cluster.api_server.pause()
    with pytest.raises(Unavailable, match="did not answer in time"):
        await drain(stream, [])
    with pytest.raises(Unavailable, match="did not answer in time"):
        await client(access, connect_s=0.2).get(PODS, NS, "a")


async def test_a_call_that_gets_no_answer_times_out(scripted):
    async def handler(request):
        while request.transport:
            await asyncio.sleep(0.02)
        return web.Response()

    kube = await scripted(handler, answer_s=0.1)
    for call in (kube.delete(PODS, NS, "a", "uid"), anext(kube.watch(PODS, "1"))):
        with pytest.raises(Unavailable, match="did not answer in time"):
            await call


@pytest.mark.real
async def test_one_client_lives_through_a_restart_of_the_server(real_cluster, client):
    kube = client(find_access(real_cluster.kubeconfig, None))
    made = await kube.create(CONFIG_MAPS, NS, objects.config_map("a"))
    stream = kube.watch(CONFIG_MAPS, made["metadata"]["resourceVersion"])
    await anext(stream)
    real_cluster.stop_api_server()
    with pytest.raises(Unavailable):
        await drain(stream, [])
    with pytest.raises(Unavailable):
        await kube.get(CONFIG_MAPS, NS, "a")
    await asyncio.to_thread(real_cluster.start_api_server)
    assert await kube.get(CONFIG_MAPS, NS, "a") == made


@pytest.mark.real
async def test_calls_go_through_the_proxy_of_the_kubeconfig(real_cluster, client, stack):
    tunnels = []

    async def copy(reader, writer):
        with suppress(OSError):
            while data := await reader.read(2**16):
                writer.write(data)
        writer.close()

    async def tunnel(reader, writer):
        tunnels.append((await reader.readuntil(b"\r\n\r\n")).split()[:2])
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", real_cluster.port)
        writer.write(b"HTTP/1.1 200 OK\r\n\r\n")
        await asyncio.gather(copy(reader, far_writer), copy(far_reader, writer))

    proxy = await stack.enter_async_context(await asyncio.start_server(tunnel, "127.0.0.1", 0))
    address = {"proxy-url": f"http://127.0.0.1:{proxy.sockets[0].getsockname()[1]}"}
    path = real_cluster.write_kubeconfig("proxied", {"token": real_cluster.token}, **address)
    real_cluster.create(objects.pod("a"))
    (page,) = [page async for page in client(find_access(path, None)).list_pages(PODS)]
    assert json.loads(bytes(page.items[0]))["metadata"]["name"] == "a"
    assert tunnels == [[b"CONNECT", f"127.0.0.1:{real_cluster.port}".encode()]]
