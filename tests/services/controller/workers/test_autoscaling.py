"""The autoscaler's arithmetic, its holds, and its state when the owner is made again."""

import json
import math

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.workers import group, in_simulation
from wakeline.events.errors import InputError
from wakeline.events.facts.workers import WorkerGroup
from wakeline.services.common.kube.interface import (
    CONFIG_MAPS,
    EVENTS,
    WORKER_SETS,
    Conflict,
    Unavailable,
)
from wakeline.services.controller.service import Controller
from wakeline.services.controller.workers.autoscaling.autoscaler import Autoscaler
from wakeline.services.controller.workers.autoscaling.metrics import (
    POD_METRICS,
    Prometheus,
    read_answer,
)
from wakeline.services.controller.workers.autoscaling.rule import Memory, Reading, step, wish_for

STATE = "autoscaler-train"


class Metric:
    """Stands in for Prometheus, whose real answers `test_real_autoscaling.py` covers."""

    value = 20.0
    queries = 0
    on_query = None


@pytest.fixture
def metric(monkeypatch):
    metric = Metric()

    async def query(self, text, now_ms):
        metric.queries += 1
        if metric.on_query:
            metric.on_query()
        result = [] if metric.value is None else [{"value": [now_ms / 1000, str(metric.value)]}]
        answer = {"status": "success", "data": {"resultType": "vector", "result": result}}
        return read_answer(200, json.dumps(answer).encode(), now_ms)

    monkeypatch.setattr(Prometheus, "query", query)
    return metric


def scaled(replicas=2, **settings):
    autoscale = {"query": "sum(jobs)", "targetPerReplica": 10, "scaleDownDelaySeconds": 60}
    return group("gpu", replicas, minReplicas=1, maxReplicas=8, autoscale=autoscale | settings)


def state_calls(stage):
    verbs = ("get", "create", "update")
    return {verb: count for verb in verbs if (count := stage.cluster.calls[verb, "configmaps"])}


def stored(stage):
    return json.loads(stage.api.get(CONFIG_MAPS, "default", STATE)["data"]["gpu"])


@pytest.mark.parametrize(
    ("value", "target", "replicas", "wish"),
    [
        *[(41, 10, 2, 5), (44, 10, 4, 4), (44.1, 10, 4, 5), (90, 10, 10, 10), (89, 10, 10, 9)],
        *[(2.1, 0.3, 1, 7), (0, 10, 4, 1), (-5, 10, 4, 1), (1e308, 1e-9, 4, 20), (1, 10, 0, 1)],
    ],
)
def test_the_wish(value, target, replicas, wish):
    bounds = WorkerGroup("gpu", min_replicas=1, max_replicas=20)
    assert wish_for(Reading("", value, target), replicas, bounds) == wish


@given(st.lists(st.integers(0, 300), max_size=40), st.integers(0, 100))
def test_the_count_agrees_with_a_full_history_of_wishes(values, delay_s):
    bounds, memory, wishes = WorkerGroup("gpu"), Memory(5, 5), [5]
    for cycle, value in enumerate(values, 1):
        before = memory.replicas
        wishes.append(before if abs(value - before * 10) <= before else math.ceil(value / 10))
        memory = step(memory, Reading("", value, 10), bounds, delay_s, cycle * 15_000)
        # A wish stands until the next cycle replaces it.
        recent = [wish for at, wish in enumerate(wishes) if (cycle - at - 1) * 15 < delay_s]
        assert memory.replicas == max(wishes[-1], min(before, max(recent)))


def test_the_state_of_the_largest_set_stays_under_the_size_limit():
    bounds, memory, now_ms = WorkerGroup("gpu"), Memory(20_000, 20_000), 2 * 10**12
    for count in range(15_000, 14_000, -1):
        now_ms += 1000
        memory = step(memory, Reading("the query", count, 1), bounds, 10**6, now_ms)
    assert memory.replicas == 20_000
    assert 64 * len(msgspec.json.encode(memory)) < 2**19


@pytest.mark.parametrize(
    ("body", "reason"),
    [
        ('{"resultType":"vector","result":[]}', "MetricMissing"),
        ('{"resultType":"scalar","result":[1000,"NaN"]}', "MetricInvalid"),
        ('{"resultType":"scalar","result":[1000,"+Inf"]}', "MetricInvalid"),
        ('{"resultType":"scalar","result":[879,"3"]}', "MetricStale"),
        ('{"resultType":"scalar","result":[1000,"three"]}', "MetricUnavailable"),
        ("<html>", "MetricUnavailable"),
    ],
)
def test_answers_that_cannot_be_trusted(body, reason):
    answer = f'{{"status":"success","data":{body}}}'.encode()
    assert read_answer(200, answer, 1_000_000).reason == reason


@pytest.mark.parametrize("url", ["prometheus:9090", "ftp://x", "http://", "http://x:y", "http://["])
def test_a_bad_prometheus_address_is_refused_at_the_start(url):
    with pytest.raises(InputError, match="--prometheus-url"):
        Controller(None, prometheus_url=url)


