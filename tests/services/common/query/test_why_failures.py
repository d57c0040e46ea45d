"""`why` leads with what is wrong, and follows the cause from one object to the next."""

import pytest
from msgspec.structs import replace

from support import failures as f
from support.asking import explained, indexed, texts
from support.transcript import (
    START_MS,
    Transcript,
    application_declared,
    names,
    node_seen,
    pod_seen,
)
from wakeline.events.facts.health import ContainerExit, ContainerHealth, Diagnosis, StatusCondition
from wakeline.events.facts.nodes import Taint
from wakeline.events.facts.watched import WatchedObject
from wakeline.events.types.cluster import (
    NodeRemoved,
    PodBound,
    PodObserved,
    PodRemoved,
    PodStatusChanged,
)
from wakeline.events.types.evictions import PodDisrupted
from wakeline.events.types.health import BudgetStatusDropped, WorkloadRemoved
from wakeline.events.types.jobs import JobHeld, JobReleased
from wakeline.events.types.watched import ObjectObserved
from wakeline.services.common.query.history import history

WEB, SET, JOB = f.owner("Deployment", "web"), f.owner("ReplicaSet", "web-1"), f.owner("Job", "etl")
POD = f.thing("pod", "web-1-a")
CRASH = (
    "pod default/web-1-a is crash-looping on n: "
    "container main exited with an error (Error, exit code 1; CrashLoopBackOff; 3 restarts)."
)


def pod(name, priority=0, **fields):
    fields = {"node": "n", "phase": "Running", "ready": True, **fields}
    fact = pod_seen(name, 100, **fields).pod
    spec = replace(fact.spec, scheduler="default-scheduler", managed=False, priority=priority)
    return PodObserved(replace(fact, spec=spec))


def status(name, phase="Running", **fields):
    return PodStatusChanged(*names(name), phase, **fields)


def replicas(desired=2, ready=2, *conditions):
    counts = {"desired": desired, "current": desired, "updated": desired, "ready": ready}
    return (
        f.workload_seen("Deployment", "web", *conditions, revision="1", **counts),
        f.workload_seen("ReplicaSet", "web-1", *conditions, owner=WEB, revision="1", **counts),
    )


def shop(*records):
    """A Deployment of two pods on one node, and then these records, a second apart."""
    log = Transcript()
    pods = [pod(f"web-1-{each}", owner=SET, labels={"app": "web"}) for each in "ab"]
    log.say("recorder", application_declared(), node_seen("n"), node_seen("m"), *replicas(), *pods)
    for events in records:
        log.say("recorder", *events)
    return log


def summary(log, name, at=None):
    return explained(log.entries, name, at).summary


def evicted(name, reason):
    return status(name, terminating=True, reason=reason), PodDisrupted(*names(name), "n", reason)


def probe_failed(code):
    return f.warned(POD, "Unhealthy", Diagnosis(code), START_MS, container="main")


UNREADY = StatusCondition("Ready", "False", "ContainersNotReady", START_MS)
NO_SECRET = Diagnosis("NotFound", f.thing("secret", "db"))
BACKING_OFF = ContainerHealth("main", "shop/web:typo", waiting="ImagePullBackOff")


