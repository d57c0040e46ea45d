"""What a backtest makes of a log. Each log is written by hand, so the right times are known."""

import asyncio

import pytest
from msgspec.structs import replace

from support.accounts import ask
from support.logs import opened
from support.queues import queue, queue_file
from support.transcript import START_MS, Transcript, names, node_seen, pod_seen
from wakeline.events.errors import InputError
from wakeline.events.facts.membership import GangMark, Membership
from wakeline.events.facts.pods import Owner, PodTimes
from wakeline.events.log.sqlite import write_log_file
from wakeline.events.record import encode_event, encode_record
from wakeline.events.types.cluster import (
    ApplicationDeclared,
    NodeObserved,
    NodeRemoved,
    PodBound,
    PodObserved,
    PodRemoved,
    PodStatusChanged,
)
from wakeline.events.types.lifecycle import EraStarted
from wakeline.events.types.queues import QueueFileAccepted
from wakeline.projections.membership import application_of
from wakeline.services.common.formats.jobs_file import JobRow
from wakeline.services.common.formats.manifests.scene import Scene
from wakeline.services.common.formats.queue_file.reading import read_queue_file
from wakeline.services.common.kube.interface import NODES
from wakeline.services.common.query.jobs import line_at, view_jobs
from wakeline.services.common.query.liveness import Listener
from wakeline.services.common.runtime.clock import Clock
from wakeline.services.common.runtime.moments import Moment
from wakeline.services.simulation.backtest.history import read_period
from wakeline.services.simulation.backtest.outcome import backtest
from wakeline.services.simulation.objects import node
from wakeline.services.simulation.rewind.additions import facts_of

JOB = Owner("Job", "job", "uid-job")


class Recording(Transcript):
    """Another scheduler runs a cluster in which each node holds one pod."""

    def __init__(self, path, *nodes):
        super().__init__()
        self.path, self.now_s = path, 0
        self.say("recorder", *(node_seen(name, 1000) for name in nodes))
        self.sync("recorder")

    def record(self, writer, term, count, *events, **claim):
        head = (writer, term, count, START_MS + 1000 * self.now_s)
        return self.raw(writer, encode_record(*head, map(encode_event, events), **claim))

    def at(self, now_s, *events):
        self.now_s = now_s
        self.say("recorder", *events)

    def pod(self, now_s, name, node="", spec=None, **fields):
        fields.setdefault("created_ms", START_MS + 1000 * now_s)
        pod = pod_seen(name, application=f"uid-{name}", **fields).pod
        pod = replace(pod, spec=replace(pod.spec, managed=False, **(spec or {})))
        self.at(now_s, PodObserved(pod))
        if node:
            self.bind(now_s, name, node)
        return pod

    def bind(self, now_s, name, node):
        self.at(now_s, PodBound(*names(name), node))

    def end(self, now_s, name):
        self.at(now_s, PodStatusChanged(*names(name), "Succeeded"))

    def remove(self, now_s, name):
        self.at(now_s, PodRemoved(*names(name)))

    def preempt(self, now_s, name):
        marks = {"terminating": True, "reason": "PreemptionByScheduler"}
        self.at(now_s, PodStatusChanged(*names(name), "Running", **marks))

    def period(self, since_s=None, until_s=None, heard=None, **options):
        async def read():
            await write_log_file(self.path, "log", self.entries)
            async with opened(str(self.path), writable=False) as log:
                if heard:
                    options["listener"] = Hearing(log, self.state.writers.terms.id_of(heard))
                return await read_period(log, *map(moment, (since_s, until_s)), **options)

        return asyncio.run(read())


class Hearing(Listener):
    def __init__(self, log, term):
        super().__init__(log)
        self.terms.add(term)

    async def is_copy(self):
        return False

    async def heard_of(self, terms):
        return terms & self.terms


def moment(seconds):
    return seconds and Moment(time_ms=START_MS + 1000 * seconds)


@pytest.fixture
def log(tmp_path):
    return Recording(tmp_path / "log.db", "n1", "n2")


def runs(outcome, actual=False):
    views = {job.name: job.actual if actual else job for job in outcome.jobs()}
    return {name: [(run.start, run.end) for run in view.runs] for name, view in views.items()}


def test_wakeline_uses_the_node_that_another_scheduler_left_idle(log):
    log.pod(10, "a", "n1")
    log.pod(20, "b")
    log.end(110, "a")
    log.bind(110, "b", "n1")
    log.end(160, "b")
    outcome = backtest(log.period())
    assert runs(outcome) == {"a": [(10, 110)], "b": [(20, 70)]}
    summary = outcome.summary()
    assert (summary.actual.wait_seconds.longest, summary.backtest.wait_seconds.longest) == (90, 0)
    assert summary.backtest.utilisation == {"cpu": round(150 / 320, 4)}
    assert (summary.recording, summary.agreement.jobs, summary.agreement.same) == (True, 2, 1)


