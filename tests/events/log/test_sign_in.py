"""Addresses, TLS, sign-in and permissions, and what the user is told when they are wrong."""

import asyncio
import base64
import binascii
import json
import os
import re
import ssl
import time
from contextlib import asynccontextmanager, suppress

import nkeys
import pytest
import trustme

import wakeline
from support.logs import fill, opened, read_all, retried
from support.nats import NatsServer
from support.programs import CHECKOUT, free_port
from support.services import run
from wakeline.events.errors import InputError
from wakeline.events.log.interface import LogUnavailable
from wakeline.events.log.opening import LogSettings, open_log

real = pytest.mark.real


async def assert_works(address, **settings):
    async with opened(address, **settings) as log:
        await fill(log, 1)
        assert (await read_all(log))[-1].data == b"record 1"


async def refusal(address, kind=LogUnavailable, **settings):
    with pytest.raises(kind) as caught:
        await open_log(LogSettings(address, **settings), writable=False)
    message = str(caught.value)
    assert "s3cret" not in message
    assert "\n" not in message
    return message


@pytest.mark.parametrize(
    ("address", "settings", "words"),
    [
        ("", {}, "empty"),
        ("http://me:s3cret@127.0.0.1:1", {}, "not valid"),
        ("nats://me:s3cret", {}, "not valid"),
        ("nats://me:s3cret/x@127.0.0.1:1", {}, "not valid"),
        ("nats://", {}, "not valid"),
        ("nats://127.0.0.1:1,other", {}, "not valid"),
        ("nats://127.0.0.1:1", {"cluster": "a.b"}, "cannot name a cluster"),
        ("nats://127.0.0.1:1", {"cluster": "*"}, "cannot name a cluster"),
        ("nats://127.0.0.1:1", {"domain": "a.b"}, "cannot name a JetStream domain"),
        ("nats://127.0.0.1:1", {"domain": "a b"}, "cannot name a JetStream domain"),
        ("nats://127.0.0.1:1", {"replicas": 0}, "1 to 5"),
        ("nats://127.0.0.1:1", {"password": "s3cret"}, "needs a user"),
        ("nats://127.0.0.1:1", {"ca_file": "missing.pem"}, "Cannot load the CA"),
        ("nats://127.0.0.1:1", {"cert_file": __file__}, "Cannot load the certificate"),
        ("nats://127.0.0.1:1", {"credentials_file": CHECKOUT / "LICENSE"}, "no NATS credentials"),
    ],
)
async def test_bad_settings_are_named(address, settings, words):
    assert words in await refusal(address, InputError, **settings)


def test_settings_show_no_secret():
    settings = LogSettings("nats://me:s3@cret@a:1, tls://s3cret@b:2", token="s3cret")
    assert settings.shown_address == "nats://a:1, tls://b:2"
    assert "cret" not in repr(settings)


async def test_an_unreachable_server_fails_a_reader_but_not_a_writers_open():
    address = f"nats://me:s3cret@127.0.0.1:{free_port()}"
    assert "connection refused" in await refusal(address)
    async with opened(address) as log:
        await log.beat("shim", "token")
        with pytest.raises(LogUnavailable, match="Cannot connect to NATS"):
            await log.bounds()


@real
async def test_user_and_password(tmp_path):
    with NatsServer(tmp_path, 'authorization { user: me, password: "s3cret@/" }') as server:
        await assert_works(server.url, user="me", password="s3cret@/")
        await assert_works(server.url.replace("//", "//me:s3cret%40%2F@"))
        assert "refused the sign-in" in await refusal(server.url, user="me", password="s3cret")
        assert "refused the sign-in" in await refusal(server.url)


@real
async def test_token(tmp_path):
    with NatsServer(tmp_path, 'authorization { token: "s3cret" }') as server:
        await assert_works(server.url, token="s3cret")
        await assert_works(server.url.replace("//", "//s3cret@"))
        assert "refused the sign-in" in await refusal(server.url, token="s3cret2")
        secure = server.url.replace("nats:", "tls:")
        assert "does not offer TLS" in await refusal(secure, token="s3cret")