@pytest.mark.parametrize(
    ("events", "told"),
    [
        ([f.crash_loop(POD.name)], CRASH.removeprefix("pod default/web-1-a ")),
        (
            [f.crash_loop(POD.name, "OOMKilled", 137, memory_limit=64 << 20)],
            "container main ran out of memory at its limit of 64Mi (OOMKilled, exit code 137;",
        ),
        (
            [f.crash_loop(POD.name, "OOMKilled", 137, at_ms=START_MS, waiting="")],
            "runs on n again, after container main ran out of memory",
        ),
        (
            [f.crash_loop(POD.name, "Error", 137), probe_failed("LivenessProbe")],
            "container main was killed because the liveness probe failed",
        ),
        (
            [f.pull_failure(POD.name)],
            "cannot pull the image shop/web:typo (ErrImagePull), as the registry has no such image",
        ),
        (
            [
                f.warned(POD, "Failed", Diagnosis("ImageDenied"), container="main"),
                f.pod_health(POD.name, BACKING_OFF),
            ],
            "(ImagePullBackOff), as the registry denied access",
        ),
        (
            [status(POD.name, "Pending"), f.warned(POD, "FailedMount", NO_SECRET, volume="key")],
            "cannot start on n: FailedMount (volume key): secret default/db does not exist",
        ),
        (
            [f.pod_health(POD.name, unready=UNREADY), probe_failed("ReadinessProbe")],
            "not been ready since 2027-01-15T08:00:00Z: the readiness probe failed in container",
        ),
    ],
)
def test_a_pods_trouble_comes_first_for_it_and_for_its_owners(events, told):
    log = shop([status(POD.name), *replicas(2, 1)], events)
    answer = explained(log.entries, "pod/web-1-a")
    assert told in answer.summary and answer.verdict == "bound"
    for name in ("deploy/web", "rs/web-1"):
        owner = explained(log.entries, name)
        assert owner.summary.endswith(f"has 1 of 2 pods ready: p{answer.summary[1:]}")
        assert (owner.verdict, owner.remedies) == ("failing", answer.remedies)
    assert (
        summary(log, "deployments.apps/web", 2) == "Deployment default/web has 2 of 2 pods ready."
    )


def test_a_pod_that_recovered_long_ago_runs():
    log = shop([f.crash_loop(POD.name, at_ms=START_MS - 3_600_000, waiting="", ready=True)])
    answer = explained(log.entries, "pod/web-1-a")
    assert answer.summary.startswith("Pod default/web-1-a runs on n, where")
    assert (
        "container main exited with an error (Error, exit code 1; 3 restarts)"
        in answer.findings[0].text
    )
    assert explained(log.entries, "deploy/web").verdict == "ready"


def test_a_bind_is_not_lost_between_a_long_wait_and_a_long_crash_loop():
    waits = [f.warned(f.thing("pod", "p"), "FailedScheduling", count=n) for n in range(20)]
    crashes = [f.crash_loop("p", restarts=n) for n in range(100)]
    bound = [pod("p", node=""), *waits, PodBound(*names("p"), "n")]
    log = shop(bound, crashes, [f.pod_health("p")])
    assert "Wakeline did not put it there" in summary(log, "pod/p")


@pytest.mark.parametrize("code", [143, 137])
@pytest.mark.parametrize("seen_terminating", [True, False])
def test_a_deleted_pods_exit_code_is_no_crash(code, seen_terminating):
    ended = status(POD.name, "Failed", terminating=True, reason=f"Error, exit code {code}")
    first = [status(POD.name, terminating=True)] if seen_terminating else []
    log = shop([*first, ended], [PodRemoved(*names(POD.name))])
    for at in (3, None):
        answer = explained(log.entries, "pod/web-1-a", at)
        assert answer.summary.endswith("the log does not say who deleted it.")
        assert any(f"exit code {code} is no crash" in each for each in texts(answer.findings))
    assert "Earlier" not in summary(log, "deploy/web")


def test_a_pod_that_exits_143_by_itself_has_failed():
    ended = status(POD.name, "Failed", reason="Error, exit code 143")
    log = shop([ended], [replace(ended, terminating=True), PodRemoved(*names(POD.name))])
    assert "it failed (Error, exit code 143), and was deleted later" in summary(log, "pod/web-1-a")


NEXT_SET = f.workload_seen("ReplicaSet", "web-2", owner=WEB, revision="2", desired=1)
REMOVED = [
    WorkloadRemoved(f.thing("deployment", "web")),
    WorkloadRemoved(f.thing("replicaset", "web-1")),
]


