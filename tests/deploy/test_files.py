"""What can be checked of deploy/ without a cluster or a container engine."""

import json
import os
import re
import runpy
import subprocess
import sys
from pathlib import Path

import pytest
import typer
import yaml

from support.chart import EVERYTHING, ROOT, containers, launch, rendered
from support.child import Child
from support.nats import NatsServer
from support.programs import require_program, until
from support.services import Services, ask, environment, run
from wakeline.services.cli.main import build_app

ALERTS = ROOT / "deploy/alerts.yaml"
# For each alert: series that must raise it, and the same series when all is well.
ALARMS = {
    "WakelineNoLeader": ('wakeline_leading{writer="shim"}', "0x70", None),
    "WakelineNotInSync": ('wakeline_in_sync{writer="shim"}', "0x70", "1x70"),
    "WakelineLogUnreachable": ("wakeline_log_up", "0x70", "1x70"),
    "WakelineLogFull": ("wakeline_log_full", "1x70", "0x70"),
    "WakelineLogFilling": ("wakeline_log_size_bytes", "14000000000x70", "1000x70"),
    "WakelineReaderBehind": ("wakeline_log_lag_records", "5000x70", "3x70"),
    "WakelineLeaderFlapping": ('wakeline_term{writer="shim"}', "1+1x70", "1x70"),
    "WakelineBindsStuck": ("wakeline_bind_duration_seconds_count", "5x70", "5+1x70"),
    "WakelineBindsRefused": (
        'wakeline_waiting_pods{reason="BindRefused"}',
        "3 stale " * 35,
        "0x58 3 stale",
    ),
    "WakelineBindsInDoubt": ("wakeline_binds_in_doubt", "1x70", "0x70"),
    "WakelineSecondScheduler": ("wakeline_foreign_binds_total", "0+1x70", "3x70"),
    "WakelineOrphans": ('wakeline_orphans{kind="pod"}', "1x70", "0x70"),
    "WakelineQueueFileInvalid": ("wakeline_queue_file_invalid", "1x70", "0x70"),
    "WakelineGuaranteeStarved": ("wakeline_queue_starved_seconds", "0+60x70", "600x70"),
    "WakelineBrakeOn": ('wakeline_brake{stops="all"}', "1x70", "0x70"),
    "WakelinePublisherFlood": ('wakeline_published_total{writer="a"}', "0+9000x70", "0+5000x70"),
    "WakelinePublishersFillLog": ("wakeline_era_published_bytes", "140000000x70", "1000000x70"),
    "WakelineRelayDown": ("wakeline_relay_leading", "1x30 stale", "1x70"),
    "WakelineRelayBehind": ("wakeline_relay_lag_records", "5000x70", "3x70"),
}


def test_the_plain_manifests_and_the_charts_crds_are_current():
    generated = runpy.run_path(str(ROOT / "scripts/render_deploy.py"))["generated"]
    files = generated(require_program("helm"))
    stale = [path.name for path, text in files.items() if path.read_text() != text]
    assert not stale, "run scripts/render_deploy.py"


@pytest.mark.parametrize(
    "settings", [EVERYTHING, ["recorder.only=true", "recorder.watch={a.b}", "ui.replicas=1"]]
)
def test_each_container_gives_its_command_flags_and_variables_that_it_has(settings):
    objects, commands = rendered(*settings), typer.main.get_command(build_app()).commands
    secret = objects.get(("Secret", "wakeline-passwords"))
    workloads = [each for each in objects.values() if "template" in each.get("spec", ())]
    ours = [each for w in workloads for each in containers(w) if "wakeline" in each["image"]]
    assert ours
    for container in ours:
        (name, *flags), env = launch(container, secret)
        commands[name].make_context(name, flags)
        known = {parameter.envvar for parameter in commands[name].params}
        assert {key for key in env if key.startswith("WAKELINE_")} <= known, name


def test_the_recorder_can_only_read():
    role = rendered("recorder.only=true", "recorder.watch={rayclusters.ray.io}")
    rules = role["ClusterRole", "wakeline-recorder"]["rules"]
    assert {verb for rule in rules for verb in rule["verbs"]} == {"list", "watch"}
    assert (rules[-1]["apiGroups"], rules[-1]["resources"]) == (["ray.io"], ["rayclusters"])


