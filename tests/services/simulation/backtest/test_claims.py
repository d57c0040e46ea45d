import asyncio

import pytest

from support import device_objects as devices
from support.logs import opened
from wakeline.events.log.sqlite import write_log_file
from wakeline.services.common.formats.jobs_file import JobRow
from wakeline.services.common.kube.interface import NODES, PODS
from wakeline.services.common.kube.reading.devices import (
    CLAIM_TEMPLATES,
    DEVICE_CLASSES,
    DEVICE_SLICES,
)
from wakeline.services.simulation.backtest.history import read_period
from wakeline.services.simulation.backtest.outcome import backtest
from wakeline.services.simulation.cluster.claim_controller import ClaimController
from wakeline.services.simulation.loop import run_virtual
from wakeline.services.simulation.objects import node, pod
from wakeline.services.simulation.world import World

CLAIM = [{"name": "gpu", "resourceClaimTemplateName": "one"}]


async def two_pods_side_by_side():
    world = World()
    ClaimController(world.cluster, 0.01)
    world.api.add(DEVICE_CLASSES, devices.device_class())
    world.api.add(CLAIM_TEMPLATES, devices.template("one"))
    for name in ("n0", "n1"):
        world.api.add(NODES, node(name))
        world.api.add(DEVICE_SLICES, devices.resource_slice(name, devices.gpus(1)))
    world.start_all()
    await world.settle()
    for name in "ab":
        world.api.add(PODS, pod(name, resourceClaims=CLAIM))
    await world.run_for(20)
    for name in "ab":
        world.api.delete(PODS, "default", name)
    await world.run_for(40)
    world.api.add(NODES, node("last"))
    await world.settle()
    return world.log.entries


@pytest.fixture
def period(tmp_path):
    entries, path = run_virtual(two_pods_side_by_side()), tmp_path / "log.db"

    async def read():
        await write_log_file(path, "log", entries)
        async with opened(str(path), writable=False) as log:
            return await read_period(log, None, None)

    return asyncio.run(read())


def test_a_table_of_jobs_claims_its_gpus_where_only_slices_offer_them(period):
    period.add_jobs([JobRow("two", "default", 30_000, 10_000, 2, 1)])
    period.add_jobs([JobRow("one", "default", 31_000, 10_000, 1, 1)])
    assert [job.waited_seconds for job in backtest(period).jobs()[2:]] == [0, 9]


def test_with_one_device_fewer_pods_with_claims_take_turns(period):
    period.remove_nodes({"n1"})
    outcome = backtest(period)
    assert [round(job.actual.waited_seconds) for job in outcome.jobs()] == [0, 0]
    assert [round(job.waited_seconds) for job in outcome.jobs()] == [0, 20]
    assert [job.runs[0].nodes for job in outcome.jobs()] == [["n0"], ["n0"]]
    summary = outcome.summary()
    length_s, used = summary.end - summary.start, devices.GPUS
    assert summary.resource == used
    assert summary.actual.utilisation[used] == pytest.approx(40 / (2 * length_s), abs=0.02)
    assert summary.backtest.utilisation[used] == pytest.approx(40 / length_s, abs=0.02)
