"""Wakeline and the real kube-scheduler must agree on whether each pod fits each node.

kube-scheduler hands the nodes that pass its filters to an extender. Ours notes them and turns them
all down, so nothing is bound, and every pod is judged against the same cluster.
"""

import json
import os
import threading
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from support.child import Child
from support.device_objects import using
from support.placing import Placing
from support.programs import require_program, until
from support.random_cluster import RandomCluster
from support.random_devices import RandomDevices
from support.scene import Scene
from wakeline.services.common.scheduling.constraints.device_claims import DeviceClaims
from wakeline.services.common.scheduling.constraints.registry import CONSTRAINTS
from wakeline.services.common.scheduling.nodes.placer import Choice

CLUSTERS = int(os.environ.get("DIFFERENTIAL_CLUSTERS", "6"))
RESIDENTS, PODS, PODS_WITH_CLAIMS = 50, 350, 150
CLAIM_RULES = ("DeviceClaimElsewhere", "NoMatchingDevice", "DeviceInUse")
RULES = {
    # kube-scheduler 1.34 has no rule to compare these with.
    *{code for each in CONSTRAINTS for code in each.reasons}
    - {"OutsidePool", "NodeCutDown", "NodeDeclaredFeatures", "Insufficient"}
    - {"NoTopologyLabel", "OtherTopologyDomain", "BindRefusedOnNode", *DeviceClaims.reasons},
    *(f"Insufficient:{name}" for name in ("cpu", "memory", "pods", "example.com/gpu")),
    *("ClaimMissing", "ClaimUnbound", "ClaimUnusable"),
}


class Extender(BaseHTTPRequestHandler):
    def do_POST(self):
        asked = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        self.server.passed[asked["Pod"]["metadata"]["uid"]] = set(asked["NodeNames"])
        self.send_response(200)
        self.end_headers()
        self.wfile.write(b'{"NodeNames": []}')

    def log_message(self, *_):
        pass


@pytest.fixture
def extender():
    with ThreadingHTTPServer(("127.0.0.1", 0), Extender) as server:
        server.passed = {}
        thread = threading.Thread(target=server.serve_forever)
        thread.start()
        yield server
        server.shutdown()
        thread.join()


def create(plane, manifests):
    """The objects as the API server holds them in the end."""

    def one(manifest):
        made, path = plane.create(manifest), plane.path_of(manifest)
        if manifest["kind"] != "Node" and "status" in manifest:
            made = plane.patch(f"{path}/status", {"status": manifest["status"]})
        if "deletionTimestamp" in manifest["metadata"]:
            made = plane.delete(path, grace_s=3600)
        return made

    with ThreadPoolExecutor(4) as pool:
        return list(pool.map(one, manifests))


def judge_with_kube_scheduler(plane, extender, folder):
    address = f"http://127.0.0.1:{extender.server_port}"
    no_preemption = {"postFilter": {"disabled": [{"name": "*"}]}}
    config = {
        "apiVersion": "kubescheduler.config.k8s.io/v1",
        "kind": "KubeSchedulerConfiguration",
        "clientConnection": {"kubeconfig": str(plane.kubeconfig), "qps": 1e5, "burst": 100_000},
        "leaderElection": {"leaderElect": False},
        "profiles": [{"schedulerName": "wakeline", "plugins": no_preemption}],
        "extenders": [{"urlPrefix": address, "filterVerb": "filter", "nodeCacheCapable": True}],
    }
    (folder / "config.json").write_text(json.dumps(config))
    flags = [f"--config={folder / 'config.json'}", "--secure-port=0"]
    scheduler = Child([require_program("kube-scheduler"), *flags], folder / "kube-scheduler.log")

    def all_judged():
        scheduler.check_running()
        waiting = plane.items("/api/v1/pods?fieldSelector=spec.nodeName%3D")
        return all(each["status"].get("conditions") for each in waiting) and waiting

    try:
        return until("kube-scheduler to try every pod", all_judged, 140)
    finally:
        scheduler.kill()


