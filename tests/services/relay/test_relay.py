"""The relay on real nats-servers: through kills, pauses and takeovers, and a log that is lost."""

import asyncio
import shutil
import urllib.error
import urllib.request
from contextlib import suppress
from functools import partial

import pytest

from support.logs import opened, retried
from support.nats import NatsCluster, NatsServer
from support.programs import free_port, until, until_async
from support.relayed import STREAM, Relayed, client, relaying
from support.services import Services, run
from support.transcript import Transcript, application_declared, node_seen, pod_seen
from wakeline.events.log.relay_stream import Message, Overtaken
from wakeline.events.position import format_position
from wakeline.events.types.lifecycle import EraStarted
from wakeline.services.relay.service import BLOCK

pytestmark = pytest.mark.real


@pytest.fixture
def server(tmp_path):
    with NatsServer(tmp_path / "nats") as started:
        yield started


class Story(Transcript):
    """A transcript that goes to a log. `causal` has its positions in causal order."""

    def __init__(self, log):
        super().__init__()
        self.log, self.causal, self._stored = log, [], 0

    def raw(self, writer, data):
        steps = super().raw(writer, data)
        self.causal += [format_position(step.position) for step in steps]
        return steps

    async def chapter(self, name, pods=0):
        """Pods that wait for an application in the next record, and then the node `name`."""
        self.say("shim", *(pod_seen(f"{name}-{n}", application=name) for n in range(pods)))
        held = [self.causal.pop() for _ in range(pods)]
        self.say("shim", application_declared(name))
        waited = sorted(range(pods), key=str)  # The gate lets them go in the order of their UIDs.
        self.causal += [held[-1 - number] for number in waited]
        self.say("shim", node_seen(name))
        await self.store()

    async def store(self):
        async def append(entry, sequence):
            if (await self.log.bounds()).last < sequence:
                await self.log.append(entry.writer, entry.data)

        last = (await retried(self.log.bounds)).last
        for sequence, entry in enumerate(self.entries[self._stored :], last + 1):
            await retried(partial(append, entry, sequence))
        self._stored = len(self.entries)


async def _info(log):
    return await (await log.relay_stream()).info()


async def test_each_event_comes_once_through_kills_pauses_and_takeovers(server, tmp_path):
    def terms(name):
        return services[name].output().count("relay leads")

    async with opened(server.url) as log, client(server.url) as nats:
        story, relayed = Story(log), Relayed(nats)
        await story.chapter("start")
        with Services(tmp_path, server.url) as services:
            first = services.start("relay", name="first")
            await relayed.until_subject("node/start")
            second = services.start("relay", name="second")
            await until_async("a standby", lambda: "stands by" in second.output())

            await story.chapter("paused", 700)
            await relayed.until_subject("pod/default/paused-0")
            first.pause()
            await story.chapter("taken-over", 50)
            await relayed.until_subject("node/taken-over")
            assert terms("second")
            first.resume()
            await until_async("it to stand by", lambda: "stands by" in first.output())

            await story.chapter("killed", 700)
            await relayed.until_subject("pod/default/killed-0")
            first.kill()
            second.restart()
            await story.chapter("restarted", 50)
            await relayed.until_subject("node/restarted")

            server.restart()
            await story.chapter("end", 50)
            await relayed.until_subject("node/end")
            assert second.terminate() == 0
        assert relayed.outline() == ["log.started", *story.causal]
        assert (await log.bounds()).last == len(story.entries)


async def test_two_that_both_lead_on_a_cluster_still_send_each_event_once(tmp_path):
    with NatsCluster(tmp_path) as cluster:
        async with opened(cluster.url, replicas=3) as log, client(cluster.url) as nats:
            story, relayed = Story(log), Relayed(nats)
            await story.chapter("start")
            async with relaying(cluster.url) as one, relaying(cluster.url) as other:
                await relayed.until_subject("node/start")
                for number in range(8):
                    one.election.leading = other.election.leading = True
                    await story.chapter(f"round-{number}", 100)
                await relayed.until_subject("node/round-7")
                info = await retried(partial(_info, log))
                assert info["config"]["num_replicas"] == 3
                await story.chapter("failover", 300)
                {each.name: each for each in cluster.servers}[info["cluster"]["leader"]].stop()
                await relayed.until_subject("node/failover")
        assert relayed.outline() == ["log.started", *story.causal]


async def test_a_wipe_is_announced_and_nothing_late_from_the_old_log_follows(server):
    async with opened(server.url) as log, client(server.url) as nats:
        old, new, relayed = Story(log), Story(log), Relayed(nats)
        await old.chapter("old")
        async with relaying(server.url):
            await relayed.until_subject("node/old")
            await relayed.jetstream.delete_stream("wakeline-default")
            await new.chapter("new", 3)
            await relayed.until_subject("node/new")

            # The largest batch that a relay could have had ready when it was paused.
            last = 1 + len(old.causal)
            late = [Message("wakeline.default.events._.late", "", b"{}")] * (BLOCK - last)
            with pytest.raises(Overtaken):
                await (await log.relay_stream()).extend(last, late)
            await new.chapter("newer")
            await relayed.until_subject("node/newer")
        assert relayed.outline() == ["log.started", *old.causal, "log.replaced", *new.causal]
        announced = relayed.events[last]
        assert (announced["on"], announced["data"]) == ("_.log.replaced", {"reason": "wiped"})
        assert announced["logid"] == (await log.bounds()).log_id != relayed.events[0]["logid"]


