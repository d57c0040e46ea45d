"""What a thousand crash-looping pods add to the log in an hour. docs/incidents.md states it."""

from collections import Counter

from support import kubelet
from support.kubelet import BACKING_OFF, RUNNING, ended, pod_status
from support.objects import node, pod
from support.traced import steps_of
from wakeline.services.common.kube.interface import EVENTS, NODES, PODS
from wakeline.services.recorder.service import Recorder
from wakeline.services.simulation.loop import run_virtual
from wakeline.services.simulation.world import World

HEALTH, WARNING = "info.pod_health_changed", "info.warning_observed"


async def an_hour_of_crashes(pods, delays_s, exit_code):
    """The events by type, and their bytes."""
    world = World(1, stand_ins=False)
    world.roles, world.snapshot_every_s = {"recorder": Recorder}, 0
    api, names = world.api, [f"checkout-7d9c5b6f48-{n:05}" for n in range(pods)]
    api.add(NODES, node("n"))
    for name in names:
        api.add(PODS, pod(name, nodeName="n"))
    world.start_all()
    await world.settle()
    first, end_s = len(world.log.entries), world.now_s + 3600

    def report(status):
        for name in names:
            api.patch(PODS, "default", name, status, subresource="status")

    for restarts, delay_s in enumerate(delays_s):
        now = api.timestamp()
        end = ended(exit_code=exit_code(restarts), startedAt=now, finishedAt=now)
        report(pod_status(RUNNING, restarts, end if restarts else None, since=now))
        await world.run_for(1)
        report(pod_status(BACKING_OFF, restarts, end, since=now))
        for name in names:
            if restarts:
                api.patch(EVENTS, "default", name, {"count": restarts + 1, "lastTimestamp": now})
            else:
                added = api.get(PODS, "default", name)
                api.add(EVENTS, kubelet.event(name, added, "BackOff", firstTimestamp=now))
        await world.run_for(min(delay_s, end_s - world.now_s))
        if world.now_s >= end_s - 1:
            break
    assert sum(bool(each.failing) for each in world.state.health.pods.values()) == pods
    entries = world.log.entries
    said = [s.event for s in steps_of(entries)][len(list(steps_of(entries[:first]))) :]
    return Counter(each.wire_name() for each in said), sum(len(e.data) for e in entries[first:])


def test_a_thousand_pods_under_the_kubelets_back_off():
    delays_s = [10, 20, 40, 80, 160, *[300] * 11]
    counts, size_bytes = run_virtual(an_hour_of_crashes(1000, delays_s, lambda _: 1))
    print(counts, size_bytes)
    assert 10_000 < counts[HEALTH] <= 22_000 and 5000 < counts[WARNING] <= 9000
    assert counts.total() <= 60_000 and size_bytes < 22_000_000


def test_the_bound_holds_for_a_pod_that_fails_in_a_new_way_every_five_seconds():
    counts, _ = run_virtual(an_hour_of_crashes(1, [4] * 720, lambda n: 1 + n % 200))
    assert 20 <= counts[HEALTH] <= 22 and 8 <= counts[WARNING] <= 9
