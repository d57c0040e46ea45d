"""Plays scenes by their seeds."""

from collections import Counter
from typing import NamedTuple

from oracle.rules import Violation
from oracle.scenes import Scene
from oracle.telling import tell


class Failure(NamedTuple):
    seed: int
    rule: str
    verdict: str
    story: str


def sweep(seeds):
    """Returns the failures, and how often each rule was put to the test in each way."""
    failures, trials = [], Counter()
    for seed in seeds:
        scene = Scene(seed, trials)
        try:
            scene.play()
        except Violation as violation:
            failures.append(Failure(seed, violation.rule, str(violation), tell(scene.world)))
        except Exception as error:
            error.add_note(f"In scene {seed}:\n{tell(scene.world)}")
            raise
    return failures, trials
