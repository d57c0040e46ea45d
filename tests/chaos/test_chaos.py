"""A short run under real faults, and proof that its witnesses can object."""

import pytest

from chaos.run import chaos, nothing_is_stranded
from chaos.witness import GPU, PodWitness
from support.objects import pod


@pytest.mark.real
@pytest.mark.timeout(600)
def test_a_short_run_with_every_kind_of_fault(real_cluster, tmp_path):
    done = chaos(real_cluster, tmp_path, seconds=20, seed=1, gap_s=2, tell=print)
    assert done["faults"] >= 8
    assert done["binds"] > done["binds from the backlog"] > 0
    assert done["left in the backlog"] > 200
    assert done["records"] > 0


def shown(name, cpu, **fields):
    manifest = pod(name, cpu, **fields)
    manifest["metadata"]["uid"] = name
    return manifest


def test_the_witness_objects_to_overbooking_a_second_bind_and_a_stranded_pod():
    witness = PodWitness(None, {"a": {"cpu": 4}, "b": {"cpu": 4}})
    witness.see("ADDED", shown("p", 3, nodeName="a"))
    witness.see("ADDED", shown("too-big", 5))
    assert witness.violations == []
    assert nothing_is_stranded(witness)
    witness.see("ADDED", shown("fits", 4))
    assert not nothing_is_stranded(witness)
    witness.see("ADDED", shown("q", 2, nodeName="a"))
    witness.see("MODIFIED", shown("p", 3, nodeName="b"))
    assert witness.violations == ["a is overbooked by q", "p was bound twice"]


def test_the_witness_counts_gpus_too():
    witness = PodWitness(None, {"a": {"cpu": 4, GPU: 4}})
    witness.see("ADDED", shown("holder", None, resources={GPU: 3}, nodeName="a"))
    witness.see("ADDED", shown("too-big", None, resources={GPU: 2}))
    assert nothing_is_stranded(witness)
    witness.see("ADDED", shown("fits", None, resources={GPU: 1}))
    assert not nothing_is_stranded(witness)
    assert witness.violations == []
    witness.see("MODIFIED", shown("too-big", None, resources={GPU: 2}, nodeName="a"))
    assert witness.violations == ["a is overbooked by too-big"]