@pytest.mark.parametrize(("restarts", "ends_s"), [(False, 140), (True, 100)])
def test_a_preempted_pod_and_its_replacement_are_one_job(log, restarts, ends_s):
    log.pod(0, "first", "n1", owner=JOB)
    log.preempt(40, "first")
    log.pod(41, "second", owner=JOB)
    log.remove(50, "first")
    log.bind(200, "second", "n1")
    log.end(300, "second")
    outcome = backtest(log.period(restarts=restarts))
    assert runs(outcome, actual=True) == {"first": [(0, 40), (200, 300)]}
    assert runs(outcome) == {"first": [(0, ends_s)]}
    actual = outcome.summary().actual
    assert (actual.evictions, actual.lost_resource_seconds) == (1, {"cpu": 50})
    assert actual.wait_seconds.mean == 160
    [lost] = [each for each in outcome.summary().assumptions if each.startswith("Lost work")]
    assert "a job with no checkpoints" in lost
    assert ("repeats none of it" in lost) is not restarts


@pytest.mark.parametrize(
    ("phase", "reason", "evictions"),
    [
        ("Running", "EvictionByEvictionAPI", 1),
        ("Running", "DeletionByTaintManager", 1),
        ("Failed", "Evicted", 1),
        ("Failed", "Error, exit code 1", 0),
        ("Running", "", 0),
    ],
)
def test_evictions_count_as_in_usage_and_a_drain_happens_again(log, phase, reason, evictions):
    log.pod(0, "first", "n1", owner=JOB)
    log.at(40, PodStatusChanged(*names("first"), phase, terminating=True, reason=reason))
    log.remove(40, "first")
    log.pod(41, "second", "n2", owner=JOB)
    log.end(100, "second")
    outcome, [used] = backtest(log.period()), asyncio.run(ask(log.entries)).rows
    summary = outcome.summary()
    assert (used.evictions, summary.actual.evictions, summary.backtest.evictions) == (
        evictions,
    ) * 3
    assert runs(outcome) == runs(outcome, actual=True)
    assert summary.backtest.lost_resource_seconds["cpu"] == 40 * evictions


def test_a_drain_takes_the_work_that_the_backtest_has_put_on_the_node(log):
    log.pod(0, "moved", "n2", owner=JOB)
    log.pod(1, "other", "n1")
    log.at(30, NodeObserved(replace(node_seen("n2", 1000).node, unschedulable=True)))
    marks = {"terminating": True, "reason": "EvictionByEvictionAPI"}
    log.at(40, PodStatusChanged(*names("moved"), "Running", **marks))
    log.remove(40, "moved")
    log.end(101, "other")
    log.at(300, node_seen("n2", 1000))
    assert runs(backtest(log.period())) == {"moved": [(0, 40)], "other": [(1, 40), (40, 101)]}


def test_a_gang_that_another_scheduler_started_in_part_still_waits(log):
    spec = {"membership": Membership(gang=GangMark("label", "pair", size=2))}
    log.pod(0, "a", "n1", spec)
    log.pod(0, "b", spec=spec)
    log.bind(30, "b", "n2")
    log.end(50, "a")
    log.end(60, "b")
    [job] = backtest(log.period()).jobs()
    assert (job.name, job.actual.waited_seconds, job.waited_seconds) == ("pair", 30, 0)


def test_added_nodes_leave_the_queue_file_in_force(log):
    log.say("controller", QueueFileAccepted(read_queue_file(queue_file(queue("other")))))
    log.pod(10, "a", "n1")
    log.end(20, "a")
    period, scene = log.period(since_s=5), Scene(print)
    scene.put(NODES, node("n3"))
    period.add_facts(facts_of(scene, period.state, period.origin_ms))
    assert {name for _, name, _ in period.nodes()} == {"n1", "n2", "n3"}
    assert runs(backtest(period)) == {"a": []}


def test_an_owners_next_pod_follows_its_last(log):
    log.pod(0, "first", owner=JOB)
    log.bind(100, "first", "n1")
    log.end(150, "first")
    log.pod(152, "second", "n1", owner=JOB)
    log.end(200, "second")
    assert runs(backtest(log.period())) == {"first": [(0, 50)], "second": [(52, 100)]}


def test_a_service_and_a_withdrawn_pod_leave_when_they_did(log):
    log.pod(0, "web", owner=Owner("ReplicaSet", "web", "uid-set"))
    log.pod(0, "withdrawn")
    log.bind(50, "web", "n1")
    log.remove(70, "withdrawn")
    log.remove(100, "web")
    assert runs(backtest(log.period())) == {"web": [(0, 100)], "withdrawn": [(0, 70)]}


