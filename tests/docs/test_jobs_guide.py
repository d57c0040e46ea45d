"""The guide's table is what `wakeline jobs` prints, and its orders do what it says."""

import re
import shlex

import pytest

from support.asking import log_file, played
from support.programs import CHECKOUT
from wakeline.services.cli.main import build_app
from wakeline.services.common.kube.interface import NODES, PODS
from wakeline.services.simulation.objects import node, pod

GUIDE = (CHECKOUT / "docs/jobs.md").read_text()


async def morning(world):
    world.api.add(NODES, node("n", "8", "64Gi", gpus=8))
    world.start_all()
    for name, run_time in (("first", "2h"), ("train", "1h"), ("sweep", ""), ("eval", "")):
        declared = {"wakeline.dev/run-time": run_time} if run_time else {}
        world.api.add(PODS, pod(name, "1", gpus=8, annotations=declared))
        await world.run_for(1)


@pytest.fixture
def wakeline(tmp_path, capsys):
    entries = played(morning)
    path = log_file(tmp_path / "log.db", entries)

    def run(*words):
        where = ["--log", str(path), "--data-dir", str(tmp_path)]
        build_app(list(words[:1]))([*words, *where], standalone_mode=False)
        return capsys.readouterr().out

    return run


def test_the_table(wakeline):
    shown = re.search(r"\$ wakeline jobs\n(.*?)```", GUIDE, re.S)[1]
    printed = re.sub(r"NoNodeFits: .*", "NoNodeFits: ...", wakeline("jobs"))
    assert printed == shown


def test_the_orders(wakeline):
    lines = []
    for command in re.search(r"```sh\n(.*?)```", GUIDE, re.S)[1].splitlines():
        wakeline(*shlex.split(command)[1:])
        rows = (row.split() for row in wakeline("jobs").splitlines()[1:])
        lines.append(" ".join(f"{row[0]}:{row[2]}" for row in rows))
    assert lines == [
        "1:sweep 2:eval held:train",
        "1^:eval 2:sweep held:train",
        "1^:eval 2:train 3:sweep",
    ]
