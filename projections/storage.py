"""Claims, volumes, storage classes and attach limits."""

from wakeline.projections.base import Projection
from wakeline.projections.cluster import Cluster


class Storage(Projection):
    def __init__(self, cluster: Cluster) -> None:
        self.revision = 0
