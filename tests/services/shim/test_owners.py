"""Gangs that nobody marked. Every pod asks for one core."""

import asyncio
from collections import Counter
from functools import partial

import pytest
from msgspec.structs import replace

from support import owners
from support.asking import log_file
from support.objects import node, pod
from support.owners import add, add_pods, of_kueue, replicated
from support.queues import queue, queue_file
from support.services import ask
from support.stories import bound, logged, story
from wakeline.events.types.evictions import EvictionOrdered
from wakeline.events.types.gangs import GangPlaced
from wakeline.projections.membership import gang_id_of
from wakeline.services.common.kube.interface import CONFIG_MAPS, JOBS, NODES, PODS
from wakeline.services.common.kube.owners.kinds import TOPOLOGIES
from wakeline.services.common.kube.reading.batch import POD_GROUPS
from wakeline.services.common.kube.reading.workloads import (
    CRON_JOBS,
    DAEMON_SETS,
    DEPLOYMENTS,
    REPLICA_SETS,
    STATEFUL_SETS,
)
from wakeline.services.controller.queues import queue_config_map
from wakeline.services.recorder.service import Recorder
from wakeline.services.simulation.cluster.stand_ins import Kubelet
from wakeline.services.simulation.kube_port import KubePort
from wakeline.services.simulation.loop import run_virtual
from wakeline.services.simulation.world import World

OF_THREE = {
    "jobs": owners.job,
    "jobsets": owners.job_set,
    "leaderworkersets": owners.leader_worker_set,
    "pytorchjobs": owners.pytorch_job,
    "mpijobs": owners.mpi_job,
    "rayclusters": owners.ray_cluster,
    "podgroups": owners.pod_group,
    "workloads": owners.workload,
}


async def started(cores):
    # With no garbage collector, since the Jobs and StatefulSets between owner and pod are not made.
    world = World(stand_ins=False)
    Kubelet(world.cluster)
    world.api.add(NODES, node("n", cores, labels={"row": "1"}))
    world.start_all()
    await world.settle()
    return world


async def come(world, pods):
    add_pods(world, pods)
    await world.run_for(6)


def names(pods):
    return {each["metadata"]["name"] for each in pods}


def waits(world):
    return {each.fact.name: each.wait for each in world.state.cluster.pending.values()}


@pytest.mark.parametrize("plural", OF_THREE)
@story
async def test_it_starts_whole_or_not_at_all_and_a_replacement_starts_alone(plural):
    world = await started(2)
    pods = OF_THREE[plural](world)
    await come(world, pods[:2])
    assert {wait.code for wait in waits(world).values()} == {"GangIncomplete"}
    await come(world, pods[2:])
    assert not bound(world)
    world.restart("shim")
    world.api.add(NODES, node("more", 1))
    await world.run_for(10)
    assert bound(world) == names(pods)
    assert [len(each.members) for each in logged(world, GangPlaced)] == [3]
    world.api.delete(PODS, "default", pods[1]["metadata"]["name"], grace_s=0)
    await come(world, pods[1:2])
    assert bound(world) == names(pods)


@pytest.mark.parametrize("plural", OF_THREE)
@story
async def test_no_pod_goes_alone_while_the_watch_of_its_owner_lags(plural, monkeypatch):
    async def lagging(self, resource, *rest):
        async for changes in watch(self, resource, *rest):
            if resource.plural == plural and changes:
                await caught_up.wait()
            yield changes

    watch, caught_up = KubePort.watch, asyncio.Event()
    monkeypatch.setattr(KubePort, "watch", lagging)
    world = await started(4)
    # An earlier owner of that kind and name, so that the kind is watched already.
    earlier = OF_THREE[plural](world)[0]
    await come(world, [earlier])
    [resource] = [r for r in world.cluster.resources() if r.plural == plural and world.api.items(r)]
    world.api.delete(PODS, "default", earlier["metadata"]["name"], grace_s=0)
    world.api.delete(resource, "default", world.api.items(resource)[0]["metadata"]["name"])
    caught_up.set()
    await world.run_for(3)
    caught_up.clear()
    pods = OF_THREE[plural](world)
    await come(world, [*pods, pod("other", 1)])
    await world.run_for(60)
    assert bound(world) == {"other"}
    assert {wait.code for wait in waits(world).values()} == {"AwaitingOwner"}
    caught_up.set()
    await world.run_for(3)
    assert [len(each.members) for each in logged(world, GangPlaced)] == [3]


@story
async def test_a_forbidden_kind_holds_only_its_own_pods_and_says_why():
    world = await started(8)
    world.network.forbidden = {"jobsets", "workloads"}
    pods, plain = owners.job_set(world), owners.job(world, 1, {})
    await come(world, [*pods, *plain, pod("queued", annotations={"kueue.x-k8s.io/workload": "w"})])
    assert bound(world) == {"train-0", "queued"} and world.state.writers.in_sync("shim")
    assert "may not list and watch jobsets" in waits(world)["driver-0-0"].message
    world.network.forbidden = set()
    await world.run_for(40)
    assert bound(world) > names(pods)


