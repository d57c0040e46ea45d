"""What the chart renders, and what it refuses to."""

import json
import re
import subprocess

import pytest

from support.chart import CHART, EVERYTHING, containers, helm, launch, refusal, rendered
from wakeline.events.facts.quantities import parse_thousandths
from wakeline.services.common.telemetry.listening import parse_address


def store_limit(objects):
    config = objects["ConfigMap", "wakeline-nats"]["data"]["nats.conf"]
    return int(re.search(r"max_file_store: (\d+)\n", config)[1])


def workloads(objects):
    return [each for each in objects.values() if "template" in each.get("spec", ())]


@pytest.mark.parametrize("size", ["20Gi", "20G", "1.5Ti", "2e10", "30000Mi", "20000000000", ".5T"])
def test_nats_may_use_nine_tenths_of_its_volume(size):
    volume_bytes = parse_thousandths(size) // 1000
    assert store_limit(rendered(f"nats.storage={size}")) == volume_bytes // 10 * 9


def test_a_values_file_may_give_sizes_as_numbers(tmp_path):
    """Helm reads them as floats, and prints those with an exponent."""
    values = tmp_path / "values.json"
    values.write_text(json.dumps({"nats": {"storage": 10**10}, "log": {"maxSize": 8 * 10**9}}))
    text = subprocess.check_output(helm("template", "w", CHART, "-f", values), text=True)
    assert "max_file_store: 9000000000\n" in text


@pytest.mark.parametrize(
    ("setting", "words"),
    [
        ("log.maxSize=18Gi", "log.maxSize (18Gi) must be below nine tenths of nats.storage (20Gi)"),
        (
            "nats.storage=10Gi",
            "log.maxSize (16Gi) must be below nine tenths of nats.storage (10Gi)",
        ),
        ("scheduler.env.WAKELINE_MAX_LOG_SIZE=1Ti", "WAKELINE_MAX_LOG_SIZE (1Ti) must be below"),
        ("log.maxSize=5GB", 'log.maxSize is "5GB", which is not a size'),
        ("log.maxSize=0", 'log.maxSize is "0", which is not a size'),
        ("nats.storage=-1Gi", 'nats.storage is "-1Gi", which is not a size'),
        ("nats.storage=", 'nats.storage is "", which is not a size'),
        ("log.replicas=5", "the chart runs three NATS servers"),
    ],
)
def test_a_log_that_cannot_fit_is_refused(setting, words):
    assert words in refusal(setting)


@pytest.mark.parametrize(
    ("settings", "size"),
    [
        (["log.maxSize=17.9Gi"], "17.9Gi"),
        (["log.maxSize="], ""),
        (["log.maxSize=1Ti", "log.replicas=5", "log.address=nats://own:4222"], "1Ti"),
    ],
)
def test_any_other_size_reaches_the_scheduler(settings, size):
    objects = rendered(*settings)
    [scheduler] = containers(objects["Deployment", "wakeline-scheduler"])
    _, env = launch(scheduler, objects["Secret", "wakeline-passwords"])
    assert env["WAKELINE_MAX_LOG_SIZE"] == size


def test_no_listener_is_tied_to_one_address_family():
    objects = rendered(*EVERYTHING)
    secret = objects["Secret", "wakeline-passwords"]
    everything = [*workloads(objects), *workloads(rendered("recorder.only=true"))]
    launched = {c["name"]: launch(c, secret) for each in everything for c in containers(each)}
    flags = [flag for arguments, _ in launched.values() for flag in arguments if "listen=" in flag]
    assert {parse_address(flag.partition("=")[2]).host for flag in flags} == {""}
    assert launched["mlserver"][1]["MLSERVER_HOST"] == "pod-0"
    assert "--server-url=http://pod-0:8080" in launched["agent"][0]


def test_no_empty_dir_keeps_the_autoscaler_from_removing_its_node():
    for each in workloads(rendered(*EVERYTHING)) + workloads(rendered("wayOut.image=i")):
        pod = each["spec"]["template"]
        local = {v["name"] for v in pod["spec"].get("volumes", ()) if "emptyDir" in v}
        annotations = pod["metadata"].get("annotations", {}) if local else {}
        listed = annotations.get("cluster-autoscaler.kubernetes.io/safe-to-evict-local-volumes", "")
        assert local <= set(listed.split(",")), each["metadata"]["name"]


@pytest.mark.parametrize(
    ("setting", "said", "unsaid"),
    [
        ("schedulerName=batch", "give a pod `schedulerName: batch`", "port-forward"),
        ("ui.replicas=1", "port-forward service/wakeline-ui", "Models answer"),
        ("passwords.create=false", "until you have made the Secret", "Your NATS"),
        ("log.address=nats://own:4222", "Your NATS needs the users", "until you have made"),
        ("wayOut.image=i", "scheduler is stopped", "wakeline why"),
        ("recorder.only=true,ui.replicas=1", "port-forward service/wakeline-ui", "shim"),
        ("recorder.only=true", "exec statefulset/wakeline-recorder", "shim"),
    ],
)
def test_the_notes_fit_what_was_installed(setting, said, unsaid):
    command = helm("install", "wakeline", CHART, "--dry-run=client", settings=[setting])
    notes = subprocess.check_output(command, text=True).partition("\nNOTES:\n")[2]
    assert said in notes and unsaid not in notes


@pytest.mark.parametrize(
    "setting",
    [
        "log.replicas=0",
        "cluster=a.b",
        "image=",
        "recorder.storage=x",
        "models.memory=4GB",
        "shim.replicas=-1",
        "ui.replicas=two",
        "recorder.only=no",
        "schedulername=batch",
        "log.maxsize=1Gi",
        "shim.resources.limit.cpu=1",
    ],
)
def test_nonsense_and_mistyped_keys_are_refused(setting):
    said = refusal(setting)
    assert "schema" in said and setting.partition("=")[0].split(".")[0] in said


def test_the_schema_allows_other_ways_to_write_good_values(tmp_path):
    values = {
        "global": {"team": "a"},
        "enabled": True,
        "x-anchors": {},
        "tolerations": None,
        "log": {"replicas": "3", "maxSize": None},
        "shim": {"replicas": "3", "resources": None, "env": {"WAKELINE_RATE_LIMIT": 50}},
        "recorder": {"storage": 10**10},
    }
    (tmp_path / "values.json").write_text(json.dumps(values))
    command = helm("template", "w", CHART, "-f", tmp_path / "values.json")
    assert '{name: "WAKELINE_RATE_LIMIT", value: "50"}' in subprocess.check_output(
        command, text=True
    )


def test_a_recorder_has_the_page_beside_it_if_asked():
    assert ("Service", "wakeline-ui") not in rendered("recorder.only=true")
    objects = rendered("recorder.only=true", "ui.replicas=2")
    workload, service = (
        objects["StatefulSet", "wakeline-recorder"],
        objects["Service", "wakeline-ui"],
    )
    secret = objects["Secret", "wakeline-passwords"]
    (_, recording), (arguments, env) = (launch(each, secret) for each in containers(workload))
    assert env["WAKELINE_LOG"] == recording["WAKELINE_LOG"] and env["WAKELINE_TOKEN"]
    assert arguments == ["ui", f"--listen=:{service['spec']['ports'][0]['targetPort']}"]
    assert service["spec"]["selector"] == workload["spec"]["template"]["metadata"]["labels"]
