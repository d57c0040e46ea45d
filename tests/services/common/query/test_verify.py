"""`verify` passes a healthy log, and finds each kind of flaw."""

import asyncio
from contextlib import closing

from msgspec.structs import replace

from support.objects import node, pod
from support.stories import story
from support.transcript import Transcript, application_declared, names, node_seen, pod_seen
from wakeline.events.facts.membership import BY_LABEL, GangMark
from wakeline.events.log.interface import Entry
from wakeline.events.log.memory import MemoryLog
from wakeline.events.log.opening import LogSettings, open_log
from wakeline.events.log.sqlite import write_log_file
from wakeline.events.types.cluster import PodObserved, PodRemoved
from wakeline.events.types.placements import PlacementRevoked
from wakeline.projections.snapshots import open_snapshot, take_snapshot
from wakeline.services.common.kube.interface import NODES, PODS
from wakeline.services.common.query.verification import verify
from wakeline.services.common.scheduling.planner import Planner
from wakeline.services.simulation.world import World


async def stored(entries: list[Entry]):
    log = MemoryLog("log")
    for entry in entries:
        await log.append(entry.writer, entry.data)
    return log


def flaws(result):
    return [(each.kind, each.position) for each in result.findings]


@story
async def test_the_schedulers_decisions_follow_from_the_log_and_a_changed_one_does_not():
    world = World(1)
    world.network.log.latency_s = world.network.kube.latency_s = 0.02
    for name in "ab":
        world.api.add(NODES, node(name))
    world.start_all()
    for number in range(12):
        gang = {
            "labels": {"wakeline.dev/gang": "g"},
            "annotations": {"wakeline.dev/gang-size": "2"},
        }
        world.api.add(
            PODS, pod(f"p{number}", 1, priority=number, **(gang if number in (3, 4) else {}))
        )
        await asyncio.sleep(0.3)
        if number == 5:
            world.restart("scheduler")
            await world.start_era()
    await world.settle()
    result = await verify(world.log, {}, decisions=True)
    assert (result.findings, result.digest) == ([], world.state.digest())
    assert result.decisions >= 8

    entries = list(world.log.entries)
    at = next(n for n, entry in enumerate(entries) if b'"pod.placed"' in entry.data)
    moved = entries[at].data.replace(b'"node":"a"', b'"node":"b"', 1)
    entries[at] = Entry(at + 1, "scheduler", moved)
    result = await verify(await stored(entries[: at + 1]), {}, decisions=True)
    assert flaws(result) == [("decision", f"{at + 1}.0")]


def gang_placed_during_a_backoff():
    """Any two of a, b and c will do. The next record is due just as a's backoff ends."""
    log = Transcript()
    log.sync("shim")
    log.say("shim", node_seen("n"), application_declared(source="label"))
    for name in "abc":
        fact = pod_seen(name).pod
        marks = replace(fact.spec.membership, gang=GangMark(BY_LABEL, "g", size=2))
        log.say("shim", PodObserved(replace(fact, spec=replace(fact.spec, membership=marks))))
    log.place("a", "n")
    log.say("shim", PlacementRevoked(*names("a"), "n", log.position, "denied", refused=True))
    with closing(Planner(log.state)) as planner:
        (placed,) = planner.decide_placements(log.state.time_ms + 999, 2)
    assert [member.name for member in placed.members] == ["b", "c"]
    return log, placed


async def test_a_decision_is_judged_at_the_time_it_used_and_not_when_it_was_appended():
    log, placed = gang_placed_during_a_backoff()
    log.say("scheduler", placed)
    result = await verify(await stored(log.entries), {}, decisions=True)
    assert (result.findings, result.decisions) == ([], 1)

    appended_ms = log.state.time_ms
    log, placed = gang_placed_during_a_backoff()
    log.say("scheduler", replace(placed, decided_ms=appended_ms))
    result = await verify(await stored(log.entries), {}, decisions=True)
    assert flaws(result) == [("decision", log.position)]


async def test_decisions_that_logged_no_time_are_passed_over_and_counted():
    log, placed = gang_placed_during_a_backoff()
    log.say("scheduler", replace(placed, decided_ms=0))
    result = await verify(await stored(log.entries), {}, decisions=True)
    # The first placement of a has no time either.
    assert (result.findings, result.decisions, result.older_decisions) == ([], 0, 2)


async def test_garbage_a_cause_from_the_future_and_a_wrong_snapshot_are_findings():
    log = Transcript()
    log.say("shim", node_seen("n"), pod_seen("p"))
    good, wrong = (open_snapshot(take_snapshot(log.fold)) for _ in range(2))
    wrong.state.cluster.nodes.clear()
    log.raw("shim", log.entries[-1].data)
    log.raw("shim", b"garbage")
    log.say("shim", PodRemoved(*names("p"), causes=("99.0",)))
    result = await verify(await stored(log.entries), {"a": good, "b": wrong}, decisions=False)
    assert flaws(result) == [("snapshot", "2.1"), ("integrity", "4.0"), ("integrity", "5.0")]
    assert (result.snapshots, result.ignored) == (2, {"a repeat": 1, "not a record": 1})


async def test_a_file_that_is_cut_short_says_where(tmp_path):
    transcript, path = Transcript(), tmp_path / "log.db"
    for number in range(200):
        transcript.say("shim", node_seen(f"n{number}", labels={"a": "b" * 500}))
    await write_log_file(path, "log", transcript.entries, cluster="default")
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    log = await open_log(LogSettings(str(path)), writable=False)
    result = await verify(log, {}, decisions=False)
    await log.close()
    assert 0 < result.records < 200
    assert flaws(result) == [("integrity", f"{result.records + 1}.0")]
