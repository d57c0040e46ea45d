"""Holds back the changes of an object that keeps changing, so that the log grows by a bound."""

import asyncio
from collections.abc import Iterator, Mapping
from typing import ClassVar, Generic, NamedTuple, TypeVar

from wakeline.events.base import Event, Fact

F = TypeVar("F", bound=Fact)


class Pace(NamedTuple):
    """An object may log `burst` changes at once, and earns one more `every_s`.

    Half of the burst is kept for news, which a count that merely moves is not.
    """

    burst: int
    every_s: float


class Held(NamedTuple, Generic[F]):
    """What is to be logged of one object. If it is `gone`, `fact` is the last that was seen."""

    due_s: float
    fact: F | None
    gone: bool = False


class Paced(Generic[F]):
    """How the objects of one table differ from the log. Only the latest of each is kept."""

    pace: ClassVar[Pace]

    def __init__(self, logged: Mapping[str, F], wake: asyncio.Event) -> None:
        self.logged = logged
        self.held: dict[str, Held[F]] = {}
        self._wake = wake
        self._now_s = asyncio.get_running_loop().time
        # What is on its way to the log, and so not in `logged` yet.
        self._sent: dict[str, F | None] = {}
        # When each object will have its whole burst again.
        self._rested_s: dict[str, float] = {}

    def observed(self, fact: F) -> Event:
        raise NotImplementedError

    def removed(self, fact: F) -> Event | None:
        """None if the fold drops it by itself."""
        return None

    def gist(self, fact: F) -> object:
        """A change to this is news."""
        raise NotImplementedError

    def is_blank(self, fact: F) -> bool:
        """Whether the fold keeps nothing of it."""
        return False

    def can_log(self, uid: str) -> bool:
        return True

    def current(self, uid: str) -> F | None:
        return self._sent[uid] if uid in self._sent else self.logged.get(uid)

    def put(self, uid: str, fact: F, not_before_s: float = 0) -> None:
        before = self.current(uid)
        if fact == before or (before is None and self.is_blank(fact)):
            self.held.pop(uid, None)
            return
        is_news = before is None or self.gist(before) != self.gist(fact)
        burst, every_s = self.pace
        may_owe = (burst if is_news else burst // 2) - 1
        due_s = self._rested_s[uid] - may_owe * every_s if uid in self._rested_s else 0
        self.held[uid] = Held(max(due_s, not_before_s), fact)
        self._wake.set()

    def drop(self, uid: str) -> None:
        """Its last state is still logged, since a Job may be deleted the moment that it fails."""
        last = self.held.pop(uid, None)
        if last or self.current(uid):
            self.held[uid] = Held(0, last and last.fact, gone=True)
            self._wake.set()

    def known(self) -> Iterator[tuple[str, F]]:
        for uid in {**self.logged, **self._sent, **self.held}:
            held = self.held.get(uid)
            if fact := (held and held.fact) or self.current(uid):
                yield uid, fact

    def due(self) -> list[str]:
        now_s = self._now_s()
        return [uid for uid, held in self.held.items() if held.due_s <= now_s and self.can_log(uid)]

    def take(self, uid: str) -> list[Event]:
        """The events for an object, if it is still due. Call `landed` once they are folded."""
        held, now_s = self.held.get(uid), self._now_s()
        if held is None or held.due_s > now_s:
            return []
        del self.held[uid]
        events = [self.observed(held.fact)] if held.fact else []
        if held.gone and (last := held.fact or self.current(uid)):
            events += filter(None, [self.removed(last)])
        self._sent[uid] = None if held.gone or not held.fact else held.fact
        self._rested_s[uid] = max(self._rested_s.get(uid, now_s), now_s) + self.pace.every_s
        return events

    def landed(self) -> None:
        self._sent.clear()

    def tidy(self) -> None:
        now_s = self._now_s()
        self._rested_s = {uid: at_s for uid, at_s in self._rested_s.items() if at_s > now_s}
