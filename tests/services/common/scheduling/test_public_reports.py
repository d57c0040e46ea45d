"""Situations that users reported against other schedulers, with the outcomes that they wanted.

A quota that can be lent is staged as a guarantee. Where a report gives no sizes, they are made up.
"""

import orjson
import pytest
from msgspec.structs import replace

from support import storage_objects as storage
from support.queues import queue
from support.stage import in_gang, in_task_group
from support.teams import GPU, asks, gpu_nodes, team, write
from wakeline.events.facts.gangs import PodGroup
from wakeline.events.facts.pods import Owner
from wakeline.events.facts.workers import WorkerGroup, WorkerSet
from wakeline.events.types.cluster import NodeRemoved, PodObserved
from wakeline.events.types.gangs import PodGroupObserved
from wakeline.events.types.storage import VolumeClaimObserved, VolumeObserved
from wakeline.events.types.workers import WorkerSetObserved
from wakeline.services.common.kube.reading.storage import read_claim, read_volume

HOST = "kubernetes.io/hostname"


def play(stage, seconds=120):
    """Victims leave one a second, and each is made again with a `+`. Returns them, sorted."""
    evicted, end_ms = [], stage.now_ms + 1000 * seconds
    stage.run()
    while stage.now_ms < end_ms:
        for name in staying(stage)[:1]:
            evicted.append(name)
            remake(stage, name)
        stage.run(1)
    assert staying(stage) == []
    return sorted(evicted)


def staying(stage):
    return [name for name in stage.victims() if name in stage.state.cluster.pods]


def remake(stage, name):
    pod, again = stage.state.cluster.pods[name].fact, f"{name}+"
    stage.remove(name)
    pod = replace(pod, node="", phase="Pending", terminating=False, created_ms=stage.now_ms)
    stage.fold(PodObserved(replace(pod, uid=again, name=again)))


def pod_group(stage, name, minimum, **tasks):
    stage.fold(PodGroupObserved(PodGroup(name, "default", name, "volcano", minimum, tasks)))


def task(group, name="worker"):
    return {"annotations": {"scheduling.k8s.io/group-name": group, "volcano.sh/task-spec": name}}


def zones(stage, cpu, **sizes):
    for zone, size in sizes.items():
        for number in range(size):
            stage.node(f"{zone}{number}", cpu, labels={"zone": zone})
    return stage


