"""The waiting pods that may evict, by account and kind, so that no search reads a whole backlog."""

from bisect import bisect_left, insort
from collections.abc import Hashable, Iterable, Iterator

from wakeline.projections.membership import gang_id_of
from wakeline.projections.pods import PodState
from wakeline.projections.queue_tree import Account
from wakeline.projections.state import State
from wakeline.services.common.scheduling.work import Search, Work
from wakeline.services.common.scheduling.workload import SortKey, sort_key

_WORK_PER_POD = 0.05


class Preemptors:
    """It costs nothing until `prepare` is called, and stops again if that is seldom."""

    def __init__(self, state: State, work: Work) -> None:
        self._state, self._work = state, work
        self._kinds: dict[Account, dict[Hashable, list[SortKey]]] = {}
        self._filed: dict[str, tuple[Account, Hashable, SortKey]] = {}
        # The pods that have changed since `prepare`, or None for all.
        self._stale: set[str] | None = None

    @property
    def accounts(self) -> Iterable[Account]:
        return self._kinds

    def first_of_each_kind(self, account: Account) -> Iterator[PodState]:
        pending = self._state.cluster.pending
        return (pending[keys[0][-1]] for keys in self._kinds[account].values())

    def catch_up(self, uids: Iterable[str]) -> None:
        if self._stale is not None:
            self._stale.update(uids)
            if len(self._stale) > len(self._state.cluster.pending):
                self._kinds, self._filed, self._stale = {}, {}, None

    def prepare(self) -> Search[None]:
        pending = self._state.cluster.pending
        uids, self._stale = pending if self._stale is None else self._stale, set()
        for uid in uids:
            self._remove(uid)
            if pod := pending.get(uid):
                self._add(pod)
            if self._work.ends_step(_WORK_PER_POD):
                yield

    def _add(self, pod: PodState) -> None:
        fact = pod.fact
        if fact.spec.managed and fact.spec.preempts and not pod.held_at:
            account, kind = self._state.queues.account_of(fact), (id(fact.spec), gang_id_of(fact))
            self._filed[fact.uid] = (account, kind, key := sort_key(pod))
            insort(self._kinds.setdefault(account, {}).setdefault(kind, []), key)

    def _remove(self, uid: str) -> None:
        if filed := self._filed.pop(uid, None):
            account, kind, key = filed
            keys = self._kinds[account][kind]
            del keys[bisect_left(keys, key)]
            if not keys:
                del self._kinds[account][kind]
            if not self._kinds[account]:
                del self._kinds[account]
