"""`simulate` on the example of the docs, and that the checker's rule for devices can fail."""

import re

import pytest

from support.device_objects import DeviceStage
from support.programs import CHECKOUT
from support.services import run
from wakeline.events.errors import InputError
from wakeline.events.facts.pods import Owner
from wakeline.projections.devices import Devices
from wakeline.projections.state import State
from wakeline.services.common.formats.manifests.reading import read_manifests
from wakeline.services.common.formats.manifests.scene import Scene
from wakeline.services.shim.device_claims import ClaimWriter
from wakeline.services.simulation.backtest.period import Period
from wakeline.services.simulation.fuzz.seeds import run_seed
from wakeline.services.simulation.loop import EPOCH_MS
from wakeline.services.simulation.rewind.additions import facts_of
from wakeline.services.simulation.rewind.branch import Branch

EXAMPLE = re.search(r"```yaml\n(.*?)```", (CHECKOUT / "docs/devices.md").read_text(), re.S)[1]


def test_the_example_gives_one_pod_the_large_gpu(tmp_path):
    (tmp_path / "gpus.yaml").write_text(EXAMPLE)
    said = run("simulate", "-f", "gpus.yaml", cwd=tmp_path)
    assert "1 node(s) cannot allocate all claims" in " ".join(said.stdout.split())
    assert "gpu.deviceclass.resource.k8s.io/devices 1/2" in said.stdout
    assert "Skipped" not in said.stderr


@pytest.mark.parametrize(
    ("old", "new", "words"),
    [
        ("v1\nkind: ResourceSlice", "v1beta1\nkind: ResourceSlice", "use that"),
        (", resourceSliceCount: 1", "", "resourceSliceCount"),
        ("deviceClassName: gpu", "count: two", "count"),
    ],
)
def test_a_faulty_manifest_is_refused_with_its_field(tmp_path, old, new, words):
    (path := tmp_path / "gpus.yaml").write_text(EXAMPLE.replace(old, new))
    with pytest.raises(InputError, match=words):
        Scene(print).apply(read_manifests([str(path)], print))


def test_a_what_if_gives_the_pods_of_a_lost_node_other_devices():
    stage = DeviceStage(1, 1)
    stage.asks("moved", fact={"owner": Owner("Job", "train", "train")})
    stage.asks("ended")
    stage.run()
    stage.remove("ended")
    branch, lost = Branch(stage.state, stage.now_ms), stage.node_of("moved")
    branch.remove_node(lost)
    branch.play()
    assert {branch.state.cluster.pods["moved"].node, lost} == {"n0", "n1"}


def test_manifests_that_a_what_if_adds_get_claims_from_their_templates(tmp_path):
    (path := tmp_path / "gpus.yaml").write_text(EXAMPLE)
    scene, branch = Scene(print), Branch(State(), EPOCH_MS)
    scene.apply(read_manifests([str(path)], print))
    branch.add(facts := facts_of(scene, branch.state, EPOCH_MS))
    (period := Period()).add_facts(facts)
    assert [len(job.tasks) for job in period.jobs] == [1, 1]
    branch.play()
    assert sorted(pod.node for pod in branch.state.cluster.pods.values()) == ["", "gpu-1"]


def test_devices_survive_faults():
    assert [run_seed(seed, workloads=["Devices"]).failure for seed in (1, 2)] == [None, None]


async def _write_nothing(*_):
    return ""


@pytest.mark.parametrize(
    ("patches", "words"),
    [
        (
            [(Devices, "_count", lambda self, c: self.changes.note((("", ""), c.uid)))],
            "in 2 claims",
        ),
        (
            [
                (ClaimWriter, "prepare", _write_nothing),
                ("wakeline.services.shim.binder.objection_to_bind", lambda *_: ""),
            ],
            "is on n",
        ),
    ],
    ids=["holders forgotten", "claims not written"],
)
def test_the_checker_notices_a_planted_fault(monkeypatch, patches, words):
    for patch in patches:
        monkeypatch.setattr(*patch)
    assert words in str(run_seed(1, workloads=["Devices"], faults=[]).failure)
