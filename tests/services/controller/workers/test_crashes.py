"""The controller crashes before and after each of its writes, and nothing comes out different."""

import msgspec
import pytest

from support.workers import Stage, group
from wakeline.services.common.kube.interface import CONFIG_MAPS, PODS, SERVICES, WORKER_SETS
from wakeline.services.controller.workers.autoscaling.metrics import Prometheus
from wakeline.services.simulation.loop import run_virtual
from wakeline.services.simulation.objects import worker_set


def create(stage):
    groups = group("head", 1, minReplicas=1), group("gpu", 2, minReplicas=1, hostsPerReplica=2)
    stage.api.add(WORKER_SETS, worker_set("train", *groups))


STEPS = {
    "create": create,
    "scale up": lambda stage: stage.edit("gpu", replicas=3),
    "autoscale": lambda stage: stage.edit("head", autoscale={"query": "q", "targetPerReplica": 1}),
    "scale down": lambda stage: stage.edit("gpu", replicas=2),
    "suspend a group": lambda stage: stage.edit("gpu", suspend=True),
    "resume a group": lambda stage: stage.edit("gpu", suspend=False),
    "suspend": lambda stage: stage.edit(suspend=True),
    "resume": lambda stage: stage.edit(suspend=False),
    "delete": lambda stage: stage.api.delete(WORKER_SETS, "default", "train"),
}
# The steps that bring the set to where each one starts.
BEFORE = {
    "create": [],
    "scale down": ["create", "scale up"],
    "resume a group": ["create", "suspend a group"],
    "resume": ["create", "suspend"],
}


TIMES = ("lastTransitionTime", "time_ms")


@pytest.fixture(autouse=True)
def steady_metric(monkeypatch):
    async def query(self, text, now_ms):
        return 2.0

    monkeypatch.setattr(Prometheus, "query", query)


def without_times(value):
    if isinstance(value, list | tuple):
        return list(map(without_times, value))
    if isinstance(value, dict):
        return {k: without_times(v) for k, v in value.items() if k not in TIMES}
    return value


async def play(step, crash_at=None, after=False, lose_log=False):
    stage = Stage()
    stage.start_all()
    await stage.settle(1)
    for earlier in BEFORE.get(step, ["create"]):
        STEPS[earlier](stage)
        await stage.settle(1.5)
    controller = stage.instances["controller"]
    writes, first_process = controller.writes, controller.process
    if crash_at:
        stage.crash_at_write("controller", crash_at, after=after)
    STEPS[step](stage)
    if lose_log:
        await stage.until(lambda: not first_process.alive)
        stage.wipe_log()
    await stage.checker.converge()
    assert first_process.alive == (crash_at is None)
    logged = msgspec.to_builtins((stage.state.workers.content(), stage.state.applications.declared))
    return controller.writes - writes, {
        "made": sorted(stage.made),
        "deleted": sorted(stage.deleted),
        "pods": [(p["metadata"]["name"], p["status"]["phase"]) for p in stage.api.items(PODS)],
        "status": [without_times(each["status"]) for each in stage.api.items(WORKER_SETS)],
        "others": [len(stage.api.items(kind)) for kind in (SERVICES, CONFIG_MAPS)],
        "log": without_times(logged),
    }


@pytest.mark.parametrize("step", STEPS)
def test_a_crash_at_any_write_changes_nothing(step):
    writes, expected = run_virtual(play(step))
    assert writes >= (1 if step == "delete" else 5)
    for number in range(1, writes + 1):
        for after in (False, True):
            _, outcome = run_virtual(play(step, number, after))
            assert outcome == expected, f"{'after' if after else 'before'} write {number}"


@pytest.mark.parametrize("step", ["autoscale", "scale down", "suspend a group"])
def test_nor_does_losing_the_log_with_it(step):
    writes, expected = run_virtual(play(step))
    for number in range(1, writes + 1):
        _, outcome = run_virtual(play(step, number, after=True, lose_log=True))
        assert outcome == expected, f"after write {number}"
