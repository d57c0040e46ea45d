"""The latest fact about each object of one kind, for folds that need nothing more."""

from collections.abc import Iterator
from typing import Generic, Protocol, TypeVar

import msgspec

from wakeline.events.position import Position
from wakeline.projections.journal import Journal


class Named(Protocol):
    @property
    def uid(self) -> str: ...
    @property
    def name(self) -> str: ...


F = TypeVar("F", bound=Named)


class Table(Journal[tuple[str, str]], Generic[F]):
    """Identity is the UID. A fact without a `namespace` field is found under the empty one."""

    def __init__(self, fact_type: type[F]) -> None:
        super().__init__()
        self._fact_type = fact_type
        self.by_uid: dict[str, F] = {}
        self.by_name: dict[tuple[str, str], F] = {}
        self.observed_at: dict[str, Position] = {}

    def __iter__(self) -> Iterator[F]:
        """In order of namespace and name, whatever order the facts came in."""
        return (self.by_name[key] for key in sorted(self.by_name))

    def __len__(self) -> int:
        return len(self.by_uid)

    def named(self, namespace: str, name: str) -> F | None:
        return self.by_name.get((namespace, name))

    def put(self, fact: F, position: Position) -> None:
        if namesake := self.by_name.get(_key(fact)):
            self.drop(namesake.uid)
        self.drop(fact.uid)
        self.by_uid[fact.uid] = self.by_name[_key(fact)] = fact
        self.observed_at[fact.uid] = position
        self.note(_key(fact))

    def drop(self, uid: str) -> F | None:
        fact = self.by_uid.pop(uid, None)
        if fact is not None:
            del self.by_name[_key(fact)], self.observed_at[uid]
            self.note(_key(fact))
        return fact

    def save(self) -> bytes:
        return msgspec.json.encode([(fact, self.observed_at[fact.uid]) for fact in self])

    def restore(self, saved: bytes | msgspec.Raw) -> None:
        rows = list[tuple[self._fact_type, int]]  # type: ignore[name-defined]
        for fact, position in msgspec.json.decode(saved, type=rows):
            self.put(fact, position)


def _key(fact: Named) -> tuple[str, str]:
    return getattr(fact, "namespace", ""), fact.name
