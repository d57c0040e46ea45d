"""Both node policies keep GPU nodes usable, on the trace of a production cluster.

The trace is Alibaba's: Weng et al., "Beware of Fragmentation", USENIX ATC 2023.
"""

import csv

import pytest

from support.objects import node, pod
from support.placing import Placing
from support.programs import shared_path
from support.scene import Scene, fact_of
from wakeline.services.common.scheduling.nodes.placer import Choice
from wakeline.services.common.scheduling.nodes.ranking import PACK, SPREAD

GPU = "nvidia.com/gpu"
# What kube-scheduler 1.34 allocated in one run, of 6,212.
KUBE_SCHEDULERS_GPUS = 6179


def manifests(make, file_name, name_column, gpu_column):
    with shared_path("data", "alibaba-gpu-2023", file_name).open() as file:
        for row in csv.DictReader(file):
            amounts = f"{row['cpu_milli']}m", f"{row['memory_mib']}Mi"
            yield make(row[name_column], *amounts, resources={GPU: row[gpu_column]})


@pytest.mark.parametrize("policy", [SPREAD, PACK])
def test_no_fewer_gpus_are_allocated_than_by_kube_scheduler(policy):
    scene = Scene(*manifests(node, "openb_node_list_all_node.csv", "sn", "gpu"))
    placer, gpus = Placing(scene.state), 0
    for fact in map(fact_of, manifests(pod, "openb_pod_list_default.csv", "name", "num_gpu")):
        if isinstance(choice := placer.select_node(fact, policy), Choice):
            placer.assume(fact, choice.node)
            gpus += fact.spec.requests.get(GPU, 0)
    assert KUBE_SCHEDULERS_GPUS <= gpus <= 6212
