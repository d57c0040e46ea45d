"""Incidents, from logs written by hand. Each is also indexed record by record, and must agree."""

import asyncio
import json

import pytest
from msgspec.structs import replace

import wakeline
from support import failures as say
from support.asking import explained, log_file, memory_log
from support.services import ask, run
from wakeline.events.base import Thing
from wakeline.events.facts.applications import Application
from wakeline.events.facts.health import ContainerExit, ContainerHealth, Diagnosis, StatusCondition
from wakeline.events.facts.nodes import Node
from wakeline.events.facts.pods import Pod, PodSpec
from wakeline.events.facts.waits import Wait
from wakeline.events.facts.watched import Notice
from wakeline.events.log.interface import Entry
from wakeline.events.record import encode_event, encode_record
from wakeline.events.types import cluster, health, lifecycle
from wakeline.events.types.evictions import PodDisrupted
from wakeline.events.types.placements import PodDeferred
from wakeline.events.types.watched import NoticeObserved
from wakeline.projections.fold import Fold
from wakeline.services.common.query.incidents.listing import incidents, wrong_now
from wakeline.services.common.query.indexed import open_indexed
from wakeline.services.common.runtime.moments import Moment, format_time

START_MS = 1_767_225_600_000
SLOW = Application("slow", "default", "slow", "label")
NO_ROOM = Wait("NoNodeFits", "2 Insufficient cpu", {"cpu": 2}, unschedulable=True)


class Night:
    """A log with two nodes. Pods belong to the Deployment that their name starts with."""

    def __init__(self, instance=""):
        self.entries, self.now_ms, self.era, self.terms = [], START_MS, "", {}
        if instance:
            self.claim("shim", instance=instance)
        self.log(node("cpu-1"), node("cpu-2"), cluster.ApplicationDeclared(SLOW))

    def log(self, *events, writer="shim", after_s=1):
        self.now_ms += round(after_s * 1000)
        if writer not in self.terms:
            self.claim(writer)
        term, count = self.terms[writer]
        self.terms[writer] = term, count + 1
        self._append(writer, term, count + 1, events)

    def claim(self, writer, reason="nobody held it", instance=""):
        before, term = self.terms.get(writer, ("",))[0], f"term-{len(self.entries)}"
        self.terms[writer] = term, 0
        claim = lifecycle.TermClaimed(instance or writer, writer, reason)
        self._append(writer, term, 0, [claim], replaces=before, era=self.era)

    def new_era(self):
        """The shim says again all that it knew, and takes its time."""
        state = self.state()
        self.era, self.terms = f"era-{len(self.entries)}", {}
        self._append("era", self.era, 0, [lifecycle.EraStarted("a day has passed")])
        for kind, events in (
            ("pods", [cluster.PodObserved(each.fact) for each in state.cluster.pods.values()]),
            ("nodes", map(cluster.NodeObserved, state.cluster.nodes_by_uid.values())),
        ):
            self.log(lifecycle.SyncStarted(kind), *events, lifecycle.SyncCompleted(kind))
        self.log(*map(health.PodHealthChanged, state.health.pods.values()))
        self.log(*map(health.WorkloadObserved, state.health.workloads.values()))
        self.log(health.CoverageChanged())

    def pod(self, name, on="cpu-1", kind="ReplicaSet", namespace="default", **fields):
        app = name.rpartition("-")[0]
        owner = kind and say.owner(kind, f"{app}-abc" if kind == "ReplicaSet" else app)
        fields = {"phase": "Running" if on else "Pending", "ready": bool(on), **fields}
        spec = PodSpec("wakeline", fields.pop("managed", True), priority=fields.pop("priority", 0))
        labels = {"app": app, "pod-template-hash": "abc"}
        fact = Pod(f"uid-{name}", namespace, name, app, spec, labels, owner, self.now_ms, on)
        return cluster.PodObserved(replace(fact, **fields))

    def publish(self, type, subject):
        event = {"specversion": "1.0", "type": type, "source": "ci", "subject": subject}
        event |= {"id": str(len(self.entries)), "time": format_time(self.now_ms)}
        self.entries.append(Entry(len(self.entries) + 1, "app-ci", json.dumps(event).encode()))

    def state(self):
        fold = Fold("log")
        for entry in self.entries:
            fold.apply(entry)
        return fold.state

    def incidents(self, **asked):
        async def main():
            async with open_indexed(memory_log(self.entries)) as whole:
                found = await incidents(whole, **asked)
            log = memory_log([])
            async with open_indexed(log) as growing:
                for entry in self.entries:
                    log.entries.append(entry)
                    # As a new process would, it goes on from what the index has stored.
                    growing._indexing.drop_fold()
                    await growing.refresh()
                assert await incidents(growing, **asked) == found
            return found.incidents

        return asyncio.run(main())

    def told(self, **asked):
        return [(each.kind, each.summary) for each in self.incidents(**asked)]

    def _append(self, writer, term, count, events, **head):
        data = encode_record(writer, term, count, self.now_ms, map(encode_event, events), **head)
        self.entries.append(Entry(len(self.entries) + 1, writer, data))


