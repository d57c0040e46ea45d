"""`simulate --from` says what a change would have done, under the constraints that were logged."""

import asyncio
import json

import pytest

from support.services import ask, run
from wakeline.events.log.sqlite import write_log_file
from wakeline.events.position import format_position
from wakeline.services.common.kube.interface import NODES, PODS
from wakeline.services.recorder.service import Recorder
from wakeline.services.simulation.loop import run_virtual
from wakeline.services.simulation.objects import apart_from, node, pod
from wakeline.services.simulation.world import World

WEB = {"app": "web"}
OWNER = {
    "apiVersion": "apps/v1",
    "kind": "ReplicaSet",
    "name": "web",
    "uid": "w",
    "controller": True,
}


async def stage(recorded):
    """Two web pods that keep apart, a bare pod, and a large one that waits until a node comes."""
    world = World(stand_ins=False)
    if recorded:
        world.roles = {"recorder": Recorder}
    scheduler = {"schedulerName": "default-scheduler"} if recorded else {}
    for number in (1, 2):
        world.api.add(NODES, node(f"n{number}"))
        spec = {"affinity": apart_from(WEB), "nodeName": f"n{number}", **scheduler}
        web = pod(f"web-{number}", "1", labels=WEB, **spec)
        web["metadata"]["ownerReferences"] = [OWNER]
        world.api.add(PODS, web)
    world.api.add(PODS, pod("bare", "1", nodeName="n2", **scheduler))
    world.api.add(PODS, pod("large", "4", **scheduler))
    world.start_all()
    await world.settle()
    moment = format_position(world.state.position)
    world.api.add(NODES, node("late"))
    await world.settle()
    return world.log.entries, moment


@pytest.fixture(scope="module")
def pasts(tmp_path_factory):
    folder, found = tmp_path_factory.mktemp("pasts"), {}
    for name in ("scheduled", "recorded"):
        entries, moment = run_virtual(stage(name == "recorded"))
        asyncio.run(write_log_file(folder / name, name, entries))
        found[name] = ("--from", folder / name, "--at", moment, "--data-dir", folder / "data")
    return found


def manifests(*bodies):
    kinds = ("Pod" if "containers" in body["spec"] else "Node" for body in bodies)
    return json.dumps(
        [
            {"apiVersion": "v1", "kind": kind, **body}
            for kind, body in zip(kinds, bodies, strict=True)
        ]
    )


def fates(answer):
    def short(fate):
        return fate["node"] or fate["result"]

    return {
        each["name"]: (short(each["did"]), short(each["would"])) for each in answer["differences"]
    }


@pytest.mark.parametrize("kind", ["scheduled", "recorded"])
def test_pods_of_a_removed_node_keep_their_constraints(pasts, kind):
    answer = ask("simulate", *pasts[kind], "--without-node", "n2")
    assert fates(answer) == {"bare": ("n2", "lost"), "web-2": ("n2", "waiting")}
    assert "anti-affinity" in answer["differences"][1]["would"]["reason"]
    assert [each["name"] for each in answer["nodes"]] == ["n1"]
    # The large pod did run, on a node that came later, but that is not the removal's doing.
    assert answer["unrelated"] == (kind == "scheduled")


@pytest.mark.parametrize(("kind", "did"), [("scheduled", "late"), ("recorded", "waiting")])
def test_an_added_node_would_have_taken_the_waiting_pod(pasts, kind, did):
    answer = ask("simulate", *pasts[kind], "-f", "-", stdin=manifests(node("extra")))
    assert fates(answer) == {"large": (did, "extra")}
    assert {each["name"]: each["node"] for each in answer["pods"]}["large"] == "extra"


def test_an_urgent_pod_would_have_preempted(pasts):
    urgent = pod("urgent", "4", priorityClassName="system-node-critical")
    answer = ask("simulate", *pasts["scheduled"], "-f", "-", stdin=manifests(urgent))
    assert fates(answer) == {"urgent": ("absent", "n1"), "web-1": ("n1", "evicted")}


def test_other_queues_bind_the_logged_pods(pasts, tmp_path):
    leaf = {"name": "default", "resources": {"max": {"vcore": 5}}}
    root = {"name": "root", "submitacl": "*", "queues": [leaf]}
    queues = tmp_path / "queues.yaml"
    queues.write_text(json.dumps({"partitions": [{"name": "default", "queues": [root]}]}))
    options = (*pasts["recorded"], "-f", "-", "--queues", queues)
    result = run("simulate", *options, stdin=manifests(node("extra"), pod("more", "3")))
    (row,) = (line for line in result.stdout.splitlines() if line.startswith("default"))
    assert row.split()[1:4] == ["more", "absent", "waiting:"] and "root.default" in row


def test_an_unknown_node_suggests_near_ones(pasts):
    result = run("simulate", *pasts["scheduled"], "--without-node", "n22")
    assert result.returncode == 2 and "Did you mean n2?" in result.stderr
