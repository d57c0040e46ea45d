"""What explains failures reaches the log, the same under the shim and under the recorder."""

import inspect

import pytest

from support import kubelet
from support.kubelet import BACKING_OFF, RUNNING, SECRET, ended, pod_status, waiting
from support.objects import node, pod
from support.traced import steps_of
from wakeline.events.types import health as events
from wakeline.projections.snapshots import MemorySnapshots
from wakeline.services.common.kube.interface import EVENTS, JOBS, NODES, PODS
from wakeline.services.common.kube.reading.batch import DISRUPTION_BUDGETS
from wakeline.services.common.kube.reading.workloads import DEPLOYMENTS, REPLICA_SETS, WORKLOADS
from wakeline.services.recorder.service import Recorder
from wakeline.services.shim.binder import Binder
from wakeline.services.simulation.loop import run_virtual
from wakeline.services.simulation.world import World

FAILED = {"conditions": [{"type": "Failed", "status": "True", "reason": "BackoffLimitExceeded"}]}
either = pytest.mark.parametrize("observer", ["shim", "recorder"])


def story(play):
    """Runs a test on virtual time, with a node, and a pod `p` that runs on it."""

    async def run(observer, **arguments):
        world = World(1)
        if observer == "recorder":
            world.roles = {observer: Recorder}
        world.observer = observer
        world.api.add(NODES, node("n"))
        world.api.add(PODS, pod("p", nodeName="n"))
        world.start_all()
        await world.settle()
        await play(world, **arguments)

    def test(**arguments):
        run_virtual(run(**arguments))

    world, *rest = inspect.signature(play).parameters.values()
    test.__signature__ = inspect.Signature([world.replace(name="observer"), *rest])
    return either(test)


def report(world, status, name="p"):
    world.api.patch(PODS, "default", name, status, subresource="status")


def told(world, *types):
    said = [step.event for step in steps_of(world.log.entries) if not step.ignored]
    types = types or tuple(
        t for t in vars(events).values() if getattr(t, "__module__", "") == events.__name__
    )
    return [each for each in said if isinstance(each, types)]


def words(world, *types):
    return [each.describe() for each in told(world, *types)]


def a_bad_night(world):
    api, p = world.api, world.api.get(PODS, "default", "p")
    report(world, pod_status(BACKING_OFF, 3, ended("OOMKilled", 137)))
    api.add(EVENTS, kubelet.event("e", p, "Unhealthy", f"Liveness probe failed: {SECRET}"))
    lost = {"conditions": [{"type": "Ready", "status": "Unknown", "reason": "NodeStatusUnknown"}]}
    api.patch(NODES, "", "n", {"status": lost}, subresource="status")
    for each in WORKLOADS:
        api.add(each, kubelet.workload(each.kind, "w"))
    api.patch(JOBS, "default", "w", {"status": FAILED}, subresource="status")
    spec = {"minAvailable": 1, "selector": {"matchLabels": {"app": "w"}}}
    api.add(DISRUPTION_BUDGETS, {"metadata": {"name": "guard"}, "spec": spec})


@story
async def test_each_kind_is_logged_without_secrets_and_removed(world):
    a_bad_night(world)
    await world.settle()
    assert sorted(words(world)) == [
        "cronjob default/w was seen: 0 jobs active",
        "daemonset default/w was seen: 0 of 0 ready",
        "deployment default/w was seen: 0 of 0 ready",
        "in pod default/p, container main waits in CrashLoopBackOff "
        "(3 restarts; last ended with OOMKilled, exit code 137)",
        "job default/w was seen: no pods, Failed=True (BackoffLimitExceeded)",
        "kubelet warned of pod default/p, Unhealthy: the liveness probe failed",
        "node n has Ready=Unknown (NodeStatusUnknown)",
        "poddisruptionbudget default/guard allows no eviction: 0 healthy, 1 needed",
        "replicaset default/w was seen: 0 of 0 ready",
        "statefulset default/w was seen: 0 of 0 ready",
        "workloads, budgets and warnings are followed",
    ]
    assert not any(SECRET.encode() in entry.data for entry in world.log.entries)
    for resource in (*WORKLOADS, EVENTS, DISRUPTION_BUDGETS, PODS, NODES):
        for each in world.api.items(resource):
            world.api.delete(resource, "default", each["metadata"]["name"])
    await world.settle()
    assert world.state.health.content() is None