async def test_a_rollback_while_no_relay_runs_is_announced(server, tmp_path):
    [stored, backup] = [server.store / "jetstream/$G/streams/wakeline-default", tmp_path / "backup"]
    async with opened(server.url) as log, client(server.url) as nats:
        lost, kept, relayed = Story(log), Story(log), Relayed(nats)
        await lost.chapter("shared")
        server.stop()
        shutil.copytree(stored, backup)
        server.start()
        await lost.chapter("lost")
        async with relaying(server.url):
            await relayed.until_subject("node/lost")
        server.stop()
        shutil.rmtree(stored)
        shutil.copytree(backup, stored)
        server.start()
        # It repeats the records that are there, which fencing passes over, and so grows longer.
        await kept.chapter("shared")
        kept.say("shim", node_seen("kept"))
        await kept.store()
        async with relaying(server.url):
            announced = await relayed.until("the news", lambda e: e["type"] == "log.replaced")
            del relayed.events[:]
            await relayed.until_subject("node/kept")
        assert announced["data"] == {"reason": "rolled_back"}
        assert relayed.outline() == ["1.0", "3.0", "4.0", "9.0"]


async def test_an_era_and_a_trim_are_announced_and_a_lost_stream_is_rebuilt(server):
    async with opened(server.url) as log, client(server.url) as nats:
        story, relayed = Story(log), Relayed(nats)
        await story.chapter("first")
        async with relaying(server.url):
            await relayed.until_subject("node/first")
        await story.chapter("missed")
        before = len(story.causal)
        story.record("era", "second", 0, EraStarted("a test"))
        era = len(story.entries)
        await story.chapter("second", 2)
        await log.trim(era)
        async with relaying(server.url, 5 * 2**20):
            announced = await relayed.until("the news", lambda e: e["type"] == "log.replaced")
            assert announced["data"] == {"reason": "trimmed"}
            del relayed.events[:]
            await relayed.until_subject("node/second")
            assert relayed.outline() == story.causal[before:]
            assert relayed.events[0]["on"] == "_.era.started"
            assert (await relayed.jetstream.stream_info(STREAM)).config.max_bytes == 5 * 2**20

            once, relayed.events = relayed.events, []
            await relayed.jetstream.purge_stream(STREAM)
            await relayed.until_subject("node/second")
            assert relayed.events[0]["type"] == "log.started" and relayed.events[1:] == once

            await relayed.jetstream.delete_stream(STREAM)
            rebuilt = Relayed(nats)
            await rebuilt.until_subject("node/second")
        assert rebuilt.events[0]["type"] == "log.started" and rebuilt.events[1:] == once


@pytest.mark.parametrize("command", ["up", "record"])
async def test_a_watched_field_goes_from_kubernetes_to_a_subscriber(command, real_cluster, server):
    metadata = {"name": command, "namespace": "default", "labels": {"team": "a", "other": "b"}}
    real_cluster.create({"apiVersion": "v1", "kind": "ConfigMap", "metadata": metadata})
    flags = ["--relay", "--watch=configmaps:metadata.labels.team", "--listen=127.0.0.1:0"]
    with Services(server.directory, server.url) as services:
        services.start(command, *flags, "--kubeconfig", real_cluster.kubeconfig)
        async with client(server.url) as nats:
            event = await Relayed(nats).until_subject(f"configmap/default/{command}")
        assert services[command].terminate() == 0
    assert event["on"] == "default.info.object_observed"
    assert event["data"]["object"]["values"] == {"metadata.labels.team": "a"}


def test_a_relay_whose_stream_does_not_fit_says_so_and_is_not_ready(tmp_path):
    def page(path):
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        with suppress(urllib.error.URLError):
            try:
                return direct.open(f"http://{address}/{path}", timeout=10).read().decode()
            except urllib.error.HTTPError as refusal:
                return refusal.read().decode()
        return ""

    async def make_log():
        async with opened(server.url) as log:
            await Story(log).chapter("n")

    server, address = NatsServer(tmp_path / "nats"), f"127.0.0.1:{free_port()}"
    server.jetstream = "max_file_store: 100MB"
    with server, Services(tmp_path, server.url) as services:
        asyncio.run(make_log())
        services.start("relay", "--listen", address)
        until("the cause", lambda: "Lower --relay-size" in page("readyz"))
        assert "wakeline_relay_failing 1" in page("metrics")
        server.jetstream = "max_file_store: 2GB"
        server.restart()
        until("the events", lambda: "wakeline_relay_events_total 3" in page("metrics"))
        until("readiness", lambda: page("readyz").startswith("ready"))
        assert "wakeline_relay_lag_records 0" in page("metrics")


@pytest.mark.parametrize(
    ("flags", "words"),
    [
        (["--log=log.db"], "this log is a file"),
        (["--relay-size=1Mi"], "--relay-size must be from 4Mi"),
    ],
)
def test_what_cannot_work_is_refused(flags, words, tmp_path):
    result = run("relay", *flags, cwd=tmp_path)
    assert result.returncode == 2 and words in result.stderr
