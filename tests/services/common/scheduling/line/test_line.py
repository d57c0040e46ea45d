"""The line has the scheduler's order, and an estimate is what then happens."""

import random

import pytest
from msgspec.structs import replace

from support.ordering import bump, hold
from support.stage import Stage, in_gang
from support.teams import GPU, asks, gpu_nodes, team, write
from wakeline.events.facts.health import Workload
from wakeline.events.facts.membership import BY_LABEL, GangMark
from wakeline.events.facts.pods import Owner
from wakeline.events.types.cluster import PodObserved
from wakeline.events.types.health import WorkloadObserved
from wakeline.events.types.lifecycle import BrakeSet
from wakeline.services.common.query.jobs import dormant_orders, line_at, view_jobs
from wakeline.services.common.scheduling.line import estimates
from wakeline.services.common.scheduling.work import finish

HOUR_S = 3600


def jobs(stage, **filters):
    line = line_at(stage.state, stage.now_ms)
    return {job.name: job for job in view_jobs(stage.state, line, stage.now_ms, **filters)}


def starts(stage):
    """Seconds from now, and the basis."""
    line = line_at(stage.state, stage.now_ms)
    return {
        job.thing.name: job.starts_ms and ((job.starts_ms - stage.now_ms) // 1000, job.basis)
        for job in line.jobs.values()
    }


def ran(stage, name, seconds, phase="Succeeded", **fields):
    stage.pod(name, **fields)
    stage.run(seconds)
    stage.status(name, phase)
    stage.remove(name)


@pytest.mark.parametrize("seed", range(6))
def test_jobs_start_in_the_order_of_the_line(seed):
    stage, chance = Stage(reviews=False), random.Random(seed)
    fair = {"application.sort.policy": "fair"}
    write(stage, team("a", gpus=16), team("b", gpus=4, properties=fair), team("c"))
    for number in range(16):
        stage.now_ms += 1000
        size, priority = chance.choice([1, 1, 2]), chance.choice([0, 0, 5])
        marks = in_gang(f"j{number}-", 2) if size == 2 else None
        stage.pods(f"j{number}-", size, priority=priority, **asks(2, chance.choice("abc"), marks))
    bump(stage, "j12-0")
    gpu_nodes(stage, 8)
    line = [job.name for job in jobs(stage).values()]
    placed = [each.about()[0].name for each in stage.run() if "placed" in each.wire_name()]
    assert (line, len(line)) == (placed, 16)


def test_a_job_is_one_row_and_one_that_cannot_be_tried_has_no_place():
    stage = gpu_nodes(Stage(), 1)
    write(stage, team("a"), team("b"))
    stage.pod("runs", on="n0", **asks(8, "a"))
    stage.pod("paused", **asks(1, "a"))
    stage.pod("lost", **asks(1, "no.such"))
    stage.pods("p", 3, fact={"owner": Owner("Job", "sweep", "u")}, **asks(2, "a"))
    stage.pods("g", 2, **asks(4, "b", in_gang("train", 2)))
    stage.pod("foreign", schedulerName="other")
    hold(stage, "paused")
    stage.run(90)
    rows = {name: (j.kind, j.state, j.place, j.gpus) for name, j in jobs(stage).items()}
    assert rows == {
        "train": ("gang", "waiting", 1, 8),
        "sweep": ("job", "waiting", 2, 6),
        "paused": ("pod", "held", None, 1),
        "lost": ("pod", "blocked", None, 1),
    }
    (only,) = jobs(stage, queue="b").values()
    assert (only.reason, only.waited_seconds, only.requests[GPU]) == ("GangDoesNotFit", 90, 8)


def test_an_order_for_a_job_that_only_runs_can_still_be_found():
    stage = Stage(1)
    stage.pod("p", on="n0", fact={"owner": Owner("Job", "runs", "u")})
    for name in ("waits", "gone"):
        stage.pod(name)
    for name in ("runs", "waits", "gone"):
        hold(stage, name)
    stage.remove("gone")
    assert [order.job.name for order in dormant_orders(stage.state)] == ["runs"]


def test_declared_run_times_give_the_starts_of_a_gang_and_of_what_is_backfilled():
    stage = gpu_nodes(Stage(), 2)
    stage.pod("long", **asks(8, run_time="2h"))
    stage.pod("short", **asks(8, run_time="1h"))
    stage.run(600)
    stage.pods("g", 2, **asks(8, marks=in_gang("gang", 2), run_time="3h"))
    stage.run(11)
    stage.pod("fits-the-gap", **asks(8, run_time="30m"))
    stage.pod("undeclared", **asks(8))
    stage.pods("behind", 2, **asks(8, marks=in_gang("last", 2)))
    digest = stage.state.digest()
    assert starts(stage) == {
        "gang": (2 * HOUR_S - 611, "declared"),
        "fits-the-gap": (HOUR_S - 611, "declared"),
        "undeclared": (5 * HOUR_S - 611, "declared"),
        "last": None,
    }
    assert stage.state.digest() == digest


def test_history_serves_once_three_like_jobs_have_succeeded_and_outlasts_a_snapshot():
    stage = gpu_nodes(Stage(reviews=False), 1)
    for name, seconds in (("train-1", 100), ("train-2", 200)):
        ran(stage, name, seconds, **asks(8))
    ran(stage, "train-3", 5, "Failed", **asks(8))
    ran(stage, "train-4", 5, **asks(4))
    stage.pod("train-5", **asks(8))
    stage.run()
    stage.pod("train-6", **asks(8))
    stage.pod("next", **asks(8))
    assert starts(stage) == {"train-6": None, "next": None}
    stage.run(900)
    stage.status("train-5", "Succeeded")
    stage.run(50)
    stage.restart()
    assert starts(stage) == {"next": (150, "history")}
    stage.run(250)
    assert starts(stage) == {"next": (600, "history")}
    stage.run(700)
    assert starts(stage) == {"next": (1000, "history")}


def test_jobs_with_a_like_name_count_before_others_of_their_size():
    stage = gpu_nodes(Stage(reviews=False), 1)
    for number, ending in enumerate(["x7k2p", "bcdfg", "q2w4r", "zz9zz"]):
        ran(stage, f"quick-{number}", 10, **asks(8))
        ran(stage, f"quick-1{number}", 10, **asks(8))
        ran(stage, f"slow-{ending}", 1000, **asks(8))
    stage.pod("slow-m4n8b", **asks(8))
    stage.run()
    for name, run_time in (("first", "1m"), ("new", None), ("last", None)):
        stage.pod(name, **asks(8, run_time=run_time))
    expected = {"first": 1000, "new": 1060, "last": 1070}
    assert starts(stage) == {name: (seconds, "history") for name, seconds in expected.items()}


@pytest.mark.parametrize(
    ("earlier", "took_s", "expected"),
    [(9, 25, (HOUR_S, "declared")), (10, 95, (HOUR_S, "declared")), (10, 25, (900, "history"))],
)
def test_a_user_who_declares_far_too_much_is_corrected(earlier, took_s, expected):
    stage = gpu_nodes(Stage(reviews=False), 1)
    for number in range(earlier):
        ran(stage, f"old-{number}", took_s, **asks(1, run_time="100s"))
    stage.pods("p", 2, **asks(8, run_time="1h"))
    stage.run()
    assert starts(stage) == {"p1": expected}


def test_a_job_past_its_declared_time_tells_nothing():
    stage = gpu_nodes(Stage(), 1)
    stage.pod("late", **asks(8, run_time="1m"))
    stage.pod("next", **asks(8))
    stage.run(61)
    assert starts(stage) == {"next": None}


def test_a_guarantee_starts_after_the_delay_and_the_grace_unless_the_brake_is_on():
    stage = gpu_nodes(Stage(), 1)
    write(stage, team("a", gpus=8, properties={"preemption.delay": "20s"}), team("b"))
    stage.pod("borrower", on="n0", **asks(8, "b"))
    stage.pod("owner", **asks(8, "a"))
    assert starts(stage) == {"owner": (50, "room")}
    stage.fold(BrakeSet("evictions"))
    assert starts(stage) == {"owner": None}


def test_only_the_front_is_played_and_the_state_may_change_meanwhile(monkeypatch):
    monkeypatch.setattr(estimates, "FRONT_PODS", 2)
    monkeypatch.setattr("wakeline.projections.copying._PODS_PER_STEP", 2)
    stage = gpu_nodes(Stage(), 1)
    stage.pods("p", 5, **asks(8, run_time="1h"))
    stage.run()
    search = estimates.estimated_line(stage.state, stage.now_ms, most_pods=3)
    next(search)
    stage.remove("p0", "p1", "p4")
    line = finish(search)
    assert [(job.thing.name, job.basis) for job in line.jobs.values()] == [
        *(("p1", "declared"), ("p2", "declared"), ("p3", None))
    ]
    assert (line.cut, line.played_out) == (True, False)


def test_a_line_says_whether_it_ran_out_of_work():
    stage = gpu_nodes(Stage(), 1)
    stage.pods("p", 9, **asks(8, run_time="1h"))
    stage.run()
    whole, part = (line_at(stage.state, stage.now_ms, most_work=n) for n in (10_000, 30))
    assert (whole.played_out, part.played_out) == (True, False)
    assert 0 < sum(bool(job.starts_ms) for job in part.jobs.values()) < 8


@pytest.mark.parametrize(("other", "hours"), [("1h", 2), (None, None)])
def test_a_job_that_the_run_does_not_reach_starts_when_its_held_room_is_due(other, hours):
    stage = gpu_nodes(Stage(), 1)
    stage.pod("long", **asks(4, run_time="2h"))
    stage.pod("other", **asks(4, run_time=other))
    began_ms = stage.now_ms
    stage.run()
    stage.pod("large", **asks(8))
    stage.run(11)
    (job,) = line_at(stage.state, stage.now_ms, most_work=0).jobs.values()
    assert (job.starts_ms and round((job.starts_ms - began_ms) / 1000 / HOUR_S, 1)) == hours


@pytest.mark.parametrize(
    ("completions", "counted", "hours"),
    [(2, 0, 1), (3, 0, 1), (11, 0, 5), (10, 4, 3), (10, 5, 2), (0, 0, 1)],
)
def test_the_pods_that_a_job_has_yet_to_make_go_before_later_work(completions, counted, hours):
    stage, owned = gpu_nodes(Stage(), 1), {"owner": Owner("Job", "sweep", "u"), "application": "u"}
    job = Workload("u", "default", "sweep", "Job", desired=completions, succeeded=counted)
    stage.fold(WorkloadObserved(job))
    write(stage, team("default"))
    stage.pod("done", on="n0", fact=owned, **asks(4))
    stage.status("done", "Succeeded")
    stage.pods("p", 2, fact=owned, **asks(4, run_time="1h"))
    stage.run(1)
    stage.pod("next", **asks(4))
    assert starts(stage) == {"next": (hours * HOUR_S - 1, "declared")}


@pytest.mark.parametrize(
    ("owner", "copy", "row"),
    [
        (Owner("Job", "train", "u"), "", ("job", "train")),
        (Owner("Job", "train-w-0", "u"), "", ("gang", "train")),
        (Owner("Job", "train-w-0", "u"), "-2", ("gang", "train")),
        (Owner("StatefulSet", "train", "u"), "-2", ("gang", "train-2")),
    ],
)
def test_a_job_that_is_a_gang_goes_by_its_own_name(owner, copy, row):
    stage = gpu_nodes(Stage(), 1)
    stage.pods("p", 2, fact={"owner": owner}, **asks(8))
    mark = GangMark(BY_LABEL, f"train-43294{copy}", size=2, inferred=True)
    for pod in [each.fact for each in stage.state.cluster.pods.values()]:
        spec = replace(pod.spec, membership=replace(pod.spec.membership, gang=mark))
        stage.fold(PodObserved(replace(pod, spec=spec)))
    assert [(job.kind, job.name) for job in jobs(stage).values()] == [row]
    hold(stage, "/".join(row))
    assert [job.state for job in jobs(stage).values()] == ["held"]


def test_nothing_is_played_while_no_room_can_come_free(monkeypatch):
    stage = gpu_nodes(Stage(), 1)
    stage.pod("endless", **asks(7))
    stage.run()
    stage.pod("large", **asks(8))
    with monkeypatch.context() as patch:
        patch.delattr(estimates, "ForwardRun")
        assert starts(stage) == {"large": None}
    stage.pod("small", **asks(1))
    assert starts(stage) == {"large": None, "small": (0, "room")}
    stage.remove("small")
    stage.pod("urgent", priority=9, **asks(8))
    assert starts(stage)["urgent"][1] == "room"


def test_on_a_large_cluster_ends_that_are_close_share_a_cycle(monkeypatch):
    stage = gpu_nodes(Stage(), 1)
    for seconds in (100, 103):
        stage.pod(f"ends-{seconds}", **asks(4, run_time=f"{seconds}s"))
    stage.run()
    stage.pods("next", 2, **asks(4))
    assert [start[0] for start in starts(stage).values()] == [100, 103]
    monkeypatch.setattr(estimates, "_MANY_TASKS", 1)
    assert [start[0] for start in starts(stage).values()] == [100, 115]
