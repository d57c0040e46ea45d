"""A pod as the fold holds it: Kubernetes' fact, and what was decided about it."""

from msgspec import Struct

from wakeline.events.facts.pods import FINISHED_PHASES, Pod
from wakeline.events.facts.waits import Wait
from wakeline.events.position import START, Position

_FIRST_BACKOFF_MS = 1000
_LONGEST_BACKOFF_MS = 60_000


class Refusal(Struct, frozen=True, gc=False):
    """Kubernetes has turned down this many binds of a pod, the last at this time.

    It backs off as after so many `in_a_row`. Nodes that it has since forgotten do not count.
    """

    count: int
    time_ms: int
    message: str
    position: Position
    in_a_row: int
    first_ms: int


def backoff_ms(refusals: int) -> int:
    return min(_FIRST_BACKOFF_MS << min(refusals - 1, 16), _LONGEST_BACKOFF_MS)


class PodState(Struct, gc=False):
    """`node` is where it is placed or bound, and `fact.node` is set only once it is bound."""

    fact: Pod
    observed_at: Position
    node: str = ""
    placed_at: Position = START
    wait: Wait | None = None
    wait_at: Position = START
    refusal: Refusal | None = None
    # The position of an operator's hold on it, and the time of an operator's bump.
    held_at: Position = START
    bumped_ms: int = 0
    # When it was bound, or 0 if it is not.
    bound_ms: int = 0
    # How long the evicted pods that it replaces had waited.
    waited_before_ms: int = 0

    @property
    def takes_room(self) -> bool:
        return bool(self.node) and self.fact.phase not in FINISHED_PHASES