def test_each_alert_has_a_runbook_and_uses_documented_metrics():
    rules = yaml.safe_load(ALERTS.read_text())["groups"][0]["rules"]
    sections = re.findall(r"^## (Wakeline\w+)", (ROOT / "docs/runbook.md").read_text(), re.M)
    assert [rule["alert"] for rule in rules] == sections == list(ALARMS)
    manual = (ROOT / "docs/reference/metrics.md").read_text()
    for metric in re.findall(r"wakeline_\w+", ALERTS.read_text()):
        assert f"`{metric.removesuffix('_count')}`" in manual


def test_each_alert_fires_when_it_should_and_only_then(tmp_path):
    def case(alert, series, values, fires):
        given = {f'wakeline_leading{{writer="{r}"}}': "1x70" for r in ("controller", "scheduler")}
        given |= {'wakeline_leading{writer="shim"}': "1x70", "wakeline_placed_pods": "1x70"}
        given |= {series: values} if values else {}
        firing = f'count(ALERTS{{alertname="{alert}",alertstate="firing"}})'
        expected = [{"labels": "{}", "value": 1}] if fires else []
        return {
            "interval": "1m",
            "input_series": [{"series": name, "values": text} for name, text in given.items()],
            "promql_expr_test": [{"expr": firing, "eval_time": "65m", "exp_samples": expected}],
        }

    cases = [
        case(alert, series, values, fires)
        for alert, (series, bad, good) in ALARMS.items()
        for values, fires in ((bad, True), (good, False))
    ]
    cases.append(case("WakelineRelayDown", "wakeline_relay_leading", "0x70", True))
    cases.append(case("WakelineRelayDown", "wakeline_relay_leading", None, False))
    (tmp_path / "cases.yaml").write_text(json.dumps({"rule_files": [str(ALERTS)], "tests": cases}))
    command = [require_program("promtool"), "test", "rules", tmp_path / "cases.yaml"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout + result.stderr


@pytest.mark.real
def test_the_compose_files_nats_starts_with_a_fixed_store_limit(tmp_path):
    service = yaml.safe_load((ROOT / "deploy/compose.yaml").read_text())["services"]["nats"]
    mounts = {"/data": tmp_path}
    for source, target, *_ in (each.split(":") for each in service["volumes"]):
        mounts.setdefault(target, ROOT / "deploy" / source)
    flags = [flag.partition("=") for flag in service["command"]]
    command = [require_program("nats-server"), "--addr=127.0.0.1", "--port=-1"]
    command += [f"{name}={mounts.get(value, value)}" for name, _, value in flags]
    defaults = {k: re.sub(r"\$\{\w+:-(.*)\}", r"\1", v) for k, v in service["environment"].items()}
    with Child(command, tmp_path / "output", defaults) as server:
        until("NATS to start", lambda: server.check_running() or "is ready" in server.output())
    assert re.search(r"Max Storage: +18.00 GB", server.output())


# It answers `get secret`, and runs what `exec` is given in the caller's environment.
FAKE_KUBECTL = """#!/bin/sh
case "$*" in *"get secret wakeline-passwords"*.data.operator*) printf OPERATOR; exit;; esac
while [ "$1" != -- ]; do shift; done
shift
exec "$@"
"""


@pytest.mark.real
def test_the_runbooks_function_brakes_and_resets_where_the_shims_user_may_not(tmp_path):
    users = rendered()["ConfigMap", "wakeline-nats"]["data"]["users.conf"]
    runbook = (ROOT / "docs/runbook.md").read_text()
    script = re.search(r"```sh\n(as_operator.*?)```", runbook, re.S)[1]
    (tmp_path / "kubectl").write_text(FAKE_KUBECTL)
    (tmp_path / "kubectl").chmod(0o700)
    path = f"{tmp_path}:{Path(sys.executable).parent}:{os.environ['PATH']}"

    def signed_in(user):
        return {"WAKELINE_NATS_USER": user, "WAKELINE_NATS_PASSWORD": user.upper()}

    with (
        NatsServer(tmp_path, re.sub(r"\$(\w+)_PASSWORD", r"\1", users)) as server,
        Services(tmp_path, server.url) as services,
    ):
        scheduler = services.start("scheduler", env=signed_in("scheduler"))
        until("a leader", lambda: "leads" in scheduler.output())
        pod = signed_in("shim") | {"WAKELINE_LOG": server.url, "WAKELINE_DATA_DIR": str(tmp_path)}
        assert "`operator` may brake and reset" in run("brake", "all", env=pod).stderr
        command = ["sh", "-ec", f"{script}as_operator reset"]
        said = subprocess.check_output(command, env=environment(PATH=path, **pod), text=True)
        assert "A new era starts" in said
        brake = ask("status", env=pod)["brake"]
        assert (brake["stops"], brake["reason"]) == ("evictions", "an incident")
