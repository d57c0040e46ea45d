"""Each queue's metrics, and the alert as it is shipped, on what the real planner decides."""

import asyncio
import json
import random
import re
import subprocess

import pytest

from support.device_objects import GPUS, DeviceStage, request
from support.programs import CHECKOUT, require_program
from support.queues import queue as plain_queue
from support.scraping import samples
from support.stage import Stage, in_gang
from support.teams import GPU, asks, gpu_nodes, team, write
from wakeline.events.facts.evictions import DisruptionBudget
from wakeline.events.facts.pods import Owner
from wakeline.events.facts.selectors import Selector
from wakeline.events.types.evictions import BudgetObserved
from wakeline.events.types.placements import PodPlaced
from wakeline.projections import queue_ledger
from wakeline.services.common.telemetry import exposition, queue_metrics
from wakeline.services.common.telemetry.exposition import render
from wakeline.services.common.telemetry.queue_metrics import QueueMetrics

STARVED = "wakeline_queue_starved_seconds"
HOST = "kubernetes.io/hostname"


class Watched:
    def __init__(self, *queues, stage=None, **partition):
        self.stage = stage = stage or gpu_nodes(Stage(reviews=False), 2)
        write(stage, *queues, **partition)
        self.metrics = QueueMetrics(lambda: stage.state, lambda: stage.now_ms, judges=True)

    def run(self, seconds=0):
        for event in self.stage.run(seconds):
            if isinstance(event, PodPlaced):
                self.metrics.count_start(self.stage.state, event.uid, self.stage.now_ms)

    def text(self):
        return asyncio.run(render(self.metrics.collect_in_steps())).decode()

    def scrape(self):
        return samples(self.text())


def shared(ours=None, theirs=None, *, borrowed=4, **partition):
    """Of 16 GPUs, `a` is guaranteed 8. `b` borrows, in pods of 4 that may never be evicted."""
    theirs = {"properties": {"preemption.policy": "disabled"}} if theirs is None else theirs
    it = Watched(team("a", **{"gpus": 8} | (ours or {})), team("b", **theirs), **partition)
    it.stage.pods("b", borrowed, **asks(4, "b"))
    it.run()
    return it


def borrowers_that_may_not_be_evicted():
    it = shared()
    it.stage.pod("ours", **asks(4, "a"))
    return it


def a_disruption_budget():
    it = shared(theirs={})
    it.stage.fold(BudgetObserved(DisruptionBudget("pdb", "default", "pdb", Selector())))
    it.stage.pods("ours", 2, **asks(4, "a", in_gang("g", 2)))
    return it


def victims_that_never_leave():
    it = shared(theirs={})
    it.stage.pod("ours", **asks(8, "a"))
    return it


def borrowers_scattered_over_the_nodes():
    it = shared(borrowed=0)
    for node in ("n0", "n1"):
        it.stage.pod(f"on-{node}", on=node, **asks(1, "b"))
    it.stage.pod("ours", **asks(8, "a"))
    return it


def a_sibling_that_fills_the_parents_max():
    never = {"preemption.policy": "disabled"}
    it = Watched(team("p", team("a", gpus=4), team("b", properties=never), max={GPU: 8}))
    it.stage.pod("b", **asks(8, "p.b"))
    it.run()
    it.stage.pod("ours", **asks(4, "p.a"))
    return it


def cordoned_nodes():
    it = shared(borrowed=0)
    for node in ("n0", "n1"):
        it.stage.node(node, 96, resources={GPU: 8}, unschedulable=True)
    it.stage.pod("ours", **asks(4, "a"))
    return it


def work_beyond_the_guarantee():
    it = shared(borrowed=2)
    it.stage.pods("ours", 5, **asks(4, "a"))
    return it


def a_gang_beyond_the_guarantee():
    it = shared()
    it.stage.pods("ours", 3, **asks(4, "a", in_gang("g", 3)))
    return it


def a_gang_that_lacks_members():
    it = shared()
    it.stage.pod("ours", **asks(4, "a", in_gang("g", 2)))
    return it


def its_own_limit_for_a_user():
    it = shared({"limits": [{"users": ["*"], "maxresources": {GPU: 4}}]}, borrowed=3)
    it.stage.pods("ours", 2, **asks(4, "a"))
    return it


def its_own_max_of_another_resource():
    it = shared({"max": {"vcore": 1}}, borrowed=3)
    it.stage.pods("ours", 2, **asks(4, "a"))
    return it


def its_own_use_of_the_parents_max():
    it = Watched(team("p", team("a", gpus=8), team("b"), max={"vcore": 1}))
    it.stage.pods("ours", 2, **asks(4, "p.a"))
    return it


def a_selector_that_no_node_matches():
    it = shared()
    it.stage.pod("ours", nodeSelector={"zone": "none"}, **asks(4, "a"))
    return it


def a_pod_larger_than_any_node():
    it = shared()
    it.stage.pod("ours", 200, **asks(4, "a"))
    return it


