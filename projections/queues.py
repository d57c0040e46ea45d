"""The queue file in force, and what each queue uses."""

from wakeline.projections.applications import Applications
from wakeline.projections.base import Projection
from wakeline.projections.cluster import Cluster


class Queues(Projection):
    def __init__(self, cluster: Cluster, applications: Applications) -> None:
        pass
