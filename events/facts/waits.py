"""Why something waits."""

from itertools import islice

from wakeline.events.base import Fact

_LONGEST_TEXT = 4096
_MOST_RULES = 256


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

    def bounded(self) -> "Wait":
        """Short enough for a record and a pod's condition, whatever names it repeats."""
        if len(self.message) <= _LONGEST_TEXT:
            return self
        return Wait(
            self.code,
            self.message[: _LONGEST_TEXT - 3] + "...",
            dict(islice(self.nodes.items(), _MOST_RULES)),
            {key: text[:_LONGEST_TEXT] for key, text in self.details.items()},
            self.unschedulable,
        )
