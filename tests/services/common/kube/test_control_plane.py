"""The helpers that other tests and the benchmarks stand on."""

import pytest

from support import objects
from support.programs import until

pytestmark = pytest.mark.real


def test_its_scheduler_and_garbage_collector_work_and_emptying_undoes_it_all(real_cluster):
    children = [real_cluster.run_scheduler("peer"), real_cluster.run_controller_manager()]
    gone = {"apiVersion": "v1", "kind": "ConfigMap", "name": "gone", "uid": "gone"}
    orphan = objects.config_map("orphan", ownerReferences=[gone])
    held = objects.config_map("held", finalizers=["tests.test/hold"])
    real_cluster.create_all([objects.node("n"), objects.pod("a", scheduler="peer"), orphan, held])
    assert until("the pod to be bound", real_cluster.placements) == {"a": "n"}
    until("the orphan to go", lambda: not real_cluster.find(real_cluster.path_of(orphan)))

    real_cluster.empty()
    assert not any(child.running for child in children)
    assert not real_cluster.find(real_cluster.path_of(held))
    assert real_cluster.items("/api/v1/pods") == real_cluster.items("/api/v1/nodes") == []
