"""A log, written by hand, with one of each failure that traces tell of, and some healthy work."""

import functools

from msgspec.structs import replace

from support import failures
from support.failures import owner, thing, workload_seen
from support.publishing import cloud_event
from support.transcript import Transcript, application_declared, names, node_seen, pod_seen
from wakeline.events.base import Thing
from wakeline.events.facts.evictions import FOR_PRIORITY, Victim
from wakeline.events.facts.health import ContainerExit, ContainerHealth, Diagnosis, StatusCondition
from wakeline.events.facts.nodes import Taint
from wakeline.events.facts.watched import WatchedObject
from wakeline.events.types.cluster import NodeRemoved, PodRemoved, PodStatusChanged
from wakeline.events.types.evictions import EvictionOrdered, PodDisrupted
from wakeline.events.types.health import WorkloadRemoved
from wakeline.events.types.lifecycle import EraStarted
from wakeline.events.types.watched import WatchedObjectObserved

URGENT = "0b9f6d1c-7a0e-4c55-9d3b-2f1e8c4a6b70"
SETTLED = {"desired": 1, "current": 1, "updated": 1, "available": 1}


def running(name, kind, parent, node="n1"):
    fields = {"node": node, "phase": "Running", "owner": owner(kind, parent)}
    declared = application_declared(f"uid-{parent}", kind)
    declared = replace(declared, application=replace(declared.application, name=parent))
    return declared, pod_seen(name, 100, f"uid-{parent}", **fields)


def status(name, phase="Running", **fields):
    return PodStatusChanged(*names(name), phase, **fields)


def disrupted(name, reason, node="n1"):
    leaving = status(name, terminating=True, reason=reason)
    return leaving, PodDisrupted(*names(name), node, reason)


def replica_set(name, deployment, *conditions):
    above = owner("Deployment", deployment)
    return workload_seen("ReplicaSet", name, *conditions, owner=above, desired=1)


def healthy_rollout(log):
    say = functools.partial(log.say, "shim")
    say(workload_seen("Deployment", "web", revision="1", **SETTLED), replica_set("web-a", "web"))
    say(*running("web-0", "ReplicaSet", "web-a"))
    say(workload_seen("Deployment", "web", revision="2", generation=2, **SETTLED))
    say(replica_set("web-b", "web"), *running("web-1", "ReplicaSet", "web-b"))
    say(failures.warned(thing("pod", "web-1"), "Unhealthy"))
    say(failures.pod_health("web-1", unready=StatusCondition("Ready", "False")))
    say(failures.pod_health("web-1"), status("web-0", terminating=True))
    say(failures.pod_health("web-0", ContainerHealth("main", ended=ContainerExit("Error", 143))))
    say(status("web-0", "Failed", terminating=True, reason="Error, exit code 143"))
    say(PodRemoved(*names("web-0")), WorkloadRemoved(thing("replicaset", "web-a")))
    say(workload_seen("Deployment", "web", revision="2", **SETTLED))
    log.raw("app-ci", cloud_event(subject="deployment/default/web"))


def _nodes_fail(log):
    say = functools.partial(log.say, "shim")
    say(*running("db-0", "StatefulSet", "db", "n2"), *running("db-1", "StatefulSet", "db", "n3"))
    say(*running("db-2", "StatefulSet", "db", "n3"))
    say(node_seen("n1", ready=False, ready_ms=5000), failures.node_lost("n1"))
    unreachable = (Taint("node.kubernetes.io/unreachable", "NoExecute"),)
    say(node_seen("n1", ready=False, ready_ms=5000, taints=unreachable))
    say(*disrupted("web-1", "DeletionByTaintManager"))
    say(PodRemoved(*names("web-1")))
    say(node_seen("n1", ready_ms=9000), failures.node_health("n1"))
    say(failures.node_health("n3", StatusCondition("MemoryPressure", "True")))
    say(failures.warned(replace(thing("node", "n3"), uid=""), "EvictionThresholdMet"))
    say(status("db-1", "Failed", reason="Evicted"), PodDisrupted(*names("db-1"), "n3", "Evicted"))
    say(node_seen("n3", unschedulable=True))
    say(*disrupted("db-2", "EvictionByEvictionAPI", "n3"))
    say(NodeRemoved("uid-n2", "n2"))
    say(status("db-0", "Failed", reason="DeletionByPodGC"))