@pytest.mark.real
@pytest.mark.timeout(150 * CLUSTERS)
def test_agrees_with_kube_scheduler(real_cluster, extender, tmp_path):
    verdicts, disagreements = Counter(), []
    for seed in range(CLUSTERS):
        real_cluster.empty()
        random = RandomCluster(seed)
        objects = create(real_cluster, random.namespaces())
        things = [*map(random.node, random.node_names), *random.storage()]
        things += [random.resident(f"resident{number}") for number in range(RESIDENTS)]
        scene = Scene(*objects, *create(real_cluster, things))
        manifests = [random.pod(f"pod{number}") for number in range(PODS)]
        pods = [scene.add(each) for each in create(real_cluster, manifests)]
        judged = judge_with_kube_scheduler(real_cluster, extender, tmp_path)
        said = {each["metadata"]["uid"]: each["status"]["conditions"][0] for each in judged}

        placer = Placing(scene.state)
        for pod, manifest in zip(pods, manifests, strict=True):
            theirs = extender.passed.get(pod.uid, set())
            codes = {name: placer.filter_node(pod, name) for name in random.node_names}
            verdicts.update(codes.values())
            wrong = {name: code for name, code in codes.items() if (name in theirs) == bool(code)}
            choice = placer.select_node(pod)
            if wrong or (choice.node not in theirs if isinstance(choice, Choice) else theirs):
                disagreements.append((seed, wrong, choice, said[pod.uid]["message"], manifest))
    print(f"{verdicts.total()} verdicts on {CLUSTERS * PODS} pods: {verdicts}")
    assert not disagreements, "\n\n".join(map(str, [len(disagreements), *disagreements[:5]]))
    assert verdicts[""] > verdicts.total() / 10
    assert {rule for rule in RULES if verdicts[rule] < 10} == set()


@pytest.mark.real
@pytest.mark.timeout(150 * CLUSTERS)
def test_agrees_with_kube_scheduler_on_claims(real_cluster, extender, tmp_path):
    verdicts, disagreements = Counter(), []
    for seed in range(max(CLUSTERS // 6, 1)):
        real_cluster.empty()
        random = RandomDevices(seed)
        things = list(random.cluster())
        held = list(random.allocated(each for each in things if each["kind"] == "ResourceSlice"))
        claims, manifests = {}, []
        for name in (f"pod{number}" for number in range(PODS_WITH_CLAIMS)):
            own = [random.claim(f"{name}-{n}") for n in range(random.chance.choice([1, 1, 1, 2]))]
            claims[name] = own + ([random.chance.choice(held)] if random.maybe(0.1) else [])
            things += own
            manifests.append(using(name, *(each["metadata"]["name"] for each in claims[name])))
        scene = Scene(*create(real_cluster, [*things, *held]))
        pods = [scene.add(each) for each in create(real_cluster, manifests)]
        judge_with_kube_scheduler(real_cluster, extender, tmp_path)

        placer = Placing(scene.state)
        for pod in (scene.state.cluster.pods[each.uid].fact for each in pods):
            theirs = extender.passed.get(pod.uid, set())
            # All nodes are asked at once, and then one by one. Each way has code of its own.
            choice = Placing(scene.state).select_node(pod)
            codes = {name: placer.filter_node(pod, name) for name in random.node_names}
            verdicts.update(codes.values())
            wrong = {name: code for name, code in codes.items() if (name in theirs) == bool(code)}
            if wrong or (choice.node not in theirs if isinstance(choice, Choice) else theirs):
                disagreements.append((seed, wrong, choice, claims[pod.name]))
    print(f"{verdicts.total()} verdicts: {verdicts}")
    assert not disagreements, "\n\n".join(map(str, [len(disagreements), *disagreements[:5]]))
    assert min(verdicts[code] for code in ("", *CLAIM_RULES)) > verdicts.total() / 50
