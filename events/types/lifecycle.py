"""Events about the writers themselves: eras, terms and syncs."""

from wakeline.events.base import ERA, OPERATOR, TERM_HOLDERS, Event


class EraStarted(Event, frozen=True, tag="era.started"):
    """The fold is empty from here. Every writer claims anew and says again what it knows.

    `previous` is the sequence at which an earlier era started, if one did.
    """

    writers = frozenset({ERA})

    reason: str
    previous: int = 0

    def describe(self) -> str:
        return f"a new era started: {self.reason}"


class TermClaimed(Event, frozen=True, tag="term.claimed"):
    """A process became its role's writer. `home` identifies its data directory.

    `features` lists what its release can do that the first could not. `heard_ms` is when it last
    heard a heartbeat of the term that it replaces, if it did.
    """

    writers = TERM_HOLDERS

    instance: str
    home: str
    reason: str = ""
    features: tuple[str, ...] = ()
    heard_ms: int = 0

    def describe(self) -> str:
        return f"{self.instance} took the term" + (f": {self.reason}" if self.reason else "")


class TermReleased(Event, frozen=True, tag="term.released"):
    """The writer stopped in good order, so a standby need not wait for silence."""

    writers = TERM_HOLDERS

    def describe(self) -> str:
        return "the writer stopped and gave up its term"


class SourceLost(Event, frozen=True, tag="info.source_lost"):
    """The writer gets no answer from Kubernetes, so a standby that does may take its term."""

    writers = TERM_HOLDERS

    cause: str

    def describe(self) -> str:
        return f"the writer is cut off from Kubernetes: {self.cause}"


class SourceReached(Event, frozen=True, tag="info.source_reached"):
    """The writer gets answers from Kubernetes again."""

    writers = TERM_HOLDERS

    def describe(self) -> str:
        return "the writer reaches Kubernetes again"


class SyncStarted(Event, frozen=True, tag="sync.started"):
    """What the log says of this kind may be out of date until the sync completes."""

    writers = TERM_HOLDERS

    kind: str
    reason: str = ""

    def describe(self) -> str:
        return f"the sync of {self.kind} started" + (f": {self.reason}" if self.reason else "")


class SyncCompleted(Event, frozen=True, tag="sync.completed"):
    """The log agrees with the source on this kind, after this many `differences`."""

    writers = TERM_HOLDERS

    kind: str
    differences: int = 0
    resumed: bool = False

    def describe(self) -> str:
        how = "from its cursor" if self.resumed else "by a list"
        return f"the sync of {self.kind} completed {how}, with {self.differences} differences"


class CursorAdvanced(Event, frozen=True, tag="sync.cursor"):
    """The log holds all of this kind up to `version`, as read with the settings in `scope`."""

    writers = TERM_HOLDERS

    kind: str
    version: str
    scope: str

    def describe(self) -> str:
        return f"{self.kind} are logged up to version {self.version}"


class BrakeSet(Event, frozen=True, tag="brake.set"):
    """An operator stopped `evictions` or `all` decisions, or lifted the brake with `none`."""

    writers = frozenset({OPERATOR, ERA})

    stops: str
    reason: str = ""

    def describe(self) -> str:
        what = "the brake was lifted" if self.stops == "none" else f"the brake stops {self.stops}"
        return what + (f": {self.reason}" if self.reason else "")
