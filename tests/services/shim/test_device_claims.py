"""Claims are written before the bind, and no device is given twice whatever befalls the shim."""

import contextlib

import pytest
from msgspec.structs import replace

from support import device_objects as objects
from support.asking import explained, played, texts
from support.nats import NatsServer
from support.objects import node, pod
from support.programs import until
from support.services import Services
from wakeline.services.common.kube.interface import NODES, PODS, Conflict, Refused, Unavailable
from wakeline.services.common.kube.reading import devices as kinds
from wakeline.services.simulation.cluster.claim_controller import ClaimController
from wakeline.services.simulation.fuzz.checker import Checker
from wakeline.services.simulation.loop import run_virtual
from wakeline.services.simulation.world import World

CLAIMS = "/apis/resource.k8s.io/v1/namespaces/default/resourceclaims"
_RESOURCES = (NODES, PODS, kinds.DEVICE_CLASSES, kinds.DEVICE_SLICES, kinds.DEVICE_CLAIMS)


def add(world, *manifests):
    for each in manifests:
        world.api.add(next(r for r in _RESOURCES if r.kind == each["kind"]), each)


def with_gpus(world, count):
    ClaimController(world.cluster)
    add(world, node("n"), objects.device_class())
    add(world, objects.resource_slice("n", objects.gpus(count, model="small")))
    return world


def given(world, name):
    status = world.api.get(kinds.DEVICE_CLAIMS, "default", name).get("status", {})
    return [
        each["device"]
        for each in status.get("allocation", {}).get("devices", {}).get("results", ())
    ]


def node_of(world, name):
    return world.api.get(PODS, "default", name)["spec"].get("nodeName")


def start(world):
    for role in world.roles:
        world.start(role)


@pytest.mark.parametrize("wipes", [False, True], ids=["same log", "lost log"])
@pytest.mark.parametrize("held", [1, 2], ids=["announcement", "allocation"])
def test_a_write_that_lands_after_its_shim_has_died_gives_no_device_twice(held, wipes):
    async def story():
        world = with_gpus(World(1), 1)
        checker, patch, late = Checker(world), world.api.patch, []

        def hold(resource, *arguments, **options):
            if resource == kinds.DEVICE_CLAIMS and len(late) < held:
                late.append(lambda: patch(resource, *arguments, **options))
                if len(late) == held:
                    raise Unavailable("no answer yet")
            return patch(resource, *arguments, **options)

        world.api.patch = hold
        add(world, objects.claim("first"), objects.using("first"))
        start(world)
        await world.until(lambda: len(late) == held)
        world.crash("shim")
        world.api.delete(PODS, "default", "first")
        if wipes:
            world.log.wipe("new")
        add(world, objects.claim("second"), objects.using("second"))
        world.start("shim@2")
        await world.until(lambda: node_of(world, "second"))
        with contextlib.suppress(Conflict):
            late[-1]()
        await checker.converge()
        assert (given(world, "first"), given(world, "second")) == ([], ["gpu0"])

    run_virtual(story())


@pytest.mark.parametrize("before", [1, 2], ids=["announcement", "allocation"])
def test_a_device_that_another_scheduler_writes_first_is_left_to_it(before):
    async def story():
        world, writes = with_gpus(World(1), 2), []
        patch = world.api.patch
        result = {"request": "gpu", "driver": objects.DRIVER, "pool": "n", "device": "gpu0"}
        theirs = objects.claim("theirs") | {
            "status": {"allocation": {"devices": {"results": [result]}}}
        }

        def race(resource, *arguments, **options):
            writes.extend([1] if resource == kinds.DEVICE_CLAIMS else [])
            if len(writes) == before and not world.api.find(
                kinds.DEVICE_CLAIMS, "default", "theirs"
            ):
                add(world, theirs)
            return patch(resource, *arguments, **options)

        world.api.patch = race
        add(world, objects.claim("ours"), objects.using("ours"))
        start(world)
        await world.until(lambda: node_of(world, "ours"))
        assert (given(world, "theirs"), given(world, "ours")) == (["gpu0"], ["gpu1"])

    run_virtual(story())


def test_a_refused_bind_gives_its_devices_back():
    async def story():
        world = with_gpus(World(1), 1)
        bind = world.api.bind

        def refuse_first(namespace, name, *rest):
            if name == "a":
                raise Refused("denied by a policy", 403)
            bind(namespace, name, *rest)

        world.api.bind = refuse_first
        add(world, objects.claim("a"), objects.using("a"), objects.claim("b"), objects.using("b"))
        start(world)
        await world.until(lambda: node_of(world, "b"))
        assert (given(world, "a"), given(world, "b")) == ([], ["gpu0"])

    run_virtual(story())


