"""The unschedulable classes as rows of arrays, with what each lacks and the changes it awaits."""

from collections.abc import Callable, Hashable, Iterable, Mapping
from typing import Any, Generic, TypeVar

import numpy as np

from wakeline.events.facts.nodes import Node
from wakeline.projections.queue_tree import Account, MeterKey
from wakeline.services.common.scheduling.columns import Columns, Numbering
from wakeline.services.common.scheduling.constraints.interface import Pin
from wakeline.services.common.scheduling.groups import add_to_group, remove_from_group
from wakeline.services.common.scheduling.nodes.capacity import slots
from wakeline.services.common.scheduling.nodes.grid import NAME, Floats, Mask, Rows
from wakeline.services.common.scheduling.nodes.placer import Likeness
from wakeline.services.common.scheduling.pending.hints import (
    Hints,
    Scope,
    Watch,
    limit_key,
    limit_watch,
)
from wakeline.services.common.scheduling.pending.pod_class import PodClass
from wakeline.services.common.scheduling.pending.turns import RANK
from wakeline.services.common.scheduling.reasons import Limit
from wakeline.services.common.scheduling.topics import Topic

K = TypeVar("K", bound=Hashable)


class _Watches(Numbering[K], Generic[K]):
    """Numbered values, each of which asks for some `Retry` bits on some topics."""

    def __init__(self, watch_of: Callable[[K], Watch]) -> None:
        super().__init__()
        self._watch_of = watch_of
        self._by_topic: dict[Topic, dict[int, int]] = {}

    def bits(self, topics: Iterable[Topic]) -> Any:
        """By number, or None if no value awaits any of these."""
        found = None
        for topic in topics if self._by_topic else ():
            if watchers := self._by_topic.get(topic):
                found = np.zeros(self.size, np.uint8) if found is None else found
                found[list(watchers)] |= np.array(list(watchers.values()), np.uint8)
        return found

    def _added(self, number: int, value: K) -> None:
        for topic, bits in self._watch_of(value):
            add_to_group(self._by_topic, topic, number, bits)

    def _removed(self, number: int, value: K) -> None:
        for topic, _ in self._watch_of(value):
            remove_from_group(self._by_topic, topic, number)


