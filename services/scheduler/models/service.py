"""What the scheduler role runs for models."""

from wakeline.services.runtime.writer import Writer


async def place_models(writer: Writer) -> None:
    await writer.until(lambda: False)
