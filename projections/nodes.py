"""A node as the fold holds it, and the room that pods take on it."""

from msgspec import Struct

from wakeline.events.facts.nodes import Amounts, Node
from wakeline.events.position import Position
from wakeline.projections.pods import PodState


class NodeState(Struct, gc=False):
    """`changed_at` is when it last changed in a way that could make a placement wrong."""

    fact: Node
    observed_at: Position
    changed_at: Position


class Usage(Struct, gc=False):
    """Kept by node name, so that it outlives the node and can come before it."""

    pods: dict[str, PodState] = {}
    used: Amounts = {}

    def take(self, requests: Amounts, allocatable: Amounts) -> bool:
        """Add the requests, if they fit. False may also mean that a resource is not in use yet."""
        used = self.used
        try:
            for resource, amount in requests.items():
                if used[resource] + amount > allocatable[resource]:
                    return False
        except KeyError:
            return False
        for resource, amount in requests.items():
            used[resource] += amount
        return True


def add_amounts(total: Amounts, amounts: Amounts) -> None:
    for resource, amount in amounts.items():
        total[resource] = total.get(resource, 0) + amount


def subtract_amounts(total: Amounts, amounts: Amounts) -> None:
    """A resource that comes to zero is left out, so that equal usage has one form."""
    for resource, amount in amounts.items():
        if left := total.get(resource, 0) - amount:
            total[resource] = left
        else:
            total.pop(resource, None)


def lacking(allocatable: Amounts, used: Amounts, requests: Amounts) -> str:
    """The first requested resource that does not fit on top of `used`, or the empty string."""
    for resource, amount in requests.items():
        if amount and used.get(resource, 0) + amount > allocatable.get(resource, 0):
            return resource
    return ""
