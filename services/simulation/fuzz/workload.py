"""What users do to a cluster during a seeded run."""

import random
from typing import ClassVar

from wakeline.services.common.kube.interface import Json, Resource, Scope
from wakeline.services.simulation.world import World

# A fault may delete a pod with this label and make it again under the same name.
CHURN = "churn"


class Workload:
    """Subclass it in a module of `workloads/`. Draw only from `self.chance`, and stay small.

    The cluster has the nodes `n0` to `n2` or more, each with 2 to 4 cores and 8Gi, in the zones
    `a` and `b`. `n0` has 4 GPUs. Faults may change, remove and remake them.
    """

    # Set it if no other workload may share a run with this one.
    alone: ClassVar[bool] = False

    def __init__(self, world: World, chance: random.Random) -> None:
        self.world = world
        self.api = world.api
        self.chance = chance

    def prepare(self) -> None:
        """Before the services start. It may add to `world.roles`."""

    def step(self) -> None:
        """Make one change. It is called some ten times, between faults."""
        raise NotImplementedError

    def finish(self) -> None:
        """When faults stop. Undo whatever would keep the world from coming to rest."""

    def pick(self, resource: Resource, labels: str = "") -> Json | None:
        """One of the objects that match a label selector, if there is any."""
        found = self.api.items(resource, Scope(labels=labels))
        return self.chance.choice(found) if found else None
