"""What the controller role runs for models, pipelines and experiments."""

from wakeline.projections.state import State
from wakeline.services.kube.interface import Kube
from wakeline.services.runtime.sync import Kind
from wakeline.services.runtime.writer import Writer


def model_kinds(kube: Kube, state: State) -> list[Kind]:
    return []


async def keep_models(kube: Kube, writer: Writer) -> None:
    await writer.until(lambda: False)
