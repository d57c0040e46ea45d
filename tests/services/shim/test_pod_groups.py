"""Which PodGroups get a phase from Wakeline, which phase, and at what cost in calls."""

import pytest

from support.objects import node, pod
from support.stories import bound, story
from wakeline.services.common.kube.interface import NODES, PODS, Refused
from wakeline.services.common.kube.reading.batch import POD_GROUPS
from wakeline.services.shim.service import Shim
from wakeline.services.simulation.world import World

MARKS = {
    "coscheduling": {"labels": {"scheduling.x-k8s.io/pod-group": "g"}},
    "volcano": {"annotations": {"scheduling.k8s.io/group-name": "g"}},
}
HELD_BY_VOLCANO = {"phase": "Pending", "conditions": [{"type": "Unschedulable", "status": "True"}]}


def add_group(world, name="g", source="volcano", **rest):
    world.api.add(
        POD_GROUPS[source], {"metadata": {"name": name}, "spec": {"minMember": 2}, **rest}
    )


def phase(world, name="g", source="volcano"):
    return world.api.get(POD_GROUPS[source], "default", name).get("status", {}).get("phase")


def writes(world):
    return world.cluster.calls["patch", "podgroups"]


@pytest.mark.parametrize(
    ("source", "end", "expected"),
    [
        ("volcano", "Succeeded", "Inqueue Inqueue Inqueue Running Running Completed Completed"),
        ("volcano", "Failed", "Inqueue Inqueue Inqueue Running Inqueue Completed Completed"),
        (
            "coscheduling",
            "Succeeded",
            "Pending Pending Scheduling Running Running Finished Finished",
        ),
        ("coscheduling", "Failed", "Pending Pending Scheduling Running Pending Failed Failed"),
    ],
)
@story
async def test_the_phase_follows_the_pods(source, end, expected):
    world, seen = World(), []
    world.start_all()
    for step in (
        lambda: add_group(world, source=source),
        lambda: world.api.add(PODS, pod("a", **MARKS[source])),
        lambda: world.api.add(PODS, pod("b", **MARKS[source])),
        lambda: world.api.add(NODES, node("n")),
        lambda: world.api.set_phase("default", "a", end),
        lambda: world.api.set_phase("default", "b", end),
        lambda: [world.api.delete(PODS, "default", name) for name in "ab"],
    ):
        step()
        await world.run_for(5)
        seen.append(phase(world, source=source))
    assert seen == expected.split()
    before = writes(world)
    world.restart("shim")
    await world.run_for(100)
    assert writes(world) == before


@story
async def test_groups_of_another_scheduler_are_left_alone():
    world = World()
    add_group(world)
    world.api.add(PODS, pod("theirs", scheduler="volcano", **MARKS["volcano"]))
    add_group(world, "held", status=HELD_BY_VOLCANO)
    add_group(world, "marked-late")
    add_group(world, "made-pending", status={"phase": "Pending"})
    add_group(world, "forgotten")
    world.start_all()
    await world.run_for(30)
    world.api.patch(POD_GROUPS["volcano"], "default", "marked-late", {"status": HELD_BY_VOLCANO})
    assert writes(world) == 0
    await world.run_for(60)
    phases = [
        phase(world, name) for name in ("g", "held", "marked-late", "made-pending", "forgotten")
    ]
    assert phases == [None, "Pending", "Pending", "Pending", "Inqueue"]


@story
async def test_under_volcanos_name_it_takes_over_what_volcano_left_pending():
    world = World(scheduler_name="volcano")
    add_group(world, status=HELD_BY_VOLCANO)
    world.start_all()
    await world.run_for(2)
    assert phase(world) == "Inqueue"


@story
async def test_it_can_be_turned_off():
    world = World()
    world.roles["shim"] = lambda kube: Shim(kube, writes_phases=False)
    add_group(world)
    world.start_all()
    await world.run_for(100)
    assert writes(world) == 0


@story
async def test_a_writer_that_objects_is_answered_ever_more_slowly():
    world = World()
    add_group(world, status={"phase": "Pending"})
    world.start_all()
    for _ in range(600):
        world.api.patch(POD_GROUPS["volcano"], "default", "g", {"status": {"phase": "Pending"}})
        await world.run_for(1)
    # Each write is two calls, since the first finds no subresource.
    assert 10 <= writes(world) / 2 <= 20


@story
async def test_a_missing_right_is_a_warning_and_costs_few_calls(caplog):
    world, refused, granted = World(), [], []

    def shim(kube):
        patch = kube.patch

        async def guarded(resource, *arguments, **options):
            if resource.plural == "podgroups" and not granted:
                refused.append(resource)
                raise Refused("Permission refused: cannot patch podgroups.", 403)
            return await patch(resource, *arguments, **options)

        kube.patch = guarded
        return Shim(kube)

    world.roles["shim"] = shim
    for name in ("g", *(f"idle-{n}" for n in range(200))):
        add_group(world, name)
    world.api.add(NODES, node("n"))
    for name in "ab":
        world.api.add(PODS, pod(name, **MARKS["volcano"]))
    world.start_all()
    await world.run_for(30)
    assert bound(world) == {"a", "b"}
    assert 0 < len(refused) <= 16 * 30
    assert caplog.text.count("cannot patch podgroups") == 1
    granted.append(True)
    await world.run_for(70)
    assert (phase(world), phase(world, "idle-199")) == ("Running", "Inqueue")


@story
async def test_a_status_that_cannot_be_read_stops_neither_its_gang_nor_other_groups():
    world = World()
    add_group(world, status={"phase": 7})
    add_group(world, "other")
    world.api.add(NODES, node("n"))
    for name in "ab":
        world.api.add(PODS, pod(name, **MARKS["volcano"]))
    world.start_all()
    await world.run_for(10)
    assert (bound(world), phase(world, "other")) == ({"a", "b"}, "Inqueue")
