"""An object that is too large for a record, or unreadable, is logged in part and fails closed."""

import functools
import json
import sys

import msgspec
import orjson
import pytest
import yaml
from msgspec import Raw

from support import storage_objects as storage
from support.asking import explained, log_file, texts
from support.nats import NatsServer
from support.objects import namespace, node, pod
from support.oversized import LONG_TEST, MANY_LABELS, MANY_NAMES, PLACEABLE, REQUIRED, populate
from support.placing import Placing
from support.programs import CHECKOUT, until
from support.scene import KINDS, Scene
from support.services import Services, run
from support.stories import bound, logged, story
from wakeline.events.facts.waits import Wait
from wakeline.events.record import encode_event
from wakeline.events.types.cluster import ApplicationDeclared
from wakeline.events.types.evictions import BudgetObserved, EvictionOrdered
from wakeline.events.types.gangs import PodGroupObserved
from wakeline.events.types.models import ModelDeclared
from wakeline.events.types.placements import PodDeferred
from wakeline.events.types.watched import NoticeObserved, ObjectObserved
from wakeline.events.types.workers import WorkerSetObserved
from wakeline.services.common.kube.interface import NODES, PODS, WORKER_SETS
from wakeline.services.common.kube.nesting import decode_at_any_depth, encode_for_reading
from wakeline.services.common.kube.reading.batch import read_budget, read_pod_group
from wakeline.services.common.kube.reading.cutting import read_to_fit
from wakeline.services.common.kube.reading.watched import read_notice, read_watched
from wakeline.services.common.kube.reading.worker_sets import read_worker_set
from wakeline.services.common.kube.serving_kinds import SERVING_KINDS, ServingFeed
from wakeline.services.common.query.status import status_of
from wakeline.services.simulation import serving
from wakeline.services.simulation.loop import run_virtual
from wakeline.services.simulation.objects import apart_from, group, pod_spec, worker_set
from wakeline.services.simulation.world import World

TOO_LARGE = "it is too large for the log"
READERS = KINDS | {
    "PodDisruptionBudget": (read_budget, BudgetObserved),
    "PodGroup": (functools.partial(read_pod_group, source="volcano"), PodGroupObserved),
    "WorkerSet": (lambda raw: read_worker_set(raw).fact, WorkerSetObserved),
    "Model": (lambda raw: ServingFeed(None, SERVING_KINDS[0])._read(raw), ModelDeclared),
    "Event": (read_notice, NoticeObserved),
    "Watched": (functools.partial(read_watched, WORKER_SETS), ObjectObserved),
}
SELECTOR = {"matchExpressions": [{"key": "k", "operator": "In", "values": ["v"]}]}
SAMPLES = [
    node("n", taints=[{"key": "k", "effect": "NoSchedule"}]),
    pod(
        "p",
        labels={"app": "a"},
        affinity=apart_from({"app": "a"}),
        volumes=storage.mounts("c"),
        schedulingGates=[{"name": "g"}],
    ),
    namespace("n", {"team": "a"}),
    storage.claim("c", volume="v", selector=SELECTOR),
    storage.volume("v", on=["n"], claimRef={"name": "c"}),
    storage.storage_class("s", allowedTopologies=[{"matchLabelExpressions": [{"key": "k"}]}]),
    storage.csi_node("n", 3),
    storage.csi_driver(),
    storage.csi_capacity("c", "s", {"k": "v"}, capacity="1Gi"),
    {"kind": "PodDisruptionBudget", "spec": {"selector": SELECTOR}},
    {"kind": "PodGroup", "spec": {"minMember": 10**6, "minTaskMember": {"a": 1}}},
    {"kind": "WorkerSet", **worker_set("w", group("g", 1, {}, workersToDelete=["p"]))},
    serving.model("m"),
    {"kind": "Event", "involvedObject": {"kind": "Pod", "name": "p"}, "reason": "Evicted"},
    {"kind": "Watched", "spec": {"replicas": 1}, "status": {"conditions": [{"type": "Ready"}]}},
]


def cut(manifest):
    read, _ = READERS[manifest["kind"]]
    identity = {"uid": f"{manifest['kind']} {id(manifest)}", "name": "x"}
    body = manifest | {"metadata": identity | manifest.get("metadata", {})}
    return read_to_fit(read, Raw(orjson.dumps(body)))[0]


@pytest.fixture(scope="module")
def world():
    async def play():
        world = World(1, stand_ins=False)
        populate(world)
        world.start_all()
        await world.settle()
        return world

    return run_virtual(play())


