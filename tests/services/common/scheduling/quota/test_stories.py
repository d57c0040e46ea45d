"""Queues as users meet them: the production services on the simulated cluster."""

import base64
import functools
from collections import Counter

import pytest

from support.queues import queue, queue_file
from wakeline.events.record import decode_record
from wakeline.services.common.kube.interface import CONFIG_MAPS, EVENTS, NODES, PODS
from wakeline.services.common.query.queue_report import queue_report
from wakeline.services.controller.queues import queue_config_map
from wakeline.services.simulation import objects
from wakeline.services.simulation.loop import run_virtual
from wakeline.services.simulation.world import World

WHERE = (CONFIG_MAPS, "wakeline-system", "wakeline-queues")
INVALID = "partitions:\n- name: default\n  queus: []\n"


class Scene(World):
    def write(self, text):
        if self.api.find(*WHERE):
            self.api.patch(*WHERE, {"data": {"queues.yaml": text}})
        else:
            self.api.add(CONFIG_MAPS, queue_config_map(text))

    def submit(self, name, queue, count=1, cpu="1", app="", user="", gang=False, **fields):
        labels, marks = {"wakeline.dev/queue": queue} if queue else {}, {}
        if app:
            labels["wakeline.dev/application"] = app
        if user:
            marks["yunikorn.apache.org/user.info"] = user
        if gang:
            labels["wakeline.dev/gang"], marks["wakeline.dev/gang-size"] = name, str(count)
        for number in range(count):
            pod = objects.pod(f"{name}-{number}", cpu, labels=labels, annotations=marks, **fields)
            self.api.add(PODS, pod)

    async def open(self, cpu="16", memory="64Gi"):
        self.api.add(NODES, objects.node("n1", cpu, memory))
        self.start_all()
        await self.settle()

    def running(self):
        pods = [pod for pod in self.api.items(PODS) if pod["spec"].get("nodeName")]
        return Counter(pod["metadata"]["name"].rpartition("-")[0] for pod in pods)

    def wait_of(self, name):
        return self.state.cluster.pods[self.api.find(PODS, "default", name)["metadata"]["uid"]].wait

    def row(self, name):
        return next(row for row in queue_report(self.state)["queues"] if row["name"] == name)

    def logged(self, prefix):
        events = [event for entry in self.log.entries for event in decode_record(entry.data).events]
        return [event for event in events if event.wire_name().startswith(prefix)]

    async def end(self, *names):
        for name in names:
            self.api.delete(PODS, "default", name, grace_s=0)
        await self.settle()


def story(tell):
    async def told(**arguments):
        await tell(Scene(), **arguments)

    @functools.wraps(tell)
    def test(scene, **arguments):
        run_virtual(told(**arguments))

    return test


@pytest.fixture
def scene():
    """`story` puts the real one in its place, since a world needs a running loop."""


@story
async def test_with_no_file_there_is_one_unlimited_queue(scene):
    scene.submit("a", "root.whatever", 16)
    await scene.open()
    assert scene.running() == {"a": 16}
    assert scene.row("root.default")["used"]["cpu"] == "16"


@story
async def test_a_maximum_binds_up_the_tree_and_is_named(scene):
    scene.write(queue_file(queue("t", queue("a", max={"vcore": 2}), queue("b"), max={"vcore": 5})))
    scene.submit("a", "root.t.a", 4)
    scene.submit("b", "root.t.b", 4)
    scene.submit("huge", "root.t.b", cpu="6")
    await scene.open()
    assert scene.running() == {"a": 2, "b": 3}
    for name, code, path, limit in (
        ("a-3", "QuotaFull", "root.t.a", "2"),
        ("b-3", "QuotaFull", "root.t", "5"),
        ("huge-0", "QuotaTooSmall", "root.t", "5"),
    ):
        wait = scene.wait_of(name)
        assert (wait.code, wait.unschedulable) == (code, False)
        assert wait.details == {"queue": path, "resource": "cpu", "limit": limit}
    await scene.end("b-0")
    assert scene.running() == {"a": 2, "b": 3}


@story
async def test_a_maximum_of_zero_forbids_only_that_resource(scene):
    scene.write(queue_file(queue("a", max={objects.GPU: 0})))
    scene.api.add(NODES, objects.node("gpu", gpus=4))
    scene.submit("plain", "a")
    scene.submit("gpu", "a", gpus=1)
    await scene.open()
    assert scene.running() == {"plain": 1}


@story
async def test_a_pod_that_lacked_nodes_stops_asking_for_them_once_its_quota_is_gone(scene):
    scene.write(queue_file(queue("a", max={"vcore": 6})))
    scene.submit("big", "a", cpu="5")
    await scene.open("4")
    assert scene.wait_of("big-0").unschedulable
    scene.submit("small", "a", 2)
    await scene.settle()
    assert scene.wait_of("big-0").code == "QuotaFull"


