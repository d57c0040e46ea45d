"""Where replicas go, how they move, and what a status says when they cannot."""

import asyncio
import itertools

import pytest

from support.serving import Site
from support.stories import story
from wakeline.events.types.lifecycle import BrakeSet
from wakeline.services.common.kube.serving_kinds import MODELS
from wakeline.services.common.query.model_report import model_report
from wakeline.services.scheduler import models as service
from wakeline.services.simulation.serving import add_server, experiment, model, pipeline


@story
async def test_replicas_go_by_capability_memory_and_name_and_never_share_a_server():
    site = Site(["pool-0", "pool-1"])
    site.servers["big"] = add_server(site, "big", ["sklearn", "torch"], 16 << 30)
    site.apply(
        model("crowd", replicas=4),
        model("huge", memory="17Gi"),
        model("odd", requirements=["sklearn", "foobar"]),
        model("lost", server="elsewhere"),
    )
    await site.serve(
        model("net", requirements=["torch"]),
        model("wide", memory="5Gi"),
        model("pinned", server="pool", replicas=2),
    )
    assert site.holders("net") == site.holders("wide") == ["big"]
    assert site.holders("pinned") == ["pool-0", "pool-1"]
    assert site.holders("crowd") == ["pool-0", "pool-1", "big"]
    causes = {
        "crowd": "3 with a replica of it already",
        "huge": "3 with less than 17Gi free",
        "odd": "3 without the capability foobar",
        "lost": "3 not named elsewhere",
    }
    for name, cause in causes.items():
        assert (await site.reason(name, "Unschedulable")).endswith(f"no server fits: {cause}")
    assert len(site.events("model.deferred")) == 4
    assert site.condition("crowd", "Available")["status"] == "True"
    report = model_report(site.state)
    assert {row["name"] for row in report["models"] if not row["ready"]} == set(causes)


@story
async def test_memory_is_never_promised_twice_and_is_used_again_when_free():
    site = Site(["a"])
    site.apply(model("second", memory="3Gi"))
    await site.serve(model("first", memory="3Gi"))
    assert not site.holders("second")
    site.delete("first")
    await site.until(lambda: site.holders("second"))
    assert not site.holders("first")
    assert len(site.events("model.settled")) == 1


@pytest.mark.parametrize("servers", [["a"], ["a", "b"], ["a", "b", "c"]])
@story
async def test_a_rolling_change_fails_no_request(servers):
    site = Site(servers)
    replicas = min(2, len(servers))
    await site.serve(model("iris", "/v1", replicas=replicas))
    async with site.steady_load("iris") as seen:
        await site.serve(model("iris", "/v2", replicas=replicas))
    assert set(seen) == {"/v1", "/v2"}
    assert len(site.holders("iris")) == replicas
    assert (await site.infer("iris"))[1]["parameters"]["uri"] == "/v2"


@story
async def test_a_change_that_needs_no_other_files_reloads_nothing():
    site = Site()
    await site.serve(model("iris"))
    await site.serve(model("iris", memory="1Gi", requirements=["sklearn"], replicas=2))
    assert site.loads() == 2
    await site.serve(model("iris", replicas=1))
    assert (site.loads(), len(site.holders("iris"))) == (2, 1)


@pytest.mark.parametrize(
    ("uri", "reason"), [("/broken", "LoadFailed"), ("s3://me:secret@bucket/iris", "Invalid")]
)
@story
async def test_a_bad_change_leaves_the_old_version_serving(uri, reason):
    site = Site()
    await site.serve(model("iris", "/v1"))
    async with site.steady_load("iris") as seen:
        site.apply(model("iris", uri))
        assert (await site.reason("iris", reason)).endswith("An earlier version still serves")
        site.wipe_log()
        await site.run_for(15)
        await site.serve(model("iris", "/v1"))
    assert set(seen) == {"/v1"}
    assert not any(b"secret" in entry.data for entry in site.log.entries)


@pytest.mark.parametrize("how", ["killed", "hangs", "with its agent"])
@story
async def test_a_lost_servers_replicas_move_and_no_request_fails(how):
    site = Site(["a", "b", "c"])
    await site.serve(model("iris", replicas=2))
    assert site.holders("iris") == ["a", "b"]
    async with site.steady_load("iris") as seen:
        await site.run_for(1)
        if how == "hangs":
            site.servers["a"].hangs = True
        else:
            site.servers["a"].kill()
        if how == "with its agent":
            site.crash("agent-a")
        await site.until(lambda: "c" in site.holders("iris"), limit_s=10)
        ended_s = site.now_s
    assert site.now_s - ended_s < 1, "a request still waited for the lost server"
    assert set(seen) == {"/models/iris"}
    await site.run_for(1)
    site.servers["a"].hangs, site.servers["a"].running = False, True
    site.start_all()
    await site.checker.converge()
    assert site.holders("iris") == ["b", "c"]
    assert site.loads() == 3


@pytest.mark.parametrize("change", ["fewer replicas", "a new version"])
@story
async def test_a_replica_that_serves_is_not_given_up_for_one_whose_agent_is_silent(change):
    site = Site()
    if change == "fewer replicas":
        await site.serve(model("iris", server="a"))
        await site.serve(model("iris", replicas=2, server=""))
        site.crash("scheduler")
        site.apply(model("iris", replicas=1))
    else:
        await site.serve(model("iris", server="b"))
        site.apply(model("iris", "/v2", server="a"))
        await site.until(lambda: site.servers["a"].held)
        site.crash("scheduler")
        await site.until(lambda: site.is_ready("iris"))
    site.servers["a"].kill()
    site.crash("agent-a")
    async with site.steady_load("iris") as seen:
        site.start("scheduler")
        await site.run_for(15)
    assert set(seen) == {"/models/iris"}
    assert site.servers["b"].loads.total() == 1


