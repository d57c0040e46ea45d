"""What subscribers hear of a pod: each bind and disruption once, and old things as restated."""

import json

import pytest

from support.asking import explained, played
from support.objects import node, pod
from support.programs import until
from support.services import Services
from support.traced import spans_of, steps_of
from wakeline.events.base import RECORDER
from wakeline.events.position import format_position
from wakeline.events.types.cluster import PodBound, PodObserved, PodRemoved, PodStatusChanged
from wakeline.events.types.evictions import EvictionOrdered, PodDisrupted
from wakeline.projections.snapshots import MemorySnapshots
from wakeline.services.common.kube.interface import NODES, PODS, WORKER_SETS
from wakeline.services.common.kube.reading.common import read_time_ms
from wakeline.services.common.kube.serving_kinds import MODELS
from wakeline.services.common.runtime.eras import set_brake
from wakeline.services.recorder.service import Recorder
from wakeline.services.simulation import objects, serving

ABOUT_WRITERS = ("era", "term", "sync")


def events_in(entries, *types):
    events = [step.event for step in steps_of(entries) if not step.ignored]
    return [each for each in events if not types or isinstance(each, types)]


async def begin(world, observer="shim"):
    world.api.add(NODES, node("n"))
    if observer == RECORDER:
        world.roles = {RECORDER: Recorder}
    world.start_all()
    await world.settle()


@pytest.mark.parametrize("observer", ["shim", RECORDER])
@pytest.mark.parametrize("meanwhile", ["nothing", "era", "two eras", "era and a lost disk"])
def test_what_happened_during_an_outage_is_told_once(observer, meanwhile):
    async def story(world):
        await begin(world, observer)
        world.api.add(PODS, pod("old", nodeName="n"))
        world.api.add(PODS, pod("relabelled", scheduler="other"))
        await world.settle()
        world.crash(observer)
        for name in ("new", "failed", "evicted"):
            uid = world.api.add(PODS, pod(name, nodeName="n"))["metadata"]["uid"]
        world.api.set_phase("default", "failed", "Failed")
        world.kubelet.stop_s = 1000
        world.api.evict("default", "evicted", uid)
        world.api.patch(PODS, "default", "relabelled", {"metadata": {"labels": {"a": "b"}}})
        world.api.bind("default", "relabelled", "", "", "n")
        for _ in range({"nothing": 0, "two eras": 2}.get(meanwhile, 1)):
            await world.start_era()
        if "disk" in meanwhile:
            world.instances[observer].snapshots = MemorySnapshots()
        world.start(observer)
        await world.settle()
        assert world.state.rivals.last is None

    entries = played(story)
    binds = sorted(each.name for each in events_in(entries, PodBound))
    assert binds == ["evicted", "failed", "new", "old", "relabelled"]
    statuses = events_in(entries, PodStatusChanged)
    assert [each.name for each in statuses if each.phase == "Failed"] == ["failed"]
    disrupted = [(each.name, each.reason) for each in events_in(entries, PodDisrupted)]
    assert disrupted == [("evicted", "EvictionByEvictionAPI")]
    assert "already was when the log first saw it" in explained(entries, "pod/new").summary
    restated = [each.pod.name for each in events_in(entries, PodObserved) if each.restated]
    assert restated == ([] if meanwhile == "nothing" else ["old"])


@pytest.mark.parametrize("loss", ["era", "wipe"])
def test_a_cluster_at_rest_has_no_news_in_a_new_era_or_log(loss):
    async def story(world):
        serving.add_server(world, "s")
        await begin(world)
        world.api.add(PODS, pod("runs"))
        world.api.add(PODS, pod("waits", 99))
        group = objects.group("g", 1, objects.pod_spec())
        world.api.add(WORKER_SETS, objects.worker_set("paused", group, suspend=True))
        world.api.add(MODELS, serving.model("m"))
        await world.settle(10)
        await set_brake(world.log, world.clock, "evictions", "a test")
        await world.settle()
        before.extend(world.log.entries)
        await world.start_era() if loss == "era" else world.wipe_log()
        await world.settle(10)

    before = []
    entries = played(story)
    said = events_in(entries[len(before) :] if loss == "era" else entries)
    said = [each for each in said if not each.wire_name().startswith(ABOUT_WRITERS)]
    assert [each for each in said if not each.restated] == []
    assert {each.wire_name() for each in said} >= {
        *("node.observed", "pod.observed", "pod.deferred", "application.declared"),
        *("workerset.phase_changed", "model.declared", "replica.observed", "replica.placed"),
    }
    assert not any(each.restated for each in events_in(before))
    if loss == "era":

        def spans(entries):
            return [s.name for s in spans_of(entries) if s.thing.name in ("runs", "paused", "m")]

        assert spans(entries) == spans(before) != []


