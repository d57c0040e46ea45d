"""`why` gives the scheduler's verdict on a waiting pod, and each of its remedies works.

Set WHY_SEEDS to run more seeds, as a count or as a range such as 100-200.
"""

import os
import re
from collections import Counter
from contextlib import closing

import pytest

from support.asking import texts, why_waits
from support.following import PHRASES, User
from support.queues import queue, queue_file
from support.random_story import RandomStory
from support.stage import Stage, in_gang
from support.teams import asks, gpu_nodes, team, write
from wakeline.events.facts.evictions import DisruptionBudget
from wakeline.events.types.evictions import BudgetObserved
from wakeline.events.types.queues import QueueFileAccepted
from wakeline.services.common.formats.queue_file.reading import read_queue_file
from wakeline.services.common.scheduling.attempt import attempt
from wakeline.services.common.scheduling.core import Core, Cycle
from wakeline.services.common.scheduling.fitting import Fitting
from wakeline.services.common.scheduling.pre_enqueue import workload_of
from wakeline.services.common.scheduling.work import finish

SEEDS = range(*map(int, os.environ.get("WHY_SEEDS", "20").split("-")))
PODS_ASKED_AT_ONCE = 3
# For each of the scheduler's codes, the words with which `why` must give its own verdict.
VERDICTS = {
    "QuotaFull": r"is limited to .*, and too little is left",
    "QuotaTooSmall": r"is limited to .*, and it asks for",
    "TooManyApplications": r"no more may start yet",
    "QueueHeldForGang": r"is held back for",
    "NoNodeFits": r"^0/\d+ nodes are available",
    "GangDoesNotFit": r"needs \d+ pods? placed together",
    "GangIncomplete": r"its gang is not complete",
    "Preempting": r"other pods are being evicted for it",
    "SchedulingGated": r"it has the scheduling gates",
}
OF_QUOTA = ("QuotaFull", "QuotaTooSmall", "TooManyApplications", "QueueHeldForGang")
STARTS = "starts"


def outcome(user, node=None):
    """What the core says on the workload's turn, so that no other pod takes the room first."""
    state = user.stage.state
    with closing(Core(state, state.time_ms)) as core:
        cycle = Cycle(core, user.stage.now_ms)
        workload = workload_of(cycle, user.name)
        assert workload, "the scheduler still does not try it"
        if node:
            assert Fitting(cycle, workload).filter_node(workload.pods[0], node) == ""
        refusal = finish(attempt(cycle, workload))
        return STARTS if cycle.placed else refusal.wait.code if refusal else "is given up"


def check_verdict(stage, name, reason, case, seen):
    wait = stage.wait(name)
    if wait.code in VERDICTS:
        assert re.search(VERDICTS[wait.code], reason)
    else:
        assert reason == wait.message
    assert not any(text.startswith("It fits") for text in texts(case.findings))
    if "Reserved" in wait.nodes:
        assert any("is kept for" in text for text in texts(case.findings))
        seen["Reserved"] += 1
    seen[wait.code] += 1


def check_remedies(stage, name, case, seen, queues):
    """What bars the pod, its queue and the nodes each need a change of their own."""
    tried = [each for each in case.remedies if not each.text.endswith("This was not tried.")]
    bars = [each for each in tried if each.text.startswith(("Remove its sched", "Clear what"))]
    of_queue = [each for each in tried if each.text.endswith("Its queue then admits it.")]
    others = [each for each in tried if each not in bars + of_queue]

    def after(*remedies):
        user = User(stage, name, queues)
        for remedy in (*bars, *remedies):
            user.follow(remedy)
        seen.update(user.done)
        return user

    findings = " ".join(texts(case.findings))
    if "With that changed, it fits" in findings:
        assert outcome(after()) == STARTS
    for remedy in of_queue:
        result = outcome(after(remedy))
        assert result not in OF_QUOTA, remedy.text
        if "Only its queue is in the way" in findings:
            assert result == STARTS, remedy.text
    for remedy in others:
        if remedy.text.startswith("Create"):
            assert outcome(after(remedy)) != "GangIncomplete", remedy.text
        elif "The room that is kept for it" in findings:
            assert outcome(after(remedy)) != "Preempting", remedy.text
        else:
            node = re.search(r"It then fits on (\S+)\.$", remedy.text)
            assert outcome(after(*of_queue[-1:], remedy), node and node[1]) == STARTS, remedy.text


