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
    traces.Replay(jobs, 10, traces.queues_yaml(QUOTAS, preemption=True)).run()
    assert traces.faults(jobs, QUOTAS) == []
    figures = traces.figures(jobs, 10)
    assert figures["offered_load"] > 1
    assert figures["waits"]["gangs"]["longest_wait_h"] > 1


def test_the_check_sees_a_quota_that_is_not_enforced():
    jobs, loose = crowded_slice(30), dict.fromkeys(QUOTAS, (8, 800))
    traces.Replay(jobs, 100, traces.queues_yaml(loose, preemption=False)).run()
    assert any(fault.startswith("cluster03 held") for fault in traces.faults(jobs, QUOTAS))


@pytest.mark.parametrize(
    ("runs", "fault"),
    [
        ([], "never finished"),
        ([(0, HOUR, ["a"])], "started with 1 of its 2 pods"),
        ([(0, HOUR, ["a", "a"])], "a held 16 GPUs"),
        ([(9 * HOUR, 10 * HOUR, ["a", "b"])], "starved"),
    ],
)
def test_the_check_sees_other_faults(runs, fault):
    gang = traces.Job("gang", "cluster02", 0, HOUR, 16, runs)
    late = traces.Job("late", "cluster02", 8 * HOUR, HOUR, 1, [(8 * HOUR, 9 * HOUR, ["c"])])
    (found,) = traces.faults([gang, late], QUOTAS)
    assert fault in found
