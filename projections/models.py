"""Models, pipelines, experiments, servers and replicas."""

from wakeline.events.gate import Gate
from wakeline.projections.base import Projection


class Models(Projection):
    def __init__(self, gate: Gate) -> None:
        pass
