"""The HTTP client, against a server that says exactly the bytes that a test gives it."""

import asyncio
import base64
import gc
import socket
import socketserver
import ssl
import threading
import time
from contextlib import AsyncExitStack, suppress

import pytest
import trustme
import uvloop

from support.programs import free_port, missing, until_async
from wakeline.services.common.kube.http.session import Limits, Request, Session
from wakeline.services.common.kube.interface import Unavailable
from wakeline.services.common.kube.kubeconfig import Access, Cluster, User

GET, POST = Request("GET", "/a"), Request("POST", "/a", b"{}")
HANG_UP, SILENCE = "hang up", "silence"
CA = trustme.CA()
USER = User(token="secret")


def ok(body, *headers):
    lines = [b"HTTP/1.1 200 OK", b"Content-Length: %d" % len(body), *headers]
    return b"\r\n".join(lines) + b"\r\n\r\n" + body


def serving_as(name):
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    CA.issue_cert(name).configure_cert(context)
    return context


class Site:
    """`heard` has the number of each request's connection, and its head."""

    def __init__(self, stack):
        self.heard = []
        self.writers = []
        self._stack = stack

    async def listen(self, talk, tls=None, host="127.0.0.1"):
        async def guarded(reader, writer):
            self.writers.append(writer)
            with suppress(OSError, asyncio.IncompleteReadError):
                await talk(reader, writer)
            writer.close()

        server = await asyncio.start_server(guarded, host, 0, ssl=tls)
        self._stack.callback(server.close)
        host = f"[{host}]" if ":" in host else host
        return f"http{'s' if tls else ''}://{host}:{server.sockets[0].getsockname()[1]}"

    async def answering(self, *answers, tls=None, host="127.0.0.1"):
        """Each answer is bytes, or a list of them that may end by hanging up."""
        left = iter(answers)

        async def talk(reader, writer):
            while head := (await reader.readuntil(b"\r\n\r\n")).decode():
                await reader.readexactly(2 * head.startswith("POST"))
                self.heard.append((self.writers.index(writer), head))
                answer = next(left)
                for piece in answer if isinstance(answer, list) else [answer]:
                    if piece == HANG_UP:
                        return
                    if piece != SILENCE:
                        writer.write(piece)
                        await asyncio.sleep(0.001)

        return await self.listen(talk, tls, host)

    def session(self, server, user=USER, **cluster):
        authority = base64.b64encode(CA.cert_pem.bytes()).decode()
        cluster = Cluster(server, certificate_authority_data=authority, **cluster)
        session = Session(Access(cluster, user, "a test"), Limits(), None)
        self._stack.push_async_callback(session.close)
        return session

    def connections(self):
        return [number for number, _ in self.heard]


@pytest.fixture(params=[uvloop.new_event_loop, asyncio.new_event_loop], ids=["uvloop", "asyncio"])
def play(request):
    async def within(test):
        async with asyncio.timeout(60), AsyncExitStack() as stack:
            await test(Site(stack))
        await asyncio.sleep(0.02)

    with asyncio.Runner(loop_factory=request.param) as runner:
        yield lambda test: runner.run(within(test))


@pytest.mark.parametrize(
    ("answer", "connections"),
    [
        (ok(b"body"), [0, 0]),
        ([bytes([each]) for each in ok(b"body")], [0, 0]),
        ([b"HTTP/1.1 103 Early Hints\r\n\r\n", ok(b"body")], [0, 0]),
        (
            b"HTTP/1.1 200 OK\r\nTransfer-Encoding: Chunked\r\n\r\n1\r\nb\r\n3\r\nody\r\n0\r\n\r\n",
            [0, 0],
        ),
        (ok(b"body", b"Connection: close"), [0, 1]),
        ([b"HTTP/1.0 200 OK\r\n\r\nbo", b"dy", HANG_UP], [0, 1]),
        (ok(b"body") + ok(b"unasked"), [0, 1]),
    ],
    ids=["length", "bytewise", "early hints", "chunks", "close", "until the end", "one too many"],
)
def test_a_body_is_read_however_it_ends_and_a_sound_connection_is_reused(play, answer, connections):
    @play
    async def _(site):
        session = site.session(await site.answering(answer, ok(b"next")))
        assert [await session.call(POST), await session.call(POST)] == [b"body", b"next"]
        assert site.connections() == connections


@pytest.mark.parametrize(
    ("answer", "cause"),
    [
        ([ok(b"body")[:-1], HANG_UP], "the server closed it"),
        ([b"HTTP/1.1 200 OK\r\nTransfer-Encoding: CHUNKED\r\n\r\n1\r\nb\r\n", HANG_UP], "closed"),
        (b"SSH-2.0-OpenSSH\r\n", "is not HTTP"),
        (b"HTTP/1.1 200 OK\r\nX: " + b"x" * 200_000, "headers do not end"),
    ],
    ids=["short", "no last chunk", "other protocol", "endless header"],
)
def test_a_broken_answer_is_no_answer_and_spoils_no_other(play, answer, cause):
    @play
    async def _(site):
        session = site.session(await site.answering(answer, ok(b"next")))
        with pytest.raises(Unavailable, match=cause):
            await session.call(POST)
        assert await session.call(POST) == b"next"


