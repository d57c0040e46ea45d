"""How much of the log a process folds. Most of a state is pods, and few services use them all."""

from collections.abc import Iterable
from enum import StrEnum

from wakeline.events.base import AGENT, CONTROLLER, role_of


class Scope(StrEnum):
    WHOLE = "whole"
    # Also the queue file, WorkerSets, and the facts of their pods. It has no placements, since
    # whether one is void depends on every pod of its node.
    WORKERS = "workers"
    # Terms, syncs and model serving.
    MODELS = "models"


def scope_for(writers: Iterable[str]) -> Scope:
    """What a process with these writers needs. One with none may be any kind of reader."""
    roles = set(map(role_of, writers))
    if roles == {AGENT}:
        return Scope.MODELS
    return Scope.WORKERS if roles - {AGENT} == {CONTROLLER} else Scope.WHOLE
