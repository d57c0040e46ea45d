"""A guarantee is kept, at every level of the tree, and nothing is evicted back and forth."""

import pytest

from support.stage import in_gang, of_type
from support.teams import GPU, asks, gpu_nodes, team, write


@pytest.mark.parametrize(
    ("priority", "properties", "reclaimed"),
    [
        (1000, {}, True),
        (2_000_000_000, {}, False),
        (1000, {"preemption.priority": "respect"}, False),
        (0, {"preemption.priority": "respect"}, True),
    ],
)
def test_a_borrowers_priority_does_not_keep_it(stage_of, priority, properties, reclaimed):
    stage = gpu_nodes(stage_of(), 2)
    write(stage, team("a", gpus=8), team("b", gpus=8), root={"properties": properties})
    stage.pods("borrower", 2, priority=priority, **asks(8, "a"))
    stage.run()
    stage.pod("claimant", **asks(8, "b"))
    stage.run(29)
    assert stage.victims() == []
    stage.run(1)
    assert len(stage.victims()) == reclaimed


def test_a_remade_borrower_of_high_priority_takes_nothing_back(stage_of):
    stage = gpu_nodes(stage_of(), 1)
    write(stage, team("a"), team("b", gpus=8))
    stage.pod("borrower", on="n0", priority=1000, **asks(8, "a"))
    stage.pod("claimant", **asks(8, "b"))
    stage.run(30)
    stage.remove("borrower")
    stage.pod("remade", priority=1000, **asks(8, "a"))
    stage.run(3600)
    assert (stage.placed(), stage.victims()) == (["claimant"], [])


@pytest.mark.parametrize("cpu_guarantee", [0, 32])
def test_a_team_at_its_gpu_guarantee_loses_nothing_for_borrowed_cpu(stage_of, cpu_guarantee):
    stage = gpu_nodes(stage_of(), 1)
    write(stage, team("a", gpus=8, cpu=cpu_guarantee), team("b", gpus=4, cpu=32))
    stage.pods("kept", 8, 10, on="n0", **asks(1, "a"))
    stage.pod("claimant", 4, **asks(1, "b"))
    stage.run(60)
    assert stage.victims() == []


def test_only_what_a_guarantee_names_is_reclaimed(stage_of):
    stage = gpu_nodes(stage_of(), 1, cpu=8)
    write(stage, team("a"), team("gpus", gpus=8), team("cpus", cpu=8))
    stage.pod("hog", 8, on="n0", **asks(0, "a"))
    stage.pod("lacks-cpu", 1, **asks(1, "gpus"))
    stage.run(60)
    assert stage.victims() == []
    stage.pod("claimant", 1, **asks(0, "cpus"))
    stage.run(60)
    assert stage.victims() == ["hog"]


def test_guarantees_of_different_resources_do_not_evict_each_other(stage_of):
    stage = gpu_nodes(stage_of(), 1, cpu=8)
    write(stage, team("gpus", gpus=8), team("cpus", cpu=8))
    stage.pod("first", 8, on="n0", **asks(8, "cpus"))
    stage.pod("second", 8, **asks(8, "gpus"))
    stage.run(60)
    assert stage.victims() == []


@pytest.mark.parametrize(("guaranteed", "victims"), [(4, []), (0, ["first"])])
def test_a_claim_to_cpu_takes_no_guaranteed_gpus_along(stage_of, guaranteed, victims):
    stage = gpu_nodes(stage_of(), 1, cpu=8)
    write(stage, team("gpus", gpus=guaranteed), team("cpus", cpu=8))
    stage.pod("first", 8, on="n0", **asks(8, "gpus"))
    stage.pod("second", 8, **asks(8, "cpus"))
    stage.run(60)
    assert stage.victims() == victims


def test_a_borrowing_gang_goes_whole_but_only_as_a_last_resort(stage_of):
    stage = gpu_nodes(stage_of(), 3)
    write(stage, team("a", gpus=8), team("b", gpus=16), team("guest"))
    for number in range(2):
        stage.pod(f"member{number}", on=f"n{number}", priority=-1, **asks(8, "a", in_gang("g", 2)))
    stage.pod("guest", on="n2", priority=5, **asks(8, "guest"))
    stage.pod("first", **asks(8, "b"))
    stage.run(30)
    assert stage.victims() == ["guest"]
    stage.pod("second", **asks(8, "b"))
    stage.run(30)
    assert stage.victims() == ["guest", "member0", "member1"]


