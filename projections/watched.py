"""What a recorder saw besides nodes and pods."""

from wakeline.projections.base import Projection
from wakeline.projections.cluster import Cluster


class Watched(Projection):
    def __init__(self, cluster: Cluster) -> None:
        pass
