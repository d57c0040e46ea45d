from contextlib import closing

import pytest

from support.queues import queue_file
from support.teams import GPU, team
from wakeline.events.facts.evictions import DisruptionBudget
from wakeline.events.facts.membership import GangMark, Membership
from wakeline.events.facts.nodes import Node
from wakeline.events.facts.pods import Pod, PodSpec
from wakeline.events.facts.selectors import Selector
from wakeline.events.types.cluster import NodeObserved, NodeRemoved
from wakeline.events.types.evictions import BudgetObserved
from wakeline.events.types.lifecycle import BrakeSet
from wakeline.events.types.queues import QueueFileAccepted
from wakeline.projections.state import State
from wakeline.services.common.formats.queue_file.reading import read_queue_file
from wakeline.services.common.scheduling.forward.run import ForwardRun
from wakeline.services.common.scheduling.forward.tasks import Task
from wakeline.services.common.scheduling.work import finish

T0 = 1_000_000_000


def node(name):
    return NodeObserved(Node(name, name, {GPU: 8, "pods": 110}))


def cluster(nodes=1):
    state = State()
    file = read_queue_file(queue_file(team("owner", gpus=8), team("guest")))
    state.apply([QueueFileAccepted(file), *(node(f"n{n}") for n in range(nodes))], T0)
    return state


def task(name, at_s, needs_s, queue="guest", gang=None, **fields):
    marks = Membership(f"root.{queue}", gang=gang)
    spec = PodSpec("wakeline", True, {GPU: 8, "pods": 1}, membership=marks)
    pod = Pod(name, "default", name, name, spec, created_ms=T0 + 1000 * at_s)
    return Task(pod, pod.created_ms, needs_s and 1000 * needs_s, **fields)


def play(state, tasks, changes=(), **options):
    changes = [(T0 + 1000 * at_s, event) for at_s, event in changes]
    with closing(ForwardRun(state, T0, tasks, changes, **options)) as forward:
        finish(forward.play())
    return [spans(each) for each in tasks]


def spans(task):
    return [((r.start_ms - T0) / 1000, r.end_ms and (r.end_ms - T0) / 1000) for r in task.runs]


def test_work_waits_its_turn_and_leaves_nothing_behind():
    state = cluster()
    assert play(state, [task("a", 0, 100), task("b", 5, 50)]) == [[(0, 100)], [(100, 150)]]
    assert not (state.cluster.pods or state.applications.declared)


@pytest.mark.parametrize(("restarts", "ends_s"), [(False, 1060), (True, 1190)])
def test_a_victim_leaves_after_its_grace_and_comes_back(restarts, ends_s):
    guest, owner = task("guest", 0, 1000, grace_ms=10_000), task("owner", 100, 50, "owner")
    found = play(cluster(), [guest, owner], restarts=restarts)
    assert found == [[(0, 140), (190, ends_s)], [(140, 190)]]
    assert guest.runs[0].cause == "QueueGuarantee"


def test_a_victim_works_on_until_its_eviction_lands():
    guest, owner = task("guest", 0, 1000, grace_ms=10_000), task("owner", 100, 50, "owner")
    found = play(cluster(), [guest, owner], eviction_ms=2000)
    assert found == [[(0, 142), (192, 1060)], [(142, 192)]]


def test_a_gang_is_evicted_whole_and_starts_again_whole():
    mark = GangMark("label", "pair", size=2)
    tasks = [task(name, 0, 1000, gang=mark) for name in "ab"] + [task("c", 100, 50, "owner")]
    assert play(cluster(2), tasks) == [*[[(0, 130), (180, 1050)]] * 2, [(130, 180)]]


def test_work_on_a_lost_node_goes_on_when_another_comes():
    changes = [(40, NodeRemoved("n0", "n0")), (70, node("n1"))]
    assert play(cluster(), [task("a", 0, 100)], changes) == [[(0, 40), (70, 130)]]


def test_a_follower_comes_after_its_leader_and_a_deleted_pod_waits_no_longer():
    second = task("second", 0, 10).pod
    follower = Task(second, None, 10_000)
    tasks = [task("first", 0, 100, follower=(5000, follower)), follower]
    tasks.append(task("withdrawn", 1, 10, leaves_ms=T0 + 50_000))
    assert play(cluster(), tasks) == [[(0, 100)], [(105, 115)], []]


def test_a_budget_is_whole_again_once_its_victim_runs_again():
    budget = BudgetObserved(DisruptionBudget("b", "default", "b", Selector(), allowed=1))
    tasks = [task("guest", 0, 1000), task("x", 100, 50, "owner"), task("y", 300, 50, "owner")]
    assert play(cluster(), tasks, [(0, budget)])[1:] == [[(130, 180)], [(330, 380)]]


def test_nothing_starts_while_the_brake_is_on():
    changes = [(0, BrakeSet("all")), (60, BrakeSet("none"))]
    assert play(cluster(), [task("a", 1, 10)], changes) == [[(60, 70)]]


def test_a_run_ends_though_work_waits_for_ever():
    assert play(cluster(), [task("endless", 0, None), task("b", 1, 10)]) == [[(0, None)], []]


def test_a_run_that_is_dropped_at_every_step_comes_to_the_same():
    def tasks():
        return [task(f"j{n}", 20 * n, 90, ("guest", "owner")[n % 2]) for n in range(8)]

    stepped = tasks()
    with closing(ForwardRun(cluster(), T0, stepped)) as forward:
        while any(each.over_ms is None for each in stepped):
            before = forward.work
            steps = forward.play()
            for _ in range(3):
                next(steps, None)
            assert forward.work > before
    assert list(map(spans, stepped)) == play(cluster(), tasks())
