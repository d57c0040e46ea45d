"""Seeded runs hold every rule, and repeat exactly."""

import gc
import subprocess
import sys

import pytest

from support.services import environment
from wakeline.projections.state import State
from wakeline.services.simulation.__main__ import main
from wakeline.services.simulation.fuzz.checker import Violation
from wakeline.services.simulation.fuzz.faults import Faults
from wakeline.services.simulation.fuzz.rules.convergence import Agreement
from wakeline.services.simulation.fuzz.seeds import all_workloads, run_seed

COMMAND = (sys.executable, "-m", "wakeline.services.simulation")


@pytest.mark.parametrize("first", range(1, 201, 50))
def test_seeds_hold_every_rule(first):
    runs = [run_seed(seed) for seed in range(first, first + 50)]
    assert {run.seed: run.failure for run in runs if run.failure} == {}
    assert sum(run.binds for run in runs) > 100
    assert sum(len(run.faults) for run in runs) > 300


@pytest.mark.parametrize("kind", Faults.KINDS)
def test_each_fault_changes_the_log_and_is_survived(kind):
    faulty = run_seed(3, workloads=["Pods"], faults=[kind])
    assert faulty.failure is None
    assert faulty.fingerprint != run_seed(3, workloads=["Pods"], faults=[]).fingerprint


def test_a_seed_gives_the_same_log_under_any_hash_seed():
    seeds = range(1, 13)
    runs = [run_seed(seed) for seed in seeds]
    here = [f"{run.seed} {run.fingerprint}" for run in runs]
    for hash_seed in ("1", "2"):
        result = subprocess.run(
            [*COMMAND, "--seeds", "1-12", "--fingerprints", "--jobs", hash_seed],
            env=environment(PYTHONHASHSEED=hash_seed),
            capture_output=True,
            text=True,
        )
        assert result.stdout.splitlines()[:-1] == here, result.stderr
    assert len({run.fingerprint for run in runs}) == len(seeds)


def test_workloads_are_found_in_their_package():
    assert {"Pods", "AntiAffinity", "ForeignPods", "WorkerSets"} <= all_workloads().keys()


def test_a_failure_says_how_to_see_it_again(monkeypatch, capsys):
    def refuse(self, appended):
        raise Violation("staged")

    monkeypatch.setattr(Agreement, "on_record", refuse)
    monkeypatch.setattr("wakeline.services.simulation.__main__._set_up_logging", lambda _: None)
    assert main(["--seeds", "7", "--fault", "pause"]) == 1
    printed = capsys.readouterr().out
    assert "Agreement, at" in printed
    assert "python -m wakeline.services.simulation --seeds 7 --fault pause -v" in printed


@pytest.mark.parametrize("seeds", ["9-3", "x", "-1", ""])
def test_a_bad_range_is_a_usage_error(seeds, capsys):
    with pytest.raises(SystemExit, match="2"):
        main([f"--seeds={seeds}"])
    assert "is no range of seeds" in capsys.readouterr().err


def test_a_workload_that_runs_alone_is_refused_beside_another(capsys):
    with pytest.raises(SystemExit, match="2"):
        main(["--workload", "Crowd", "--workload", "Priorities"])
    assert "Crowd cannot share a run" in capsys.readouterr().err


def test_nothing_outlives_a_run():
    def states():
        gc.collect()
        return sum(isinstance(each, State) for each in gc.get_objects())

    before = states()
    for seed in range(1, 6):
        assert run_seed(seed).failure is None
    assert states() <= before


def test_a_search_that_was_put_off_still_happens_after_the_clock_is_set_back():
    """In this seed the scheduler runs out of searches for holds while it is an hour ahead."""
    assert main(["--seeds", "1798"]) == 0