@pytest.fixture
def night():
    return Night()


def node(name, **fields):
    return cluster.NodeObserved(Node(f"uid-{name}", name, {"cpu": 4000, "pods": 500}, **fields))


def names(name):
    return f"uid-{name}", "default", name


def evicted(name, reason, on="cpu-1", **fields):
    leaving = cluster.PodStatusChanged(*names(name), "Running", terminating=True, reason=reason)
    return leaving, PodDisrupted(*names(name), on, reason, **fields), gone(name)


def gone(name):
    return cluster.PodRemoved(*names(name))


def runs(name, on):
    return cluster.PodBound(*names(name), on), cluster.PodStatusChanged(
        *names(name), "Running", True
    )


def test_a_dead_node_with_its_evictions_and_their_successors(night):
    night.log(night.pod("ledger-1"), night.pod("ledger-2"), night.pod("logs-1", kind="DaemonSet"))
    night.log(node("cpu-1", ready=False), say.node_lost("cpu-1"), after_s=50)
    died_ms = night.now_ms
    night.now_ms += 30_000
    for old, new in (("ledger-1", "ledger-3"), ("ledger-2", "ledger-4")):
        night.log(*evicted(old, "DeletionByTaintManager"), night.pod(new, ""), after_s=0)
    night.log(*runs("ledger-4", "cpu-2"), *runs("ledger-3", "cpu-2"), after_s=41)
    night.log(node("cpu-1"), say.node_health("cpu-1"), after_s=100)
    [found] = night.incidents()
    assert found.summary == (
        "cpu-1 went NotReady (NodeStatusUnknown); 2 pods of deployment default/ledger were "
        "evicted, and ran again on cpu-2 after being down for 1m11s"
    )
    assert (found.kind, found.cause) == ("node_failure", say.thing("node", "cpu-1"))
    assert (found.since_ms, found.until_ms, found.pods) == (died_ms, night.now_ms, 2)
    assert {each.name for each in found.affected} == {"cpu-1", "ledger", "ledger-1", "ledger-2"}
    [then] = night.incidents(until=Moment(time_ms=died_ms + 5000))
    assert then.until is None and then.summary.endswith(
        "2 pods of deployment default/ledger are on it"
    )
    [then] = night.incidents(until=Moment(time_ms=died_ms + 40_000))
    assert then.summary.endswith("were evicted, and have not run again")
    assert night.incidents(since=Moment(time_ms=night.now_ms - 1)) == [found]
    assert not night.incidents(since=Moment(time_ms=night.now_ms + 1))
    assert not night.incidents(namespace="other")


def test_a_node_with_a_condition_that_then_vanishes_under_its_pods(night):
    night.log(night.pod("web-1"))
    fan, disk = StatusCondition("FanBroken", "True"), StatusCondition("DiskPressure", "True")
    night.log(say.node_health("cpu-1", fan))
    assert night.told() == [("node_pressure", "cpu-1 has FanBroken")]
    night.log(say.node_health("cpu-1", disk, fan), after_s=60)
    night.log(cluster.NodeRemoved("uid-cpu-1", "cpu-1"), after_s=240)
    deleted_ms = night.now_ms
    night.log(*evicted("web-1", "DeletionByPodGC"), night.pod("web-2", ""), after_s=44)
    night.log(*runs("web-2", "cpu-2"))
    facts = (
        "cpu-1 had FanBroken from 00:00:03Z, had DiskPressure from 00:01:03Z and was deleted at "
        "00:05:03Z; 1 pod of deployment default/web was "
    )
    sequel = "evicted, and ran again on cpu-2 after being down for 45s"
    assert night.told() == [("node_failure", facts + sequel)]
    [then] = night.incidents(until=Moment(time_ms=deleted_ms + 10_000))
    assert (then.kind, then.summary, then.until) == ("node_failure", facts + "on it", None)


