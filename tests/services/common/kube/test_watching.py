"""`--watch KIND:path,path` logs what was asked for, within bounds, and nothing else."""

import asyncio
import json

import pytest
from msgspec.structs import replace

import wakeline
from support.asking import memory_log
from support.objects import config_map, container, node, pod
from support.programs import free_port, until
from support.services import Services
from support.traced import steps_of
from wakeline.events.errors import InputError
from wakeline.events.types.watched import ObjectObserved, ObjectRemoved
from wakeline.services.common.kube.interface import CONFIG_MAPS, NODES, PODS
from wakeline.services.common.kube.reading.field_paths import MOST_VALUES, parse_path, read_values
from wakeline.services.common.kube.watching import Watch, find_watches
from wakeline.services.recorder.service import Recorder
from wakeline.services.shim.service import Shim
from wakeline.services.simulation.loop import run_virtual
from wakeline.services.simulation.world import World

SECRET = "hunter2"
LAST_APPLIED = "kubectl.kubernetes.io/last-applied-configuration"
PRIVATE = container(env=[{"name": "A", "value": SECRET}], command=[SECRET], args=[SECRET])
BODY = {
    "metadata": {"labels": {"a.io/b": "c"}, "annotations": {LAST_APPLIED: SECRET}},
    "spec": {
        "env": "prod",
        "paused": False,
        "ratio": 0.5,
        "source": f"s3://me:{SECRET}@bucket/x",
        "template": {"containers": [PRIVATE]},
        "manifests": [{"kind": "Secret", "data": {"a": SECRET}, "stringData": {"a": SECRET}}],
    },
    "status": {"conditions": [{"type": "A", "n": 1}, {"type": "B", "n": 2}, None]},
}


@pytest.mark.parametrize(
    ("path", "values"),
    [
        (".spec.paused", {"spec.paused": False}),
        ("spec.ratio", {"spec.ratio": 0.5}),
        ("spec.env", {"spec.env": "prod"}),
        ("spec.source", {"spec.source": "s3://bucket/x"}),
        ("spec.missing.more", {}),
        ("spec.source.more", {}),
        ("metadata.labels", {"metadata.labels[a.io/b]": "c"}),
        ("metadata.labels['a.io/b']", {"metadata.labels[a.io/b]": "c"}),
        (r"metadata.labels.a\.io/b", {"metadata.labels[a.io/b]": "c"}),
        ("status.conditions[1].n", {"status.conditions[1].n": 2}),
        ("status.conditions[type=B].n", {"status.conditions[type=B].n": 2}),
        ("status.conditions[*].n", {"status.conditions[0].n": 1, "status.conditions[1].n": 2}),
    ],
)
def test_a_path_gives_its_values_and_no_others(path, values):
    assert read_values(BODY, [parse_path(path)]) == (values, "")


def test_not_even_everything_includes_what_may_be_secret():
    values, _ = read_values(BODY, [parse_path("*")])
    assert values["spec.template.containers[0].image"] == "pause"
    assert SECRET not in json.dumps(values)


RUNS = {
    "image": "i",
    "env": [{"name": "A", "value": SECRET}],
    "command": [SECRET],
    "args": [SECRET],
}


@pytest.mark.parametrize(
    "spec",
    [
        {"driver": RUNS, "executor": {"envVars": {"A": SECRET}, "javaOptions": SECRET}},
        {"image": "i", "arguments": [SECRET], "sparkConf": {"spark.executorEnv.A": SECRET}},
        {"predictor": {"model": {"env": RUNS["env"], "args": [SECRET]}, "transformer": RUNS}},
        {"steps": [RUNS | {"script": SECRET}], "stepTemplate": {"env": RUNS["env"]}},
        {"templates": [{"container": RUNS}, {"script": RUNS | {"source": SECRET}}]},
        {"image": "i", "entrypoint": SECRET, "runtimeEnvYAML": f"env_vars: {SECRET}"},
        {"image": "i", "env": SECRET, "extraArgs": {"token": SECRET}, "extra_env": f"A={SECRET}"},
    ],
    ids=["spark", "spark's settings", "kserve", "tekton", "argo", "ray", "helm values"],
)
def test_what_a_container_runs_with_is_left_out_under_any_key(spec):
    values, _ = read_values({"spec": spec}, [parse_path("spec")])
    assert set(values.values()) == {"i"}


