"""Daily totals outlive the records that they sum."""

import asyncio
import csv
import time

import pytest

from support.accounts import GPU, HOUR_MS, ask, ms
from support.asking import log_file
from support.chart import containers, launch, rendered
from support.logs import opened, retried
from support.nats import NatsServer
from support.objects import node, pod
from support.programs import until
from support.services import Services, run
from support.stories import logged
from support.timed_log import TimedLog
from support.transcript import names
from wakeline.events.facts.usage import UsageTotal
from wakeline.events.log.interface import LogFull
from wakeline.events.log.sqlite_export import archive_ending
from wakeline.events.types.cluster import PodRemoved
from wakeline.events.types.usage import UsageKept
from wakeline.projections.usage import periods
from wakeline.projections.usage.periods import DAY_MS
from wakeline.services.common.query.export.redaction import Redactor
from wakeline.services.common.runtime.retention import Retention
from wakeline.services.simulation.loop import EPOCH_MS, run_virtual
from wakeline.services.simulation.world import World


def three_days(start_ms):
    """A pod of each team for 72 hours from midnight, and two eras a day."""
    log = TimedLog(start_ms)
    pods = [
        log.pod(f"p{n}", "ab"[n % 2], labels={"team": "xy"[n % 2], "job": str(n)}) for n in range(4)
    ]
    log.say("shim", *pods)
    for hours in range(10, 72, 12):
        log.at(hours).new_era(*pods)
    log.at(72).say("shim", *(PodRemoved(*names(f"p{n}")) for n in range(4)))
    return log


async def trimming(world, retain_s=0):
    world.start_all()
    scheduler = world.instances["scheduler"]
    scheduler.process.spawn(Retention(10**9, 4, retain_s)(scheduler.host))


def trimmed(days_ago=3):
    async def play():
        world = World(1)
        world.log.entries += three_days(EPOCH_MS - days_ago * DAY_MS).entries
        every = list(world.log.entries)
        world.log.on_entry.append(every.append)
        await trimming(world)
        await world.run_for(20)
        return list(world.log.entries), logged(world, UsageKept), every

    return run_virtual(play())


def hours(found):
    return {row.name: row.resource_seconds[GPU] / 3600 for row in found.rows}


@pytest.fixture(scope="module")
def kept():
    return trimmed()


async def test_totals_are_carried_on_as_one_period_for_each_day(kept):
    entries, events, _ = kept
    assert not any(b"pod.observed" in each.data for each in entries)
    old = {(each.since_ms, each.until_ms) for each in events if each.since_ms < EPOCH_MS}
    assert old == {(EPOCH_MS - n * DAY_MS, EPOCH_MS - (n - 1) * DAY_MS) for n in (1, 2, 3)}
    assert hours(await ask(entries)) == {"root.a": 144, "root.b": 144}
    assert hours(await ask(entries, "label:team")) == {"x": 144, "y": 144}
    assert hours(await ask(entries, "label:other")) == {"(none)": 288}


async def test_totals_count_only_once_their_records_have_gone(kept):
    every = kept[2]
    cuts = [0, *(index for index, entry in enumerate(every) if entry.writer == "era")]
    for cut in cuts[:-1]:
        assert hours(await ask(every[cut:])) == {"root.a": 144, "root.b": 144}


def test_a_period_that_a_crash_left_half_logged_gives_way_to_its_whole_parts():
    one, other = UsageTotal("queue", "a"), UsageTotal("queue", "b")
    parts = [UsageKept(0, 5, 1, (one,)), UsageKept(5, 9, 1, (other,))]
    halves = [UsageKept(0, 9, 2, (one,)), UsageKept(0, 9, 2, (other,))]
    assert list(periods.periods_in([*parts, halves[0], halves[0]], 9)) == [parts[:1], parts[1:]]
    assert list(periods.periods_in([*parts, *halves], 9)) == [halves]


async def test_a_period_moves_to_the_nearest_day_and_says_so(kept):
    middle_ms = EPOCH_MS - 2 * DAY_MS + 5 * HOUR_MS
    before, after = await ask(kept[0], until=middle_ms), await ask(kept[0], since=middle_ms)
    assert (hours(before)["root.a"], hours(after)["root.a"]) == (48, 96)
    assert before.until == after.since and "start was moved to 2025-12-30T00" in after.notices[0]


def test_the_command_bills_a_period_whose_records_have_all_gone(kept, tmp_path):
    period = ("--since", "2025-12-29T00:00Z", "--until", "2025-12-31T00:00Z")
    result = run("usage", *period, "-o", "csv", "--log", log_file(tmp_path / "log.db", kept[0]))
    rows = csv.DictReader(result.stdout.splitlines())
    assert {row["name"]: float(row[f"{GPU}_hours"]) for row in rows} == {"root.a": 96, "root.b": 96}
    assert result.returncode == 0


@pytest.mark.parametrize(("archived", "counts"), [(True, False), (False, True)])
def test_an_older_releases_archive_is_known_by_its_name(kept, tmp_path, archived, counts):
    entries = kept[0]
    ending = archive_ending(entries[0].sequence, entries[-1].sequence) if archived else ".db"
    result = run("usage", "--log", log_file(tmp_path / f"default{ending}", entries))
    assert ("root.a" in result.stdout, "archived era" in result.stderr) == (counts, archived)


