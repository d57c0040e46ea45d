"""Sends a request to the least busy replica of a model, and to another if that one fails."""

import asyncio
import itertools
from collections.abc import Awaitable, Callable

import orjson

from wakeline.events.facts.models import Model
from wakeline.services.gateway.calls import BINARY_HEADER, Answer, NoAnswer, Rejected, Request, Send
from wakeline.services.gateway.routes import Route, Routes

MOST_ATTEMPTS = 4
_AVOID_FOR_S = 2
_NOT_SERVING = (404, 502, 503, 504)
_MOST_REMEMBERED = 10_000
_NOT_LOADED = "no replica is loaded"

# One call to one replica. It raises as `Send` does, or TimeoutError.
Attempt = Callable[[Model, Route, Request], Awaitable[Answer]]
# Makes an attempt on the balancer's behalf, after so many earlier ones for the same request.
Around = Callable[[Attempt, Model, Route, Request, int], Awaitable[Answer]]


class Balancer:
    def __init__(
        self, routes: Routes, send: Send, timeout_s: float, around: Around | None = None
    ) -> None:
        self._routes, self._send, self._timeout_s, self._around = routes, send, timeout_s, around
        # By server: each call in flight, and the model that it is for.
        self._in_flight: dict[str, dict[asyncio.Timeout, Model]] = {}
        self._avoided_until_s: dict[str, float] = {}
        self._last_turn: dict[tuple[str, str], int] = {}
        self._turns = itertools.count(1)

    async def call(self, model: Model, request: Request) -> Answer:
        tried: set[tuple[str, str]] = set()
        route, status, fault, again = None, 503, _NOT_LOADED, False
        for earlier in range(MOST_ATTEMPTS):
            routes = self._routes.of(model)
            fresh = [each for each in routes if (each.server, each.name_on_server) not in tried]
            # A kept connection may just have been closed, so a lone replica gets one more try.
            choice = fresh or [each for each in routes if again and each == route]
            if not choice:
                break
            route = self._choose(choice)
            tried.add((route.server, route.name_on_server))
            try:
                if self._around:
                    answer = await self._around(self._attempt, model, route, request, earlier)
                else:
                    answer = await self._attempt(model, route, request)
            except NoAnswer as broken:
                status, fault, again = 503, f"{route.server}: {broken}", bool(fresh)
            except TimeoutError:
                status, fault, again = 504, f"{route.server} did not answer in time", False
            else:
                if not _lacks_model(answer):
                    return _under_own_name(answer, route, model)
                status, fault, again = 503, f"{route.server} answered {answer.status}", False
            self._avoided_until_s[route.server] = asyncio.get_running_loop().time() + _AVOID_FOR_S
        raise not_serving(model, status, fault)

    def leave_lost_servers(self) -> None:
        """Stop waiting for a server that the log says is down, where another could answer."""
        models = self._routes.models
        for server, calls in self._in_flight.items():
            if server in models.servers and not models.is_up(server):
                for deadline, model in calls.items():
                    elsewhere = any(not route.doubtful for route in self._routes.of(model))
                    if elsewhere and not deadline.expired():
                        deadline.reschedule(asyncio.get_running_loop().time())

    def _choose(self, routes: list[Route]) -> Route:
        if len(routes) == 1:
            return routes[0]
        now_s = asyncio.get_running_loop().time()
        chosen = min(
            routes,
            key=lambda route: (
                self._avoided_until_s.get(route.server, 0) > now_s,
                route.doubtful,
                len(self._in_flight.get(route.server, ())),
                self._last_turn.get((route.server, route.name_on_server), 0),
            ),
        )
        if len(self._last_turn) > _MOST_REMEMBERED:
            self._last_turn.clear()
            self._avoided_until_s.clear()
        self._last_turn[chosen.server, chosen.name_on_server] = next(self._turns)
        return chosen

    async def _attempt(self, model: Model, route: Route, request: Request) -> Answer:
        async with asyncio.timeout(self._timeout_s) as deadline:
            calls = self._in_flight.setdefault(route.server, {})
            calls[deadline] = model
            try:
                return await self._send(route.url, route.name_on_server, request)
            finally:
                del calls[deadline]
                if not calls:
                    del self._in_flight[route.server]


def not_serving(model: Model, status: int = 503, fault: str = _NOT_LOADED) -> Rejected:
    return Rejected(status, f"The model {model.name} does not serve: {fault}.")


def _lacks_model(answer: Answer) -> bool:
    """Other errors are the request's or the model's own, and would be the same anywhere."""
    still_loading = answer.status == 400 and b"is not ready yet" in answer.body
    return still_loading or answer.status in _NOT_SERVING


def _under_own_name(answer: Answer, route: Route, model: Model) -> Answer:
    body = answer.body
    if BINARY_HEADER not in answer.headers:
        body = body.replace(orjson.dumps(route.name_on_server), orjson.dumps(model.name), 1)
    return Answer(answer.status, body, answer.headers, model.name)
