"""Usage is a function of the facts: their order, snapshots and assumptions leave no trace."""

import random
from contextlib import closing

from msgspec.structs import replace

from support.placing import Placing
from support.queues import queue, queue_file
from support.transcript import Transcript, names, node_seen, pod_seen
from wakeline.events.facts.applications import Application
from wakeline.events.facts.membership import Membership
from wakeline.events.types.cluster import (
    ApplicationDeclared,
    ApplicationRemoved,
    PodObserved,
    PodRemoved,
    PodStatusChanged,
)
from wakeline.events.types.queues import QueueFileAccepted, QueueFileRefused
from wakeline.projections.queue_ledger import Ledger
from wakeline.projections.state import State
from wakeline.services.common.formats.queue_file.reading import read_queue_file
from wakeline.services.common.query.queue_report import queue_report

A = queue("a", max={"vcore": 2}, guaranteed={"vcore": 1}, maxapplications=2)
B = queue("b", properties={"application.sort.policy": "fair"})
FILE = QueueFileAccepted(read_queue_file(queue_file(A, B, queue("default"))))
PATHS = ("root", "root.a", "root.b", "root.default", "root.gone")


def pod_in(name, path, managed=True, **fields):
    pod = pod_seen(name, **fields).pod
    spec = replace(pod.spec, managed=managed, membership=Membership(path))
    return PodObserved(replace(pod, spec=spec))


def declared(id, path):
    return ApplicationDeclared(Application(id, "default", id, "WorkerSet", path))


def sums(ledger):
    tallies = [ledger.tally((path, "", "")) for path in PATHS]
    return tallies, ledger.by_application, ledger.capacity


def cpu_by_queue(state):
    return {row["name"]: row["used"].get("cpu") for row in queue_report(state)["queues"]}


def test_any_order_of_the_facts_gives_the_same_usage_and_digest():
    facts = [
        ("controller", FILE),
        ("controller", declared("app", "root.b")),
        ("shim", node_seen("n1")),
        ("shim", pod_in("by-its-application", "", node="n1")),
        ("shim", pod_in("held", "root.a", cpu=3000, application="unknown", node="nowhere")),
        ("shim", pod_in("lost", "root.gone", node="n1")),
        ("shim", pod_in("foreign", "root.a", managed=False, node="n1")),
    ]
    digests = set()
    for seed in range(30):
        log = Transcript()
        for writer, event in random.Random(seed).sample(facts, len(facts)):
            log.say(writer, event)
        assert cpu_by_queue(log.state) == dict(zip(PATHS, ("5", "3", "1", None, "1"), strict=True))
        digests |= {log.state.digest(), State.restore(log.state.save()).digest()}
    assert len(digests) == 1


def test_a_ledger_that_follows_the_fold_equals_a_new_one():
    chance, log = random.Random(7), Transcript()
    log.say("controller", FILE)
    with closing(Ledger(log.state.queues)) as following:
        for _ in range(400):
            name, app = f"p{chance.randrange(8)}", chance.choice(["x", "y", "z"])
            path, node = chance.choice(["", *PATHS]), chance.choice(["", "n1", "n1"])
            choices = [
                *[pod_in(name, path, cpu=chance.choice([500, 900]), application=app, node=node)]
                * 3,
                PodStatusChanged(*names(name), "Succeeded"),
                PodRemoved(*names(name)),
                declared(app, path),
                ApplicationRemoved(app, "default", app),
                node_seen("n1", chance.choice([1000, 2000]), excluded=chance.random() < 0.3),
            ]
            log.say("shim", chance.choice(choices))
            if chance.random() < 0.5:
                following.catch_up()
                with closing(Ledger(log.state.queues)) as fresh:
                    assert sums(following) == sums(fresh)


def test_fair_shares_count_only_the_node_pool():
    log = Transcript()
    log.say("shim", node_seen("ours", 4000), node_seen("theirs", 64_000, excluded=True))
    with closing(Ledger(log.state.queues)) as ledger:
        assert ledger.capacity["cpu"] == 4000


def test_a_refresh_forgets_what_was_assumed_and_hidden():
    log = Transcript()
    log.say("controller", FILE)
    log.say("shim", pod_in("running", "a", node="n1"))
    new, running = pod_in("new", "a").pod, log.state.cluster.pods["uid-running"]
    with closing(Placing(log.state)) as core:
        core.transaction.charge(new)
        assert core.quota.admit([new]).wait.code == "QuotaFull"
        core.transaction.remove([running.fact.uid])
        assert core.quota.admit([new]) is None
        core.refresh()
        assert core.quota.admit([new]) is None
        assert core.quota.admit([new, new]).wait.code == "QuotaFull"


def test_a_snapshot_keeps_the_refusal_beside_the_last_good_file():
    log = Transcript()
    log.say("controller", FILE, QueueFileRefused(read_queue_file("partitions: 3")))
    report = queue_report(State.restore(log.state.save()))
    assert report == queue_report(log.state)
    assert report["version"] == FILE.file.version
    assert report["refusal"]["cause"] == "partitions must be a list"


def test_a_waiting_pod_is_not_woken_while_its_answer_stands():
    log = Transcript()
    log.say("controller", FILE)
    log.say("shim", pod_in("running", "a", node="n1"))
    waiting = pod_in("waiting", "a", cpu=1500).pod
    with closing(Placing(log.state)) as core:
        assert core.try_pod(waiting).wait.code == "QuotaFull"
        log.say("shim", pod_in("more", "a", node="n1", cpu=400))
        core.refresh()
        assert not core.is_woken(waiting)
        log.say("shim", PodRemoved("uid-running", "default", "running"))
        core.refresh()
        assert core.is_woken(waiting)
