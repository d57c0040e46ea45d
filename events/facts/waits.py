"""Why something waits."""

from wakeline.events.base import Fact


class Wait(Fact, frozen=True):
    """`code` is fixed, and `message` is for people.

    `nodes` counts the nodes that each rule turned down. `details` names what else is in the way,
    such as a queue. `unschedulable` says that more nodes could help, which node autoscalers act on.
    """

    code: str
    message: str
    nodes: dict[str, int] = {}
    details: dict[str, str] = {}
    unschedulable: bool = False