def a_pod_that_leaves_no_room_for_a_daemon_set():
    it = shared(borrowed=0)
    for node in ("n0", "n1"):
        owner = {"owner": Owner(kind="DaemonSet", name="logs", uid="logs")}
        it.stage.pod(f"logs-{node}", on=node, scheduler="default-scheduler", fact=owner)
    it.stage.pod("ours", 96, **asks(4, "a"))
    return it


def a_pod_that_never_preempts():
    it = shared(theirs={})
    it.stage.pod("ours", preemptionPolicy="Never", **asks(4, "a"))
    return it


def its_own_pods_scattered_over_the_nodes():
    it = shared({"gpus": 16}, borrowed=1)
    for node in ("n0", "n1"):
        it.stage.pod(f"on-{node}", on=node, **asks(1, "a"))
    it.stage.pod("ours", **asks(8, "a"))
    return it


def its_own_anti_affinity():
    it = shared(borrowed=0)
    it.stage.node("no-gpus", 96)
    term = {"labelSelector": {"matchLabels": {"app": "x"}}, "topologyKey": HOST}
    apart = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
    it.stage.pods("ours", 3, affinity=apart, **asks(1, "a", {"labels": {"app": "x"}}))
    return it


def its_own_large_job_that_holds_the_room():
    it = shared(borrowed=1)
    it.stage.pods("large", 2, **asks(8, "a", in_gang("g", 2)))
    # Each hold lasts as long as the job has waited.
    it.run(6000)
    it.stage.pod("ours", **asks(1, "a"))
    return it


def with_devices():
    ours = plain_queue("a", guaranteed={GPUS: 2})
    theirs = team("b", properties={"preemption.policy": "disabled"})
    it = Watched(ours, theirs, stage=DeviceStage(2, reviews=False))
    it.stage.asks("theirs", request(count=2), **asks(0, "b"))
    it.run()
    return it


def borrowed_devices():
    it = with_devices()
    it.stage.asks("ours", **asks(0, "a"))
    return it


def a_claim_that_no_device_matches():
    it = with_devices()
    it.stage.asks("ours", request("device.driver == 'other'"), **asks(0, "a"))
    return it


FIRES = (
    borrowed_devices,
    *(borrowers_that_may_not_be_evicted, a_disruption_budget, victims_that_never_leave),
    *(borrowers_scattered_over_the_nodes, a_sibling_that_fills_the_parents_max, cordoned_nodes),
)
QUIET = (
    a_claim_that_no_device_matches,
    *(work_beyond_the_guarantee, a_gang_beyond_the_guarantee, a_gang_that_lacks_members),
    *(its_own_limit_for_a_user, its_own_max_of_another_resource, a_selector_that_no_node_matches),
    *(a_pod_larger_than_any_node, a_pod_that_leaves_no_room_for_a_daemon_set),
    *(a_pod_that_never_preempts, its_own_pods_scattered_over_the_nodes, its_own_anti_affinity),
    *(its_own_large_job_that_holds_the_room, its_own_use_of_the_parents_max),
)


@pytest.mark.parametrize("scene", [*FIRES, *QUIET], ids=lambda scene: scene.__name__)
def test_the_alert_fires_only_if_the_wait_is_not_the_queues_own_doing(scene, tmp_path):
    it, series = scene(), {}
    for _ in range(21):
        it.run(60)
        seen = it.scrape()
        for name in (name for name in seen if name.startswith(STARVED)):
            series.setdefault(name.split()[1], []).append(seen[name])
    ((queue, values),) = series.items()
    assert any(uid.startswith("ours") for uid in it.stage.state.cluster.pending)
    if scene in QUIET:
        assert set(values) == {0}
        return

    def firing(minute, queues):
        expr = 'count by (queue) (ALERTS{alertname="WakelineGuaranteeStarved",alertstate="firing"})'
        expected = [{"labels": f'{{queue="{each}"}}', "value": 1} for each in queues]
        return {"expr": expr, "eval_time": f"{minute}m", "exp_samples": expected}

    given = {"series": f'{STARVED}{{queue="{queue}"}}', "values": " ".join(map(str, values))}
    case = {"interval": "1m", "input_series": [given]}
    case["promql_expr_test"] = [firing(14, []), firing(20, [queue])]
    rules = {"rule_files": [str(CHECKOUT / "deploy/alerts.yaml")], "tests": [case]}
    (tmp_path / "case.yaml").write_text(json.dumps(rules))
    command = [require_program("promtool"), "test", "rules", tmp_path / "case.yaml"]
    result = subprocess.run(command, capture_output=True, text=True)
    assert result.returncode == 0, f"{values}\n{result.stdout}{result.stderr}"


def test_a_busy_queue_that_keeps_reclaiming_is_not_starved():
    it = Watched(team("a", gpus=8), team("b"))
    stage, longest = it.stage, 0
    stage.pods("b", 4, **asks(4, "b"))
    it.run()
    stage.pods("ours", 50, **asks(4, "a"))
    for _ in range(20):
        it.run(60)
        assert stage.victims()
        longest = max(longest, it.scrape()[f"{STARVED} root.a"])
        while stage.victims():
            stage.remove(*stage.victims())
            it.run()
        # Its job ends, and a borrower is back on the GPUs before the next can have them.
        for name in stage.placed("ours"):
            node = stage.node_of(name)
            stage.remove(name)
            stage.pod(f"b-after-{name}", on=node, **asks(4, "b"))
    assert longest < 120


