"""Namespaces and their labels."""

from wakeline.projections.base import Projection


class Namespaces(Projection):
    def __init__(self) -> None:
        pass
