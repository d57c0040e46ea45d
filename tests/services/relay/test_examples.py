"""The JavaScript examples hear all that the relay's stream has, whatever NATS has lost."""

import shutil

import pytest

from support.child import Child
from support.handwritten import HandwrittenLog
from support.nats import NatsServer
from support.programs import until
from support.relayed import JAVASCRIPT, node_program
from support.services import Services, environment
from wakeline.events.types.cluster import PodBound


@pytest.mark.real
def test_they_go_on_after_a_restart_and_start_again_after_a_lost_store(tmp_path):
    def bind(*names):
        log.append("shim", *(PodBound(name, "default", name, "n") for name in names))
        for child in (hearing, checking):
            for name in names:
                said = f"pod/default/{name} "
                until(said, lambda c=child, said=said: c.check_running() or said in c.output())

    def example(name, *arguments):
        command = [node_program(), JAVASCRIPT / name, *arguments]
        return Child(command, tmp_path / name, environment(WAKELINE_LOG=nats.url))

    with NatsServer(tmp_path / "nats") as nats, Services(tmp_path, nats.url) as services:
        log = HandwrittenLog(nats.url)
        services.start("relay")
        with example("subscriber.js", "*.pod.bound") as hearing, example("checker.js") as checking:
            bind("a", "b")
            nats.stop()
            nats.start()
            bind("c")
            assert hearing.output().count("pod/default/a ") == 1
            nats.kill()
            shutil.rmtree(nats.store)
            nats.start()
            log = HandwrittenLog(nats.url)
            bind(*"defghi")
            assert "starting again" in hearing.output()