def rule(kind, app, key):
    term = {"topologyKey": key, "labelSelector": {"matchLabels": {"app": app}}}
    return {"affinity": {kind: {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}}


def spread_over_zones(app):
    term = {"topologyKey": "zone", "labelSelector": {"matchLabels": {"app": app}}}
    terms = [term | {"maxSkew": 1, "whenUnsatisfiable": "DoNotSchedule"}]
    return {"labels": {"app": app}, "topologySpreadConstraints": terms}


def test_remade_borrowers_do_not_keep_a_second_claimant_out(stage_of):
    """Kueue issue 3779: a small borrower was evicted and readmitted without end."""
    stage = stage_of("300m")
    write(stage, queue("paid", queue("x"), guaranteed={"vcore": "300m"}), team("a"), team("b"))
    stage.pods("a", 2, "100m", **asks(0, "a"))
    stage.pods("b", 2, "50m", **asks(0, "b"))
    stage.run()
    for name, cpu in (("first", "50m"), ("second", "100m")):
        stage.pod(name, cpu, priority=5, **asks(0, "paid.x"))
        assert len(play(stage)) == 1
        assert stage.node_of(name)


def test_gangs_beyond_the_guarantee_do_not_block_a_later_one_within_it(stage_of):
    """Kueue issue 7101: after gangs of 6 and 5, one of 4 got nothing and one of 3 looped."""
    stage = gpu_nodes(stage_of(), 1)
    write(stage, team("a", gpus=4), team("b", gpus=4))
    for name in "wxyz":
        stage.pods(name, 2, **asks(1, "a", in_gang(name, 2)))
    evicted = []
    for name, size in (("six", 6), ("five", 5), ("four", 4), ("three", 3)):
        stage.run()
        stage.pods(name, size, **asks(1, "b", in_gang(name, size)))
        evicted.append(len(play(stage, 60)))
    assert evicted == [0, 0, 4, 0]
    assert (len(stage.placed("four")), len(stage.placed())) == (4, 8)


def test_a_hold_is_firm_against_its_own_queue_once_the_borrowers_have_gone(stage_of):
    """Kueue issue 7101, played on: the large gang is not starved by the work that passed it."""
    stage = gpu_nodes(stage_of(), 1)
    write(stage, team("a"), team("b", gpus=4))
    stage.pods("borrower", 2, on="n0", **asks(4, "a"))
    stage.pods("six", 6, **asks(1, "b", in_gang("six", 6)))
    stage.run(20)
    stage.pod("first", **asks(4, "b"))
    assert play(stage, 40) == ["borrower1"]
    stage.remove("borrower0")
    stage.run(1)
    stage.pod("second", **asks(4, "b"))
    stage.remove("first")
    stage.run(1)
    assert (len(stage.placed("six")), stage.node_of("second")) == (6, "")


def test_victims_for_quota_and_for_a_node_are_found_on_one_node(stage_of):
    """Kueue issue 10089: work that needed both kinds of victim got neither."""
    stage = gpu_nodes(stage_of(), 2, cpu=8)
    write(stage, queue("all", team("low"), team("standard"), max={"vcore": 16, GPU: 16}))
    for number in range(2):
        stage.pod(f"cpu{number}", 5, on=f"n{number}", priority=-1000, **asks(0, "all.low"))
        stage.pod(f"gpu{number}", "10m", on=f"n{number}", priority=-1000, **asks(8, "all.low"))
    stage.pod("standard", 5, **asks(8, "all.standard"))
    assert play(stage) in (["cpu0", "gpu0"], ["cpu1", "gpu1"])
    assert stage.node_of("standard")


def test_priority_counts_inside_a_queue_that_borrows(stage_of):
    """Kueue issue 16049: urgent work could not replace its own queue's borrower."""
    stage = stage_of(4)
    write(stage, team("a", cpu=2), team("b", cpu=2))
    stage.pod("low", 4, on="n0", **asks(0, "a"))
    stage.pod("high", 4, priority=5, **asks(0, "a"))
    assert (play(stage), stage.placed()) == (["low"], ["high"])


def test_two_queues_that_reclaim_at_once_each_get_their_guarantee(stage_of):
    """Kueue issue 804: both claimants were admitted into the room of one victim."""
    stage = stage_of(6)
    write(stage, *(team(name, cpu=2) for name in "abc"))
    stage.pods("a", 2, 3, on="n0", **asks(0, "a"))
    for name in "bc":
        stage.pod(name, 2, **asks(0, name))
    assert (play(stage), stage.placed()) == (["a0", "a1"], ["b", "c"])


def test_of_borrowers_in_two_branches_only_the_less_important_goes(stage_of):
    """Kueue issue 10131: both were evicted, in any order, when one would have done."""
    stage = gpu_nodes(stage_of(), 1)
    write(stage, team("a", team("x")), team("b", team("x")), team("c", team("x", gpus=4), gpus=4))
    stage.pod("normal", on="n0", **asks(4, "b.x"))
    stage.run(1)
    stage.pod("high", on="n0", priority=5, **asks(4, "a.x"))
    stage.pod("claimant", **asks(4, "c.x"))
    assert (play(stage), stage.placed()) == (["normal"], ["claimant", "high"])


def test_a_protected_queue_of_low_priority_does_not_end_the_search(stage_of):
    """KAI Scheduler issue 1750: the reclaim stopped at a victim that was within its quota."""
    stage = gpu_nodes(stage_of(), 1)
    write(stage, team("org", team("x", gpus=4), team("batch"), gpus=4), team("safe", gpus=4))
    stage.pods("safe", 3, on="n0", priority=-5, **asks(1, "safe"))
    stage.pod("batch", on="n0", **asks(4, "org.batch"))
    stage.pod("claimant", **asks(4, "org.x"))
    assert play(stage) == ["batch"]
    assert stage.node_of("claimant")


@pytest.mark.parametrize(("claimed", "lost"), [(1, 1), (2, 2), (3, 4)])
def test_an_elastic_job_on_many_nodes_shrinks_before_it_goes(stage_of, claimed, lost):
    """KAI Scheduler pull request 132: a gang could take only one pod of an elastic job."""
    stage = gpu_nodes(stage_of(), 4)
    write(stage, team("a"), team("b", gpus=32))
    pod_group(stage, "elastic", 2)
    stage.pods("elastic", 4, **asks(8, "a", task("elastic")))
    stage.run()
    stage.pods("claimant", claimed, **asks(8, "b", in_gang("g", claimed)))
    assert len(play(stage)) == lost
    assert (len(stage.placed("claimant")), len(stage.placed("elastic"))) == (claimed, 4 - lost)


def test_a_broken_replica_beyond_the_minimum_gives_up_its_room(stage_of):
    """KAI Scheduler issue 2208: what was left of a subgroup kept its nodes for ever."""
    stage = stage_of(1, 1, 1, 1)
    groups = (WorkerGroup("w", 2, 1, hosts=2),)
    stage.fold(WorkerSetObserved(WorkerSet("set", "default", "ray", groups=groups)))
    fact = {"owner": Owner("WorkerSet", "ray", "set"), "application": "set"}
    marks = {"labels": {"wakeline.dev/group": "w"}, "fact": fact}
    for number in range(4):
        stage.pod(f"ray-w-{number // 2}-h{number % 2}-00000", on=f"n{number}", **marks)
    stage.run()
    stage.remove("ray-w-1-h1-00000")
    stage.fold(NodeRemoved("n3", "n3"))
    stage.pod("ray-w-1-h1-00001", **marks)
    stage.run(901)
    assert stage.victims() == ["ray-w-1-h0-00000"]


def test_a_gang_reclaims_nodes_from_borrowers_that_it_repels(stage_of):
    """KAI Scheduler issue 2115: victims still counted against the claimant's anti-affinity."""
    stage = gpu_nodes(stage_of(), 2)
    write(stage, team("a"), team("b", gpus=16))
    for number in range(4):
        marks = {"labels": {"app": "small"}}
        stage.pod(f"small{number}", on=f"n{number % 2}", **asks(1, "a", marks))
    apart = rule("podAntiAffinity", "small", HOST)
    stage.pods("claimant", 2, **asks(7, "b", in_gang("g", 2)), **apart)
    assert (len(play(stage)), stage.placed()) == (4, ["claimant0", "claimant1"])


def test_a_queue_that_a_reclaim_has_emptied_does_not_take_the_room_back(stage_of):
    """Volcano issue 4947: with a share of zero, the victim's queue went first every time."""
    stage = stage_of(8)
    write(stage, team("a", cpu=3), team("b", cpu=5))
    stage.pod("borrower", 4, on="n0", **asks(0, "a"))
    stage.pod("small", 1, on="n0", **asks(0, "b"))
    stage.pod("claimant", 4, **asks(0, "b"))
    assert (play(stage), stage.placed()) == (["borrower"], ["claimant", "small"])


@pytest.mark.parametrize("job", ["another", "same"])
def test_a_pod_that_never_preempts_does_not_stop_the_next_from_reclaiming(stage_of, job):
    """Volcano issue 3738: one such task at the head ended the reclaim for its job and queue."""
    stage = stage_of(1)
    write(stage, team("a"), team("b", cpu=1))
    stage.pod("borrower", on="n0", **asks(0, "a"))
    for name in ("another", "same"):
        pod_group(stage, name, 1)
    stage.pod("meek", preemptionPolicy="Never", **asks(0, "b", task(job)))
    stage.pod("willing", **asks(0, "b", task("same")))
    assert play(stage) == ["borrower"]
    assert stage.placed() in (["meek"], ["willing"])


@pytest.mark.parametrize("obstacle", ["the nodes", "its queue", "lesser pods"])
def test_a_gang_starts_with_those_members_that_can_make_its_minimum(stage_of, obstacle):
    """Volcano pull request 3430: the fifth worker found no GPU, and the ps was never tried."""
    stage = stage_of()
    stage.node("n0", 16, resources={GPU: 8 if obstacle == "its queue" else 4})
    write(stage, queue("a", max={GPU: 4} if obstacle == "its queue" else None))
    if obstacle == "lesser pods":
        stage.pods("low", 4, on="n0", **asks(1, "a"))
    pod_group(stage, "g", 5)
    stage.pods("worker", 8, priority=6, **asks(1, "a", task("g")))
    stage.pod("ps", priority=5, **asks(0, "a", task("g", "ps")))
    play(stage)
    assert (len(stage.placed("worker")), stage.placed("ps")) == (4, ["ps"])


def test_a_gang_holds_room_for_the_only_minimum_that_could_fit(stage_of):
    """Volcano pull request 3430, on a node that is busy."""
    stage = stage_of()
    stage.node("n0", 16, resources={GPU: 4})
    stage.pods("old", 2, on="n0", priority=9, **asks(2))
    pod_group(stage, "g", 5)
    stage.pods("worker", 8, **asks(1, marks=task("g")))
    stage.run(1)
    stage.pod("ps", **task("g", "ps"))
    stage.run(20)
    stage.pod("later", **asks(1))
    for name in ("old0", "old1"):
        stage.remove(name)
        stage.run(1)
    assert (len(stage.placed("worker")), stage.node_of("later")) == (4, "")


@pytest.mark.parametrize(("minimum", "room", "placed"), [(3, 3, 0), (3, 4, 4), (5, 5, 5)])
def test_one_task_does_not_take_the_room_of_anothers_minimum(stage_of, minimum, room, placed):
    """Volcano issue 1755: the job's minimum was met with too few pods of its second task."""
    stage = stage_of(*[30] * room)
    pod_group(stage, "g", minimum, first=2, second=2)
    stage.pods("first", 6, 30, **task("g", "first"))
    stage.pods("second", 2, 30, **task("g", "second"))
    stage.run()
    assert (len(stage.placed()), len(stage.placed("second"))) == (placed, min(placed, 2))


def test_a_preemptor_clears_no_node_in_a_zone_that_would_still_repel_it(stage_of):
    """Volcano issue 3068: it evicted where its anti-affinity could not be met, and stuck."""
    stage = zones(stage_of(), 1, bj=3, sh=1)
    stage.pod("rival", on="bj0", priority=9, labels={"app": "rival"})
    for name in ("bj1", "bj2"):
        stage.pod(f"cheap-{name}", on=name)
    stage.pod("dear", on="sh0", priority=1, nodeSelector={"zone": "sh"})
    stage.pod("urgent", priority=5, **rule("podAntiAffinity", "rival", "zone"))
    assert (play(stage), stage.node_of("urgent")) == (["dear"], "sh0")


def test_remade_victims_do_not_restore_the_skew_that_was_cleared(stage_of):
    """Kubernetes issue 93505: a victim's replacement came first, and broke the spread again."""
    stage = zones(stage_of(), 8, a=1, b=1)
    stage.pods("low", 2, on="a0", labels={"app": "web"})
    stage.pod("full", 8, on="b0", priority=9)
    stage.pod("urgent", priority=5, **spread_over_zones("web"))
    assert (play(stage), stage.node_of("urgent")) == (["low0", "low1"], "a0")


@pytest.mark.parametrize("barred_by", ["spread", "its anti-affinity", "their anti-affinity"])
def test_lesser_pods_all_over_a_zone_are_evicted_if_they_bar_it(stage_of, barred_by):
    """Kueue issue 16021: pods that could have been evicted still closed a domain to a preemptor."""
    stage, web = zones(stage_of(), 4, a=3, b=1), {"labels": {"app": "web"}}
    ours, theirs = {
        "spread": (spread_over_zones("web"), web),
        "its anti-affinity": (rule("podAntiAffinity", "web", "zone"), web),
        "their anti-affinity": ({"labels": {"app": "db"}}, rule("podAntiAffinity", "db", "zone")),
    }[barred_by]
    stage.pod("full", 4, on="b0", priority=9)
    for number in range(2):
        stage.pod(f"low{number}", on=f"a{number}", **theirs)
        stage.pod(f"bystander{number}", on=f"a{number}")
    stage.pod("urgent", priority=5, **ours)
    assert play(stage) == ["low0", "low1"]
    assert stage.node_of("urgent")


@pytest.mark.parametrize("node", ["n0", "n1"])
def test_a_preemptor_takes_a_claim_for_one_pod_from_its_lesser_user(stage_of, node):
    """Kubernetes issue 103132: the user of a ReadWriteOncePod claim should yield to priority."""
    stage, modes = stage_of(2, 2), {"accessModes": ["ReadWriteOncePod"]}
    claim, volume = storage.claim("data", volume="disk", **modes), storage.volume("disk", **modes)
    for manifest in (claim, volume):
        manifest["metadata"]["uid"] = manifest["metadata"]["name"]
    stage.fold(VolumeObserved(read_volume(orjson.dumps(volume))))
    stage.fold(VolumeClaimObserved(read_claim(orjson.dumps(claim))))
    stage.pod("low", on="n0", volumes=storage.mounts("data"))
    stage.pod("urgent", priority=5, volumes=storage.mounts("data"), nodeSelector={HOST: node})
    assert (play(stage), stage.placed()) == (["low"], ["urgent"])


def test_a_preemptor_spares_the_lesser_pod_that_it_must_be_near(stage_of):
    """Kubernetes pull request 50190, in review: removing every candidate broke the affinity."""
    stage = stage_of(2)
    stage.pod("partner", on="n0", labels={"app": "cache"})
    stage.pod("other", on="n0", priority=1, preemptionPolicy="Never")
    stage.pod("urgent", priority=5, **rule("podAffinity", "cache", HOST))
    assert (play(stage), stage.placed()) == (["other"], ["partner", "urgent"])


def test_a_victim_comes_back_beside_the_pod_that_overtook_its_preemptor(stage_of):
    """Kubernetes issue 126700: it waited five minutes for room that was free."""
    stage = stage_of(32)
    stage.pod("low", 10, on="n0")
    stage.pod("medium", 25, priority=1)
    stage.run()
    stage.status("low", terminating=True)
    stage.pod("high", 20, priority=2)
    stage.run()
    remake(stage, "low")
    stage.run()
    assert (stage.placed(), stage.victims()) == (["high", "low+"], [])


def test_many_small_claimants_reach_their_guarantee_past_a_backlog(stage_of):
    """YuniKorn core pull request 759: the borrower's waiting pods took the GPUs that came free."""
    stage = gpu_nodes(stage_of(), 3)
    write(stage, team("a", gpus=8, max={GPU: 24}), team("b", max={GPU: 24}))
    stage.pods("b", 48, **asks(1, "b"))
    stage.run()
    stage.pods("a", 8, **asks(1, "a"))
    assert len(play(stage)) == 8
    assert (len(stage.placed("a")), len(stage.placed("b"))) == (8, 16)


@pytest.mark.parametrize("fate", ["is removed", "gets a DaemonSet's pod"])
def test_a_member_whose_reserved_place_is_lost_goes_elsewhere(stage_of, fate):
    """YuniKorn core pull request 447: it waited for a placeholder that no longer existed."""
    stage = stage_of(1, 2)
    groups = {"driver": (1, 1), "executor": (1, 2)}
    stage.pod("driver", **in_task_group("spark", "driver", groups))
    stage.run()
    assert stage.node_of("driver") == "n0"
    if fate == "is removed":
        stage.fold(NodeRemoved("n1", "n1"))
    else:
        stage.pod("agent", on="n1", scheduler="other")
    stage.node("n2", 2)
    stage.pod("executor", 2, **in_task_group("spark", "executor"))
    stage.run()
    assert stage.node_of("executor") == "n2"


def test_older_gangs_that_cannot_fit_do_not_starve_one_that_can(stage_of):
    """scheduler-plugins issue 110: old groups that could not fit hid a later one that could."""
    stage = stage_of(4)
    for number in range(6):
        stage.pods(f"vast{number}-", 5, **in_gang(f"vast{number}", 5))
    stage.run(60)
    stage.pods("small", 2, **in_gang("small", 2))
    stage.run()
    assert stage.placed() == ["small0", "small1"]
