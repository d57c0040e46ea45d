"""Running WorkerSets are recovered from an empty log, whichever service starts first."""

import asyncio
import itertools
import json
from collections import Counter

import pytest

from support.logs import opened, read_all
from support.nats import NatsServer
from support.programs import until
from support.real_workers import PODS, SETS, kubectl, running, start_pods, until_condition
from support.services import Services
from support.workers import group, worker_set
from wakeline.projections.fold import Fold

pytestmark = pytest.mark.real
ROLES = ("controller", "shim", "scheduler")
LAST = {
    "apiVersion": "scheduling.k8s.io/v1",
    "kind": "PriorityClass",
    "metadata": {"name": "last"},
    "value": -1,
}


def state_in(address):
    async def fold_all():
        async with opened(address) as log:
            fold = Fold("")
            for entry in await read_all(log):
                fold.apply(entry)
            return fold.state

    return asyncio.run(fold_all())


def has_started(state, role):
    writers = state.writers
    return role in writers.terms.current if role == "scheduler" else writers.in_sync(role)


def groups(extra):
    # Each pod of `wide` takes a quarter of the node, so usage that was lost would show.
    return [
        group("head", 1, minReplicas=1),
        group("wide", 1, cpu="16", minReplicas=1, hostsPerReplica=3),
        group("extra", extra),
    ]


def test_all_six_start_orders(real_cluster, tmp_path):
    plane = real_cluster
    with running(plane, tmp_path / "first"):
        plane.create(worker_set(*groups(0)))
        pods = start_pods(plane, "train", 4)
        # It ranks last, or else it would hold the room that the new pods need.
        big = group("big", 1, cpu="20")
        big["template"]["spec"]["priorityClassName"] = "last"
        plane.create(LAST)
        plane.create(worker_set(big, name="waiting"))
        until_condition(plane, "train", "Ready", "Ready")
        until("the waiting pod", lambda: len(plane.pods()) == 5)
    version = plane.get(PODS)["metadata"]["resourceVersion"]

    for number, order in enumerate(itertools.permutations(ROLES), 1):
        # One more pod each time proves that all three have got to work.
        plane.patch(f"{SETS}/train", {"spec": {"groups": groups(number)}})
        folder = tmp_path / "-".join(order)
        with NatsServer(folder) as nats, Services(folder, nats.url, plane.kubeconfig) as services:
            for role in order:
                services.start(role)
                until(f"the {role}", lambda role=role: has_started(state_in(nats.url), role))
                if role == "shim" and order.index("shim") < order.index("controller"):
                    assert state_in(nats.url).gate.held.keys() >= set(pods.values())
            before, pods = pods, start_pods(plane, "train", 4 + number)
            assert before.items() < pods.items(), order
            until_condition(plane, "train", "Ready", "Ready")
            state = state_in(nats.url)
            assert state.cluster.pods.keys() == {p["metadata"]["uid"] for p in plane.items(PODS)}
            assert state.cluster.used_on("n0")["cpu"] == 48_100 + 100 * number
            assert not state.gate.held
            assert plane.placements().keys() == pods.keys()
            services.check_running()

    watch = f"{PODS}?watch=1&timeoutSeconds=1&resourceVersion={version}"
    history = kubectl(plane, "get", "--raw", watch).stdout
    changes = [json.loads(line) for line in history.splitlines()]
    kinds = Counter(change["type"] for change in changes)
    assert (kinds["ADDED"], kinds["DELETED"], kinds["ERROR"]) == (6, 0, 0)
    assert not any("deletionTimestamp" in change["object"]["metadata"] for change in changes)