def _pods_are_preempted(log):
    say = functools.partial(log.say, "shim")
    say(*(each for n in range(4) for each in running(f"low-{n}", "RayCluster", "ray")))
    ray = WatchedObject("uid-ray", "default", "ray", "RayCluster", "rayclusters.v1.ray.io")
    say(WatchedObjectObserved(ray))
    urgent = pod_seen("urgent")
    say(
        application_declared(),
        pod_seen("high"),
        replace(urgent, pod=replace(urgent.pod, uid=URGENT)),
    )
    high, victim = thing("pod", "high"), Victim(*names("low-0"), "n1")
    log.say("scheduler", EvictionOrdered(high, FOR_PRIORITY, "no room", (victim,), log.position))
    told = PodDisrupted(*names("low-0"), "n1", FOR_PRIORITY, "", high, causes=(log.position,))
    say(status("low-0", terminating=True, reason="EvictionByEvictionAPI"), told)
    say(*disrupted("low-1", "PreemptionByScheduler"), PodRemoved(*names("low-1")))
    say(failures.preempted("low-1", "high"))
    by_uid_alone = Diagnosis("Preemptor", Thing("pod", "", "", URGENT))
    say(failures.warned(thing("pod", "low-2"), "Preempted", by_uid_alone))
    by_name_alone = Diagnosis("Preemptor", Thing("pod", "default", "urgent"))
    say(failures.warned(thing("pod", "low-3"), "Preempted", by_name_alone))


def _workloads_fail(log):
    say = functools.partial(log.say, "shim")
    say(workload_seen("CronJob", "nightly"))
    nightly = {"owner": owner("CronJob", "nightly")}
    say(workload_seen("Job", "etl", **nightly))
    for name, reason in (("etl-0", "OOMKilled, exit code 137"), ("etl-1", "Error, exit code 1")):
        say(*running(name, "Job", "etl"))
        say(status(name, "Failed", reason=reason))
    say(PodRemoved(*names("etl-0")))
    say(
        workload_seen(
            "Job",
            "etl",
            StatusCondition("FailureTarget", "True", "BackoffLimitExceeded"),
            **nightly,
        )
    )
    say(failures.job_failed("etl", **nightly))
    # Its pod is in another application, and is logged before it.
    say(pod_seen("slow-0", node="n1", phase="Running", owner=owner("Job", "slow")))
    say(workload_seen("Job", "slow", created_ms=1))
    say(failures.job_failed("slow", "DeadlineExceeded", created_ms=1))
    say(workload_seen("Deployment", "api", desired=1), replica_set("api-a", "api"))
    say(replica_set("api-a", "api", failures.over_quota()))
    say(workload_seen("Deployment", "api", failures.over_quota(), desired=1))
    say(workload_seen("Deployment", "shop", desired=1), replica_set("shop-a", "shop"))
    say(*(each for n in range(4) for each in running(f"shop-{n}", "ReplicaSet", "shop-a")))
    say(failures.crash_loop("shop-0"), failures.pull_failure("shop-1"))
    say(failures.crash_loop("shop-2", "OOMKilled", 137, restarts=1, waiting=""))
    say(failures.crash_loop("shop-3", restarts=1, waiting="", at_ms=1))
    stuck = StatusCondition("Progressing", "False", "ProgressDeadlineExceeded")
    say(workload_seen("Deployment", "shop", stuck, desired=1, revision="1"))
    # The rollback is seen before the old condition is cleared.
    say(workload_seen("Deployment", "shop", stuck, desired=1, revision="2"))
    say(workload_seen("Deployment", "shop", revision="2", **SETTLED))


def _an_era_starts(log):
    log.record("era", "e", 0, EraStarted("size"))
    again = (
        node_seen("n1"),
        *running("shop-0", "ReplicaSet", "shop-a"),
        failures.job_failed("etl"),
    )
    log.say(
        "shim", *(replace(each, restated=True) for each in (*again, failures.crash_loop("shop-0")))
    )


@functools.cache
def troubled_night():
    log = Transcript()
    log.say("shim", *map(node_seen, ("n1", "n2", "n3")))
    for part in (
        healthy_rollout,
        _nodes_fail,
        _pods_are_preempted,
        _workloads_fail,
        _an_era_starts,
    ):
        part(log)
    return log.entries
