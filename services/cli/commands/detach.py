"""`wakeline detach`."""

from wakeline.services.cli.options import KubeOptions
from wakeline.services.common.runtime.terminal import say


async def command(access: KubeOptions) -> None:
    """Take Wakeline's finalizers off all objects, as the last step of an uninstall.

    Stop the controller first, or it puts them back. No pod is touched.
    """
    from wakeline.services.cli.kubernetes import kubernetes
    from wakeline.services.controller.detach import remove_finalizers

    async with kubernetes(access) as kube:
        async for thing in remove_finalizers(kube):
            say(f"Freed {thing}.")
    say("No finalizer of Wakeline's is left.")
