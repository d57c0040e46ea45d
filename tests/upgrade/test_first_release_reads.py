"""The first release's real code reads what this release writes, and fails closed on it."""

import json
from pathlib import Path

import pytest

from support.asking import log_file
from support.filling import filled
from support.objects import container, node, pod
from support.oversized import PLACEABLE, populate
from support.transcript import Transcript
from wakeline.events.base import TERM_HOLDERS, UnknownEvent
from wakeline.events.catalog import EVENT_TYPES
from wakeline.events.types.lifecycle import TermReleased
from wakeline.services.common.kube.interface import NODES, PODS
from wakeline.services.simulation.fuzz.seeds import all_workloads, run_seed
from wakeline.services.simulation.loop import run_virtual
from wakeline.services.simulation.world import World

SUBSCRIBER = Path(__file__).with_name("subscriber.py")


def every_event():
    """Each type with every field set, from each writer that may say it."""
    log = Transcript()
    for event_type in EVENT_TYPES.values():
        for role in sorted(event_type.writers) if event_type is not UnknownEvent else ():
            writer, event = "agent-x" if role == "agent" else role, filled(event_type, "x")
            if role not in TERM_HOLDERS:
                log.record(writer, f"order-{len(log.entries)}", 0, event)
                continue
            log.say(writer, event)
            if event_type is TermReleased:
                log.claim(writer)
    return log.entries


@pytest.fixture(scope="module")
def readings(first_release, this_release, tmp_path_factory):
    folder = tmp_path_factory.mktemp("logs")
    logs = {"every-event": every_event()}
    logs |= {name: run_seed(5, workloads=[name]).entries for name in sorted(all_workloads())}
    paths = [log_file(folder / f"{name}.db", entries) for name, entries in logs.items()]
    return [json.loads(each.python(SUBSCRIBER, *paths)) for each in (first_release, this_release)]


def is_part_of(old, new):
    """Whether the two are equal, but for fields that only the newer has."""
    if isinstance(old, dict) and isinstance(new, dict):
        return all(key in new and is_part_of(value, new[key]) for key, value in old.items())
    if isinstance(old, list) and isinstance(new, list):
        return len(old) == len(new) and all(map(is_part_of, old, new))
    return old == new


def test_its_subscriber_gets_every_event_that_it_knows_and_passes_over_the_rest(readings):
    old, new = readings
    told = set()
    for old_log, new_log in zip(old["logs"], new["logs"], strict=True):
        for order in ("log", "causal"):
            known = [each for each in new_log[order] if each["event"]["type"] in old["writers"]]
            got = [each for each in old_log[order] if each["event"]["type"] != "info.unknown"]
            assert [each["position"] for each in got] == [each["position"] for each in known]
            assert [pair for pair in zip(got, known, strict=True) if not is_part_of(*pair)] == []
        told |= {each["event"]["type"] for each in new_log["log"]}
    assert told == EVENT_TYPES.keys() - {"info.unknown"}


def test_it_folds_to_the_same_nodes_pods_and_placements(readings):
    old, new = readings
    for old_log, new_log in zip(old["logs"], new["logs"], strict=True):
        for part in ("position", "nodes", "pods", "applications", "held"):
            assert is_part_of(old_log["state"][part], new_log["state"][part]), part
    assert any(each["placed_on"] for log in old["logs"] for each in log["state"]["pods"])


def test_it_passes_over_published_events_and_their_window(first_release, this_release):
    path = this_release.root / "tests/saved/format-1/published.db"
    old, new = (
        json.loads(each.python(SUBSCRIBER, path))["logs"][0]
        for each in (first_release, this_release)
    )
    known = {each["position"] for each in old["log"]}
    added = [each["event"]["type"] for each in new["log"] if each["position"] not in known]
    assert added == ["deploy.finished", "gpu.failed", "info.published_restated", "deploy.finished"]
    assert is_part_of(old["log"], [each for each in new["log"] if each["position"] in known])
    assert old["state"]["digest"] == new["state"]["digest"]


def test_no_event_has_gained_a_writer_and_every_new_one_is_informational(readings):
    old, new = (each["writers"] for each in readings)
    assert {name: new[name] for name in old} == old
    assert [name for name in new.keys() - old.keys() if not name.startswith("info.")] == []


def test_no_field_has_changed_and_every_new_one_has_a_default(first_release, this_release):
    def types(release):
        schema = json.loads((release.root / "docs/record.schema.json").read_text())
        return {name: each for name, each in schema["$defs"].items() if name != "Record"}

    old, new = types(first_release), types(this_release)
    assert len(old) > 100
    for name, before in old.items():
        assert new[name]["required"] == before["required"], name
        kept = {field: new[name]["properties"].get(field) for field in before["properties"]}
        assert kept == before["properties"], name


def test_its_scheduler_fails_closed_on_newer_constraints_and_cut_down_facts(
    first_release, tmp_path
):
    async def observe():
        world = World(1, stand_ins=False)
        populate(world)
        declaring = node("declaring")
        declaring["status"]["declaredFeatures"] = ["RestartAllContainersOnContainerExits"]
        world.api.add(NODES, declaring)
        restarts = container(restartPolicyRules=[{"action": "RestartAllContainers"}])
        world.api.add(PODS, pod("restarts", containers=[restarts]))
        world.api.add(PODS, pod("member", schedulingGroup={"podGroupName": "g"}))
        world.start("observers", ["controller", "shim"])
        await world.settle()
        return world.log.entries

    # With no changes, `simulate` lets the release's own scheduler go on from the log.
    path = log_file(tmp_path / "log.db", run_virtual(observe()))
    asked = ("simulate", "--from", path, "--data-dir", tmp_path / "data", "-o", "json")
    report = json.loads(first_release.python("-m", "wakeline", *asked))
    pods = {each["name"]: each for each in report["pods"]}
    assert pods["restarts"]["wait"]["code"] == "UnsupportedConstraint"
    assert pods["member"]["wait"]["message"] == "its PodGroup g does not exist"
    assert pods["guarded"]["node"] == "budget"
    # It does not know the label that marks lost labels.
    expected = {name: may for name, may in PLACEABLE.items() if name != "avoids-lost-label"}
    assert {name: bool(pods[name]["node"]) for name in expected} == expected
