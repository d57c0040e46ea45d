"""The namespace label, in both of its forms, on a real API server."""

import asyncio
import base64
import re
import subprocess
from contextlib import ExitStack
from datetime import UTC, datetime, timedelta

import aiohttp
import pytest
import yaml
from cryptography import x509
from cryptography.hazmat.primitives.serialization import Encoding

from support.chart import CHART, POLICIES, ROOT, containers, helm, launch, refusal, rendered
from support.child import Child
from support.control_plane import ControlPlane
from support.objects import container
from support.programs import free_port, require_program, until, until_async
from support.services import WAKELINE, environment
from wakeline.services.common.kube.client import Client
from wakeline.services.common.kube.kubeconfig import find_access
from wakeline.services.common.telemetry.listening import Address
from wakeline.services.webhook import certificates
from wakeline.services.webhook.service import serve_webhook

GROUP = "admissionregistration.k8s.io"
HOOK = f"/apis/{GROUP}/v1/mutatingwebhookconfigurations/wakeline-namespaces"
HERE = "namespaces/wakeline-system"
DEFAULT = "default-scheduler"
SYSTEM = ("kube-system", "kube-flannel", "openshift-dns", "wakeline-system")
MOVE, MOVE_BACK = re.findall(r"^kubectl (.*)", (ROOT / "docs/namespaces.md").read_text(), re.M)


class Cluster(ExitStack):
    def __init__(self, plane, folder):
        super().__init__()
        self.plane, self.folder, self.port = plane, folder, free_port()

    def helm(self, *arguments, settings=()):
        flags = ("--no-hooks", f"--kubeconfig={self.plane.kubeconfig}")
        done = subprocess.run(helm(*arguments, *flags, settings=settings), capture_output=True)
        assert done.returncode == 0, done.stderr

    def install(self, *settings):
        self.helm("upgrade", "--install", "wakeline", CHART, "--skip-crds", settings=settings)

    def kubectl(self, line):
        command = [require_program("kubectl"), f"--kubeconfig={self.plane.kubeconfig}"]
        subprocess.run([*command, *line.split()], check=True)

    def route_to_loopback(self):
        """No kube-proxy runs. The API server still expects the Service's name of the server."""
        path = f"/api/v1/{HERE}/services/wakeline-webhook"
        spec = {"type": "ExternalName", "externalName": "localhost"}
        self.plane.patch(path, {"spec": spec})
        self.change_hook(service={"port": self.port})

    def change_hook(self, **client_config):
        body = {"webhooks": [{"name": "namespaces.wakeline.dev", "clientConfig": client_config}]}
        self.plane.request("PATCH", HOOK, body, "application/strategic-merge-patch+json")

    def trusted(self):
        bundle = self.plane.get(HOOK)["webhooks"][0]["clientConfig"].get("caBundle")
        return x509.load_pem_x509_certificates(base64.b64decode(bundle)) if bundle else []

    def account(self):
        token = self.plane.service_account_token("wakeline-webhook", "wakeline-system")
        return self.plane.write_kubeconfig("webhook", {"token": token})

    def start_webhook(self):
        deployment = self.plane.get(f"/apis/apps/v1/{HERE}/deployments/wakeline-webhook")
        arguments, env = launch(containers(deployment)[0], None)
        arguments = [each.replace(":9443", f"127.0.0.1:{self.port}") for each in arguments]
        env |= {"KUBECONFIG": str(self.account()), "TMPDIR": str(self.folder)}
        child = Child([*WAKELINE, *arguments], self.folder / "webhook.log", environment(**env))
        self.callback(lambda: print(child.tail()))
        return self.enter_context(child)

    def scheduler_of(self, namespace="team", metadata=None, **spec):
        body = {"metadata": {"generateName": "p-", **(metadata or {})}}
        body["spec"] = {"containers": [container()], **spec}
        path = f"/api/v1/namespaces/{namespace}/pods?dryRun=All"
        return self.plane.request("POST", path, body)["spec"]["schedulerName"]

    def await_scheduler(self, name):
        until(f"new pods to get {name}", lambda: self.scheduler_of() == name)


@pytest.fixture(scope="module")
def plane():
    with ControlPlane(flags=POLICIES) as plane:
        for name in ("team", "other", *SYSTEM):
            labels = {"wakeline.dev/schedule": "true"} if name in SYSTEM else {}
            metadata = {"name": name, "labels": labels}
            plane.apply({"apiVersion": "v1", "kind": "Namespace", "metadata": metadata})
        yield plane


@pytest.fixture
def cluster(plane, tmp_path):
    with Cluster(plane, tmp_path) as it:
        yield it


def check_which_pods_move(cluster):
    cluster.kubectl(MOVE)
    cluster.await_scheduler("batch")
    of = cluster.scheduler_of

    def owned_by(kind):
        return {"ownerReferences": [{"apiVersion": "a/v1", "kind": kind, "name": "o", "uid": "u"}]}

    assert of(schedulerName=DEFAULT) == of(metadata=owned_by("Job")) == "batch"
    assert of(containers=[container() | {"args": ["x" * 2**20] * 2}]) == "batch"
    assert of(schedulerName="volcano") == "volcano"
    assert of(metadata=owned_by("DaemonSet")) == of(nodeName="n") == DEFAULT
    mirror = {"annotations": {"kubernetes.io/config.mirror": "hash"}}
    assert of(metadata=mirror, nodeName="n") == DEFAULT
    assert of(metadata={"labels": {"app.kubernetes.io/name": "wakeline"}}) == DEFAULT
    assert {of(namespace) for namespace in ("other", *SYSTEM)} == {DEFAULT}
    cluster.kubectl(MOVE_BACK)
    cluster.await_scheduler(DEFAULT)
    cluster.kubectl(MOVE)
    cluster.await_scheduler("batch")


