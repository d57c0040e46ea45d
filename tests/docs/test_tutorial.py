"""The README's commands and the tutorial's work as typed, one after another."""

import os
import re
import shlex
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import pytest

from support.chart import POLICIES
from support.child import Child
from support.control_plane import ControlPlane
from support.objects import node
from support.programs import CHECKOUT, require_program, until
from support.services import environment, run

TUTORIAL = (CHECKOUT / "docs/tutorial.md").read_text()


def test_the_readmes_commands_work_in_a_shell_that_has_no_wakeline(tmp_path):
    [script] = re.findall(r"```sh\n(.*?)```", (CHECKOUT / "README.md").read_text(), re.S)
    folders = os.environ["PATH"].split(os.pathsep)
    path = os.pathsep.join(each for each in folders if not Path(each, "wakeline").exists())
    env = environment(PATH=path, WAKELINE_DATA_DIR=str(tmp_path), WAKELINE_NO_SYSTEM_PACKAGES="1")
    result = subprocess.run(
        ["bash", "-ec", script], cwd=CHECKOUT, env=env, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr
    for answer in ("notebook has been waiting", "node_failure, ongoing", "2 placed, 1 waiting"):
        assert answer in result.stdout


def test_the_tutorial_shows_its_queue_file():
    assert (CHECKOUT / "examples/tutorial/queues.yaml").read_text() in TUTORIAL


def exchanges(page):
    """Each command of a page's sessions, followed by the lines that it prints."""
    session = "".join(re.findall(r"```console\n(.*?)```", page, re.S))
    assert session
    return [each.splitlines() for each in re.split(r"^\$ ", session, flags=re.M)[1:]]


def shows(result, lines):
    """Whether the lines were printed, in that order. Columns may be of any width."""
    printed = (" ".join(each.split()) for each in result.stdout.splitlines())
    patterns = (".*".join(map(re.escape, " ".join(each.split()).split("..."))) for each in lines)
    return all(any(re.fullmatch(pattern, each) for each in printed) for pattern in patterns)


def test_the_page_on_simulate_shows_what_its_commands_print(tmp_path):
    (tmp_path / "examples").symlink_to(CHECKOUT / "examples")
    assert run("demo", "--log", "demo.db", cwd=tmp_path).returncode == 0
    for command, *lines in exchanges((CHECKOUT / "docs/simulate.md").read_text()):
        result = run(*shlex.split(command)[1:], cwd=tmp_path)
        assert shows(result, lines), result.stdout + result.stderr


def play_kubelet(plane):
    for pod in plane.items("/api/v1/pods"):
        metadata = pod["metadata"]
        phase = "Failed" if "deletionTimestamp" in metadata else "Running"
        if pod["spec"].get("nodeName") and pod["status"]["phase"] != phase:
            plane.set_phase(metadata["name"], phase, metadata["namespace"])


@pytest.mark.real
def test_the_tutorial_works_on_a_real_api_server(tmp_path, monkeypatch):
    """A node with no kubelet stands in for kind. A question is asked until the cluster is there."""
    monkeypatch.chdir(tmp_path)
    for folder in ("examples", "deploy"):
        (tmp_path / folder).symlink_to(CHECKOUT / folder)
    programs = {name: [require_program(name)] for name in ("kubectl", "helm")}
    programs["wakeline"] = [sys.executable, "-m", "wakeline"]

    with ControlPlane(flags=POLICIES) as plane, ExitStack() as stack:
        plane.create(node("kind-control-plane"))
        plane.run_controller_manager("job-controller")
        env = environment(KUBECONFIG=str(plane.kubeconfig), HOME=str(tmp_path))

        said = {}
        stack.callback(lambda: print(*(f"$ {k}\n{v}" for k, v in said.items()), sep="\n"))

        def answers(words, lines):
            play_kubelet(plane)
            result = subprocess.run(words, env=env, capture_output=True, text=True)
            said[shlex.join(words)] = result.stdout + result.stderr
            assert result.returncode == 0 or lines, result.stderr
            return result.returncode == 0 and shows(result, lines)

        for command, *lines in exchanges(TUTORIAL):
            program, *arguments = shlex.split(command)
            if arguments[-1] == "&":
                words = [*programs[program], *arguments[:-1]]
                background = stack.enter_context(Child(words, tmp_path / "background", env))
            elif command == "kill %1":
                assert background.terminate() == 0, background.tail()
            else:
                words = [*programs[program], *arguments]
                until(f"`{command}` to print {lines}", lambda w=words, s=lines: answers(w, s), 30)

        running = plane.items("/api/v1/pods?fieldSelector=status.phase=Running")
        teams = [each["metadata"]["namespace"] for each in running]
        assert (teams.count("vision"), teams.count("speech")) == (4, 4)
