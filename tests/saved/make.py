"""Saves logs in today's format, with what they must mean for ever. Never remake a released one.

PYTHONPATH=tests python tests/saved/make.py
"""

import asyncio
import json
import re
from collections import Counter
from pathlib import Path

from support.publishing import cloud_event
from support.transcript import Transcript, application_declared, names, node_seen, pod_seen
from wakeline.events.base import Thing
from wakeline.events.facts.devices import DeviceTaintRule
from wakeline.events.facts.evictions import KeptWait
from wakeline.events.facts.gangs import Finished
from wakeline.events.facts.pods import PodTimes
from wakeline.events.facts.usage import Unseen, UsageTotal
from wakeline.events.facts.watched import Notice, WatchedObject
from wakeline.events.log.sqlite import write_log_file
from wakeline.events.record import FORMAT_VERSION
from wakeline.events.types import watched
from wakeline.events.types.cluster import PodBound, PodStatusChanged
from wakeline.events.types.devices import DeviceTaintRuleObserved
from wakeline.events.types.evictions import PodDisrupted, WaitsRestated
from wakeline.events.types.gangs import GangRunRestated
from wakeline.events.types.jobs import JobBumped, JobHeld, JobReleased, RunHistoryRestated
from wakeline.events.types.lifecycle import BrakeSet, EraStarted
from wakeline.events.types.placements import BackfillsRestated, BindInDoubt, BindSettled, PodPlaced
from wakeline.events.types.usage import UsageKept
from wakeline.projections.fold import Fold
from wakeline.projections.statements import restated
from wakeline.services.simulation.fuzz.seeds import run_seed

FOLDER = Path(__file__).parent / f"format-{FORMAT_VERSION}"


def meaning(entries):
    fold = Fold("any")
    steps = [step for entry in entries for step in fold.steps(entry)]
    cluster = fold.state.cluster
    return {
        "events": Counter(step.event.wire_name() for step in steps if not step.ignored),
        "ignored": sum(bool(step.ignored) for step in steps),
        "pods": {uid: pod.node for uid, pod in cluster.pods.items()},
        "used": {name: cluster.used_on(name) for name in cluster.nodes},
    }


def recording():
    log, fleet = Transcript(), WatchedObject("u", "default", "f", "Fleet", "fleets.v1.example.test")
    notice = Notice("e", "default", "p.1", Thing("pod", "default", "p"), "Evicted", "No memory.")
    log.say(
        "recorder", node_seen("n"), watched.NoticeObserved(notice), watched.ObjectObserved(fleet)
    )
    log.say(
        "recorder", watched.NoticeExpired("e"), watched.ObjectRemoved(fleet.resource, fleet.thing())
    )
    log.record("operator", "order", 0, BrakeSet("all", "a test"))
    return log.entries


def handover():
    """What a new era is told of the last one, and the fields that gangs and backfill added."""
    log, gang = Transcript(), Thing("gang", "default", "g", "label:default/g")
    log.say("controller", application_declared())
    log.say("shim", node_seen("n"), pod_seen("p", node="n", started_ms=1), pod_seen("q"))
    log.say("shim", BindInDoubt(*names("q"), "n"), BindSettled(*names("q")))
    log.say(
        "scheduler", BackfillsRestated(("uid-p",)), GangRunRestated(gang, (Finished("", "", 1),))
    )
    log.say("scheduler", PodPlaced(*names("q"), "n", log.position, decided_ms=1, backfilled=True))
    return log.entries


def published():
    """CloudEvents that count and that do not, and a repeat whose first copy is in another era."""
    log = Transcript()
    log.say("shim", node_seen("n"))
    log.raw("app-ci", cloud_event(subject="node/n", time="2027-01-15T08:00:02Z", data={"v": 2}))
    log.raw("app-gpu", cloud_event(type="gpu.failed", source="/dcgm", causes="3.0"))
    for message in (cloud_event(), cloud_event(type="node.removed"), b"garbage"):
        log.raw("app-ci", message)
    log.record("era", "next", 0, EraStarted("a test"), *log.state.publishers.restated())
    log.raw("app-ci", cloud_event())
    log.raw("app-ci", cloud_event("2"))
    log.say("shim", node_seen("n"), pod_seen("p", node="n"))
    return log.entries