@story
async def test_pods_whose_owner_or_kind_does_not_exist_are_ordinary_until_it_is_installed():
    world = await started(2)
    orphans = owners.ray_cluster(world)[:1]
    world.cluster.serve(owners.RAY_CLUSTERS, False)
    orphans.append(owners.member("of-no-job", owners.child("Job", "gone")))
    await come(world, orphans)
    assert bound(world) == names(orphans)
    world.api.add(NODES, node("more", 1))
    world.cluster.serve(owners.RAY_CLUSTERS)
    world.api.delete(owners.RAY_CLUSTERS, "default", "lab")
    await come(world, owners.ray_cluster(world)[1:])
    await world.run_for(10)
    assert bound(world) == names(orphans)


LATER = {
    "InOrder": (1, lambda w: owners.job_set(w, startupPolicy={"startupPolicyOrder": "InOrder"})),
    "dependsOn": (
        1,
        lambda w: owners.job_set(
            w,
            replicated("first", 1, 1),
            replicated("then", 1, 2, dependsOn=[{"name": "first", "status": "Ready"}]),
        ),
    ),
    "exclusive Jobs": (
        1,
        lambda w: owners.job_set(
            w,
            replicated("slice", 1, 3),
            annotations={"alpha.jobset.sigs.k8s.io/exclusive-topology": "rack"},
        ),
    ),
    "LeaderReady": (1, lambda w: owners.leader_worker_set(w, startupPolicy="LeaderReady")),
    "exclusive groups": (
        1,
        lambda w: owners.leader_worker_set(
            w, annotations={"leaderworkerset.sigs.k8s.io/exclusive-topology": "row"}
        ),
    ),
    "WaitForWorkersReady": (
        2,
        lambda w: owners.mpi_job(w, launcherCreationPolicy="WaitForWorkersReady"),
    ),
}


# The long delay outlasts the room that is reserved.
@pytest.mark.parametrize(
    ("order", "delay_s"), [*((each, 0) for each in LATER), ("LeaderReady", 1000)]
)
@story
async def test_pods_do_not_wait_for_those_that_come_only_after_them(order, delay_s):
    world, (first, make) = await started(3), LATER[order]
    pods = make(world)
    await come(world, pods[:first])
    assert bound(world) == names(pods[:first])
    await world.run_for(delay_s)
    await come(world, pods[first:])
    assert bound(world) == names(pods) and not logged(world, EvictionOrdered)


@story
async def test_leaders_do_not_take_the_room_that_each_others_workers_need():
    world = await started(3)
    pods = owners.leader_worker_set(world, replicas=3, startupPolicy="LeaderReady")
    await come(world, pods[::3])
    [leader] = bound(world)
    group = [each for each in pods if each["metadata"]["name"].startswith(leader)]
    await come(world, group[1:])
    assert bound(world) == names(group)


@story
async def test_a_stage_that_follows_a_finished_one_is_a_gang_of_its_own_size():
    world, done = await started(2), [{"name": "data", "status": "Complete"}]
    first, *rest = owners.job_set(
        world, replicated("data", 1, 1), replicated("node", 1, 3, dependsOn=done)
    )
    await come(world, [first])
    assert bound(world) == {"data-0-0"}
    world.api.patch(
        PODS, "default", "data-0-0", {"status": {"phase": "Succeeded"}}, subresource="status"
    )
    await come(world, rest)
    assert set(waits(world)) == names(rest)
    world.api.add(NODES, node("more", 1))
    await world.run_for(5)
    assert not waits(world)


@story
async def test_spare_workers_do_not_stand_in_for_a_ray_head_and_start_alone():
    world = await started(4)
    head, *workers = owners.ray_cluster(world, replicas=3)
    await come(world, workers)
    assert not bound(world)
    await come(world, [head])
    assert len(bound(world)) == 4 and "lab-head" in bound(world)


@pytest.mark.parametrize(
    "spec",
    [
        {"elasticPolicy": {"minReplicas": 1}},
        {"runPolicy": {"schedulingPolicy": {"minAvailable": 2}}},
    ],
)
@story
async def test_an_elastic_job_starts_at_its_minimum(spec):
    world = await started(2)
    await come(world, owners.pytorch_job(world, **spec))
    assert [len(each.members) for each in logged(world, GangPlaced)] == [2]


