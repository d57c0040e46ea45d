"""The gateway's routing in a simulated world, and its HTTP sides on loopback."""

import asyncio
import gzip
import random
from collections import Counter
from contextlib import asynccontextmanager

import aiohttp
import orjson
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer as Backend

from support.serving import TENSOR, Site
from support.stories import story
from wakeline.events.errors import InputError
from wakeline.events.facts.models import Model, Replica, Server
from wakeline.events.log.memory import MemoryLog
from wakeline.events.stamp import Stamp
from wakeline.events.types.models import ModelDeclared, ReplicaObserved, ServerObserved
from wakeline.services.common.runtime.clock import Clock
from wakeline.services.common.runtime.follower import Follower
from wakeline.services.common.telemetry.listening import Address
from wakeline.services.gateway.calls import BINARY_HEADER, Answer, Request
from wakeline.services.gateway.http import http_sender, listening, request_times
from wakeline.services.gateway.service import MOST_MIRRORED, Gateway
from wakeline.services.simulation.serving import experiment, model, pipeline

ANY_PORT = Address("127.0.0.1", 0)
TRACEPARENT = "00-0af7651916cd43dd8448eb211c80319c-b7ad6b7169203331-01"


def record_calls(site, delays_s=None):
    """Each call that a server gets, as the server, the model and the request."""
    calls = []
    for host, server in site.servers.items():

        async def answer(name, request, host=host, answer=server.answer):
            calls.append((host, name.split("_")[1], request))
            await asyncio.sleep((delays_s or {}).get(name.split("_")[1], 0))
            return await answer(name, request)

        server.answer = answer
    return calls


@story
async def test_requests_are_balanced_and_answered_under_the_models_own_name():
    site = Site()
    await site.serve(model("iris", replicas=2), model("other", replicas=2))
    calls = record_calls(site)
    for name in ["iris", "other"] * 10:
        assert (await site.infer(name))[1]["model_name"] == name
    assert set(Counter(call[:2] for call in calls).values()) == {5}
    assert await site.infer("ghost") == (
        404,
        {"error": "There is no model ghost in the namespace default."},
    )


@pytest.mark.parametrize(("status", "calls"), [(400, 1), (500, 1), (404, 2), (503, 2)])
@story
async def test_only_a_server_that_lacks_the_model_is_a_reason_to_go_elsewhere(status, calls):
    site = Site()
    await site.serve(model("iris", replicas=2))

    async def refuse(name, request):
        return Answer(status, b'{"error": "no"}')

    site.servers["a"].answer = refuse
    seen = record_calls(site)
    assert (await site.infer("iris"))[0] == (status if calls == 1 else 200)
    assert len(seen) == calls


@story
async def test_an_experiment_splits_by_weight_and_mirrors_without_waiting():
    site = Site()
    mirror = {"name": "shadow", "percent": 50}
    await site.serve(
        *map(model, ["old", "new", "off", "shadow"]),
        experiment("split", {"old": 3, "new": 1, "off": 0}, default="old", mirror=mirror),
    )
    calls = record_calls(site, {"shadow": 0.2})
    began_s = site.now_s
    answers = [await site.infer(name) for name in ["old", "split.experiment"] * 400]
    assert site.now_s - began_s < 5
    shares = Counter(body["model_name"] for _, body in answers)
    assert set(shares) == {"old", "new"}
    assert 160 < shares["new"] < 240
    assert 350 < sum(call[1] == "shadow" for call in calls) < 450

    site.delete("new")
    await site.run_for(1)
    assert {(await site.infer("old"))[1]["model_name"] for _ in range(30)} == {"old"}


@story
async def test_a_stuck_mirror_is_sent_a_bounded_number_of_copies():
    site = Site()
    mirrored = experiment("split", {"iris": 1}, mirror={"name": "shadow"})
    await site.serve(model("iris"), model("shadow"), mirrored)
    calls = record_calls(site, {"shadow": 50})
    assert {(await site.infer("split.experiment"))[0] for _ in range(100)} == {200}
    assert sum(call[1] == "shadow" for call in calls) == MOST_MIRRORED


@story
async def test_a_pipeline_runs_as_a_graph_and_passes_the_trace_on():
    site = Site()
    steps = [
        {
            "name": "join",
            "inputs": ["left.outputs.x", "right"],
            "tensorMap": {"left.outputs.x": "L", "right.outputs.y": "R"},
        },
        {"name": "left"},
        {"name": "right", "inputs": ["graph.inputs.y"]},
    ]
    output = {"steps": ["join", "right.inputs"], "tensorMap": {"join.outputs.L": "first"}}
    await site.serve(
        *map(model, ["left", "right", "join"]), pipeline("graph", steps=steps, output=output)
    )
    calls = record_calls(site, {"left": 1, "right": 1})
    body = orjson.dumps({"id": "7", "inputs": [TENSOR, TENSOR | {"name": "y", "data": [2]}]})
    began_s = site.now_s
    request = Request(body, {"traceparent": TRACEPARENT})
    answer = orjson.loads((await site.gateway.infer("default", "graph.pipeline", request)).body)
    assert site.now_s - began_s < 1.5
    assert (answer["model_name"], answer["id"]) == ("graph", "7")
    tensors = [(each["name"], each["data"]) for each in answer["outputs"]]
    assert tensors == [("first", [1.5]), ("R", [2]), ("y", [2])]
    assert [call[2].headers["traceparent"] for call in calls] == [TRACEPARENT] * 3

    lacking = "The request lacks the tensor y, which the step right takes."
    assert await site.infer("graph.pipeline") == (400, {"error": lacking})
    for garbage in (b"", b"[]", b"\xff", b'{"inputs": [{}]}', b'{"x":' + b"[" * 100_000):
        assert (
            await site.gateway.infer("default", "graph.pipeline", Request(garbage))
        ).status == 400
    site.delete("left")
    await site.run_for(1)
    assert (await site.gateway.infer("default", "graph.pipeline", request)).status == 503