def test_lesser_victims_do_not_hide_the_gang_that_must_go(stage_of):
    stage = gpu_nodes(stage_of(), 3)
    write(stage, team("a", gpus=16), team("b", gpus=16))
    for number in range(2):
        stage.pod(f"member{number}", on=f"n{number}", **asks(8, "a", in_gang("g", 2)))
    stage.pod("lone", on="n2", **asks(8, "a"))
    stage.pods("claimant", 2, **asks(8, "b", in_gang("c", 2)))
    stage.run(30)
    assert stage.victims() == ["member0", "member1"]


@pytest.mark.parametrize(
    "tree",
    [
        team("org", team("x"), team("y"), gpus=8),
        team("org", team("x", gpus=8), team("y")),
        team("org", team("x", gpus=4), team("y", gpus=4), gpus=8),
    ],
    ids=["the parent's", "the leaf's", "the parent's beyond the leaf's"],
)
def test_any_guarantee_on_the_way_up_is_reclaimed(stage_of, tree):
    stage = gpu_nodes(stage_of(), 1)
    write(stage, tree, team("guest"))
    stage.pod("guest", on="n0", **asks(8, "guest"))
    stage.pod("claimant", **asks(8, "org.x"))
    stage.run(30)
    assert stage.victims() == ["guest"]


def test_a_parents_guarantee_shields_its_leaves_from_outsiders_but_not_from_each_other(stage_of):
    stage = gpu_nodes(stage_of(), 1)
    write(stage, team("org", team("x"), team("y", gpus=8), gpus=8), team("other", gpus=8))
    stage.pod("inside", on="n0", **asks(8, "org.x"))
    stage.pod("outsider", **asks(8, "other"))
    stage.run(60)
    assert stage.victims() == []
    stage.pod("sibling", **asks(8, "org.y"))
    stage.run(30)
    assert stage.victims() == ["inside"]


def test_room_held_for_a_borrower_goes_to_a_guarantee_and_to_nobody_else(stage_of):
    stage = gpu_nodes(stage_of(), 3)
    write(stage, team("a", gpus=8), team("b", gpus=4), team("c", gpus=8))
    stage.pod("notebook", on="n0", **asks(1, "c"))
    stage.pods("big", 3, **asks(8, "a", in_gang("g", 3)))
    assert of_type(stage.run(14), "gang.reserved")
    stage.pods("due", 2, **asks(4, "b"))
    stage.run()
    assert stage.placed("due") == ["due0"]
    stage.remove("due0")
    stage.run()
    assert stage.placed("due") == ["due1"]


def test_a_guarantee_takes_held_room_only_if_there_is_no_other(stage_of):
    stage = gpu_nodes(stage_of(), 3)
    write(stage, team("a", gpus=8), team("b", gpus=4), team("c", gpus=8))
    stage.pod("on0", on="n0", **asks(5, "c", run_time="1h"))
    stage.pod("on1", on="n1", **asks(5, "c", run_time="1h"))
    stage.pod("on2", on="n2", **asks(4, "c"))
    stage.pods("big", 2, **asks(8, "a", in_gang("g", 2)))
    [hold] = of_type(stage.run(14), "gang.reserved")
    [other] = {"n0", "n1", "n2"} - {room.node for room in hold.rooms}
    stage.remove(f"on{other[1]}")
    stage.pod("lodger", on=other, **asks(1, "c"))
    stage.pod("due", **asks(2, "b"))
    stage.run()
    assert stage.node_of("due") == other


def test_large_work_gets_its_queues_guarantee_though_later_work_would_use_it_all(stage_of):
    """The guarantees add up to the cluster, and both teams always have small pods waiting."""
    stage = gpu_nodes(stage_of(), 4)
    write(stage, team("a", gpus=16), team("b", gpus=16))
    for number in range(16):
        stage.pod(f"{'ab'[number % 2]}-{number}", on=f"n{number // 4}", **asks(2, "ab"[number % 2]))
    stage.run(1)
    stage.pods("big", 2, **asks(8, "a", in_gang("g", 2)))
    stage.run(1)
    for number in range(16, 40):
        for queue in "ab":
            stage.pod(f"{queue}-{number}", **asks(2, queue))
        stage.run(300)
        stage.remove(*stage.victims())
        stage.run()
        if stage.placed("big"):
            break
        running = stage.placed("a-") + stage.placed("b-")
        stage.remove(min(running, key=lambda name: int(name[2:])))
    assert stage.placed("big") == ["big0", "big1"]