@story
async def test_marks_on_a_pod_win_and_the_others_do_not_wait_for_it():
    world = await started(2)
    marks = {"labels": {"wakeline.dev/gang": "own"}, "annotations": {"wakeline.dev/gang-size": "7"}}
    head, *workers = owners.ray_cluster(world, head=owners.TEMPLATE | {"metadata": marks})
    head["metadata"]["labels"] |= marks["labels"]
    head["metadata"]["annotations"] = marks["annotations"]
    await come(world, [head, *workers])
    assert bound(world) == names(workers)
    assert "gang default/own needs 7 pods" in waits(world)["lab-head"].message


@pytest.mark.parametrize(("said", "starts"), [(None, 2), ("false", 2), ("true", 0), ("yes", 0)])
@story
async def test_a_job_is_a_gang_only_if_it_says_so(said, starts):
    world = await started(2)
    await come(world, owners.job(world, annotations={"wakeline.dev/gang": said} if said else {}))
    assert len(bound(world)) == starts
    if said == "yes":
        assert "it is 'yes', and must be true or false" in waits(world)["train-0"].message
    off = {"metadata": {"annotations": {"wakeline.dev/gang": None}}}
    world.api.patch(JOBS, "default", "train", off)
    await world.run_for(5)
    assert len(bound(world)) == 2


@pytest.mark.parametrize("watched", [True, False])
@story
async def test_a_replacement_goes_by_the_size_that_its_owner_has_now(watched):
    world = await started(3)
    pods = owners.job(world)
    await come(world, pods)
    for name in ("train-1", "train-2"):
        world.api.delete(PODS, "default", name, grace_s=0)
    await come(world, pods[1:2])
    assert bound(world) == {"train-0"}
    if not watched:
        world.crash("shim")
    world.api.patch(JOBS, "default", "train", {"spec": {"parallelism": 2}})
    world.start("shim")
    await world.run_for(10)
    assert bound(world) == {"train-0", "train-1"}


@story
async def test_each_group_is_a_gang_and_keeps_its_size_through_an_update():
    world = await started(5)
    pods = owners.leader_worker_set(world, replicas=2)
    larger = {"spec": {"leaderWorkerTemplate": {"size": 4}}}
    world.api.patch(owners.LEADER_WORKER_SETS, "default", "llm", larger)
    await come(world, pods)
    assert bound(world) in (names(pods[:3]), names(pods[3:]))


@pytest.mark.parametrize(
    ("spec", "starts", "why"),
    [
        ({"schedulingPolicy": {"basic": {}}}, 2, "Insufficient cpu"),
        ({"schedulingConstraints": {"topology": [{"key": "a"}, {"key": "b"}]}}, 0, "cannot check"),
        ({}, 0, "needs 3 pods placed together"),
    ],
)
@story
async def test_kubernetes_own_pod_group_in_an_older_version(spec, starts, why):
    world = await started(2)
    for version in ("v1beta1", "v1alpha3"):
        world.cluster.serve(replace(owners.POD_GROUPS, version=version), False)
    await come(
        world, owners.pod_group(world, replace(owners.POD_GROUPS, version="v1alpha2"), **spec)
    )
    assert len(bound(world)) == starts
    assert all(why in wait.message for wait in waits(world).values())


@story
async def test_each_replica_of_a_workloads_pod_group_is_a_gang_of_its_own():
    def member(name, group, key=""):
        return pod(name, 1, workloadRef={"name": "w", "podGroup": group, "podGroupReplicaKey": key})

    world = await started(8)
    owners.workload(world)
    whole = [member(f"a{n}", "g", "a") for n in range(3)]
    await come(world, [member("b0", "g", "b"), *whole, member("x", "loose"), member("y", "typo")])
    assert bound(world) == {"x", *names(whole)}
    assert waits(world)["b0"].code == "GangIncomplete"
    assert "its Workload w has no pod group typo" in waits(world)["y"].message


async def with_a_quota_of_one_core():
    world = await started(32)
    text = queue_file(queue("default", resources={"max": {"vcore": 1}}))
    world.api.add(CONFIG_MAPS, queue_config_map(text))
    return world


@story
async def test_only_what_kueue_has_admitted_is_outside_the_queues():
    world = await with_a_quota_of_one_core()
    owners.kueue_workload(world, "admitted")
    owners.kueue_workload(world, "pending", admitted=False)
    await come(world, [of_kueue(pod(n, 2), n) for n in ("admitted", "pending", "made-up")])
    world.network.forbidden = {"workloads"}
    world.restart("shim")
    await come(world, [pod("own", 1)])
    assert bound(world) == {"admitted", "own"}

    # A pod that outlives its Workload counts in its queue.
    world.network.forbidden = set()
    await world.run_for(40)
    world.api.delete(owners.WORKLOADS, "default", "admitted")
    world.api.delete(PODS, "default", "own", grace_s=0)
    await world.run_for(2)
    await come(world, [pod("next", 1)])
    assert bound(world) == {"admitted"}


