"""The syncs that gangs and preemption need."""

from typing import Any

from wakeline.projections.state import State
from wakeline.services.kube.interface import Kube
from wakeline.services.runtime.sync import Kind


def batch_kinds(kube: Kube, state: State) -> list[Kind[Any]]:
    return []