@pytest.mark.parametrize("observer", ["shim", RECORDER])
def test_what_a_rollback_lost_is_restated_and_what_follows_is_news(observer):
    async def story(world):
        await begin(world, observer)
        uids = {}
        for name in ("leaving", "gone"):
            uids[name] = world.api.add(PODS, pod(name, nodeName="n"))["metadata"]["uid"]
        world.api.add(PODS, pod("bound", scheduler="other"))
        await world.settle()
        world.kubelet.stop_s = 1000
        kept.extend(world.log.entries)
        world.api.bind("default", "bound", "", "", "n")
        world.api.add(PODS, pod("made", nodeName="n"))
        for name, uid in uids.items():
            world.api.evict("default", name, uid)
        world.api.delete(PODS, "default", "gone", grace_s=0)
        await world.settle()
        world.log.roll_back(len(kept))
        new = world.api.add(PODS, pod("meanwhile", nodeName="n"))
        world.api.evict("default", "meanwhile", new["metadata"]["uid"])
        await world.settle(10)
        assert world.state.cluster.pods[uids["leaving"]].fact.terminating
        world.api.evict(
            "default", "made", world.api.get(PODS, "default", "made")["metadata"]["uid"]
        )

    kept = []
    entries = played(story)
    said = events_in(entries, PodBound, PodDisrupted, PodRemoved)[len(events_in(kept, PodBound)) :]
    assert sorted((each.restated, each.wire_name(), each.name) for each in said) == [
        (False, "info.pod_disrupted", "made"),
        (False, "info.pod_disrupted", "meanwhile"),
        (False, "pod.bound", "meanwhile"),
        (True, "info.pod_disrupted", "leaving"),
        (True, "pod.bound", "bound"),
        (True, "pod.bound", "made"),
        (True, "pod.removed", "gone"),
    ]


@pytest.mark.parametrize("outage", [False, True])
def test_a_preemption_is_one_event_that_says_why(outage):
    async def story(world):
        await begin(world)
        for name in ("low", "deleted", "done"):
            world.api.add(PODS, pod(name, 3 if name == "low" else "1m"))
        await world.settle()
        world.api.delete(PODS, "default", "deleted")
        world.api.set_phase("default", "done", "Failed")
        world.api.add(PODS, pod("high", 3, priority=10))
        if outage:
            await world.until(lambda: world.state.evictions.orders)
            world.crash("shim")
            world.api.delete(PODS, "default", "low", grace_s=0)
            world.start("shim")
        await world.until(lambda: not world.api.find(PODS, "default", "low"))

    entries = played(story)
    [order] = [step for step in steps_of(entries) if isinstance(step.event, EvictionOrdered)]
    [heard] = events_in(entries, PodDisrupted)
    assert (heard.name, heard.node, heard.reason) == ("low", "n", "Priority")
    assert (heard.on_behalf_of.name, heard.message) == ("high", order.event.message)
    assert heard.causes == (format_position(order.position),)


def test_events_carry_kubernetes_own_times_and_a_time_alone_logs_nothing():
    times = [f"2020-01-01T00:00:0{n}Z" for n in range(4)]

    async def story(world):
        def report(**status):
            world.api.patch(PODS, "default", "p", {"status": status}, subresource="status")

        await begin(world)
        world.api.add(PODS, pod("p"))
        await world.settle()
        count = len(events_in(world.log.entries))
        report(startTime=times[1])
        await world.settle()
        assert len(events_in(world.log.entries)) == count
        ready = {"type": "Ready", "status": "False", "lastTransitionTime": times[2]}
        scheduled = {"type": "PodScheduled", "status": "True", "lastTransitionTime": "garbage"}
        ended = [{"name": "main", "state": {"terminated": {"finishedAt": times[3]}}}]
        report(phase="Succeeded", conditions=[ready, scheduled], containerStatuses=ended)
        await world.settle()
        assert [each.fact.times for each in world.state.cluster.pods.values()] == [None]

    entries = played(story)
    told = events_in(entries, PodStatusChanged)[-1].times
    assert [told.started_ms, told.ready_ms, told.finished_ms] == list(map(read_time_ms, times[1:]))
    [bound] = [step for step in steps_of(entries) if isinstance(step.event, PodBound)]
    assert bound.event.bound_ms == bound.time_ms // 1000 * 1000


@pytest.mark.real
def test_a_bind_and_an_eviction_on_a_real_api_server(real_cluster, tmp_path):
    def told(event_type):
        listed = services.run("events", "--type", event_type, "-o", "json").stdout
        return [json.loads(line)["event"] for line in listed.splitlines()]

    plane, path = real_cluster, "/api/v1/namespaces/default/pods/p"
    plane.create(node("n"))
    with Services(tmp_path, tmp_path / "log.db", plane.kubeconfig) as services:
        services.start("record")
        until("a sync", lambda: "in sync" in services.run("status").stdout)
        services["record"].kill()
        plane.create(pod("p"))
        named = {"metadata": {"name": "p"}}
        plane.request("POST", f"{path}/binding", named | {"target": {"name": "n"}})
        [scheduled] = plane.get(path)["status"]["conditions"]
        services.start("record")
        [bound] = until("the bind", lambda: told("pod.bound"))
        assert bound["bound_ms"] == read_time_ms(scheduled["lastTransitionTime"])
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction"}
        plane.request("POST", f"{path}/eviction", named | eviction)
        plane.delete(path)
        until("its end", lambda: told("pod.removed"))
        assert [each["reason"] for each in told("info.pod_disrupted")] == ["EvictionByEvictionAPI"]