@story
async def test_naming_an_admitted_workload_gets_no_more_than_was_admitted():
    world = await with_a_quota_of_one_core()
    owners.kueue_workload(world, "w", count=2)
    claiming = pod("claiming", 2, resourceClaims=[{"name": "gpu", "resourceClaimName": "gpus"}])
    await come(world, [of_kueue(pod("large", 5), "w"), of_kueue(claiming, "w")])
    await come(world, [of_kueue(pod(f"p{n}", 2), "w") for n in (2, 3)])
    world.crash("shim")
    add_pods(world, [of_kueue(pod(f"p{n}", 2), "w") for n in (0, 1)])
    world.start("shim")
    await world.run_for(10)
    assert bound(world) == {"p2", "p3"}
    world.api.delete(PODS, "default", "p2", grace_s=0)
    await world.run_for(5)
    assert len(bound(world) & {"p0", "p1"}) == 1 and "large" not in bound(world)


@pytest.mark.parametrize("plural", ["jobs", "jobsets", "leaderworkersets", "mpijobs"])
@story
async def test_only_the_pods_of_a_workloads_owner_are_admitted(plural):
    world = await with_a_quota_of_one_core()
    pods = OF_THREE[plural](world)
    [resource] = [r for r in world.cluster.resources() if r.plural == plural]
    meta = world.api.items(resource)[0]["metadata"]
    owner = resource.typed({"name": meta["name"], "uid": meta["uid"]})
    owners.kueue_workload(world, "w", count=3, owner=owner)
    await come(world, [of_kueue(pod("stranger", 2), "w")])
    await come(world, [of_kueue(each, "w") for each in pods])
    assert bound(world) == names(pods)


@story
async def test_the_recorder_logs_the_same_gangs_and_writes_nothing():
    world = World(stand_ins=False)
    world.roles = {"recorder": Recorder}
    add_pods(world, owners.job_set(world))
    world.start_all()
    await world.settle()
    await come(world, owners.ray_cluster(world))
    facts = [each.fact for each in world.state.cluster.pods.values()]
    assert len(set(map(gang_id_of, facts))) == 2
    assert [each.spec.membership.gang.size for each in facts] == [3] * 6
    assert {verb for verb, _ in world.cluster.calls} <= {"list", "watch", "ping"}


@story
async def test_kueues_pods_wait_for_room_and_yield_to_a_guarantee():
    world = await started(2)
    world.api.add(CONFIG_MAPS, queue_config_map(queue_file(queue("a", guaranteed={"vcore": 2}))))
    owners.kueue_workload(world, "w", count=2)
    await come(world, [of_kueue(pod(name, 2), "w") for name in ("first", "second")])
    assert bound(world) == {"first"} and waits(world)["second"].code == "NoNodeFits"
    await come(world, [pod("owed", 2, labels={"wakeline.dev/queue": "a"})])
    await world.run_for(70)
    assert bound(world) == {"owed"}


@story
async def test_the_room_for_later_pods_outlives_the_log():
    world = await started(3)
    leader, *workers = owners.leader_worker_set(world, startupPolicy="LeaderReady")
    await come(world, [leader])
    await come(world, [pod("other", 1)])
    world.log.wipe(world.clock.new_id())
    await world.run_for(20)
    await come(world, workers)
    assert bound(world) == names([leader, *workers])


GANG = "wakeline.dev/gang"
REQUIRED = {"wakeline.dev/required-topology": "rack"}
OF_KUEUE = {"kueue.x-k8s.io/podset-required-topology": "rack"}


def annotated(pods, annotations):
    for each in pods:
        each["metadata"]["annotations"] = (each["metadata"].get("annotations") or {}) | annotations
    return pods


def with_kueues_annotation(world):
    template = owners.TEMPLATE | {"metadata": {"annotations": OF_KUEUE}}
    job = add(world, JOBS, "j", {"parallelism": 3, "template": template})
    return annotated([owners.member(f"j-{n}", job) for n in range(3)], OF_KUEUE)


def on_its_pods(world):
    return annotated(owners.job_set(world), REQUIRED)


def marked(pods):
    for each in pods:
        each["metadata"]["labels"] = (each["metadata"].get("labels") or {}) | {GANG: "own"}
        each["metadata"]["annotations"] = {f"{GANG}-size": "3"}
    return pods


def of_a(resource, world, annotations=REQUIRED):
    owner = add(world, resource, "set", {}, annotations)
    return [owners.member(f"set-{n}", owner) for n in range(3)]


def put_under(world, above, resource, name, annotations=REQUIRED):
    meta = add(world, above, "top", {}, annotations)["metadata"]
    references = [above.typed({"name": "top", "uid": meta["uid"], "controller": True})]
    world.api.patch(resource, "default", name, {"metadata": {"ownerReferences": references}})


