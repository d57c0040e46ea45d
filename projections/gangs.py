"""Gangs, and the room that is reserved for them."""

from wakeline.projections.base import Projection
from wakeline.projections.cluster import Cluster
from wakeline.projections.workers import Workers


class Gangs(Projection):
    def __init__(self, cluster: Cluster, workers: Workers) -> None:
        pass
