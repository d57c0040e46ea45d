"""The fold of what explains failures."""

from support import failures
from support.failures import owner, thing
from support.transcript import Transcript, names, node_seen, pod_seen
from wakeline.events.base import Thing
from wakeline.events.types import health as events
from wakeline.events.types.cluster import NodeRemoved, PodRemoved
from wakeline.projections.state import State


def bad_night():
    log = Transcript()
    log.say(
        "shim",
        node_seen("n"),
        pod_seen("web-1-a", node="n", owner=owner("ReplicaSet", "web-1"), labels={"app": "web"}),
        pod_seen("lone"),
        failures.workload_seen("Deployment", "web", failures.over_quota(), desired=3, ready=1),
        failures.workload_seen("ReplicaSet", "web-1", owner=owner("Deployment", "web")),
        failures.crash_loop("web-1-a", "OOMKilled", 137, memory_limit=64 << 20),
        failures.node_lost("n"),
        failures.budget_status("guard", {"app": "web"}),
        failures.preempted("web-1-a", by="lone"),
    )
    return log


def test_a_pod_leads_to_its_owners_budgets_and_warnings_also_from_a_snapshot():
    folded = bad_night().state
    for state in (folded, State.restore(folded.save())):
        health, pods = state.health, state.cluster.pods
        web, lone = pods["uid-web-1-a"].fact, pods["uid-lone"].fact
        assert state.digest() == folded.digest()
        assert health.top_owner_of(web) == thing("deployment", "web")
        assert health.top_owner_of(lone) == lone.thing()
        assert health.pods_under("uid-web") == [web]
        assert [each.name for each in health.budgets_of(web)] == ["guard"]
        assert health.budgets_of(lone) == []
        assert [each.preemptor for each in health.warnings_of(web.thing())] == [lone.thing()]
        assert health.warnings_of(Thing("pod", "default", "web-1-a", "a-namesake")) == []


def test_nothing_is_kept_of_what_has_gone():
    log = bad_night()
    log.say(
        "shim",
        PodRemoved(*names("web-1-a")),
        failures.crash_loop("web-1-a"),
        NodeRemoved("uid-n", "n"),
        failures.node_lost("n"),
        events.WorkloadRemoved(thing("deployment", "web")),
        events.WorkloadRemoved(thing("replicaset", "web-1")),
        events.BudgetStatusDropped(thing("poddisruptionbudget", "guard")),
        events.WarningExpired("web-1-a-Preempted"),
    )
    assert log.state.health.content() is None
    assert log.state.health.warnings_of(thing("pod", "web-1-a")) == []


def test_owners_that_own_each_other_end():
    log = Transcript()
    log.say("shim", failures.workload_seen("Job", "a", owner=owner("Job", "a")))
    assert set(log.state.health.owners_of("default", owner("Job", "a"))) == {thing("job", "a")}


def test_a_kind_that_cannot_be_read_holds_up_no_sync_and_is_forgotten_with_its_term():
    log = Transcript()
    log.sync("shim")
    log.say("shim", events.CoverageChanged({"jobs": "forbidden"}))
    assert log.state.writers.in_sync("shim")
    assert log.state.writers.unread == {"shim": {"jobs": "forbidden"}}
    log.claim("shim")
    assert log.state.writers.unread == {}


def test_each_event_says_its_cause_in_words():
    assert [step.event.describe() for step in bad_night().steps[4:]] == [
        "deployment default/web was seen: 1 of 3 ready, ReplicaFailure=True (FailedCreate: "
        "resourcequota default/compute is exceeded (requests.cpu: 500m more asked, 2 of 2 used))",
        "replicaset default/web-1 was seen: 0 of 0 ready",
        "in pod default/web-1-a, container main waits in CrashLoopBackOff (3 restarts; "
        "last ended with OOMKilled, exit code 137; limit 64Mi memory)",
        "node n has Ready=Unknown (NodeStatusUnknown)",
        "poddisruptionbudget default/guard allows no eviction: 2 healthy, 2 needed",
        "default-scheduler said of pod default/web-1-a, Preempted: "
        "its room went to pod default/lone",
    ]
