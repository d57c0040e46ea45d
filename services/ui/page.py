"""The page's routes: its files, its questions, and the checks in front of both."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from http import HTTPStatus
from importlib.resources import files

from aiohttp import web
from aiohttp.typedefs import Handler

from wakeline.services.common.telemetry.listening import ON_LISTENING, Address, listening
from wakeline.services.ui.access import Access
from wakeline.services.ui.reader import Reader, Reply, refusal

_POLICY = (
    "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; "
    "base-uri 'none'; form-action 'none'; frame-ancestors 'none'; "
    "require-trusted-types-for 'script'; trusted-types 'none'"
)
_HEADERS = {
    "Content-Security-Policy": _POLICY,
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "no-referrer",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cache-Control": "no-store",
}
_TYPES = {"html": "text/html", "css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}
_UNKNOWN_HOST = (
    "This page does not answer to that host name. Open it by its address, "
    "or start it with --allow-host NAME.\n"
)


class Page:
    """The files hold nothing from the log, so only the questions need the token."""

    def __init__(self, reader: Reader, access: Access, announce: Callable[[Address], None]) -> None:
        self.address: Address | None = None
        self._reader = reader
        self._access = access
        self._announce = announce
        self._files = {each.name: each for each in (files(__package__) / "static").iterdir()}

    def add_routes(self, app: web.Application, _host: object = None) -> None:
        app.router.add_get("/", self._guarded(self._file))
        app.router.add_get("/static/{name}", self._guarded(self._file))
        app.router.add_get("/api/{question}", self._guarded(self._question))
        app.cleanup_ctx.append(self._keep_reader)
        app[ON_LISTENING] = self._note_address

    @asynccontextmanager
    async def alone(self, address: Address) -> AsyncIterator[None]:
        """Serve the page with no health checks and no metrics beside it."""
        app = web.Application()
        self.add_routes(app)
        async with listening(address, app):
            yield

    def _note_address(self, address: Address) -> None:
        if address != self.address:
            self.address = address
            self._announce(address)

    async def _keep_reader(self, _app: web.Application) -> AsyncIterator[None]:
        keeping = asyncio.create_task(self._reader.run())
        yield
        keeping.cancel()
        await asyncio.wait([keeping])

    def _guarded(self, handle: Handler) -> Handler:
        async def guarded(request: web.Request) -> web.StreamResponse:
            if self._access.knows_host(request.headers.get("Host", "")):
                response = await handle(request)
            else:
                response = web.Response(status=HTTPStatus.FORBIDDEN, text=_UNKNOWN_HOST)
            response.headers.update(_HEADERS)
            return response

        return guarded

    async def _file(self, request: web.Request) -> web.Response:
        name = request.match_info.get("name", "index.html")
        content_type = _TYPES.get(name.rpartition(".")[2])
        if name not in self._files or content_type is None:
            return web.Response(status=HTTPStatus.NOT_FOUND, text="There is no such file.\n")
        body = self._files[name].read_bytes()
        return web.Response(body=body, content_type=content_type, charset="utf-8")

    async def _question(self, request: web.Request) -> web.Response:
        status, body = await self._reply(request)
        headers = {"WWW-Authenticate": "Bearer"} if status == HTTPStatus.UNAUTHORIZED else {}
        return web.Response(
            status=status, body=body, content_type="application/json", headers=headers
        )

    async def _reply(self, request: web.Request) -> Reply:
        # Another site could not read the answer, but it could keep the reader busy.
        if request.headers.get("Sec-Fetch-Site", "none") not in ("same-origin", "none"):
            return refusal(HTTPStatus.FORBIDDEN, "Only the page itself may ask.")
        if not self._access.admits(request.headers.get("Authorization", "")):
            return refusal(HTTPStatus.UNAUTHORIZED, "This page needs its token.")
        query = {_encodable(key): _encodable(value) for key, value in request.query.items()}
        return await self._reader.ask(_encodable(request.match_info["question"]), query)


def _encodable(text: str) -> str:
    return text.encode(errors="replace").decode()