@pytest.mark.parametrize("upheaval", ["restart", "relist", "era", "wipe", "era while down", "late"])
@story
async def test_what_was_known_is_no_news_afterwards(world, upheaval):
    a_bad_night(world)
    world.api.add(PODS, pod("unready", nodeName="n"))
    await world.settle()
    report(world, pod_status(RUNNING, ready=False, since=world.api.timestamp()), "unready")
    await world.run_for(40)
    before, count = world.state.health.content(), len(told(world))
    assert len(world.state.health.pods) == 2
    if upheaval == "relist":
        world.cut(world.observer, "kube")
        await world.run_for(60)
        world.cluster.compact()
        world.heal(world.observer)
    elif upheaval == "wipe":
        world.wipe_log()
        count = 0
    elif upheaval == "era":
        await world.start_era()
    else:
        if upheaval == "late":
            await world.start_era()
            await world.until(lambda: world.state.writers.has_synced(world.observer, "pods"))
            assert world.state.health.content() != before
        world.crash(world.observer)
        if upheaval == "era while down":
            await world.start_era()
        world.instances[world.observer].snapshots = MemorySnapshots()
        world.start(world.observer)
    await world.settle(10)
    assert world.state.health.content() == before
    news = [each for each in told(world)[count:] if not each.restated]
    assert news == ([events.CoverageChanged()] if upheaval == "restart" else [])


@story
async def test_what_changed_during_an_outage_is_caught_up(world):
    a_bad_night(world)
    await world.settle()
    world.crash(world.observer)
    world.api.delete(DEPLOYMENTS, "default", "w")
    world.api.delete(EVENTS, "default", "e")
    report(world, pod_status(waiting("ErrImagePull", "manifest unknown")))
    world.start(world.observer)
    await world.settle()
    health = world.state.health
    assert (len(health.workloads), health.warnings) == (5, {})
    assert [each.failing.diagnosis.code for each in health.pods.values()] == ["ImageNotFound"]


@story
async def test_what_was_held_back_at_a_crash_is_logged_though_the_watch_resumes(world):
    world.api.add(PODS, pod("waits", 99))
    await world.run_for(31)
    report(world, pod_status(RUNNING, ready=False, since=world.api.timestamp()))
    await world.run_for(5)
    assert not world.state.health.pods
    world.restart(world.observer)
    await world.run_for(40)
    assert words(world, events.PodHealthChanged) == [
        "in pod default/p, container main runs, and is not ready"
    ]


@story
async def test_a_pod_that_starts_and_is_deleted_logs_no_health(world):
    world.kubelet.stop_s = 100
    report(world, pod_status(waiting("ContainerCreating"), phase="Pending"))
    await world.run_for(60)
    report(world, pod_status(RUNNING, ready=False, since=world.api.timestamp()))
    await world.run_for(20)
    report(world, pod_status(RUNNING))
    await world.run_for(60)
    world.api.delete(PODS, "default", "p")
    report(world, pod_status(ended("Error", 143), phase="Failed"))
    await world.run_for(60)
    assert told(world, events.PodHealthChanged) == []


@story
async def test_a_crash_loop_is_over_only_once_the_container_keeps_running(world):
    for restarts in range(2, 40):
        report(world, pod_status(BACKING_OFF, restarts, ended()))
        await world.run_for(60)
        report(world, pod_status(RUNNING, restarts + 1, ended()))
        await world.run_for(10)
    assert all(each.health.failing for each in told(world, events.PodHealthChanged))
    await world.run_for(22)
    assert words(world, events.PodHealthChanged)[-1] == (
        "in pod default/p, container main runs (40 restarts; last ended with Error, exit code 1)"
    )


@story
async def test_the_cause_of_a_failed_pull_outlasts_the_back_off(world):
    for state in (waiting("ErrImagePull", "x: not found"), waiting("ImagePullBackOff"), RUNNING):
        report(world, pod_status(state))
        await world.run_for(2)
    cannot = (
        "in pod default/p, container main cannot pull pause ({}; the registry has no such image)"
    )
    assert words(world, events.PodHealthChanged) == [
        *map(cannot.format, ("ErrImagePull", "ImagePullBackOff")),
        "pod default/p is well again",
    ]


