"""`simulate` on the example of the docs, and that the checker's rule for devices can fail."""

import re

import pytest

from support.programs import CHECKOUT
from support.services import run
from wakeline.events.errors import InputError
from wakeline.projections.devices import Devices
from wakeline.services.common.formats.manifests.reading import read_manifests
from wakeline.services.common.formats.manifests.scene import Scene
from wakeline.services.shim.device_claims import ClaimWriter
from wakeline.services.simulation.fuzz.seeds import run_seed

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