@in_simulation
async def test_up_at_once_and_down_after_the_delay_through_a_restart_and_a_lost_log(stage, metric):
    await stage.run_set(scaled())
    metric.value = 57.0
    await stage.run_for(16)
    assert len(stage.pods()) == 6
    metric.value = 30.0
    await stage.run_for(20)
    stage.crash("controller")
    stage.wipe_log()
    stage.start("controller")
    await stage.run_for(35)
    assert (len(stage.pods()), stage.deleted) == (6, [])
    await stage.run_for(40)
    assert (len(stage.pods()), len(stage.made), stage.found["metadata"]["generation"]) == (3, 6, 1)
    changes = [event["scaling"] for event in stage.logged("workerset.autoscaled")]
    numbers = [(each["before"], each["after"], each["value"], each["target"]) for each in changes]
    assert numbers == [(2, 6, 57, 10), (6, 3, 30, 10)]
    told = [each["message"] for each in stage.api.items(EVENTS) if each["reason"] == "Autoscaled"]
    assert len(told) == 2


@in_simulation
async def test_a_steady_metric_costs_one_read_and_one_write(stage, metric):
    await stage.run_set(scaled())
    records = len(stage.log.entries)
    await stage.run_for(150)
    assert (metric.queries, state_calls(stage)) == (11, {"get": 1, "create": 1})
    assert len(stage.log.entries) == records


@pytest.mark.parametrize(("value", "reason"), [(None, "MetricMissing"), ("NaN", "MetricInvalid")])
@in_simulation
async def test_it_holds_on_a_bad_metric_and_says_so_once(stage, metric, value, reason):
    metric.value = 50.0
    await stage.run_set(scaled())
    metric.value = value
    await stage.run_for(200)
    assert (len(stage.pods()), stage.condition("Autoscaling", "gpu")["reason"]) == (5, reason)
    assert [said for said, _ in stage.warnings()] == [reason]
    metric.value = 70.0
    await stage.run_for(17)
    assert (len(stage.pods()), stage.condition("Autoscaling", "gpu")["status"]) == (7, "True")


@in_simulation
async def test_it_holds_during_suspension_and_resumes_at_its_count(stage, metric):
    metric.value = 50.0
    await stage.run_set(scaled())
    stage.edit(suspend=True)
    await stage.settle()
    metric.value, queries = 0.0, metric.queries
    await stage.run_for(100)
    assert (metric.queries, stage.pods(), stage.warnings()) == (queries, {}, [])
    stage.edit(suspend=False)
    await stage.settle()
    assert len(stage.pods()) == 5


@in_simulation
async def test_a_count_is_used_only_once_it_is_flushed(stage, metric):
    def fail(name, land):
        raise Unavailable("etcd is down")

    await stage.run_set(scaled())
    lift = stage.intercept("update", CONFIG_MAPS, fail)
    metric.value = 50.0
    await stage.run_for(60)
    assert (len(stage.pods()), stage.cluster.calls["update", "configmaps"]) == (2, 4)
    assert stage.condition("Autoscaling", "gpu")["reason"] == "StateUnavailable"
    lift()
    await stage.run_for(16)
    assert len(stage.pods()) == stored(stage)["replicas"] == 5


@in_simulation
async def test_a_flush_survives_conflicts_within_its_cycle(stage, metric):
    await stage.run_set(scaled())
    stage.api.patch(CONFIG_MAPS, "default", STATE, {"metadata": {"labels": {"team": "ml"}}})
    faults = [Conflict("again", 409)]

    def conflict_once(name, land):
        if faults:
            raise faults.pop()
        return land()

    stage.intercept("update", CONFIG_MAPS, conflict_once)
    metric.value = 50.0
    await stage.run_for(15)
    assert (stored(stage)["replicas"], stage.warnings()) == (5, [])
    assert stage.api.get(CONFIG_MAPS, "default", STATE)["metadata"]["labels"]["team"] == "ml"


@pytest.mark.parametrize("text", ["{", '{"replicas":-4,"wish":1}', "[" * 100_000], ids=len)
@in_simulation
async def test_a_corrupt_state_is_reported_and_costs_no_pod(stage, metric, text):
    metric.value = 50.0
    await stage.run_set(scaled())
    stage.crash("controller")
    stage.api.patch(CONFIG_MAPS, "default", STATE, {"data": {"gpu": text}})
    metric.value = None
    stage.start("controller")
    await stage.run_for(100)
    assert sorted(said for said, _ in stage.warnings()) == ["MetricMissing", "StateCorrupt"]
    assert (stored(stage)["replicas"], stage.deleted) == (5, [])
    assert state_calls(stage) == {"get": 2, "create": 1, "update": 1}


