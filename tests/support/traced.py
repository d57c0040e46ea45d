"""Logs to trace, made by the real services in a simulated world, and a collector to send to."""

import asyncio
import functools
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from wakeline.events.log.sqlite import write_log_file
from wakeline.projections.fold import Fold
from wakeline.projections.traces.tracer import Tracer
from wakeline.projections.traces.views import view_span
from wakeline.services.common.kube.interface import NODES, PODS, WORKER_SETS
from wakeline.services.common.kube.serving_kinds import MODELS
from wakeline.services.simulation import objects, serving
from wakeline.services.simulation.loop import run_virtual
from wakeline.services.simulation.world import World

SUBMITTER_TRACE, SUBMITTER_SPAN = "4bf92f3577b34da6a3ce929d0e0e4736", "00f067aa0ba902b7"
TRACEPARENT = f"00-{SUBMITTER_TRACE}-{SUBMITTER_SPAN}-01"


def entries_of(story):
    async def play():
        world = World(1)
        world.network.log.latency_s, world.network.kube.latency_s = 0.002, 0.01
        world.api.add(NODES, objects.node("n1"))
        await story(world)
        await world.settle()
        return list(world.log.entries)

    # In a thread, so that a test's own loop may be running.
    played = []
    thread = threading.Thread(target=lambda: played.append(run_virtual(play())))
    thread.start()
    thread.join()
    return played[0]


async def _incident(world):
    """`train` fills the node, `web` waits until it is suspended, and `huge` waits for ever."""
    serving.add_server(world, "s0")
    world.start_all()
    await world.settle()
    train = objects.worker_set("train", objects.group("gpu", 2, objects.pod_spec("2")))
    train["metadata"]["annotations"] = {"traceparent": TRACEPARENT}
    world.api.add(WORKER_SETS, train)
    world.api.add(MODELS, serving.model("iris"))
    await world.settle()
    world.api.add(PODS, objects.pod("web", "1", labels={"wakeline.dev/application": "shop"}))
    world.api.add(PODS, objects.pod("huge", "64"))
    await world.settle()
    world.api.patch(WORKER_SETS, "default", "train", {"spec": {"suspend": True}})
    await world.settle()
    await world.run_for(60)
    world.restart("shim")


@functools.cache
def incident():
    return entries_of(_incident)


def write_log(path, entries):
    asyncio.run(write_log_file(path, "0123456789abcdef", entries))
    return path


def steps_of(entries):
    fold = Fold("")
    return [step for entry in entries for step in fold.steps(entry)]


def spans_of(entries):
    """Every span of a whole log, the open ones too."""
    tracer = Tracer()
    for step in steps_of(entries):
        tracer.take(step)
    return [view_span(span) for span in (*tracer.drain(), *tracer.unfinished())]


class Collector:
    """Takes OTLP over HTTP on loopback. `spans` has (resource attributes, span) pairs."""

    def __init__(self):
        self.spans, self.headers, self.status = [], [], 200
        self.answering = threading.Event()
        self.answering.set()
        collector = self

        class Handler(BaseHTTPRequestHandler):
            def do_POST(self):
                body = self.rfile.read(int(self.headers["Content-Length"]))
                collector.headers.append(self.headers)
                collector.answering.wait()
                if collector.status == 200 and self.path == "/v1/traces":
                    collector._keep(ExportTraceServiceRequest.FromString(body))
                self.send_response(collector.status)
                self.send_header("Content-Length", "0")
                self.end_headers()

            def log_message(self, *_):
                pass

        self._server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
        self.url = f"http://127.0.0.1:{self._server.server_port}"

    def __enter__(self):
        threading.Thread(target=self._server.serve_forever, args=(0.02,), daemon=True).start()
        return self

    def __exit__(self, *_):
        self.answering.set()
        self._server.shutdown()
        self._server.server_close()

    def ids(self):
        return {span.span_id.hex() for _, span in self.spans}

    def _keep(self, request):
        for batch in request.resource_spans:
            spans = [span for scope in batch.scope_spans for span in scope.spans]
            self.spans += [(attributes_of(batch.resource), span) for span in spans]


def attributes_of(message):
    return {
        each.key: getattr(each.value, each.value.WhichOneof("value")) for each in message.attributes
    }