@story
async def test_queues_share_by_dominant_resource(scene):
    """The example of Ghodsi et al., NSDI 2011: 9 cores and 18 GB give 3 and 2 tasks."""
    scene.write(queue_file(queue("a"), queue("b")))
    scene.submit("a", "a", 9, cpu="1", memory="4Gi")
    scene.submit("b", "b", 9, cpu="3", memory="1Gi")
    await scene.open("9", "18Gi")
    assert scene.running() == {"a": 3, "b": 2}


@story
async def test_guarantees_come_first_and_then_weigh_the_rest(scene):
    a, b = queue("a", guaranteed={"vcore": 2}), queue("b", guaranteed={"vcore": 6})
    scene.write(queue_file(queue("none"), a, b))
    for name in ("none", "a", "b"):
        scene.submit(name, name, 20)
    await scene.open("20")
    assert scene.running() == {"none": 4, "a": 4, "b": 12}


@story
async def test_parents_share_before_their_children_do(scene):
    scene.write(queue_file(queue("t", queue("a"), queue("b")), queue("c")))
    for name, path in (("a", "root.t.a"), ("b", "root.t.b"), ("c", "c")):
        scene.submit(name, path, 16)
    await scene.open()
    assert scene.running() == {"a": 4, "b": 4, "c": 8}


@pytest.mark.parametrize(
    ("properties", "expected"),
    [
        ({}, {"vip": 2, "old": 4}),
        ({"application.sort.policy": "fair"}, {"vip": 2, "old": 2, "new": 2}),
        ({"application.sort.priority": "disabled"}, {"old": 4, "new": 2}),
    ],
)
@story
async def test_the_order_within_a_queue(scene, properties, expected):
    scene.write(queue_file(queue("a", properties=properties), preemption={"enabled": False}))
    await scene.open("0")
    scene.submit("driver", "a", cpu="99", app="old")
    for name, fields in (("new", {}), ("old", {}), ("vip", {"priority": 5})):
        await scene.run_for(2)
        scene.submit(name, "a", 2 if fields else 4, app=name, **fields)
    await scene.settle()
    scene.api.add(NODES, objects.node("n2", "6"))
    await scene.settle()
    assert scene.running() == expected


@pytest.mark.parametrize(
    ("properties", "winner"),
    [({}, "b"), ({"priority.offset": "-10"}, "a"), ({"priority.policy": "fence"}, "a")],
)
@story
async def test_priority_between_queues(scene, properties, winner):
    scene.write(queue_file(queue("a"), queue("b", properties=properties)))
    scene.submit("a", "a", 4, priority=1)
    scene.submit("b", "b", 4, priority=5)
    await scene.open("4")
    assert scene.running() == {winner: 4}


@story
async def test_an_application_that_runs_may_grow_while_others_wait_to_start(scene):
    scene.write(queue_file(queue("a", maxapplications=1)))
    scene.submit("first", "a", app="one")
    await scene.open()
    scene.submit("second", "a", app="two")
    scene.submit("more", "a", app="one")
    await scene.settle()
    assert scene.running() == {"first": 1, "more": 1}
    assert scene.wait_of("second-0").code == "TooManyApplications"
    assert "is limited to 1 application, and" in scene.wait_of("second-0").message
    await scene.end("first-0", "more-0")
    assert scene.running() == {"second": 1}


@story
async def test_users_have_a_limit_each_and_a_group_shares_one(scene):
    limits = [
        {"users": ["sue"], "maxresources": {"vcore": 4}},
        {"users": ["*"], "maxresources": {"vcore": 2}},
        {"groups": ["dev"], "maxresources": {"vcore": 3}},
    ]
    scene.write(queue_file(queue("a", limits=limits)))
    for name, groups in (("sue", ""), ("bob", ""), ("kim", '"dev"'), ("lee", '"x", "dev"')):
        scene.submit(name, "a", 5, user=f'{{"user": "{name}", "groups": [{groups}]}}')
    await scene.open()
    assert scene.running() == {"sue": 4, "bob": 2, "kim": 2, "lee": 1}
    assert scene.wait_of("bob-4").details["user"] == "bob"
    assert scene.wait_of("lee-4").details["group"] == "dev"
    assert scene.row("root.a")["used_by_user"]["sue"]["cpu"] == "4"


@story
async def test_each_queue_that_a_rule_makes_has_its_own_template_limit(scene):
    rules = [{"name": "provided", "create": True}]
    template = {"childtemplate": {"resources": {"max": {"vcore": 2}}}}
    scene.write(queue_file(root=template, placementrules=rules))
    scene.submit("x", "x", 3)
    scene.submit("y", "y", 3)
    await scene.open()
    assert scene.running() == {"x": 2, "y": 2}
    assert (scene.row("root.x")["source"], scene.row("root.x")["waiting_pods"]) == ("rule", 1)


