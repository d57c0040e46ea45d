"""A rolling upgrade from the first release and back, on a real API server and NATS server."""

import json
from collections import Counter

import pytest
import yaml

from support.nats import NatsServer
from support.objects import node, pod
from support.programs import CHECKOUT, until
from support.services import Services
from support.stage import in_gang
from wakeline.events.features import FEATURES
from wakeline.services.simulation.objects import group, pod_spec, worker_set

pytestmark = pytest.mark.real
ROLES = ("controller", "shim", "scheduler")
PODS = "/api/v1/namespaces/default/pods"
WORKER_SET = "/apis/wakeline.dev/v1alpha1/namespaces/default/workersets/workers"


def every_step():
    """A walk from all old to all old that upgrades and downgrades each role in every mix.

    Any order of services, there or back, is made of these steps.
    """
    left, path, walk = {}, [(frozenset(), None)], []
    while path:
        upgraded, _ = path[-1]
        if untried := left.setdefault(upgraded, list(ROLES)):
            role = untried.pop()
            path.append((upgraded ^ {role}, role))
        else:
            walk.append(path.pop()[1])
    return walk[-2::-1]


class Rollout:
    """Replaces a role as a Deployment does: the new copy starts, and then the old one stops."""

    def __init__(self, services, first_release):
        self.services, self._old_env = services, first_release.env
        self.upgraded = set()
        self._starts = Counter()
        self._leading = {role: self._start(role) for role in ROLES}

    def replace(self, role, meanwhile):
        self.upgraded ^= {role}
        leaving, coming = self._leading[role], self._start(role)
        until(f"the next {role} to stand by", lambda: "stands by" in coming.output())
        meanwhile()
        assert leaving.terminate() == 0
        assert "Traceback" not in leaving.output()
        self._leading[role] = coming

    def check_running(self):
        for child in self._leading.values():
            child.check_running()

    def _start(self, role):
        # With three data directories, each release starts on what the other has left there.
        self._starts[role] += 1
        name = f"{role}-{self._starts[role] % 3}"
        (self.services.directory / f"{name}.log").unlink(missing_ok=True)
        return self.services.start(
            role, name=name, env={} if role in self.upgraded else self._old_env
        )


class Work:
    """Each step's gang needs the room of the one before, and the WorkerSet gains a replica."""

    def __init__(self, cluster):
        self._cluster = cluster
        self.step = 0
        cluster.create(node("n", 3))
        head = {"apiVersion": "wakeline.dev/v1alpha1", "kind": "WorkerSet"}
        cluster.create(head | worker_set("workers", self._workers()))
        cluster.create(pod("too-large", 4))

    def submit(self):
        self.step += 1
        for member in "ab":
            self._cluster.create(pod(f"{member}{self.step}", 1, **in_gang(f"gang{self.step}", 2)))
        self._cluster.create(pod(f"lone{self.step}", 0))
        self._cluster.patch(WORKER_SET, {"spec": {"groups": [self._workers()]}})

    def make_room(self):
        before = {f"{member}{self.step - 1}" for member in "ab"} & self._bound()
        if before:
            assert not self._gang() & self._bound(), "the node is overbooked"
        for name in before:
            self._cluster.delete(f"{PODS}/{name}")

    def is_done(self):
        bound = self._bound()
        workers = [name for name in bound if name.startswith("workers-")]
        return self._gang() | {f"lone{self.step}"} <= bound and len(workers) == self.step

    def _gang(self):
        return {f"{member}{self.step}" for member in "ab"}

    def _bound(self):
        return set(self._cluster.placements())

    def _workers(self):
        return group("g", self.step, pod_spec("1m", "1Mi"))


def test_the_walk_takes_each_of_the_24_steps_once():
    upgraded, taken = frozenset(), []
    for role in every_step():
        taken.append((upgraded, role))
        upgraded ^= {role}
    assert len(taken) == len(set(taken)) == 24 and not upgraded


def test_work_goes_on_through_every_order_of_upgrade_and_back(
    first_release, this_release, real_cluster, tmp_path
):
    definition = (CHECKOUT / "services/common/formats/crds/workersets.yaml").read_text()
    real_cluster.install_crds([yaml.safe_load(definition)])
    work = Work(real_cluster)
    with (
        NatsServer(tmp_path / "nats") as nats,
        Services(tmp_path, nats.url, real_cluster.kubeconfig) as services,
    ):
        rollout = Rollout(services, first_release)
        work.submit()
        until("the first release to schedule", work.is_done)
        for number, role in enumerate(every_step()):
            rollout.replace(role, meanwhile=work.submit)
            if number % 5 == 4:
                # Every role then says again what it knows, in that mix of releases.
                assert services.run("reset").returncode == 0
            work.make_room()
            until(f"work with {sorted(rollout.upgraded)} upgraded", work.is_done)
            rollout.check_running()
            if rollout.upgraded == {"shim"}:
                listed = {w["name"]: w["features"] for w in services.ask("status")["writers"]}
                assert listed == {"controller": [], "shim": list(FEATURES), "scheduler": []}

        stored = {name: each["spec"].get("nodeName") for name, each in real_cluster.pods().items()}
        assert [name for name, on in stored.items() if not on] == ["too-large"]
        for release, name in ((first_release, "old"), (this_release, "new")):
            where = ("--log", nats.url, "--data-dir", tmp_path / name, "-o", "json")

            def logged(release=release, where=where):
                pods = json.loads(release.python("-m", "wakeline", "replay", *where))["pods"]
                return {each["name"]: each["node"] for each in pods}

            until(f"the {name} release's replay to equal Kubernetes", lambda: logged() == stored)
        example = first_release.root / "examples/subscriber.py"
        printed = first_release.python(example, nats.url, "--no-follow")
        assert f"pod 'a{work.step}' on 'n'" in printed
        assert services.ask("verify")["findings"] == []