@real
async def test_tls_with_a_client_certificate(tmp_path, caplog):
    authority = trustme.CA()
    ca, own, client = (tmp_path / name for name in ("ca.pem", "server.pem", "client.pem"))
    authority.cert_pem.write_to_path(ca)
    authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(own)
    identity = authority.issue_cert("client.test")
    identity.cert_chain_pems[0].write_to_path(client)
    identity.private_key_pem.write_to_path(key := tmp_path / "key.pem")
    config = f'tls {{ cert_file: "{own}", key_file: "{own}", ca_file: "{ca}", verify: true }}'
    with NatsServer(tmp_path, config) as server:
        address = server.url.replace("nats:", "tls:")
        await assert_works(address, ca_file=ca, cert_file=client, key_file=key)
        assert "not trusted" in await refusal(address, cert_file=client, key_file=key)
        assert "client certificate" in await refusal(address, ca_file=ca)
    assert caplog.records == []


@asynccontextmanager
async def tls_in_front_of(server, authority):
    """TLS before the greeting, as with `handshake_first`, which nats-server 2.9 lacks."""

    async def pump(source, sink):
        with suppress(OSError):
            while data := await source.read(65536):
                sink.write(data)
        sink.close()

    async def serve(from_client, to_client):
        from_server, to_server = await asyncio.open_connection("127.0.0.1", server.port)
        await asyncio.gather(pump(from_client, to_server), pump(from_server, to_client))

    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH)
    authority.issue_cert("127.0.0.1").configure_cert(context)
    async with await asyncio.start_server(serve, "127.0.0.1", 0, ssl=context) as front:
        yield f"tls://127.0.0.1:{front.sockets[0].getsockname()[1]}"


async def assert_readable_by_all(address, flags, **settings):
    """Through the Python API and through a command."""
    async with wakeline.connect(address, **settings) as reader:
        assert (await reader.state()).nodes == []
    result = await asyncio.to_thread(run, "replay", "--log", address, *flags)
    assert result.returncode == 0, result.stderr


@real
async def test_tls_before_the_greeting(tmp_path):
    authority, ca = trustme.CA(), tmp_path / "ca.pem"
    authority.cert_pem.write_to_path(ca)
    with NatsServer(tmp_path) as server:
        assert "does not begin with TLS" in await refusal(server.url, tls_first=True)
        async with tls_in_front_of(server, authority) as address:
            unaware = asyncio.create_task(refusal(address, ca_file=ca))
            await assert_works(address, ca_file=ca, tls_first=True)
            flags = ["--nats-tls-first", "--nats-ca", ca]
            await assert_readable_by_all(address, flags, ca_file=ca, tls_first=True)
            assert "not trusted" in await refusal(address, tls_first=True)
            assert "give --nats-tls-first" in await unaware


@real
async def test_a_domain_is_reached_through_a_leaf_node(tmp_path):
    port = free_port()
    hub = NatsServer(tmp_path / "hub", f'leafnodes {{ listen: "127.0.0.1:{port}" }}', "hub")
    remote = f'leafnodes {{ remotes: [{{ url: "nats://127.0.0.1:{port}" }}] }}'
    leaf = NatsServer(tmp_path / "leaf", remote, "leaf")
    hub.jetstream, leaf.jetstream = "domain: hub", "domain: edge"
    with hub, leaf:
        await retried(lambda: assert_works(leaf.url, domain="hub"))
        assert (hub.stream()["name"], leaf.stream()) == ("wakeline-default", {})
        await assert_readable_by_all(leaf.url, ["--nats-domain", "hub"], domain="hub")
        assert "No JetStream of the domain 'other'" in await refusal(leaf.url, domain="other")


def key_pair(kind):
    body = bytes([nkeys.PREFIX_BYTE_SEED | kind >> 5, (kind & 31) << 3]) + os.urandom(32)
    seed = base64.b32encode(body + binascii.crc_hqx(body, 0).to_bytes(2, "little"))
    return nkeys.from_seed(seed.rstrip(b"="))