@in_simulation
async def test_a_strangers_config_map_is_left_alone_and_the_group_still_starts(stage, metric):
    stranger = stage.api.add(CONFIG_MAPS, {"metadata": {"name": STATE}, "data": {"a": "b"}})
    await stage.run_set(scaled())
    assert (stage.api.get(CONFIG_MAPS, "default", STATE), len(stage.pods())) == (stranger, 2)
    assert stage.condition("Autoscaling", "gpu")["reason"] == "StateUnavailable"


@pytest.mark.parametrize(
    ("collected", "cached", "calls"),
    [
        ("before the read", False, {"get": 1, "create": 1}),
        ("before the flush", False, {"get": 1, "update": 1, "create": 1}),
        ("after the flush", False, {"get": 1, "update": 1}),
        ("before the read", True, {"update": 1, "create": 1}),
        ("before the flush", True, {"update": 1, "create": 1}),
        ("after the flush", True, {"update": 1}),
    ],
)
@in_simulation
async def test_a_new_owner_keeps_its_first_cycle(stage, metric, collected, cached, calls):
    def collect():
        metric.on_query = None
        stage.api.delete(CONFIG_MAPS, "default", STATE)

    stage.garbage_collector.delay_s = 10_000
    metric.value = 80.0
    await stage.run_set(scaled())
    stage.api.delete(WORKER_SETS, "default", "train")
    if not cached:
        stage.restart("controller")
    await stage.settle()
    stage.cluster.calls.clear()
    metric.value, metric.queries, old_pods = 30.0, 0, len(stage.made)
    if collected == "before the read":
        collect()
    elif collected == "before the flush":
        metric.on_query = collect

    await stage.run_set(scaled())
    [owner] = stage.api.get(CONFIG_MAPS, "default", STATE)["metadata"]["ownerReferences"]
    assert owner["uid"] == stage.found["metadata"]["uid"]
    # The old count of 8, had it leaked, would have held for the whole delay.
    assert (metric.queries, len(stage.made) - old_pods, stored(stage)["replicas"]) == (1, 3, 3)
    assert state_calls(stage) == calls
    if collected == "after the flush":
        collect()
    metric.value = 40.0
    await stage.run_for(15)
    assert (metric.queries, stored(stage)["replicas"], stage.warnings()) == (2, 4, [])
    assert state_calls(stage).get("get") == calls.get("get")


@in_simulation
async def test_cpu_from_the_metrics_api(stage):
    def report(**cores):
        for found in stage.api.items(POD_METRICS):
            stage.api.delete(POD_METRICS, "default", found["metadata"]["name"])
        for host, used in cores.items():
            metadata = stage.pods()[host.replace("_", "-")]["metadata"]
            sample = {"timestamp": stage.api.timestamp(), "containers": [{"usage": {"cpu": used}}]}
            named = {"name": metadata["name"], "labels": metadata["labels"]}
            stage.api.add(POD_METRICS, {"metadata": named, **sample})

    async def outcome(after_s=16):
        await stage.run_for(after_s)
        return len(stage.pods()), stage.condition("Autoscaling", "gpu")["reason"]

    stage.cluster.serve(POD_METRICS, False)
    await stage.run_set(
        group("gpu", 2, autoscale={"cpuUtilization": 50, "scaleDownDelaySeconds": 0})
    )
    assert await outcome() == (2, "MetricUnavailable")
    stage.cluster.serve(POD_METRICS)
    report(gpu_0="90000000n", gpu_1="85m")
    await stage.until(lambda: len(stage.pods()) == 4, 16)
    # Half of the pods have no sample, which is no reason to scale down.
    report(gpu_0="1m", gpu_1="1m")
    assert await outcome() == (4, "MetricMissing")
    assert await outcome(130) == (4, "MetricStale")
    report(gpu_0="0", gpu_1="0", gpu_2="0", gpu_3="0")
    assert await outcome() == (1, "Active")


def test_a_refused_query_is_quoted_apart_from_what_is_logged():
    body = b'{"status":"error","errorType":"bad_data","error":"unexpected \\"s3cret\\""}'
    trouble = read_answer(400, body, 0)
    assert "s3cret" in trouble.in_full()[1] and "s3cret" not in trouble.message


@in_simulation
async def test_dropping_autoscale_while_the_status_cannot_be_written_is_no_hot_loop(
    stage, metric, monkeypatch
):
    def refuse(name, land):
        raise Unavailable("etcd is down")

    async def counted(self, wanted):
        cycles.append(stage.now_s)
        assert len(cycles) < 10
        await cycle(self, wanted)

    other = scaled() | {"name": "cpu"}
    await stage.run_set(scaled(intervalSeconds=1), other)
    cycle, cycles = Autoscaler._cycle, []
    monkeypatch.setattr(Autoscaler, "_cycle", counted)
    stage.intercept("patch", WORKER_SETS, refuse)
    stage.edit(groups=[group("gpu", 2, suspend=True), other])
    await stage.run_for(20)
    assert cycles
