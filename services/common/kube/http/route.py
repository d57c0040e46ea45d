"""Connects to the API server, directly or through a proxy, and describes network faults."""

import asyncio
import base64
import logging
import os
import socket
import ssl
from urllib.parse import SplitResult, quote, unquote, urlsplit

from aiohappyeyeballs import start_connection

from wakeline.services.common.kube.http.connection import Connection
from wakeline.services.common.kube.interface import Unavailable
from wakeline.services.common.kube.kubeconfig import Cluster

_HAPPY_EYEBALLS_DELAY_S = 0.25
_CHECK_NETWORK = "Check that it is running, and the address and the network."


class Route:
    """A request's line takes `prefix` before its path, and `headers` after it."""

    def __init__(self, cluster: Cluster) -> None:
        server = self._server = urlsplit(cluster.server)
        proxy = self._proxy = urlsplit(cluster.proxy_url) if cluster.proxy_url else None
        self._tls_name = cluster.tls_server_name or server.hostname
        host = _authority(server).removesuffix(f":{_default_port(server)}")
        self.prefix = quote(server.path.rstrip("/"), safe="/%:@")
        self.address = f"{server.scheme}://{host}{self.prefix}"
        self.headers = f"Host: {host}\r\n"
        if proxy and server.scheme == "http":
            self.prefix = self.address
            self.headers += _proxy_authorization(proxy)

    async def connect(self, tls: ssl.SSLContext, timeout_s: float) -> Connection:
        try:
            async with asyncio.timeout(timeout_s):
                if self._proxy is None:
                    return await self._dial(self._server, tls, self._tls_name)
                connection = await self._dial(self._proxy, tls, self._proxy.hostname)
                if self._server.scheme == "http":
                    return connection
                try:
                    return await self._tunnel(connection, self._proxy, tls, timeout_s)
                except BaseException:
                    connection.close()
                    raise
        except OSError as error:
            raise self.broken(error) from None

    def broken(self, error: OSError) -> Unavailable:
        if isinstance(error, ssl.SSLCertVerificationError):
            return self._unreachable(
                f"its certificate is not trusted ({error.verify_message.rstrip('.')})",
                "Check certificate-authority and tls-server-name in the kubeconfig.",
            )
        if isinstance(error, ssl.SSLError):
            return self._unreachable(f"TLS failed ({error.reason or error})")
        if isinstance(error, TimeoutError):
            return self._unreachable("it did not answer in time")
        return self._unreachable(f"the connection broke ({_describe(error)})")

    async def _dial(
        self, peer: SplitResult, tls: ssl.SSLContext, tls_name: str | None
    ) -> Connection:
        loop = asyncio.get_running_loop()
        try:
            found = await loop.getaddrinfo(peer.hostname, _port(peer), type=socket.SOCK_STREAM)
            opened = await start_connection(found, happy_eyeballs_delay=_HAPPY_EYEBALLS_DELAY_S)
        except OSError as error:
            cause = f"{_describe(error)} at the proxy" if self._proxy else _describe(error)
            raise self._unreachable(cause) from None
        if peer.scheme == "http":
            return (await loop.create_connection(Connection, sock=opened))[1]
        made = await loop.create_connection(
            Connection, sock=opened, ssl=tls, server_hostname=tls_name
        )
        return made[1]

    async def _tunnel(
        self, outer: Connection, proxy: SplitResult, tls: ssl.SSLContext, timeout_s: float
    ) -> Connection:
        target = _authority(self._server)
        request = (
            f"CONNECT {target} HTTP/1.1\r\nHost: {target}\r\n{_proxy_authorization(proxy)}\r\n"
        )
        await outer.send(request.encode(), timeout_s)
        if outer.status != 200:
            raise self._unreachable(
                f"the proxy answered with status {outer.status}",
                "Check proxy-url in the kubeconfig, or HTTPS_PROXY.",
            )
        inner, loop = Connection(), asyncio.get_running_loop()
        secured = await loop.start_tls(outer.transport, inner, tls, server_hostname=self._tls_name)
        if secured is None:
            raise ConnectionResetError("the proxy closed it")
        inner.connection_made(secured)
        return inner

    def _unreachable(self, cause: str, remedy: str = _CHECK_NETWORK) -> Unavailable:
        return Unavailable(f"Cannot reach the API server at {self.address}: {cause}. {remedy}")


def _default_port(url: SplitResult) -> int:
    return 443 if url.scheme == "https" else 80


def _port(url: SplitResult) -> int:
    return url.port or _default_port(url)


def _authority(url: SplitResult) -> str:
    host = url.hostname or ""
    host = f"[{host}]" if ":" in host else host.encode("idna").decode()
    return f"{host}:{_port(url)}"


def _proxy_authorization(proxy: SplitResult) -> str:
    if proxy.username is None:
        return ""
    pair = f"{unquote(proxy.username)}:{unquote(proxy.password or '')}"
    return f"Proxy-Authorization: Basic {base64.b64encode(pair.encode()).decode()}\r\n"


def _describe(error: OSError) -> str:
    if error.errno and error.errno > 0:
        return os.strerror(error.errno)
    return error.strerror or str(error) or "it was closed"


def _is_worth_logging(record: logging.LogRecord) -> bool:
    """If a call is cancelled as it connects, uvloop goes on with its TLS handshake regardless.

    It then logs a write to the socket that it closed, or a hang-up that nobody awaits.
    """
    message, error = str(record.msg), record.exc_info[1] if record.exc_info else None
    if message.startswith("Fatal error on SSL protocol"):
        return "the handler is closed" not in str(error)
    if message.startswith("Future exception was never retrieved"):
        return not isinstance(error, ConnectionError | ssl.SSLError)
    return True


logging.getLogger("asyncio").addFilter(_is_worth_logging)