def test_a_pod_may_be_logged_before_its_node(night):
    night.log(night.pod("web-1", "new"), say.pod_health("web-1"))
    night.log(node("new"))
    assert not night.incidents()


def test_two_containers_have_two_causes_and_a_bad_command_has_one(night):
    night.log(night.pod("two-1"), night.pod("typo-1"))
    missing = Diagnosis("NotFound", Thing("secret", "default", "db"))
    second = ContainerHealth("b", waiting="CreateContainerConfigError", diagnosis=missing)
    night.log(say.pod_health("two-1", second))
    night.log(say.pod_health("two-1", *say.crash_loop("two-1").health.containers, second))
    for waiting in ("RunContainerError", "CrashLoopBackOff") * 2:
        night.log(say.crash_loop("typo-1", "StartError", 128, waiting=waiting))
    assert sorted((each.cause.name, each.kind, each.until) for each in night.incidents()) == [
        ("two", "cannot_start", None),
        ("two", "crash_loop", None),
        ("typo", "cannot_start", None),
    ]


def test_probes_are_named(night):
    night.log(night.pod("live-1"), night.pod("deaf-1", ready=False))
    unready = StatusCondition("Ready", "False", "ContainersNotReady", night.now_ms)
    night.log(say.crash_loop("live-1", "Completed", 0), say.pod_health("deaf-1", unready=unready))
    for name, code in (("live-1", "LivenessProbe"), ("deaf-1", "ReadinessProbe")):
        pod = say.thing("pod", name)
        night.log(say.warned(pod, "Unhealthy", Diagnosis(code), night.now_ms, container="main"))
    [(kind, summary)] = night.told()
    assert kind == "crash_loop" and "(the liveness probe failed; 3 restarts" in summary
    night.log(node("cpu-2"), after_s=120)
    assert dict(night.told())["not_ready"] == (
        "1 pod of deployment default/deaf is not ready: "
        "the readiness probe failed in container main"
    )
    assert [(each.kind, each.summary) for each in wrong_now(night.state())] == night.told()


def test_a_job_is_one_incident_or_none_and_a_bare_pod_is_one(night):
    night.log(night.pod("flaky-1", kind="Job"), night.pod("late-1", kind="Job", phase="Pending"))
    main = ContainerHealth("main", waiting="CreateContainerConfigError")
    night.log(say.crash_loop("flaky-1"), say.pod_health("late-1", main))
    assert sorted(dict(night.told())) == ["cannot_start", "crash_loop"]
    night.log(cluster.PodStatusChanged(*names("flaky-1"), "Succeeded"), after_s=20)
    night.log(gone("late-1"), say.job_failed("late", "DeadlineExceeded"))
    night.log(night.pod("bare-1", kind=None, phase="Failed", reason="Error, exit code 8"))
    assert dict(night.told()) == {
        "job_failed": "job default/late failed (DeadlineExceeded); 1 pod failed: container main "
        "waits in CreateContainerConfigError",
        "pod_failed": "pod default/bare-1 failed: it ended with Error, exit code 8",
    }


def test_a_job_past_its_deadline_says_that_its_pod_never_had_a_node(night):
    night.log(night.pod("late-1", "", "Job", application="slow"))
    night.log(PodDeferred(*names("late-1"), NO_ROOM), writer="scheduler")
    night.log(cluster.PodStatusChanged(*names("late-1"), "Pending", terminating=True), after_s=30)
    night.log(gone("late-1"), say.job_failed("late", "DeadlineExceeded"))
    [(_, summary)] = night.told()
    assert summary.endswith("1 pod failed: it never had a node: 2 Insufficient cpu")


def test_a_dead_node_names_first_what_it_took_down_and_gone_pods_do_not_crash(night):
    night.log(night.pod("bad-1"), say.crash_loop("bad-1"))
    night.log(gone("bad-1"), night.pod("bad-2"), say.crash_loop("bad-2"), night.pod("web-1"))
    night.log(node("cpu-1", ready=False))
    told = dict(night.told())
    assert "2 pods of deployment default/web and deployment default/bad" in told["node_failure"]
    assert told["crash_loop"].startswith("1 pod of deployment default/bad keeps crashing")


