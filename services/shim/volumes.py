"""The shim's share of volumes: the syncs that placement needs, and claims before a bind."""

from typing import Any

from wakeline.projections.pods import PodState
from wakeline.projections.state import State
from wakeline.services.kube.interface import Kube
from wakeline.services.runtime.sync import Kind
from wakeline.services.runtime.writer import Writer


def placement_kinds(kube: Kube, state: State) -> list[Kind[Any]]:
    return []


async def prepare_volumes(kube: Kube, writer: Writer, pod: PodState) -> str:
    return ""
