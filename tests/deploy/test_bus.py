"""The chart's relay, publishers and watches. Its users are tried on a real nats-server."""

import json
import shutil
import subprocess

import pytest
import yaml

from support.chart import CHART, containers, helm, launch, refusal, rendered
from support.child import Child
from support.handwritten import HandwrittenLog
from support.nats import NatsServer
from support.programs import until, until_async
from support.relayed import JAVASCRIPT, STREAM, client, node_program
from support.services import WAKELINE, environment, run
from wakeline.events.types.cluster import PodBound

BUS = ("relay.replicas=2", "publishers={ci,gpu-check,checker}")


class Bus:
    """nats-server with the chart's users.conf, and the variables of the chart's NATS container."""

    def __init__(self, server, objects):
        self.server, self.objects = server, objects
        self.secret = objects["Secret", "wakeline-passwords"]
        _, self.variables = launch(
            containers(objects["StatefulSet", "wakeline-nats"])[0], self.secret
        )

    def sign_in(self, user):
        variable = f"{user.upper().replace('-', '_')}_PASSWORD"
        return {"user": user, "password": self.variables[variable]}

    def env(self, user):
        signed = {f"WAKELINE_NATS_{key.upper()}": v for key, v in self.sign_in(user).items()}
        return signed | {"WAKELINE_LOG": self.server.url}


@pytest.fixture(scope="module")
def bus(tmp_path_factory):
    folder, objects = tmp_path_factory.mktemp("bus"), rendered(*BUS)
    users = objects["ConfigMap", "wakeline-nats"]["data"]["users.conf"]
    it = Bus(NatsServer(folder), objects)
    it.server.config = "".join(
        f'{name}: "{value}"\n' for name, value in it.variables.items() if f"${name}\n" in users
    )
    it.server.config += users
    arguments, env = launch(containers(objects["Deployment", "wakeline-relay"])[0], it.secret)
    env |= {"WAKELINE_LOG": it.server.url, "WAKELINE_DATA_DIR": str(folder), "TMPDIR": str(folder)}
    command = [*WAKELINE, *(each.replace("=:9090", "=127.0.0.1:0") for each in arguments)]
    with it.server, Child(command, folder / "relay.log", environment(**env)) as relay:
        it.log = HandwrittenLog(it.server.url, **it.sign_in("shim"))
        it.log.node("n")
        until("the relay", lambda: relay.check_running() or "Events go to" in relay.output())
        yield it
        assert "denies" not in relay.output()


@pytest.mark.real
def test_the_javascript_example_hears_the_cluster_and_a_publisher(bus, tmp_path):
    command = [node_program(), JAVASCRIPT / "subscriber.js"]
    env = environment(**bus.env("reader"))
    with (
        Child(command, tmp_path / "all", env) as everything,
        Child([*command, "shop.>"], tmp_path / "shop", env) as shop,
    ):
        bus.log.pod("p")
        flags = ["--source=gpu-check", "--about=pod/shop/web", "--cause=2.0", "-o", "json"]
        said = run("publish", "gpu.failed", *flags, env=bus.env("app-gpu-check"), cwd=tmp_path)
        assert said.returncode == 0, said.stderr
        line = f"{json.loads(said.stdout)['position']} gpu.failed pod/shop/web after 2.0\n"
        for child in (everything, shop):
            until(line, lambda child=child: child.check_running() or line in child.output())
    assert shop.output() == line
    assert everything.output().startswith("log.started \n1.0 term.claimed - \n2.0 node.observed")
    assert " pod.observed pod/default/p" in everything.output()


@pytest.mark.real
def test_a_publishers_user_is_enough_for_a_service_that_also_subscribes(bus, tmp_path):
    bus.log.pod("bound")
    bus.log.append("shim", PodBound("bound", "default", "bound", "n"))
    checking = [node_program(), JAVASCRIPT / "checker.js"]
    hearing = [node_program(), JAVASCRIPT / "subscriber.js", "*.check.>"]
    env = environment(**bus.env("app-checker"))
    with (
        Child(checking, tmp_path / "checker", env) as checker,
        Child(hearing, tmp_path / "heard", env) as heard,
    ):
        line = " check.passed pod/default/bound after "
        until(line, lambda: checker.check_running() or line in heard.output())


@pytest.mark.real
@pytest.mark.parametrize("user", ["reader", "app-ci"])
@pytest.mark.parametrize("subject", ["wakeline.default.log.>", "wakeline.default.events._.node.*"])
async def test_a_stock_client_may_subscribe_with_a_filter_and_ack(bus, user, subject):
    async with client(bus.server.url, **bus.sign_in(user)) as nats:
        jetstream = nats.jetstream(timeout=30)
        [message] = await (await jetstream.pull_subscribe(subject, user)).fetch(1, timeout=30)
        await message.ack_sync(30)
        ordered = await jetstream.subscribe(subject, ordered_consumer=True)
        assert (await ordered.next_msg(30)).data == message.data
        await ordered.unsubscribe()
        assert nats.last_error is None


