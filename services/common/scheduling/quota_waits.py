"""Parked lines that their queue refuses, grouped so that a change in usage looks at few."""

import math
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Generic, TypeVar

from wakeline.events.facts.waits import Wait

T = TypeVar("T", bound=Hashable)


@dataclass(slots=True)
class Refused(Generic[T]):
    """Lines with one account, one limit in the way, and the same `circumstances` when parked."""

    wait: Wait
    circumstances: Hashable
    # No line asks for less of the resource that is full.
    least: float = math.inf
    lines: dict[T, None] = field(default_factory=dict)


class QuotaWaits(Generic[T]):
    def __init__(self) -> None:
        self.groups: dict[Hashable, Refused[T]] = {}
        self._keys: dict[T, Hashable] = {}

    def __bool__(self) -> bool:
        return bool(self._keys)

    def add(
        self, line: T, account: Hashable, wait: Wait, circumstances: Hashable, amount: float
    ) -> None:
        key = self._keys[line] = (account, wait.code, *wait.details.values(), circumstances)
        group = self.groups.setdefault(key, Refused(wait, circumstances))
        group.lines[line] = None
        group.least = min(group.least, amount)

    def discard(self, line: T) -> None:
        if key := self._keys.pop(line, None):
            del self.groups[key].lines[line]
            if not self.groups[key].lines:
                del self.groups[key]