@pytest.mark.parametrize(
    ("events", "cause"),
    [
        (replicas(1, 1), "was scaled down from 2 to 1"),
        ([NEXT_SET, replicas(1, 1)[1]], "was rolling out revision 2"),
        (REMOVED[:1], "was deleted 1s earlier"),
    ],
)
def test_a_deleted_pod_is_traced_to_its_deployment(events, cause):
    log = shop(events, [PodRemoved(*names(POD.name))])
    assert f"most likely because deployment default/web {cause}" in summary(log, "pod/web-1-a")


DEAD = (
    "went NotReady at 2027-01-15T08:00:02Z, "
    "when its kubelet had stopped reporting (NodeStatusUnknown)"
)


def test_a_dead_node_is_the_cause_for_its_pods_and_their_deployment_even_after_it_is_back():
    gone = [PodRemoved(*names(f"web-1-{each}")) for each in "ab"]
    anew = [pod(f"web-1-{each}", owner=SET, node="m", created_ms=START_MS + 3000) for each in "cd"]
    log = shop(
        [node_seen("n", ready=False), f.node_lost("n")],
        [
            *evicted("web-1-a", "DeletionByTaintManager"),
            *evicted("web-1-b", "DeletionByTaintManager"),
        ],
        anew,
        [node_seen("n"), f.node_health("n"), *gone],
    )
    assert summary(log, "pod/web-1-a", 3) == f"Pod default/web-1-a is on node n, which {DEAD}."
    toll = "2 pods of deployment default/web were evicted"
    assert summary(log, "no/n", 5).startswith(f"Node n {DEAD}; {toll}.")
    assert summary(log, "no/n").endswith(f"{DEAD}, and was ready again after 3s; {toll}.")
    for at in (5, None):
        answer = explained(log.entries, "pod/web-1-a", at)
        assert answer.summary.endswith(f"it was evicted because node n {DEAD}.")
        assert "Its owner then made pod default/web-1-c, which is Running on m." in texts(
            answer.findings
        )
        assert summary(log, "deploy/web", at).endswith(f"because node n {DEAD}.")


def test_a_node_that_died_and_was_deleted():
    log = shop(
        [node_seen("n", ready=False), f.node_lost("n")],
        [NodeRemoved("uid-n", "n")],
        evicted(POD.name, "DeletionByPodGC"),
    )
    assert f"after it {DEAD}; 1 pod of deployment default/web was evicted" in summary(log, "node/n")
    assert DEAD in summary(log, "pod/web-1-a")


def test_a_failure_that_was_over_is_not_blamed_for_a_taint():
    tainted = node_seen("n", taints=(Taint("repair", "NoExecute"),))
    log = shop(
        [node_seen("n", ready=False)], [tainted], evicted(POD.name, "DeletionByTaintManager")
    )
    assert "for the taint repair:NoExecute on node n" in summary(log, "pod/web-1-a")
    assert "evicted" not in summary(log, "node/n")


def test_a_node_under_pressure_and_the_pod_that_it_evicted():
    pressure = StatusCondition("MemoryPressure", "True", "KubeletHasInsufficientMemory")
    ended = [status(POD.name, "Failed", reason="Evicted"), evicted(POD.name, "Evicted")[1]]
    log = shop(
        [f.node_health("n", pressure)], [*ended, f.warned(POD, "Evicted", Diagnosis("NodeLow"))]
    )
    assert summary(log, "node/n").startswith(f"Node n has {pressure}; 1 pod of deployment")
    assert "kubelet of node n evicted it, because the node was low" in summary(log, "pod/web-1-a")


