"""What pods used in a period, summed so that it can outlive the records that showed it."""

from wakeline.events.base import Fact
from wakeline.events.facts.nodes import Amounts


class Unseen(Fact, frozen=True):
    """A period in which nobody logged pods. Any that came and went in it are missing."""

    since_ms: int
    until_ms: int
    cause: str


class UsageTotal(Fact, frozen=True):
    """For one `name` of a queue, namespace, user or `label`. It is empty for pods that have none.

    `resource_ms` and `lost_ms` are amounts times milliseconds. `waits` pairs a wait in
    milliseconds, rounded to two digits, with how many pods started after it.
    """

    by: str
    name: str
    label: str = ""
    resource_ms: Amounts = {}
    waiting_ms: int = 0
    waits: tuple[tuple[int, int], ...] = ()
    waited_ms: int = 0
    longest_wait_ms: int = 0
    evictions: int = 0
    lost_ms: Amounts = {}
