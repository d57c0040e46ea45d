"""The queue file, as a kind that the controller syncs."""

from typing import Any

from wakeline.projections.state import State
from wakeline.services.kube.interface import Kube
from wakeline.services.runtime.sync import Kind


def queue_kinds(kube: Kube, state: State) -> list[Kind[Any]]:
    return []