def test_later_work_borrows_what_is_earmarked_but_reclaims_nothing(stage_of):
    stage = gpu_nodes(stage_of(), 3)
    write(stage, team("a", gpus=16), team("b", gpus=4))
    stage.pod("own", on="n0", **asks(1, "a"))
    stage.pod("theirs", on="n1", **asks(8, "b"))
    stage.pod("small", on="n2", **asks(4, "b"))
    stage.pod("rest", on="n0", **asks(7, "b"))
    stage.pods("big", 2, **asks(8, "a", in_gang("g", 2)))
    stage.run(900)
    stage.pod("later", **asks(8, "a"))
    # The hold lapses and is renewed twice.
    assert not of_type(stage.run(3000), "eviction.ordered")
    stage.remove("big0", "big1")
    stage.run()
    assert stage.victims() == ["small"]


@pytest.mark.parametrize(("run_time", "victims"), [("2h", 1), ("3h", 0), (None, 0)])
def test_far_shorter_work_reclaims_what_is_earmarked(stage_of, run_time, victims):
    stage = gpu_nodes(stage_of(), 3)
    write(stage, team("a", gpus=16), team("b", gpus=4))
    stage.pod("own", on="n0", fact={"started_ms": stage.now_ms}, **asks(8, "a", run_time="10h"))
    for node in ("n1", "n2"):
        stage.pods(f"theirs-{node}-", 2, on=node, **asks(4, "b"))
    stage.pods("big", 2, **asks(8, "a", in_gang("g", 2)))
    stage.run(900)
    stage.pod("later", **asks(4, "a", run_time=run_time))
    stage.run(60)
    assert len(stage.victims()) == victims


def test_a_hold_keeps_what_it_has_gathered_for_as_long_as_it_gains(stage_of):
    stage = gpu_nodes(stage_of(), 1)
    stage.pods("old", 4, on="n0", **asks(2))
    stage.pod("large", **asks(8))
    stage.run(11)
    stage.pod("small", **asks(1))
    for name, seconds in (("old0", 1000), ("old1", 1500)):
        stage.remove(name)
        assert not of_type(stage.run(seconds), "gang.stalled")
    assert not stage.placed("small")
    assert of_type(stage.run(2000), "gang.stalled")
    assert stage.placed("small")


def test_a_waiting_pod_is_told_when_another_holder_is_in_its_way(stage_of):
    stage = gpu_nodes(stage_of(), 1)
    stage.pod("running", on="n0", **asks(1))
    for name, gpus in (("first", 8), ("second", 8), ("small", 1)):
        stage.pod(name, **asks(gpus))
        stage.run(11)
    assert "kept for pod default/first" in stage.wait("small").message
    stage.remove("first")
    stage.run(11)
    assert "kept for pod default/second" in stage.wait("small").message


def test_cpu_that_is_held_for_a_guarantee_of_gpus_goes_to_a_guarantee_of_cpu(stage_of):
    stage = gpu_nodes(stage_of(), 1, cpu=8)
    write(stage, team("gpus", gpus=8), team("cpus", cpu=8))
    stage.pod("small", 1, on="n0", **asks(0, "cpus"))
    stage.pod("large", 8, **asks(8, "gpus"))
    assert of_type(stage.run(14), "gang.reserved")
    stage.pod("due", 1, **asks(0, "cpus"))
    stage.run()
    assert stage.placed() == ["due", "small"]


@pytest.mark.parametrize(("policy", "nodes"), [({}, 1), ({"type": "fair"}, 4)])
def test_accelerators_are_packed_unless_the_file_says_otherwise(stage_of, policy, nodes):
    stage = gpu_nodes(stage_of(), 4)
    write(stage, team("default"), nodesortpolicy=policy)
    stage.pods("notebook", 8, 4, **asks(1))
    stage.run()
    assert len(set(map(stage.node_of, stage.placed()))) == nodes


