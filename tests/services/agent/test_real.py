"""Serving from end to end: two MLServers, an API server, NATS, and each service as a process."""

import re
from collections import Counter
from contextlib import ExitStack, aclosing

import orjson
import pytest
import yaml

from support.control_plane import ApiError
from support.farm import API, Farm
from support.mlserver import REQUEST, call
from support.programs import shared_path, until
from support.real_workers import install_crds
from support.services import run
from wakeline.events.facts.models import Model
from wakeline.services.agent.folder import FolderStore
from wakeline.services.agent.http_server import HttpModelServer
from wakeline.services.agent.ports import LoadError, ServerDown
from wakeline.services.agent.sources import Sources
from wakeline.services.gateway.calls import Request
from wakeline.services.gateway.http import http_sender
from wakeline.services.simulation.model_server import SimulatedModelServer
from wakeline.services.simulation.serving import experiment, model, pipeline

real = pytest.mark.real
WRITERS = ("controller", "scheduler", "a", "b")


@pytest.fixture(scope="module")
def farm(control_plane, tmp_path_factory):
    control_plane.empty()
    install_crds(control_plane)
    with ExitStack() as stack:
        stack.callback(control_plane.empty)
        yield Farm(control_plane, tmp_path_factory.mktemp("farm"), stack)


@real
def test_predictions_come_back_for_a_model_an_experiment_and_a_pipeline(farm):
    farm.plane.apply(farm.model("broken"))
    farm.plane.apply(model("forbidden", str(farm.files.parent)))
    farm.serve_the_usual()
    assert {farm.predict("split.experiment") for _ in range(40)} == {0, 10}
    assert call(f"http://{farm.address}/v2/models/iris")[1]["name"] == "iris"
    assert call(f"http://{farm.address}/v2/models/iris/infer", {"inputs": 1})[0] == 422
    metrics = call(f"http://{farm.metrics}/metrics")[1]
    assert b'wakeline_gateway_request_seconds_count{code="422"} 1.0' in metrics
    causes = {"broken": "500: IsADirectoryError", "forbidden": "not under an --allow-path"}
    for name, cause in causes.items():
        until(cause, lambda name=name, cause=cause: cause in farm.conditions()[name]["message"])
        farm.plane.delete(f"{API}/models/{name}")
    assert "permission" not in farm.services["gateway"].output().lower()


@real
def test_a_rolling_change_and_the_loss_of_a_server_fail_no_request(farm):
    farm.serve_the_usual()
    farm.serve(farm.model("rolling", "iris", replicas=2))
    until("the route", lambda: farm.predict("rolling") == 0)

    def versions_loaded():
        return sum("rolling" in name for each in farm.servers.values() for name in each.loaded())

    with farm.steady_load("rolling") as seen:
        farm.serve(farm.model("rolling", "plus-ten", replicas=2))
        until("the old version to go", lambda: versions_loaded() == 2)
        farm.servers["b"].kill()
        farm.wait_for("False", "rolling")
        farm.wait_for_the_usual()
    assert set(seen) == {0, 10}, Counter(seen)
    assert seen[-1] == 10
    farm.revive()
    farm.wait_for("True", "rolling")


@real
def test_a_wiped_log_and_restarts_of_all_but_the_servers_reload_nothing(farm):
    farm.serve_the_usual()
    loads = [server.load_calls() for server in farm.servers.values()]
    with farm.steady_load("chain.pipeline") as seen:
        farm.nats.kill()
        farm.wait_for("Unknown", "iris", "chain", "split")
        for name in WRITERS:
            farm.services[name].kill()
        farm.wipe_log()
        farm.revive()
        # It is placed only after the grace period, in which the others must have been adopted.
        farm.serve(farm.model("later", "iris", server="b"))
    assert set(seen) == {20}, Counter(seen)
    assert sum(loads) > 0
    assert [server.load_calls() for server in farm.servers.values()] == [loads[0], loads[1] + 1]


@real
@pytest.mark.parametrize(
    ("killed", "wiped"), [(["scheduler"], False), (WRITERS, True)], ids=["scheduler", "all-wiped"]
)
def test_models_serve_again_after_their_server_dies_together_with(farm, killed, wiped):
    farm.serve_the_usual()
    farm.servers["a"].kill()
    for name in killed:
        farm.services[name].kill()
    if wiped:
        farm.wipe_log()
    else:
        farm.wait_for("False", "iris", "split")
    farm.revive()
    farm.wait_for_the_usual()


