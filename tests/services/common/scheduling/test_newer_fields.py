"""Constraints newer than Kubernetes 1.34: declared features, numeric tolerations, pod resizes."""

import asyncio

import pytest
import yaml

from support.asking import explained, played, texts
from support.objects import container, node, pod
from support.placing import Placing
from support.programs import shared_path
from support.scene import fact_of
from support.services import ask, run
from support.stories import bound, logged, story
from support.transcript import Transcript, application_declared, node_seen, pod_seen
from wakeline.events.facts.nodes import Taint
from wakeline.events.facts.pods import Toleration
from wakeline.events.features import FEATURES, NODE_FEATURES
from wakeline.events.types.placements import PlacementRevoked
from wakeline.projections.fold import Fold
from wakeline.services.common.kube.interface import NODES, PODS, Unavailable
from wakeline.services.common.query.export.redaction import Redactor
from wakeline.services.simulation.world import World

RESTART_ALL = "RestartAllContainersOnContainerExits"
RESTARTS = container(restartPolicyRules=[{"action": "RestartAllContainers"}])
MOUNTS = container(volumeMounts=[{"name": "v", "bindMountOptions": ["noexec"]}])


def declaring(name, *features, **spec):
    made = node(name, **spec)
    made["status"]["declaredFeatures"] = list(features)
    return made


def declare(world, name, *features):
    status = {"status": {"declaredFeatures": list(features)}}
    world.api.patch(NODES, "", name, status, subresource="status")


def certificate(key_type):
    return [{"name": "v", "projected": {"sources": [{"podCertificate": {"keyType": key_type}}]}}]


@pytest.mark.parametrize(
    ("files", "name", "placed_on", "words"),
    [
        ("nodes scheduling-group", "member", None, "its PodGroup train does not exist"),
        ("nodes declared-feature", "restarts", None, "didn't match Pod's required features"),
        ("pod-level-resize", "next", None, "Insufficient cpu"),
        ("numeric-toleration", "picky", "steady", None),
    ],
)
def test_simulate_agrees_with_upstream(files, name, placed_on, words):
    paths = [shared_path("data", "inputs", f"{each}.yaml") for each in files.split()]
    [found] = [each for each in ask("simulate", "-f", *paths)["pods"] if each["name"] == name]
    assert found["node"] == placed_on
    assert placed_on or words in found["wait"]["message"]


def test_simulate_refuses_a_comparison_with_what_is_no_number():
    picky = pod("p", tolerations=[{"key": "sla", "operator": "Gt", "value": "0950"}])
    result = run("simulate", "-f", "-", stdin=yaml.safe_dump(picky))
    assert result.returncode == 2
    assert "spec.tolerations[0].value: Gt needs a whole number" in result.stderr


@pytest.mark.parametrize(
    ("spec", "needed"),
    [
        ({"containers": [RESTARTS]}, [RESTART_ALL]),
        ({"initContainers": [RESTARTS]}, [RESTART_ALL]),
        ({"containers": [container(restartPolicyRules=[{"action": "Restart"}])]}, []),
        ({"hostNetwork": True, "hostUsers": False}, ["UserNamespacesHostNetworkSupport"]),
        ({"hostNetwork": True}, []),
        ({"hostUsers": False}, []),
        ({"ephemeralContainers": [MOUNTS]}, ["VolumeBindMountOptions"]),
        ({"containers": [MOUNTS, RESTARTS]}, [RESTART_ALL, "VolumeBindMountOptions"]),
        ({"volumes": certificate("MLDSA65")}, ["PodCertificateMLDSA"]),
        ({"volumes": certificate("ED25519")}, []),
    ],
)
def test_the_features_that_a_pod_needs_of_its_node(spec, needed):
    read = fact_of(pod("p", **spec)).spec
    assert list(read.node_features) == needed
    assert bool(read.unsupported) == bool(needed), "an older scheduler must not place it"


