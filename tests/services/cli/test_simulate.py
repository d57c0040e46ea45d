"""`wakeline simulate`, from manifests to the node of each pod."""

import json

import pytest
import yaml

from support.objects import node, pod
from support.queues import queue, queue_file
from support.services import run
from wakeline.events.errors import InputError
from wakeline.services.cli.commands.simulate import command
from wakeline.services.cli.options import Format
from wakeline.services.common.runtime.location import LogOptions

NODES = [node("n1", 4), node("n2", 4)]


def thing(api_version, kind, name, **fields):
    metadata = {"name": name, **fields.pop("metadata", {})}
    return {"apiVersion": api_version, "kind": kind, "metadata": metadata, **fields}


def template(cpu="1", labels=None, **spec):
    return {"metadata": {"labels": labels or {}}, "spec": pod("", cpu, **spec)["spec"]}


def workload(kind, name, cpu="1", metadata=None, **spec):
    group = "batch/v1" if kind == "Job" else "apps/v1"
    spec = {"template": template(cpu), **spec}
    return thing(group, kind, name, spec=spec, metadata=metadata or {})


def dumped(body, node_name, **metadata):
    body["metadata"] |= {"uid": f"uid-{body['metadata']['name']}", **metadata}
    body["spec"]["nodeName"] = node_name
    ready = [{"type": "Ready", "status": "True"}]
    return body | {"status": {"phase": "Running", "conditions": ready}}


@pytest.fixture
def simulate(tmp_path, capsys):
    def simulate(*objects, queues=None):
        path = tmp_path / "in.yaml"
        path.write_text(yaml.safe_dump_all(objects, sort_keys=False))
        if queues:
            (tmp_path / "queues").write_text(queues)
        command(
            LogOptions(),
            files=[str(path)],
            queues=queues and tmp_path / "queues",
            output=Format.JSON,
        )
        out, simulate.notices = capsys.readouterr()
        simulate.report = json.loads(out)
        simulate.pods = {each["name"]: each for each in simulate.report["pods"]}
        return {name: each["node"] for name, each in simulate.pods.items()}

    return simulate


def test_the_command_reads_standard_input_and_prints_each_pods_fate():
    objects = [node("n1", 2), pod("fits", scheduler="other"), pod("huge", 9)]
    text = yaml.safe_dump_all([*objects, thing("v1", "Service", "web")])
    result = run("simulate", "-f", "-", stdin=text)
    assert result.returncode == 0
    lines = [" ".join(line.split()) for line in result.stdout.splitlines()]
    assert lines[1] == "default fits n1 placed"
    assert lines[2].startswith("default huge - waiting:") and "Insufficient cpu" in lines[2]
    assert lines[-1] == "2 pods on 1 node: 1 placed, 1 waiting."
    assert "Skipped Service 'web' (standard input, line" in result.stderr


@pytest.mark.parametrize(
    ("arguments", "stdin", "message"),
    [((), "", "Say what to schedule"), (("-f", "-"), "# empty", "no nodes or workloads in -")],
)
def test_nothing_to_do_is_a_usage_error(arguments, stdin, message):
    result = run("simulate", *arguments, stdin=stdin)
    assert (result.returncode, result.stdout) == (2, "")
    assert message in result.stderr and "Traceback" not in result.stderr


def test_with_no_nodes_it_says_how_to_get_some(simulate):
    assert simulate(pod("web")) == {"web": None}
    assert "kubectl get nodes" in simulate.notices


def test_workloads_are_expanded(simulate):
    group = {"name": "g", "replicas": 2, "hostsPerReplica": 2, "template": template("100m")}
    placed = simulate(
        *NODES,
        workload("Deployment", "d", "100m", replicas=2),
        workload("ReplicaSet", "r", "100m"),
        workload("StatefulSet", "s", "100m", replicas=2, ordinals={"start": 5}),
        workload("Job", "j", "100m", parallelism=5, completions=2),
        workload("Job", "paused", suspend=True),
        workload("Deployment", "none", replicas=0),
        thing("wakeline.dev/v1alpha1", "WorkerSet", "w", spec={"groups": [group]}),
    )
    workers = [name for name in placed if name.startswith("w-g-")]
    assert len(workers) == 4
    assert placed.keys() - workers == {"d-0", "d-1", "r-0", "s-5", "s-6", "j-0", "j-1"}
    assert all(placed.values())