def test_what_only_looks_like_it_is_kept():
    body = {"labels": {"env": "a.b", "script": "c"}, "maxArgs": 3, "transcript": "d", "env": "prod"}
    assert len(read_values(body, [("*",)])[0]) == 5
    argo = {"script": {"image": "i"}}
    assert read_values(argo, [parse_path("script.image")])[0] == {"script.image": "i"}


@pytest.mark.parametrize(("wanted", "found"), [("false", [1]), ("0", [2]), ("None", [])])
def test_a_filter_is_spelt_as_in_a_manifest(wanted, found):
    body = {"a": [{"n": 0}, {"ok": False, "n": 1}, {"ok": 0, "n": 2}]}
    assert list(read_values(body, [parse_path(f"a[ok={wanted}].n")])[0].values()) == found


def test_values_are_bounded_and_say_so():
    values, problem = read_values({"a": list(range(10_000))}, [("a",)])
    assert (len(values), problem) == (MOST_VALUES, "it has more than 200 watched values")
    values, problem = read_values({"a": "x" * 10_000}, [("a",)])
    assert (len(values["a"]), problem) == (1024, "a value is longer than 1,024 characters")
    values, problem = read_values({"a": {"k" * 10_000: 1, "b": 2}}, [("a",)])
    assert (values, problem) == ({"a.b": 2}, "a path is longer than 512 characters")


async def discover(*path):
    names = {"configmaps": "ConfigMap", "vaults": "Secret"}
    served = [
        {"name": name, "kind": kind, "namespaced": True, "verbs": ["list"]}
        for name, kind in names.items()
    ]
    return {"resources": served, "groups": []}


@pytest.mark.parametrize(
    ("texts", "message"),
    [
        *(([each], "Secrets cannot") for each in ("secrets", " Secret :type", "SECRETS.v1:data")),
        *(([each], "Secrets cannot") for each in ("secrets.v1.", "secret.:type", "vaults:type")),
        *(([each], "names no kind") for each in ("v1/secrets", ":data", "configmaps,secrets")),
        *(([f"configmaps:{each}"], "not the path") for each in ("", "a,", "a..b", "a[", "{.a}")),
        (["configmaps:spec.containers[0].env"], "env may hold secrets"),
        ([f"configmaps:metadata.annotations[{LAST_APPLIED}]"], "may hold secrets"),
        (["configmaps:spec.driver.env[0].value"], "env may hold secrets"),
        (["configmaps:spec.steps[*].script"], "script may hold secrets"),
        (["configmaps", "configmap:data"], "watched twice"),
    ],
)
async def test_bad_watches_are_refused_with_the_cause(texts, message):
    with pytest.raises(wakeline.InputError, match=message):
        await find_watches(discover, texts)


async def test_fields_of_one_kind_are_merged():
    found = await find_watches(discover, ["configmaps:data.a, data.b", "ConfigMap:data.a,kind"])
    assert found == [Watch(CONFIG_MAPS, (("data", "a"), ("data", "b"), ("kind",)))]


