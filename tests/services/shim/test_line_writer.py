"""What a researcher with only kubectl sees of the line, and what those writes may cost."""

from collections import Counter

import pytest

from support.nats import NatsServer
from support.objects import node, pod
from support.programs import until
from support.services import Services
from support.stories import bound, story
from wakeline.services.common.kube.interface import EVENTS, NODES, PODS
from wakeline.services.common.kube.reading.common import read_time_ms
from wakeline.services.shim import line_writer
from wakeline.services.simulation.world import World

PLACE, START = "wakeline.dev/place-in-line", "wakeline.dev/estimated-start"
BASIS = "wakeline.dev/estimate-basis"
HOUR = {"annotations": {"wakeline.dev/run-time": "1h"}}


async def full(waiting, **fields):
    world = World()
    world.api.add(NODES, node("n", 1))
    for number in range(waiting + 1):
        world.api.add(PODS, pod(f"p{number:03}", 1, **fields))
    world.start_all()
    await world.run_for(1)
    return world


def shown(world, key=PLACE):
    pods = (each["metadata"] for each in world.api.items(PODS))
    return {each["name"]: mark for each in pods if (mark := each.get("annotations", {}).get(key))}


def writes(world):
    return sum(n for (verb, _), n in world.cluster.calls.items() if verb in ("patch", "create"))


def end(world, name):
    (uid,) = (e["metadata"]["uid"] for e in world.api.items(PODS) if e["metadata"]["name"] == name)
    world.api.delete(PODS, "default", name, uid, 0)


@story
async def test_places_follow_the_line_go_at_the_start_and_cost_nothing_at_rest():
    world = await full(2, **HOUR)
    await world.settle()
    assert shown(world) == {"p001": "1", "p002": "2"}
    first, second = map(read_time_ms, shown(world, START).values())
    assert (round((first - world.clock.now_ms()) / 60_000), second - first) == (60, 3_600_000)
    before = writes(world), len(world.log.entries)
    await world.run_for(300)
    assert writes(world) == before[0]
    assert len(world.log.entries) <= before[1] + 1
    world.restart("shim")
    await world.run_for(30)
    assert writes(world) <= before[0] + 1, "only the shim's own probe of its watch"
    end(world, "p000")
    await world.run_for(30)
    assert shown(world) == {"p002": "1"}


@story
async def test_a_fault_in_estimates_stops_no_bind_and_none_are_made_once_nothing_waits(monkeypatch):
    work_out, rounds = line_writer.work_out_line, []

    async def failing_once(*arguments):
        rounds.append(world.now_s)
        if len(rounds) == 1:
            raise KeyError("some pod")
        return await work_out(*arguments)

    monkeypatch.setattr(line_writer, "work_out_line", failing_once)
    world = await full(2, **HOUR)
    await world.run_for(5)
    end(world, "p000")
    await world.run_for(1)
    assert (len(rounds), bound(world)) == (1, {"p001"})
    await world.run_for(70)
    assert shown(world) == {"p002": "1"}
    before = len(rounds)
    end(world, "p001")
    await world.run_for(30)
    assert (shown(world), len(rounds)) == ({}, before)


@story
async def test_writes_keep_their_rate_and_their_number_on_a_churning_backlog(monkeypatch):
    monkeypatch.setattr(line_writer, "_MOST_PODS", 120)
    world, per_second = await full(150), Counter()
    await world.settle(quiet_s=1)

    def count(write):
        marks = [
            (each or {}).get("metadata", {}).get("annotations")
            for each in (write.before, write.after)
        ]
        per_second[int(world.now_s)] += bool(write.after) and marks[0] != marks[1]

    world.cluster.observe(count)
    for number in range(20):
        end(world, f"p{number:03}")
        await world.run_for(1)
    await world.run_for(90)
    places = {name: int(place) for name, place in shown(world).items()}
    assert max(per_second.values()) == line_writer.WRITES_PER_SECOND
    assert list(places) == [f"p{number:03}" for number in range(21, 141)]
    assert all(abs(place - true) <= true / 10 for true, place in enumerate(places.values(), 1))


@pytest.mark.parametrize(("bind_s", "binds"), [(0, 1), (0.2, 2)], ids=["bind first", "write first"])
@story
async def test_a_pod_that_is_placed_while_its_write_is_on_the_way_is_bound_at_once(bind_s, binds):
    world, sent, delays = await full(1), [], []
    world.network.travel_s = lambda _: delays.pop() if delays else 0

    def free_room(call):
        if call.verb == "patch" and not sent:
            end(world, "p000")
        if call.verb in ("patch", "bind"):
            sent.append(call)
            delays.append({1: 0.1, 2: bind_s}.get(len(sent), 0))

    world.instances["shim"].before_write = free_room
    await world.until(lambda: "p001" in bound(world))
    assert world.now_s - sent[0].sent_s < 0.5
    assert [call.verb for call in sent] == ["patch", *["bind"] * binds]
    await world.run_for(30)
    assert not any(b"placement.revoked" in entry.data for entry in world.log.entries)
    assert shown(world) == {}