def test_a_cronjob_is_failing_until_a_job_succeeds(night):
    night.log(say.workload_seen("CronJob", "cron"))
    for name in ("cron-1", "cron-2"):
        failed = say.job_failed(name, since_ms=night.now_ms, owner=say.owner("CronJob", "cron"))
        night.log(failed, say.workload_seen("CronJob", "cron"), after_s=3600)
    assert [(each.cause.name, each.until) for each in night.incidents()] == [("cron-2", None)]
    assert night.told()[0][1].startswith("2 jobs of cronjob default/cron, of which the last")
    night.log(say.workload_seen("CronJob", "cron", finished_ms=night.now_ms), after_s=60)
    assert [each.until_ms for each in night.incidents()] == [night.now_ms]


def test_a_wait_has_the_last_whole_reason_and_a_cordon_does_not_regroup_it(night):
    def said(name, reason, nodes=4):
        message = (
            f"0/{nodes} nodes are available: {reason}. no new claims to deallocate, preemption: no."
        )
        uid, pod = f"{name}-{night.now_ms}", say.thing("pod", name)
        notice = Notice(uid, "default", uid, pod, "FailedScheduling", message, "", night.now_ms)
        return NoticeObserved(notice)

    night.log(*(night.pod(n, "", managed=False, application="slow") for n in ("big-1", "gpu-1")))
    stale = say.warned(say.thing("pod", "gpu-1"), "FailedScheduling", message="0/4 nodes")
    night.log(said("big-1", "4 Insufficient cpu"), stale, writer="recorder")
    night.log(said("gpu-1", "3 Insufficient a.io/gpu", 3), after_s=290, writer="recorder")
    night.log(said("big-1", "4 node(s) were unschedulable"), after_s=18, writer="recorder")
    assert sorted(summary.split(": ", 1)[1] for _, summary in night.told()) == [
        "0/3 nodes are available: 3 Insufficient a.io/gpu",
        "0/4 nodes are available: 4 node(s) were unschedulable; until 00:05:11Z the reason was: "
        "0/4 nodes are available: 4 Insufficient cpu",
    ]
    night.log(said("gpu-1", "4 node(s) were unschedulable"), writer="recorder")
    assert [each.pods for each in night.incidents()] == [1, 1]


def test_the_hint_leads_to_before_the_deletion(night, tmp_path):
    night.log(
        say.workload_seen("Deployment", "web", desired=1), night.pod("web-1", phase="Pending")
    )
    night.log(say.pull_failure("web-1"))
    shown = f"{len(night.entries)}.0"
    night.log(health.WorkloadRemoved(say.thing("deployment", "web")), after_s=60)
    night.log(gone("web-1"))
    where = ("--log", log_file(tmp_path / "log.db", night.entries), "--data-dir", tmp_path)
    assert f"why deployment/web -n default --at {shown}\n" in run("incidents", *where).stdout


def test_a_log_without_failure_events_says_so(night, tmp_path):
    where = ("--log", log_file(tmp_path / "log.db", night.entries), "--data-dir", tmp_path)
    assert "This log holds no failure events, so" in run("incidents", *where).stderr
    status = run("status", *where).stdout
    assert "go unseen" in status and "No node or workload is in trouble" not in status
    night.log(health.CoverageChanged(), after_s=3600)
    log_file(where[1], night.entries)
    [notice] = ask("incidents", *where)["notices"]
    assert f"no failure events before {format_time(night.now_ms)}" in notice
    assert not ask("incidents", "--since", len(night.entries), *where)["notices"]


def test_everyday_work_is_no_incident(night):
    night.log(night.pod("web-1"), night.pod("web-2"), night.pod("logs-1", kind="DaemonSet"))
    # A node joins, and a scale-down kills a pod that ignores SIGTERM.
    night.log(node("new", ready=False))
    night.log(say.node_health("new", StatusCondition("Ready", "False", "KubeletNotReady")))
    night.log(node("new"), say.node_health("new"), after_s=30)
    night.log(
        cluster.PodStatusChanged(*names("web-2"), "Failed", False, True, "Error, exit code 137")
    )
    night.log(say.pod_health("web-2", ContainerHealth("main", ended=ContainerExit("Error", 137))))
    # A rollout's new pod waits for the quota of one that is leaving.
    night.log(night.pod("web-2", application="uid-web-abc", terminating=True))
    night.log(say.workload_seen("ReplicaSet", "web-abc", say.over_quota()))
    assert not night.incidents()
    night.log(gone("web-2"), say.workload_seen("ReplicaSet", "web-abc"), after_s=30)
    # A drain waits for a budget while a successor starts. Then the node is switched off.
    night.log(node("cpu-1", unschedulable=True), night.pod("web-3", ""))
    budget = replace(say.budget_status("web", {"app": "web"}, 1, 1).budget, expected=2)
    night.log(health.BudgetStatusChanged(budget))
    assert not night.incidents()
    night.log(*runs("web-3", "cpu-2"), say.budget_status("web", {"app": "web"}, 2, 1), after_s=60)
    night.log(*evicted("web-1", "EvictionByEvictionAPI"))
    night.log(node("cpu-1", unschedulable=True, ready=False), say.node_lost("cpu-1"))
    night.log(cluster.NodeRemoved("uid-cpu-1", "cpu-1"), *evicted("logs-1", "DeletionByPodGC"))
    # A Job's pod fails once, and the shim is upgraded.
    night.log(night.pod("etl-1", "cpu-2", "Job", phase="Failed", reason="Error, exit code 1"))
    night.log(lifecycle.TermReleased())
    night.claim("shim", "shim stopped")
    night.log(node("cpu-2"), after_s=3600)
    assert not night.incidents()