def of_a_train_job(world):
    pods = owners.job_set(world)
    put_under(world, owners.TRAIN_JOBS, owners.JOB_SETS, "set0")
    return pods


def in_a_pod_group(world):
    owners.pod_group(world)
    pods = owners.job_set(world, annotations=REQUIRED)
    for each in pods:
        each["spec"]["schedulingGroup"] = {"podGroupName": "g"}
    return pods


@pytest.mark.parametrize(
    "make",
    [
        on_its_pods,
        in_a_pod_group,
        of_a_train_job,
        lambda w: marked(owners.job_set(w, annotations=REQUIRED | {GANG: "malformed"})),
        lambda w: marked(of_a(STATEFUL_SETS, w)),
        lambda w: marked(of_a(REPLICA_SETS, w)),
        lambda w: owners.job_set(w, annotations=REQUIRED),
        lambda w: owners.ray_cluster(w, annotations=OF_KUEUE),
        with_kueues_annotation,
        lambda w: owners.leader_worker_set(
            w, annotations={"kai.scheduler/topology-required-placement": "rack"}
        ),
        lambda w: owners.pod_group(w, schedulingConstraints={"topology": [{"key": "rack"}]}),
    ],
)
@story
async def test_a_gang_keeps_to_the_rack_that_its_owner_requires(make):
    world = await started(8)
    for rack in "ab":
        world.api.add(NODES, node(rack, 2, labels={"rack": rack}))
    await come(world, make(world))
    world.network.forbidden = {"jobsets", "leaderworkersets"}
    world.restart("shim")
    await world.run_for(10)
    assert not bound(world)
    world.api.add(NODES, node("b2", 1, labels={"rack": "b"}))
    await world.run_for(5)
    assert sorted(each.node for each in world.state.cluster.pods.values()) == ["b", "b", "b2"]


@pytest.mark.parametrize("marks", [marked, list])
@pytest.mark.parametrize("name", [*REQUIRED, "kai.scheduler/segment-topology-required-placement"])
@story
async def test_pods_wait_for_an_owners_topology_until_it_is_taken_off(name, marks):
    world = await started(8)
    await come(world, marks(owners.job_set(world, annotations={name: "rack"})))
    assert not bound(world)
    world.api.patch(owners.JOB_SETS, "default", "set0", {"metadata": {"annotations": {name: None}}})
    await world.run_for(5)
    assert len(bound(world)) == 3


@pytest.mark.parametrize("marks", [marked, list])
@story
async def test_no_pod_escapes_its_jobs_topology_by_coming_before_it(marks, monkeypatch):
    async def lagging(self, resource, *rest):
        async for changes in watch(self, resource, *rest):
            await asyncio.sleep(3 if resource == JOBS and changes else 0)
            yield changes

    watch = KubePort.watch
    monkeypatch.setattr(KubePort, "watch", lagging)
    world = await started(8)
    await come(world, [owners.member("early", add(world, JOBS, "early", {}))])
    await come(world, marks(owners.job(world, annotations=REQUIRED)))
    await world.run_for(10)
    assert bound(world) == {"early"} and len(waits(world)) == 3


async def with_racks(**cores):
    """One node for each. Its name is its block and its rack, as in `a1`."""
    world = await started(8)
    for name, count in cores.items():
        world.api.add(NODES, node(name, count, labels={"block": name[0], "rack": name[1:]}))
    return world


def nodes_taken(world):
    return Counter(each.node for each in world.state.cluster.pods.values() if each.node)


def of_a_cron_job(world):
    pods = owners.job(world, annotations={})
    put_under(world, CRON_JOBS, JOBS, "train")
    return pods


def of_spark(world):
    add(world, owners.SPARK_APPLICATIONS, "s", {}, REQUIRED)
    labels = {"sparkoperator.k8s.io/app-name": "s", "spark-app-selector": "spark-1"}
    return [pod(f"s-{n}", 1, labels=labels) for n in range(3)]


def of_volcano(world):
    add(world, POD_GROUPS["volcano"], "g", {"minMember": 2}, REQUIRED)
    return [pod(f"g-{n}", 1, annotations={"scheduling.k8s.io/group-name": "g"}) for n in range(3)]


@pytest.mark.parametrize(
    "make",
    [
        *(partial(of_a, resource) for resource in (REPLICA_SETS, DAEMON_SETS)),
        *(of_a_cron_job, of_spark, of_volcano),
    ],
)
@story
async def test_no_owners_required_topology_is_ignored(make):
    world = await with_racks(a1=2, a2=2)
    await come(world, make(world))
    world.restart("shim")
    await world.run_for(10)
    assert list(nodes_taken(world).values()) == [2] and len(waits(world)) == 1