def wait_of(world, name):
    return next(p.wait for p in world.state.cluster.pods.values() if p.fact.name == name)


def test_only_the_pods_that_cannot_be_harmed_or_harm_are_placed(world):
    assert {name: name in bound(world) for name in PLACEABLE} == PLACEABLE
    assert logged(world, EvictionOrdered) == []
    assert world.state.cluster.nodes["large"].fact.unschedulable
    assert not [p for p in world.api.items(PODS) if p["metadata"]["name"].startswith("large-g")]


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("on-large-node", "2 node(s) were too large for the log or could not be read"),
        ("large", "labels and constraints that are too large for the log"),
        ("odd", "fields that cannot be read (spec.hostNetwork)"),
        ("large-claim", f"large was cut down: {TOO_LARGE}"),
        ("large-volume", f"has a volume that was cut down: {TOO_LARGE}"),
        ("in-odd-group", "PodGroup odd was cut down: its spec.minMember cannot be read"),
        ("long-claim", "does not exist"),
    ],
)
def test_a_waiting_pod_shows_the_cause(world, name, words):
    [found] = [each for each in world.api.items(PODS) if each["metadata"]["name"] == name]
    assert words in found["status"]["conditions"][0]["message"]


def test_status_and_why_show_what_was_cut_down(world, tmp_path):
    listed = {(each.kind, each.name): each.problem for each in status_of(world.state).cut_down}
    large = ("namespace", "node", "persistentvolume", "persistentvolumeclaim", "pod")
    large += ("poddisruptionbudget", "podgroup", "storageclass", "workerset")
    assert {listed[kind, "large"] for kind in large} == {TOO_LARGE}
    assert listed["node", "odd"] == "its status.allocatable cannot be read"
    assert listed["workerset", "odd"] == "its spec.groups cannot be read"
    printed = run("status", "--log", log_file(tmp_path / "log.db", world.log.entries)).stdout
    assert "its spec.containers cannot be read" in printed
    for name in ("node/large", "pod/resident", "workerset/large", "podgroup/large"):
        assert TOO_LARGE in " ".join(texts(explained(world.log.entries, name).findings))


@story
async def test_what_is_mended_is_logged_whole_and_its_pods_go_on():
    world = World(1)
    world.api.add(NODES, node("a"))
    world.api.add(WORKER_SETS, worker_set("w", group("g", 1, pod_spec())))
    world.start_all()
    await world.settle()
    world.api.patch(NODES, "", "a", {"metadata": {"labels": MANY_LABELS}})
    world.api.patch(WORKER_SETS, "default", "w", {"spec": {"groups": [group("g", -1, pod_spec())]}})
    await world.settle()
    world.api.add(PODS, pod("p"))
    await world.settle()
    [worker] = bound(world)
    world.api.patch(NODES, "", "a", {"metadata": {"labels": dict.fromkeys(MANY_LABELS)}})
    world.api.patch(WORKER_SETS, "default", "w", {"spec": {"groups": [group("g", 2, pod_spec())]}})
    await world.settle()
    assert len(bound(world)) == 3 and {"p", worker} < bound(world)
    assert status_of(world.state).cut_down == []


@story
async def test_a_vast_owner_stops_neither_its_application_nor_its_gangs_wait():
    world = World(1, stand_ins=False)
    world.api.add(NODES, node("a"))
    groups = '[{"name": "g", "minMember": 2, "minResource": {"cpu": "9"}}]'
    member = pod("member", annotations={"yunikorn.apache.org/task-groups": groups})
    owner = {"kind": "Job", "name": "n" * 600_000, "uid": "u" * 300_000}
    member["metadata"]["ownerReferences"] = [owner]
    world.api.add(PODS, member)
    world.start_all()
    await world.settle()
    [declared] = logged(world, ApplicationDeclared)
    assert declared.application.name.startswith("nnn")
    assert wait_of(world, "member").code == "GangDoesNotFit"


def test_any_wait_fits_in_a_record():
    rules = {f"Insufficient:{name * 5}": 1 for name in MANY_NAMES}
    vast = Wait("NoNodeFits", ", ".join(rules), rules, {"gang": "g" * 10**6}, unschedulable=True)
    assert encode_event(PodDeferred("u", "default", "p", vast.bounded()))
    assert vast.bounded().unschedulable and vast.bounded().message.startswith("Insufficient:")