def test_a_drain_leads_to_its_budget_and_on_to_the_pod_that_used_it_up():
    sick = [
        pod("web-1-c", owner=SET, node="m", ready=False, labels={"app": "web"}),
        f.crash_loop("web-1-c"),
    ]
    log = shop(
        [f.budget_status("guard", {"app": "web"}, 2, 1), node_seen("n", unschedulable=True)],
        [
            *evicted("web-1-b", "EvictionByEvictionAPI"),
            *sick,
            f.budget_status("guard", {"app": "web"}, 1, 1),
        ],
        [BudgetStatusDropped(f.thing("poddisruptionbudget", "guard"))],
    )
    assert "blocked" not in summary(log, "node/n", 3)
    assert explained(log.entries, "pdb/guard", 3).verdict == "open"
    node, budget = (explained(log.entries, name, 4) for name in ("node/n", "pdb/guard"))
    assert "its drain is blocked by poddisruptionbudget default/guard" in node.summary
    assert budget.summary.endswith("1 needed; InsufficientPods), so it blocks the drain of node n.")
    for answer in (node, budget):
        assert any("web-1-c is crash-looping" in each for each in texts(answer.findings))
    assert "evicted in a drain of node n" in summary(log, "pod/web-1-b")
    assert explained(log.entries, "pdb/guard").verdict == "gone"


@pytest.mark.parametrize("said", ["by name", "by UID", "not at all"])
def test_a_preemptor_and_its_victim_name_each_other_under_another_scheduler(said):
    event = f.preempted(POD.name, "urgent")
    if said == "by UID":
        unnamed = Diagnosis("Preemptor", replace(f.thing("pod", "urgent"), name="", namespace=""))
        event = replace(event, warning=replace(event.warning, diagnosis=unnamed))
    waiting = {"node": "", "phase": "Pending", "ready": False}
    log = shop(
        [pod("urgent", 100, **waiting), pod("bystander", 100, **waiting)],
        [*evicted(POD.name, "PreemptionByScheduler"), *([] if said == "not at all" else [event])],
        [pod("urgent", 100, nominated="n", **waiting)],
        [
            PodRemoved(*names(POD.name)),
            *(PodBound(*names(p), "n") for p in ("bystander", "urgent")),
        ],
    )
    for at in (5, None):
        victim = explained(log.entries, "pod/web-1-a", at)
        assert victim.summary.endswith(" for pod default/urgent.")
        assert (victim.summary_source == "derived") == (said == "not at all")
        assert summary(log, "pod/urgent", at).startswith(
            "Pod default/urgent preempted pod default/web-1-a, and"
        )
        assert "preempted" not in summary(log, "pod/bystander", at)
        assert summary(log, "deploy/web", at).endswith(" for pod default/urgent.")


def test_a_rollout_tells_of_a_hold_on_its_old_replica_set():
    old = f.thing("replicaset", "web-1")
    new = f.workload_seen("ReplicaSet", "web-2", owner=WEB, revision="2", desired=1)
    log = shop([new, pod("web-2-a", owner=f.owner("ReplicaSet", "web-2"), node="", ready=False)])
    log.record("operator", "o1", 0, JobHeld(old, (old.uid,), START_MS, "bad disk"))
    for name in ("deploy/web", "rs/web-1"):
        answer = explained(log.entries, name)
        assert f"{old} is on hold, so no pod of it is placed." in str(answer.findings).lower()
        assert "Run `wakeline release replicaset/web-1 -n default`." in texts(answer.remedies)
        assert any(each.endswith("on hold: bad disk.") for each in texts(answer.chain))
    log.record("operator", "o2", 0, JobReleased(old))
    assert "release" not in str(explained(log.entries, "deploy/web").remedies)


def test_a_rollout_leads_to_its_quota():
    stuck = f.workload_seen(
        "ReplicaSet", "web-2", f.over_quota(), owner=WEB, revision="2", desired=1
    )
    counts = {"desired": 2, "current": 2, "ready": 2}
    log = shop([stuck, f.workload_seen("Deployment", "web", revision="2", **counts)])
    answer = explained(log.entries, "deploy/web")
    assert answer.summary == (
        "Deployment default/web is stuck in its rollout of revision 2, with 2 of 2 pods ready: "
        "it cannot create pods, because resourcequota default/compute is exceeded "
        "(requests.cpu: 500m more asked, 2 of 2 used)."
    )
    assert answer.remedies[0].text.startswith("Raise requests.cpu in resourcequota default/compute")


