"""The autoscaler against a real Prometheus, API server and garbage collector."""

import asyncio
import json
import threading
import time
from contextlib import aclosing
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from support.child import Child
from support.programs import free_port, require_program, until
from support.real_workers import SETS, pods_of, running, until_condition, warnings_of
from support.workers import group, worker_set
from wakeline.services.controller.workers.autoscaling.metrics import Prometheus

pytestmark = pytest.mark.real
STATE = "/api/v1/namespaces/default/configmaps/autoscaler-train"
SERVICE = "/api/v1/namespaces/default/services/train"


class Exporter(BaseHTTPRequestHandler):
    def do_GET(self):
        self.send_response(200)
        self.end_headers()
        self.wfile.write(self.server.text.encode())

    def log_message(self, *_):
        pass


class Scraped:
    def __init__(self, url, exporter):
        self.url, self._exporter = url, exporter

    def ask(self, query):
        async def main():
            async with aclosing(Prometheus(self.url)) as client:
                return await client.query(query, time.time_ns() // 10**6)

        return asyncio.run(main())

    def set_jobs(self, *counts):
        lines = (f'jobs_waiting{{shard="{at}"}} {count}\n' for at, count in enumerate(counts))
        self._exporter.text = "".join(lines)

    def until_jobs(self, *counts):
        self.set_jobs(*counts)
        until("a scrape", lambda: self.ask("sum(jobs_waiting)") == sum(counts))


@pytest.fixture(scope="module")
def prometheus(tmp_path_factory):
    folder, address = tmp_path_factory.mktemp("prometheus"), f"127.0.0.1:{free_port()}"
    program = require_program("prometheus")
    with ThreadingHTTPServer(("127.0.0.1", 0), Exporter) as exporter:
        exporter.text = ""
        threading.Thread(target=exporter.serve_forever, daemon=True).start()
        targets = [{"targets": [f"127.0.0.1:{exporter.server_port}"]}]
        job = {"job_name": "jobs", "scrape_interval": "1s", "static_configs": targets}
        (folder / "config.yaml").write_text(json.dumps({"scrape_configs": [job]}))
        flags = [f"--config.file={folder / 'config.yaml'}", f"--storage.tsdb.path={folder}/data"]
        with Child([program, *flags, f"--web.listen-address={address}"], folder / "output"):
            yield Scraped(f"http://{address}", exporter)
        exporter.shutdown()


def scaled(delay_s):
    autoscale = {"query": "sum(jobs_waiting)", "targetPerReplica": 10, "intervalSeconds": 1}
    autoscale["scaleDownDelaySeconds"] = delay_s
    return worker_set(group("gpu", 1, minReplicas=1, maxReplicas=8, autoscale=autoscale))


def test_it_follows_a_query_and_a_new_owner_starts_clean(prometheus, real_cluster, tmp_path):
    plane = real_cluster

    def owners():
        found = [*pods_of(plane, "train"), plane.find(STATE), plane.find(SERVICE)]
        return [each and each["metadata"]["ownerReferences"][0]["uid"] for each in found]

    flags = ("--prometheus-url", prometheus.url)
    with running(plane, tmp_path, *flags, roles=("controller", "shim")):
        plane.run_controller_manager()
        prometheus.until_jobs(30, 27)
        old = plane.create(scaled(delay_s=3600))["metadata"]["uid"]
        until("six pods", lambda: owners() == [old] * 8)
        prometheus.set_jobs("NaN")
        until_condition(plane, "train", "Autoscaling", "MetricInvalid", "gpu")
        prometheus.set_jobs()
        until_condition(plane, "train", "Autoscaling", "MetricMissing", "gpu")
        prometheus.until_jobs(25)
        until_condition(plane, "train", "Autoscaling", "Active", "gpu")
        assert (owners(), plane.get(f"{SETS}/train")["metadata"]["generation"]) == ([old] * 8, 1)

        # The collector races with the new owner's first cycle. A leaked 6 would hold for an hour.
        plane.delete(f"{SETS}/train")
        new = plane.create(scaled(delay_s=3600))["metadata"]["uid"]
        until("the new owner to have everything", lambda: owners() == [new] * 5)
        change = json.loads(plane.get(STATE)["data"]["gpu"])["lastChange"]
        assert (change["before"], change["after"], change["value"]) == (1, 3, 25)

        plane.patch(f"{SETS}/train", {"spec": scaled(delay_s=1)["spec"]})
        prometheus.set_jobs(15)
        until("a scale-down", lambda: owners() == [new] * 4)
        reasons = {reason for reason, _ in warnings_of(plane, "train")}
        assert reasons == {"MetricInvalid", "MetricMissing"}

        plane.delete(f"{SETS}/train")
        until("the collector to leave nothing", lambda: owners() == [None, None])


def test_what_prometheus_answers(prometheus):
    prometheus.until_jobs(1, 2)
    # Asked until it holds, since a scrape that is late hides the series for a moment.
    until("a scalar", lambda: prometheus.ask('scalar(jobs_waiting{shard=~"1|&"}) + 0.5') == 2.5)
    for query, reason in {
        "jobs_waiting": "MetricInvalid",
        "jobs_waiting[1m]": "MetricInvalid",
        "1 / 0": "MetricInvalid",
        "no_such_metric": "MetricMissing",
        "sum(": "MetricUnavailable",
    }.items():
        until(query, lambda query=query, reason=reason: prometheus.ask(query).reason == reason)
    assert Scraped(f"http://127.0.0.1:{free_port()}", None).ask("1").reason == "MetricUnavailable"
