"""The scheduler passes a share of the scenes, and fails one for each fault that is put back."""

import ast
import random
from pathlib import Path

import pytest

from oracle.__main__ import main
from oracle.faults import FAULTS, put_back
from oracle.rules import TRIALS
from oracle.scenes import features_of
from oracle.sweep import sweep

# The rule that catches each fault, what a scene needs for that, and a seed that does it.
CATCHES = {
    "a gang that is partly borrowed stays": ("GuaranteeServed", "queues gangs", 75),
    "a borrower's priority protects it": ("GuaranteeServed", "queues priorities", 9),
    "a borrower's hold keeps a guarantee out": ("GuaranteeServed", "queues runs", 117),
    "a borrower's places keep a guarantee out": ("GuaranteeServed", "queues places", 433),
    "a team loses its GPUs for borrowing CPU": ("Entitled", "queues gpus", 42),
    "only a leaf's guarantee counts": ("GuaranteeServed", "queues", 77),
    "what a victim holds does not count": ("Cheapest", "gangs gpus", 123),
    "a driver goes before its executor": ("Cheapest", "shields", 200),
    "opting out does not count": ("Cheapest", "shields", 101),
    "needless victims are taken": ("NoneSpared", "gangs", 38),
    "replicas are broken up": ("Entitled", "replicas", 306),
    "a budget that is waived still shields": ("GuaranteeServed", "queues budgets", 614),
    "the first choice of victims is final": ("GuaranteeServed", "queues", 9),
    "a plan is not checked whole": ("Entitled", "racks gangs priorities", 86),
    "a preemptor waits on a dead node": ("OrdersEnd", "trouble", 56),
    "a preemptor waits on a stuck pod": ("GuaranteeServed", "queues trouble", 371),
    "replacements take back the port": ("RoomKept", "ports", 244),
    "replacements take back the domain": ("RoomKept", "rivals", 527),
    "an earlier run's pods count": ("StartsWhole", "runs", 10),
    "a deleted member that exits with 0 counts": ("StartsWhole", "runs", 23),
    "a member that was collected does not count": ("Started", "runs", 75),
    "a failed member's node is given away": ("RoomKept", "runs", 10),
    "growth that finds no room evicts the gang": ("Entitled", "replicas", 73),
    "a gang of two Jobs is two applications": ("Started", "queues runs", 840),
    "a minimum mixes replicas": ("StartsWhole", "replicas", 31),
    "a gang tries one rack": ("Started", "racks gangs", 104),
    "a required rack is ignored": ("Fits", "", 210),
    "a member takes another's only node": ("Started", "tight", 104),
    "members that depend on each other never preempt": ("GuaranteeServed", "racks gangs", 45),
    "a shared claim pins all members to one node": ("Started", "gangs claims", 3305),
}


def test_a_share_of_the_scenes_passes_and_tries_every_rule():
    # The last gives up a gang, which few scenes do.
    failures, trials = sweep([*range(1, 400), 735])
    assert not failures, f"Scene {failures[0].seed}\n{failures[0].story}\n{failures[0].verdict}"
    cases = [(rule, case) for rule, cases in TRIALS.items() for case in cases]
    assert [each for each in cases if not trials[each]] == []


def first_catch(rule, features, pinned):
    """A change to the scheduler can make a seed another story, so others are tried after it."""
    seeds = (pinned, *range(1, 10_000))
    suited = (each for each in seeds if features_of(random.Random(each)) >= {*features.split()})
    return next((s for s in suited if [each.rule for each in sweep([s])[0]] == [rule]), None)


@pytest.mark.parametrize("fault", FAULTS)
def test_a_fault_that_is_put_back_is_caught(fault, monkeypatch):
    with monkeypatch.context() as patches:
        put_back(patches, FAULTS[fault])
        seed = first_catch(*CATCHES[fault])
    assert seed is not None
    assert sweep([seed])[0] == []


def test_the_command_tells_a_failing_scene(monkeypatch, capsys):
    fault = "opting out does not count"
    put_back(monkeypatch, FAULTS[fault])
    seed = first_catch(*CATCHES[fault])
    assert main(["--scenes", str(seed)]) == 1
    told = capsys.readouterr().out
    assert "opts_out=True" in told
    assert f"Scene {seed} fails Cheapest" in told


@pytest.mark.parametrize("module", ["model", "fit", "rights", "search", "rules"])
def test_the_judge_shares_no_code_with_the_scheduler(module):
    tree = ast.parse((Path(__file__).parent / f"{module}.py").read_text())
    imports = [each for each in ast.walk(tree) if isinstance(each, ast.Import | ast.ImportFrom)]
    allowed = ("dataclasses", "itertools", "oracle")
    sources = {getattr(each, "module", None) or each.names[0].name for each in imports}
    assert {each.partition(".")[0] for each in sources} <= set(allowed)