def test_a_cluster_that_does_not_serve_claims_runs_other_pods_and_may_gain_them():
    async def story():
        world = World(1)
        for resource in _RESOURCES[2:]:
            world.cluster.serve(resource, False)
        add(world, node("m"), pod("plain"), objects.using("p"))
        start(world)
        await world.until(lambda: node_of(world, "plain"))
        for resource in _RESOURCES[2:]:
            world.cluster.serve(resource)
        add(with_gpus(world, 1), objects.claim("p"))
        await world.until(lambda: node_of(world, "p"))
        assert given(world, "p") == ["gpu0"]

    run_virtual(story())


def test_why_names_the_selector_that_failed_or_the_pod_that_holds_the_device():
    picky = f"{objects.MINE}.model == 'big'"

    async def story(world):
        add(with_gpus(world, 1), objects.claim("holder"), objects.using("holder"))
        start(world)
        await world.until(lambda: node_of(world, "holder"))
        add(world, objects.claim("late"), objects.using("late"))
        add(world, objects.claim("picky", objects.request(picky)), objects.using("picky"))

    entries = played(story)
    said = {
        name: " ".join(texts(explained(entries, name).findings))
        for name in ("pod/late", "pod/picky")
    }
    assert "gpu.example.com/n/gpu0 is held by pod default/holder" in said["pod/late"]
    assert f"the selector `{picky}` matches none" in said["pod/picky"]


@pytest.mark.real
def test_parameters_reach_the_claim_however_they_are_spelled_and_never_the_log(
    real_cluster, tmp_path
):
    def config(text):
        return {"opaque": {"driver": objects.DRIVER, "parameters": {"z": text, "a": "<&>"}}}

    real_cluster.create_all([node("n"), objects.resource_slice("n", objects.gpus(2))])
    real_cluster.create(objects.device_class(config=[config("hush-class")]))
    real_cluster.create(objects.claim("ours", config=[config("hush-claim")]))
    # As another scheduler leaves a claim that one more pod then shares.
    real_cluster.create(objects.claim("theirs"))
    result = {"request": "gpu", "driver": objects.DRIVER, "pool": "n", "device": "gpu0"}
    devices = {"results": [result], "config": [config("hush-status") | {"source": "FromClass"}]}
    theirs = real_cluster.get(f"{CLAIMS}/theirs") | {"status": {"allocation": {"devices": devices}}}
    real_cluster.request("PUT", f"{CLAIMS}/theirs/status", theirs)
    real_cluster.create_all([objects.using(name, "ours", "theirs") for name in "pq"])
    with (
        NatsServer(tmp_path / "nats") as nats,
        Services(tmp_path, nats.url, real_cluster.kubeconfig) as services,
    ):
        services.start_all()
        until("both pods to be bound", lambda: len(real_cluster.placements()) == 2)
        logged = services.run("events", "-o", "json").stdout
        assert services.run("verify").returncode == 0
    for name in ("ours", "theirs"):
        consumers = real_cluster.get(f"{CLAIMS}/{name}")["status"]["reservedFor"]
        assert sorted(each["name"] for each in consumers) == ["p", "q"]
    written = real_cluster.get(f"{CLAIMS}/ours")["status"]["allocation"]["devices"]
    assert written["results"] == [result | {"device": "gpu1"}]
    assert [e["opaque"] for e in written["config"]] == [
        config(t)["opaque"] for t in ("hush-class", "hush-claim")
    ]
    assert "info.devices_granted" in logged
    assert "hush" not in logged


@pytest.mark.parametrize("version", ["v1", *kinds.TAINT_RULES.older_versions])
def test_taint_rules_are_read_in_whichever_version_is_served(version):
    async def story():
        world, versions = with_gpus(World(1), 2), ("v1", *kinds.TAINT_RULES.older_versions)
        rules = {each: replace(kinds.TAINT_RULES, version=each) for each in versions}
        world.api.unserved += [rules[each] for each in versions if each != version]
        world.api.add(rules[version], objects.taint_rule({"device": "gpu0"}))
        add(world, objects.claim("p"), objects.using("p"))
        start(world)
        await world.until(lambda: node_of(world, "p"))
        assert given(world, "p") == ["gpu1"]

    run_virtual(story())


def test_a_device_that_is_tainted_after_the_decision_is_not_written():
    async def story():
        world = with_gpus(World(1), 2)
        patch = world.api.patch

        def taint_first(resource, *arguments, **options):
            if resource == kinds.DEVICE_CLAIMS and not world.api.items(kinds.TAINT_RULES):
                world.api.add(kinds.TAINT_RULES, objects.taint_rule({"device": "gpu0"}))
                raise Unavailable("try again")
            return patch(resource, *arguments, **options)

        world.api.patch = taint_first
        add(world, objects.claim("p"), objects.using("p"))
        start(world)
        await world.until(lambda: node_of(world, "p"))
        assert given(world, "p") == ["gpu1"]

    run_virtual(story())