@pytest.mark.parametrize(("kind", "nodes"), [("fair", 3), ("binpacking", 1)])
@story
async def test_the_file_chooses_spreading_or_packing(scene, kind, nodes):
    scene.write(queue_file(queue("a"), nodesortpolicy={"type": kind}))
    for name in ("n2", "n3"):
        scene.api.add(NODES, objects.node(name, "16", "64Gi"))
    scene.submit("a", "a", 3)
    await scene.open()
    assert len({pod["spec"]["nodeName"] for pod in scene.api.items(PODS)}) == nodes


@story
async def test_a_gang_is_admitted_whole_and_small_pods_do_not_starve_it(scene):
    scene.write(queue_file(queue("a", max={"vcore": 4})))
    scene.submit("old", "a", 3)
    await scene.open()
    scene.submit("gang", "a", 3, gang=True)
    await scene.run_for(30)
    assert scene.running() == {"old": 3}
    assert scene.wait_of("gang-0").code == "QuotaFull"
    scene.submit("young", "a", 9)
    await scene.end("old-0")
    await scene.end("old-1")
    assert scene.running() == {"old": 1, "gang": 3}


@story
async def test_room_reserved_for_later_members_counts_against_the_quota(scene):
    scene.write(queue_file(queue("a", max={"vcore": 4})))
    groups = '[{"name": "w", "minMember": 3, "minResource": {"cpu": 1, "memory": "64Mi"}}]'
    marks = {"yunikorn.apache.org/task-groups": groups, "yunikorn.apache.org/task-group-name": "w"}
    labels = {"applicationId": "spark", "queue": "root.a"}
    scene.api.add(PODS, objects.pod("spark-0", "1", labels=labels, annotations=marks))
    await scene.open()
    scene.submit("other", "a", 3)
    await scene.settle()
    assert scene.running() == {"spark": 1, "other": 1}
    for name in ("spark-1", "spark-2"):
        scene.api.add(PODS, objects.pod(name, "1", labels=labels, annotations=marks))
    await scene.settle()
    assert scene.running() == {"spark": 3, "other": 1}


@story
async def test_an_unknown_queue_makes_only_that_pod_wait_until_it_exists(scene):
    scene.write(queue_file(queue("default")))
    scene.submit("lost", "root.typo")
    scene.submit("plain", "")
    await scene.open()
    assert scene.running() == {"plain": 1}
    assert scene.wait_of("lost-0").message == "queue root.typo does not exist"
    scene.write(queue_file(queue("default"), queue("typo")))
    await scene.settle()
    assert scene.running() == {"plain": 1, "lost": 1}


@story
async def test_shrinking_or_removing_a_queue_evicts_nothing_and_hides_no_usage(scene):
    def file(*more):
        b = queue("b", guaranteed={"vcore": 5})
        return queue_file(queue("t", b, *more, max={"vcore": 6}), queue("default"))

    scene.write(file(queue("a")))
    scene.submit("a", "root.t.a", 4)
    await scene.open("7")
    scene.write(file(queue("a", max={"vcore": 1})))
    await scene.run_for(60)
    assert (scene.row("root.t.a")["over_max"], scene.running()) == (["cpu"], {"a": 4})
    scene.write(file())
    await scene.settle()
    scene.submit("b", "root.t.b", 5)
    await scene.run_for(120)
    assert scene.running() == {"a": 4, "b": 2}
    removed = scene.row("root.t.a")
    assert (removed["source"], removed["used"]["cpu"]) == ("missing", "4")


@story
async def test_with_only_an_invalid_file_pods_wait(scene):
    scene.write(INVALID)
    scene.submit("a", "a")
    await scene.open()
    wait = scene.wait_of("a-0")
    assert (wait.code, wait.unschedulable) == ("QueueFileInvalid", False)
    assert "line 3" in wait.message
    scene.api.delete(*WHERE)
    await scene.settle()
    assert scene.running() == {"a": 1}
    assert queue_report(scene.state)["refusal"] is None


@pytest.mark.parametrize("upset", ["nothing", "restart", "era", "wipe", "two eras"])
@story
async def test_the_last_good_file_stays_in_force(scene, upset):
    scene.write(queue_file(queue("a", max={"vcore": 2})))
    await scene.open()
    good = queue_report(scene.state)["version"]
    scene.write(INVALID)
    await scene.settle()
    if upset == "restart":
        scene.restart("controller")
    elif upset == "wipe":
        scene.wipe_log()
    for _ in range({"era": 1, "two eras": 2}.get(upset, 0)):
        await scene.start_era()
        await scene.settle()
    scene.submit("a", "a", 3)
    await scene.run_for(20)
    report = queue_report(scene.state)
    assert (report["version"], report["refusal"]["line"]) == (good, 3)
    assert scene.running() == {"a": 2}