def test_dumped_pods_keep_their_nodes_and_identity_and_count_for_their_workload(simulate):
    owner = [{"kind": "ReplicaSet", "name": "web-abc", "uid": "rs", "controller": True}]
    labels = {"pod-template-hash": "abc"}
    running = dumped(pod("web-abc-x", 4, labels=labels), "n1", ownerReferences=owner)
    of_web = {"ownerReferences": [{"kind": "Deployment", "name": "web"}]}
    placed = simulate(
        *NODES,
        running,
        dumped(pod("lost", priority=7, priorityClassName="unknown"), "elsewhere"),
        workload("Deployment", "web", "4", replicas=2),
        workload("ReplicaSet", "web-abc", "4", of_web, replicas=2),
    )
    assert placed == {"web-abc-x": "n1", "web-0": "n2", "lost": "elsewhere"}
    assert simulate.pods["lost"]["uid"] == "uid-lost"


def test_a_terminating_pod_in_a_dump_still_takes_its_room(simulate):
    leaving = dumped(pod("old", 4), "n1", deletionTimestamp="2026-01-01T00:00:00Z")
    assert simulate(node("n1"), leaving, pod("new", 1)) == {"old": "n1", "new": None}


def test_a_renamed_copy_of_a_dumped_pod_is_another_pod(simulate):
    copies = [dumped(pod(name), "n1", uid="same") for name in ("a", "b")]
    assert simulate(node("n1"), *copies) == {"a": "n1", "b": "n1"}


def test_workers_that_kubernetes_would_refuse_are_reported(simulate):
    group = {"name": "g", "template": template(labels={"a": "b c"})}
    worker_set = thing("wakeline.dev/v1alpha1", "WorkerSet", "w", spec={"groups": [group]})
    assert simulate(node("n1"), worker_set) == {}
    assert "WorkerSet 'w': Could not create" in simulate.notices


def test_priority_decides_who_gets_the_last_room(simulate):
    urgent = thing("scheduling.k8s.io/v1", "PriorityClass", "urgent", value=10)
    pods = [pod("a", 3), pod("z", 3, priorityClassName="urgent")]
    assert simulate(node("n1"), *pods, urgent) == {"a": None, "z": "n1"}


@pytest.mark.parametrize(
    ("budget", "evicted"), [({"maxUnavailable": 0}, 0), ({"minAvailable": "50%"}, 1)]
)
def test_preemption_honours_budgets(simulate, budget, evicted):
    labels = {"app": "low"}
    budget = budget | {"selector": {"matchLabels": labels}}
    placed = simulate(
        node("n1"),
        *(dumped(pod(name, 2, labels=labels), "n1") for name in ("low-a", "low-b")),
        thing("policy/v1", "PodDisruptionBudget", "low", spec=budget),
        pod("high", 2, priorityClassName="system-cluster-critical"),
    )
    assert len(simulate.report["evicted"]) == evicted
    assert placed["high"] == ("n1" if evicted else None)


def test_a_runtime_class_adds_its_overhead_and_nodes(simulate):
    sandbox = thing(
        *("node.k8s.io/v1", "RuntimeClass", "sandbox"),
        overhead={"podFixed": {"cpu": "250m"}},
        scheduling={"nodeSelector": {"kubernetes.io/hostname": "n2"}},
    )
    assert simulate(*NODES, sandbox, pod("p", 1, runtimeClassName="sandbox")) == {"p": "n2"}
    assert simulate.pods["p"]["requests"]["cpu"] == 1250


@pytest.mark.parametrize("mode", ["Immediate", "WaitForFirstConsumer", None])
def test_claim_templates_need_a_storage_class(simulate, mode):
    default = {"annotations": {"storageclass.kubernetes.io/is-default-class": "true"}}
    fields = {"provisioner": "disk.example.com", "volumeBindingMode": mode, "metadata": default}
    classes = [thing("storage.k8s.io/v1", "StorageClass", "disk", **fields)] if mode else []
    spec = {"accessModes": ["ReadWriteOnce"], "resources": {"requests": {"storage": "1Gi"}}}
    claims = [{"metadata": {"name": "data"}, "spec": spec}]
    database = workload("StatefulSet", "db", replicas=2, volumeClaimTemplates=claims)
    placed = simulate(*NODES, *classes, database)
    assert [bool(where) for where in placed.values()] == [bool(mode)] * 2
    assert mode or "data-db-0" in simulate.pods["db-0"]["wait"]["message"]


def test_a_gang_starts_whole_or_not_at_all(simulate):
    group = thing("scheduling.x-k8s.io/v1alpha1", "PodGroup", "g", spec={"minMember": 3})
    members = [pod(f"m{n}", 3, labels={"scheduling.x-k8s.io/pod-group": "g"}) for n in range(3)]
    assert not any(simulate(*NODES, group, *members).values())
    assert all(simulate(*NODES, node("n3"), group, *members).values())


QUEUES = """
partitions:
- name: default
  queues:
  - name: root
    submitacl: "*"
    queues:
    - {name: small, resources: {max: {vcore: 2}}}
"""


