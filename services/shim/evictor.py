"""Carries out the evictions that the scheduler has logged."""

from wakeline.services.kube.interface import Kube
from wakeline.services.runtime.writer import Writer


async def carry_out_evictions(kube: Kube, writer: Writer) -> None:
    pass
