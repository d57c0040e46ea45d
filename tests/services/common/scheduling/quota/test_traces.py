"""A slice of the Microsoft job traces, and proof that the benchmark's checks can fail."""

import importlib.util

import pytest

from support.programs import CHECKOUT

_SPEC = importlib.util.spec_from_file_location(
    "microsoft_traces", CHECKOUT / "benchmarks" / "microsoft_traces.py"
)
traces = importlib.util.module_from_spec(_SPEC)
_SPEC.loader.exec_module(traces)

QUOTAS = {"cluster02": (24, 64), "cluster03": (32, 64), "cluster05": (8, 16)}
HOUR = traces.HOUR_MS


def crowded_slice(length):
    """Jobs arrive twenty times as fast, so that a short slice still fills the cluster."""
    jobs = traces.read_jobs(length)
    for job in jobs:
        job.arrival = job.arrival // 20_000 * 1000
    return jobs


def test_three_queues_with_gangs_run_to_the_end():
    jobs = crowded_slice(120)
    traces.declare_run_times(jobs, seed=1)
    traces.run_wakeline(jobs, 10, traces.queues_yaml(QUOTAS, preemption=True))
    assert traces.faults(jobs, QUOTAS) == []
    figures = traces.figures(jobs, 10)
    assert figures["offered_load"] > 1
    assert figures["waits"]["gangs"]["longest_wait_h"] > 1


def test_the_check_sees_a_quota_that_is_not_enforced():
    jobs, loose = crowded_slice(30), dict.fromkeys(QUOTAS, (8, 800))
    traces.run_wakeline(jobs, 100, traces.queues_yaml(loose, preemption=False))
    assert any(fault.startswith("cluster03 held") for fault in traces.faults(jobs, QUOTAS))


@pytest.mark.parametrize(
    ("runs", "fault"),
    [
        ([], "never finished"),
        ([(0, HOUR, ["a"])], "started with 1 of its 2 pods"),
        ([(0, HOUR, ["a", "a"])], "a held 16 GPUs"),
        ([(0, 0, ["a", "b"]), (0, HOUR, ["a", "b"])], "evicted as it started"),
        ([(9 * HOUR, 10 * HOUR, ["a", "b"])], "starved"),
    ],
)
def test_the_check_sees_other_faults(runs, fault):
    gang = traces.Job("gang", "cluster02", 0, HOUR, 16, runs)
    late = traces.Job("late", "cluster02", 8 * HOUR, HOUR, 1, [(8 * HOUR, 9 * HOUR, ["c"])])
    (found,) = traces.faults([gang, late], QUOTAS)
    assert fault in found


def test_the_peer_backfills_only_what_cannot_delay_its_one_reservation():
    shapes = {"first": (4, 4), "whole": (1, 8), "long": (5, 2), "short": (3, 2), "last": (1, 8)}
    jobs = [
        traces.Job(name, "cluster02", 0, hours * HOUR, gpus, declared=hours * HOUR)
        for name, (hours, gpus) in shapes.items()
    ]
    traces.Easy(1, QUOTAS).run(jobs)
    starts = {job.name: job.runs[0][0] / HOUR for job in jobs}
    assert starts == {"first": 0, "short": 0, "whole": 4, "long": 5, "last": 10}


def test_a_wait_counts_the_time_between_runs():
    runs = [(HOUR, 2 * HOUR, ["a"]), (5 * HOUR, 6 * HOUR, ["a"])]
    job = traces.Job("evicted", "cluster02", HOUR // 2, 2 * HOUR, 1, runs)
    assert traces.figures([job], 1)["waits"]["all"]["longest_wait_h"] == 3.5
