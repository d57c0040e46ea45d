"""Gangs and preemption with separate processes, a real API server and a real NATS server."""

import time

import pytest

from support.nats import NatsServer
from support.objects import node, pod
from support.owners import JOB_SETS, replicated
from support.programs import until
from support.services import Services
from support.stage import in_task_group
from wakeline.services.common.kube.interface import JOBS, PRIORITY_CLASSES
from wakeline.services.common.kube.reading.batch import POD_GROUPS
from wakeline.services.common.kube.reading.defaults import RUN_TIME

pytestmark = pytest.mark.real
PATH = "/api/v1/namespaces/default/pods/"


@pytest.fixture
def services(real_cluster, tmp_path):
    with (
        NatsServer(tmp_path / "nats") as nats,
        Services(tmp_path, nats.url, real_cluster.kubeconfig) as services,
    ):
        yield services


def definition(resource):
    schema = {"type": "object", "x-kubernetes-preserve-unknown-fields": True}
    version = {"name": resource.version, "served": True, "storage": True}
    # As upstream defines them.
    version["subresources"] = {} if "volcano" in resource.group else {"status": {}}
    return {
        "apiVersion": "apiextensions.k8s.io/v1",
        "kind": "CustomResourceDefinition",
        "metadata": {
            "name": f"{resource.plural}.{resource.group}",
            "annotations": {"api-approved.kubernetes.io": "unapproved, for tests"},
        },
        "spec": {
            "group": resource.group,
            "scope": "Namespaced",
            "names": {"plural": resource.plural, "kind": resource.kind},
            "versions": [version | {"schema": {"openAPIV3Schema": schema}}],
        },
    }


def await_wait(plane, name, words):
    def condition():
        conditions = plane.get(PATH + name)["status"].get("conditions", ())
        return next((each for each in conditions if words in each.get("message", "")), None)

    return until(f"{name} to wait with {words!r}", condition)


def await_bound(plane, *names):
    until(f"{names} to be bound", lambda: all(map(plane.placements().get, names)))


def test_pod_groups_and_task_groups(real_cluster, services):
    plane = real_cluster
    marks = {
        "coscheduling": {"labels": {"scheduling.x-k8s.io/pod-group": "g"}},
        "volcano": {"annotations": {"scheduling.k8s.io/group-name": "g"}},
    }
    plane.create(node("n0", 1))
    services.start_all()
    for source in POD_GROUPS:
        plane.create_all([pod(f"{source}{n}", 1, **marks[source]) for n in range(2)])
        await_wait(plane, f"{source}0", "PodGroup g does not exist")
    plane.install_crds([definition(resource) for resource in POD_GROUPS.values()])
    for source, resource in POD_GROUPS.items():
        metadata = {"name": "g", "namespace": "default"}
        group = {"metadata": metadata, "spec": {"minMember": 2}}
        plane.create({"apiVersion": resource.api_version, "kind": "PodGroup", **group})
        assert await_wait(plane, f"{source}1", "placed together")["reason"] == "Unschedulable"
    assert not any(plane.placements().values())
    plane.create(node("n1", 6))
    await_bound(plane, "coscheduling0", "coscheduling1", "volcano0", "volcano1")

    spark = {"driver": (1, "1"), "executor": (2, "1")}
    plane.create(pod("driver", 1, **in_task_group("spark", "driver", spark)))
    await_bound(plane, "driver")
    services["scheduler"].restart()
    plane.create(pod("stranger", 1))
    await_wait(plane, "stranger", "room is kept for gang default/spark")
    plane.create_all([pod(f"e{n}", 1, **in_task_group("spark", "executor")) for n in range(2)])
    await_bound(plane, "e0", "e1")
    assert "stranger" not in plane.placements()

    for name in ("driver", "e0"):
        plane.delete(PATH + name)
    hard = "placeholderTimeoutInSeconds=1 gangSchedulingStyle=Hard"
    plane.create(pod("doomed", 1, **in_task_group("job", "all", {"all": (9, "1")}, hard)))
    until("the gang to fail", lambda: plane.get(PATH + "doomed")["status"]["phase"] == "Failed")


def test_pod_groups_get_their_phases(real_cluster, services):
    plane = real_cluster
    plane.install_crds([definition(resource) for resource in POD_GROUPS.values()])
    plane.create(node("n0"))
    services.start_all()
    paths = []
    for resource in POD_GROUPS.values():
        group = {"metadata": {"name": "g", "namespace": "default"}, "spec": {"minMember": 1}}
        plane.create(resource.typed(group))
        paths.append(plane.path_of(resource.typed(group)))

    def await_phases(*wanted):
        until(
            wanted,
            lambda: wanted == tuple(plane.get(p).get("status", {}).get("phase") for p in paths),
        )

    await_phases("Pending", "Inqueue")
    plane.create(pod("c", labels={"scheduling.x-k8s.io/pod-group": "g"}))
    plane.create(pod("v", annotations={"scheduling.k8s.io/group-name": "g"}))
    await_phases("Scheduling", "Running")
    await_bound(plane, "c", "v")
    for name in "cv":
        plane.set_phase(name, "Succeeded")
    await_phases("Finished", "Completed")

    services["shim"].terminate()
    services.start("shim", env={"WAKELINE_NO_POD_GROUP_PHASES": "true"})
    plane.create(pod("again", annotations={"scheduling.k8s.io/group-name": "g"}))
    await_bound(plane, "again")
    time.sleep(2)
    assert plane.get(paths[1])["status"]["phase"] == "Completed"