@real
def test_fifty_objects_deleted_while_everything_is_down_are_all_gone(farm):
    farm.serve_the_usual()
    more = [
        *(model(f"nowhere-{n}", requirements=["tpu"]) for n in range(10)),
        *(pipeline(f"p{n}", "iris") for n in range(15)),
        *(experiment(f"e{n}", {"iris": 1}) for n in range(15)),
        *(farm.model(f"m{n}", "iris") for n in range(4)),
    ]
    farm.plane.create_all(more)
    farm.wait_for("True", "m0", "m1", "m2", "m3")
    until("finalizers", lambda: all("finalizers" in o["metadata"] for o in farm.objects().values()))
    for name in WRITERS:
        farm.services[name].kill()
    for kind in ("models", "pipelines", "experiments"):
        farm.plane.request("DELETE", f"{API}/{kind}")
    assert len(farm.objects()) >= 50
    farm.revive()
    until("all to go", lambda: not farm.objects(), 120)
    for server in farm.servers.values():
        assert server.loaded() == []
        until("the files to go", lambda server=server: not list(server.model_dir.glob("[!.]*")))


@real
def test_seldons_valid_samples_apply_and_the_one_that_fits_nowhere_says_why(farm):
    samples = shared_path("data", "manifests", "seldon-2.6.0")
    paths = sorted(samples.glob("*.yaml"))
    valid = [path for path in paths if not re.search("error|triggers_join", path.name)]
    result = run("convert", *valid)
    assert result.returncode == 0, result.stderr
    assert "minReplicas" in result.stderr
    converted = list(filter(None, yaml.safe_load_all(result.stdout)))
    assert len(converted) == len(valid) == 11
    for manifest in converted:
        path = farm.plane.collection_of(manifest)
        farm.plane.request("POST", f"{path}?dryRun=All&fieldValidation=Strict", manifest)
    with pytest.raises(ApiError, match="storageUri"):
        farm.plane.create(model("empty", storageUri=""))

    farm.revive()
    unfit = run("convert", samples / "models_error-bad-capabilities.yaml")
    farm.plane.create(next(filter(None, yaml.safe_load_all(unfit.stdout))))
    cause = "2 without the capability foobar"
    until(cause, lambda: cause in farm.conditions().get("badcapabilities", {}).get("message", ""))


async def hold_to_the_contract(server, store, send, uri_of):
    """What agents and gateways rely on, in MLServer and in its stand-in alike."""
    good, bad = (
        Model(
            "uid", "contract", name, storage_uri=uri_of(name), requirements=("sklearn",)
        ).version()
        for name in ("iris", "broken")
    )
    request = Request(orjson.dumps(REQUEST), {"Content-Type": "application/json"})
    with pytest.raises(LoadError, match="404"):
        await server.load(good.id)
    await store.fetch(good)
    assert good in await store.versions()
    assert good.id not in await server.index()
    assert (await send(good.id, request)).status == 404

    await server.load(good.id)
    assert (await server.index())[good.id] == "loaded"
    answer = await send(good.id, request)
    assert (answer.status, orjson.loads(answer.body)["model_name"]) == (200, good.id)
    assert orjson.loads((await send(good.id, Request(None))).body)["name"] == good.id

    await store.fetch(bad)
    with pytest.raises(LoadError, match="the server answered"):
        await server.load(bad.id)
    assert bad.id not in await server.index()
    for version in (good, good, bad):
        await server.unload(version.id)
        assert version.id not in await server.index()
        assert (await send(version.id, request)).status == 404
        await store.remove(version.id)
        assert version not in await store.versions()


async def test_the_simulated_server_keeps_the_contract():
    server = SimulatedModelServer(load_s=0.001)
    await hold_to_the_contract(server, server, server.answer, "/{}".format)
    server.kill()
    with pytest.raises(ServerDown, match="Connection refused"):
        await server.index()


@real
async def test_mlserver_keeps_the_contract(farm):
    farm.revive()
    farm.services["a"].kill()
    real_server = farm.servers["a"]
    real_server.wait_until_live()
    store = FolderStore(real_server.model_dir, Sources([farm.files]), 1 << 20)
    async with aclosing(HttpModelServer(real_server.url)) as server, http_sender() as send:

        async def send_there(name, request):
            return await send(real_server.url, name, request)

        await hold_to_the_contract(server, store, send_there, lambda name: f"{farm.files}/{name}")
        real_server.kill()
        with pytest.raises(ServerDown, match="Connection refused"):
            await server.index()
