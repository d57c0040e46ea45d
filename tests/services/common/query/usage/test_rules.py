"""Each rule of the accounts, on a log that is short enough to check by eye."""

import pytest
from msgspec.structs import replace

from support.accounts import GPU, HOUR_MS, ask, ms
from support.asking import indexed, memory_log
from support.logs import opened
from support.programs import CHECKOUT
from support.timed_log import TimedLog, two_teams
from support.transcript import START_MS, names
from wakeline.events.facts.applications import Application
from wakeline.events.facts.devices import (
    Allocation,
    Alternative,
    ClaimSpec,
    ClaimUse,
    DeviceClaim,
    GivenDevice,
    class_resource,
)
from wakeline.events.facts.pods import PodTimes
from wakeline.events.types.cluster import (
    ApplicationDeclared,
    PodBound,
    PodObserved,
    PodRemoved,
    PodStatusChanged,
)
from wakeline.events.types.devices import DeviceClaimObserved
from wakeline.events.types.lifecycle import SourceLost, SourceReached, SyncStarted
from wakeline.events.types.queues import QueueFileAccepted, QueueFileRemoved
from wakeline.projections.fold import Fold
from wakeline.projections.usage.totals import Grouping, percentile
from wakeline.services.common.query.indexed import open_indexed
from wakeline.services.common.query.usage import lives_of, usage
from wakeline.services.common.runtime.replay import stored_entries

DOWN = "the shim was down for some or all of it, or its records were lost"


def hours(found):
    return {row.name: row.resource_seconds.get(GPU, 0) / 3600 for row in found.rows}


def unseen(found):
    def hour(text):
        return round((ms(text) - START_MS) / HOUR_MS, 2)

    return [(hour(each.since), hour(each.until), each.cause) for each in found.unseen]


async def test_use_counts_from_the_bind_and_an_eviction_loses_the_whole_run():
    found = await ask(two_teams().entries)
    big, small = found.rows
    assert big.resource_seconds == {"cpu": 2 * 7200, GPU: 8 * 7200, "pods": 7200}
    assert (big.evictions, big.lost_resource_seconds) == (1, big.resource_seconds)
    assert (big.wait_seconds.p50, big.waiting_seconds, small.wait_seconds.max) == (3600, 3600, 0)
    assert (small.resource_seconds[GPU], small.evictions) == (6 * 3600, 0)
    assert unseen(found) == [(4, 5, "the shim was stopped")]


def test_a_percentile_is_by_nearest_rank():
    counts = dict.fromkeys(range(1, 11), 1)
    assert [percentile(counts, each) for each in (1, 50, 51, 90, 99)] == [1, 5, 6, 9, 10]


async def test_a_queue_that_starts_nothing_still_shows_its_waiting():
    log = TimedLog()
    log.say("shim", log.pod("p", node=""))
    log.at(2).tick()
    [row] = (await ask(log.entries)).rows
    assert (row.started, row.wait_seconds, row.waiting_seconds) == (0, None, 7200)


async def test_a_resize_a_new_label_and_a_new_queue_file_count_from_when_they_happen():
    log = TimedLog()
    first = log.pod("p", labels={"team": "x"}).pod
    log.say("shim", PodObserved(first))
    larger = replace(first, spec=replace(first.spec, requests={GPU: 4}), labels={"team": "y"})
    log.at(1).say("shim", PodObserved(larger))
    log.at(2).say("controller", QueueFileRemoved())
    log.at(4).say("shim", PodRemoved(*names("p")))
    assert hours(await ask(log.entries)) == {"root.a": 1 + 4, "root.default": 8}
    assert hours(await ask(log.entries, "label:team")) == {"x": 1, "y": 12}


async def test_another_schedulers_queue_label_counts_from_when_the_file_says_so():
    log = TimedLog()
    pod = log.pod("p").pod
    marks = replace(pod.spec.membership, queue="", foreign_queue="b")
    log.say("shim", PodObserved(replace(pod, spec=replace(pod.spec, membership=marks))))
    log.at(1).say("controller", QueueFileAccepted(replace(log.file, reads_foreign_queues=True)))
    log.at(3).tick()
    assert hours(await ask(log.entries)) == {"root.default": 1, "root.b": 2}


