"""The checker can fail: take a safeguard out of the product, and a seed must catch it."""

import pytest
from msgspec.structs import replace

from wakeline.events.gate import Gate
from wakeline.events.terms import Ignored, Terms
from wakeline.projections import cluster as cluster_fold
from wakeline.projections import cluster_tables
from wakeline.projections.applications import Applications
from wakeline.services.common.kube.reading import pods as pod_reading
from wakeline.services.common.kube.reading.constraints import read_constraints
from wakeline.services.controller.workers.lifecycle import LIFECYCLE
from wakeline.services.scheduler import service as scheduler
from wakeline.services.shim.unbound import UnboundPods
from wakeline.services.simulation.cluster.api_server import ApiServer
from wakeline.services.simulation.fuzz.checker import Violation
from wakeline.services.simulation.fuzz.seeds import run_seed


def without_the_gate(patch):
    patch.setattr(Gate, "require", lambda *_: None)


def without_fencing(patch):
    judge = Terms.judge

    def lenient(self, writer, record):
        verdict = judge(self, writer, record)
        late = verdict in (Ignored.OLD_TERM, Ignored.REPEAT, Ignored.GAP)
        return None if late and record.count and writer in self.current else verdict

    patch.setattr(Terms, "judge", lenient)


def without_the_uid_check(patch):
    """A bind names its pod by name alone, so it can reach a successor."""
    bind = ApiServer.bind
    patch.setattr(
        ApiServer,
        "bind",
        lambda self, namespace, name, uid, version, node: bind(self, namespace, name, "", "", node),
    )


def without_the_suspension_latch(patch):
    for empty in (False, True):
        patch.setitem(LIFECYCLE, ("Suspending", False, empty), "Active")


def without_the_reservation_rule(patch):
    """Room is given up on an unknown outcome, without revoking the bind."""

    async def only_look(self, pod):
        unbound = await self._read(pod)
        return unbound.version if unbound else ""

    patch.setattr(UnboundPods, "touch", only_look)


def with_placements_that_overbook(patch):
    """The scheduler, the fold and the shim all take nodes to be larger than they are."""
    node_state = cluster_fold.NodeState

    def larger(fact, *positions):
        return node_state(replace(fact, allocatable=fact.allocatable | {"cpu": 10**6}), *positions)

    patch.setattr(cluster_fold, "NodeState", larger)


def with_usage_that_leaks(patch):
    patch.setattr(cluster_tables, "subtract_amounts", lambda *_: None)


def without_anti_affinity(patch):
    patch.setattr(
        pod_reading, "read_constraints", lambda *a: read_constraints(*a) | {"anti_affinity": ()}
    )


def without_topology(patch):
    patch.setattr(pod_reading, "with_topology", lambda pod, *_: pod)


def with_snapshots_that_forget_applications(patch):
    patch.setattr(Applications, "restore", lambda *_: None)


def with_a_scheduler_that_decides_blind(patch):
    patch.setattr(scheduler, "_may_decide", lambda writer: writer.at_head)


def with_pods_that_fit_and_wait(patch):
    patch.setattr(
        pod_reading, "read_constraints", lambda *a: read_constraints(*a) | {"unsupported": ("x",)}
    )


CASES = [
    (without_topology, "Racks", [], "OneDomain"),
    (without_the_gate, "Pods", ["node_flap"], "Holds"),
    (without_fencing, "Pods", ["pause", "bad_log_link"], "Fencing"),
    (without_the_uid_check, "Pods", ["held_call"], "Identity"),
    (without_the_suspension_latch, "WorkerSets", ["crash"], "Suspension"),
    (without_the_reservation_rule, "Pods", ["held_call"], "Reservation"),
    (with_placements_that_overbook, "Pods", [], "Usage"),
    (with_usage_that_leaks, "Pods", [], "Usage"),
    (without_anti_affinity, "AntiAffinity", [], "Binds"),
    (with_snapshots_that_forget_applications, "Pods", [], "OneDigest"),
    (with_a_scheduler_that_decides_blind, "Pods", ["new_era"], "NobodyActsBlind"),
    (with_pods_that_fit_and_wait, "Pods", [], "NothingStranded"),
]


@pytest.mark.parametrize(
    ("damage", "workload", "faults", "rule"), CASES, ids=[case[0].__name__ for case in CASES]
)
def test_a_removed_safeguard_is_caught(damage, workload, faults, rule, monkeypatch):
    def play(seed):
        return run_seed(seed, workloads=[workload], faults=faults).failure

    def caught(seed):
        failure = play(seed)
        return isinstance(failure, Violation) and failure.rule == rule

    with monkeypatch.context() as patch:
        damage(patch)
        seed = next(filter(caught, range(150)), None)
    assert seed is not None
    assert play(seed) is None
