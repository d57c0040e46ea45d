"""Rewrites the files in deploy/ that come from the chart and the CRDs. A test checks them."""

import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
CHART = ROOT / "deploy/helm/wakeline"
HEADER = (
    "# Made by scripts/render_deploy.py from the Helm chart. Change the chart, not this file.\n"
)
NAMESPACE = "apiVersion: v1\nkind: Namespace\nmetadata:\n  name: wakeline-system\n"


def render(helm, *settings):
    command = [helm, "template", "wakeline", CHART, "--namespace=wakeline-system", "--no-hooks"]
    command += [f"--set={setting}" for setting in settings]
    text = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    # Helm's releases differ in the blank lines that they leave.
    return HEADER + NAMESPACE + "".join(f"{line}\n" for line in text.splitlines() if line.strip())


def generated(helm):
    files = {
        CHART / "crds" / source.name: source.read_text()
        for source in (ROOT / "services/common/formats/crds").glob("*.yaml")
    }
    return files | {
        ROOT / "deploy/manifests/wakeline.yaml": render(helm, "passwords.create=false"),
        ROOT / "deploy/manifests/recorder.yaml": render(helm, "recorder.only=true"),
    }


if __name__ == "__main__":
    for path, text in generated(sys.argv[1] if sys.argv[1:] else "helm").items():
        path.write_text(text)