def test_200_pods_are_one_incident_through_eras_and_pauses(night):
    pods = [f"web-{n}" for n in range(200)]
    night.log(*map(night.pod, pods), night.pod("etl-1", kind="Job"))
    night.log(*map(say.crash_loop, pods), say.job_failed("etl"))
    before = night.incidents()
    assert [each.kind for each in before] == ["crash_loop", "job_failed"]
    assert (before[0].pods, before[0].cause.kind, before[0].cause.name) == (
        200,
        "deployment",
        "web",
    )
    night.now_ms += 86_400_000
    night.new_era()
    assert night.incidents() == before
    night.log(*map(say.pod_health, pods))
    night.log(say.crash_loop("web-0"), after_s=300)
    assert [each.since for each in night.incidents()] == [each.since for each in before]
    night.log(say.pod_health("web-0"))
    night.log(say.crash_loop("web-0"), after_s=7200)
    assert [each.pods for each in night.incidents() if each.kind == "crash_loop"] == [1, 200]


def test_a_vast_incident_is_told_from_a_part_and_counted_whole(night, monkeypatch):
    monkeypatch.setattr("wakeline.services.common.query.incidents.listing._MOST_READ", 0)
    pods = [f"web-{n}" for n in range(250)]
    night.log(*map(night.pod, pods), *map(say.crash_loop, pods))
    [found] = night.incidents()
    assert found.pods == 250 and found.summary.endswith("it affected 50 more pods")


def test_what_a_new_era_lacks_has_ended(night):
    night.log(night.pod("web-1"), say.crash_loop("web-1"))
    night.state = Night().state
    night.new_era()
    [found] = night.incidents()
    assert found.until_ms == night.now_ms and "kept crashing" in found.summary


def test_one_memory_kill_is_told_once(night):
    night.log(night.pod("web-1"))
    killed = ContainerExit("OOMKilled", 137, finished_ms=night.now_ms)
    main = ContainerHealth("main", ready=True, restarts=1, previous=killed, memory_limit=64 << 20)
    night.log(say.pod_health("web-1", main))
    night.log(say.pod_health("web-1", replace(main, ready=False)), after_s=7200)
    night.new_era()
    [found] = night.incidents()
    assert (found.kind, found.until_ms) == ("out_of_memory", killed.finished_ms)
    assert "limit 64Mi" in found.summary


def test_a_failed_job_takes_in_its_pods(night):
    for n in (1, 2):
        night.log(
            night.pod(f"etl-{n}", kind="Job", phase="Failed", reason="OOMKilled, exit code 137")
        )
    night.log(say.job_failed("etl"))
    [found] = night.incidents()
    assert (found.kind, found.cause, found.pods) == ("job_failed", say.thing("job", "etl"), 2)
    assert "BackoffLimitExceeded" in found.summary and "OOMKilled" in found.summary


def test_an_image_explains_its_rollout_and_has_the_deploy_beside_it(night):
    night.publish("ci.deployed", "deployment/default/web")
    night.publish("ci.deployed", "deployment/default/other")
    night.log(night.pod("web-1", phase="Pending"), night.pod("api-1", phase="Pending"))
    night.log(say.pull_failure("web-1"), say.pull_failure("api-1"))
    late = StatusCondition("Progressing", "False", "ProgressDeadlineExceeded")
    night.log(say.workload_seen("Deployment", "web", late), after_s=600)
    [found] = night.incidents()
    assert (found.kind, found.pods) == ("image_pull", 2)
    assert "shop/web:typo" in found.summary and "ProgressDeadlineExceeded" in found.summary
    assert [(each.writer, each.thing.name) for each in found.published] == [("app-ci", "web")]


