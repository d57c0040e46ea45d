"""`wakeline suspend`."""

import asyncio

from wakeline.services.cli.options import KubeOptions
from wakeline.services.cli.suspension import Target, change_suspension


def command(target: Target, access: KubeOptions) -> None:
    """Delete the pods of a WorkerSet, or of one group, until it is resumed.

    Once begun, a suspension always finishes. --wait returns when no pod is left.
    """
    asyncio.run(change_suspension(target, access, suspend=True))