async def test_a_redacted_copy_keeps_the_totals_and_none_of_their_names(kept):
    redactor = Redactor()
    entries = [redactor.entry(each) for each in kept[0]]
    assert not any(b"root.a" in each.data or b'"team"' in each.data for each in entries)
    assert list(hours(await ask(entries)).values()) == [144, 144]


async def test_a_label_with_too_many_values_is_named_as_unseen(monkeypatch):
    monkeypatch.setattr(periods, "MOST_LABEL_VALUES", 2)
    monkeypatch.setattr(periods, "_EVENT_BYTES", 200)
    entries, events, _ = await asyncio.to_thread(trimmed)
    found = await ask(entries, "label:job", until=EPOCH_MS)
    assert found.rows == [] and [each.seconds for each in found.unseen] == [72 * 3600]
    assert "the label job had too many values" in found.unseen[0].cause
    assert any(len(each.totals) < each.count for each in events)
    assert hours(await ask(entries, "label:team")) == {"x": 144, "y": 144}


async def test_totals_go_after_400_days():
    entries, *_ = await asyncio.to_thread(trimmed, 402)
    assert hours(await ask(entries)) == {"root.a": 48, "root.b": 48}


@pytest.mark.parametrize("leads", [True, False])
async def test_a_full_log_is_trimmed_first_and_gets_its_totals_then(leads):
    async def play():
        world = World(1)
        log, store = world.log, world.log.store
        log.entries += three_days(EPOCH_MS - 3 * DAY_MS).entries
        first = log.entries[0]

        def refuse(writer, data):
            if log.entries[0] is first and (b"usage_kept" in data or not leads):
                raise LogFull("no room")
            store(writer, data)

        log.store = refuse
        await trimming(world)
        await world.run_for(20)
        assert log.entries[0] is not first
        return list(log.entries)

    entries = await asyncio.to_thread(run_virtual, play())
    assert hours(await ask(entries)) == {"root.a": 144, "root.b": 144}


@pytest.mark.real
def test_on_the_charts_nats_last_quarter_and_today_outlive_trimming_and_a_kill(
    tmp_path, real_cluster
):
    plane, objects = real_cluster, rendered()
    users = objects["ConfigMap", "wakeline-nats"]["data"]["users.conf"]
    nats_container = containers(objects["StatefulSet", "wakeline-nats"])[0]
    _, secrets = launch(nats_container, objects["Secret", "wakeline-passwords"])
    config = "".join(f'{key}: "{text}"\n' for key, text in secrets.items() if f"${key}\n" in users)

    def env(user):
        password = secrets[f"{user.upper()}_PASSWORD"]
        return {"WAKELINE_NATS_USER": user, "WAKELINE_NATS_PASSWORD": password}

    async def write(entries):
        for entry in entries:
            user, password = env(entry.writer.replace("era", "operator")).values()
            async with opened(nats.url, user=user, password=password) as log:
                await retried(log.bounds)
                await log.append(entry.writer, entry.data)

    def first():
        return nats.stream()["state"]["first_seq"]

    def await_trim():
        last = nats.stream()["state"]["last_seq"]
        until("a trim of all so far", lambda: services.check_running() or first() > last)

    long_ago_ms = (int(time.time() * 1000) // DAY_MS - 100) * DAY_MS
    plane.create(node("n", resources={GPU: 8}))
    with (
        NatsServer(tmp_path / "nats", config + users) as nats,
        Services(tmp_path, nats.url, plane.kubeconfig) as services,
    ):
        asyncio.run(write(three_days(long_ago_ms).entries))
        for role in ("controller", "shim"):
            services.start(role, env=env(role))
        for name in ("one", "two"):
            services.start(
                "scheduler", "--era-age=2s", "--retain=1s", name=name, env=env("scheduler")
            )
        plane.create(pod("now", resources={GPU: 3}))
        until("the bind", lambda: services.check_running() or plane.placements().get("now"))
        await_trim()
        leader = max(
            ("one", "two"), key=lambda name: services[name].output().count("leads in term")
        )
        services.children.pop(leader).kill()
        finished = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
        state = {"terminated": {"exitCode": 0, "finishedAt": finished}}
        ended = {"name": "main", "image": "pause", "imageID": "", "ready": False, "restartCount": 0}
        status = {"phase": "Succeeded", "containerStatuses": [ended | {"state": state}]}
        plane.patch("/api/v1/namespaces/default/pods/now/status", {"status": status})
        conditions = plane.pods()["now"]["status"]["conditions"]
        await_trim()
        rows = services.ask("usage", env=env("reader"))["rows"]
    bound = next(
        each["lastTransitionTime"] for each in conditions if each["type"] == "PodScheduled"
    )
    assert {row["name"]: row["resource_seconds"][GPU] for row in rows} == {
        "root.a": 144 * 3600,
        "root.b": 144 * 3600,
        "root.default": 3 * (ms(finished) - ms(bound)) / 1000,
    }
    assert [row["started"] for row in rows] == [2, 2, 1]