@asynccontextmanager
async def front_of(handler, **settings):
    """A gateway whose fold has the model shop/iris, loaded on a server with this handler."""
    application = web.Application()
    application.router.add_route("*", "/{path:.*}", handler)
    async with Backend(application, host="127.0.0.1") as backend, http_sender() as send:
        follower, at = Follower(MemoryLog("log"), Clock()), Stamp()
        iris, at.writer = Model("uid", "shop", "iris", storage_uri="/iris"), "agent-a"
        for event in (
            ModelDeclared(iris),
            ServerObserved(Server("a", f"http://127.0.0.1:{backend.port}")),
            ReplicaObserved(Replica("a", iris.version(), "loaded")),
        ):
            for handle in follower.state.handlers[type(event)]:
                handle(event, at)
        gateway = Gateway(send, random.Random(1), **settings)
        async with (
            listening(
                gateway, ANY_PORT, namespace="shop", most_bytes=1024, times=request_times()
            ) as address,
            aiohttp.ClientSession(f"http://{address}") as client,
        ):
            assert (await client.get("/v2/health/ready")).status == 503
            assert (await client.post("/v2/models/iris/infer", data=b"{}")).status == 503
            follower.at_head = True
            gateway.routes.follow(follower)
            gateway.routes.refresh()
            yield client


async def echo(request):
    name = request.path.split("/")[3]
    return web.json_response({"model_name": name, "headers": dict(request.headers)})


async def test_the_http_front_serves_the_protocol_and_passes_on_only_the_trace():
    async with front_of(echo) as client:
        headers = {"traceparent": TRACEPARENT, "tracestate": "a=b", "Authorization": "Bearer x"}
        reply = await client.post("/v2/models/iris/infer", data=b"{}", headers=headers)
        body = await reply.json()
        assert (body["model_name"], reply.headers["Wakeline-Model"]) == ("iris", "iris")
        assert [body["headers"].get(name) for name in headers] == [TRACEPARENT, "a=b", None]
        binary = {BINARY_HEADER: "2", "Content-Type": "application/octet-stream"}
        reply = await client.post("/v2/models/iris/infer", data=b"{}\x00\xff", headers=binary)
        assert binary.items() <= (await reply.json())["headers"].items()
        statuses = {
            "/v2": 200,
            "/v2/health/ready": 200,
            "/v2/models/iris": 200,
            "/v2/models/iris/ready": 200,
            "/namespaces/shop/v2/models/iris/ready": 200,
            "/namespaces/other/v2/models/iris/ready": 404,
            "/v2/models/iris.pipeline/ready": 404,
            "/v2/repository/index": 404,
        }
        assert {path: (await client.get(path)).status for path in statuses} == statuses


async def test_a_request_over_the_limit_is_refused_however_it_is_sent():
    async def chunks():
        for _ in range(5):
            yield b" " * 205

    async with front_of(echo) as client:
        path, zipped = "/v2/models/iris/infer", {"Content-Encoding": "gzip"}
        assert (await client.post(path, data=b" " * 1024)).status == 200
        bomb = gzip.compress(b" " * 500_000)
        for data, headers in ((b" " * 1025, {}), (chunks(), {}), (bomb, zipped)):
            reply = await client.post(path, data=data, headers=headers)
            assert reply.status == 413
            assert "limit of 1Ki" in (await reply.json())["error"]


async def test_a_silent_server_is_a_504_and_a_broken_connection_is_tried_again():
    seen = []

    async def flaky(request):
        seen.append(await request.read())
        if seen == [b"once"]:
            request.transport.close()
        elif seen[-1] == b"never":
            await asyncio.sleep(60)
        return await echo(request)

    async with front_of(flaky) as client:
        assert (await client.post("/v2/models/iris/infer", data=b"once")).status == 200
    async with front_of(flaky, timeout_s=0.1) as client:
        assert (await client.post("/v2/models/iris/infer", data=b"never")).status == 504


async def test_a_port_in_use_is_a_plain_error():
    gateway, settings = (
        Gateway(None, random.Random(1)),
        {"namespace": "x", "most_bytes": 1, "times": None},
    )
    async with listening(gateway, ANY_PORT, **settings) as address:
        with pytest.raises(InputError, match="already in use"):
            async with listening(gateway, address, **settings):
                pass
