"""Tab, pressed in real shells."""

import os
import pty
import re
import select
import subprocess

import pytest

from support.programs import require_program
from support.services import run

# What is typed, and the command line after Tab.
COMPLETED = {
    "wakeline simu": "wakeline simulate",
    "wakeline why pod/web --nats-cr": "wakeline why pod/web --nats-credentials",
    "wakeline simulate job.yaml --que": "wakeline simulate job.yaml --queues",
    "wakeline status -o j": "wakeline status -o json",
    "wakeline status --output=j": "wakeline status --output=json",
    "wakeline brake ev": "wakeline brake evictions",
    "wakeline queues ch": "wakeline queues check",
    "wakeline queues check --str": "wakeline queues check --strict",
    "wakeline queues --str": "wakeline queues --str",
    "wakeline queues check my": "wakeline queues check my queues.yaml",
    "wakeline why --log my": "wakeline why --log my queues.yaml",
    "wakeline why -n my": "wakeline why -n my",
    "wakeline why status --decis": "wakeline why status --decis",
}
SHELLS = {
    "bash": (["--norc", "--noprofile", "-i"], "PATH=; source ./script"),
    "zsh": (["-f", "-i"], "autoload compinit; compinit -D -u; PATH=; source ./script"),
}


@pytest.fixture
def program(shell, tmp_path):
    found = require_program(shell)
    (tmp_path / "script").write_text(run("completion", shell).stdout)
    (tmp_path / "my queues.yaml").touch()
    return found


@pytest.mark.parametrize("shell", SHELLS)
def test_tab_completes_with_no_program_on_the_path(shell, program, tmp_path):
    flags, setup = SHELLS[shell]
    ours, theirs = pty.openpty()
    env = {"TERM": "vt100", "HOME": str(tmp_path), "PATH": os.environ["PATH"]}
    streams = {"stdin": theirs, "stdout": theirs, "stderr": theirs}
    child = subprocess.Popen(
        [program, *flags], cwd=tmp_path, env=env, start_new_session=True, **streams
    )

    def enter(keys):
        os.write(ours, f"{keys}\n".encode())
        text = ""
        while not (found := re.search(r"ran<(wakeline.*)>.*READY", text, re.S)):
            assert select.select([ours], [], [], 30)[0], text
            text += os.read(ours, 65536).decode(errors="replace")
        assert "not found" not in text
        return found[1].partition(">")[0].rstrip("= ")

    try:
        enter(f"{setup}; PS1=REA''DY; wakeline() {{ echo ran'<'wakeline \"$*>\"; }}; wakeline")
        assert {typed: enter(f"{typed}\t") for typed in COMPLETED} == COMPLETED
    finally:
        child.kill()
        child.wait()
        os.close(ours)
        os.close(theirs)


@pytest.mark.parametrize("shell", ["fish"])
def test_fish_offers_the_same(shell, program, tmp_path):
    def completed(typed):
        command = [program, "--no-config", "-c", f"source script; complete -C '{typed}'"]
        result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
        assert result.stderr == ""
        before, _, word = typed.rpartition(" ")
        offers = (line.partition("\t")[0] for line in result.stdout.splitlines())
        return f"{before} {next((each for each in offers if each.startswith(word)), word)}"

    assert {typed: completed(typed) for typed in COMPLETED} == COMPLETED
