"""`wakeline resume`."""

import asyncio

from wakeline.services.cli.options import KubeOptions
from wakeline.services.cli.suspension import Target, change_suspension


def command(target: Target, access: KubeOptions) -> None:
    """Start the pods of a suspended WorkerSet, or of one group, again.

    Its minimums start together, as a gang. --wait returns when it is ready.
    """
    asyncio.run(change_suspension(target, access, suspend=False))
