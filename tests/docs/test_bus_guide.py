"""The commands in docs/bus.md work, and bring the lines that it shows."""

import re
import shlex
import sys
from contextlib import ExitStack

import pytest

from support.child import Child
from support.programs import CHECKOUT, free_port, require_program, until
from support.relayed import node_program
from support.services import environment, run

GUIDE = (CHECKOUT / "docs/bus.md").read_text()


@pytest.mark.real
def test_the_guide_leads_to_a_service_that_subscribes_and_publishes(tmp_path, monkeypatch):
    """As in a terminal, a line may come from the command or from a job in the background."""
    monkeypatch.chdir(tmp_path)
    (tmp_path / "examples").symlink_to(CHECKOUT / "examples")
    programs = {"node": [node_program()], "nats-server": [require_program("nats-server")]}
    programs["wakeline"] = [sys.executable, "-m", "wakeline"]
    session = "".join(re.findall(r"```console\n(.*?)```", GUIDE, re.S))
    exchanges = re.split(r"^\$ ", session.replace("4222", str(free_port())), flags=re.M)[1:]
    assert len(exchanges) == 7
    env, jobs = {}, []

    def shown(line, printed):
        for job in jobs:
            job.check_running()
        pattern = ".*".join(re.escape(part.strip()) for part in line.split("..."))
        lines = "".join([printed, *(job.output() for job in jobs)]).splitlines()
        return any(re.fullmatch(pattern, each.strip()) for each in lines)

    with ExitStack() as stack:
        for number, exchange in enumerate(exchanges):
            command, *lines = exchange.splitlines()
            (program, *arguments), printed = shlex.split(command), ""
            if program == "export":
                env.update(each.split("=", 1) for each in arguments)
            elif arguments[-1] == "&":
                words = [*programs[program], *arguments[:-1]]
                job = Child(words, tmp_path / f"job-{number}", environment(**env))
                jobs.append(stack.enter_context(job))
            else:
                assert program == "wakeline"
                result = run(*arguments, env=env)
                assert result.returncode == 0, result.stderr
                printed = result.stdout
            for line in lines:
                what = f"{line!r} after `{command}`, which printed {printed!r}"
                until(what, lambda line=line, printed=printed: shown(line, printed), 30)
