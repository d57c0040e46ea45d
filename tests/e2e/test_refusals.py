"""The end-to-end suite touches no cluster but an unused one that its caller names."""

import os
import subprocess
from pathlib import Path

import pytest

from support.control_plane import ControlPlane
from support.programs import CHECKOUT, require_program

pytestmark = pytest.mark.real
IMAGE = "--kube-scheduler-image=i"


@pytest.fixture(scope="module")
def own_plane():
    """The shared one may have Wakeline's CRDs from other tests."""
    with ControlPlane() as plane:
        yield plane


@pytest.mark.parametrize(
    ("arguments", "namespace", "words"),
    [
        ([IMAGE], None, "name the cluster with --context"),
        ([IMAGE, "--context="], None, "name the cluster with --context"),
        ([IMAGE, "--context=other"], None, "no context 'other'. It has: test."),
        ([IMAGE, "--context=test", "dance"], None, "there is no step 'dance'"),
        ([IMAGE, "--context=test", "ray"], None, "needs --ray-cluster and --ray-image"),
        ([IMAGE, "--context=test"], "wakeline-system", "The suite would delete it"),
        (["--context=test"], None, "Give --kube-scheduler-image"),
    ],
)
def test_it_refuses_and_changes_nothing(own_plane, arguments, namespace, words):
    plane = own_plane
    plane.empty()
    if namespace:
        plane.create({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": namespace}})
    folders = [str(Path(require_program(name)).parent) for name in ("helm", "kubectl")]
    path = os.pathsep.join([*folders, os.environ["PATH"]])
    env = os.environ | {"KUBECONFIG": str(plane.kubeconfig), "PATH": path}
    command = [CHECKOUT / "scripts/e2e", *arguments]
    result = subprocess.run(command, capture_output=True, text=True, env=env, timeout=120)
    assert result.returncode != 0 and words in result.stderr
    assert not plane.find("/api/v1/namespaces/wakeline-e2e")