def play(seed, seen):
    story = RandomStory(seed, extras=True, reviews=False)
    stage, chance = story.stage, story.chance
    for step in range(12):
        for _ in range(4):
            story.change()
        stage.run(chance.choice([0, 1, 12]))
        pending, digest = stage.state.cluster.pending, stage.state.digest()
        names = sorted(name for name, pod in pending.items() if pod.fact.spec.managed)
        for name in chance.sample(names, min(len(names), PODS_ASKED_AT_ONCE)):
            reason, case = why_waits(stage, name)
            try:
                check_verdict(stage, name, reason, case, seen)
                check_remedies(stage, name, case, seen, story.queues)
            except Exception as error:
                error.add_note(f"Seed {seed}, step {step}, pod {name}: {stage.wait(name)}")
                error.add_note("\n".join([reason, *texts(case.findings + case.remedies)]))
                raise
        assert stage.state.digest() == digest


@pytest.mark.timeout(0)
def test_why_agrees_with_the_scheduler_and_its_remedies_work():
    seen = Counter()
    for seed in SEEDS:
        play(seed, seen)
    assert {*PHRASES, *VERDICTS, "Reserved"} - set(seen) == set()


@pytest.mark.parametrize(
    "seed",
    [
        pytest.param(110, id="a reserved pod counts toward its spread"),
        pytest.param(306, id="its own gang holds the room"),
    ],
)
def test_rare_stories(seed):
    play(seed, Counter())


def test_a_pod_behind_a_gangs_held_quota_is_not_told_that_it_fits():
    stage, queues = Stage(16), [queue("q", max={"vcore": 4})]
    stage.fold(QueueFileAccepted(read_queue_file(queue_file(*queues))))
    in_queue, marks = {"wakeline.dev/queue": "root.q"}, in_gang("g", 2)
    marks["labels"] |= in_queue
    stage.pod("old", 2, labels=in_queue)
    stage.run(1)
    stage.pods("member", 2, 2, **marks)
    stage.run(11)
    stage.pod("late", 1, labels=in_queue)
    stage.run()
    reason, case = why_waits(stage, "late")
    assert (stage.wait("late").code, stage.wait("late").message) == ("QueueHeldForGang", reason)
    held = "Queue root.q holds 4 cpu back for gang default/g, which comes first."
    assert held in texts(case.findings)
    assert texts(case.remedies) == [
        "Raise the limit of queue root.q to 7 cpu. Its queue then admits it."
    ]
    check_remedies(stage, "late", case, Counter(), queues)


def test_a_gang_whose_spare_member_exceeds_the_quota_is_not_told_that_it_fits():
    stage, queues = Stage(16), [queue("q", max={"vcore": 3})]
    stage.fold(QueueFileAccepted(read_queue_file(queue_file(*queues))))
    marks = in_gang("g", 2)
    marks["labels"]["wakeline.dev/queue"] = "root.q"
    stage.pod("choosy", 1, nodeSelector={"disk": "ssd"}, **marks)
    stage.pod("small", 1, **marks)
    stage.pod("spare", 3, **marks)
    stage.run()
    reason, case = why_waits(stage, "small")
    assert (stage.wait("small").code, stage.wait("small").message) == ("QuotaTooSmall", reason)
    check_remedies(stage, "small", case, Counter(), queues)


def test_a_gang_that_fits_only_if_packed_is_not_told_to_add_a_node():
    stage = Stage(6, 6)
    for number, cpu in enumerate((3, 3, 2, 2, 2)):
        stage.pod(f"member{number}", cpu, **in_gang("g", 5))
    _, case = why_waits(stage, "member4")
    assert "It fits on n0, by Wakeline's rules." in texts(case.findings)
    assert case.remedies == []
    stage.run()
    assert len(stage.placed()) == 5


@pytest.mark.parametrize(
    ("gpus", "properties", "waited_s", "told"),
    [
        (8, {}, 1, "covers this work. It may reclaim from 1970-01-01T00:17:10"),
        (8, {}, 1, "borrows 8 nvidia.com/gpu: 2 pods that could go"),
        (8, {"preemption.policy": "disabled"}, 60, "borrows 8 nvidia.com/gpu: 2 pods behind a"),
        (8, {"preemption.priority": "respect"}, 60, "2 pods of a priority that is respected"),
        (4, {}, 60, "is asked for 8 nvidia.com/gpu more, so its guarantee does not cover"),
    ],
)
def test_why_says_what_keeps_a_guarantee_from_being_reclaimed(gpus, properties, waited_s, told):
    stage = gpu_nodes(Stage(), 2)
    write(stage, team("a", gpus=8, properties=properties), team("b", gpus=gpus))
    stage.pods("borrower", 2, priority=5, **asks(8, "a"))
    stage.run()
    stage.pod("claimant", **asks(8, "b"))
    stage.run(waited_s)
    assert told in " ".join(texts(why_waits(stage, "claimant")[1].findings))


