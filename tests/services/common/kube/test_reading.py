"""Pods, nodes and volumes are read by kube-scheduler's rules, and their secrets are not read."""

import json
import math
from fractions import Fraction

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from support import storage_objects as storage
from support.objects import container, node, pod
from support.programs import shared_path
from support.scene import fact_of
from wakeline.events.facts.pods import HostPort, Pod
from wakeline.events.facts.quantities import format_amount, parse_amounts, parse_thousandths

UNITS = {
    **{f"{letter}i": 1024**power for power, letter in enumerate("KMGTPE", 1)},
    **{letter: 1000**power for power, letter in enumerate("kMGTPE", 1)},
    **{letter: Fraction(1, 1000**power) for power, letter in enumerate("mun", 1)},
    "": 1,
    "e3": 1000,
    "E+2": 100,
    "e-4": Fraction(1, 10_000),
}
SIDECAR = {"restartPolicy": "Always"}


def cpu(amount, name="main", **fields):
    return container(amount, 0, name=name, **fields)


def requests(status=None, **spec):
    return fact_of(pod("p", **spec) | {"status": status or {}}).spec.requests


@given(st.from_regex(r"\+?([0-9]{1,12}\.?|[0-9]{0,12}\.[0-9]{1,12})", fullmatch=True), st.data())
def test_a_quantity_is_exact_and_rounds_up(number, data):
    unit = data.draw(st.sampled_from(sorted(UNITS)))
    assert parse_thousandths(number + unit) == math.ceil(Fraction(number) * UNITS[unit] * 1000)


@given(st.text("0123456789.+-eEimKGk _٣", max_size=12))
def test_any_text_is_a_quantity_or_a_clear_error(text):
    try:
        assert 0 <= parse_thousandths(text) <= 10**36
    except ValueError as error:
        assert "is not a quantity" in str(error)


@given(st.sampled_from(["cpu", "memory", "pods"]), st.integers(0, 10**6), st.integers(0, 70))
def test_a_formatted_amount_reads_back(resource, digits, shift):
    amount = digits << shift
    assert parse_amounts({resource: format_amount(resource, amount)}) == {resource: amount}


@pytest.mark.parametrize("text", ["", "-1", "1K", "1ki", "1 Gi", "1e", "1_0", "٣", "9" * 2000])
def test_what_is_no_quantity_is_refused(text):
    with pytest.raises(ValueError, match="is not a quantity"):
        parse_thousandths(text)


def test_a_vast_request_survives_the_log():
    fact = fact_of(pod("p", memory="1e999999999"))
    assert fact.spec.requests["memory"] > 2**64
    assert msgspec.json.decode(msgspec.json.encode(fact), type=Pod) == fact


@pytest.mark.parametrize(
    ("spec", "millicores"),
    [
        ({"containers": [cpu("1"), cpu("250m", "b")]}, 1250),
        ({"initContainers": [cpu("2", "a"), cpu("3", "b")]}, 3000),
        ({"initContainers": [cpu("2", "a", **SIDECAR)]}, 2100),
        ({"initContainers": [cpu("1", "a", **SIDECAR), cpu("3", "b")]}, 4000),
        ({"initContainers": [cpu("3", "a"), cpu("1", "b", **SIDECAR)]}, 3000),
        ({"containers": [{"resources": {"limits": {"cpu": 2}}}]}, 2000),
        ({"containers": [{"resources": {"limits": {"cpu": 2}, "requests": {"cpu": 0}}}]}, None),
        ({"overhead": {"cpu": "50m"}, "initContainers": [cpu("1", "a")]}, 1050),
    ],
)
def test_containers_add_up(spec, millicores):
    assert requests(**spec).get("cpu") == millicores


def test_pod_level_requests_replace_cpu_and_memory_only():
    def charged(resources):
        made = pod("p", "1", 0, resources={"example.com/gpu": 1}, overhead={"cpu": "10m"})
        made["spec"]["resources"] = resources
        return fact_of(made).spec.requests

    rest = {"example.com/gpu": 1, "pods": 1}
    assert charged({"requests": {"cpu": "3"}}) == {"cpu": 3010, **rest}
    limits = {"cpu": "3", "memory": "1k"}
    assert charged({"limits": limits}) == {"cpu": 1010, "memory": 1000, **rest}