@pytest.mark.parametrize(
    ("taint", "operator", "limit", "tolerated"),
    [
        ("950", "Gt", "900", True),
        ("1000", "Gt", "900", True),
        ("900", "Gt", "900", False),
        ("900", "Lt", "900", False),
        ("-5", "Lt", "0", True),
        ("0950", "Gt", "900", False),
        ("950", "Gt", "+900", False),
        ("-0", "Lt", "1", False),
        ("", "Lt", "1", False),
        ("95.5", "Gt", "1", False),
        (str(2**63), "Gt", "1", False),
        ("9" * 5000, "Gt", "1", False),
        ("950", "SemverGt", "950", False),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_toleration_compares_plain_integers(taint, operator, limit, tolerated):
    tainted = Taint("sla", "NoSchedule", taint)
    assert Toleration("sla", operator, limit).tolerates(tainted) is tolerated
    assert not Toleration("other", operator, limit).tolerates(tainted)


@pytest.mark.parametrize(
    ("asked", "allocated", "actual", "pending", "charged"),
    [
        (1, 4, 2, "", 4),
        (1, 2, 4, "", 4),
        (1, 4, None, "", 4),
        (5, 2, 2, "Deferred", 5),
        (9, 2, 1, "Infeasible", 2),
    ],
)
@pytest.mark.parametrize("level", ["pod", "init container"])
def test_a_resize_is_charged_at_any_level(level, asked, allocated, actual, pending, charged):
    status = {"allocatedResources": {"cpu": allocated}}
    if actual:
        status["resources"] = {"requests": {"cpu": actual}}
    if level == "pod":
        made = pod("p", resources={"example.com/gpu": 1}, overhead={"cpu": "10m"})
        made["spec"]["resources"] = {"requests": {"cpu": asked}}
    else:
        first = container(asked, name="first", resources={"example.com/gpu": 1})
        made = pod("p", initContainers=[first], overhead={"cpu": "10m"})
        status = {"initContainerStatuses": [{"name": "first", **status}]}
        status["initContainerStatuses"][0]["allocatedResources"]["example.com/gpu"] = 1
    if pending:
        status["conditions"] = [{"type": "PodResizePending", "status": "True", "reason": pending}]
    requests = fact_of(made | {"status": status}).spec.requests
    assert (requests["cpu"], requests["example.com/gpu"]) == (charged * 1000 + 10, 1)


@story
async def test_a_pod_waits_until_a_node_declares_its_feature_and_evicts_nobody():
    world = World(1)
    world.api.add(NODES, declaring("a", "SomethingElse"))
    world.api.add(PODS, pod("resident", 3, nodeName="a"))
    urgent = {"priorityClassName": "system-cluster-critical"}
    world.api.add(PODS, pod("restarts", containers=[RESTARTS], **urgent))
    world.api.add(PODS, pod("plain", **urgent))
    world.start_all()
    await world.settle()
    assert bound(world) == {"resident", "plain"}
    declare(world, "a", RESTART_ALL)
    await world.settle()
    assert bound(world) == {"resident", "plain", "restarts"}


@story
async def test_no_bind_goes_to_a_node_that_has_lost_the_feature():
    world, mended = World(1), asyncio.Event()
    make_shim = world.roles["shim"]

    def shim(kube):
        async def bind(*args, real=kube.bind):
            if not mended.is_set():
                raise Unavailable("not now")
            await real(*args)

        kube.bind = bind
        return make_shim(kube)

    world.roles["shim"] = shim
    world.api.add(NODES, declaring("a", RESTART_ALL))
    world.api.add(PODS, pod("restarts", containers=[RESTARTS]))
    world.start_all()
    await world.until(lambda: world.state.cluster.placed)
    declare(world, "a")
    await world.run_for(1)
    mended.set()
    await world.run_for(10)
    assert bound(world) == set()
    [revoked] = logged(world, PlacementRevoked)
    assert revoked.reason == f"the node no longer declares {RESTART_ALL}"


def test_a_change_of_features_voids_no_placement_since_older_readers_cannot_see_it():
    log = Transcript()
    log.say("shim", node_seen("n", declared_features=("A",)), application_declared(), pod_seen("p"))
    seen = log.position
    log.say("shim", node_seen("n"))
    log.place("p", "n", seen)
    assert list(log.state.cluster.placed) == ["uid-p"]


@pytest.fixture(scope="module")
def entries():
    async def play(world):
        for name, sla in (("steady", "950"), ("shaky", "800")):
            taints = [{"key": "sla", "value": sla, "effect": "NoSchedule"}]
            features = [RESTART_ALL] if name == "shaky" else []
            world.api.add(NODES, declaring(name, *features, taints=taints))
        above = [{"key": "sla", "operator": "Gt", "value": "900"}]
        world.api.add(PODS, pod("restarts", containers=[RESTARTS], tolerations=above))
        world.start_all()

    return played(play)


def test_why_names_the_feature_and_what_would_help(entries):
    why = explained(entries, "pod/restarts")
    findings = " ".join(texts(why.findings))
    assert f"a kubelet that declares {RESTART_ALL}, which keeps it off node steady" in findings
    advice = " ".join(texts(why.remedies))
    assert f"{RESTART_ALL} in the kubelet of steady" in advice
    assert "the taint sla=800:NoSchedule" in advice


def test_a_redacted_log_gets_the_same_verdicts(entries):
    redactor, fold = Redactor(), Fold("")
    for entry in entries:
        redactor.survey(entry)
    for entry in entries:
        fold.apply(redactor.entry(entry))
    [waiting] = fold.state.cluster.pending.values()
    verdicts = {"UntoleratedTaint": 1, "NodeDeclaredFeatures": 1}
    assert Placing(fold.state).select_node(waiting.fact).nodes == waiting.wait.nodes == verdicts
    assert waiting.fact.spec.node_features == (RESTART_ALL,)
    assert fold.state.writers.terms.current["shim"].features == FEATURES
    assert waiting.fact.spec.unsupported == (NODE_FEATURES,)