def test_use_demand_and_held_idle_gpus():
    it = Watched(team("p", team("a", gpus=4), team("b", gpus=2)), team("c"))
    it.stage.pod("a", on="n0", **asks(6, "p.a"))
    it.stage.pod("b", on="n1", **asks(1, "p.b"))
    it.stage.pods("large", 2, **asks(8, "c", in_gang("g", 2)))
    it.run(100)
    it.stage.pod("late", **asks(8, "c"))
    it.stage.pod("lost", **asks(3, "typo"))
    it.run(20)
    seen = it.scrape()
    wanted = {
        f"usage root.p {GPU}": 7,
        f"borrowed root.p.a {GPU}": 2,
        f"borrowed root.p.b {GPU}": 0,
        f"borrowed root.p {GPU}": 2,
        f"demand root.c {GPU}": 24,
        f"demand root {GPU}": 27,
        f"held_idle root.c {GPU}": 9,
        f"held_idle root {GPU}": 9,
        f"held_idle root.p {GPU}": 0,
        "waiting_pods root.c": 3,
        "longest_wait_seconds root.c": 120,
        "longest_wait_seconds root.p": 0,
    }
    assert {name: seen.get(f"wakeline_queue_{name}") for name in wanted} == wanted
    assert not [name for name in seen if "typo" in name]
    it.stage.remove("a", "b", "large0", "large1")
    it.run()
    seen = it.scrape()
    waits = ["bucket 10.0 root.c", "bucket 60.0 root.c", "sum root.c", "count root", "count root.p"]
    assert [seen[f"wakeline_queue_wait_seconds_{each}"] for each in waits] == [0, 1, 20, 1, 0]


def test_queues_that_rules_make_have_series_within_a_bound(monkeypatch):
    monkeypatch.setattr(queue_metrics, "MOST_QUEUES", 4)
    it = Watched(team("a"), placementrules=[{"name": "provided", "create": True}])
    odd = {f"example.com/r{number}": 1 for number in range(40)}
    for turn in range(3):
        for number in range(10):
            it.stage.pod(f"p{number}", **asks(0, f"made{turn}-{number}"))
        it.stage.pod("odd", **asks(0, "a") | {"resources": odd})
        it.run()
        seen = it.scrape()
        queues = {word for name in seen for word in name.split() if word.startswith("root")}
        assert queues == {"root", "root.a", f"root.made{turn}-0", f"root.made{turn}-1"}
        assert seen["wakeline_queue_wait_seconds_count root"] == 10 * (turn + 1)
        assert sum(name.startswith("wakeline_queue_demand root.a ") for name in seen) == 16
        it.stage.remove("odd", *(f"p{number}" for number in range(10)))


def test_a_scrape_leaves_nothing_behind_and_the_manual_names_each_metric():
    it = borrowers_that_may_not_be_evicted()
    it.run(60)
    text = it.text()
    followers = len(it.stage.state.cluster.on_change)
    it.scrape()
    assert len(it.stage.state.cluster.on_change) == followers
    manual = (CHECKOUT / "docs/reference/metrics.md").read_text()
    assert [n for n in re.findall(r"^# TYPE (\w+)", text, re.M) if f"`{n}`" not in manual] == []


@pytest.mark.parametrize("seed", range(6))
def test_pods_may_come_and_go_between_the_steps_of_a_scrape(seed, monkeypatch):
    monkeypatch.setattr(queue_ledger, "_PODS_IN_A_STEP", 2)
    it, chance = shared(borrowed=3), random.Random(seed)
    it.stage.pods("small", 4, **asks(1, "a"))
    for n in range(1, 5):
        it.stage.pods(f"g{n}-", 2, **asks(n % 2 + 1, "a", in_gang(f"g{n}", 2)))
        it.stage.pods(f"lone{n}-", 2, **asks(n, "a"))
    it.run(60)
    for step, _ in enumerate(it.metrics.collect_in_steps()):
        pods = it.stage.state.cluster.pods
        if pods and chance.random() < 0.6:
            it.stage.remove(chance.choice(sorted(pods)))
        it.stage.pod(f"new{step}", **asks(chance.randint(0, 2), chance.choice("ab")))
        it.stage.run(1)
    state = it.stage.state
    found = it.scrape()
    it.metrics = QueueMetrics(lambda: state, lambda: it.stage.now_ms, judges=True)
    fresh = {key: value for key, value in it.scrape().items() if "_seconds" not in key}
    assert step > 15
    assert fresh.items() <= found.items()


async def test_a_long_scrape_lets_other_work_run(monkeypatch):
    monkeypatch.setattr(exposition, "_STEP_S", 0)
    it = borrowers_that_may_not_be_evicted()
    scrape, turns = asyncio.ensure_future(render(it.metrics.collect_in_steps())), 0
    while not scrape.done():
        await asyncio.sleep(0)
        turns += 1
    assert turns > scrape.result().count(b"# TYPE") > 10
