"""Kills, wiped logs and deletions, on the production services in a simulated world."""

import itertools

import pytest

from support.serving import Site
from support.stories import story
from wakeline.services.common.kube.interface import Refused
from wakeline.services.common.kube.serving_kinds import MODELS
from wakeline.services.controller.models.reconciler import FINALIZER
from wakeline.services.simulation.fuzz.checker import Violation
from wakeline.services.simulation.serving import experiment, model, pipeline

PARTS = ("server", "agent-a", "scheduler", "controller")
SUBSETS = [subset for size in range(5) for subset in itertools.combinations(PARTS, size)]


@pytest.mark.parametrize("wiped", [False, True], ids=["intact", "wiped"])
@pytest.mark.parametrize("killed", SUBSETS, ids=lambda subset: "+".join(subset) or "nothing")
@story
async def test_everything_serves_again_after_any_kills(killed, wiped):
    site = Site()
    await site.serve(
        model("one", server="a"),
        model("two", replicas=2),
        model("three"),
        pipeline("chain", "one", "two"),
        experiment("split", {"one": 1, "three": 1}),
    )
    loads, writes = site.loads(), site.cluster.calls["patch", "models"]
    for part in killed:
        site.servers["a"].kill() if part == "server" else site.crash(part)
    if wiped:
        site.wipe_log()
    await site.run_for(1.5)
    site.servers["a"].start()
    site.start_all()
    await site.run_for(10)
    await site.checker.converge(10)

    assert all(map(site.is_ready, site.objects()))
    for name in ("one", "two", "three", "chain.pipeline", "split.experiment"):
        assert (await site.infer(name))[0] == 200
    if "server" not in killed:
        assert site.loads() == loads
        assert not site.events("replica.drained")
        assert site.cluster.calls["patch", "models"] == writes


@pytest.mark.parametrize("how", ["killed", "hangs", "with its agent", "with agent and scheduler"])
@story
async def test_ready_turns_false_within_ten_seconds_of_a_servers_death(how):
    site = Site(["a"])
    await site.serve(model("iris"), pipeline("chain", "iris"), experiment("split", {"iris": 1}))
    if how == "hangs":
        site.servers["a"].hangs = True
    else:
        site.servers["a"].kill()
    for role in ("agent-a", "scheduler"):
        if role.partition("-")[0] in how:
            site.crash(role)
    await site.until(lambda: not any(map(site.is_ready, site.objects())), limit_s=10)
    assert site.condition("iris")["message"] == "0 of 1 replicas are loaded: no answer from a"
    assert site.condition("chain")["message"] == "These models are not ready: iris (ServerDown)"


@story
async def test_a_restarted_controller_or_agent_does_not_revive_a_dead_servers_ready():
    site = Site(["a"])
    await site.serve(model("iris"))
    site.servers["a"].kill()
    site.crash("agent-a")
    site.crash("scheduler")
    await site.reason("iris", "ServerDown")
    seen = []
    site.cluster.observe(lambda _: seen.append(site.is_ready("iris")))
    site.restart("controller")
    await site.run_for(10)
    site.start("agent-a")
    await site.run_for(10)
    assert True not in seen


@pytest.mark.parametrize("dies", [False, True])
@story
async def test_ready_is_unknown_while_the_log_cannot_be_reached(dies):
    site = Site(["a"])
    site.apply(model("nowhere", requirements=["tpu"]))
    await site.serve(model("iris"), pipeline("chain", "iris"))
    for role in site.roles:
        site.cut(role, "log")
    # A simulated reader notices the cut at the next record.
    site.start("shim@2")
    if dies:
        site.servers["a"].kill()
        site.crash("agent-a")
    await site.run_for(10)
    for name, type in itertools.product(["iris", "chain"], ["Ready", "Available"]):
        found = site.condition(name, type)
        assert (found["status"], found["reason"]) == ("Unknown", "LogUnreachable")
    assert site.condition("nowhere")["reason"] == "Unschedulable"
    writes = site.cluster.calls["patch", "models"]
    await site.run_for(60)
    assert site.cluster.calls["patch", "models"] == writes
    seen = []
    site.cluster.observe(lambda _: seen.append(site.condition("iris")["status"]))
    for role in site.roles:
        site.heal(role)
    await site.run_for(15)
    assert str(dies) not in seen
    assert site.condition("chain")["status"] == str(not dies)
    assert site.loads() == 1


@story
async def test_a_controller_cut_off_from_the_log_does_not_fight_its_successor():
    site = Site(["a"])
    await site.serve(model("iris"))
    site.start("controller@2")
    writes = site.cluster.calls["patch", "models"]
    site.cut("controller", "log")
    await site.run_for(60)
    assert site.leader("controller") == "controller@2"
    assert site.is_ready("iris")
    assert site.cluster.calls["patch", "models"] <= writes + 2


@story
async def test_an_agent_notices_a_server_that_restarted_between_two_looks():
    site = Site(["a"])
    await site.serve(model("iris"))
    site.crash("scheduler")
    server = site.servers["a"]
    server.kill()
    server.start()
    await site.until(server.loaded, limit_s=5)
    assert (server.fetches, site.loads()) == (1, 2)


