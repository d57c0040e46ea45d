"""A model server's repository, through the Open Inference Protocol over HTTP."""

import os
from urllib.parse import quote

import aiohttp
import msgspec
from msgspec import Struct

from wakeline.events.errors import InputError
from wakeline.services.agent.ports import (
    INDEX_TIMEOUT_S,
    LOAD_TIMEOUT_S,
    Index,
    LoadError,
    ServerDown,
)
from wakeline.services.common.runtime.addresses import is_http_address

_UNLOAD_TIMEOUT_S = 60
# Enough for an index of some 50,000 models.
_LARGEST_ANSWER_BYTES = 8 * 2**20
_TOO_LARGE = f"an answer of more than {_LARGEST_ANSWER_BYTES >> 20} MiB"


class _Listed(Struct):
    name: str
    state: str | None = None


class _Refusal(Struct):
    error: str


def checked_url(flag: str, url: str) -> str:
    """The address goes into the log, so it may hold no credentials."""
    if not is_http_address(url) or any(mark in url for mark in "@?# "):
        raise InputError(
            f"{flag} must be like http://127.0.0.1:8080, with no credentials and no query."
        )
    return url.rstrip("/")


class HttpModelServer:
    def __init__(self, url: str) -> None:
        self._url = url
        # A kept connection can break by itself, which would look like a dead server.
        self._session = aiohttp.ClientSession(connector=aiohttp.TCPConnector(force_close=True))

    async def aclose(self) -> None:
        await self._session.close()

    async def index(self) -> Index:
        status, body = await self._post("index", INDEX_TIMEOUT_S)
        if status != 200:
            raise ServerDown(f"its repository index answered {_refusal(status, body)}")
        if body is None:
            raise ServerDown(f"its repository index is {_TOO_LARGE}")
        try:
            listed = msgspec.json.decode(body, type=list[_Listed])
        except (msgspec.DecodeError, UnicodeDecodeError) as fault:
            raise ServerDown(f"its repository index cannot be read: {fault}") from None
        # MLServer says UNKNOWN of a model that is still loading.
        loading: Index = {e.name: "loading" for e in listed if e.state in ("LOADING", "UNKNOWN")}
        loaded: Index = {each.name: "loaded" for each in listed if each.state == "READY"}
        return loading | loaded

    async def load(self, name: str) -> None:
        status, body = await self._post(f"models/{quote(name, safe='')}/load", LOAD_TIMEOUT_S)
        if status != 200:
            raise LoadError(f"the server answered {_refusal(status, body)}")

    async def unload(self, name: str) -> None:
        status, body = await self._post(f"models/{quote(name, safe='')}/unload", _UNLOAD_TIMEOUT_S)
        if status not in (200, 404):
            raise LoadError(f"the server answered {_refusal(status, body)}")

    async def _post(self, path: str, timeout_s: float) -> tuple[int, bytes | None]:
        """The status and the body, which is None if it is too large."""
        timeout = aiohttp.ClientTimeout(total=timeout_s, ceil_threshold=float("inf"))
        url = f"{self._url}/v2/repository/{path}"
        try:
            async with self._session.post(
                url, json={}, timeout=timeout, allow_redirects=False
            ) as response:
                body = bytearray()
                async for piece in response.content.iter_any():
                    body += piece
                    if len(body) > _LARGEST_ANSWER_BYTES:
                        return response.status, None
                return response.status, bytes(body)
        except TimeoutError:
            raise ServerDown(f"no answer came in {timeout_s} s") from None
        except aiohttp.ClientOSError as fault:
            known = (
                fault.errno and fault.errno > 0 and not isinstance(fault, aiohttp.ClientSSLError)
            )
            raise ServerDown(os.strerror(fault.errno or 0) if known else str(fault)) from None
        except aiohttp.ClientError as fault:
            raise ServerDown(str(fault) or type(fault).__name__) from None


def _refusal(status: int, body: bytes | None) -> str:
    if body is None:
        return f"{status}: {_TOO_LARGE}"
    try:
        message = msgspec.json.decode(body, type=_Refusal).error
    except (msgspec.DecodeError, UnicodeDecodeError):
        message = body.decode(errors="replace").strip()
        # In debug mode MLServer sends a traceback, whose last line has the cause.
        if "Traceback (most recent call last)" in message:
            message = message.splitlines()[-1]
    return f"{status}: {message}" if message else str(status)
