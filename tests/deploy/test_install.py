"""The chart on a real API server. No kubelet runs, so the tests start what its containers would."""

import asyncio
import http.client
import json
import re
import ssl
import subprocess
from contextlib import ExitStack, closing

import nats
import pytest
import trustme
import yaml

from support.chart import CHART, EVERYTHING, containers, helm, launch, rendered
from support.child import Child
from support.control_plane import ApiError, ControlPlane
from support.objects import container, node, pod
from support.programs import free_port, require_program, until, until_async
from support.services import WAKELINE, environment, run

pytestmark = pytest.mark.real
HERE = "namespaces/wakeline-system"
OURS = "/apis/wakeline.dev/v1alpha1/namespaces/default"
USER = "yunikorn.apache.org/user.info"


class Installation(ExitStack):
    def __init__(self, plane, folder):
        super().__init__()
        self.plane, self.folder = plane, folder
        self.ports = {(n, port): free_port() for n in range(3) for port in (4222, 6222, 8222)}
        authority = trustme.CA()
        leaf = authority.issue_cert("127.0.0.1")
        authority.cert_pem.write_to_path(folder / "ca.crt")
        leaf.cert_chain_pems[0].write_to_path(folder / "tls.crt")
        leaf.private_key_pem.write_to_path(folder / "tls.key")

    def helm(self, *arguments, settings=()):
        command = helm(*arguments, f"--kubeconfig={self.plane.kubeconfig}", settings=settings)
        return self.enter_context(Child(command, self.folder / "helm.log"))

    def account(self, name):
        token = self.plane.service_account_token(name, "wakeline-system")
        return self.plane.write_kubeconfig(name, {"token": token})

    def on_loopback(self, text, name):
        """Hosts and mounts become ports and folders of this test."""
        text = re.sub(
            r"wakeline-nats-(\d)\.[\w.-]+:(\d+)",
            lambda found: f"127.0.0.1:{self.ports[int(found[1]), int(found[2])]}",
            text,
        )
        return re.sub(
            r"/(data|tls)\b(?!\.)", lambda m: f"{self.folder}/{name * (m[1] == 'data')}", text
        )

    def launch(self, path, name):
        workload = self.plane.get(path)
        secret = self.plane.find(f"/api/v1/{HERE}/secrets/wakeline-passwords")
        arguments, env = launch(containers(workload)[0], secret, name)
        (self.folder / name).mkdir(exist_ok=True)
        env = {key: self.on_loopback(value, name) for key, value in env.items()}
        if account := workload["spec"]["template"]["spec"].get("serviceAccountName"):
            env["KUBECONFIG"] = str(self.account(account))
        return [each.replace("=:9090", "=127.0.0.1:0") for each in arguments], env

    def start_nats(self):
        files = self.plane.get(f"/api/v1/{HERE}/configmaps/wakeline-nats")["data"]
        (self.folder / "users.conf").write_text(files["users.conf"])
        for number in range(3):
            name = f"nats-{number}"
            _, env = self.launch(f"/apis/apps/v1/{HERE}/statefulsets/wakeline-nats", name)
            config = self.on_loopback(files["nats.conf"], name)
            for old, key in (
                ("http_port: 8222", "http"),
                ("port: 4222", "listen"),
                ("port: 6222", "listen"),
            ):
                config = config.replace(
                    old, f'{key}: "127.0.0.1:{self.ports[number, int(old[-4:])]}"'
                )
            (self.folder / f"{name}.conf").write_text(config)
            command = [require_program("nats-server"), "--config", self.folder / f"{name}.conf"]
            self.enter_context(Child(command, self.folder / f"{name}.log", env))
        self.passwords = env

    def start(self, role):
        arguments, env = self.launch(f"/apis/apps/v1/{HERE}/deployments/wakeline-{role}", role)
        self.log_env = {key: env[key] for key in ("WAKELINE_LOG", "WAKELINE_NATS_CA")}
        child = Child([*WAKELINE, *arguments], self.folder / f"{role}.log", environment(**env))
        self.callback(lambda: print(role, child.tail()))
        return self.enter_context(child)

    def run_as(self, user, *arguments):
        password = self.passwords[f"{user.upper()}_PASSWORD"]
        env = self.log_env | {"WAKELINE_NATS_USER": user, "WAKELINE_NATS_PASSWORD": password}
        return run(*arguments, env=env, cwd=self.folder)

    def refused_subjects(self, user, subjects):
        async def publish():
            refusals = []

            async def note(error):
                refusals.append(str(error))

            client = await nats.connect(
                f"tls://127.0.0.1:{self.ports[0, 4222]}",
                user=user,
                password=self.passwords[f"{user.upper()}_PASSWORD"],
                tls=ssl.create_default_context(cafile=self.folder / "ca.crt"),
                error_cb=note,
            )
            for subject in subjects:
                await client.publish(subject, b"{}")
            # A flush would not do: nats-py can send its ping ahead of what is published.
            await until_async("a refusal of each", lambda: len(refusals) >= len(subjects))
            await client.close()
            return [each for each in subjects if any(each.lower() in r.lower() for r in refusals)]

        return asyncio.run(publish())


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    with ControlPlane() as plane, Installation(plane, tmp_path_factory.mktemp("chart")) as it:
        names = {"name": "wakeline-system"}
        names["labels"] = {"pod-security.kubernetes.io/warn": "restricted"}
        plane.create({"apiVersion": "v1", "kind": "Namespace", "metadata": names})
        # The oldest supported nats-server has no sync_interval.
        settings = [*EVERYTHING, "log.tlsSecret=tls", "nats.syncEveryWrite=false"]
        settings.append("shim.watch={deployments.apps:spec.replicas}")
        install = it.helm("install", "wakeline", CHART, settings=settings)
        assert install.process.wait(120) == 0, install.output()
        assert "PodSecurity" not in install.output()
        yield it