def test_a_borrower_is_judged_with_the_gang_that_would_fall_with_it():
    stage = gpu_nodes(Stage(), 2)
    write(stage, team("a", gpus=8), team("b", gpus=8))
    for number in range(2):
        stage.pod(
            f"member{number}", on=f"n{number}", phase="Running", **asks(8, "a", in_gang("g", 2))
        )
    stage.fold(BudgetObserved(DisruptionBudget("uid", "default", "one-at-a-time", (), allowed=1)))
    stage.pod("claimant", **asks(8, "b"))
    stage.run(60)
    assert not stage.victims()
    assert "2 pods under a disruption budget" in " ".join(
        texts(why_waits(stage, "claimant")[1].findings)
    )


def test_why_names_the_older_work_for_which_a_guarantee_is_earmarked():
    stage = gpu_nodes(Stage(), 2)
    write(stage, team("a", gpus=16), team("b"))
    stage.pod("own", on="n0", **asks(1, "a"))
    stage.pod("theirs", on="n1", **asks(8, "b"))
    stage.pods("big", 2, **asks(8, "a", in_gang("g", 2)))
    stage.run(1000)
    stage.pod("later", **asks(8, "a"))
    stage.run(60)
    told = " ".join(texts(why_waits(stage, "later")[1].findings))
    assert "has earmarked 16 nvidia.com/gpu for gang default/g" in told
    assert "its guarantee does not cover this work" in told


def test_why_names_a_budget_that_lets_too_few_borrowers_go():
    stage = gpu_nodes(Stage(), 1)
    write(stage, team("a"), team("b", gpus=8))
    stage.pods("borrower", 2, on="n0", **asks(4, "a"))
    stage.fold(BudgetObserved(DisruptionBudget("uid", "default", "gently", (), allowed=1)))
    stage.pod("claimant", **asks(8, "b"))
    stage.run(60)
    told = " ".join(texts(why_waits(stage, "claimant")[1].findings))
    assert "budget default/gently lets only 1 of 2" in told


def test_why_advises_a_run_time_that_gets_a_pod_backfilled():
    stage = gpu_nodes(Stage(), 2)
    stage.pod("running", **asks(1, run_time="1h"))
    stage.run()
    stage.pods("big", 2, **asks(8, marks=in_gang("g", 2)))
    stage.run(100)
    stage.pod("later", **asks(8))
    stage.run()
    assert "run-time well under 3,500 s" in " ".join(texts(why_waits(stage, "later")[1].remedies))
    stage.pod("later", **asks(8, run_time="50m"))
    stage.run()
    assert stage.placed("later") == ["later"]


def test_why_never_advises_removing_work_that_is_within_its_guarantee():
    stage = gpu_nodes(Stage(), 2)
    write(stage, team("a", gpus=8), team("b"), team("c"))
    stage.pod("promised", on="n0", **asks(8, "a"))
    stage.pods("borrower", 2, on="n1", **asks(4, "b"))
    stage.pod("asker", **asks(8, "c"))
    stage.run(5)
    advice = " ".join(texts(why_waits(stage, "asker")[1].remedies))
    assert ("borrower0" in advice, "promised" in advice) == (True, False)


def test_why_names_the_required_topology_and_the_rack_that_a_gang_is_in():
    stage, marks = Stage(4), in_gang("g", 2)
    marks["annotations"]["wakeline.dev/required-topology"] = "rack"
    for name in ("a0", "a1", "b0"):
        stage.node(name, 4, labels={"rack": name[0]})
    stage.pod("other", 4, on="a1")
    stage.pods("g", 2, 4, **marks)
    stage.run()
    for _ in ("while all wait", "for a replacement"):
        case = why_waits(stage, "g1")[1]
        told = " ".join(texts(case.findings))
        assert "needs the node label rack, which keeps it off node n0" in told
        assert "the rest of its gang in rack=a, which keeps it off node b0" in told
        assert "Remove the pod default/other" in " ".join(texts(case.remedies))
        stage.pod("g0", 4, on="a0", **marks)
        stage.run()