@pytest.mark.parametrize("waits_for_room", [False, True])
def test_no_borrower_starts_ahead_of_work_that_passes_an_earmark(stage_of, waits_for_room):
    stage = gpu_nodes(stage_of(), 4)
    write(stage, team("a", gpus=16), team("b", gpus=4), team("c", gpus=16))
    stage.pod("own", on="n0", fact={"started_ms": stage.now_ms}, **asks(8, "a", run_time="10h"))
    stage.pod("theirs", on="n1", **asks(4, "b"))
    stage.pod("leaves", on="n1", **asks(4, "c"))
    stage.pod("fixed", on="n2", **asks(8, "c"))
    stage.pod("fixed-too", on="n3", **asks(4, "c"))
    stage.pod("rest", on="n3", **asks(4, "a", run_time="10h"), fact={"started_ms": stage.now_ms})
    stage.pods("big", 2, **asks(8, "a", in_gang("g", 2)))
    stage.run(900)
    stage.pod("borrower", **asks(4, "b", run_time="10m"))
    stage.pod("short", **asks(4, "a", run_time="10m"))
    if waits_for_room:
        stage.run(5)
    stage.remove("leaves")
    stage.run(60)
    assert (stage.node_of("short"), stage.node_of("borrower"), stage.victims()) == ("n1", "", [])


def one_node_comes_free(stage, borrower, *, b_gpus=0, root=None):
    """Team `a` has half of its guarantee, and team `b` nothing. Both wait for a whole node."""
    gpu_nodes(stage, 2)
    write(stage, team("a", gpus=16), team("b", gpus=b_gpus), team("c", gpus=8), root=root)
    stage.pod("own", on="n0", **asks(8, "a"))
    stage.pod("leaves", on="n1", **asks(8, "c"))
    stage.pod("borrower", **borrower, **asks(8, "b"))
    stage.pod("covered", **asks(8, "a"))
    stage.run(60)
    stage.remove("leaves")
    events = stage.run(60)
    return [each.name for each in of_type(events, "pod.placed")], stage.victims()


def test_a_queue_that_is_next_does_not_borrow_what_a_guarantee_would_reclaim(stage_of):
    assert one_node_comes_free(stage_of(), {}, b_gpus=4) == (["covered"], [])


@pytest.mark.parametrize(
    ("priority", "properties", "first"),
    [
        (1000, {}, "covered"),
        (1000, {"preemption.priority": "respect"}, "borrower"),
        (1000, {"preemption.policy": "disabled"}, "borrower"),
        (2_000_000_000, {}, "borrower"),
    ],
)
def test_a_borrowers_priority_puts_it_first_only_if_it_could_stay(
    stage_of, priority, properties, first
):
    outcome = one_node_comes_free(
        stage_of(), {"priority": priority}, root={"properties": properties}
    )
    assert outcome == ([first], [])


def test_covered_work_does_not_pass_older_work_of_its_own_queue(stage_of):
    stage = gpu_nodes(stage_of(), 1)
    write(stage, team("a", gpus=4), team("c", gpus=8))
    stage.pod("leaves", on="n0", **asks(8, "c"))
    for name, gpus in (("older", 8), ("covered", 4)):
        stage.pod(name, **asks(gpus, "a"))
        stage.run(1)
    stage.remove("leaves")
    stage.run(60)
    assert stage.placed() == ["older"]


def test_no_borrower_is_backfilled_into_held_room_that_short_work_would_reclaim(stage_of):
    stage = gpu_nodes(stage_of(), 3)
    write(stage, team("a", gpus=16), team("b"), team("c", gpus=16))
    started = {"started_ms": stage.now_ms}
    stage.pod("own", on="n0", fact=started, **asks(8, "a", run_time="10h"))
    stage.pod("leaves", on="n1", fact=started, **asks(8, "c", run_time="30m"))
    stage.pod("stays", on="n2", fact=started, **asks(8, "c", run_time="30m"))
    stage.pods("big", 2, **asks(8, "a", in_gang("g", 2)))
    stage.run(900)
    stage.pod("borrower", **asks(8, "b", run_time="5m"))
    stage.pod("short", **asks(8, "a", run_time="30m"))
    stage.run(60)
    stage.remove("leaves")
    stage.run(60)
    assert (stage.node_of("short"), stage.node_of("borrower"), stage.victims()) == ("n1", "", [])