def jwt(issuer, subject, **claims):
    def encode(data):
        return base64.urlsafe_b64encode(data).rstrip(b"=")

    body = {
        "iat": int(time.time()),
        "iss": issuer.public_key.decode(),
        "sub": subject.public_key.decode(),
        "nats": {"version": 2, **claims},
    }
    parts = ({"typ": "JWT", "alg": "ed25519-nkey"}, body)
    signed = b".".join(encode(json.dumps(part).encode()) for part in parts)
    return (signed + b"." + encode(issuer.sign(signed))).decode()


@real
async def test_credentials_file(tmp_path):
    operator = key_pair(nkeys.PREFIX_BYTE_OPERATOR)
    system, account = (key_pair(nkeys.PREFIX_BYTE_ACCOUNT) for _ in range(2))
    unlimited = dict.fromkeys(["subs", "data", "payload"], -1)
    limits = unlimited | dict.fromkeys(["conn", "disk_storage", "mem_storage", "streams"], -1)
    config = f"""
        operator: "{jwt(operator, operator, type="operator")}"
        system_account: {system.public_key.decode()}
        resolver: MEMORY
        resolver_preload {{
            {system.public_key.decode()}: "{jwt(operator, system, type="account")}"
            {account.public_key.decode()}: "{jwt(operator, account, type="account", limits=limits)}"
        }}"""
    for name, issuer in (("good", account), ("stranger", key_pair(nkeys.PREFIX_BYTE_ACCOUNT))):
        user = key_pair(nkeys.PREFIX_BYTE_USER)
        (tmp_path / name).write_text(
            f"-----BEGIN NATS USER JWT-----\n{jwt(issuer, user, type='user', **unlimited)}\n"
            "------END NATS USER JWT------\n\n"
            f"-----BEGIN USER NKEY SEED-----\n{user.seed.decode()}\n"
            "------END USER NKEY SEED------\n"
        )
    with NatsServer(tmp_path, config) as server:
        await assert_works(server.url, credentials_file=tmp_path / "good")
        message = await refusal(server.url, credentials_file=tmp_path / "stranger")
        assert "refused the sign-in" in message


def documented_permissions(*roles):
    """The subjects that the manual's table grants, so that the table is what gets tested."""
    granted = {"publish": [], "subscribe": []}
    for line in (CHECKOUT / "docs/reference/permissions.md").read_text().splitlines():
        cells = [cell.strip() for cell in line.split("|")]
        if len(cells) == 5 and cells[1] in roles:
            for action, cell in zip(granted, cells[2:4], strict=True):
                cell = cell.replace("CLUSTER", "default").replace("WRITER", "shim")
                granted[action] += re.findall("`(.+?)`", cell)
    return granted


@real
async def test_the_documented_permissions_suffice_and_a_refusal_is_named(tmp_path):
    roles = {
        "shim": documented_permissions("Read", "Write"),
        "admin": documented_permissions("Read", "Trim"),
        "reader": documented_permissions("Read"),
        "deaf": {"subscribe": ["nothing"]},
    }
    users = [{"user": name, "password": "s3cret", "permissions": roles[name]} for name in roles]
    with NatsServer(tmp_path, f"authorization {json.dumps({'users': users})}") as server:
        async with opened(server.url, user="shim", password="s3cret") as log:
            log.on_beat(print)
            await log.beat("shim", "token")
            await fill(log, 3)
            with pytest.raises(LogUnavailable, match=r"permission.*default\.log\.scheduler"):
                await log.append("scheduler", b"x")
        async with opened(server.url, user="reader", password="s3cret") as log:
            with pytest.raises(LogUnavailable, match=r"permission.*STREAM\.PURGE"):
                await log.trim(3)
            assert len(await read_all(log)) == 3
            await log.beat("shim", "token")
            with pytest.raises(LogUnavailable, match=r"permission.*beat\.shim"):
                await log.bounds()
            assert (await retried(log.bounds)).last == 3
        async with opened(server.url, user="admin", password="s3cret") as log:
            await log.trim(3)
            assert (await log.bounds()).first == 3
        assert "permission for subscription" in await refusal(
            server.url, user="deaf", password="s3cret"
        )
