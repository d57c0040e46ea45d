"""A placer that has lived through any history answers as a new one does, and misses no chance."""

import msgspec
import pytest

from support.objects import namespace, node, pod
from support.placing import Placing
from support.random_cluster import NAMESPACES, RandomCluster
from support.scene import Scene, fact_of
from wakeline.events.facts.waits import Wait
from wakeline.events.types.cluster import PodObserved
from wakeline.projections.state import State
from wakeline.services.common.scheduling.nodes import capacity, pod_index, tally
from wakeline.services.common.scheduling.nodes.placer import Choice
from wakeline.services.common.scheduling.nodes.ranking import PACK, SPREAD


class Story:
    def __init__(self, seed):
        random = self.random = RandomCluster(seed, nodes=8)
        self.scene = Scene(*random.namespaces(), *map(random.node, random.node_names))
        self.things = [self.scene.add(each) for each in random.storage()]
        self.cluster = self.scene.state.cluster
        for number in range(12):
            self.scene.add(random.resident(f"resident{number}"))
        self.probes = [fact_of(random.pod(f"probe{number}", often=0.3)) for number in range(14)]
        self.placer = Placing(self.scene.state)

    def residents(self):
        return [each for each in self.cluster.pods.values() if each.takes_room]

    def change(self, step):
        random, scene = self.random, self.scene
        kind = random.one(*["come", "place", "go", "relabel", "end"] * 3, "node", "other", "other")
        resident = random.one(*self.residents(), None)
        if kind == "come" or not resident:
            scene.add(random.resident(f"new{step}"))
        elif kind == "place":
            fact = scene.add(random.pod(f"new{step}"))
            if isinstance(choice := self.placer.select_node(fact), Choice):
                self.placer.place(fact, choice.node)
                scene.place(fact, choice.node)
        elif kind == "go":
            scene.remove(resident.fact)
        elif kind in ("relabel", "end"):
            ending = random.one({"terminating": True}, {"phase": "Failed"})
            change = (
                ending
                if kind == "end"
                else {"labels": random.pod("x")["metadata"].get("labels", {})}
            )
            scene.fold(PodObserved(msgspec.structs.replace(resident.fact, **change)))
        elif kind == "node":
            fact = scene.add(random.node(random.one(*random.node_names, "gone")))
            if random.maybe(0.3):
                scene.remove(fact)
        elif random.maybe(0.3):
            scene.add(namespace(random.one(*NAMESPACES), {"team": random.one("a", "b")}))
        elif random.maybe(0.3):
            scene.remove(random.one(*self.things))
        else:
            for each in random.some(random.storage(), 12):
                scene.add(each)

    def answers(self, placer):
        names = self.random.node_names
        return [
            (
                [placer.select_node(each, policy) for policy in (SPREAD, PACK)],
                [placer.filter_node(each, name) for name in names[::3]],
                placer.usable_nodes(each),
            )
            for each in self.probes
        ]

    def fresh_answers(self):
        """From a snapshot, so that not even the order of a dictionary is shared."""
        return self.answers(Placing(State.restore(self.scene.state.save())))


@pytest.fixture(autouse=True)
def small_caches(monkeypatch):
    monkeypatch.setattr(capacity, "_LONGEST_JOURNAL", 5)
    monkeypatch.setattr(tally, "_MOST_SUMS", 16)
    monkeypatch.setattr(pod_index, "_FEW_RESIDENTS", 0)
    monkeypatch.setattr(pod_index, "_SPARE_ENTRIES", 0)


@pytest.mark.parametrize("seed", range(8))
def test_an_old_placer_answers_as_a_new_one(seed):
    story = Story(seed)
    for step in range(15):
        for part in range(3):
            story.change(f"{step}-{part}")
            story.placer.refresh()
        assert story.answers(story.placer) == story.fresh_answers(), step


@pytest.mark.parametrize("seed", range(4))
def test_indexes_and_their_eviction_change_no_answer(seed, monkeypatch):
    story = Story(seed)
    indexed = story.answers(story.placer)
    monkeypatch.setattr(pod_index, "_FEW_RESIDENTS", 10**9)
    monkeypatch.setattr(pod_index, "_SPARE_TALLIES", 0)
    story.placer.refresh()
    assert story.answers(story.placer) == indexed


def avoiding(app):
    term = {"labelSelector": {"matchLabels": {"app": app}}, "topologyKey": "kubernetes.io/hostname"}
    rule = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
    return fact_of(pod("probe", affinity=rule))