def worker_set(name, **metadata):
    template = {"metadata": metadata, "spec": {"containers": [container()]}}
    return {
        "apiVersion": "wakeline.dev/v1alpha1",
        "kind": "WorkerSet",
        "metadata": {"name": name, "namespace": "default"},
        "spec": {"groups": [{"name": "g", "replicas": 2, "template": template}]},
    }


def test_only_ones_own_name_and_groups_can_be_claimed(installed):
    plane = installed.plane

    def allowed(manifest):
        try:
            plane.request("POST", f"{plane.collection_of(manifest)}?dryRun=All", manifest)
        except ApiError as refusal:
            assert "with only your own groups" in str(refusal)
            return False
        return True

    def claiming(text):
        return pod("p", annotations={USER: text})

    forged = json.dumps({"user": "alice"})
    until("the policy to take effect", lambda: not allowed(claiming(forged)))
    assert allowed(pod("p"))
    assert allowed(claiming('{"user":"admin"}'))
    assert allowed(claiming(json.dumps({"user": "admin", "groups": ["system:masters"]}, indent=1)))
    assert allowed(pod("p", labels={"yunikorn.apache.org/username": "admin"}))
    assert allowed(worker_set("plain"))
    assert not allowed(claiming('{"user":"admin","groups":["system:masters","finance"]}'))
    assert not allowed(claiming('{"user":"admin","user":"alice"}'))
    assert not allowed(pod("p", labels={"yunikorn.apache.org/username": "alice"}))
    assert not allowed(worker_set("forged", annotations={USER: forged}))
    template = {"metadata": {"annotations": {USER: forged}}}
    template["spec"] = {"containers": [container()], "restartPolicy": "Never"}
    job = {"apiVersion": "batch/v1", "kind": "Job", "spec": {"template": template}}
    job["metadata"] = {"name": "j", "namespace": "default"}
    assert not allowed(job)
    cron = {"schedule": "@daily", "jobTemplate": {"spec": job["spec"]}}
    assert not allowed(job | {"kind": "CronJob", "spec": cron})


def test_the_services_get_no_less_of_the_api_server_than_an_ordinary_pod(installed):
    plane = installed.plane
    levels = plane.items("/apis/flowcontrol.apiserver.k8s.io/v1/prioritylevelconfigurations")
    names = {each["metadata"]["uid"]: each["metadata"]["name"] for each in levels}
    trust = ssl.create_default_context(cafile=plane.ca_path)

    def ask(path, account):
        token = plane.service_account_token(account, "wakeline-system")
        link = http.client.HTTPSConnection(plane.url.removeprefix("https://"), context=trust)
        with closing(link):
            link.request("GET", path, headers={"Authorization": f"Bearer {token}"})
            return link.getresponse().headers

    def level_of(account):
        headers = ask("/api/v1/namespaces/default/pods/p", account)
        return names[headers["X-Kubernetes-PF-PriorityLevel-UID"]]

    def seats(level, bound):
        command = [require_program("kubectl"), f"--kubeconfig={plane.kubeconfig}"]
        metrics = subprocess.check_output([*command, "get", "--raw=/metrics"], text=True)
        name = f'apiserver_flowcontrol_{bound}_limit_seats{{priority_level="{level}"}}'
        return int(re.search(re.escape(name) + r" (\d+)", metrics)[1])

    ordinary = level_of("ordinary")
    until("the FlowSchema to take effect", lambda: level_of("wakeline-shim") != ordinary)
    ours = level_of("wakeline-shim")
    assert level_of("wakeline-controller") == ours
    assert seats(ours, "nominal") >= seats(ordinary, "nominal")
    assert seats(ours, "lower") >= 128  # The shim's binds in flight