@pytest.mark.parametrize(("waited_s", "victims"), [(0, ["theirs"]), (900, [])])
def test_an_evicted_gang_that_had_waited_long_has_its_earmark_at_once(stage_of, waited_s, victims):
    stage = gpu_nodes(stage_of(), 3)
    write(stage, team("a", gpus=16), team("b", gpus=8))
    job = {"fact": {"application": "job"}, **asks(8, "a", in_gang("g", 2))}
    stage.pod("own", on="n0", priority=2_000_000_000, **asks(8, "a"))
    stage.pods("big", 2, **job)
    stage.now_ms += 1000 * waited_s
    stage.run()
    stage.pod("later", **asks(8, "a"))
    stage.pod("claimant", **asks(8, "b"))
    stage.run(30)
    assert stage.victims() == ["big0", "big1"]
    stage.remove("big0", "big1")
    stage.pod("theirs", on="n2", **asks(8, "b"))
    stage.pods("again", 2, **job)
    stage.run(5)
    assert (stage.node_of("claimant"), stage.victims()) == ("n1", victims)


def earmarked_for_ten_hours(stage, run_time="2h"):
    """Team `a` waits for all of its guarantee. Half of `n2` is free, and is not held."""
    gpu_nodes(stage, 3)
    write(stage, team("a", gpus=16), team("b", gpus=16))
    started = {"started_ms": stage.now_ms}
    stage.pod("own", on="n0", fact=started, **asks(8, "a", run_time="10h"))
    stage.pod("soon", on="n1", fact=started, **asks(8, "b", run_time="5h"))
    stage.pod("late", on="n2", fact=started, **asks(4, "b", run_time="90h"))
    stage.pods("big", 2, **asks(8, "a", in_gang("g", 2), run_time))
    stage.run(900)
    return stage


@pytest.mark.parametrize(
    ("fields", "starts"),
    [
        (asks(4, "a", run_time="9h"), True),
        (asks(4, "a", run_time="11h"), True),
        (asks(4, "a", run_time="13h"), False),
        (asks(0, "a", run_time="13h"), True),
        (asks(4, "b", run_time="13h"), True),
        (asks(4, "a", run_time="13h") | {"priority": 1}, True),
    ],
)
def test_later_work_does_not_put_off_an_earmark(stage_of, fields, starts):
    stage = earmarked_for_ten_hours(stage_of())
    stage.pod("later", **fields)
    stage.run(60)
    assert bool(stage.node_of("later")) == starts


@pytest.mark.parametrize("gone", [("big0", "big1"), ("own",)])
def test_work_behind_an_earmark_starts_once_that_has_gone_or_is_due(stage_of, gone):
    stage = earmarked_for_ten_hours(stage_of())
    stage.pod("later", **asks(4, "a", run_time="13h"))
    stage.run(60)
    assert "is due to gang default/g" in stage.wait("later").message
    stage.remove(*gone)
    stage.run()
    assert stage.node_of("later") == "n2"


def test_an_earmark_does_not_keep_work_off_nodes_of_another_kind(stage_of):
    stage = earmarked_for_ten_hours(stage_of())
    stage.node("other", 96, resources={GPU: 4}, labels={"pool": "small"})
    stage.pod("later", nodeSelector={"pool": "small"}, **asks(4, "a", run_time="13h"))
    stage.run()
    assert stage.node_of("later") == "other"


@pytest.mark.parametrize(("waited_h", "starts"), [(2, True), (4, False)])
def test_an_earmark_is_put_off_less_the_longer_it_has_waited(stage_of, waited_h, starts):
    stage = earmarked_for_ten_hours(stage_of(), "30m")
    stage.run(3600 * waited_h - 900)
    stage.pod("later", **asks(4, "a", run_time=f"{10 - waited_h}h10m"))
    stage.run()
    assert bool(stage.node_of("later")) == starts


def test_work_no_longer_than_an_earmarks_own_may_outlast_it(stage_of):
    stage = earmarked_for_ten_hours(stage_of(), "11h")
    stage.pod("later", **asks(4, "a", run_time="11h"))
    stage.run()
    assert stage.node_of("later") == "n2"


