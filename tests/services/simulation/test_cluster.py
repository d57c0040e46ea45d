"""The simulated cluster's controls for scenarios. Its behaviour as an API is in the contract."""

import asyncio

import pytest

from support import objects
from support.ports import port_to
from support.stories import story
from wakeline.services.common.kube.interface import (
    CONFIG_MAPS,
    PODS,
    Expired,
    Throttled,
    Unavailable,
)
from wakeline.services.common.kube.reading.batch import DISRUPTION_BUDGETS
from wakeline.services.simulation.cluster.api_server import is_ready
from wakeline.services.simulation.cluster.cluster import SimulatedCluster
from wakeline.services.simulation.cluster.stand_ins import (
    DisruptionController,
    GarbageCollector,
    Kubelet,
)
from wakeline.services.simulation.loop import Process, VirtualClock

NS = "default"


@pytest.fixture
def cluster():
    return SimulatedCluster(VirtualClock(), page_items=2, history_limit=5)


def test_a_seed_fixes_names_and_uids():
    def made(seed):
        api = SimulatedCluster(VirtualClock(seed)).direct
        return api.create(CONFIG_MAPS, NS, {"metadata": {"generateName": "a-"}})

    assert made(1) == made(1) != made(2)


@story
async def test_calls_are_counted_writes_observed_and_nothing_is_shared_with_callers(cluster):
    writes = []
    cluster.observe(writes.append)
    manifest = objects.pod("a")
    pod = await port_to(cluster).create(PODS, NS, manifest)
    pod["spec"]["containers"].clear()
    assert manifest == objects.pod("a")
    await port_to(cluster).bind(
        NS, "a", pod["metadata"]["uid"], pod["metadata"]["resourceVersion"], "n"
    )
    assert cluster.direct.get(PODS, NS, "a")["spec"]["containers"]
    assert cluster.calls == {("create", "pods"): 1, ("bind", "pods"): 1}
    assert [write.after["spec"].get("nodeName") for write in writes] == [None, "n"]


def test_add_keeps_what_a_dump_states(cluster):
    manifest = objects.pod("a", namespace="new", priority=9) | {"status": {"phase": "Running"}}
    pod = cluster.direct.add(PODS, manifest)
    assert (pod["spec"]["priority"], pod["status"]["phase"]) == (9, "Running")


@story
async def test_history_and_lists_expire(cluster):
    pods = [cluster.direct.add(PODS, objects.pod(f"p{number}")) for number in range(7)]
    too_old, just_kept = (cluster.watch(PODS, p["metadata"]["resourceVersion"]) for p in pods[:2])
    assert await anext(too_old) == await anext(just_kept) == []
    assert len(await anext(just_kept)) == 5
    with pytest.raises(Expired):
        await anext(too_old)

    pages = cluster.list_pages(PODS)
    await anext(pages)
    cluster.direct.delete(PODS, NS, "p0")
    cluster.compact()
    with pytest.raises(Expired):
        await anext(pages)


@story
async def test_watches_end_in_order_or_break(cluster):
    ending = cluster.watch(PODS, "1")
    await anext(ending)
    cluster.direct.add(PODS, objects.pod("a"))
    cluster.end_watches()
    assert [change.type async for batch in ending for change in batch] == ["ADDED", "BOOKMARK"]

    breaking = cluster.watch(PODS, "1")
    await anext(breaking)
    cluster.break_watches()
    with pytest.raises(Unavailable):
        await anext(breaking)


@story
async def test_a_reader_that_falls_behind_is_cut_off_without_a_gap(cluster):
    stream = cluster.watch(PODS, "1")
    await anext(stream)
    for number in range(9):
        cluster.direct.add(PODS, objects.pod(f"p{number}"))
    seen = [bytes(change.object) async for batch in stream for change in batch]
    assert len(seen) == 5 and b'"p4"' in seen[-1]


@story
async def test_the_kubelet_outlives_the_process_that_bound_the_pod(cluster):
    Kubelet(cluster)
    uid = cluster.direct.add(PODS, objects.pod("a"))["metadata"]["uid"]
    process = Process()
    await process.spawn(port_to(cluster).bind(NS, "a", uid, "", "n"))
    process.crash()
    await asyncio.sleep(1)
    assert is_ready(cluster.direct.get(PODS, NS, "a"))
    await port_to(cluster).delete(PODS, NS, "a", uid)
    assert cluster.direct.find(PODS, NS, "a")
    await asyncio.sleep(1)
    assert not cluster.direct.find(PODS, NS, "a")


@story
async def test_the_garbage_collector_spares_what_has_a_new_owner(cluster):
    api = cluster.direct
    old, new = (api.add(CONFIG_MAPS, objects.config_map(name)) for name in ("old", "new"))
    for name in ("left", "taken"):
        owners = [{"uid": old["metadata"]["uid"]}]
        api.add(CONFIG_MAPS, objects.config_map(name, ownerReferences=owners))
    GarbageCollector(cluster)
    await asyncio.sleep(1)
    api.delete(CONFIG_MAPS, NS, "old")
    owners = [{"uid": new["metadata"]["uid"]}]
    api.patch(CONFIG_MAPS, NS, "taken", {"metadata": {"ownerReferences": owners}})
    await asyncio.sleep(1)
    assert [found["metadata"]["name"] for found in api.items(CONFIG_MAPS)] == ["new", "taken"]


@story
async def test_a_budget_follows_its_pods(cluster):
    Kubelet(cluster)
    DisruptionController(cluster)
    spec = {"minAvailable": 1, "selector": {}}
    cluster.direct.add(DISRUPTION_BUDGETS, {"metadata": {"name": "all"}, "spec": spec})
    first, second = (cluster.direct.add(PODS, objects.pod(name, nodeName="n")) for name in "ab")
    await asyncio.sleep(1)
    await port_to(cluster).evict(NS, "a", first["metadata"]["uid"])
    await asyncio.sleep(1)
    with pytest.raises(Throttled):
        await port_to(cluster).evict(NS, "b", second["metadata"]["uid"])
    cluster.direct.add(PODS, objects.pod("c", nodeName="n"))
    await asyncio.sleep(1)
    await port_to(cluster).evict(NS, "b", second["metadata"]["uid"])