@story
async def test_a_job_that_is_deleted_as_it_fails_is_seen_to_fail(world):
    world.api.add(JOBS, kubelet.workload("Job", "j") | {"status": FAILED})
    world.api.delete(JOBS, "default", "j")
    await world.settle()
    assert words(world)[1:] == [
        "job default/j was seen: no pods, Failed=True (BackoffLimitExceeded)",
        "job default/j has gone",
    ]


@story
async def test_events_that_say_the_same_are_one_warning(world):
    owner = world.api.add(REPLICA_SETS, kubelet.workload("ReplicaSet", "r"))
    for n in range(50):
        message = f'Error creating: pods "r-{n}" is forbidden: violates PodSecurity "restricted"'
        said = kubelet.event(f"e{n}", owner, "FailedCreate", message, kind="ReplicaSet", count=2)
        world.api.add(EVENTS, said)
        await world.run_for(1)
    world.api.add(EVENTS, kubelet.event("routine", owner, "Scaled", type="Normal"))
    assert len(told(world, events.WarningObserved)) == 3
    await world.run_for(600)
    [warning] = world.state.health.warnings.values()
    assert (warning.count, warning.diagnosis.code) == (100, "PodSecurity")


@story
async def test_a_missing_right_is_one_notice_and_holds_up_nothing(world):
    kinds = {"events", "deployments", "cronjobs"}
    world.network.forbidden |= kinds
    world.restart(world.observer)
    a_bad_night(world)
    await world.run_for(300)
    writers, health = world.state.writers, world.state.health
    assert [set(each.unread) for each in told(world, events.CoverageChanged)] == [set(), kinds]
    assert "Permission refused" in writers.unread[world.observer]["events"]
    assert writers.in_sync(world.observer)
    assert (len(health.pods), len(health.workloads)) == (1, 4)
    world.network.forbidden.clear()
    await world.run_for(40)
    assert world.state.writers.unread[world.observer] == {}
    assert (len(health.warnings), len(health.workloads)) == (1, 6)


@story
async def test_objects_that_are_odd_or_huge_stop_nothing(world):
    api = world.api
    api.add(JOBS, kubelet.workload("Job", "odd") | {"status": {"failed": "many"}})
    api.add(EVENTS, {"metadata": {"name": "odd"}, "type": "Warning", "count": "x"})
    terms = [{"key": "k", "operator": "In", "values": [f"{n:060}" for n in range(20_000)]}]
    spec = {"selector": {"matchExpressions": terms}}
    api.add(DISRUPTION_BUDGETS, {"metadata": {"name": "huge"}, "spec": spec})
    report(world, {"status": {"containerStatuses": [{"restartCount": "x"}]}})
    api.add(JOBS, kubelet.workload("Job", "plain"))
    await world.settle()
    assert {each.name for each in world.state.health.workloads.values()} == {"odd", "plain"}


def test_health_waits_for_binds_but_not_for_ever(monkeypatch):
    async def play():
        world = World(1)
        world.api.add(NODES, node("n"))
        world.api.add(PODS, pod("p", nodeName="n"))
        world.start_all()
        await world.settle()
        busy.append(True)
        report(world, pod_status(BACKING_OFF, 3, ended()))
        await world.run_for(1.5)
        assert not world.state.health.pods
        await world.run_for(1.5)
        assert world.state.health.pods

    busy = []
    monkeypatch.setattr(Binder, "is_busy", lambda _: bool(busy))
    run_virtual(play())


def test_wakelines_own_waits_are_not_logged_twice_and_its_preemptor_is_named():
    async def play():
        world = World(1)
        world.api.add(NODES, node("n"))
        world.api.add(PODS, pod("low", 3))
        world.start_all()
        await world.settle()
        world.api.add(PODS, pod("high", 3, priority=10))
        await world.until(lambda: not world.api.find(PODS, "default", "low"))
        await world.settle()
        assert "FailedScheduling" in [each["reason"] for each in world.api.items(EVENTS)]
        assert words(world, events.WarningObserved) == [
            "wakeline said of pod default/low, Preempted: its room went to pod default/high"
        ]

    run_virtual(play())
