"""`why` on logs that the real services wrote. Advice is put to the test by following it."""

import asyncio

import pytest

from support.asking import explained, indexed, moment, played, texts
from support.queues import queue, queue_file
from support.transcript import Transcript, application_declared, names, node_seen, pod_seen
from wakeline.events.base import Thing
from wakeline.events.errors import InputError
from wakeline.events.types.cluster import ApplicationRemoved, PodRemoved
from wakeline.events.types.lifecycle import EraStarted
from wakeline.events.types.workers import DeleteExpected
from wakeline.services.common.kube.interface import CONFIG_MAPS, NODES, PODS, WORKER_SETS
from wakeline.services.common.kube.reading.batch import POD_GROUPS
from wakeline.services.common.kube.serving_kinds import MODELS
from wakeline.services.common.query.why.explain import why
from wakeline.services.controller.queues import queue_config_map
from wakeline.services.simulation import serving
from wakeline.services.simulation.fuzz.seeds import run_seed
from wakeline.services.simulation.objects import (
    ZONE,
    apart_from,
    group,
    node,
    pod,
    pod_spec,
    worker_set,
)

GPU_TAINT = {"key": "gpu", "value": "only", "effect": "NoSchedule"}


def staged(nodes, *waves, then=None, queues=None):
    """Each wave of pods comes after the one before has settled."""

    async def story(world):
        for each in nodes:
            world.api.add(NODES, each)
        if queues:
            world.api.add(CONFIG_MAPS, queue_config_map(queues))
        world.start_all()
        for wave in waves:
            for each in wave:
                world.api.add(WORKER_SETS if "groups" in each["spec"] else PODS, each)
            await world.settle()
        if then:
            await then(world)

    return played(story)


def following(remedy):
    async def remove(world):
        for thing in remedy.things:
            if thing.kind == "pod":
                world.api.delete(PODS, thing.namespace, thing.name, grace_s=0)

    return remove


def removal_in(answer):
    return next(each for each in answer.remedies if each.text.startswith("Remove the pod"))


def in_gang(name, cpu, size):
    marks = {"wakeline.dev/gang-size": str(size)}
    return pod(name, cpu, labels={"wakeline.dev/gang": "g"}, annotations=marks)


def test_a_waiting_pod_is_told_who_holds_the_room_and_the_fewest_that_must_go():
    nodes = [node("crumbs"), node("lumps")]
    residents = [pod(f"crumb-{n}", "500m", nodeName="crumbs") for n in range(7)]
    residents += [pod("big", "3", nodeName="lumps"), pod("small", "1", nodeName="lumps")]
    waves = (residents, [pod("web", "3")])
    answer = explained(staged(nodes, *waves), "po/web")
    assert (answer.verdict, answer.summary_source) == ("waiting", "logged")
    assert "2 Insufficient cpu" in answer.summary
    held = "Its room is held by default/big (3 cpu) and default/small (1 cpu)."
    assert f"Node lumps has 0 cpu free of 4. {held}" in texts(answer.findings)
    assert answer.remedies[0].text == "Remove the pod default/big. It then fits on lumps."
    assert {each.source for each in answer.chain} == {"logged"}
    assert {each.source for each in answer.findings + answer.remedies} == {"derived"}

    after = explained(staged(nodes, *waves, then=following(answer.remedies[0])), "pod/web")
    assert after.summary.startswith("Pod default/web runs on lumps, where the scheduler put it")
    assert "Pod default/big has gone." in texts(after.chain)
    assert after.findings[0].text.startswith("Room came free for it when pod default/big ended")