class Table(Columns):
    """`stirred` has the `Retry` bits that a row is a candidate for, and `restless` those that any
    change adds. It needs room for `pods` pods of its requests, on the nodes of its `node key`, and
    `amount` left of its `limit`. One that is `alone` is ruled out on no other row's account.
    """

    def __init__(self) -> None:
        self.keys: Numbering[Scope] = Numbering()
        self.accounts: Numbering[Account] = Numbering()
        self._watches: dict[str, _Watches[Any]] = {
            "own watch": _Watches[Watch](lambda watch: watch),
            "queue watch": _Watches[Watch](lambda watch: watch),
            "limit": _Watches[tuple[MeterKey, str, Hashable]](limit_watch),
        }
        self._pins = _Watches[Pin](lambda pin: tuple((label, 1) for label in dict.fromkeys(pin)))
        self.likenesses: Numbering[Likeness] = Numbering()
        self._numberings: dict[str, Numbering[Any]] = {
            "pin": self._pins,
            "likeness": self.likenesses,
            **self._watches,
            "node key": self.keys,
            "account": self.accounts,
        }
        whole = dict.fromkeys((*RANK, *self._numberings, "branch", "least priority"), np.int64)
        super().__init__(
            stirred=np.uint8,
            restless=np.uint8,
            searches=np.uint8,
            alone=np.bool_,
            unaware=np.bool_,
            gang=np.bool_,
            **whole,
        )
        self.classes: dict[int, PodClass] = {}
        self.resources: dict[str, None] = {}
        # The parts of a rank in which rows have differed. Only those need comparing.
        self.deciding: tuple[str, ...] = ()
        self._first_rank: tuple[int, ...] = ()

    def file(self, pods: PodClass, hints: Hints | None) -> None:
        row = pods.row = self.add()
        self.classes[row] = pods
        if hints is None:
            return
        values: dict[str, float] = dict(zip(RANK, pods.rank, strict=True))
        self._first_rank = self._first_rank or pods.rank
        first = zip(RANK, self._first_rank, strict=True)
        self.deciding = tuple(k for k, v in first if k in self.deciding or values[k] != v)
        values |= {"branch": pods.branch.row, "restless": hints.restless, "alone": hints.alone}
        values |= {"run time": hints.run_time_ms, "gang": hints.is_gang}
        values |= {"least priority": hints.least_priority, "searches": hints.searches}
        values |= {"unaware": hints.unaware, "holding": hints.holding}
        numbered: dict[str, Any] = {"own watch": hints.own, "queue watch": hints.of_queues}
        numbered |= {"account": hints.account, "pin": hints.pin, "likeness": hints.likeness}
        if hints.limit:
            values["amount"], numbered["limit"] = (
                hints.limit.amount,
                limit_key(hints.limit, hints.account),
            )
        if hints.demand:
            values["pods"] = hints.demand.pods
            numbered["node key"] = hints.scope
            for name, amount in hints.demand.requests:
                self.resources[name], values[f"asks {name}"] = None, amount
        values |= {name: self._numberings[name].take(v) for name, v in numbered.items() if v}
        for name, value in values.items():
            self[name][row] = value

    def discard(self, pods: PodClass) -> None:
        if (row := pods.row) is not None:
            pods.row = None
            del self.classes[row]
            for name, numbering in self._numberings.items():
                numbering.give_back(self[name].item(row))
            self.remove(row)

    def limit_number(self, limit: Limit, account: Hashable) -> int | None:
        return self._watches["limit"].numbers.get(limit_key(limit, account))

    def set_limit(self, mask: Mask, limit: Limit | None, account: Hashable = None) -> None:
        """These rows wait for that limit from now on, or for none."""
        limits, column, rows = self._watches["limit"], self["limit"], np.flatnonzero(mask)
        number = limits.take(limit_key(limit, account), len(rows)) if limit and len(rows) else 0
        for old, count in zip(*np.unique(column[rows], return_counts=True), strict=True):
            limits.give_back(int(old), int(count))
        column[rows] = number
        self["amount"][rows] = self.total(rows, limit.resource) if limit else 0

    def total(self, rows: Rows, resource: str) -> Floats:
        """No more than what each row asks for in all."""
        return np.asarray(self.read(f"asks {resource}")[rows] * self["pods"][rows])

    def asked(self, rows: Rows) -> dict[str, Floats]:
        return {name: self[f"asks {name}"][rows] for name in self.resources}

    def having(self, bits: int) -> Mask:
        """The candidates for any of these kinds of retry."""
        return np.asarray(self["stirred"] & bits != 0)

    def set_bits(self, name: str, rows: Mask, bits: Any) -> None:
        """`bits` are the same for all rows, or a column."""
        self[name][:] |= rows.view(np.uint8) * bits

    def clear_bits(self, name: str, rows: Mask, bits: int) -> None:
        self[name][:] &= ~(rows.view(np.uint8) * bits)

    def exceeding(self, free: Mapping[str, float]) -> Mask:
        """The rows that have no room for one pod in these amounts."""
        found = np.zeros(self.size, np.bool_)
        for name in self.resources:
            found |= self[f"asks {name}"] > max(free.get(name, 0), 0)
        return found

    def fitting_in(self, free: Mapping[str, float]) -> Mask:
        """Which rows wait for nodes, and have room for one pod in these amounts."""
        return np.asarray((self["pods"] > 0) & (self["limit"] == 0) & ~self.exceeding(free))

    def served_better(self, before: Mapping[str, float], free: Mapping[str, float]) -> Mask:
        """The rows of whose pods a node can take more than it could."""
        better = self.fitting_in(free)
        if before and len(rows := np.flatnonzero(better & ~self.exceeding(before))):
            asked = self.asked(rows)
            had = slots({name: before.get(name, 0) for name in asked}, asked)
            better[rows] = had < np.minimum(slots(free, asked), self["pods"][rows])
        return better

    def not_pinned_elsewhere(self, rows: Mask, nodes: Iterable[Node]) -> Mask:
        if not self._pins.numbers:
            return rows
        labels = (label for node in nodes for label in (*node.labels.items(), (NAME, node.name)))
        pins, met = self["pin"], self._pins.bits(labels)
        return np.asarray(rows & (pins == 0 if met is None else (pins == 0) | (met.take(pins) > 0)))

    def stir(self, topics: Iterable[Topic]) -> bool:
        """Returns whether any row awaited one of these."""
        any_awaited = False
        for name, watches in self._watches.items():
            if (bits := watches.bits(topics)) is not None:
                self["stirred"][:] |= bits.take(self[name])
                any_awaited = True
        return any_awaited