def test_a_queue_file_limits_its_pods(simulate):
    pods = [pod(f"p{n}", 1, labels={"wakeline.dev/queue": "root.small"}) for n in range(3)]
    assert sum(map(bool, simulate(*NODES, *pods, queues=QUEUES).values())) == 2
    with pytest.raises(InputError, match="queues"):
        simulate(*NODES, queues=QUEUES.replace("max", "most"))


@pytest.mark.parametrize(
    ("delay", "created"), [("30s", None), ("20m", None), ("30s", "2031-05-01T00:00:00Z")]
)
def test_it_plays_past_the_preemption_delay(simulate, delay, created):
    owed = queue("owed", guaranteed={"vcore": "4"}, properties={"preemption.delay": delay})
    borrower = dumped(pod("borrower", 4, labels={"wakeline.dev/queue": "root.other"}), "n1")
    claimant = pod("claimant", 4, labels={"wakeline.dev/queue": "root.owed"})
    if created:
        claimant["metadata"] |= {"uid": "from-a-dump", "creationTimestamp": created}
    placed = simulate(NODES[0], borrower, claimant, queues=queue_file(owed, queue("other")))
    assert placed == {"claimant": "n1"}


def test_a_jobs_malformed_run_time_holds_only_its_pods(simulate):
    bad = workload("Job", "bad", metadata={"annotations": {"wakeline.dev/run-time": "soon"}})
    assert simulate(NODES[0], bad, workload("Job", "good")) == {"bad-0": None, "good-0": "n1"}


@pytest.mark.parametrize(("spared", "other"), ["ab", "ba"])
def test_a_dumped_pod_keeps_the_opt_out_of_its_class(simulate, spared, other):
    marks = {"annotations": {"yunikorn.apache.org/allow-preemption": "false"}}
    kept = thing("scheduling.k8s.io/v1", "PriorityClass", "kept", value=0, metadata=marks)
    pods = [pod(spared, 2, priority=0, priorityClassName="kept"), pod(other, 2)]
    running = [dumped(each, "n1") for each in pods]
    assert simulate(NODES[0], kept, *running, pod("urgent", 2, priority=9)).keys() == {
        spared,
        "urgent",
    }


def test_a_later_manifest_replaces_an_earlier_one(simulate):
    assert simulate(node("n1"), pod("p", 9), pod("p", 1)) == {"p": "n1"}
    assert "replaces the one at" in simulate.notices


def test_a_node_written_by_hand_gets_what_a_kubelet_would_add(simulate):
    bare = thing("v1", "Node", "n1", status={"capacity": {"cpu": 1, "memory": "1Gi"}})
    assert simulate(bare, pod("p", nodeSelector={"kubernetes.io/hostname": "n1"})) == {"p": "n1"}


def with_spec(**spec):
    return pod("p") | {"spec": pod("p")["spec"] | spec}


BAD = [
    (pod("p", "lots"), "cpu: lots", r"spec.containers\[0\].resources.requests.cpu: 'lots' is not"),
    (workload("Job", "j", "-1"), "cpu: '-1'", r"spec.template.spec.containers\[0\].*zero or more"),
    (workload("Deployment", "d", replicas=-1), "replicas", "spec.replicas: expected a whole"),
    (workload("Deployment", "d", replicas=10**9), "replicas", r"more than [\d,]+ pods"),
    (with_spec(containers=[]), "containers", "spec.containers: expected a list"),
    (with_spec(nodeSelector=["a"]), "nodeSelector", "nodeSelector: expected a map, got a list"),
    (with_spec(tolerations=[{"effect": "No"}]), "effect", "'No' is not one of NoSchedule"),
    (with_spec(priorityClassName="gold"), "gold", "no PriorityClass 'gold' is among"),
    (with_spec(runtimeClassName="kata"), "kata", "no RuntimeClass 'kata' is among"),
    (with_spec(volumes=[{"name": "v", "ephemeral": {}}]), "ephemeral", "Template: it is missing"),
    (pod("Web"), "name: Web", "metadata.name: a name has only"),
    (pod("p", labels={"a": "b c"}), "apiVersion", "Kubernetes would refuse it.*labels"),
    (pod("p") | {"kind": "pod"}, "kind", "it must be written Pod"),
    (node("n", "4 cores"), "cpu", "status.capacity.cpu: '4 cores' is not"),
    (thing("v1", "Node", "n"), "apiVersion", "status.allocatable: it is missing"),
    (thing("wakeline.dev/v1alpha1", "WorkerSet", "w", spec={}), "spec", "groups: it is missing"),
]


@pytest.mark.parametrize(("body", "on_line", "message"), BAD)
def test_an_invalid_manifest_is_refused_with_its_file_line_and_field(
    simulate, body, on_line, message
):
    lines = yaml.safe_dump(body, sort_keys=False).splitlines()
    line = next(number for number, text in enumerate(lines, 1) if on_line in text)
    with pytest.raises(InputError, match=rf"in\.yaml, line {line}: .*{message}"):
        simulate(body)