@pytest.mark.parametrize(
    ("group", "rack"),
    [
        ({"replicas": 2}, "2"),
        ({"replicas": 3}, "3"),
        ({"replicas": 0}, "3"),
        ({"replicas": 0, "suspend": True}, "1"),
        ({"replicas": 0, "maxReplicas": 0}, "1"),
    ],
)
@pytest.mark.parametrize("asked", ["required", "preferred"])
@story
async def test_a_ray_head_goes_where_workers_with_no_minimum_have_room(group, rack, asked):
    world = await with_racks(a1=8, b1=8, c1=8)
    for name, cores in (("2", 5), ("3", 9)):
        world.api.add(NODES, node(f"fast{name}", cores, labels={"rack": name, "fast": "yes"}))
    template = pod("", 2, nodeSelector={"fast": "yes"})
    groups = [{"groupName": "g", "minReplicas": 0, "template": template} | group]
    spec = {"headGroupSpec": {"template": owners.TEMPLATE}, "workerGroupSpecs": groups}
    owner = add(world, owners.RAY_CLUSTERS, "lab", spec, {f"wakeline.dev/{asked}-topology": "rack"})
    await come(world, [owners.member("head", owner, {"ray.io/node-type": "head"})])
    assert [name[-1] for name in nodes_taken(world)] == [rack]
    workers = [
        owners.member(f"w{n}", owner, {"ray.io/group": "g"}) for n in range(group["replicas"])
    ]
    for each in workers:
        each["spec"] |= template["spec"]
    await come(world, workers)
    assert list(nodes_taken(world).values()) == [1 + len(workers)]


@story
async def test_a_ray_head_starts_though_no_domain_that_suits_its_workers_has_room():
    world = await with_racks(a1=1, a2=4)
    groups = [{"groupName": "g", "replicas": 1, "template": pod("", 4)}]
    spec = {"headGroupSpec": {"template": owners.TEMPLATE}, "workerGroupSpecs": groups}
    owner = add(world, owners.RAY_CLUSTERS, "lab", spec, REQUIRED)
    await come(world, [pod("busy", 4, nodeName="a2")])
    await come(world, [owners.member("head", owner, {"ray.io/node-type": "head"})])
    assert nodes_taken(world) == {"a1": 1, "a2": 1}


@story
async def test_a_topology_that_a_deployment_gains_keeps_new_pods_with_those_that_run():
    world = await with_racks(a1=1, a2=2)
    running, *later = of_a(REPLICA_SETS, world, {})
    running["spec"]["nodeName"] = "a1"
    await come(world, [running])
    world.api.patch(REPLICA_SETS, "default", "set", {"metadata": {"annotations": REQUIRED}})
    await come(world, later)
    assert nodes_taken(world) == {"a1": 1}
    world.api.patch(REPLICA_SETS, "default", "set", {"metadata": {"annotations": None}})
    await world.run_for(5)
    assert len(bound(world)) == 3


@story
async def test_a_deployment_loses_a_topology_of_which_its_replica_set_keeps_a_copy():
    world = await with_racks(a1=2, a2=2)
    pods = of_a(REPLICA_SETS, world)
    put_under(world, DEPLOYMENTS, REPLICA_SETS, "set")
    await come(world, pods)
    assert len(bound(world)) == 2
    world.api.patch(DEPLOYMENTS, "default", "top", {"metadata": {"annotations": None}})
    await world.run_for(5)
    assert len(bound(world)) == 3


@pytest.mark.parametrize("project", owners.TOPOLOGIES)
@story
async def test_racks_of_one_name_in_two_blocks_are_two_racks(project):
    world = await with_racks(a1=2, b1=2)
    owners.topology(world, "block", "rack", "kubernetes.io/hostname", of=project)
    await come(world, on_its_pods(world))
    world.network.forbidden = {"topologies"}
    world.restart("shim")
    await world.run_for(10)
    assert [wait.details["larger_than"] for wait in waits(world).values()] == ["rack"] * 3
    # An older scheduler would take the two for one.
    assert all(
        "nested-topology" in p.fact.spec.unsupported for p in world.state.cluster.pods.values()
    )
    world.api.add(NODES, node("more", 1, labels={"block": "b", "rack": "1"}))
    await world.run_for(5)
    assert nodes_taken(world) == {"b1": 2, "more": 1}


@story
async def test_only_a_requirement_waits_for_topologies_that_cannot_be_read():
    world = await with_racks(a1=4)
    world.network.forbidden = {"topologies"}
    preferred = pod("preferred", 1, annotations={"wakeline.dev/preferred-topology": "rack"})
    await come(world, [pod("required", 1, annotations=REQUIRED), preferred])
    assert bound(world) == {"preferred"}
    assert "may not list and watch topologies" in waits(world)["required"].message
    world.network.forbidden = set()
    await world.run_for(40)
    assert not waits(world)