def test_a_supposed_pod_repels_one_that_no_rule_applied_to_before():
    placer, plain = Placing(Scene(node("n")).state), fact_of(pod("plain", labels={"app": "x"}))
    assert placer.select_node(plain).node == "n"
    with placer.transaction.trial():
        placer.assume(avoiding("x"), "n")
        assert placer.select_node(plain).nodes == {"ResidentAntiAffinity": 1}
    assert placer.placer.applying_to(plain) == []


def test_an_index_by_label_does_not_grow_with_the_pods_that_have_gone():
    scene = Scene(node("n"))
    placer, sizes = Placing(scene.state), []
    for number in range(100):
        fact = scene.add(pod(f"p{number}", labels={"app": f"a{number}"}, nodeName="n"))
        placer.refresh()
        assert placer.filter_node(avoiding(f"a{number}"), "n") == "PodAntiAffinity"
        sizes.append(len(placer.placer.snapshot.pods._by_label["app"]))
        scene.remove(fact)
    assert max(sizes) < 5


@pytest.mark.parametrize(
    ("cpus", "best"), [((8, 4, 8, 8), "n2"), ((8, 2, 4, 4), "n2"), ((8, 2, 3, 4), "n3")]
)
def test_when_the_roomiest_node_is_refused_the_first_of_the_next_best_is_chosen(cpus, best):
    scene = Scene(*(node(f"n{number}", each) for number, each in enumerate(cpus)))
    for number in range(4):
        labels = {"app": "other" if number else "rival"}
        scene.add(pod(f"r{number}", "1", labels=labels, nodeName=f"n{number}"))
    assert Placing(scene.state).select_node(avoiding("rival")).node == best


@pytest.mark.parametrize("seed", range(8))
def test_supposing_a_change_equals_making_it(seed):
    story = Story(seed)
    placer, random = story.placer, story.random
    # Half of the runs suppose before any cache is filled.
    before = story.answers(placer) if seed % 2 else story.fresh_answers()
    hidden, placed = random.some(story.residents(), 5), []
    checkpoint = placer.transaction.checkpoint()
    placer.transaction.remove([each.fact.uid for each in hidden])
    for number in range(10):
        manifest = random.pod(f"new{number}")
        if isinstance(choice := placer.select_node(fact_of(manifest)), Choice):
            placer.assume(fact_of(manifest), choice.node)
            placed.append((manifest, choice.node))
    supposed = story.answers(placer)
    assert supposed != before

    placer.transaction.rollback(checkpoint)
    assert story.answers(placer) == before

    for each in hidden:
        story.scene.remove(each.fact)
    for manifest, name in placed:
        story.scene.place(story.scene.add(manifest), name)
    assert story.fresh_answers() == supposed


def test_a_wait_never_ends_unless_the_pod_is_woken():
    ended = 0
    for seed in range(30):
        story = Story(seed)
        placer = story.placer
        waiting = {each.uid for each in story.probes if placer.try_pod(each)}
        for step in range(40):
            story.change(step)
            placer.refresh()
            for each in story.probes:
                waited = each.uid in waiting
                if waited and not placer.is_woken(each):
                    assert isinstance(placer.select_node(each), Wait), (seed, step, each)
                elif placer.try_pod(each):
                    waiting.add(each.uid)
                else:
                    ended += waited
                    waiting.discard(each.uid)
    assert ended > 30


@pytest.mark.parametrize("seed", range(4))
def test_pods_of_one_shape_get_one_answer(seed):
    story = Story(seed)
    answers, random = {}, story.random
    for probe in story.probes:
        for number in range(20):
            labels = random.pod("x")["metadata"].get("labels", {}) | {"index": str(number)}
            twin = msgspec.structs.replace(probe, uid=f"twin{number}", labels=labels)
            answer = story.placer.select_node(twin)
            assert answers.setdefault(story.placer.shape_of(twin), answer) == answer
    assert len(answers) < len(story.probes) * 20


def test_scores_kept_row_by_row_equal_scores_made_afresh():
    random = RandomCluster(0, nodes=200)
    gpus = ({"nvidia.com/gpu": random.one(0, 2, 8)} for _ in random.node_names)
    scene = Scene(*(node(n, random.one(7, 13), resources=next(gpus)) for n in random.node_names))
    placer = Placing(scene.state)
    for number in range(300):
        gpu = {"nvidia.com/gpu": random.one(0, 0, 1)}
        fact = scene.add(pod(f"p{number}", random.one("300m", "1", "1700m", "3"), resources=gpu))
        placer.refresh()
        fresh = Placing(scene.state)
        choice = placer.select_node(fact)
        assert choice == fresh.select_node(fact)
        fresh.close()
        scene.place(fact, choice.node)
