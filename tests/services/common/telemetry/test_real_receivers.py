"""`wakeline up` on a real API server and NATS, with a real OTLP receiver and a real Prometheus."""

import fcntl
import json
import os
import pty
import re
import socket
import struct
import subprocess
import termios
import threading
from urllib.parse import quote

import pytest

from support import objects, services, traced
from support.child import Child
from support.nats import NatsServer
from support.programs import free_port, require_program, until
from support.scraping import fetch, scrape
from support.services import Services
from support.traced import SUBMITTER_TRACE, TRACEPARENT, Collector
from support.troubled import troubled_night

pytestmark = pytest.mark.real


class OtelTui:
    """It embeds the OpenTelemetry Collector's OTLP receiver, and draws what that takes in."""

    def __init__(self, program):
        self.port, self._drawn = free_port(), bytearray()
        self._screen, terminal = pty.openpty()
        fcntl.ioctl(terminal, termios.TIOCSWINSZ, struct.pack("HHHH", 60, 240, 0, 0))
        ports = ("--http", str(self.port), "--grpc", str(free_port()))
        # setsid makes the terminal its own, which it insists on.
        self._process = subprocess.Popen(
            ["setsid", "-c", program, "--host", "127.0.0.1", *ports, "--disable-internal-metrics"],
            stdin=terminal,
            stdout=terminal,
            stderr=terminal,
            env={"TERM": "xterm", "LANG": "C.UTF-8", "PATH": os.environ["PATH"]},
        )
        os.close(terminal)
        self._reader = threading.Thread(target=self._read)
        self._reader.start()

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self._process.kill()
        self._process.wait()
        self._reader.join()
        os.close(self._screen)

    def listens(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    def shows(self, *words):
        """A resize makes it draw everything again, where it would draw only what changed."""
        text = re.sub(r"\x1b(\[[0-9;?]*[a-zA-Z]|\(B)", "", self._drawn.decode(errors="replace"))
        size = struct.pack("HHHH", 60, 240 + len(self._drawn) % 7, 0, 0)
        fcntl.ioctl(self._screen, termios.TIOCSWINSZ, size)
        return all(word in text for word in words)

    def _read(self):
        try:
            while data := os.read(self._screen, 65536):
                self._drawn += data
        except OSError:
            return


def prometheus(program, directory, port, target_port):
    job = {"job_name": "wakeline", "static_configs": [{"targets": [f"127.0.0.1:{target_port}"]}]}
    config = directory / "prometheus.yaml"
    config.write_text(json.dumps({"global": {"scrape_interval": "1s"}, "scrape_configs": [job]}))
    flags = [
        f"--config.file={config}",
        f"--storage.tsdb.path={directory / 'series'}",
        f"--web.listen-address=127.0.0.1:{port}",
    ]
    return Child([program, *flags], directory / "prometheus.log")


def query(port, expression):
    status, text = fetch(port, f"/api/v1/query?query={quote(expression)}")
    return status == 200 and json.loads(text)["data"]["result"]


def test_traces_and_metrics_arrive_and_a_dead_receiver_stops_nothing(real_cluster, tmp_path):
    tui_program, prometheus_program = map(require_program, ("otel-tui", "prometheus"))
    require_program("setsid")
    port, prometheus_port = free_port(), free_port()
    real_cluster.create(objects.node("n1"))
    with (
        NatsServer(tmp_path / "nats") as nats,
        prometheus(prometheus_program, tmp_path, prometheus_port, port),
        Services(tmp_path, nats.url, real_cluster.kubeconfig) as running,
    ):
        with OtelTui(tui_program) as tui:
            until("the receiver", tui.listens)
            variables = {
                "OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{tui.port}",
                "OTEL_EXPORTER_OTLP_TIMEOUT": "2",
            }
            up = running.start("up", "--listen", port, env=variables)
            until("readiness", lambda: fetch(port, "/readyz")[0] == 200)
            real_cluster.create(objects.pod("web", annotations={"traceparent": TRACEPARENT}))
            until("the bind", lambda: real_cluster.placements().get("web"))
            real_cluster.set_phase("web")
            # It lists each service's part of a trace, by the first span of that part.
            shown = ("wakeline-controller", "recovery", "application declared", "pod placed")
            until("the spans", lambda: tui.shows(*shown))
            assert scrape(port)["wakeline_spans_total dropped"] == 0

        real_cluster.create(objects.pod("later"))
        until("a bind with no receiver", lambda: real_cluster.placements().get("later"))
        until("dropped spans", lambda: scrape(port)["wakeline_spans_total dropped"])
        expression = "wakeline_bind_duration_seconds_count == 2 and wakeline_ready == 1"
        until("Prometheus to see both binds", lambda: query(prometheus_port, expression))
        spans = running.ask("trace", "pod/web")["spans"]
        assert {span["trace_id"] for span in spans} == {SUBMITTER_TRACE}
        assert spans[-1]["name"] == "pod running"

        nats.kill()
        until("the outage to show", lambda: "log: cannot be read" in fetch(port, "/readyz")[1])
        assert (fetch(port, "/healthz")[0], scrape(port)["wakeline_log_up"]) == (200, 0)
        nats.start()
        until("readiness again", lambda: fetch(port, "/readyz")[0] == 200)
        assert up.terminate() == 0


def test_a_real_receiver_takes_a_period_of_failures(tmp_path):
    require_program("setsid")
    log = traced.write_log(tmp_path / "log.db", troubled_night())
    with OtelTui(require_program("otel-tui")) as tui:
        until("the receiver", tui.listens)
        env = {"OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{tui.port}"}
        asked = ("trace", "--since", "1", "--export", "--log", log, "--data-dir", tmp_path)
        result = services.run(*asked, env=env)
        assert result.returncode == 0, result.stderr
        until(
            "the spans", lambda: tui.shows("node observed", "job observed", "deployment observed")
        )


def test_record_exports_as_the_variables_say(real_cluster, tmp_path):
    log = tmp_path / "log.db"
    with Collector() as collector, Services(tmp_path, log, real_cluster.kubeconfig) as running:
        env = {"OTEL_EXPORTER_OTLP_ENDPOINT": collector.url, "OTEL_SERVICE_NAME": "prod"}
        recorder = running.start("record", env=env | {"OTEL_BSP_SCHEDULE_DELAY": "20"})

        def sent(name):
            return [resource for resource, span in collector.spans if span.name == name]

        until("the first sync", lambda: sent("sync pods"))
        real_cluster.create(objects.pod("web"))
        [resource] = until("the pod's span", lambda: sent("pod observed"))
        assert resource["service.name"] == "prod-recorder"
        assert recorder.terminate() == 0