async def test_a_pod_takes_the_queue_of_an_application_that_is_declared_after_it():
    log = TimedLog()
    log.say("shim", log.pod("p", queue=""))
    declared = ApplicationDeclared(Application("app", "default", "app", "WorkerSet", "b"))
    log.at(1).say("controller", declared)
    assert hours(await ask(log.entries)) == {"root.b": 1}


async def test_an_unseen_end_is_kubernetes_time_or_else_the_last_moment_in_sight():
    log = TimedLog()
    log.say("shim", log.pod("deleted", "a"), log.pod("finished", "b"))
    log.at(1).tick()
    times = PodTimes(finished_ms=START_MS + 3 * HOUR_MS)
    ended = PodStatusChanged(*names("finished"), "Succeeded", times=times)
    log.at(9).relist(PodRemoved(*names("deleted")), ended)
    found = await ask(log.entries)
    assert hours(found) == {"root.a": 1, "root.b": 3}
    assert unseen(found) == [(1, 9, DOWN)]


async def test_a_cut_from_kubernetes_is_named():
    log = TimedLog()
    log.at(1).say("shim", SourceLost("no answer"))
    log.at(2).say("shim", SourceReached())
    assert unseen(await ask(log.entries)) == [(1, 2, "the shim was cut off from Kubernetes")]


async def test_after_a_lost_log_the_pods_that_outlasted_it_count_from_their_bind():
    log = TimedLog()
    earlier_ms = START_MS - 5 * HOUR_MS
    log.relist(log.pod("p", created_ms=earlier_ms, times=PodTimes(earlier_ms)))
    log.at(1).tick()
    assert hours(await ask(log.entries)) == {"root.a": 1}
    found = await ask(log.entries, since=START_MS - 9 * HOUR_MS, until=START_MS + 3 * HOUR_MS)
    assert hours(found) == {"root.a": 6}
    assert [each[:2] for each in unseen(found)] == [(-9, 0), (1, 3)]


async def test_a_bind_in_the_first_second_of_a_log_has_its_wait():
    log = TimedLog(START_MS + 400)
    log.say("shim", log.pod("p", node="", created_ms=START_MS - 5000))
    log.say("shim", PodBound(*names("p"), "n", START_MS))
    log.at(1).tick()
    assert (await ask(log.entries)).rows[0].wait_seconds.max == 5


async def test_claimed_devices_count_by_class_and_a_shared_claim_counts_once():
    def claim(name, count):
        given = tuple(GivenDevice("r", "driver", "pool", f"{name}{n}") for n in range(count))
        spec = ClaimSpec(((Alternative("r", "gpu", count=count),),))
        fact = DeviceClaim(f"{name}{count}", "default", name, spec, allocation=Allocation(given))
        return DeviceClaimObserved(fact)

    def user(name, queue, *claims):
        return log.pod(name, queue, device_claims=tuple(map(ClaimUse, claims)))

    def devices(found):
        return [row.resource_seconds[class_resource("gpu")] / 3600 for row in found.rows]

    log = TimedLog()
    first, claims = user("first", "a", "shared"), (claim("shared", 2), claim("own", 1))
    log.say("shim", first, claims[0])
    log.at(1)
    second = user("second", "b", "shared", "own")
    log.say("shim", claims[1], second)
    cut = len(log.entries)
    log.at(2).new_era(second, first, *claims)
    log.at(3).say("shim", PodRemoved(*names("first")))
    log.at(5).say("shim", PodRemoved(*names("second")))
    log.at(6).say("shim", claim("own", 8), user("third", "a", "own"))
    log.at(7).tick()
    assert devices(await ask(log.entries)) == [2 * 3 + 8, 4 + 2 * 2]
    assert devices(await ask(log.entries[cut:])) == [2 * 1 + 8, 3 + 2 * 2]