@pytest.mark.parametrize(
    ("kind", "typed"), [("StatefulSet", "sts"), ("DaemonSet", "ds"), ("Job", "job")]
)
def test_a_refusal_that_only_a_warning_tells_of_ends_when_a_pod_is_made(kind, typed):
    refused = f.warned(f.thing(kind.lower(), "db"), "FailedCreate", f.QUOTA, START_MS)
    made = pod("db-0", owner=f.owner(kind, "db"), application="uid-db", created_ms=START_MS + 5000)
    log = shop([f.workload_seen(kind, "db", desired=2), refused], [made])
    assert "because resourcequota default/compute is exceeded" in summary(log, f"{typed}/db", 3)
    assert "resourcequota" not in summary(log, f"{typed}/db")


@pytest.mark.parametrize("pod_stays", [True, False])
def test_a_failed_job_gives_its_reason_and_its_pods_even_when_all_have_gone(pod_stays):
    cron = f.owner("CronJob", "nightly")
    killed = ContainerHealth("main", ended=ContainerExit("OOMKilled", 137))
    failed = status("etl-a", "Failed", reason="OOMKilled, exit code 137")
    gone = PodRemoved(*names("etl-a"))
    log = shop(
        [f.workload_seen("CronJob", "nightly"), f.workload_seen("Job", "etl", owner=cron)],
        [pod("etl-a", owner=JOB), f.pod_health("etl-a", killed)],
        [failed if pod_stays else gone, f.job_failed("etl", owner=cron)],
        [WorkloadRemoved(f.thing("job", "etl")), gone],
    )
    for name, at, verdict in (
        ("job/etl", 5, "failed"),
        ("job/etl", None, "gone"),
        ("cj/nightly", 5, "failing"),
        ("cj/nightly", None, "failing"),
    ):
        answer = explained(log.entries, name, at)
        assert answer.verdict == verdict
        assert "failed (BackoffLimitExceeded; 2 failed pods; backoffLimit 1): " in answer.summary
        assert "container main ran out of memory" in answer.summary


def test_a_workload_that_is_also_watched_keeps_both_answers():
    watched = WatchedObject("uid-web", "default", "web", "Deployment", "deployments.v1.apps")
    held = replace(watched, deleting=True, finalizers=("shop.example/backup",))
    log = shop([ObjectObserved(watched), f.crash_loop(POD.name)], [ObjectObserved(held)], REMOVED)
    assert summary(log, "deploy/web", 3).endswith(CRASH)
    assert "waits for its finalizer shop.example/backup" in summary(log, "deploy/web", 4)
    assert summary(log, "deploy/web").startswith("Deployment default/web was deleted at 2027")


def test_a_job_names_the_victims_of_its_pod():
    made = [f.workload_seen("Job", "etl", current=1), pod("etl-a", 100, owner=JOB, node="m")]
    log = shop(made, [f.preempted(POD.name, "etl-a")])
    assert summary(log, "job/etl").endswith("Its pod default/etl-a preempted pod default/web-1-a.")


def test_an_evicted_pod_that_lingers_does_not_make_its_deployment_fail():
    log = shop([status(POD.name, "Failed", reason="Evicted"), pod("web-1-c", owner=SET)])
    answer = explained(log.entries, "deploy/web")
    assert answer.verdict == "ready"
    assert (
        "2 of 2 pods ready. Earlier, pod default/web-1-a has ended: the kubelet" in answer.summary
    )