def test_a_read_is_sent_again_once_if_an_idle_connection_had_closed(play):
    @play
    async def _(site):
        answers = (ok(b"1"), HANG_UP, ok(b"2"), HANG_UP, HANG_UP)
        session = site.session(await site.answering(*answers))
        assert [await session.call(GET), await session.call(GET)] == [b"1", b"2"]
        with pytest.raises(Unavailable, match="connection broke"):
            await session.call(GET)
        assert site.connections() == [0, 0, 1, 1, 2]


def test_a_refusal_that_came_unasked_is_not_the_outcome_of_a_write(play):
    @play
    async def _(site):
        session = site.session(await site.answering(ok(b"1"), ok(b"own")))
        await session.call(POST)
        site.writers[0].write(b"HTTP/1.1 400 Bad Request\r\nContent-Length: 0\r\n\r\n")
        await asyncio.sleep(0.05)
        assert await session.call(POST) == b"own"
        assert site.connections() == [0, 1]


@pytest.mark.parametrize("so_far", [SILENCE, ok(b"late")[:-1]], ids=["head", "body"])
def test_the_reply_to_a_cancelled_call_reaches_no_other(play, so_far):
    @play
    async def _(site):
        session = site.session(await site.answering(so_far, ok(b"own")))
        call = asyncio.create_task(session.call(POST))
        await until_async("the call to arrive", lambda: site.heard)
        call.cancel()
        await asyncio.wait([call])
        assert await session.call(POST) == b"own"
        assert site.connections() == [0, 1]


def test_a_reply_that_has_come_whole_but_is_left_unread_reaches_no_other_call(play):
    @play
    async def _(site):
        session = site.session(await site.answering(ok(b"unread"), ok(b"own")))
        reply = await session.open(GET)
        await until_async("the whole reply", lambda: reply.complete)
        session.release(reply)
        assert await session.call(GET) == b"own"


@pytest.mark.parametrize("secure", [False, True])
def test_a_slow_reader_holds_the_server_back_and_loses_nothing(play, secure):
    @play
    async def _(site):
        body = bytes(range(256)) * 2**17
        tls = serving_as("127.0.0.1") if secure else None
        session = site.session(await site.answering(ok(body), ok(b"next"), tls=tls))
        reply = await session.open(GET)
        await asyncio.sleep(0.3)
        first = await reply.read_some(30)
        assert len(first) < len(body) / 4
        assert first + await reply.read_all(30) == body
        session.release(reply)
        assert await session.call(GET) == b"next"
        assert site.connections() == [0, 0]


def test_a_reply_may_carry_many_warnings(play):
    @play
    async def _(site):
        warnings = [b'Warning: 299 - "x"'] * 300 + [b"Warning: " + b"x" * 20_000]
        assert await site.session(await site.answering(ok(b"1", *warnings))).call(POST) == b"1"


def test_every_group_is_impersonated_and_no_cookie_or_password_is_sent(play):
    @play
    async def _(site):
        answers = (ok(b"1", b"Set-Cookie: a=b"), ok(b"2"))
        server = await site.answering(*answers, tls=serving_as("127.0.0.1"))
        user = User(token="secret", as_user="zoë", as_groups=["x", "y"])
        session = site.session(server.replace("://", "://me:hunter2@"), user)
        assert [await session.call(GET), await session.call(GET)] == [b"1", b"2"]
        _, head = site.heard[1]
        assert "Impersonate-User: zoë\r\nImpersonate-Group: x\r\nImpersonate-Group: y\r\n" in head
        assert "Cookie" not in head and "Basic" not in head
        assert session.route.address == server


def test_a_server_may_have_an_ipv6_address(play):
    try:
        socket.create_server(("::1", 0), family=socket.AF_INET6).close()
    except OSError:
        missing("This machine has no IPv6 loopback.")

    @play
    async def _(site):
        server = await site.answering(ok(b"1"), tls=serving_as("::1"), host="::1")
        assert await site.session(server).call(GET) == b"1"


@pytest.fixture(params=["before the handshake", "after the handshake"])
def dropping_server(request):
    """It hangs up on every call. Being a thread, it does so even while the loop is busy."""
    tls = serving_as("127.0.0.1")

    def hang_up(peer, *_):
        if request.param == "after the handshake":
            with suppress(OSError):
                tls.wrap_socket(peer, server_side=True).close()

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), hang_up) as server:
        threading.Thread(target=server.serve_forever, args=[0.01]).start()
        yield f"https://127.0.0.1:{server.server_address[1]}"
        server.shutdown()