@pytest.mark.parametrize("dies", [False, True])
@story
async def test_a_load_that_blocks_its_server_moves_only_if_the_server_dies(dies):
    site = Site()
    server = site.servers["a"]
    server.load_s = 30
    site.apply(model("iris"))
    site.start_all()
    await site.until(lambda: server.held)
    server.hangs = True
    await site.run_for(25)
    assert site.state.models.servers["a"].fault
    server.kill() if dies else setattr(server, "hangs", False)
    await site.until(lambda: site.is_ready("iris"))
    assert (site.holders("iris"), site.loads()) == ((["b"], 2) if dies else (["a"], 1))


@story
async def test_a_server_that_stays_lost_is_forgotten(monkeypatch):
    monkeypatch.setattr(service, "FORGET_AFTER_S", 20)
    site = Site()
    await site.serve(model("iris", replicas=2))
    site.pause("agent-a")
    await site.until(lambda: list(site.state.models.servers) == ["b"])
    site.resume("agent-a")
    await site.until(lambda: site.is_ready("iris"))
    assert site.loads() == 2


@story
async def test_a_failed_load_is_tried_elsewhere():
    site = Site()
    site.servers["a"].refuses_loads = True
    await site.serve(model("iris"))
    assert (site.holders("iris"), site.loads()) == (["b"], 2)
    assert not site.servers["a"].disk


@story
async def test_a_failed_load_backs_off_and_shows_the_servers_message():
    site = Site(["a"])
    server = site.servers["a"]
    server.refuses_loads = True
    site.apply(model("iris"))
    site.start_all()
    tried_s = []
    for count in range(1, 6):
        await site.until(lambda count=count: site.loads() == count)
        tried_s.append(site.now_s)
    gaps_s = [later - earlier for earlier, later in itertools.pairwise(tried_s)]
    assert all(least <= gap < least + 2 for least, gap in zip([2, 4, 8, 16], gaps_s, strict=True))
    message = await site.reason("iris", "LoadFailed")
    assert message.endswith("failed on a: the server answered 500: the files are no model")
    await site.run_for(1)
    server.refuses_loads = False
    await site.until(lambda: site.is_ready("iris"))
    assert not site.state.models.failures


@story
async def test_bad_objects_show_their_cause_and_harm_nothing_else():
    site = Site()
    circle = [{"name": "iris", "inputs": ["other"]}, {"name": "other", "inputs": ["iris"]}]
    site.apply(
        model("absent", "/missing"),
        model("garbled", replicas="many"),
        pipeline("circle", steps=circle),
        pipeline("unknown", "iris", output={"steps": ["ghost"]}),
        pipeline("early", "iris", "absent", "undeclared"),
        experiment("weightless", {"iris": 0}),
        experiment("second", {"iris": 1}, default="front"),
    )
    await site.serve(model("iris"), experiment("first", {"iris": 1}, default="front"))
    expected = {
        "absent": ("LoadFailed", "cannot fetch /missing: No such file or directory"),
        "garbled": ("Invalid", "Expected `int`, got `str` - at `spec.replicas`"),
        "circle": ("Invalid", "the steps form a cycle: iris -> other -> iris"),
        "unknown": ("Invalid", "the output names the unknown step 'ghost'"),
        "early": ("ModelsNotReady", "absent (LoadFailed), undeclared (NotFound)"),
        "weightless": ("Invalid", "the weights of the candidates sum to zero"),
        "second": ("DefaultTaken", "first already takes the requests for front"),
    }
    for name, (reason, ending) in expected.items():
        assert (await site.reason(name, reason)).endswith(ending)
        site.delete(name)
    await site.checker.converge()
    assert (await site.infer("front"))[0] == 200


@story
async def test_a_host_that_never_answers_holds_up_no_other_model():
    site = Site(["a"])
    server, fetch = site.servers["a"], site.servers["a"].fetch

    async def fetch_or_hang(version):
        if "silent" in version.storage_uri:
            await asyncio.sleep(3600)
        await fetch(version)

    server.fetch = fetch_or_hang
    await site.serve(model("stored", "s3://answers/stored"))
    site.apply(*(model(f"stuck-{n}", f"s3://silent/{n}") for n in range(10)))
    await site.run_for(2)
    server.kill()
    server.start()
    site.apply(model("local"), model("remote", "s3://answers/remote"))
    await site.until(lambda: len(server.loaded()) == 3, limit_s=10)


@story
async def test_a_model_made_again_under_its_name_is_another_model():
    site = Site(["a"])
    await site.serve(model("iris"))
    site.crash("controller")
    site.api.patch(MODELS, "default", "iris", {"metadata": {"finalizers": None}})
    site.delete("iris")
    await site.serve(model("iris"))
    await site.checker.converge()
    (version,) = site.servers["a"].loaded()
    assert version.model.uid == site.objects()["iris"]["metadata"]["uid"]


@story
async def test_the_brake_stops_placements():
    site = Site()
    await site.serve(model("first"))
    writers = site.instances["scheduler"].host.follower.state.writers
    writers.brake = BrakeSet("all")
    site.apply(model("second"))
    await site.run_for(10)
    assert not site.holders("second")
    writers.brake = BrakeSet("none")
    await site.until(lambda: site.is_ready("second"))
