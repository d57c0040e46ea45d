"""Devices by class, to show beside the nodes' resources. Only a cluster with some pays for it."""

from collections.abc import Collection

from wakeline.events.facts.nodes import Amounts
from wakeline.projections.state import State


def devices_on(state: State, nodes: Collection[str]) -> tuple[Amounts, Amounts]:
    """What they can use, and what is taken of that."""
    if not state.devices.slices:
        return {}, {}
    from wakeline.services.common.scheduling.devices.census import Census

    return Census(state.devices).total(nodes)


def devices_by_node(state: State) -> dict[str, tuple[Amounts, Amounts]]:
    """For each node that has devices of its own: those, and what is taken of them."""
    if not state.devices.slices:
        return {}
    from wakeline.services.common.scheduling.devices.census import Census

    return Census(state.devices).by_node()
