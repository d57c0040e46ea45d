"""A pod that needs a feature is placed only while the shim's and the scheduler's terms list it."""

import asyncio
import re

import pytest

from support.asking import explained, texts
from support.objects import container, node, pod
from support.programs import CHECKOUT
from support.stories import bound, logged, story
from wakeline.events.features import FEATURES, NODE_FEATURES
from wakeline.events.types.cluster import PodObserved
from wakeline.events.types.lifecycle import SyncCompleted
from wakeline.events.types.placements import PlacementRevoked
from wakeline.services.common.kube.interface import NODES, PODS, Unavailable
from wakeline.services.common.kube.owners import feed
from wakeline.services.common.kube.reading import pods as pod_reading
from wakeline.services.common.query.status import status_of
from wakeline.services.common.runtime import leadership, sync
from wakeline.services.shim.service import Shim
from wakeline.services.simulation.loop import run_virtual
from wakeline.services.simulation.world import World

RESTARTS = container(restartPolicyRules=[{"action": "RestartAllContainers"}])


class Releases:
    """Restarts a role as this release, or as one that lists no features and reads fewer fields."""

    def __init__(self, monkeypatch, *features_of_node):
        self.world, self._patch = World(1), monkeypatch
        self._read, self._is_tied = pod_reading.read_constraints, feed.OwnedPods._may_be_tied
        made = node("a")
        made["status"]["declaredFeatures"] = list(features_of_node)
        self.world.api.add(NODES, made)
        self.world.start_all()

    async def restart(self, role, *, older=False, blind=False, scope="any"):
        world = self.world
        await world.until(lambda: len(world.state.writers.terms.current) == 3)
        before = world.state.writers.terms.id_of(role)
        world.crash(role)
        self._patch.setattr(leadership, "FEATURES", () if older else FEATURES)
        if role == "shim":
            unseen = {"unsupported": (), "node_features": ()} if blind else {}
            self._patch.setattr(pod_reading, "read_constraints", lambda *a: self._read(*a) | unseen)
            is_tied = (lambda *_: False) if blind else self._is_tied
            self._patch.setattr(feed.OwnedPods, "_may_be_tied", is_tied)
            world.roles["shim"] = lambda kube: Shim(kube, resume_scope=scope)
        world.start(role)
        await world.until(lambda: world.state.writers.terms.id_of(role) != before)

    def pod(self, name):
        return next(p for p in self.world.state.cluster.pods.values() if p.fact.name == name)


@pytest.mark.parametrize("role", ["shim", "scheduler"])
def test_it_waits_for_the_older_role_says_why_and_is_woken_by_the_upgrade(role, monkeypatch):
    async def play():
        releases = Releases(monkeypatch, "RestartAllContainersOnContainerExits")
        world = releases.world
        await releases.restart(role, older=True)
        world.api.add(PODS, pod("restarts", containers=[RESTARTS]))
        world.api.add(PODS, pod("plain"))
        await world.settle()
        assert bound(world) == {"plain"}
        wait = releases.pod("restarts").wait
        assert (wait.code, wait.unschedulable) == ("AwaitingUpgrade", False)
        assert wait.details == {"feature": NODE_FEATURES, "writer": role}
        listed = {each.name: each.features for each in status_of(world.state).writers}
        assert listed == dict.fromkeys(listed, FEATURES) | {role: ()}
        entries = list(world.log.entries)
        await releases.restart(role)
        await world.settle()
        assert bound(world) == {"plain", "restarts"}
        return entries

    [advice] = texts(explained(run_virtual(play()), "pod/restarts").remedies)
    assert f"upgrade the {role}" in advice.lower()


