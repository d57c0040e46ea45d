"""WorkerSets, their groups, and the calls that the controller expects to land."""

from wakeline.projections.base import Projection
from wakeline.projections.cluster import Cluster


class Workers(Projection):
    def __init__(self, cluster: Cluster) -> None:
        pass