def test_a_missing_secret(night):
    night.log(night.pod("web-1", phase="Pending"))
    missing = Diagnosis("NotFound", Thing("secret", "default", "db"))
    main = ContainerHealth("main", waiting="CreateContainerConfigError", diagnosis=missing)
    night.log(say.pod_health("web-1", main))
    [(kind, summary)] = night.told()
    assert kind == "cannot_start" and "secret default/db does not exist" in summary


def test_pressure_a_volume_and_a_refusal_that_is_no_quota(night):
    night.log(night.pod("web-1"), night.pod("db-1", "cpu-2", phase="Pending"))
    night.log(say.node_health("cpu-1", StatusCondition("MemoryPressure", "True")))
    night.log(*evicted("web-1", "TerminationByKubelet"))
    night.log(say.warned(say.thing("pod", "db-1"), "FailedAttachVolume", Diagnosis("VolumeInUse")))
    assert [kind for kind, _ in night.told()] == ["node_pressure"]
    refused = replace(say.over_quota(), diagnosis=Diagnosis("PodSecurity"))
    night.log(say.workload_seen("Deployment", "api", refused), after_s=120)
    told = dict(night.told())
    assert told["node_pressure"].startswith("cpu-1 has MemoryPressure; 1 pod of deployment")
    assert "attached to another node" in told["cannot_start"]
    assert "Pod Security" in told["rollout_stuck"]


@pytest.mark.parametrize("sign", ["order", "event first", "event last", "nomination"])
def test_a_preemption_names_its_preemptor(night, sign):
    night.log(night.pod("low-1"), night.pod("low-2"))
    night.log(night.pod("urgent-1", "", "Job", priority=9, managed=sign == "order"))
    urgent = say.thing("pod", "urgent-1")
    for name in ("low-1", "low-2"):
        if sign == "event first":
            night.log(say.preempted(name, "urgent-1"))
        if sign == "order":
            night.log(*evicted(name, "Priority", message="it is lower", on_behalf_of=urgent))
        else:
            night.log(*evicted(name, "PreemptionByScheduler"))
        if sign == "event last":
            night.log(say.preempted(name, "urgent-1"))
    if sign == "nomination":
        night.log(night.pod("urgent-1", "", "Job", priority=9, nominated="cpu-1"))
    [found] = night.incidents()
    assert (found.kind, found.cause, found.pods) == ("preemption", urgent, 2)
    assert "were preempted on cpu-1 for pod default/urgent-1" in found.summary


def preempted_job(night):
    """Its next pod waits. Returns the time of the eviction."""
    night.log(night.pod("train-1", kind="Job"))
    night.log(*evicted("train-1", "Priority", on_behalf_of=say.thing("pod", "urgent")))
    night.log(night.pod("train-2", "", "Job"), after_s=0)
    return night.now_ms


@pytest.mark.parametrize("waited_s", [5, 59, 200])
def test_a_preemption_lasts_until_the_job_that_waits_to_run_again_is_deleted(night, waited_s):
    evicted_ms = preempted_job(night)
    night.log(gone("train-2"), after_s=waited_s)
    [found] = night.incidents()
    assert (found.since_ms, found.until_ms) == (evicted_ms, night.now_ms)


def test_a_new_job_of_the_same_name_is_not_the_preempted_one_running_again(night):
    preempted_job(night)
    night.log(gone("train-2"), after_s=70)
    deleted_ms, owner = night.now_ms, replace(say.owner("Job", "train"), uid="another")
    night.log(night.pod("train-3", "", "Job", owner=owner))
    night.log(*runs("train-3", "cpu-2"), after_s=30)
    [found] = night.incidents()
    assert found.until_ms == deleted_ms
    assert "again" not in found.summary


def test_a_quota_is_the_cause_for_all_that_it_stops(night):
    night.log(
        say.workload_seen("Deployment", "web", say.over_quota()),
        say.workload_seen(
            "ReplicaSet", "w", say.over_quota(), owner=say.owner("Deployment", "web")
        ),
        say.workload_seen("StatefulSet", "db", desired=2, current=1),
        say.warned(say.thing("statefulset", "db"), "FailedCreate", say.QUOTA, night.now_ms),
    )
    [found] = night.incidents()
    assert (found.kind, found.cause, found.until) == ("quota", say.QUOTA.object, None)
    assert [each.name for each in found.affected] == ["web", "db"]
    assert "requests.cpu" in found.summary