@story
async def test_a_shim_that_cannot_see_the_constraint_does_not_lift_it(monkeypatch):
    releases = Releases(monkeypatch)
    world = releases.world
    world.api.add(PODS, pod("restarts", containers=[RESTARTS]))
    await world.settle()
    await releases.restart("shim", older=True, blind=True, scope="older")
    await world.settle()
    assert not logged(world, PodObserved)[-1].pod.spec.unsupported
    assert (bound(world), releases.pod("restarts").wait.code) == (set(), "AwaitingUpgrade")
    await releases.restart("shim")
    await world.settle()
    assert (bound(world), releases.pod("restarts").wait.code) == (set(), "NoNodeFits")


@pytest.mark.parametrize("spec", [{"containers": [RESTARTS]}, {"schedulingGroup": {}}])
@story
async def test_a_placement_made_on_an_older_shims_reading_is_not_bound(spec, monkeypatch):
    async def unavailable(*_):
        raise Unavailable("not now")

    releases = Releases(monkeypatch)
    world = releases.world
    with monkeypatch.context() as patch:
        patch.setattr("wakeline.services.simulation.kube_port.KubePort.bind", unavailable)
        await releases.restart("shim", older=True, blind=True, scope="older")
        world.api.add(PODS, pod("newer", **spec))
        await world.until(lambda: world.state.cluster.placed)
        await releases.restart("shim")
    await world.settle()
    assert bound(world) == set()
    assert len(logged(world, PlacementRevoked)) == 1


@pytest.mark.parametrize("older", [True, False], ids=["the first release", "a later one"])
@story
async def test_no_cursor_outlasts_the_list_of_a_shim_that_reads_otherwise(older, monkeypatch):
    async def dies_before_its_cursor(self):
        differences = await log_list(self)
        if self._name == "pods":
            await asyncio.Event().wait()
        return differences

    def never_supersedes(kind, version, scope):
        return cursor_advanced(kind, version, logged_scope)

    releases = Releases(monkeypatch)
    world, log_list, cursor_advanced = releases.world, sync._Syncer._log_list, sync.CursorAdvanced
    world.api.add(PODS, pod("member", schedulingGroup={"podGroupName": "g"}))
    await world.settle()
    await releases.restart("shim")
    await world.settle()
    assert [each for each in logged(world, SyncCompleted) if each.kind == "pods"][-1].resumed
    world.crash("scheduler")
    logged_scope = world.state.writers.cursors["shim"]["pods"].scope
    with monkeypatch.context() as patch:
        patch.setattr(sync._Syncer, "_log_list", dies_before_its_cursor)
        if older:
            patch.setattr(sync, "CursorAdvanced", never_supersedes)
        await releases.restart("shim", older=older, blind=True, scope="other")
        await world.until(lambda: not releases.pod("member").fact.spec.unsupported)
        world.crash("shim")
    await releases.restart("shim")
    await world.settle()
    assert not [each for each in logged(world, SyncCompleted) if each.kind == "pods"][-1].resumed
    assert releases.pod("member").fact.spec.unsupported == ("a scheduling group",)


def test_the_docs_list_every_feature():
    page = (CHECKOUT / "docs/reference/events.md").read_text()
    section = page.partition("## Features")[2].split("\n#")[0]
    assert sorted(re.findall(r"^\| `(.*?)` \|", section, re.M)) == sorted(FEATURES)


@pytest.mark.parametrize("role", ["shim", "scheduler"])
@story
async def test_a_required_topology_waits_for_an_older_role_and_a_preferred_one_does_not(
    role, monkeypatch
):
    releases = Releases(monkeypatch)
    await releases.restart(role, older=True)
    for kind in ("required", "preferred"):
        annotations = {f"wakeline.dev/{kind}-topology": "kubernetes.io/hostname"}
        releases.world.api.add(PODS, pod(kind, annotations=annotations))
    await releases.world.settle()
    assert bound(releases.world) == {"preferred"}
    assert releases.pod("required").wait.details == {"feature": "required-topology", "writer": role}
    await releases.restart(role)
    await releases.world.settle()
    assert bound(releases.world) == {"preferred", "required"}
