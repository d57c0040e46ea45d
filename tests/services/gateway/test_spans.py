"""The gateway's own spans, from its process to a collector."""

import asyncio

from aiohttp import web
from opentelemetry.proto.trace.v1.trace_pb2 import Span, Status

from support.gateway import gateway_before, status_on
from support.programs import until_async
from support.traced import SUBMITTER_SPAN, SUBMITTER_TRACE, TRACEPARENT, Collector, attributes_of

INFER = "POST /v2/models/{name}/infer"
BODY = b'{"inputs": []}'


async def echo(request):
    return web.json_response({"outputs": [], "parameters": dict(request.headers)})


async def broken(_):
    return web.Response(status=500)


async def hanging(_):
    await asyncio.sleep(2)
    return web.Response()


def exporting_to(collector):
    return {"OTEL_EXPORTER_OTLP_ENDPOINT": collector.url, "OTEL_BSP_SCHEDULE_DELAY": "20"}


async def sent_on(front, name, **headers):
    """The headers that the model server got."""
    async with front.client.post(f"/v2/models/{name}/infer", data=BODY, headers=headers) as reply:
        return (await reply.json())["parameters"]


async def test_requests_and_calls_are_spans_of_the_callers_trace(tmp_path):
    handlers = {"echo": echo, "broken": broken, "hanging": hanging}
    with Collector() as collector:

        async def next_spans(count):
            await until_async("spans", lambda: len(collector.spans) >= count)
            got, collector.spans = collector.spans, []
            assert {resource["service.name"] for resource, _ in got} == {"wakeline-gateway"}
            return [span for _, span in got]

        flags, env = ("--timeout-seconds", "1"), exporting_to(collector)
        async with gateway_before(handlers, tmp_path, *flags, env=env) as front:
            for name in ("echo", "echo.pipeline"):
                got = await sent_on(front, name, traceparent=TRACEPARENT, tracestate="a=b")
                call, request = await next_spans(2)
                assert [(each.name, each.kind) for each in (request, call)] == [
                    (INFER, Span.SPAN_KIND_SERVER),
                    (INFER, Span.SPAN_KIND_CLIENT),
                ]
                assert request.trace_id.hex() == SUBMITTER_TRACE
                assert request.parent_span_id.hex() == SUBMITTER_SPAN
                assert call.parent_span_id == request.span_id
                assert got["traceparent"] == f"00-{SUBMITTER_TRACE}-{call.span_id.hex()}-01"
                assert got["tracestate"] == "a=b"
                assert {
                    "http.request.method": "POST",
                    "http.route": "/v2/models/{name}/infer",
                    "http.response.status_code": 200,
                    "url.path": f"/v2/models/{name}/infer",
                    "url.scheme": "http",
                    "server.port": front.port,
                }.items() <= attributes_of(request).items()
                assert attributes_of(call)["url.full"].startswith(f"http://{got['Host']}/v2/")
                assert attributes_of(call)["wakeline.model.name"] == "echo"
                assert not any(each.status.code for each in (request, call))

            unsampled = await sent_on(front, "echo", traceparent=TRACEPARENT[:-1] + "0")
            assert unsampled["traceparent"].split("-")[1::2] == [SUBMITTER_TRACE, "00"]
            got = await sent_on(front, "echo", traceparent="nonsense", tracestate="a=b")
            call, request = await next_spans(2)
            assert (request.parent_span_id, "tracestate" in got) == (b"", False)
            assert got["traceparent"].split("-")[1] == request.trace_id.hex() != SUBMITTER_TRACE

            for name, kinds in {"broken": ["500", "500"], "hanging": ["timeout", "504"]}.items():
                await front.infer(name)
                spans = await next_spans(2)
                assert [attributes_of(each)["error.type"] for each in spans] == kinds
                assert {each.status.code for each in spans} == {Status.STATUS_CODE_ERROR}

            reader, writer = await asyncio.open_connection("127.0.0.1", front.port)
            front.writers.append(writer)
            writer.write(b"GET /x?token=1 HTTP/1.1\r\nHost: a:b\r\nUser-Agent: \xff\r\n\r\n")
            assert await status_on(reader) == 404
            [request] = await next_spans(1)
            assert (request.name, request.status.code) == ("GET", Status.STATUS_CODE_UNSET)
            said = attributes_of(request)
            assert (said["url.path"], said["user_agent.original"]) == ("/x", "?")
            assert "token" not in str(said)

            collector.answering.clear()
            calls = len(collector.headers)
            await front.infer("echo")
            await until_async("a call that hangs", lambda: len(collector.headers) > calls)
            assert (await front.infer("echo"))[0] == 200
            assert front.process.terminate() == 0


async def test_with_no_exporter_the_traceparent_is_untouched_and_the_sdk_is_not_loaded(tmp_path):
    env = {"PYTHONPROFILEIMPORTTIME": "1"}
    async with gateway_before({"echo": echo}, tmp_path, env=env) as front:
        assert (await sent_on(front, "echo", traceparent=TRACEPARENT))["traceparent"] == TRACEPARENT
        imported = front.process.output()
    assert "gateway.balancer" in imported
    assert "opentelemetry" not in imported