@pytest.mark.parametrize(
    ("only_node", "waiting", "remedy"),
    [
        (node("n", unschedulable=True), pod("p"), "Uncordon node n."),
        (node("n", taints=[GPU_TAINT]), pod("p"), "Tolerate the taint gpu=only:NoSchedule."),
        (
            node("n"),
            pod("p", nodeSelector={"disk": "ssd"}),
            "Drop disk=ssd from its node selector.",
        ),
        (node("n"), pod("p", "4500m"), "Lower its request to 4 cpu."),
        (
            node("n"),
            pod("p", gpus=2),
            "Add a node with room for 100m cpu, 64Mi memory and 2 nvidia",
        ),
        (
            node("n"),
            pod("p", schedulingGates=[{"name": "a/b"}]),
            "Remove its scheduling gates, a/b.",
        ),
        (
            node("n", unschedulable=True, taints=[GPU_TAINT]),
            pod("p"),
            "Uncordon node n, and tolerate the taint gpu=only:NoSchedule.",
        ),
    ],
)
def test_the_first_remedy_mends_what_is_in_the_way(only_node, waiting, remedy):
    assert explained(staged([only_node], [waiting]), "pod/p").remedies[0].text.startswith(remedy)


def test_a_pod_that_repels_it_is_found_on_another_node_of_the_zone():
    nodes = [node(name, labels={ZONE: "a"}) for name in ("a1", "a2")]
    first = [pod("twin", labels={"app": "db"}, nodeName="a2"), pod("bystander", nodeName="a1")]
    waves = (first, [pod("p", affinity=apart_from({"app": "db"}, ZONE))])
    remedy = removal_in(explained(staged(nodes, *waves), "pod/p"))
    assert [thing.name for thing in remedy.things if thing.kind == "pod"] == ["twin"]
    assert explained(staged(nodes, *waves, then=following(remedy)), "pod/p").verdict == "bound"


def test_a_gang_is_advised_as_a_whole():
    nodes = [node("n1"), node("n2")]
    first = [pod(f"old-{n}", "2", nodeName=f"n{n % 2 + 1}") for n in range(3)]
    waves = (first, [in_gang(f"g-{n}", "2", 3) for n in range(3)])
    answer = explained(staged(nodes, *waves), "pod/g-0")
    assert answer.findings[0].text.startswith("Of the 3 pods that must start together, 1 fit")
    assert "Add a node like n1." in texts(answer.remedies)
    remedy = removal_in(answer)
    assert len(remedy.things) == 2
    after = explained(staged(nodes, *waves, then=following(remedy)), "pod/g-0")
    assert "with its gang g" in after.summary


def test_a_gang_that_lacks_members_says_how_many():
    answer = explained(staged([node("n")], [in_gang("g-0", "1", 3)]), "pod/g-0")
    assert texts(answer.remedies) == ["Create 2 more pods of the gang, or lower its size."]


def test_a_gang_whose_other_pods_went_to_the_default_scheduler_is_told_both_ways_out():
    stray = in_gang("g-1", "1", 2)
    stray["spec"]["schedulerName"] = "default-scheduler"
    answer = explained(staged([node("n")], [in_gang("g-0", "1", 2), stray]), "pod/g-0")
    split = "Its gang is split between schedulers: g-1 went to default-scheduler."
    assert split in texts(answer.findings)
    keep, leave = texts(answer.remedies)
    assert "wakeline.dev/schedule=true" in keep and "g-1 deleted" in keep
    assert "g-0 deleted" in leave


def test_a_gang_larger_than_the_cluster_is_told_that_it_can_never_fit():
    entries = staged([node("n")], [in_gang(f"g-{n}", "3", 2) for n in range(2)])
    answer = explained(entries, "gang/g")
    never = "can never fit as the nodes are now: it is larger than all the nodes that it may use."
    assert answer.summary.endswith(never)
    assert f"It {never}" in texts(answer.findings)
    assert "Add a node like n." in texts(answer.remedies)


def test_a_gang_is_known_while_it_assembles():
    answer = explained(staged([node("n")], [in_gang("g-0", "1", 3)]), "gang/g")
    assert answer.verdict == "waiting"
    assert "Gang default/g has 1 of the 3 pods it needs." in texts(answer.findings)


def test_a_gang_is_known_by_its_pod_group_alone():
    async def story(world):
        world.api.add(POD_GROUPS["volcano"], {"metadata": {"name": "g"}, "spec": {"minMember": 4}})
        world.start_all()

    entries = played(story)
    summary = "Gang default/g has no pods, and its volcano PodGroup asks for 4."
    assert explained(entries, "gang/g").summary == summary
    assert explained(entries, "g").thing.kind == "podgroup"