@story
async def test_a_write_that_got_no_answer_is_cleared_too():
    world = await full(1)
    world.network.hold_s = lambda call: 0.1 if call.verb == "patch" else 0
    await world.until(lambda: shown(world))
    world.network.calm()
    end(world, "p000")
    await world.run_for(90)
    assert (bound(world), shown(world)) == ({"p001"}, {})


@story
async def test_a_namespace_whose_webhook_is_down_does_not_keep_others_in_the_dark():
    world = await full(30)
    world.network.dead_webhooks["default"] = 30
    world.api.add(PODS, pod("elsewhere", 1, namespace="other"))
    await world.run_for(15)
    assert shown(world) == {"elsewhere": "31"}


@story
async def test_history_outlasts_eras():
    world = await full(5)
    for number in range(3):
        await world.run_for(20)
        done = {"status": {"phase": "Succeeded"}}
        world.api.patch(PODS, "default", f"p{number:03}", done, subresource="status")
    await world.settle()
    before = dict(world.state.run_history.samples)
    for _ in range(2):
        await world.start_era()
        await world.settle()
    assert world.state.run_history.samples == before
    assert shown(world, BASIS) == {"p004": "history", "p005": "history"}


@pytest.mark.real
def test_kubectl_and_the_commands_agree_on_a_real_api_server(real_cluster, tmp_path):
    plane = real_cluster
    template = {"spec": pod("any", 1)["spec"] | {"restartPolicy": "Never"}}
    job = {
        "apiVersion": "batch/v1",
        "kind": "Job",
        "metadata": {"name": "train", "namespace": "default"},
    }
    plane.create(node("n0", 1))
    plane.create(pod("runs", 1, **HOUR))

    def marks(name):
        return plane.get(f"/api/v1/namespaces/default/pods/{name}")["metadata"].get(
            "annotations", {}
        )

    def told():
        found = plane.get(
            f"/api/v1/namespaces/default/{EVENTS.plural}?fieldSelector=involvedObject.kind=Job"
        )
        return {
            e["reason"]: e for e in found["items"] if e["source"].get("component") == "wakeline"
        }

    with (
        NatsServer(tmp_path / "nats") as nats,
        Services(tmp_path, nats.url, plane.kubeconfig) as services,
    ):
        services.start_all()
        until("the first pod to be bound", lambda: plane.placements().get("runs"))
        plane.create(pod("older", 1, **HOUR))
        uid = plane.create(job | {"spec": {"template": template, "suspend": True}})["metadata"][
            "uid"
        ]
        owned = pod("train-0", 1)
        owner = {
            "apiVersion": "batch/v1",
            "kind": "Job",
            "name": "train",
            "uid": uid,
            "controller": True,
        }
        owned["metadata"]["ownerReferences"] = [owner]
        plane.create(owned)
        event = until("an event on the Job", lambda: told().get("Queued"))
        older, train = services.ask("jobs")["jobs"]
        assert (older["name"], train["name"], train["place"]) == ("older", "train", 2)
        assert marks("train-0") == {
            "wakeline.dev/queued-in": "root.default",
            PLACE: "2",
            START: train["starts_at"][:19] + "Z",
            BASIS: "declared",
        }
        assert event["involvedObject"]["uid"] == uid
        assert event["message"].startswith(
            "It is number 2 in line, in queue root.default. It is exp"
        )
        assert event["message"][3:] in str(services.ask("why", "pod/train-0")["findings"])

        services.ask("bump", "job/train")
        position = services.ask("hold", "older", "--reason", "bad data")["position"]
        assert services.run("reset").returncode == 0
        until("the hold to show", lambda: marks("older").get(PLACE) == "held")
        table = [line.split() for line in services.run("jobs").stdout.splitlines()]
        assert [row[:3] for row in table[1:]] == [
            ["1^", "default", "train"],
            ["held", "default", "older"],
        ]
        assert [job["state"] for job in services.ask("jobs", "--at", position)["jobs"]] == [
            "waiting",
            "held",
        ]
        why = services.ask("why", "older")
        assert why["summary"].endswith("an operator put pod default/older on hold: bad data.")
        assert [each["text"] for each in why["remedies"]] == [
            "Run `wakeline release pod/older -n default`."
        ]
        assert "on hold: bad data" in services.run("history", "pod/older").stdout
        plane.create(node("n1", 2))
        until("the bumped Job to start", lambda: plane.placements().get("train-0"))
        assert not plane.placements().get("older")
        services.ask("release", "older")
        until("the released pod to start", lambda: plane.placements().get("older"))
        until("the marks to go", lambda: PLACE not in marks("older") | marks("train-0"))
