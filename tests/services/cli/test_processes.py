"""Separate processes on a real nats-server and API server."""

import shutil
import signal
import sys

import pytest

from support.child import Child
from support.nats import NatsServer
from support.objects import config_map, node, pod
from support.programs import until
from support.services import WAKELINE, Services, ask, environment, run

pytestmark = pytest.mark.real
ROLES = ("controller", "shim", "scheduler")


@pytest.fixture
def nats(tmp_path):
    with NatsServer(tmp_path / "nats") as server:
        yield server


@pytest.fixture
def services(tmp_path, nats, real_cluster):
    real_cluster.create(node("n"))
    with Services(tmp_path, nats.url, real_cluster.kubeconfig) as services:
        yield services


def binds(cluster, name, cpu="100m"):
    cluster.create(pod(name, cpu))
    until(f"{name} to be bound", lambda: name in cluster.placements())


def agrees(services, cluster):
    def logged():
        return {each["name"]: each["node"] for each in services.ask("replay")["pods"]}

    expected = {name: each["spec"].get("nodeName") for name, each in cluster.pods().items()}
    until("the log to equal Kubernetes", lambda: logged() == expected)


def test_running_services_outlast_a_wiped_log_a_restored_one_and_an_api_server_restart(
    services, nats, real_cluster, tmp_path
):
    services.start_all()
    # A ReplicaSet's pod never ends, so `big` holds no room, however long this test takes.
    resident = pod("resident", 3)
    owner = {"apiVersion": "apps/v1", "kind": "ReplicaSet", "name": "r", "uid": "r"}
    resident["metadata"]["ownerReferences"] = [owner | {"controller": True}]
    real_cluster.create(resident)
    until("the resident to be bound", lambda: "resident" in real_cluster.placements())
    real_cluster.create(pod("big", 2))
    nats.kill()
    shutil.rmtree(nats.store)
    nats.start()
    binds(real_cluster, "after-the-wipe")

    nats.stop()
    shutil.copytree(nats.store, tmp_path / "backup")
    nats.start()
    binds(real_cluster, "after-the-backup")
    nats.kill()
    shutil.rmtree(nats.store)
    shutil.copytree(tmp_path / "backup", nats.store)
    nats.start()
    binds(real_cluster, "after-the-restore")

    real_cluster.restart_api_server()
    binds(real_cluster, "after-the-restart")
    assert "big" not in real_cluster.placements()
    agrees(services, real_cluster)
    [condition] = real_cluster.pods()["big"]["status"]["conditions"]
    assert condition["reason"] == "Unschedulable"
    for child in services.children.values():
        assert child.terminate() == 0
        assert "no longer holds" in child.output()
        assert "Traceback" not in child.output()


def test_standbys_take_over_and_a_woken_leader_stands_by(services, real_cluster):
    services.start_all()
    binds(real_cluster, "first")
    for role in ROLES:
        standby = services.start(role, name=f"{role}-2")
        until(f"the second {role} to stand by", lambda s=standby: "stands by" in s.output())
    for role in ROLES:
        services[role].pause()
    binds(real_cluster, "during-the-pause")
    for role in ROLES:
        until(f"{role} to be replaced", lambda r=role: "fell silent" in services[f"{r}-2"].output())
        services[role].resume()
        until(f"{role} to stand by", lambda r=role: "stands by" in services[r].output())
    for role in ROLES:
        assert services[f"{role}-2"].terminate() == 0
        until(f"{role} to lead again", lambda r=role: "stopped." in services[r].output())
    binds(real_cluster, "last")
    agrees(services, real_cluster)
    services["shim-2"].start()
    until("a start from the snapshot", lambda: "Loaded the snap" in services["shim-2"].output())


def test_the_brake_a_reset_and_a_full_log(services, real_cluster):
    services.start("scheduler", "--max-log-size", "100k")
    services.start_all(["shim", "controller"])
    binds(real_cluster, "first")
    assert services.run("brake", "all").returncode == 0
    assert "A new era starts" in services.run("reset").stdout
    real_cluster.create(pod("braked"))
    agrees(services, real_cluster)
    assert "braked" not in real_cluster.placements()
    assert services.run("brake", "lift").returncode == 0
    until("the brake to be lifted", lambda: "braked" in real_cluster.placements())

    labels = {f"label-{number}": "x" * 60 for number in range(2000)}
    real_cluster.create(pod("too-much", labels=labels))
    until("the alarm", lambda: "There is no room for the stream" in services["shim"].output())
    services["scheduler"].terminate()
    services.start("scheduler", "--max-log-size", "10M")
    until("room to be used", lambda: "too-much" in real_cluster.placements())
    agrees(services, real_cluster)


@pytest.mark.parametrize("with_nats", [True, False])
def test_up_chooses_a_log_that_is_found_again_running_or_not(real_cluster, tmp_path, with_nats):
    real_cluster.create(node("n"))
    data = tmp_path / "data"
    hide_nats = "import shutil; shutil.which = lambda *_, **__: None; import wakeline.__main__"
    program = WAKELINE if with_nats else (sys.executable, "-c", hide_nats)
    command = [*program, "up", "--kubeconfig", real_cluster.kubeconfig, "--data-dir", data]
    with Child(command, tmp_path / "up.log", environment(WAKELINE_LISTEN="127.0.0.1:0")) as up:
        binds(real_cluster, "p")
        until("the bind to be logged", lambda: ask("replay", "--data-dir", data)["pods"][0]["node"])
        up.process.send_signal(signal.SIGINT)
        assert up.process.wait(30) == 0
        assert ("private nats-server" if with_nats else "the file") in up.output()
    assert ask("replay", "--data-dir", data)["pods"][0]["node"] == "n"
    own = [data, *data.glob("clusters/**/*"), *data.glob("nats")]
    assert [path for path in own if path.stat().st_mode & 0o077] == []


def test_the_shim_resumes_though_its_cursor_is_newer_than_every_pod(services, real_cluster):
    def syncs():
        lines = services.run("events", "--type", "sync.completed").stdout.splitlines()
        return [line for line in lines if "sync of pods" in line]

    real_cluster.create(pod("waiting"))
    # It moves a list's version on, but not that of the API server's cache of pods.
    real_cluster.create(config_map("later"))
    shim = services.start("shim")
    until("a list", syncs)
    shim.restart()
    assert "from its cursor" in until("the next sync", lambda: syncs()[1:])[0]


def test_the_three_services_start_without_the_slowest_imports(services, real_cluster):
    for role in ("controller", "shim", "scheduler"):
        services.start(role, env={"PYTHONPROFILEIMPORTTIME": "1"})
    binds(real_cluster, "p")
    for role, child in services.children.items():
        imported = {line.rpartition("|")[2].strip() for line in child.output().splitlines()}
        slow = {"aiohttp.client", "numpy", "opentelemetry.sdk", "rich.console"}
        assert slow & imported == ({"numpy"} if role == "scheduler" else set())


def test_a_service_without_rights_says_so_once_and_keeps_trying(services, real_cluster):
    token = real_cluster.service_account_token("powerless")
    kubeconfig = real_cluster.write_kubeconfig("powerless", {"token": token})
    shim = services.start("shim", kubeconfig=kubeconfig)
    until("the refusal", lambda: "Syncing pods failed" in shim.output())
    assert "powerless" in run("status", "--log", services.log, cwd=services.directory).stdout
    assert shim.terminate() == 0
    assert shim.output().count("Syncing pods failed") == 1
    assert "Traceback" not in shim.output()