async def test_an_old_eviction_without_a_date_is_not_counted_again_in_each_era():
    log = TimedLog()
    pod = log.pod("p").pod
    log.say("shim", PodObserved(pod))
    evicted = replace(pod, phase="Failed", reason="Evicted")
    log.at(1).say("shim", PodStatusChanged.of(evicted))
    cut = len(log.entries)
    log.at(2).new_era(PodObserved(evicted))
    log.at(3).tick()
    assert [row.evictions for row in (await ask(log.entries)).rows] == [1]
    assert (await ask(log.entries[cut:])).rows == []


async def test_without_kubernetes_times_only_a_wait_that_was_seen_counts():
    log = TimedLog()
    log.relist(log.pod("old", "a", created_ms=1, times=None))
    log.say("shim", log.pod("new", "b", node=""))
    log.at(1).say("shim", PodBound(*names("new"), "n"))
    log.at(3).tick()
    found = await ask(log.entries)
    assert hours(found) == {"root.a": 3, "root.b": 2}
    assert [(row.started, row.waiting_seconds) for row in found.rows] == [(0, 0), (1, 3600)]


async def test_pods_count_until_now_only_while_their_observer_is_heard(monkeypatch):
    monkeypatch.setattr("wakeline.services.common.runtime.clock.Clock.now_ms", lambda _: now_ms)
    log, now_ms = TimedLog(), START_MS + 5 * HOUR_MS
    log.say("shim", log.pod("p"))
    log.at(1).tick()
    log.at(2).say("scheduler", SyncStarted("other"))
    async with indexed(log.entries) as index:
        term = log.state.writers.terms.id_of("shim")
        alive, dead = [await usage(index, Grouping("queue"), heard_terms=h) for h in ([term], [])]
    assert (hours(alive), unseen(alive)) == ({"root.a": 5}, [])
    assert (hours(dead), unseen(dead)) == ({"root.a": 1}, [(1, 2, "nothing logs pods any more")])


async def test_an_index_that_grew_record_by_record_and_was_trimmed_answers_like_a_new_one(tmp_path):
    log = two_teams()
    running = log.pod("p")
    log.say("shim", running)
    cut = len(log.entries) + 1
    log.at(7).new_era(running)
    log.at(9).tick()
    stored = memory_log([])
    for entry in log.entries:
        stored.entries.append(entry)
        async with open_indexed(stored, tmp_path) as index:
            grown = await ask(index)
    assert grown == await ask(log.entries)
    await stored.trim(cut)
    async with open_indexed(stored, tmp_path) as index:
        assert await ask(index) == await ask(stored.entries)
        assert hours(await ask(index)) == {"root.a": 2}


async def test_an_unreadable_record_is_named_and_hides_only_its_era():
    log = TimedLog()
    running = log.pod("p")
    log.say("shim", running)
    log.at(1).tick()
    broken = len(log.entries) - 1
    log.at(4).new_era(running)
    entries = list(log.entries)
    data = entries[broken].data.replace(b"sync.cursor", b"pod.future")
    entries[broken] = replace(entries[broken], data=data)
    found = await ask(entries)
    assert (hours(found), unseen(found)) == (
        {"root.a": 4},
        [(0, 4, "a part of the log cannot be read")],
    )


@pytest.mark.parametrize(
    "path", sorted(CHECKOUT.glob("tests/saved/*/seed-*.db")), ids=lambda p: p.stem
)
async def test_a_stored_log_has_the_lives_that_its_fold_has(path):
    async with opened(path, writable=False) as log, open_indexed(log) as index:
        fold, bound = Fold("any"), set()
        async for entry in stored_entries(log, await log.bounds()):
            for _ in fold.steps(entry):
                bound |= {uid for uid, pod in fold.state.cluster.pods.items() if pod.fact.node}
        lives, found = (await lives_of(index)).by_uid, await ask(index, "namespace")
    running = {uid for usage in fold.state.cluster.usage.values() for uid in usage.pods}
    assert {uid for uid, life in lives.items() if life.bound_ms is not None} == bound
    assert {uid for uid in bound if lives[uid].ended_ms is None} == running
    assert any(row.resource_seconds for row in found.rows) == bool(bound)
