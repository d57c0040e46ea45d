"""Which node is chosen among those that fit, and what a pod that fits none is told."""

import pytest
from msgspec.structs import replace

from support.objects import namespace, node, pod
from support.placing import Placing
from support.random_cluster import GPU, HOST, PREFERRED, REQUIRED, ZONE
from support.scene import Scene, fact_of
from wakeline.services.common.scheduling.nodes.placer import Choice
from wakeline.services.common.scheduling.nodes.ranking import PACK, SPREAD, NodePolicy


def term(app, key=HOST, **fields):
    return {"labelSelector": {"matchLabels": {"app": app}}, "topologyKey": key, **fields}


def spread(app, when="DoNotSchedule"):
    return [term(app, ZONE, maxSkew=1, whenUnsatisfiable=when)]


def burst(scene, count, policy=SPREAD, **fields):
    placer, nodes = Placing(scene.state), []
    for number in range(count):
        fact = fact_of(pod(f"p{number}", **fields))
        choice = placer.select_node(fact, policy)
        if isinstance(choice, Choice):
            placer.assume(fact, choice.node)
        nodes.append(choice.node if isinstance(choice, Choice) else "-")
    return "".join(nodes)


def choose(scene, manifest, *arguments):
    return Placing(scene.state).select_node(fact_of(manifest), *arguments)


@pytest.mark.parametrize("cpu", ["1", 0])
def test_spreading_takes_turns_and_packing_fills_up(cpu):
    scene = Scene(*(node(name, pods=2) for name in "cab"))
    assert burst(scene, 7, cpu=cpu, memory=0) == "abcabc-"
    assert burst(scene, 7, PACK, cpu=cpu, memory=0) == "aabbcc-"


def test_weights_say_which_resource_counts():
    residents = pod("x", "3", "1Gi", nodeName="a"), pod("y", "1", "8Gi", nodeName="b")
    scene = Scene(node("a"), node("b"), *residents)
    assert burst(scene, 1, NodePolicy(weights={"vcore": 4, "memory": 1})) == "b"
    assert burst(scene, 1, NodePolicy(weights={"vcore": 1, "memory": 4})) == "a"
    assert NodePolicy(weights={"vcore": 0, "memory": float("nan")}) == SPREAD


@pytest.mark.parametrize("policy", [SPREAD, PACK])
def test_a_pod_without_gpus_leaves_gpu_nodes_usable(policy):
    scene = Scene(node("a", resources={GPU: 2}), node("b"))
    assert burst(scene, 5, policy, cpu="1") == "bbbba"


def test_preferred_node_affinity_outweighs_room_but_not_fit():
    fast = {"matchExpressions": [{"key": "disk", "operator": "Exists"}]}
    affinity = {"nodeAffinity": {PREFERRED: [{"weight": 1, "preference": fast}]}}
    scene = Scene(node("a", "64"), node("b", "2", labels={"disk": "ssd"}))
    assert burst(scene, 3, cpu="1", affinity=affinity) == "bba"
    why = choose(scene, pod("p", affinity=affinity)).why
    assert why == "the best of 2 nodes that fit, by preferred node affinity and free room"


def test_prefer_no_schedule_is_the_last_resort():
    taints = [{"key": "spot", "effect": "PreferNoSchedule"}]
    scene = Scene(node("a", "64", taints=taints), node("b", "2"))
    assert burst(scene, 3, cpu="1") == "bba"
    assert burst(scene, 1, cpu="1", tolerations=[{"key": "spot", "operator": ""}]) == "a"


def test_preferred_pod_affinity_counts_from_both_sides():
    liked = {PREFERRED: [{"weight": 10, "podAffinityTerm": term("web")}]}
    web = {"labels": {"app": "web"}}
    scene = Scene(node("a"), node("b"))
    assert burst(scene, 3, affinity={"podAffinity": liked}, **web) == "aaa"
    assert burst(scene, 4, PACK, affinity={"podAntiAffinity": liked}, **web) == "abab"
    scene.add(pod("host", "2", nodeName="b", affinity={"podAffinity": liked}))
    assert burst(scene, 1, **web) == "b"
    assert burst(scene, 1) == "a"