async def cancel_after(turns, task):
    """Each turn of the loop ends with a pause, in which the server answers what was just sent."""
    loop = asyncio.get_running_loop()
    for _ in range(turns):
        # A timer's waiter runs after the turn's other work, which `sleep(0)` would precede.
        turn = loop.create_future()
        loop.call_later(0.001, turn.set_result, None)
        time.sleep(0.01)
        await turn
    time.sleep(0.01)
    task.cancel()


def test_a_call_dropped_or_cancelled_at_any_step_logs_nothing(play, dropping_server, caplog):
    """When the server drops one call, a service cancels others, which may be connecting."""

    @play
    async def _(site):
        session = site.session(dropping_server)
        for turns in range(1, 100):
            call = asyncio.create_task(session.call(POST))
            await cancel_after(turns, call)
            await asyncio.wait([call])
            if not call.cancelled():
                break
        assert isinstance(call.exception(), Unavailable)

    gc.collect()
    assert not caplog.text


@pytest.mark.parametrize(
    "message", ["Fatal error on SSL protocol", "Future exception was never retrieved"]
)
def test_other_faults_of_the_loop_are_still_logged(play, caplog, message):
    @play
    async def _(site):
        context = {"message": message, "exception": RuntimeError("a bug")}
        asyncio.get_running_loop().call_exception_handler(context)

    assert "a bug" in caplog.text


async def tunnelling(site, asked, tls=None):
    async def copy(reader, writer):
        with suppress(OSError):
            while data := await reader.read(2**16):
                writer.write(data)
        writer.close()

    async def talk(reader, writer):
        asked.append((await reader.readuntil(b"\r\n\r\n")).decode())
        port = int(asked[-1].split()[1].rpartition(":")[2])
        far_reader, far_writer = await asyncio.open_connection("127.0.0.1", port)
        writer.write(b"HTTP/1.1 200 Connection established\r\n\r\n")
        await asyncio.gather(copy(reader, far_writer), copy(far_reader, writer))

    return await site.listen(talk, tls)


@pytest.mark.parametrize("secure_proxy", [False, True])
def test_a_proxy_gets_its_own_password_and_never_the_token(play, secure_proxy):
    @play
    async def _(site):
        asked = []
        proxy = await tunnelling(site, asked, serving_as("127.0.0.1") if secure_proxy else None)
        server = await site.answering(ok(b"1"), ok(b"2"), tls=serving_as("api.test"))
        proxy = proxy.replace("://", "://me:p%40ss@")
        session = site.session(server, proxy_url=proxy, tls_server_name="api.test")
        assert [await session.call(GET), await session.call(POST)] == [b"1", b"2"]
        (connect,), (_, inside) = asked, site.heard[0]
        assert f"Proxy-Authorization: Basic {base64.b64encode(b'me:p@ss').decode()}\r\n" in connect
        assert "secret" not in connect
        assert "Bearer secret" in inside
        assert "Proxy" not in inside


def test_a_tunnel_does_not_weaken_the_check_of_the_certificate(play):
    @play
    async def _(site):
        server = await site.answering(ok(b"1"), tls=serving_as("other.test"))
        with pytest.raises(Unavailable, match="certificate is not trusted"):
            await site.session(server, proxy_url=await tunnelling(site, [])).call(GET)
        assert not site.heard


def test_a_proxy_for_a_plain_server_gets_its_password_with_each_call(play):
    @play
    async def _(site):
        proxy = (await site.answering(ok(b""), ok(b""))).replace("://", "://me:密@")
        session = site.session("http://api.test", proxy_url=proxy)
        await session.call(GET)
        await session.call(POST)
        line = f"Proxy-Authorization: Basic {base64.b64encode('me:密'.encode()).decode()}\r\n"
        assert [line in head for _, head in site.heard] == [True, True]


def test_a_proxy_that_is_down_is_named(play):
    @play
    async def _(site):
        session = site.session("https://api.test", proxy_url=f"http://127.0.0.1:{free_port()}")
        with pytest.raises(Unavailable, match="Connection refused at the proxy"):
            await session.call(GET)


def test_a_proxy_that_refuses_is_named(play):
    @play
    async def _(site):
        proxy = await site.answering(b"HTTP/1.1 407 No\r\nContent-Length: 0\r\n\r\n")
        with pytest.raises(Unavailable, match="the proxy answered with status 407"):
            await site.session("https://127.0.0.1:1", proxy_url=proxy).call(GET)


@pytest.mark.parametrize(
    ("server", "line", "host"),
    [
        ("http://[::1]:81/k 8s/", "http://[::1]:81/k%208s/a", "[::1]:81"),
        ("http://bücher.test", "http://xn--bcher-kva.test/a", "xn--bcher-kva.test"),
    ],
)
def test_a_proxy_is_asked_for_a_plain_server_by_its_whole_address(play, server, line, host):
    @play
    async def _(site):
        await site.session(server, proxy_url=await site.answering(ok(b""))).call(GET)
        assert site.heard[0][1].startswith(f"GET {line} HTTP/1.1\r\nHost: {host}\r\n")
