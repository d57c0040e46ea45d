"""The real HTTP clients, against loopback servers that answer as the metric sources do."""

from contextlib import aclosing

from aiohttp import web
from aiohttp.test_utils import RawTestServer

from wakeline.events.facts.pods import Pod, PodSpec
from wakeline.events.facts.workers import WorkerGroup, WorkerSet
from wakeline.services.common.kube.client import Client
from wakeline.services.common.kube.kubeconfig import Access, Cluster, User
from wakeline.services.common.runtime.moments import timestamp
from wakeline.services.controller.workers.autoscaling.metrics import Prometheus, read_cpu

NOW_MS = 1_800_000_000_000


def usage(name, *cpus):
    containers = [{"name": "c", "usage": {"cpu": cpu, "memory": "9000Ki"}} for cpu in cpus]
    sampled = {"timestamp": timestamp(NOW_MS - 20_000), "window": "15.007s"}
    return {"metadata": {"name": name, "namespace": "ml"}, **sampled, "containers": containers}


async def test_cpu_is_read_from_a_list_that_has_no_resource_version():
    asked = []

    async def metrics_server(request):
        asked.append((request.path, request.query["labelSelector"]))
        items = [usage("a", "500000000n", "250000u"), usage("b", "0"), usage("unready", "2")]
        typed = {"kind": "PodMetricsList", "apiVersion": "metrics.k8s.io/v1beta1"}
        return web.json_response({**typed, "metadata": {}, "items": items})

    spec = PodSpec(requests={"cpu": 1000})
    ready = [Pod(uid=name, namespace="ml", name=name, application="u", spec=spec) for name in "ab"]
    async with RawTestServer(metrics_server, host="127.0.0.1") as server:
        kube = Client(Access(Cluster(f"http://127.0.0.1:{server.port}"), User(), "a test"))
        found = await read_cpu(kube, WorkerSet("u", "ml", "s"), WorkerGroup("gpu"), ready, NOW_MS)
        await kube.close()
    assert found == (75, None)
    selector = "wakeline.dev/workerset-uid=u,wakeline.dev/group=gpu"
    assert asked == [("/apis/metrics.k8s.io/v1beta1/namespaces/ml/pods", selector)]


async def test_prometheus_is_told_to_leave_out_stale_samples():
    asked = []

    async def prometheus(request):
        asked.append(dict(request.query))
        data = {"resultType": "vector", "result": []}
        return web.json_response({"status": "success", "data": data})

    async with (
        RawTestServer(prometheus, host="127.0.0.1") as server,
        aclosing(Prometheus(f"http://127.0.0.1:{server.port}")) as client,
    ):
        assert (await client.query("sum(jobs)", NOW_MS)).reason == "MetricMissing"
    assert asked == [{"query": "sum(jobs)", "lookback_delta": "120s"}]
