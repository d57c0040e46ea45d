"""What the log knows of a queue file: its meaning, with inherited properties already resolved."""

from wakeline.events.base import Fact, always_written
from wakeline.events.facts.nodes import Amounts

ROOT = "root"
DEFAULT_QUEUE = "root.default"
EVERYONE = "*"
DEEPEST_QUEUE = 16
QUEUE_NAME_PATTERN = r"[a-zA-Z0-9_:#/@-]{1,64}"


class Names(Fact, frozen=True):
    users: tuple[str, ...] = ()
    groups: tuple[str, ...] = ()


class Limit(Fact, frozen=True):
    """What each of these users and groups may use in a queue. 0 applications means any number."""

    names: Names
    max: Amounts = {}
    max_applications: int = 0


class Settings(Fact, frozen=True):
    """What a queue and a child template have in common. A resource not in `max` is unlimited."""

    guaranteed: Amounts = {}
    max: Amounts = {}
    max_applications: int = 0
    fair: bool = False
    priority_first: bool = True
    priority_offset: int = 0
    priority_fence: bool = False
    preemption: str = always_written("default")
    preemption_delay_ms: int = always_written(30_000)
    # Its pods are safe from a reclaim by pods of lower priority.
    respects_priority: bool = False


class Queue(Fact, frozen=True):
    """`path` is in lower case. `submitters` joins both of the queue's own ACLs.

    `template` is for the leaves that placement rules make under it.
    """

    path: str
    leaf: bool = True
    settings: Settings = always_written(Settings())
    submitters: Names = always_written(Names())
    limits: tuple[Limit, ...] = ()
    template: Settings = always_written(Settings())


class RuleFilter(Fact, frozen=True):
    """A list of one user or group may instead be a regular expression."""

    names: Names = always_written(Names())
    user_pattern: str = ""
    group_pattern: str = ""
    deny: bool = False


class RuleStep(Fact, frozen=True):
    """`name` is provided, user, fixed or tag."""

    name: str
    value: str = ""
    create: bool = False
    filter: RuleFilter = always_written(RuleFilter())


class QueueFile(Fact, frozen=True):
    """`version` is a hash of the text. Parents come before their children in `queues`.

    Each placement rule is a chain: the rule itself, then its parent rule, and so on.
    """

    version: str
    queues: tuple[Queue, ...]
    rules: tuple[tuple[RuleStep, ...], ...] = ()
    packs: bool = False
    resource_weights: dict[str, float] = {}
    preempts: bool = True
    warnings: tuple[str, ...] = ()
    # The file asks for spreading by name, so not even accelerators are packed.
    spreads: bool = False
    # A pod that asks for no queue otherwise asks for its `foreign_queue`.
    reads_foreign_queues: bool = False


class QueueFileFault(Fact, frozen=True):
    """Why a version of the file is invalid. `line` counts from 1."""

    version: str
    line: int
    cause: str

    def __str__(self) -> str:
        return f"line {self.line}: {self.cause}"
