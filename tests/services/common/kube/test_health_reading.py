"""Kubernetes' messages and statuses, read into facts that hold nothing of a container's output."""

import json

import pytest

from support import kubelet
from support.kubelet import RUNNING, SECRET, ended, pod_status, waiting
from support.objects import container, node, pod
from wakeline.services.common.kube.reading.diagnosis import diagnose
from wakeline.services.common.kube.reading.health import read_node_health, read_pod_health
from wakeline.services.common.kube.reading.nodes import read_node
from wakeline.services.common.kube.reading.pods import PodReader
from wakeline.services.common.kube.reading.warnings import read_event

FORBIDDEN = 'Error creating: pods "web-x" is forbidden: '
PULL = 'Failed to pull image "r/a:1": failed to resolve reference "r/a:1": '


@pytest.mark.parametrize(
    ("message", "words"),
    [
        (
            FORBIDDEN + "exceeded quota: q, requested: limits.cpu=1,pods=1, "
            "used: limits.cpu=1500m,pods=2, limited: limits.cpu=2,pods=2",
            "resourcequota ns/q is exceeded "
            "(limits.cpu: 1 more asked, 1500m of 2 used; pods: 1 more asked, 2 of 2 used)",
        ),
        (FORBIDDEN + "failed quota: q: must specify limits.cpu for: main", "ns/q needs requests"),
        (FORBIDDEN + "maximum cpu usage per Container is 1, but limit is 2", "a LimitRange"),
        (FORBIDDEN + "no PriorityClass with name top was found", "priorityclass top does not"),
        (
            f'admission webhook "a.io" denied the request: secret "{SECRET}" not found',
            "a.io denied",
        ),
        ('failed calling webhook "a.io": Post "https://a": EOF', "webhook a.io does not answer"),
        (
            'MountVolume.SetUp failed for volume "v" : configmap "c" not found',
            "configmap ns/c does",
        ),
        ("couldn't find key k in Secret ns/s", "secret ns/s lacks a key"),
        ('exec: "run": executable file not found in $PATH: unknown', "command does not exist"),
        ("The node was low on resource: memory. Threshold quantity: 1", "a resource (memory)"),
        ("The node had condition: [DiskPressure]. ", "low on a resource"),
        ("container has runAsNonRoot and image has non-numeric user (app), cannot", "a number"),
        ("container's runAsUser breaks non-root policy (pod: ", "would run as root"),
        (f"configmap references non-existent config key: {SECRET}", "lacks a key"),
        (FORBIDDEN + 'pod rejected: RuntimeClass "kata" not found', "runtimeclass kata does not"),
        (PULL + "r/a:1: not found", "no such image"),
        (PULL + "pull access denied, repository does not exist", "denied access"),
        (PULL + "429 Too Many Requests", "rate limit"),
        (PULL + "no match for platform in manifest: not found", "node's platform"),
        (PULL + "dial tcp: lookup r: no such host", "cannot be reached"),
        (f'Readiness probe failed: secret "{SECRET}" not found', "the readiness probe failed"),
    ],
)
def test_a_message_is_read_into_its_cause(message, words):
    said = str(diagnose("Failed", message, "ns"))
    assert words in said and SECRET not in said


@pytest.mark.parametrize("reason", ["FailedPostStartHook", "PostStartHookError", "ProbeWarning"])
def test_no_name_is_taken_from_what_a_container_printed(reason):
    start = "Liveness probe warning" if reason == "ProbeWarning" else "Exec lifecycle hook failed"
    assert diagnose(reason, f'{start}: secret "{SECRET}" not found') is None


def health_of(status, **spec):
    raw = json.dumps(pod("p", nodeName="n", **spec) | status).encode()
    return read_pod_health(PodReader("")(raw), raw)


def test_a_termination_message_is_not_read_and_an_image_loses_its_credentials():
    state = ended(message=f'secret "{SECRET}" not found')
    assert SECRET not in repr(health_of(pod_status(state, 1, state)))
    digest = "r/a@sha256:00"
    for image, kept in {f"https://me:{SECRET}@{digest}": digest, digest: digest}.items():
        health = health_of(
            pod_status(waiting("InvalidImageName")), containers=[container(image=image)]
        )
        assert health.failing.image == kept


def test_a_failing_container_comes_first_with_its_memory_limit():
    status = pod_status(waiting("PodInitializing"), phase="Pending")
    status["status"]["initContainerStatuses"] = [
        {"name": "done", "state": ended("Completed", 0)},
        {"name": "sidecar", "state": RUNNING, "restartCount": 1},
        {"name": "setup", "state": ended("OOMKilled", 137)},
    ]
    setup = {"name": "setup", "resources": {"limits": {"memory": "64Mi"}}}
    assert list(map(str, health_of(status, initContainers=[setup]).containers)) == [
        "init container setup ended with OOMKilled, exit code 137 (limit 64Mi memory)",
        "init container sidecar runs (1 restart)",
    ]


@pytest.mark.parametrize("phase", ["Running", "Succeeded"])
def test_a_pod_whose_container_has_done_its_work_is_well(phase):
    assert health_of(pod_status(ended("Completed", 0), phase=phase)).well


def test_only_a_nodes_conditions_that_mean_trouble_are_kept():
    said = {"DiskPressure": "True", "MemoryPressure": "Unknown", "NetworkUnavailable": "False"}
    said |= {
        "EtcdIsVoter": "True",
        "KernelReady": "False",
        "StorageReady": "True",
        "Ready": "False",
    }
    conditions = [{"type": t, "status": s, "message": SECRET} for t, s in said.items()]
    raw = json.dumps(node("n") | {"status": {"conditions": conditions}}).encode()
    kept = read_node_health(read_node(raw), raw).conditions
    assert list(map(str, kept)) == ["Ready=False", "DiskPressure=True", "KernelReady=False"]


@pytest.mark.parametrize(
    ("by", "named"),
    [("ml/big", ("big", "")), (f"pod {'a' * 36}", ("", "a" * 36)), ("a pod", None)],
)
def test_a_preemptor_is_read_from_the_message_if_no_object_is_related(by, named):
    event = kubelet.event("e", pod("p"), "Preempted", f"Preempted by {by} on node n", type="Normal")
    preemptor = read_event("", json.dumps(event).encode()).warning.preemptor
    assert (preemptor and (preemptor.name, preemptor.uid)) == named


def test_an_event_that_only_repeats_a_waiting_reason_is_no_warning():
    event = kubelet.event("e", pod("p"), "Failed", "Error: ImagePullBackOff")
    assert read_event("", json.dumps(event).encode()).warning is None