def test_a_full_queue_names_its_users_and_the_limit_that_would_do():
    queues = queue_file(queue("team", max={"vcore": "3"}), queue("default"))
    team = {"wakeline.dev/queue": "root.team"}
    waves = (
        [pod("a", "2", labels=team), pod("b", "500m", labels=team), pod("elsewhere", "3")],
        [pod("p", "2", labels=team), pod("lost", labels={"wakeline.dev/queue": "root.teem"})],
    )
    entries = staged([node("n", "16")], *waves, queues=queues)
    answer = explained(entries, "pod/p")
    assert texts(answer.remedies) == [
        "Remove the pod default/a. Its queue then admits it.",
        "Raise the limit of queue root.team to 4500m cpu. Its queue then admits it.",
    ]
    assert "root.team" in explained(entries, "pod/lost").remedies[0].text
    about_queue = explained(entries, "queue/root.team")
    assert about_queue.summary == "Queue root.team has 2 pods running and 1 waiting."
    assert about_queue.findings[0].text.startswith(
        "It uses 2500m of 3 cpu. That is held by default/a"
    )
    after = staged([node("n", "16")], *waves, queues=queues, then=following(answer.remedies[0]))
    assert explained(after, "pod/p").verdict == "bound"


def test_a_victim_is_told_for_whom_it_went():
    entries = staged([node("n")], [pod("low", "3")], [pod("high", "3", priority=10)])
    answer = explained(entries, "pod/low")
    assert (answer.verdict, answer.summary_source) == ("gone", "logged")
    assert "scheduler evicted it, because pod default/high needs the room" in answer.summary
    ordered = next(each for each in answer.chain if "must go" in each.text)
    assert texts(explained(entries, "pod/high", ordered.position).remedies) == [
        "Wait for default/low to go."
    ]


def test_a_pod_deleted_while_the_shim_was_down_and_made_again():
    async def then(world):
        world.crash("shim")
        world.api.delete(PODS, "default", "web", grace_s=0)
        world.start("shim")
        await world.settle()
        world.api.add(PODS, pod("web"))

    entries = staged([node("n")], [pod("web")], then=then)
    new = explained(entries, "pod/web")
    assert new.verdict == "bound"
    old = explained(entries, f"pod/{new.findings[-1].things[0].uid}")
    assert (old.verdict, old.summary_source) == ("gone", "derived")
    assert "something other than Wakeline deleted it" in old.summary
    assert "The shim noticed this only in a sync" in old.findings[-1].text
    assert any("a restart" in text for text in texts(old.chain))


def test_a_suspended_group_and_its_pods():
    groups = [group("cpu", 1, pod_spec()), group("gpu", 1, pod_spec())]
    seen = []

    async def then(world):
        seen.extend(each["metadata"]["name"] for each in world.api.items(PODS))
        spec = {"groups": [groups[0], groups[1] | {"suspend": True}]}
        world.api.patch(WORKER_SETS, "default", "train", {"spec": spec})
        await world.settle()
        seen.append(len(world.log.entries))
        world.api.delete(WORKER_SETS, "default", "train")

    entries = staged([node("n")], [worker_set("train", *groups)], then=then)
    *pods, suspended = seen
    cpu, gpu = sorted(pods)
    assert explained(entries, "train", suspended).summary == (
        "In workerset default/train, group cpu has 1 of 1 pod ready; "
        "group gpu is suspended, as its suspend field asked."
    )
    assert explained(entries, "group/train/gpu", suspended).verdict == "suspended"
    assert "the controller deleted it from group gpu" in explained(entries, f"pod/{gpu}").summary
    assert (
        "most likely because workerset default/train was deleted"
        in explained(entries, f"pod/{cpu}").summary
    )
    assert explained(entries, "ws/train").verdict == "gone"


def test_a_node_says_what_changed():
    async def then(world):
        world.api.patch(NODES, "", "n", {"spec": {"unschedulable": True}})

    answer = explained(staged([node("n")], [pod("p", "1")], then=then), "nodes/n")
    assert answer.verdict == "cordoned"
    assert "it was cordoned" in answer.findings[0].text
    assert answer.findings[1].text == "It uses 1 of 4 cpu. That is held by default/p (1 cpu)."