def test_a_scale_down_is_blamed_only_for_the_pods_that_it_takes():
    def db(desired, current, revision="a"):
        counts = {"desired": desired, "current": current, "updated": current}
        return f.workload_seen("StatefulSet", "db", revision=revision, **counts)

    pods = [pod(f"db-{n}", owner=f.owner("StatefulSet", "db")) for n in range(3)]
    gone = [[PodRemoved(*names(name))] for name in ("db-0", "db-2", POD.name)]
    log = shop([db(3, 0, ""), db(3, 3), *pods], [db(2, 3), *replicas(1, 1)], *gone)
    assert summary(log, "pod/db-2").endswith("statefulset default/db was scaled down from 3 to 2.")
    for name in ("db-0", POD.name):
        assert summary(log, f"pod/{name}").endswith("the log does not say who deleted it.")


def test_a_jobs_pods_that_failed_are_not_called_unready():
    pods = [pod(f"etl-{each}", owner=JOB, phase="Failed", ready=False) for each in "ab"]
    answer = explained(shop([*pods, f.job_failed("etl")]).entries, "job/etl")
    assert "2 of its pods failed: etl-a and etl-b." in texts(answer.findings)
    assert "not ready" not in " ".join(texts(answer.findings))


def test_a_deployment_that_is_whole_but_has_a_failing_new_pod_says_both_once():
    new = pod("web-1-c", owner=SET, phase="Pending", ready=False)
    surge = f.workload_seen(
        "Deployment", "web", revision="1", desired=2, ready=2, current=3, updated=3
    )
    answer = explained(shop([new, surge, f.pull_failure("web-1-c")]).entries, "deploy/web")
    assert "has 2 of 2 pods ready, but pod default/web-1-c cannot start" in answer.summary
    assert len([text for text in texts(answer.chain) if text.startswith("Deployment")]) == 1


LOST = node_seen("n", ready=False, taints=(Taint("node.kubernetes.io/unreachable", "NoSchedule"),))
UNBOUND = {"node": "", "phase": "Pending", "ready": False}


@pytest.mark.parametrize(("revision", "rolling"), [("db-1", False), ("db-2", True)])
def test_a_stateful_set_rolls_out_only_if_a_pod_has_another_revision(revision, rolling):
    labels = {"controller-revision-hash": "db-1"}
    log = shop(
        [pod("db-0", owner=f.owner("StatefulSet", "db"), labels=labels)],
        evicted("db-0", "DeletionByTaintManager"),
        [f.workload_seen("StatefulSet", "db", desired=1, current=1, revision=revision)],
    )
    assert ("rollout" in summary(log, "sts/db")) == rolling


def test_a_pod_that_is_ready_again_has_recovered_though_its_health_lags():
    crash = f.crash_loop(POD.name, at_ms=START_MS)
    log = shop([status(POD.name), crash], [status(POD.name, ready=True)])
    assert explained(log.entries, "deploy/web", 3).verdict == "failing"
    answer = explained(log.entries, "deploy/web")
    assert answer.verdict == "ready" and "runs on n again, after container main" in answer.summary
    log.say("recorder", status("web-1-b"), f.pull_failure("web-1-b"))
    assert "web-1-b cannot start" in summary(log, "deploy/web")


def test_each_failing_container_is_in_the_summary():
    lacking = ContainerHealth("b", waiting="CreateContainerConfigError", diagnosis=NO_SECRET)
    both = f.pod_health(POD.name, *f.crash_loop(POD.name).health.containers, lacking)
    told = summary(shop([status(POD.name), both]), "deploy/web")
    assert "exit code 1" in told and "secret default/db does not exist" in told


def test_a_job_whose_pod_never_got_a_node():
    waits = f.warned(f.thing("pod", "etl-a"), "FailedScheduling", message="1 Insufficient cpu.")
    log = shop(
        [f.workload_seen("Job", "etl"), pod("etl-a", owner=JOB, **UNBOUND), waits],
        [PodRemoved(*names("etl-a")), f.job_failed("etl", "DeadlineExceeded")],
    )
    assert summary(log, "job/etl").endswith(
        'pod default/etl-a never got a node: Kubernetes said "1 Insufficient cpu."'
    )