def test_a_pod_group_that_volcano_holds_back_is_left_pending(real_cluster, services):
    plane, resource = real_cluster, POD_GROUPS["volcano"]
    plane.install_crds([definition(resource)])
    group = resource.typed({"metadata": {"name": "g", "namespace": "default"}, "spec": {}})
    plane.create(group)
    plane.patch(
        f"{plane.path_of(group)}?fieldManager=vc-scheduler", {"status": {"phase": "Pending"}}
    )
    plane.create_all([node("n0"), pod("p")])
    services.start_all()
    await_bound(plane, "p")
    time.sleep(5)
    assert plane.get(plane.path_of(group))["status"] == {"phase": "Pending"}


def test_pods_take_defaults_from_their_job_and_their_class(real_cluster, services):
    plane = real_cluster
    plane.create(node("n0"))
    metadata = {"name": "kept", "annotations": {"yunikorn.apache.org/allow-preemption": "false"}}
    plane.create(PRIORITY_CLASSES.typed({"metadata": metadata, "value": 1}))
    template = {"spec": pod("", restartPolicy="Never")["spec"]}
    metadata = {"name": "j", "namespace": "default", "annotations": {RUN_TIME: "soon"}}
    job = JOBS.typed({"metadata": metadata, "spec": {"template": template}})
    plane.create(job)
    member = pod("member", priorityClassName="kept")
    uid = plane.get(plane.path_of(job))["metadata"]["uid"]
    member["metadata"]["ownerReferences"] = [JOBS.typed({"name": "j", "uid": uid})]
    plane.create(member)
    services.start_all()
    assert await_wait(plane, "member", "of its Job is malformed")["reason"] == "InvalidAnnotation"
    plane.patch(plane.path_of(job), {"metadata": {"annotations": {RUN_TIME: "2h"}}})
    await_bound(plane, "member")
    logged = services.run("events", "-o", "json").stdout.replace(" ", "")
    assert '"run_time_s":7200' in logged
    assert '"evicted_last":true' in logged


def test_gangs_of_the_real_job_controller_with_a_kind_that_is_installed_late(
    real_cluster, services
):
    def add_job(name, labels, **metadata):
        template = {
            "metadata": {"labels": labels},
            "spec": pod("", 1, restartPolicy="Never")["spec"],
        }
        spec = {"parallelism": 2, "completions": 2, "template": template}
        metadata |= {"name": name, "namespace": "default"}
        plane.create(JOBS.typed({"metadata": metadata, "spec": spec}))

    def await_gang(prefix, size):
        def pods():
            names = [name for name in plane.pods() if name.startswith(prefix)]
            return len(names) == size and names

        names = until(f"the pods of {prefix}", pods)
        for name in names:
            await_wait(plane, name, f"needs {size} pods placed together")
        return names

    plane = real_cluster
    plane.run_controller_manager("job-controller")
    plane.create(node("n0", 1))
    services.start_all()
    add_job("marked", {}, annotations={"wakeline.dev/gang": "true"})
    members = await_gang("marked", 2)
    plane.create(node("n1", 1))
    await_bound(plane, *members)

    plane.create(node("n2", 3))
    in_set = {"jobset.sigs.k8s.io/jobset-name": "set", "jobset.sigs.k8s.io/replicatedjob-name": "a"}
    plane.create(pod("of-no-set", 0, labels=in_set))
    await_bound(plane, "of-no-set")
    plane.install_crds([definition(JOB_SETS)])
    metadata, spec = (
        {"name": "set", "namespace": "default"},
        {"replicatedJobs": [replicated("a", 2, 2)]},
    )
    plane.delete(PATH + "of-no-set")
    plane.create(JOB_SETS.typed({"metadata": metadata, "spec": spec}))
    for name in ("set-a-0", "set-a-1"):
        add_job(name, in_set)
    members = await_gang("set-a", 4)
    plane.create(node("n3", 1))
    await_bound(plane, *members)


def test_preemption_goes_through_the_eviction_api_and_its_budget(real_cluster, services):
    plane = real_cluster
    metadata = {"name": "high"}
    priority = {"apiVersion": "scheduling.k8s.io/v1", "kind": "PriorityClass", "value": 10}
    plane.create({**priority, "metadata": metadata})
    plane.create(node("n0", 1))
    plane.create(pod("db", 1, labels={"app": "db"}, nodeName="n0"))
    plane.set_phase("db")
    spec = {"minAvailable": 1, "selector": {"matchLabels": {"app": "db"}}}
    metadata = {"name": "db", "namespace": "default"}
    budget = {"apiVersion": "policy/v1", "kind": "PodDisruptionBudget", "metadata": metadata}
    plane.create({**budget, "spec": spec})
    plane.create(pod("urgent", 1, priorityClassName="high"))
    services.start_all()
    await_wait(plane, "urgent", "Insufficient cpu")
    assert "deletionTimestamp" not in plane.get(PATH + "db")["metadata"]

    status = {"observedGeneration": 1, "disruptionsAllowed": 1, "currentHealthy": 2}
    status |= {"desiredHealthy": 1, "expectedPods": 2}
    plane.patch(plane.path_of(budget) + "/status", {"status": status})
    until("db to be evicted", lambda: "deletionTimestamp" in plane.get(PATH + "db")["metadata"])
    assert list(plane.get(plane.path_of(budget))["status"]["disruptedPods"]) == ["db"]
    assert await_wait(plane, "urgent", "room is kept on n0")["reason"] != "Unschedulable"

    services["scheduler"].restart()
    services["shim"].restart()
    plane.create(pod("replacement", 1))
    plane.delete(PATH + "db")
    await_bound(plane, "urgent")
    assert "replacement" not in plane.placements()