def test_jobs_that_never_ended_run_as_declared_or_to_the_end(log):
    log.pod(0, "endless", "n1")
    log.pod(0, "declared", spec={"run_time_s": 30})
    log.at(100)
    outcome = backtest(log.period())
    assert runs(outcome) == {"endless": [(0, 100)], "declared": [(0, 30)]}
    summary = outcome.summary()
    assert (summary.actual.waiting, summary.backtest.waiting) == (1, 0)
    assert any(each.startswith("2 jobs never ended") for each in summary.assumptions)


@pytest.mark.parametrize(("cpu", "length_s"), [(1000, 20), (900, 30)], ids=["like", "any"])
def test_a_job_that_the_other_scheduler_starved_runs_as_long_as_others_did(log, cpu, length_s):
    log.pod(0, "starved", cpu=cpu, owner=JOB)
    for number, (size, seconds) in enumerate([(1000, 20)] * 3 + [(500, 30), (600, 30), (700, 30)]):
        name = f"other-{number}"
        log.pod(100 * number + 50, name, "n1", cpu=size, owner=Owner("Job", "job", name))
        log.end(100 * number + 50 + seconds, name)
    assert runs(backtest(log.period()))["starved"] == [(0, length_s)]


def test_jobs_of_a_recording_say_that_another_scheduler_has_them(log):
    log.at(0, ApplicationDeclared(application_of(log.pod(0, "waits"))))
    log.at(10)
    state = log.state
    (job,) = view_jobs(state, line_at(state, state.time_ms), state.time_ms)
    assert (job.place, job.reason) == (1, "OtherScheduler")


def test_a_gated_pod_arrives_when_its_gate_opens(log):
    log.pod(0, "gated", spec={"gates": ("kueue",)})
    log.pod(60, "gated", "n1", created_ms=START_MS)
    log.end(90, "gated")
    assert runs(backtest(log.period())) == {"gated": [(60, 90)]}


def test_a_pod_first_seen_bound_goes_by_the_times_of_kubernetes(log):
    times = PodTimes(bound_ms=START_MS + 30_000)
    pod = pod_seen("late", node="n1", created_ms=START_MS + 10_000, times=times)
    log.at(50, pod)
    log.end(90, "late")
    outcome = backtest(log.period())
    assert (runs(outcome, actual=True), runs(outcome)) == (
        {"late": [(30, 90)]},
        {"late": [(10, 70)]},
    )


def test_a_daemon_takes_room_and_is_no_job(log):
    log.pod(0, "daemon", "n1", owner=Owner("DaemonSet", "daemon", "uid-daemons"))
    log.pod(1, "a", "n2")
    log.pod(2, "b")
    log.remove(30, "daemon")
    log.at(100)
    assert runs(backtest(log.period())) == {"a": [(1, 100)], "b": [(30, 100)]}


def test_a_part_of_the_log_starts_with_what_ran_and_learns_lengths_from_beyond_its_end(log):
    log.pod(0, "running", "n1")
    log.pod(10, "waiting")
    log.end(150, "running")
    log.bind(500, "waiting", "n1")
    log.pod(510, "later", "n2")
    log.end(520, "waiting")
    outcome = backtest(log.period(100, 200))
    assert runs(outcome) == {"running": [(0, 50)], "waiting": [(0, 20)]}
    actual = outcome.summary().actual
    assert (actual.jobs, actual.waiting, actual.wait_seconds.mean) == (2, 1, 100)


def test_nodes_come_and_go_as_they_did_unless_one_is_taken_away(log):
    log.pod(0, "first", "n1", owner=JOB)
    log.at(40, NodeRemoved("uid-n1", "n1"))
    log.remove(45, "first")
    log.pod(45, "second", owner=JOB)
    log.at(60, node_seen("n3", 1000))
    log.bind(60, "second", "n3")
    log.end(100, "second")
    period = log.period()
    period.remove_nodes({"n2"})
    outcome = backtest(period)
    assert runs(outcome) == runs(outcome, actual=True) == {"first": [(0, 40), (60, 100)]}
    assert outcome.summary().backtest.utilisation == {"cpu": 1}


def test_what_went_between_two_eras_ended_there(log):
    stays = log.pod(0, "stays", "n1")
    log.pod(0, "goes", "n2")
    log.now_s = 50
    log.record("era", "era-2", 0, EraStarted("a test"))
    log.at(50, node_seen("n1", 1000), PodObserved(replace(stays, node="n1")))
    log.sync("recorder")
    log.end(100, "stays")
    outcome = backtest(log.period())
    assert runs(outcome, actual=True) == {"stays": [(0, 100)], "goes": [(0, 50)]}
    assert outcome.summary().actual.utilisation == {"cpu": 1}