def test_a_wait_is_traced_to_the_dead_node_that_the_pod_would_fit():
    small = node_seen("m", taints=(Taint("other", "NoSchedule"),))
    log = shop([LOST, f.node_lost("n"), small], [pod("p", **UNBOUND)])
    assert f"because node n, where it would fit, {DEAD}: " in summary(log, "pod/p")


def test_a_pod_that_asks_for_nothing_needs_just_a_node():
    fact = pod("p", **UNBOUND).pod
    log = Transcript()
    bare = PodObserved(replace(fact, spec=replace(fact.spec, requests={"pods": 1})))
    log.say("recorder", application_declared(), LOST, bare)
    answer = explained(log.entries, "pod/p")
    assert "because node n, the only one, went NotReady" in answer.summary
    assert "Add a node." in texts(answer.remedies)


def test_a_wait_for_a_claim_is_traced_to_its_missing_class():
    fact = pod("p", **UNBOUND).pod
    claiming = PodObserved(replace(fact, spec=replace(fact.spec, claims=("data",))))
    missing = Diagnosis("NotFound", replace(f.thing("storageclass", "fast"), namespace=""))
    warned = f.warned(f.thing("persistentvolumeclaim", "data"), "ProvisioningFailed", missing)
    log = Transcript()
    log.say("shim", application_declared(), node_seen("n"), claiming, warned)
    assert "because storageclass fast does not exist" in summary(log, "pod/p")


@pytest.mark.parametrize("reported_first", [True, False])
def test_an_eviction_with_no_warning_is_traced_to_its_nodes_pressure(reported_first):
    records = [
        [f.node_health("n", StatusCondition("DiskPressure", "True"))],
        [status(POD.name, "Failed", reason="TerminationByKubelet")],
    ]
    log = shop(*(records if reported_first else records[::-1]))
    assert "because node n had DiskPressure" in summary(log, "pod/web-1-a")


def test_a_healthy_node_that_was_deleted_and_the_pods_that_it_took_down():
    log = shop([NodeRemoved("uid-n", "n")], evicted(POD.name, "DeletionByPodGC"))
    at = "at 2027-01-15T08:00:02Z"
    assert f"{at}, with 2 pods on it" in summary(log, "node/n", 3)
    assert f"{at}; 1 pod of deployment default/web was evicted" in summary(log, "node/n")
    assert f"because node n was deleted {at}" in summary(log, "pod/web-1-a")


ROLLED_BACK = (
    [NEXT_SET, pod("web-2-a", owner=f.owner("ReplicaSet", "web-2"), ready=False)],
    [f.pull_failure("web-2-a")],
    [pod("web-2-b", ready=False), f.crash_loop("web-2-b")],
    [replace(NEXT_SET, workload=replace(NEXT_SET.workload, desired=0))],
    [PodRemoved(*names("web-2-a"))],
)


def test_a_workload_that_was_rolled_back_says_what_went_wrong_and_when_to_ask():
    log = shop(*ROLLED_BACK)
    answer = explained(log.entries, "deploy/web")
    assert answer.verdict == "ready"
    assert "(ask with `--at 4.0`), in pod default/web-2-a, container main cannot" in answer.summary
    assert explained(log.entries, "deploy/web", "4.0").verdict == "failing"


async def test_a_workloads_history_has_the_failures_of_its_own_pods():
    async with indexed(shop(*ROLLED_BACK, [status(POD.name)]).entries) as log:
        told = [each.message for each in (await history(log, f.thing("deployment", "web"))).events]
        own = [each.message for each in (await history(log, POD)).events]
    [failure] = (each for each in told if "pod " in each)
    assert failure.startswith("in pod default/web-2-a, container main cannot pull")
    assert own[-1] == "pod default/web-1-a is Running, not ready"
