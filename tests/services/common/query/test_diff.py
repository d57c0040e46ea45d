"""`diff` and `history` of what explains failures."""

import asyncio

from msgspec.structs import replace

from support import failures as f
from support.asking import indexed, moment
from support.transcript import Transcript, application_declared, node_seen, pod_seen
from wakeline.events.facts.health import StatusCondition
from wakeline.events.facts.nodes import Taint
from wakeline.events.facts.watched import ObjectCondition, WatchedObject
from wakeline.events.types.health import WorkloadRemoved
from wakeline.events.types.watched import ObjectObserved
from wakeline.services.cli.render.changes import print_changes
from wakeline.services.common.query.diff import diff
from wakeline.services.common.query.finding import resolve
from wakeline.services.common.query.history import history

AVAILABLE = StatusCondition("Available", "True", "MinimumReplicasAvailable", 1000)
MOVING = StatusCondition("Progressing", "True", "ReplicaSetUpdated", 1000)
WATCHED = WatchedObject("uid-web", "default", "web", "Deployment", "deployments.v1.apps")


def asked(question, *records):
    log = Transcript()
    for events in records:
        log.say("recorder", *events)

    async def ask():
        async with indexed(log.entries) as opened:
            return await question(opened)

    return asyncio.run(ask())


def changes(before, after):
    return asked(lambda log: diff(log, moment(2)), before, after).changes


def watched(*conditions, **fields):
    plain = tuple(ObjectCondition(each.type, each.status, each.reason) for each in conditions)
    return ObjectObserved(replace(WATCHED, conditions=plain, **fields))


def test_neither_the_order_nor_the_times_of_conditions_are_a_change():
    later = replace(AVAILABLE, since_ms=9000)
    for seen in (watched, lambda *each: f.workload_seen("Deployment", "web", *each)):
        assert changes([seen(AVAILABLE, MOVING)], [seen(MOVING, later)]) == []


def test_changes_of_health_are_told_in_words_and_each_object_once(capsys):
    before = [
        *(application_declared(), node_seen("n"), pod_seen("p", node="n"), watched(AVAILABLE)),
        f.workload_seen("Deployment", "web", AVAILABLE, ready=2),
        f.budget_status("guard", {}, 3, 2),
    ]
    down = StatusCondition("Available", "False", "MinimumReplicasUnavailable")
    after = [
        *(
            node_seen("n", taints=(Taint("lost", "NoExecute"),)),
            f.node_lost("n"),
            f.crash_loop("p"),
        ),
        *(watched(down, finalizers=("keep",)), f.workload_seen("Deployment", "web", down)),
        f.budget_status("guard", {}, 2, 2),
    ]
    print_changes(changes(before, after))
    deployment, node, pod, budget = capsys.readouterr().out.splitlines()
    assert "conditions.Available True (MinimumReplicasAvailable) -> False (Minimum" in deployment
    assert "ready 2 -> 0" in deployment and "finalizers" in deployment
    assert node.endswith(
        "none -> lost:NoExecute; conditions.Ready none -> Unknown (NodeStatusUnknown)"
    )
    assert "containers.main none -> container main waits in CrashLoopBackOff" in pod
    assert "allowed 1 -> 0" in budget


def test_a_cron_jobs_history_has_its_jobs_and_its_warnings():
    async def question(log):
        return await history(log, await resolve(log, "cj/nightly"))

    cron = f.thing("cronjob", "nightly")
    run = f.job_failed("etl", owner=f.owner("CronJob", "nightly"))
    events = [
        f.workload_seen("CronJob", "nightly"),
        run,
        f.warned(cron, "MissSchedule"),
        WorkloadRemoved(cron),
    ]
    told = asked(question, events)
    assert [each.event for each in told.events] == events
    assert [life.uid for life in told.lives] == [cron.uid]