def test_what_happened_while_nobody_looked_goes_by_the_times_of_kubernetes(log):
    def times(**seconds):
        return PodTimes(**{f"{key}_ms": START_MS + 1000 * s for key, s in seconds.items()})

    log.pod(0, "ended", "n1")
    log.pod(0, "started")
    unseen = pod_seen("unseen", node="n1", phase="Succeeded", created_ms=START_MS + 200_000)
    unseen = PodObserved(replace(unseen.pod, times=times(bound=210, finished=300)))
    log.at(
        1000,
        PodStatusChanged(*names("ended"), "Succeeded", times=times(finished=100)),
        PodBound(*names("started"), "n2", bound_ms=START_MS + 50_000),
        unseen,
    )
    log.at(
        1010, unseen, PodStatusChanged(*names("started"), "Succeeded", times=times(finished=1008))
    )
    outcome = backtest(log.period())
    assert [(job.name, job.actual.waited_seconds) for job in outcome.jobs()] == [
        *(("ended", 0), ("started", 50), ("unseen", 10))
    ]
    assert runs(outcome) == {"ended": [(0, 100)], "started": [(0, 960)], "unseen": [(200, 290)]}


def test_a_jobs_next_pod_keeps_the_place_of_its_job(log):
    log.say("controller", QueueFileAccepted(read_queue_file(queue_file(queue("default")))))
    log.pod(0, "endless", "n2")
    first = log.pod(1, "first", "n1", owner=JOB)
    log.at(1, ApplicationDeclared(application_of(first)))
    log.pod(2, "between", "")
    log.pod(3, "younger")
    log.end(4, "first")
    log.bind(4, "between", "n1")
    second = replace(first, uid="uid-second", name="second", created_ms=START_MS + 5000)
    log.at(5, PodObserved(second))
    log.end(8, "between")
    log.bind(8, "second", "n1")
    log.at(20)
    outcome = backtest(log.period())
    assert runs(outcome) == runs(outcome, actual=True)
    assert runs(outcome)["second"] == [(8, 20)]


def test_a_period_that_begins_before_the_log_begins_with_it(log):
    log.pod(10, "a", "n1")
    log.end(100, "a")
    outcome = backtest(log.period(since_s=-86_400))
    assert runs(outcome) == {"a": [(10, 100)]}
    assert any("only from" in each for each in outcome.summary().assumptions)


@pytest.mark.parametrize(
    ("period", "said"), [((60, 30), "is later than --until"), ((200, None), "nothing to replay")]
)
def test_an_empty_period_is_refused(log, period, said):
    log.pod(10, "a", "n1")
    log.end(100, "a")
    with pytest.raises(InputError, match=said):
        log.period(*period)


@pytest.mark.parametrize(
    ("since_s", "until_s", "heard", "length_s", "is_cut"),
    [
        (None, None, "recorder", 420, False),
        (None, 420, "recorder", 420, False),
        (None, 300, "recorder", 300, False),
        (None, 900, "recorder", 420, True),
        (200, None, "recorder", 220, False),
        (None, 420, "scheduler", 90, True),
        (None, 420, None, 90, True),
    ],
)
def test_a_quiet_log_runs_to_the_present_while_its_observer_is_heard(
    log, monkeypatch, since_s, until_s, heard, length_s, is_cut
):
    monkeypatch.setattr(Clock, "now_ms", lambda _: START_MS + 420_000)
    log.pod(0, "stuck", cpu=9000)
    if heard == "scheduler":
        log.claim(heard)
    log.at(90)
    outcome = backtest(log.period(since_s, until_s, heard))
    summary, [job] = outcome.summary(), outcome.jobs()
    assert summary.end == job.waited_seconds == job.actual.waited_seconds == length_s
    assert any("only until" in each for each in summary.assumptions) is is_cut


def test_a_job_that_outlasts_its_run_time_in_a_quiet_log_has_not_ended(log, monkeypatch):
    monkeypatch.setattr(Clock, "now_ms", lambda _: START_MS + 420_000)
    log.pod(0, "late", "n1", spec={"run_time_s": 100})
    log.at(90)
    outcome = backtest(log.period(heard="recorder"))
    assert runs(outcome) == runs(outcome, actual=True) == {"late": [(0, 420)]}


def test_added_jobs_arrive_by_date_or_from_the_periods_start_and_others_are_reported(log):
    log.at(100)
    period = log.period(since_s=20)
    times_ms = {"added": 10_000, "dated": START_MS + 50_000, "early": START_MS}
    period.add_jobs([JobRow(name, "", ms, 5000) for name, ms in times_ms.items()])
    outcome = backtest(period)
    assert runs(outcome) == {"added": [(10, 15)], "dated": [(30, 35)], "early": []}
    assert any("No figure counts 1 job" in each for each in outcome.summary().assumptions)
