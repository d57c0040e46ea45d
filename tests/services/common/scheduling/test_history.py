"""A fitter that has lived through any history answers as a new one does, and misses no chance."""

import msgspec
import pytest

from support.objects import namespace, node, pod
from support.random_cluster import NAMESPACES, RandomCluster
from support.scene import Scene, fact_of
from wakeline.events.facts.waits import Wait
from wakeline.events.types.cluster import PodObserved
from wakeline.projections.state import State
from wakeline.services.common.scheduling.fit import census, room
from wakeline.services.common.scheduling.fit.fitter import PACK, SPREAD, Choice, Fitter


class Story:
    def __init__(self, seed):
        random = self.random = RandomCluster(seed, nodes=8)
        self.scene = Scene(*random.namespaces(), *map(random.node, random.node_names))
        self.things = [self.scene.add(each) for each in random.storage()]
        self.cluster = self.scene.state.cluster
        for number in range(12):
            self.scene.add(random.resident(f"resident{number}"))
        self.probes = [fact_of(random.pod(f"probe{number}", often=0.3)) for number in range(14)]
        self.fitter = Fitter(self.scene.state)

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
            if isinstance(choice := self.fitter.choose(fact), Choice):
                self.fitter.assume(fact, choice.node)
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

    def answers(self, fitter):
        names = self.random.node_names
        return [
            (
                [fitter.choose(each, policy) for policy in (SPREAD, PACK)],
                [fitter.why_not(each, name) for name in names[::3]],
                fitter.usable_nodes(each),
            )
            for each in self.probes
        ]

    def fresh_answers(self):
        """From a snapshot, so that not even the order of a dictionary is shared."""
        return self.answers(Fitter(State.restore(self.scene.state.save())))


@pytest.fixture(autouse=True)
def small_caches(monkeypatch):
    monkeypatch.setattr(room, "_LONGEST_JOURNAL", 5)
    monkeypatch.setattr(census, "_MOST_SUMS", 16)
    monkeypatch.setattr(census, "_FEW_RESIDENTS", 0)


@pytest.mark.parametrize("seed", range(8))
def test_an_old_fitter_answers_as_a_new_one(seed):
    story = Story(seed)
    for step in range(15):
        for part in range(3):
            story.change(f"{step}-{part}")
            story.fitter.refresh()
        assert story.answers(story.fitter) == story.fresh_answers(), step


@pytest.mark.parametrize("seed", range(4))
def test_indexes_and_their_eviction_change_no_answer(seed, monkeypatch):
    story = Story(seed)
    indexed = story.answers(story.fitter)
    monkeypatch.setattr(census, "_FEW_RESIDENTS", 10**9)
    monkeypatch.setattr(census, "_SPARE_TALLIES", 0)
    relaxations = story.fitter.relaxations
    story.fitter.refresh()
    assert story.fitter.relaxations != relaxations
    assert story.answers(story.fitter) == indexed


@pytest.mark.parametrize("seed", range(8))
def test_supposing_a_change_equals_making_it(seed):
    story = Story(seed)
    fitter, random = story.fitter, story.random
    # Half of the runs suppose before any cache is filled.
    before = story.answers(fitter) if seed % 2 else story.fresh_answers()
    hidden, placed = random.some(story.residents(), 5), []
    for each in hidden:
        fitter.hide(each)
    for number in range(10):
        manifest = random.pod(f"new{number}")
        if isinstance(choice := fitter.choose(fact_of(manifest)), Choice):
            fitter.assume(fact_of(manifest), choice.node)
            placed.append((manifest, choice.node))
    supposed = story.answers(fitter)
    assert supposed != before

    for each in hidden:
        fitter.unhide(each)
    for manifest, _ in placed:
        fitter.unassume(fact_of(manifest))
    assert story.answers(fitter) == before

    for each in hidden:
        story.scene.remove(each.fact)
    for manifest, name in placed:
        story.scene.place(story.scene.add(manifest), name)
    assert story.fresh_answers() == supposed


def test_a_wait_never_ends_while_its_stamp_stands():
    ended = 0
    for seed in range(30):
        story, parked = Story(seed), {}
        fitter = story.fitter
        for step in range(40):
            relaxations = fitter.relaxations
            story.change(step)
            fitter.refresh()
            for each in story.probes:
                stamp = parked.pop(each.uid, None)
                moved = stamp is not None and fitter.stamp(each) != stamp
                assert not moved or fitter.relaxations != relaxations, (seed, step)
                if isinstance(fitter.choose(each), Wait):
                    parked[each.uid] = fitter.stamp(each)
                elif stamp is not None:
                    ended += 1
                    assert moved, (seed, step, each)
    assert ended > 30


@pytest.mark.parametrize("seed", range(4))
def test_pods_of_one_shape_get_one_answer(seed):
    story = Story(seed)
    answers, random = {}, story.random
    for probe in story.probes:
        for number in range(20):
            labels = random.pod("x")["metadata"].get("labels", {}) | {"index": str(number)}
            twin = msgspec.structs.replace(probe, uid=f"twin{number}", labels=labels)
            answer = story.fitter.choose(twin)
            assert answers.setdefault(story.fitter.shape_of(twin), answer) == answer
    assert len(answers) < len(story.probes) * 20


def test_scores_kept_row_by_row_equal_scores_made_afresh():
    random = RandomCluster(0, nodes=200)
    gpus = ({"nvidia.com/gpu": random.one(0, 2, 8)} for _ in random.node_names)
    scene = Scene(*(node(n, random.one(7, 13), resources=next(gpus)) for n in random.node_names))
    fitter = Fitter(scene.state)
    for number in range(300):
        gpu = {"nvidia.com/gpu": random.one(0, 0, 1)}
        fact = scene.add(pod(f"p{number}", random.one("300m", "1", "1700m", "3"), resources=gpu))
        fitter.refresh()
        fresh = Fitter(scene.state)
        choice = fitter.choose(fact)
        assert choice == fresh.choose(fact)
        fresh.close()
        scene.place(fact, choice.node)
