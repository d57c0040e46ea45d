"""The queues of one file, with those that its rules make, and the limits that bind each pod."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from wakeline.events.facts.nodes import Amounts
from wakeline.events.facts.queues import (
    DEFAULT_QUEUE,
    EVERYONE,
    ROOT,
    Limit,
    Queue,
    QueueFile,
    QueueFileFault,
    Settings,
)
from wakeline.events.facts.waits import Wait
from wakeline.projections.queue_placement import Applicant, Outcome, lineage, place

NOBODY = "nobody"
# No queue file can have this name.
KUEUE_QUEUE = f"{ROOT}.(kueue)"
_MOST_REMEMBERED = 50_000
# A user's name is repeated in every wait for their limit.
_LONGEST_USER = 512

# A queue's path; then "user" or "group" and a name, or two empty strings for the whole queue.
MeterKey = tuple[str, str, str]


@dataclass(frozen=True, slots=True)
class Meter:
    """A queue, user or group whose usage is summed, with its maximum and its guarantee."""

    key: MeterKey
    max: Amounts
    max_applications: int
    guaranteed: Amounts


@dataclass(frozen=True, slots=True, eq=False)
class Account:
    """Where a pod counts. `queues` and `meters` run from its leaf up to the root.

    Accounts with equal keys bind pods alike. A pod with a `refusal` may not start, but counts if
    it runs already, as when its queue has been removed.
    """

    key: tuple[object, ...]
    queues: tuple[Queue, ...]
    meters: tuple[Meter, ...]
    limits: tuple[Meter, ...]
    refusal: Wait | None

    @property
    def leaf(self) -> Queue:
        return self.queues[0]


class QueueTree:
    """With no file there is one unlimited queue, which is closed if there is a `fault`."""

    def __init__(self, file: QueueFile | None, fault: QueueFileFault | None = None) -> None:
        self.file = file
        plain = (Queue(ROOT, leaf=False), Queue(DEFAULT_QUEUE))
        self.configured = {queue.path: queue for queue in (file.queues if file else plain)}
        self.closed: Wait | None = None
        if fault and not file:
            message = f"the queue file is invalid, and there is no earlier one: {fault}"
            self.closed = Wait("QueueFileInvalid", message, details={"version": fault.version})
        # Kueue has applied its own quota to these pods, so no rule or limit here binds them.
        queues = (Queue(KUEUE_QUEUE), self.configured.get(ROOT, plain[0]))
        meters = tuple(Meter((queue.path, "", ""), {}, 0, {}) for queue in queues)
        self.of_kueue = Account((*(meter.key for meter in meters), ""), queues, meters, (), None)
        self._by_applicant: dict[tuple[str, str, tuple[str, ...], str], Account] = {}
        self._by_key: dict[tuple[object, ...], Account] = {}
        self._leaves: dict[object, str] = {}

    def asked(self, own: str, foreign: str) -> str:
        """Another scheduler's queue label comes last, and counts only if the file says so."""
        return own or (foreign if self.file and self.file.reads_foreign_queues else "")

    def account(self, queue: str, user: str, groups: tuple[str, ...], namespace: str) -> Account:
        account = self._by_applicant.get((queue, user, groups, namespace))
        if account is None:
            if len(self._by_applicant) >= _MOST_REMEMBERED:
                self._by_applicant.clear()
                self._by_key.clear()
            account = self._open(
                Applicant(queue, user[:_LONGEST_USER] or NOBODY, groups, namespace)
            )
            account = self._by_key.setdefault(account.key, account)
            self._by_applicant[queue, user, groups, namespace] = account
        return account

    def leaf_of(self, queue: str, user: str, groups: tuple[str, ...], namespace: str) -> str:
        """The path of its account's leaf, without the cost of the account."""
        if not self.file:
            return DEFAULT_QUEUE
        # With no rules, who asks decides only whether the pod may start, and not where it counts.
        key = (queue, user, groups, namespace) if self.file.rules else queue
        if (path := self._leaves.get(key)) is None:
            who = Applicant(queue, user[:_LONGEST_USER] or NOBODY, groups, namespace)
            path = self._leaves[key] = place(self.configured, self.file.rules, who).path
        return path

    def _open(self, who: Applicant) -> Account:
        outcome = Outcome(DEFAULT_QUEUE, self.closed)
        if self.file:
            outcome = place(self.configured, self.file.rules, who)
        path, refusal = outcome
        queues = tuple(
            self.configured.get(each) or self._made(each, each == path, refusal is None)
            for each in lineage(path)
        )
        meters = tuple(_meters(queues, who))
        limits = tuple(meter for meter in meters if meter.max or meter.max_applications)
        key = (*(meter.key for meter in meters), refusal.message if refusal else "")
        return Account(key, queues, meters, limits, refusal)

    def _made(self, path: str, leaf: bool, allowed: bool) -> Queue:
        above = next((self.configured[p] for p in lineage(path) if p in self.configured), None)
        return Queue(path, leaf, above.template if above and leaf and allowed else Settings())


def _meters(queues: Sequence[Queue], who: Applicant) -> Iterator[Meter]:
    group = _group_counted(queues, who.groups)
    for queue in queues:
        own = queue.settings
        yield Meter((queue.path, "", ""), own.max, own.max_applications, own.guaranteed)
        if limit := _user_limit(queue, who.user) or _user_limit(queue, EVERYONE):
            yield Meter((queue.path, "user", who.user), limit.max, limit.max_applications, {})
        if limit := next((each for each in queue.limits if group in each.names.groups), None):
            yield Meter((queue.path, "group", group), limit.max, limit.max_applications, {})


def _user_limit(queue: Queue, user: str) -> Limit | None:
    return next((limit for limit in queue.limits if user in limit.names.users), None)


def _group_counted(queues: Sequence[Queue], groups: tuple[str, ...]) -> str:
    """As in YuniKorn, a pod counts for one group: the first with a limit, from the leaf up."""
    for queue in queues if groups else ():
        limited = [group for limit in queue.limits for group in limit.names.groups]
        if found := next((group for group in limited if group in groups), ""):
            return found
        if EVERYONE in limited:
            return EVERYONE
    return ""