@story
async def test_an_agent_killed_during_a_load_lets_it_finish():
    site = Site(["a"])
    site.servers["a"].load_s = 8
    site.apply(model("iris"))
    site.start_all()
    await site.until(lambda: site.servers["a"].held)
    site.restart("agent-a")
    await site.until(lambda: site.is_ready("iris"))
    assert site.loads() == 1


@pytest.mark.parametrize("wiped", [False, True])
@story
async def test_fifty_objects_deleted_while_everything_is_down_all_go(wiped):
    site = Site()
    site.apply(*(model(f"nowhere-{n}", requirements=["tpu"]) for n in range(10)))
    await site.serve(
        *(model(f"m{n}") for n in range(20)),
        *(pipeline(f"p{n}", f"m{n}") for n in range(10)),
        *(experiment(f"e{n}", {f"m{n}": 1}) for n in range(10)),
    )
    for role in site.roles:
        site.crash(role)
    for name in site.objects():
        site.delete(name)
    assert len(site.objects()) == 50
    if wiped:
        site.wipe_log()
    early = []

    def note_early_removal(write):
        if write.after is None and site.holders(write.before["metadata"]["name"]):
            early.append(write.before)

    site.cluster.observe(note_early_removal)
    site.start_all()
    await site.until(lambda: not site.objects(), limit_s=15)
    await site.checker.converge()
    assert not early
    assert not any(server.disk or server.held for server in site.servers.values())
    assert not site.state.models.of_model


@story
async def test_one_refused_delete_does_not_stop_the_others(monkeypatch):
    site = Site()
    await site.serve(*(model(f"m{n}") for n in range(30)))
    patch = site.api.patch

    def refuse_first(resource, namespace, name, body, **options):
        if name == "m0":
            raise Refused("a webhook denied the request", 403)
        return patch(resource, namespace, name, body, **options)

    monkeypatch.setattr(site.api, "patch", refuse_first)
    for name in site.objects():
        site.delete(name)
    await site.until(lambda: list(site.objects()) == ["m0"], limit_s=10)
    monkeypatch.undo()
    await site.until(lambda: not site.objects(), limit_s=15)


@story
async def test_a_finalizer_waits_for_the_unload_but_not_for_ever():
    site = Site(["a"])
    site.apply(model("nowhere", requirements=["tpu"]))
    await site.serve(model("iris"))
    site.api.patch(MODELS, "default", "iris", {"metadata": {"finalizers": ["x/y", FINALIZER]}})
    site.crash("agent-a")
    site.delete("iris")
    site.delete("nowhere")
    await site.until(lambda: "nowhere" not in site.objects(), limit_s=1)
    await site.run_for(10)
    assert site.condition("iris")["message"] == "It waits to be unloaded from a"
    await site.until(lambda: site.objects()["iris"]["metadata"]["finalizers"] == ["x/y"], 15)
    site.start("agent-a")
    await site.until(lambda: not site.servers["a"].disk, limit_s=10)


@story
async def test_the_gateway_serves_while_the_log_is_wiped_and_wakeline_is_down():
    site = Site()
    await site.serve(model("iris"))
    async with site.steady_load("iris") as seen:
        for role in site.roles:
            site.crash(role)
        for _ in range(2):
            site.wipe_log()
            await site.run_for(5)
        site.start("controller")
        await site.run_for(5)
        site.start_all()
        await site.run_for(10)
    assert set(seen) == {"/models/iris"}


@story
async def test_replicas_wait_at_the_gate_for_their_model_and_are_not_unloaded_blind():
    site = Site(["a"])
    await site.serve(model("iris"))
    site.crash("controller")
    site.wipe_log()
    await site.run_for(30)
    (hold,) = site.state.holds.listed()
    assert (hold.kind, hold.thing.name, hold.missing[0].kind) == ("replica", "iris", "model")
    assert site.holders("iris") == ["a"]
    site.start("controller")
    await site.checker.converge()
    assert not site.state.gate.held
    assert [event["adopted"] for event in site.events("replica.placed")] == [True]


@story
async def test_nothing_is_written_at_rest():
    site = Site()
    site.apply(model("nowhere", requirements=["tpu"]), pipeline("loop", "x", "x"))
    await site.serve(model("iris"))
    await site.run_for(35)
    before = len(site.log.entries), site.cluster.calls["patch", "models"]
    await site.run_for(90)
    assert (len(site.log.entries), site.cluster.calls["patch", "models"]) == before


@story
async def test_the_rules_catch_an_unload_that_does_not_wait_for_the_route():
    site = Site(["a"])
    await site.serve(model("iris"))
    site.instances["agent-a"].host.leaderships[0].role.drain_s = 0
    site.delete("iris")
    with pytest.raises(Violation, match="before its route had time to go"):
        await site.checker.converge(10)


@story
async def test_the_rules_catch_a_ready_that_is_untrue_and_a_reload():
    site = Site(["a"])
    await site.serve(model("iris"))
    server = site.servers["a"]
    site.crash("controller")
    site.crash("agent-a")
    server.kill()
    server.start()
    rules = {type(rule).__name__: rule for rule in site.checker.rules}
    with pytest.raises(Violation, match="should have Ready=False"):
        rules["ReadyMeansServing"].at_rest()
    for _ in range(2):
        await server.load(*server.disk)
    with pytest.raises(Violation, match="a model that it had loaded"):
        rules["GentleWithModels"].at_rest()