def test_schedule_anyway_spreads_while_it_can():
    zones = node("b", "8", labels={ZONE: "1"}), node("c", "1", labels={ZONE: "2"})
    scene = Scene(node("a", "8"), *zones)
    rules = {"labels": {"app": "web"}, "cpu": "1"}
    soft = burst(scene, 4, topologySpreadConstraints=spread("web", "ScheduleAnyway"), **rules)
    assert soft == "bcbb"
    assert burst(scene, 4, topologySpreadConstraints=spread("web"), **rules) == "bcb-"


def test_nodes_outside_the_pool_are_never_used_and_do_not_pin_the_skew():
    scene = Scene(node("b", labels={ZONE: "1"}))
    scene.add(node("a", labels={ZONE: "2"}), excluded=True)
    rules = {"labels": {"app": "web"}, "topologySpreadConstraints": spread("web")}
    assert burst(scene, 5, cpu="1", **rules) == "bbbb-"


def test_a_wait_counts_each_node_under_its_first_failing_rule():
    scene = Scene(
        node("cordoned", "1", unschedulable=True),
        node("tainted", taints=[{"key": "team", "effect": "NoExecute"}]),
        node("small", "1", "1Mi"),
        node("tiny", "1"),
        node("kept"),
    )
    wait = choose(scene, pod("p", "2"), SPREAD, frozenset({"kept", "small", "unknown"}))
    assert (wait.code, wait.unschedulable) == ("NoNodeFits", True)
    assert wait.nodes == {
        "Cordoned": 1,
        "UntoleratedTaint": 1,
        "Insufficient:cpu": 2,
        "Reserved": 1,
    }
    assert wait.message == (
        "0/5 nodes are available: 1 node(s) were unschedulable, "
        "1 node(s) had untolerated taint(s), 2 Insufficient cpu, "
        "1 node(s) were reserved for a gang or a preemptor, 1 Insufficient memory"
    )
    assert choose(Scene(), pod("p")).unschedulable


@pytest.mark.parametrize(
    ("fields", "code"),
    [
        ({"schedulingGates": [{"name": "approval"}]}, "SchedulingGated"),
        ({"resourceClaims": [{"name": "gpu"}]}, "DeviceClaimNotReady"),
        ({"volumes": [{"name": "disk", "iscsi": {}}]}, "UnsupportedConstraint"),
        ({"volumes": [{"name": "scratch", "ephemeral": {}}]}, "ClaimMissing"),
    ],
)
def test_a_wait_that_more_nodes_cannot_end_is_not_unschedulable(fields, code):
    placer, fact = Placing(Scene(node("a")).state), fact_of(pod("p", **fields))
    wait = placer.select_node(fact)
    assert (wait.code, wait.unschedulable) == (code, False)
    assert (placer.filter_node(fact, "a"), placer.usable_nodes(fact)) == (code, [])


@pytest.mark.parametrize("bytes_free", [3 * 10**9, 2**53 - 1, 2**53, 2**63, 40 * 10**18 + 1])
def test_fit_is_exact_at_any_size(bytes_free):
    scene = Scene(node("a", memory=bytes_free + 7), pod("resident", memory="7", nodeName="a"))
    assert choose(scene, pod("exact", memory=bytes_free)).node == "a"
    assert choose(scene, pod("over", memory=bytes_free + 1)).nodes == {"Insufficient:memory": 1}
    placer = Placing(scene.state)
    assert placer.usable_nodes(fact_of(pod("whole", memory=bytes_free + 7))) == ["a"]
    assert placer.usable_nodes(fact_of(pod("more", memory=bytes_free + 8))) == []


def test_usable_nodes_look_past_other_pods_only():
    scene = Scene(node("full"), node("rival"), node("small", "1"), node("off", unschedulable=True))
    scene.add(pod("big", "4", nodeName="full"))
    scene.add(pod("db", nodeName="rival", labels={"app": "db"}))
    fact = fact_of(pod("p", "2", affinity={"podAntiAffinity": {REQUIRED: [term("db")]}}))
    placer = Placing(scene.state)
    assert placer.usable_nodes(fact) == ["full", "rival"]
    assert placer.filter_node(fact, "nowhere") == "UnknownNode"