def test_anti_affinity_takes_a_cut_down_namespace_to_have_any_label():
    scene = Scene(node("a"))
    scene.fold(KINDS["Namespace"][1](cut(namespace("large", MANY_LABELS))))
    wary = apart_from({"app": "db"})
    wary["podAntiAffinity"][REQUIRED][0]["namespaceSelector"] = {
        "matchLabels": dict([max(MANY_LABELS.items())])
    }
    scene.add(pod("wary", affinity=wary, nodeName="a"))
    placer = Placing(scene.state)
    for name, labels, code in (
        ("large", {"app": "db"}, "ResidentAntiAffinity"),
        ("large", {"app": "web"}, ""),
        ("other", {"app": "db"}, ""),
    ):
        assert placer.filter_node(cut(pod("p", namespace=name, labels=labels)), "a") == code


def test_thousands_of_anti_affinity_terms_still_cover_their_domains():
    terms = [
        {"topologyKey": "zone", "labelSelector": {"matchLabels": {name: name}}}
        for name in MANY_NAMES[:6000]
    ]
    scene = Scene(*(node(name, labels={"zone": name[0]}) for name in ("a1", "a2", "b1")))
    loner = pod("loner", affinity={"podAntiAffinity": {REQUIRED: terms}}, nodeName="a1")
    scene.fold(KINDS["Pod"][1](cut(loner)))
    newcomer = cut(pod("p", labels={MANY_NAMES[5999]: MANY_NAMES[5999]}))
    choice = Placing(scene.state).select_node(newcomer)
    assert (choice.node, choice.why) == ("b1", "the only node that fits")


@pytest.mark.parametrize(
    ("broken", "code"),
    [
        (storage.csi_node("a", "three"), "AttachLimit"),
        (storage.csi_driver() | {"spec": {"storageCapacity": "yes"}}, "NoStorageCapacity"),
        (
            storage.csi_capacity("c", "fast", {}, capacity="1Ti")
            | {"nodeTopology": {"matchExpressions": [LONG_TEST]}},
            "NoStorageCapacity",
        ),
    ],
    ids=["CSINode", "CSIDriver", "CSIStorageCapacity"],
)
def test_a_cut_down_limit_of_storage_allows_nothing(broken, code):
    scene = Scene(node("a"), storage.storage_class("fast"), storage.claim("c", "fast"))
    if broken["kind"] == "CSIStorageCapacity":
        scene.add(storage.csi_driver())
    scene.fold(KINDS[broken["kind"]][1](cut(broken)))
    assert Placing(scene.state).filter_node(cut(pod("p", volumes=storage.mounts("c"))), "a") == code


def paths_in(value, path=()):
    yield path
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield from paths_in(value[key], (*path, key))


def with_changed(value, path, change):
    if not path:
        return change(value)
    copy = value.copy()
    copy[path[0]] = with_changed(value[path[0]], path[1:], change)
    return copy