@pytest.mark.parametrize(
    ("kind", "counts", "made_since", "is_refused"),
    [
        ("Job", {"desired": 4, "current": 2}, False, True),
        ("Job", {"desired": 4, "current": 2}, True, False),
        ("Job", {"desired": 4, "current": 2, "succeeded": 2}, False, False),
        ("Job", {}, False, True),
        ("Job", {"desired": 4, "suspended": True}, False, False),
        ("StatefulSet", {"desired": 4, "current": 2}, False, True),
        ("StatefulSet", {"desired": 4, "current": 2}, True, False),
    ],
)
def test_why_and_incidents_agree_on_a_refusal_that_only_a_warning_tells_of(
    night, kind, counts, made_since, is_refused
):
    night.log(
        say.workload_seen(kind, "db", **counts),
        say.warned(say.thing(kind.lower(), "db"), "FailedCreate", say.QUOTA, night.now_ms - 1000),
    )
    if made_since:
        night.log(night.pod("db-1", kind=kind))
    assert any(each.kind == "quota" and not each.until for each in night.incidents()) == is_refused
    assert ("resourcequota" in explained(night.entries, f"{kind.lower()}/db").summary) == is_refused


def test_a_budget_that_blocks_a_drain(night):
    night.log(night.pod("db-1"), night.pod("db-2", "cpu-2"), say.budget_status("db", {"app": "db"}))
    assert not night.incidents()
    night.log(node("cpu-1", unschedulable=True))
    [found] = night.incidents()
    assert (found.kind, found.cause.name, found.ask.name) == ("drain_blocked", "db", "cpu-1")
    night.log(node("cpu-1"), after_s=60)
    assert night.incidents()[0].until_ms == night.now_ms


def test_a_drain_is_blocked_once_the_successor_is_stuck(night):
    night.log(night.pod("db-1"), night.pod("db-2", ""), node("cpu-1", unschedulable=True))
    budget = replace(say.budget_status("db", {"app": "db"}, 1, 1).budget, expected=2)
    night.log(health.BudgetStatusChanged(budget))
    assert not night.incidents()
    night.log(PodDeferred(*names("db-2"), NO_ROOM), writer="scheduler")
    assert [kind for kind, _ in night.told()] == ["drain_blocked"]


def test_a_wait_is_long_by_the_measure_of_its_namespace(night):
    def wait(name, seconds):
        night.log(night.pod(name, ""))
        night.log(PodDeferred(*names(name), NO_ROOM), writer="scheduler")
        night.log(*runs(name, "cpu-1"), after_s=seconds)

    wait("quick-1", 200)
    wait("slow-1", 400)
    assert night.told() == [
        ("long_wait", "1 pod of deployment default/slow waited 6m42s: 2 Insufficient cpu")
    ]
    batch = [f"usual-{n}" for n in range(30)]
    night.log(*(night.pod(name, "") for name in batch))
    night.log(*(event for name in batch for event in runs(name, "cpu-1")), after_s=250)
    wait("slow-2", 400)
    assert [each.pods for each in night.incidents()] == [1]


def test_wakelines_own_outages(night):
    night.log(lifecycle.SourceLost("no answer"))
    night.log(lifecycle.SourceReached(), after_s=30)
    night.log(lifecycle.TermReleased(), after_s=3600)
    night.now_ms += 120_000
    night.claim("shim", "shim stopped")
    night.log(node("cpu-1"), after_s=3600)
    night.now_ms += 9000
    night.claim("shim", "a restart")
    assert [summary for _, summary in night.told()] == [
        "Wakeline's shim fell silent, and was back after at most 9s",
        "Wakeline's shim was stopped, for 2m",
        "Wakeline's shim was cut off from Kubernetes (no answer), for 30s",
    ]
    night.now_ms += 60_000
    night.claim("scheduler")
    night.log(night.pod("web-1"), say.crash_loop("web-1"))
    found = asyncio.run(_while_heard(night, {night.terms["shim"][0]}))
    assert (found.summary, found.until) == ("Wakeline's scheduler sends no heartbeats", None)