def news():
    """Timestamps, a late bind, a disruption, chosen fields, and what the next era restates."""
    log, times = Transcript(), PodTimes(1000, 2000, 3000, 4000, 5000)
    values = {"spec.replicas": 2, "spec.paused": False, "spec.ratio": 0.5, "status.phase": "Up"}
    fleet = WatchedObject("u", "default", "f", "Fleet", "fleets.v1.example.test", values=values)
    kept = [node_seen("n", ready_ms=1000), pod_seen("p", node="n", times=times)]
    log.say("shim", *kept, PodBound(*names("p"), "n", 1000, True), pod_seen("q", node="n"))
    log.say(
        "shim",
        PodStatusChanged(*names("q"), "Failed", reason="Evicted", times=times),
        PodDisrupted(*names("q"), "n", "Priority", "p needs the room", kept[1].pod.thing()),
        watched.WatchedObjectObserved(fleet),
        watched.WatchedObjectRemoved(fleet.resource, fleet.thing()),
    )
    log.record("era", "next", 0, EraStarted("a test"))
    log.say("shim", *map(restated, kept))
    return log.entries


def orders():
    """A hold, a bump and a release, and the era that carries what stands."""
    log, pod = Transcript(), pod_seen("p")
    job, gang = pod.pod.thing(), Thing("gang", "default", "g", "label:default/g")
    held = JobHeld(job, (job.uid,), 1000, "a test")
    log.say("shim", pod)
    log.record("operator", "one", 0, held, JobBumped(gang, ("owner",), 2000))
    log.record("operator", "two", 0, JobReleased(gang, "done"), restated(BrakeSet("all")))
    log.record("era", "next", 0, EraStarted("a test"), restated(held))
    log.say("shim", restated(pod))
    return log.entries


def run_history():
    log = Transcript()
    log.say("scheduler", RunHistoryRestated({"0123456789abcdef": (60, 7200)}))
    return log.entries


def kept():
    """A day's totals, with an amount past 64 bits."""
    log, day_ms = Transcript(), 86_400_000
    used = {"cpu": 1000 * day_ms, "memory": 2**40 * day_ms}
    totals = (
        UsageTotal("queue", "root.a", "", used, 2000, ((2000, 1),), 2000, 2000, 1, used),
        UsageTotal("label", "vision", "team", used),
    )
    unseen = (Unseen(0, 5000, "the shim was stopped"),)
    log.say("scheduler", UsageKept(0, day_ms, 2, totals, unseen, ("job-name",)))
    return log.entries


def devices():
    """Classes, slices and claims, and the devices that pods were granted."""
    return run_seed(1, workloads=["Devices"], faults=[]).entries


def taint_rules():
    """A rule that keeps a device from being given out."""
    log = Transcript()
    rule = DeviceTaintRule("rule-uid", "broken", driver="gpu.example.com", device="gpu0")
    log.say("shim", DeviceTaintRuleObserved(rule))
    return log.entries


def waits():
    """The wait that a pod has from its evicted predecessors, and one that awaits a replacement."""
    log = Transcript()
    log.say("shim", pod_seen("p"))
    kept = (KeptWait("uid-p", "app", 5000), KeptWait("uid-gone", "app", 7000, 1000))
    log.say("scheduler", WaitsRestated(kept))
    return log.entries


def widest(seeds):
    """A few seeds that between them have every type that any has."""
    logs = {seed: run_seed(seed).entries for seed in seeds}
    types = {
        seed: {name for each in entries for name in re.findall(rb'"type":"(\w+\.\w+)"', each.data)}
        for seed, entries in logs.items()
    }
    left = set().union(*types.values())
    while left:
        seed = max(types, key=lambda seed: (len(types[seed] & left), -len(logs[seed])))
        left -= types[seed]
        yield f"seed-{seed}", logs[seed]


if __name__ == "__main__":
    seeds = () if FOLDER.exists() else widest(range(1, 101))
    FOLDER.mkdir(exist_ok=True)
    makers = (recording, handover, published, news, orders, run_history, kept, devices, taint_rules)
    written = [(make.__name__, make()) for make in (*makers, waits)]
    for name, entries in [*written, *seeds]:
        if (FOLDER / f"{name}.db").exists():
            continue
        asyncio.run(write_log_file(FOLDER / f"{name}.db", name, entries, cluster="default"))
        (FOLDER / f"{name}.json").write_text(json.dumps(meaning(entries), indent=1) + "\n")