def test_a_namespace_selector_follows_the_namespaces_labels():
    scene = Scene(node("a"), pod("db", namespace="shop", nodeName="a", labels={"app": "db"}))
    rule = term("db", namespaceSelector={"matchLabels": {"team": "ml"}})
    fact = fact_of(pod("p", affinity={"podAffinity": {REQUIRED: [rule]}}))
    placer = Placing(scene.state)
    assert placer.select_node(fact).nodes == {"PodAffinity": 1}
    placer.try_pod(fact)
    scene.add(namespace("shop", {"team": "ml"}))
    placer.refresh()
    assert placer.is_woken(fact)
    assert placer.select_node(fact).node == "a"


def test_a_residents_namespace_selector_follows_them_too():
    rule = term("db", namespaceSelector={"matchLabels": {"team": "ml"}})
    loner = pod("loner", nodeName="a", affinity={"podAntiAffinity": {REQUIRED: [rule]}})
    scene = Scene(node("a"), loner)
    placer, fact = Placing(scene.state), fact_of(pod("db", namespace="shop", labels={"app": "db"}))
    assert placer.select_node(fact).node == "a"
    scene.add(namespace("shop", {"team": "ml"}))
    placer.refresh()
    assert placer.select_node(fact).nodes == {"ResidentAntiAffinity": 1}


@pytest.mark.parametrize("unlike", [{"terminating": True}, {"namespace": "shop"}])
def test_pods_that_share_their_labels_need_not_count_alike(unlike):
    scene = Scene(node("a", labels={ZONE: "1"}), node("b", labels={ZONE: "2"}))
    fact = fact_of(pod("p", labels={"app": "web"}, topologySpreadConstraints=spread("web")))
    placer = Placing(scene.state)
    assert placer.filter_node(fact, "a") == ""
    placer.assume(replace(fact, uid="counted"), "a")
    placer.assume(replace(fact, uid="uncounted", **unlike), "b")
    assert placer.filter_node(fact, "a") == "SpreadSkew"


def test_a_label_is_part_of_the_shape_once_a_term_looks_at_it():
    scene = Scene(node("a"))
    placer = Placing(scene.state)
    one, other = (fact_of(pod(name, labels={"app": name})) for name in ("one", "other"))
    assert placer.shape_of(one) == placer.shape_of(other)
    revision = placer.placer.snapshot.watched_labels
    scene.add(pod("loner", nodeName="a", affinity={"podAntiAffinity": {REQUIRED: [term("one")]}}))
    placer.refresh()
    assert placer.placer.snapshot.watched_labels != revision
    assert placer.shape_of(one) != placer.shape_of(other)


def test_only_what_could_help_wakes_a_pod():
    scene = Scene(node("a"), node("b", 2))
    resident = scene.add(pod("resident", nodeName="a"))
    big = fact_of(pod("big", "4"))
    follower = fact_of(pod("follower", affinity={"podAffinity": {REQUIRED: [term("db")]}}))
    placer = Placing(scene.state)
    assert all(map(placer.try_pod, (big, follower)))

    def woken():
        placer.refresh()
        return [placer.is_woken(big), placer.is_woken(follower)]

    stranger, partner = scene.add(pod("stranger")), scene.add(pod("db", labels={"app": "db"}))
    placer.assume(stranger, "b")
    scene.place(stranger, "b")
    scene.add(pod("resident", nodeName="a"), phase="Running", ready=True)
    scene.add(node("a"), ready=False)
    assert woken() == [False, False]

    with placer.transaction.trial():
        placer.assume(partner, "a")
        placer.transaction.remove([resident.uid])
        assert placer.select_node(follower).node == "a"
    assert woken() == [False, False]

    scene.place(partner, "b")
    assert woken() == [False, True]
    scene.remove(resident)
    assert woken()[0]