@pytest.mark.parametrize(
    ("instance", "doubt"),
    [("up", ""), ("", " if they stopped together (the controller logged nothing for 2m5s)")],
)
def test_a_restart_after_quiet_minutes_is_dated_from_the_last_sign_of_life(instance, doubt):
    night = Night(instance)
    night.claim("controller", instance=instance)
    night.log(node("cpu-1"), after_s=120)
    night.now_ms += 5000
    for writer in ("controller", "shim"):
        night.claim(writer, "a restart", instance)
        night.log(
            lifecycle.SyncStarted("all"), lifecycle.SyncCompleted("all"), writer=writer, after_s=0
        )
    [found] = night.incidents()
    assert (found.until_ms - found.since_ms, found.may_be_shorter) == (5000, True)
    assert found.summary.endswith(f"fell silent, and were back after at most 5s{doubt}")


async def _while_heard(night, terms):
    async with open_indexed(memory_log(night.entries)) as indexed:
        return (await incidents(indexed, heard_terms=terms)).incidents[0]


def test_the_commands_and_the_api(night, tmp_path):
    night.log(night.pod("web-1"), night.pod("fine-1"), night.pod("etl-1", kind="Job"))
    night.log(say.job_failed("etl"), say.crash_loop("web-1", reason="\x1b[2J"))
    where = ("--log", log_file(tmp_path / "log.db", night.entries), "--data-dir", tmp_path)
    first = ask("incidents", "--limit", 1, *where)
    assert (first["incidents"][0]["cause"]["name"], first["more"]) == ("web", 1)
    printed = run("incidents", *where)
    # The log does not have the Deployment itself.
    assert "wakeline why pod/web-1 -n default" in printed.stdout
    assert "\x1b" not in printed.stdout and "No service is heard" in printed.stderr
    assert run("incidents", "--since", "now", "--until", "1h ago", *where).returncode == 2

    async def through_api():
        async with wakeline.connect(where[1]) as reader:
            return await reader.incidents(namespace="default")

    assert asyncio.run(through_api()) == night.incidents()


def test_status_leads_with_what_is_wrong_and_with_capacity(night, tmp_path):
    spec = PodSpec("wakeline", True, {"cpu": 1000})
    night.log(night.pod("web-1", spec=spec), night.pod("db-1", "cpu-2", spec=spec))
    night.log(night.pod("slow-1", "", spec=spec), say.crash_loop("web-1"))
    night.log(PodDeferred(*names("slow-1"), NO_ROOM), writer="scheduler")
    night.log(node("cpu-2", ready=False), after_s=400)
    where = ("--log", log_file(tmp_path / "log.db", night.entries), "--data-dir", tmp_path)
    status = ask("status", *where)
    assert [(each["kind"], each["summary"]) for each in status["wrong"]] == night.told()
    assert len(status["wrong"]) == 3
    assert status["capacity"] == {
        "allocatable": {"cpu": 4000, "pods": 500},
        "used": {"cpu": 1000},
        "waiting": {"cpu": 1000},
        "not_ready": 1,
        "cordoned": 0,
    }
    text = run("status", *where).stdout
    assert text.index("cpu-2 went NotReady") < text.index("25%") < text.index("Position")


def test_events_by_warning_and_by_label(night, tmp_path):
    night.log(night.pod("web-1"), night.pod("db-1"))
    night.log(say.crash_loop("web-1"), say.crash_loop("db-1"), say.pod_health("db-1"))
    later = len(night.entries) + 1
    night.log(gone("web-1"), gone("db-1"), say.preempted("web-1", "other"))
    where = ("--log", log_file(tmp_path / "log.db", night.entries), "--data-dir", tmp_path)

    def listed(*flags):
        lines = run("events", *flags, "-o", "json", *where).stdout.splitlines()
        return [(each["type"], each["things"][0]["name"]) for each in map(json.loads, lines)]

    crashed, warned = ("info.pod_health_changed", "web-1"), ("info.warning_observed", "web-1")
    assert listed("--warnings") == [crashed, ("info.pod_health_changed", "db-1"), warned]
    assert listed("--warnings", "-l", "app!=db") == [crashed, warned]
    assert listed("-l", "app=web", "--since", later) == [("pod.removed", "web-1"), warned]
    assert run("events", "-l", "app in (", *where).returncode == 2


def test_no_answer_hides_that_the_recorder_is_blind(night, tmp_path):
    night.log(health.CoverageChanged({"jobs": "forbidden"}), writer="recorder")
    where = ("--log", log_file(tmp_path / "log.db", night.entries), "--data-dir", tmp_path)
    silent, unread = ask("status", *where)["warnings"]
    assert "sends no heartbeats" in silent and "cannot read jobs" in unread
    assert unread in run("incidents", *where).stderr