@story
async def test_a_preference_widens_level_by_level():
    world = await with_racks(a1=2, b2=1, b3=1, b4=1, c5=2)
    owners.topology(world, "block", "rack")
    await come(
        world, owners.job_set(world, annotations={"wakeline.dev/preferred-topology": "rack"})
    )
    assert set(nodes_taken(world)) == {"b2", "b3", "b4"}


@pytest.mark.parametrize(
    ("of_owner", "of_pods", "starts"),
    [({}, OF_KUEUE, 3), (REQUIRED, {"kueue.x-k8s.io/podset-preferred-topology": "block"}, 0)],
)
@story
async def test_kueues_annotation_is_for_each_role_and_an_owners_for_all(of_owner, of_pods, starts):
    world = await with_racks(a1=1, a2=2)
    await come(world, annotated(owners.job_set(world, annotations=of_owner), of_pods))
    assert len(bound(world)) == starts


@pytest.mark.parametrize("first", [3, 5])
@story
async def test_an_elastic_gang_takes_a_rack_with_room_for_all_that_its_owner_wants(first):
    world, gpu = await with_racks(), "nvidia.com/gpu"
    for rack, gpus in (("small", 2), ("large", 4)):
        made = node(rack, 64, labels={"rack": rack})
        made["status"]["allocatable"][gpu] = str(gpus)
        world.api.add(NODES, made)
    pods = owners.ray_cluster(world, replicas=2, annotations=REQUIRED)
    for each in pods[1:]:
        each["spec"]["containers"][0]["resources"]["limits"] = {gpu: "1"}
    await come(world, pods[:first])
    await come(world, pods[first:])
    assert nodes_taken(world) == {"large": 5}


@pytest.mark.parametrize("kind", ["LeaderWorkerSet", "JobSet"])
@story
async def test_the_first_pod_of_an_exclusive_group_leaves_room_for_those_that_must_follow(kind):
    world = await with_racks(a1=8)
    for number in range(3):
        world.api.add(NODES, node(f"a2-{number}", 1, labels={"rack": "2"}))
    await come(world, [pod("busy", 6, nodeName="a1")])
    if kind == "JobSet":
        said = {"alpha.jobset.sigs.k8s.io/exclusive-topology": "rack"}
        pods = annotated(owners.job_set(world, replicated("a", 1, 3), annotations=said), said)
    else:
        said = {"leaderworkerset.sigs.k8s.io/exclusive-topology": "rack"}
        pods = owners.leader_worker_set(world, annotations=said)
    await come(world, pods[:1])
    await come(world, pods[1:])
    assert set(nodes_taken(world)) == {"a1", "a2-0", "a2-1", "a2-2"}


HARD = {"networkTopology": {"mode": "hard", "highestTierAllowed": 1}}


@pytest.mark.parametrize(
    "spec", [HARD, {"networkTopology": {"highestTierName": "rack"}}, {"subGroupPolicy": [HARD]}]
)
@story
async def test_volcanos_hard_topology_makes_pods_wait_until_it_is_soft(spec):
    world, groups = await started(8), POD_GROUPS["volcano"]
    add(world, groups, "g", {"minMember": 1, **spec})
    await world.run_for(10)
    # Otherwise Volcano's controller would make no pod on which to show the reason.
    assert world.api.get(groups, "default", "g")["status"]["phase"] == "Inqueue"
    await come(world, [pod("p", 1, annotations={"scheduling.k8s.io/group-name": "g"})])
    wait = waits(world)["p"]
    assert wait.code == "UnsupportedConstraint" and "g has a hard networkTopology" in wait.message
    soft = {"networkTopology": {"mode": "soft"}, "subGroupPolicy": None}
    world.api.patch(groups, "default", "g", {"spec": soft})
    await world.run_for(5)
    assert bound(world) == {"p"}


@story
async def test_topologies_that_are_not_served_take_no_right_until_they_are_installed():
    world = await with_racks(a1=4)
    world.network.forbidden = {"topologies"}
    for kind in TOPOLOGIES:
        for version in (kind.resource.version, *kind.resource.older_versions):
            world.cluster.serve(replace(kind.resource, version=version), False)
    await come(world, [pod("first", 1, annotations=REQUIRED)])
    assert bound(world) == {"first"}
    world.cluster.serve(owners.TOPOLOGIES["KAI"])
    await world.run_for(6)
    world.restart("shim")
    await come(world, [pod("second", 1, annotations=REQUIRED)])
    assert "may not list and watch topologies" in waits(world)["second"].message