def test_a_model_says_what_each_server_lacks():
    async def story(world):
        serving.add_server(world, "s0", ("sklearn",))
        world.start_all()
        world.api.add(MODELS, serving.model("iris", requirements=["sklearn"]))
        world.api.add(MODELS, serving.model("trees", requirements=["xgboost"]))
        await world.run_for(20)

    entries = played(story)
    assert explained(entries, "model/iris").verdict == "ready"
    assert texts(explained(entries, "models/trees").findings) == ["Server s0 lacks xgboost."]
    assert "1 model loaded: default/iris" in explained(entries, "server/s0").findings[0].text


def test_a_held_allocation_waits_and_then_is_an_orphan():
    log = Transcript()
    log.say("shim", node_seen("n"), pod_seen("p", node="n"))
    log.say("controller", application_declared())
    log.say("controller", ApplicationRemoved("app", "default", "app"))
    log.sync("controller")
    early = explained(log.entries, "pod/p", 2)
    assert (early.verdict, texts(early.remedies)) == ("held", ["Start the controller."])
    assert "The gate admitted pod default/p" in explained(log.entries, "pod/p", 4).chain[-1].text
    late = explained(log.entries, "pod/p")
    assert "so this is an orphan" in late.findings[0].text
    assert late.chain[-1].text.startswith("Application default/app has gone. The gate holds")
    with pytest.raises(InputError, match=r"first appears at 2\.1"):
        explained(log.entries, "pod/p", "2.0")


def test_a_pod_that_went_as_an_era_began_is_not_said_never_to_have_been_seen():
    log = Transcript()
    log.say("shim", application_declared(), pod_seen("p"))
    log.record("era", "second", 0, EraStarted("a reset"))
    named = {"set_uid": "app", "namespace": "default", "set_name": "app", "group": "g"}
    order = DeleteExpected(**named, pod_name="p", pod_uid="uid-p", reason="R", detail="too many")
    log.say("controller", order)
    answer = explained(log.entries, "pod/p")
    assert "has not been seen since the era began" in answer.summary
    assert answer.findings[-1].text == "The controller was about to delete it: too many."


def test_an_event_that_fencing_ignored_explains_nothing():
    log = Transcript()
    log.say("shim", application_declared(), node_seen("n"), pod_seen("p", node="n"))
    log.record("shim", "an old term", 1, PodRemoved(*names("p")))
    assert explained(log.entries, "pod/p").verdict == "bound"


def test_a_wait_with_no_controller_says_so():
    async def story(world):
        world.api.add(NODES, node("n"))
        world.api.add(PODS, pod("p"))
        world.start("shim")
        world.start("scheduler")

    answer = explained(played(story), "pod/p")
    assert answer.summary_source == "derived"
    assert "No controller has synced" in answer.findings[0].text


@pytest.mark.parametrize("seed", [3, 5, 9])
def test_everything_in_a_run_with_faults_is_explained_and_no_state_changes(seed):
    entries = run_seed(seed).entries

    async def ask_all():
        async with indexed(entries) as log:
            rows = await log.store.rows("SELECT DISTINCT kind, namespace, name FROM mentions")
            for at in (moment(entries[len(entries) // 2].sequence), None):
                state, until = await log.state_at(at), await log.position_of(at)
                before = state.save()
                for thing in (Thing(*row) for row in rows):
                    steps = await log.steps_at(await log.positions_of(thing, until=until))
                    if any(not step.ignored for step in steps):
                        answer = await why(log, thing, at)
                        assert answer.verdict and answer.summary
                        if answer.thing.uid in state.cluster.pending and thing.kind == "pod":
                            assert answer.verdict in ("waiting", "held")
                assert state.save() == before

    asyncio.run(ask_all())


def test_a_worker_sets_pod_is_told_to_change_the_sets_queue():
    train = worker_set("train", group("g", 1, pod_spec("1")), queue="root.teem")
    entries = staged([node("n")], [train], queues=queue_file(queue("team")))
    assert texts(explained(entries, "ws/train").remedies) == [
        "Set its WorkerSet's spec.queue to a queue that accepts it: root.team. "
        "Then suspend and resume the set, since only new pods get the change."
    ]