def swollen(value):
    """The same kind of value, of more than a megabyte."""
    if isinstance(value, list) and value:
        return value * (1_100_000 // len(orjson.dumps(value[0])))
    if isinstance(value, dict) and value:
        small = min(value.values(), key=lambda each: len(orjson.dumps(each)))
        return value | dict.fromkeys(MANY_NAMES, small if len(orjson.dumps(small)) < 99 else 1)
    return "x" * 1_100_000


def variants(sample, change):
    owners = [{"kind": "Job", "name": "j", "uid": "u"}]
    extra = {"ownerReferences": owners, "finalizers": ["f"], "labels": {"k": "v"}}
    whole = sample | {"metadata": extra | sample.get("metadata", {})}
    # The API server checks these itself.
    checked = {(), ("kind",), ("metadata",), ("metadata", "name"), ("metadata", "namespace")}
    return [with_changed(whole, path, change) for path in paths_in(whole) if path not in checked]


@pytest.mark.parametrize("sample", SAMPLES, ids=lambda sample: sample["kind"])
def test_whichever_field_is_vast_the_event_fits(sample):
    for manifest in variants(sample, swollen):
        assert encode_event(READERS[sample["kind"]][1](cut(manifest)))


@pytest.mark.parametrize("sample", SAMPLES, ids=lambda sample: sample["kind"])
def test_whichever_field_is_unreadable_there_is_a_fact(sample):
    for junk in (None, True, -1, 1.5, "-1", "", [], [1], [None], {}, {"a": []}):
        for manifest in variants(sample, lambda _, junk=junk: junk):
            assert cut(manifest).uid


@pytest.mark.real
def test_with_a_real_api_server_a_large_node_takes_no_pod_until_it_is_small(real_cluster, tmp_path):
    def message():
        conditions = real_cluster.pods()["later"]["status"].get("conditions", [{}])
        return conditions[0].get("message", "")

    path = "/api/v1/nodes/n"
    real_cluster.create(node("n"))
    real_cluster.create(pod("first"))
    with (
        NatsServer(tmp_path / "nats") as nats,
        Services(tmp_path, nats.url, real_cluster.kubeconfig) as services,
    ):
        services.start_all()
        until("the first bind", real_cluster.placements)
        # Managed fields would repeat every key, and pass etcd's limit.
        metadata = {"labels": MANY_LABELS, "managedFields": [{}]}
        real_cluster.patch(path, {"metadata": metadata, "spec": {"unschedulable": True}})
        until("the cordon", lambda: services.ask("replay")["nodes"][0]["unschedulable"])
        real_cluster.create(pod("later", tolerations=[{"operator": "Exists"}]))
        until("the cause", lambda: "too large for the log" in message())
        real_cluster.patch(path, {"metadata": {"labels": dict.fromkeys(MANY_LABELS)}})
        until("the second bind", lambda: "later" in real_cluster.placements())
        services.check_running()


def nested(depth):
    return '{"f:a":' * depth + "{}" + "}" * depth


def test_deep_nesting_is_passed_over_and_brackets_in_text_are_not_counted():
    text = '[{\\"' * 200
    body = f'{{"text": {json.dumps(text)}, "deep": {nested(9000)}, "after": [1]}}'
    decoded = decode_at_any_depth(msgspec.json.decode, Raw(body.encode()))
    assert (decoded["text"], decoded["after"]) == (text, [1])
    with pytest.raises(msgspec.DecodeError):
        decode_at_any_depth(msgspec.json.decode, Raw(b"[" * 50_000))
    deep_pod = json.dumps(pod("p", deep="here")).replace('"here"', nested(9000))
    fact, problem = read_to_fit(KINDS["Pod"][0], Raw(deep_pod.encode()))
    assert (fact.spec.requests["cpu"], problem) == (100, "")
    got = {"metadata": {"name": "p", "managedFields": [json.loads(nested(300))]}, "spec": {}}
    assert KINDS["Pod"][0](encode_for_reading(got)).name == "p"


@pytest.mark.real
def test_no_depth_of_nesting_that_kubernetes_stores_stops_a_service(real_cluster, tmp_path):
    def create(name, depth):
        fields = json.loads(nested(depth))
        made = pod(name, 0)
        entry = {"manager": "m", "operation": "Apply", "apiVersion": "v1", "fieldsType": "FieldsV1"}
        made["metadata"]["managedFields"] = [entry | {"fieldsV1": fields}]
        assert len(json.dumps(real_cluster.create(made))) > 8 * depth
        head = {"apiVersion": WORKER_SETS.api_version, "kind": "WorkerSet"}
        real_cluster.create(head | worker_set(name, group("g", 1, pod_spec("0", deep=fields))))

    def conditions():
        return [each["status"].get("conditions") for each in real_cluster.pods().values()]

    real_cluster.install_crds(
        [yaml.safe_load((CHECKOUT / "services/common/formats/crds/workersets.yaml").read_text())]
    )
    real_cluster.create(node("n", taints=[{"key": "other", "effect": "NoSchedule"}]))
    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(10_000)
    try:
        with (
            NatsServer(tmp_path / "nats") as nats,
            Services(tmp_path, nats.url, real_cluster.kubeconfig) as services,
        ):
            create("listed", 1500)
            services.start_all()
            until("the first wait", lambda: all(conditions()))
            # Where a decoder gives up depends on how deep its caller's stack is.
            names = {f"watched-{depth}": depth for depth in (300, 600, *range(965, 1000, 5))}
            for name, depth in names.items():
                create(name, depth)
            until("every wait", lambda: services.check_running() or all(conditions()))
            real_cluster.patch("/api/v1/nodes/n", {"spec": {"taints": None}})
            until("every bind", lambda: {"listed", *names} <= real_cluster.placements().keys())
            sets = {each["name"] for each in services.ask("status")["worker_sets"]}
            assert sets == {"listed", *names}
            services.check_running()
    finally:
        sys.setrecursionlimit(limit)