@story
async def test_work_goes_on_under_the_role_of_the_release_before():
    world = await started(16)
    world.network.forbidden = {
        *("deviceclasses", "resourceslices", "resourceclaims", "devicetaintrules"),
        *("trainjobs", "sparkapplications", "workloads", "topologies"),
        *(f"{kind.lower()}s" for kind in FRAMEWORKS),
    }
    world.restart("shim")
    await world.start_era()
    pods = [*of_a_train_job(world), *of_spark(world), *owners.job(world), pod("plain", 1)]
    pods += owners.training_job(world, "TFJob", "tf")
    await come(world, pods)
    assert bound(world) == names(pods)
    await come(world, [pod("urgent", 16, priority=100)])
    await world.run_for(90)
    assert bound(world) == {"urgent"}


FRAMEWORKS = {"TFJob": "tf", "XGBoostJob": "xgb", "PaddleJob": "paddle", "JAXJob": "jax"}


@pytest.mark.parametrize("kind", FRAMEWORKS)
@story
async def test_each_of_the_training_operators_kinds_is_a_gang(kind):
    world = await started(2)
    await come(world, owners.training_job(world, kind, FRAMEWORKS[kind]))
    assert [wait.code for wait in waits(world).values()] == ["GangDoesNotFit"] * 3


@pytest.mark.parametrize(
    ("of_cron_job", "of_job", "starts"),
    [("true", {}, 0), ("true", {GANG: "false"}, 2), ("false", {GANG: "true"}, 0), ("yes", {}, 0)],
)
@story
async def test_a_cron_job_makes_its_jobs_gangs_unless_they_say_otherwise(
    of_cron_job, of_job, starts
):
    world = await started(2)
    pods = owners.job(world, annotations=of_job)
    said = {GANG: of_cron_job, f"{GANG}-timeout-seconds": "77"}
    put_under(world, CRON_JOBS, JOBS, "train", said)
    await come(world, pods)
    world.restart("shim")
    await world.run_for(10)
    assert len(bound(world)) == starts
    if of_cron_job == "yes":
        assert "must be true or false" in waits(world)["train-0"].message
    elif not starts:
        facts = [each.fact for each in world.state.cluster.pods.values()]
        assert {each.spec.membership.gang.timeout_s for each in facts} == {77}
    world.api.patch(CRON_JOBS, "default", "top", {"metadata": {"annotations": None}})
    await world.run_for(5)
    assert len(bound(world)) == (0 if of_job == {GANG: "true"} else 2)


@story
async def test_a_train_job_may_say_that_it_is_no_gang():
    world = await started(2)
    pods = owners.job_set(world)
    put_under(world, owners.TRAIN_JOBS, owners.JOB_SETS, "set0", {GANG: "false"})
    await come(world, pods)
    assert len(bound(world)) == 2


@pytest.mark.parametrize("label", ["kai.scheduler/queue", "kueue.x-k8s.io/queue-name"])
@story
async def test_another_schedulers_queue_label_counts_once_the_file_says_so(label):
    def leaves():
        pods = [each.fact for each in world.state.cluster.pods.values()]
        return {each.name: world.state.queues.account_of(each).leaf.path[5:] for each in pods}

    world, queues = await started(8), [queue(name) for name in ("default", "a", "b")]
    file = world.api.add(CONFIG_MAPS, queue_config_map(queue_file(*queues)))["metadata"]
    pods = owners.job(world, annotations={})
    world.api.patch(JOBS, "default", "train", {"metadata": {"labels": {label: "a"}}})
    pods[1]["metadata"]["labels"] = {label: "b"}
    await come(world, [*pods[:2], pod("own", 1, labels={label: "a", "wakeline.dev/queue": "b"})])
    assert leaves() == {"train-0": "default", "train-1": "default", "own": "b"}
    opted_in = queue_config_map(queue_file(*queues, foreignqueuelabels=True))
    world.api.patch(CONFIG_MAPS, file["namespace"], file["name"], {"data": opted_in["data"]})
    world.network.forbidden = {"jobs"}
    world.restart("shim")
    await come(world, [pod("typo", 1, labels={label: "c"})])
    assert leaves() == {"train-0": "a", "train-1": "b", "own": "b", "typo": "c"}
    assert waits(world)["typo"].code == "UnknownQueue"


def test_a_jobset_is_listed_asked_about_and_held_under_its_own_name(tmp_path):
    async def play():
        world = await started(1)
        await come(world, owners.job_set(world, attempt=2))
        return list(world.log.entries), world.api.items(owners.JOB_SETS)[0]["metadata"]["name"]

    entries, name = run_virtual(play())
    where = ("--log", log_file(tmp_path / "log.db", entries))
    assert [job["name"] for job in ask("jobs", *where)["jobs"]] == [name]
    assert ask("hold", name, *where)["job"]["name"] == name
    types = {each["type"] for each in ask("history", name, *where)["events"]}
    assert types >= {"pod.observed", "info.job_held"}
