"""Evictions under way, and the room that is kept for preemptors."""

from wakeline.projections.base import Projection
from wakeline.projections.cluster import Cluster


class Evictions(Projection):
    def __init__(self, cluster: Cluster) -> None:
        pass