@pytest.mark.real
@pytest.mark.parametrize("user", ["reader", "app-ci", "relay", "shim"])
async def test_nobody_writes_under_another_name(bus, user):
    owners = {"log.app-ci": "app-ci", "log.app-gpu-check": "", "log.shim": "shim", "log.era": ""}
    owners |= {"events._.pod.bound": "relay", "relay": "relay", "beat.relay": "relay"}
    subjects = [f"wakeline.default.{each}" for each, owner in owners.items() if owner != user]
    for stream in ("wakeline-default", STREAM):
        subjects += [f"$JS.API.STREAM.{verb}.{stream}" for verb in ("PURGE", "DELETE")]
    refusals = []

    async def note(error):
        refusals.append(str(error).split('"')[1])

    async with client(bus.server.url, error_cb=note, **bus.sign_in(user)) as nats:
        for subject in subjects:
            await nats.publish(subject, b"{}")
        await until_async("a refusal of each", lambda: len(refusals) == len(subjects), 30)
    assert refusals == [each.lower() for each in subjects]


@pytest.mark.parametrize(
    ("settings", "words"),
    [
        (["relay.maxSize=2Gi"], "relay.maxSize (2048Mi) must be below the 2048Mi that log.maxSize"),
        (["log.maxSize=17.9Gi"], "relay.maxSize (1024Mi) must be below the 102Mi"),
        (["log.maxSize=", "relay.maxSize=19Gi"], "must be below the 18432Mi"),
        (["relay.maxSize=1GB"], 'relay.maxSize is "1GB", which is not a size'),
        (["relay.maxSize=1Mi"], "must be at least 4Mi"),
        (["relay.env.WAKELINE_RELAY_SIZE=1Ti"], "as relay.maxSize"),
        (["recorder.only=true"], "need NATS"),
        (["publishers={a.b}"], "schema"),
        (["publishers={a,a}"], "schema"),
        (["shim.watch={Secrets.v1:data}"], "Secrets are never logged"),
        (["shim.watch={*.apps}"], "names no kind"),
    ],
)
def test_what_cannot_work_is_refused(settings, words):
    assert words in refusal("relay.replicas=2", *settings)


@pytest.mark.parametrize(("role", "kind"), [("shim", "Deployment"), ("recorder", "StatefulSet")])
def test_a_watch_gets_its_flag_and_only_its_rights(role, kind):
    watches = ["deployments.v1.apps:spec.replicas,status.x", "configmaps:metadata.name", "a.b.io"]
    listed = ",".join(each.replace(",", r"\,") for each in watches)
    mode = f"recorder.only={str(role == 'recorder').lower()}"
    objects = rendered(mode, f"{role}.watch={{{listed}}}")
    arguments = containers(objects[kind, f"wakeline-{role}"])[0]["args"]
    assert arguments[2:] == [f"--watch={each}" for each in watches]
    assert objects["ClusterRole", f"wakeline-{role}"]["rules"][-3:] == [
        {"apiGroups": [group], "resources": [plural], "verbs": ["list", "watch"]}
        for group, plural in (("apps", "deployments"), ("", "configmaps"), ("b.io", "a"))
    ]
    assert "Secrets are never logged" in refusal(mode, f"{role}.watch={{secrets}}")


def test_values_that_are_reused_from_before_the_relay_need_nothing_new(tmp_path):
    """`helm upgrade --reuse-values` puts the old release's defaults in place of the chart's."""
    chart = shutil.copytree(CHART, tmp_path / "chart")
    values = yaml.safe_load((chart / "values.yaml").read_text())
    del values["relay"], values["publishers"], values["shim"]["watch"]
    (chart / "values.yaml").write_text(yaml.safe_dump(values))

    def text(*settings):
        return subprocess.check_output(helm("template", "w", chart, settings=settings), text=True)

    assert "relay" not in text("log.maxSize=17.9Gi", "passwords.create=false")
    objects = filter(None, yaml.safe_load_all(text("relay.replicas=1")))
    [relay] = (
        o for o in objects if (o["kind"], o["metadata"]["name"]) == ("Deployment", "w-relay")
    )
    assert containers(relay)[0]["resources"]["limits"]
    assert {"name": "WAKELINE_RELAY_SIZE", "value": str(2**30)} in containers(relay)[0]["env"]