def test_work_that_a_parents_guarantee_covers_gives_way_to_its_sibling(stage_of):
    stage = gpu_nodes(stage_of(), 1)
    write(stage, team("a", team("prod", gpus=8), team("dev"), gpus=8), team("b"), team("c", gpus=8))
    stage.pod("leaves", on="n0", **asks(8, "c"))
    stage.pod("outsider", priority=1000, **asks(8, "b"))
    stage.pod("sibling", priority=100, **asks(8, "a.dev"))
    stage.pod("covered", **asks(8, "a.prod"))
    stage.run(60)
    stage.remove("leaves")
    stage.run(60)
    assert (stage.placed(), stage.victims()) == (["covered"], [])


def test_backfilled_borrowers_do_not_open_a_hold_to_its_own_queue(stage_of):
    stage = gpu_nodes(stage_of(), 4)
    write(stage, team("a", gpus=24), team("b", gpus=16))
    started = {"started_ms": stage.now_ms}
    stage.pod("own", on="n0", fact=started, priority=1, **asks(4, "a", run_time="10h"))
    for node in ("n2", "n3"):
        stage.pod(f"fixed-{node}", on=node, priority=2_000_000_000, **asks(8, "b"))
    stage.pods("big", 2, **asks(8, "a", in_gang("g", 2), "1h"))
    stage.run(900)
    stage.pod("lent", priority=-1, **asks(8, "b", run_time="5h"))
    stage.run(1)
    assert stage.node_of("lent") == "n1"
    stage.pod("later", **asks(4, "a", run_time="300h"))
    stage.run(60)
    assert (stage.node_of("later"), stage.victims()) == ("", [])


@pytest.mark.parametrize("sizes", [{"x": 2, "y": 2}, {"x": 5}], ids=["two-holders", "most-nodes"])
def test_holders_beyond_their_guarantee_keep_no_other_work_from_its_earmark(stage_of, sizes):
    stage = gpu_nodes(stage_of(), 6)
    write(stage, team("a", gpus=16), team("b", gpus=8), team("c", gpus=24))
    started = {"started_ms": stage.now_ms}
    for node, queue in enumerate("abccca"):
        stage.pod(f"runs{node}", on=f"n{node}", fact=started, **asks(8, queue, run_time="10h"))
    for name, size in sizes.items():
        stage.pods(name, size, **asks(8, "b", in_gang(name, size)))
    stage.run(60)
    stage.pods("big", 2, **asks(8, "a", in_gang("g", 2)))
    stage.run(900)
    stage.pod("later", **asks(8, "a"))
    for name in ("runs0", "runs5"):
        stage.remove(name)
        stage.run(60)
    assert (stage.placed("big"), stage.node_of("later")) == (["big0", "big1"], "")


def test_work_that_passes_an_earmark_does_not_all_hold_the_same_room(stage_of):
    stage = gpu_nodes(stage_of(), 2)
    write(stage, team("a", gpus=16), team("b", gpus=8))
    started = {"started_ms": stage.now_ms}
    for node in ("n0", "n1"):
        stage.pod(f"own-{node}", on=node, fact=started, **asks(1, "a", run_time="100h"))
        stage.pod(f"theirs-{node}", on=node, fact=started, **asks(4, "b", run_time="100h"))
    stage.pods("big", 2, **asks(8, "a", in_gang("g", 2)))
    stage.run(900)
    stage.pods("short", 6, **asks(7, "a", run_time="1h"))
    stage.run(60)
    assert len(stage.state.gangs.by_id) == 2


def test_room_kept_for_a_preemptor_lets_no_longer_work_pass_an_earmark(stage_of):
    """The guarantee is due in 10 h, whether or not `short` has started."""
    stage = gpu_nodes(stage_of(), 4)
    write(stage, team("a", gpus=24), team("b"))
    started = {"started_ms": stage.now_ms}
    stage.pod("own", on="n0", fact=started, **asks(8, "a", run_time="10h"))
    stage.pod("lasting", on="n1", fact=started, **asks(8, "a", run_time="100h"))
    for node in ("n2", "n3"):
        stage.pods(f"theirs-{node}-", 2, on=node, **asks(4, "b"))
    stage.pods("big", 2, **asks(8, "a", in_gang("g", 2)))
    stage.run(900)
    stage.pod("short", **asks(4, "a", run_time="1h"))
    stage.pod("long", **asks(4, "a", run_time="9h"))
    orders = of_type(stage.run(40), "eviction.ordered")
    assert [order.on_behalf_of.name for order in orders] == ["short"]