@pytest.mark.real
def test_the_policy_is_chosen_where_it_is_served(cluster):
    cluster.install("schedulerName=batch")
    assert not cluster.plane.find(HOOK)
    assert not cluster.plane.find(f"/apis/apps/v1/{HERE}/deployments/wakeline-webhook")
    check_which_pods_move(cluster)
    cluster.helm("uninstall", "wakeline")
    cluster.await_scheduler(DEFAULT)
    cluster.kubectl(MOVE_BACK)


@pytest.mark.real
def test_the_webhook_through_an_upgrade_a_wiped_bundle_and_an_outage(cluster):
    settings = ("schedulerName=batch", "namespaces.admission=webhook")
    cluster.install(*settings)
    webhook, trusted = cluster.start_webhook(), until("a certificate", cluster.trusted)
    cluster.install(*settings, "namespaces.webhook.replicas=3")
    assert cluster.trusted() == trusted
    cluster.route_to_loopback()
    check_which_pods_move(cluster)

    cluster.change_hook(caBundle=None)
    assert until("the bundle to be filled again", cluster.trusted) == trusted
    cluster.await_scheduler("batch")

    webhook.pause()
    assert cluster.scheduler_of() == DEFAULT
    webhook.resume()
    assert cluster.scheduler_of() == "batch"
    webhook.terminate()
    assert webhook.process.returncode == 0
    assert cluster.scheduler_of() == DEFAULT
    cluster.kubectl(MOVE_BACK)


@pytest.mark.real
async def test_certificates_are_renewed_and_one_that_cannot_be_is_reported(
    cluster, monkeypatch, caplog
):
    async def readiness(port):
        try:
            url = f"https://127.0.0.1:{port}/readyz"
            async with aiohttp.ClientSession() as session, session.get(url, ssl=False) as reply:
                return await reply.text()
        except aiohttp.ClientError:
            return ""

    async def all_say(words):
        async with asyncio.timeout(30):
            for port in ports:
                while not (await readiness(port)).startswith(words):
                    await asyncio.sleep(0.05)

    def set_clock(days):
        monkeypatch.setattr(certificates, "_now", lambda: now + timedelta(days=days))
        cluster.plane.patch(HOOK, {"metadata": {"annotations": {"day": str(days)}}})

    if not cluster.plane.find(HOOK):
        cluster.install("namespaces.admission=webhook")
    cluster.route_to_loopback()
    cluster.kubectl(MOVE)
    now, ports = datetime.now(UTC), (cluster.port, free_port())
    # As a crash loop would leave it.
    old = [certificates.Certificate("old", now - timedelta(days=25)) for _ in range(70)]
    bundle = b"".join(each.public.public_bytes(Encoding.PEM) for each in old)
    cluster.change_hook(caBundle=base64.b64encode(bundle).decode())
    set_clock(-40)
    kube = Client(find_access(cluster.account(), None))
    copies = [
        asyncio.create_task(
            serve_webhook(kube, Address("127.0.0.1", p), "wakeline-namespaces", "w")
        )
        for p in ports
    ]
    try:
        await all_say("ok")
        assert len(cluster.trusted()) == certificates.MOST_TRUSTED
        # By the API server's clock, those have expired.
        assert await asyncio.to_thread(cluster.scheduler_of) == DEFAULT
        set_clock(0)
        await asyncio.to_thread(cluster.await_scheduler, "w")

        url = f"https://127.0.0.1:{cluster.port}/pods"
        async with aiohttp.ClientSession() as session, session.post(url, ssl=False) as reply:
            assert reply.status == 400 and "not an AdmissionReview" in await reply.text()

        role = "/apis/rbac.authorization.k8s.io/v1/clusterroles/wakeline-webhook"
        [rule] = cluster.plane.get(role)["rules"]
        cluster.plane.patch(role, {"rules": [rule | {"verbs": ["list", "watch"]}]})
        await asyncio.sleep(0.5)
        set_clock(31)
        await all_say("Its certificate")
        await until_async("a warning", lambda: "cannot patch" in caplog.text)
        cluster.plane.patch(role, {"rules": [rule]})
        await all_say("ok")
        assert len(cluster.trusted()) == 2
    finally:
        for each in copies:
            each.cancel()
        await asyncio.wait(copies)
        await kube.close()


@pytest.mark.parametrize(
    ("served", "setting", "kind", "version"),
    [
        ([], "cluster=a", "MutatingWebhookConfiguration", "v1"),
        ([], "namespaces=null", "MutatingWebhookConfiguration", "v1"),
        (["v1", "v1beta1"], "cluster=a", "MutatingAdmissionPolicy", "v1"),
        ([], "namespaces.admission=policy", "MutatingAdmissionPolicy", "v1"),
    ],
)
def test_the_form_follows_from_what_is_served(served, setting, kind, version):
    flags = [f"--api-versions={GROUP}/{each}/MutatingAdmissionPolicy" for each in served]
    command = helm("template", "w", CHART, "-s", "templates/namespaces.yaml", *flags)
    first = next(yaml.safe_load_all(subprocess.check_output([*command, f"--set={setting}"])))
    assert (first["kind"], first["apiVersion"]) == (kind, f"{GROUP}/{version}")


@pytest.mark.parametrize(
    "setting", ["namespaces.admission=none", "recorder.only=true", f"schedulerName={DEFAULT}"]
)
def test_where_nothing_is_to_be_moved_nothing_is_installed(setting):
    assert not [name for _, name in rendered(setting) if name.endswith(("namespaces", "webhook"))]


def test_a_form_that_does_not_exist_is_refused():
    assert "schema" in refusal("namespaces.admission=off")
