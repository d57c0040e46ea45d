"""The names of watched kinds, and kinds that are installed late."""

import asyncio
import json

import pytest

import wakeline
from support.asking import memory_log
from support.objects import config_map
from support.programs import until
from support.services import Services
from wakeline.events.errors import InputError
from wakeline.services.common.kube.interface import CONFIG_MAPS
from wakeline.services.common.kube.watching import find_watches
from wakeline.services.shim.service import Shim
from wakeline.services.simulation.loop import run_virtual
from wakeline.services.simulation.world import World

SCHEMA = {"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": True}}
KINDS = [("Job", "volcano.test", "vj"), ("Fleet", "a.test", "fl"), ("Fleet", "b.test", "bfl")]


def definition(kind, group, short_name):
    plural = f"{kind.lower()}s"
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {"name": f"{plural}.{group}"},
        "spec": {
            "group": group,
            "scope": "Namespaced",
            "names": {"kind": kind, "plural": plural, "shortNames": [short_name]},
            "versions": [{"name": "v1", "served": True, "storage": True, "schema": SCHEMA}],
        },
    }


@pytest.mark.real
def test_kinds_of_one_name_are_told_apart_and_found_by_any_of_their_names(real_cluster, tmp_path):
    async def objects():
        async with wakeline.connect(services.log) as log:
            return [each.values["spec.v"] for each in (await log.state()).objects]

    async def publish(*subjects):
        async with wakeline.publisher(services.log, "ci") as ci:
            for subject in subjects:
                await ci.publish("noted", subject, about=subject)

    def logged():
        services.check_running()
        try:
            return sorted(map(str, asyncio.run(objects())))
        except InputError:
            # The shim has yet to make the log, or is making it.
            return []

    def told(name):
        events = [each["event"] for each in services.ask("history", name)["events"]]
        return [each.get("data") or each["object"]["resource"] for each in events]

    plane, path = real_cluster, "/apis/{}/v1/namespaces/kube-public/{}s"
    plane.install_crds([definition(*each) for each in KINDS])
    for kind, group, _ in KINDS:
        body = {"apiVersion": f"{group}/v1", "kind": kind, "metadata": {"name": "x"}}
        plane.request("POST", path.format(group, kind.lower()), body | {"spec": {"v": 1}})
    flags = [f"--watch={kind}.{group}:spec.v" for kind, group, _ in KINDS]
    with Services(tmp_path, tmp_path / "log.db") as services:
        services.start("shim", "--kubeconfig", plane.kubeconfig, *flags, "--watch=absents.a.test")
        until("the lists", lambda: logged() == ["1"] * 3)
        assert "serves no absents.a.test" in services["shim"].output()
        first = ["fleets/kube-public/x", "fl/x", "fleet/x"]
        second = ["bfl/x", "fleets.v1.b.test/kube-public/x"]
        asyncio.run(publish(*first, *second, "vj/x", "job.batch/kube-public/x", "fl/other/x"))
        assert told("fl/kube-public/x") == ["fleets.v1.a.test", *first]
        assert told("fleets.b.test/x") == ["fleets.v1.b.test", *second]
        assert told("vj/x") == ["jobs.v1.volcano.test", "vj/x"]
        assert told("job.batch/x") == ["job.batch/kube-public/x"]
        plane.patch(path.format("a.test", "fleet") + "/x", {"spec": {"v": True}})
        until("the change", lambda: logged() == ["1", "1", "True"])
        [last] = services.ask("history", "fleet/x", "--limit=1")["events"]
        assert last["notes"] == ["spec.v changed from 1 to true"]
        followed = services.run(
            "events", "bfl/x", "--order=causal", "-o", "json"
        ).stdout.splitlines()
        assert [json.loads(each)["event"].get("data") for each in followed] == [None, *second]


def test_a_kind_that_is_installed_later_is_watched_and_a_standby_keeps_it(caplog):
    served = []

    async def discover(*path):
        return {"resources": served, "groups": []}

    async def story():
        async def names():
            state = await wakeline.Reader(memory_log(world.log.entries)).state()
            return [each.name for each in state.objects]

        world = World(1)
        copies = [await find_watches(discover, ["configmaps:data"], wait=True) for _ in range(2)]
        world.roles["shim"] = lambda kube: Shim(kube, watches=copies[0])
        world.api.add(CONFIG_MAPS, config_map("a", {"mode": "on"}))
        world.start_all()
        await world.run_for(30)
        assert (await names(), world.state.writers.in_sync("shim")) == ([], True)
        served.append({"name": "configmaps", "kind": "ConfigMap", "namespaced": True})
        served[0]["verbs"] = ["list"]
        await world.run_for(30)
        assert await names() == ["a"]
        del copies[0]
        world.restart("shim")
        await world.run_for(30)
        world.api.add(CONFIG_MAPS, config_map("b", {}))
        await world.settle()
        assert await names() == ["a", "b"]
        assert not any(b"info.object_removed" in each.data for each in world.log.entries)

    run_virtual(story())
    assert "serves no configmaps" in caplog.text