def test_install_run_hand_over_to_kube_scheduler_and_uninstall(installed):
    it, plane = installed, installed.plane
    plane.create(node("n"))
    it.start_nats()
    services = {role: it.start(role) for role in ("controller", "shim", "scheduler", "relay")}
    plane.create(worker_set("train"))
    model = {"apiVersion": "wakeline.dev/v1alpha1", "kind": "Model"}
    model["metadata"] = {"name": "m", "namespace": "default", "finalizers": ["other.io/keep"]}
    plane.create(model | {"spec": {"storageUri": "/models/m"}})
    until("the workers to be bound", lambda: len(plane.placements()) == 2)
    until("a finalizer", lambda: len(plane.get(f"{OURS}/models/m")["metadata"]["finalizers"]) == 2)

    until("the relay's stream", lambda: "Events go to" in services["relay"].output())
    watched = ["events", "--type=info.object_observed"]
    until("a watched kind", lambda: "wakeline-relay" in it.run_as("reader", *watched).stdout)

    assert json.loads(it.run_as("reader", "status", "-o", "json").stdout)["held"] == []
    assert it.run_as("reader", "brake", "all").returncode == 1
    assert it.run_as("operator", "brake", "evictions").returncode == 0
    subjects = ["wakeline.default.log.scheduler", "wakeline.default.beat.scheduler"]
    subjects += [f"$JS.API.STREAM.{verb}.wakeline-default" for verb in ("PURGE", "DELETE")]
    for user in ("reader", "shim", "agent"):
        assert it.refused_subjects(user, subjects) == subjects

    passwords = plane.get(f"/api/v1/{HERE}/secrets/wakeline-passwords")["data"]
    upgrade = it.helm("upgrade", "wakeline", CHART, "--reuse-values", settings=["wayOut.image=i"])
    assert upgrade.process.wait(120) == 0, upgrade.output()
    assert plane.get(f"/api/v1/{HERE}/secrets/wakeline-passwords")["data"] == passwords
    assert not plane.find(f"/apis/apps/v1/{HERE}/deployments/wakeline-scheduler")
    services["scheduler"].terminate()
    config = plane.get(f"/api/v1/{HERE}/configmaps/wakeline-kube-scheduler")["data"]["config.yaml"]
    access = {"clientConnection": {"kubeconfig": str(it.account("wakeline-kube-scheduler"))}}
    (it.folder / "way-out.yaml").write_text(json.dumps(yaml.safe_load(config) | access))
    command = [require_program("kube-scheduler"), f"--config={it.folder}/way-out.yaml"]
    with Child([*command, "--secure-port=0"], it.folder / "kube-scheduler.log"):
        groups = worker_set("train")["spec"]["groups"]
        plane.patch(f"{OURS}/workersets/train", {"spec": {"groups": [groups[0] | {"replicas": 3}]}})
        until("kube-scheduler to bind a new worker", lambda: len(plane.placements()) == 3)
    for child in services.values():
        assert "forbidden" not in child.output().lower()

    workers = {each["metadata"]["uid"] for each in plane.pods().values()}
    uninstall = it.helm("uninstall", "wakeline")
    job = f"/apis/batch/v1/{HERE}/jobs/wakeline-detach"
    until("the hook", lambda: plane.find(job))
    arguments, env = it.launch(job, "detach")
    until("the hook to succeed", lambda: run(*arguments, env=env).returncode == 0)
    done = [{"type": name, "status": "True"} for name in ("SuccessCriteriaMet", "Complete")]
    times = dict.fromkeys(("startTime", "completionTime"), "2026-01-01T00:00:00Z")
    plane.patch(f"{job}/status", {"status": {"succeeded": 1, "conditions": done, **times}})
    assert uninstall.process.wait(120) == 0, uninstall.output()
    assert plane.get(f"{OURS}/models/m")["metadata"]["finalizers"] == ["other.io/keep"]

    plane.run_controller_manager()
    plane.request("DELETE", f"{OURS}/workersets", {"propagationPolicy": "Orphan"})
    until("the sets to go", lambda: not plane.items(f"{OURS}/workersets"))
    running = [each["metadata"] for each in plane.pods().values()]
    assert {each["uid"] for each in running if "deletionTimestamp" not in each} == workers
    assert [each for each in running if each.get("ownerReferences")] == []


def test_the_api_server_takes_the_recorder_only_mode(installed):
    for manifest in rendered("recorder.only=true", "ui.replicas=1").values():
        path = installed.plane.collection_of(manifest)
        made = installed.plane.request(
            "POST", f"{path}?dryRun=All&fieldValidation=Strict", manifest
        )
        assert made["metadata"]["name"] == manifest["metadata"]["name"]
