"""How a turn ends when it places nothing."""

from typing import NamedTuple

from wakeline.events.facts.pods import Pod
from wakeline.events.facts.waits import Wait
from wakeline.events.position import START, Position


class Pause(NamedTuple):
    """The line is tried again at `until_ms`, or as soon as something that it lacks changes."""

    wait: Wait
    cause: Position = START
    lacks_room: bool = False
    until_ms: int | None = None
    # One member of each shape in a gang, if they are not all like its first.
    kinds: tuple[Pod, ...] = ()


def earliest(*times_ms: int | None) -> int | None:
    return min((each for each in times_ms if each is not None), default=None)