@pytest.mark.parametrize("role", ["shim", "recorder"])
def test_the_log_follows_what_is_watched_through_restarts(role):
    async def watch(world, *watches):
        make = Shim if role == "shim" else Recorder
        world.roles[role] = lambda kube: make(kube, watches=watches)
        world.instance(role)
        world.restart(role)
        await world.settle()
        state = await wakeline.Reader(memory_log(world.log.entries)).state()
        return {each.name: each.values for each in state.objects}

    async def story():
        world, mode = World(1), Watch(CONFIG_MAPS, (("data", "mode"),))
        for name in "ab":
            world.api.add(CONFIG_MAPS, config_map(name, {"mode": "on", "token": SECRET}))
        assert await watch(world, Watch(CONFIG_MAPS)) == {"a": None, "b": None}
        assert await watch(world, mode) == {name: {"data.mode": "on"} for name in "ab"}
        world.api.patch(CONFIG_MAPS, "default", "a", {"data": {"mode": "off"}})
        world.api.patch(CONFIG_MAPS, "default", "a", {"data": {"token": "another"}})
        await world.settle()
        world.crash(role)
        world.api.delete(CONFIG_MAPS, "default", "b")
        assert await watch(world, mode) == {"a": {"data.mode": "off"}}
        assert await watch(world) == {}
        return world.log.entries

    entries = run_virtual(story())
    steps = [s for s in steps_of(entries) if isinstance(s.event, ObjectObserved | ObjectRemoved)]
    first = "info.object_" if role == "shim" else "object."
    assert [step.event.wire_name() for step in steps if not step.ignored] == [
        *[f"{first}observed"] * 2,
        *[f"{first}removed"] * 2,
        *["info.object_observed"] * 3,
        *["info.object_removed"] * 2,
    ]
    assert not any(SECRET.encode() in entry.data for entry in entries)


def test_a_watched_kind_that_is_not_served_holds_up_no_pod():
    async def story():
        world = World(1)
        absent = Watch(replace(CONFIG_MAPS, plural="fleets", kind="Fleet"), (("spec",),))
        world.roles["shim"] = lambda kube: Shim(kube, watches=[absent])
        world.api.add(NODES, node("n"))
        world.api.add(PODS, pod("p"))
        world.start_all()
        await world.until(lambda: world.api.get(PODS, "default", "p")["spec"].get("nodeName"))

    run_virtual(story())


@pytest.mark.real
@pytest.mark.parametrize("command", ["record", "shim", "up"])
def test_on_a_real_api_server(command, real_cluster, tmp_path):
    async def objects():
        async with wakeline.connect(services.log) as log:
            return {each.name: each.values for each in (await log.state()).objects}

    def logged():
        services.check_running()
        try:
            return asyncio.run(objects())
        except InputError:
            # The shim has yet to make the log, or is making it.
            return {}

    labels = {"app.kubernetes.io/name": "web"}
    template = {"metadata": {"labels": labels}, "spec": {"containers": [PRIVATE]}}
    spec = {"replicas": 2, "selector": {"matchLabels": labels}, "template": template}
    metadata = {"name": "web", "namespace": "default", "annotations": {"note": SECRET}}
    web = {"apiVersion": "apps/v1", "kind": "Deployment", "metadata": metadata, "spec": spec}
    real_cluster.create(web)
    image = "spec.template.spec.containers[name=main].image"
    flags = ("--listen", f"127.0.0.1:{free_port()}", "--kubeconfig", real_cluster.kubeconfig)
    with Services(tmp_path, tmp_path / "log.db") as services:
        services.start(command, *flags, "--watch", f"deployments.apps:spec.replicas,{image}")
        until("the list", lambda: logged() == {"web": {"spec.replicas": 2, image: "pause"}})
        real_cluster.patch(real_cluster.path_of(web), {"spec": {"replicas": 3}})
        until("the change", lambda: logged() == {"web": {"spec.replicas": 3, image: "pause"}})
        assert "spec.replicas=3" in services.run("history", "deployment/web").stdout
        if command == "record":
            audit = services.run("audit", *flags[2:], "--recheck-after=0s")
            assert audit.returncode == 0, audit.stdout
            refused = services.run(command, *flags[2:], "--watch", "Secret.v1:type")
            assert (refused.returncode, "Secrets cannot" in refused.stderr) == (2, True)
        real_cluster.delete(real_cluster.path_of(web))
        until("the removal", lambda: logged() == {})
        if command == "shim":
            assert services.ask("why", "deployment/web")["verdict"] == "gone"
        assert services[command].terminate() == 0
    assert not any(SECRET.encode() in each.read_bytes() for each in tmp_path.glob("log.db*"))