@story
async def test_each_version_is_logged_once_and_other_config_maps_never(scene):
    first, second = queue_file(queue("a")), queue_file(queue("b"))
    scene.write(first)
    await scene.open()
    other = queue_config_map(INVALID)
    other["metadata"]["name"] = "other"
    scene.api.add(CONFIG_MAPS, other)
    scene.api.patch(*WHERE, {"metadata": {"labels": {"touched": "yes"}}})
    scene.restart("controller")
    await scene.settle()
    for text in (INVALID, first, second):
        scene.write(text)
    scene.api.patch(*WHERE, {"data": {"queues.yaml": None, "queues.yml": first}})
    await scene.settle()
    verbs = [event.wire_name().partition(".")[2] for event in scene.logged("queue_file.")]
    assert verbs == ["accepted", "refused", "accepted", "accepted", "refused"]
    assert "no key queues.yaml, only queues.yml" in scene.state.queues.fault.cause


@story
async def test_a_file_in_utf_16_is_read_from_where_kubectl_puts_it(scene):
    scene.write(INVALID)
    await scene.open()
    saved = base64.b64encode(queue_file(queue("a")).encode("utf-16")).decode()
    scene.api.patch(*WHERE, {"data": None, "binaryData": {"queues.yaml": saved}})
    await scene.settle()
    assert scene.state.queues.fault is None
    assert [each.path for each in scene.state.queues.file.queues] == ["root", "root.a"]


@story
async def test_a_file_that_was_mended_while_no_controller_ran_gets_its_event(scene):
    scene.write(INVALID)
    await scene.open()
    scene.restart("controller")
    scene.write(queue_file(queue("a")))
    await scene.settle()
    reasons = [each["reason"] for each in scene.api.items(EVENTS)]
    assert reasons == ["QueueFileRefused", "QueueFileAccepted"]


@pytest.mark.parametrize(
    ("owed", "borrower", "partition", "reclaimed"),
    [
        ({}, {}, {}, 3),
        ({}, {"guaranteed": {"vcore": 7}}, {}, 1),
        ({}, {"properties": {"preemption.policy": "disabled"}}, {}, 0),
        ({}, {"properties": {"priority.offset": "1"}}, {}, 3),
        ({}, {"properties": {"priority.offset": "1", "preemption.priority": "respect"}}, {}, 0),
        ({"properties": {"preemption.policy": "fence"}}, {}, {}, 0),
        ({"properties": {"preemption.delay": "1h"}}, {}, {}, 0),
        ({}, {}, {"preemption": {"enabled": False}}, 0),
    ],
)
@story
async def test_a_queue_reclaims_its_guarantee_and_no_more(
    scene, owed, borrower, partition, reclaimed
):
    queues = (queue("a", guaranteed={"vcore": 3}, **owed), queue("b", **borrower))
    scene.write(queue_file(*queues, **partition))
    scene.submit("b", "b", 8)
    await scene.open("8")
    scene.kubelet.stop_s = 10
    scene.submit("a", "a", 6)
    await scene.run_for(25)
    assert not scene.logged("eviction.")
    await scene.run_for(100)
    assert scene.running() == Counter(a=reclaimed, b=8 - reclaimed)


@story
async def test_a_pod_of_higher_priority_preempts_within_a_full_queue(scene):
    scene.write(queue_file(queue("a", max={"vcore": 2}), queue("b")))
    scene.submit("low", "a", 2)
    scene.submit("bystander", "b", 2, priority=-1)
    await scene.open()
    scene.submit("high", "a", priority=5)
    await scene.run_for(60)
    assert scene.running() == {"low": 1, "high": 1, "bystander": 2}


@story
async def test_a_guarantee_is_reclaimed_from_a_sibling_that_filled_their_parent(scene):
    """The shape of YuniKorn's own sample for preemption. The nodes have room to spare."""
    tenants = (queue("a", guaranteed={"vcore": 3}), queue("b"))
    scene.write(queue_file(queue("t", *tenants, max={"vcore": 6}), queue("c")))
    scene.submit("b", "root.t.b", 6)
    scene.submit("c", "c", 2)
    await scene.open()
    scene.kubelet.stop_s = 10
    scene.submit("a", "root.t.a", 5)
    scene.submit("eager", "root.t.b", 5)
    await scene.run_for(120)
    assert scene.running() == {"a": 3, "b": 3, "c": 2}