@pytest.mark.parametrize(
    ("asked", "allocated", "actual", "pending", "charged"),
    [
        (3, 2, 1, "Deferred", 3),
        (1, 3, 2, "", 3),
        (1, 1, 3, "", 3),
        (9, 2, 1, "Infeasible", 2),
    ],
)
def test_a_resize_charges_the_most_that_can_be_in_use(asked, allocated, actual, pending, charged):
    sizes = {"allocatedResources": {"cpu": allocated}, "resources": {"requests": {"cpu": actual}}}
    status = {"containerStatuses": [{"name": "main", **sizes}]}
    if pending:
        status["conditions"] = [{"type": "PodResizePending", "status": "True", "reason": pending}]
    assert requests(status, cpu=asked)["cpu"] == charged * 1000


def test_host_ports_include_sidecars_and_the_host_network():
    def serving(name, port, **fields):
        return container(name=name, ports=[{"containerPort": port}], **fields)

    others = [serving("setup", 1), serving("proxy", 2, **SIDECAR)]
    spec = {"containers": [serving("main", 3)], "initContainers": others}
    assert fact_of(pod("p", **spec)).spec.host_ports == ()
    assert fact_of(pod("p", hostNetwork=True, **spec)).spec.host_ports == (HostPort(3), HostPort(2))


def test_no_secret_reaches_a_fact():
    secret = "hunter2"
    leaky = container(
        image=secret, command=[secret], args=[secret], env=[{"name": "KEY", "value": secret}]
    )
    volumes = [
        {"name": "a", "secret": {"secretName": secret}},
        {"name": "b", "rbd": {"user": secret}},
    ]
    csi = {"driver": "d", "volumeHandle": secret, "volumeAttributes": {"password": secret}}
    manifests = [
        pod("p", containers=[leaky], initContainers=[leaky], volumes=volumes),
        node("n", providerID=secret),
        storage.volume("v", csi=csi, mountOptions=[secret]),
        storage.claim("c", dataSource={"name": secret}),
        storage.storage_class("s", parameters={"password": secret}),
    ]
    for manifest in manifests:
        manifest["metadata"]["annotations"] = {"last-applied": secret, "traceparent": secret}
        manifest.setdefault("status", {})["message"] = secret
        assert secret not in repr(fact_of(manifest))


def test_a_nodes_heartbeat_changes_no_fact():
    quiet, noisy = node("n"), node("n")
    noisy["status"]["conditions"][0]["lastHeartbeatTime"] = "2030-01-01T00:00:00Z"
    noisy["status"]["images"] = [{"names": ["pause"]}]
    assert fact_of(quiet) == fact_of(noisy)


def test_an_old_built_in_disk_counts_for_its_csi_driver():
    old = storage.volume("v", csi=None, awsElasticBlockStore={"volumeID": "vol-1"})
    assert fact_of(old).driver == "ebs.csi.aws.com"
    assert fact_of(storage.storage_class("s", "kubernetes.io/aws-ebs")).driver == "ebs.csi.aws.com"


def test_pods_from_real_clusters_are_read():
    paths = sorted(shared_path("data", "cluster-dumps", "sbctl").glob("pods_*.json"))
    items = [each for path in paths for each in json.loads(path.read_bytes())["items"]]
    facts = [fact_of(each | {"kind": "Pod"}) for each in items]
    assert facts
    assert all(fact.spec.requests["pods"] == 1 and not fact.spec.unsupported for fact in facts)
    assert [fact.node for fact in facts] == [each["spec"].get("nodeName", "") for each in items]


def test_a_failed_pod_says_how_its_container_ended_but_not_what_it_printed():
    ended = {"exitCode": 137, "reason": "OOMKilled", "message": "its last words"}
    statuses = [{"name": "main", "state": {"terminated": ended}}]
    failed = fact_of(pod("p") | {"status": {"phase": "Failed", "containerStatuses": statuses}})
    assert failed.reason == "OOMKilled, exit code 137"
    restarting = pod("p") | {"status": {"phase": "Running", "containerStatuses": statuses}}
    assert fact_of(restarting).reason == ""
