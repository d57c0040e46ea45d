"""Follows one kind of owner. Owners stay out of the log: what they say is in each pod's fact."""

import asyncio
import functools
import logging
from collections.abc import Callable
from contextlib import aclosing

from wakeline.events.backoff import Backoff
from wakeline.events.position import START
from wakeline.projections.table import Table
from wakeline.services.common.kube.discovery import full_name
from wakeline.services.common.kube.feed import FORBIDDEN, KubeFeed
from wakeline.services.common.kube.interface import (
    EVERYTHING,
    Kube,
    KubeError,
    Refused,
    Scope,
)
from wakeline.services.common.kube.owners.kinds import OwnerKind, Tie
from wakeline.services.common.kube.owners.plans import Plan, read_plan
from wakeline.services.common.runtime.sync import ListAgain
from wakeline.services.common.runtime.throttled_warning import ThrottledWarning

logger = logging.getLogger(__name__)

# Namespace and name.
Key = tuple[str, str]
# The watch nearly always brings an owner within this time.
_ASK_AFTER_S = 0.25


class OwnerWatch:
    """`changed` hears of each owner about which there is news, or None for all of them."""

    def __init__(self, kube: Kube, kind: OwnerKind, changed: Callable[[Key | None], None]) -> None:
        self.forbidden = self.listed = False
        self.tried = asyncio.Event()
        self._kube, self._kind, self._changed = kube, kind, changed
        self.plans = Table(Plan)
        # By the owner's name, then by who asked: the UID that the owner must have, if any.
        self._asked: dict[Key, dict[str, str]] = {}
        self._absent: dict[Key, set[str]] = {}
        self._has_questions = asyncio.Event()

    def plan_of(self, namespace: str, tie: Tie) -> Plan | None:
        plan = self.plans.named(namespace, tie.name)
        return plan if plan and tie.uid in ("", plan.uid) else None

    def is_absent(self, key: Key, uid: str, asker: str) -> bool:
        """Whether Kubernetes has denied that the owner exists, since `asker` first asked.

        A watch can lag, so that it has not brought an owner proves nothing.
        """
        if asker in self._absent.get(key, ()):
            return True
        self._asked.setdefault(key, {})[asker] = uid
        self._has_questions.set()
        return False

    def forget(self, key: Key) -> None:
        """No pod is tied to it any more."""
        self._asked.pop(key, None)
        self._absent.pop(key, None)

    async def run(self) -> None:
        async with asyncio.TaskGroup() as tasks:
            tasks.create_task(self._follow())
            tasks.create_task(self._answer())

    async def _follow(self) -> None:
        backoff = Backoff(longest_s=30)
        activity = f"Reading {full_name(self._kind.resource)} for their pods' gangs"
        warning = ThrottledWarning(logger, activity)
        while True:
            try:
                feed = self._feed(EVERYTHING)
                listed = await feed.list()
                for uid, plan in (dict.fromkeys(self.plans.by_uid) | listed).items():
                    self._take(uid, plan)
                self._set_forbidden(False)
                self._note_try(listed=True)
                warning.clear()
                async with aclosing(feed.follow()) as changes:
                    async for observations in changes:
                        backoff.reset()
                        for uid, plan in observations:
                            self._take(uid, plan)
            except ListAgain:
                continue
            except KubeError as fault:
                if isinstance(fault, Refused) and fault.status == FORBIDDEN:
                    self._set_forbidden(True)
                self._note_try(listed=self.listed)
                warning.report(fault)
                await backoff.wait(fault.retry_after_s)

    def _note_try(self, *, listed: bool) -> None:
        if listed != self.listed or not self.tried.is_set():
            self.listed = listed
            self.tried.set()
            self._changed(None)

    def _set_forbidden(self, forbidden: bool) -> None:
        if forbidden != self.forbidden:
            self.forbidden = forbidden
            self._changed(None)

    def _take(self, uid: str, plan: Plan | None) -> None:
        if plan is None:
            if gone := self.plans.drop(uid):
                self._changed((gone.namespace, gone.name))
        elif plan != self.plans.by_uid.get(uid):
            self.plans.put(plan, START)
            self.forget((plan.namespace, plan.name))
            self._changed((plan.namespace, plan.name))

    def _feed(self, scope: Scope) -> KubeFeed[Plan]:
        read = functools.partial(read_plan, self._kind)
        return KubeFeed(self._kube, self._kind.resource, read, scope=scope, optional=True)

    async def _answer(self) -> None:
        backoff = Backoff(_ASK_AFTER_S, longest_s=10)
        while await self._has_questions.wait():
            await backoff.wait()
            self._has_questions.clear()
            for key in list(self._asked):
                try:
                    await self._look_up(key)
                except KubeError:
                    # The watch meets the same fault, and reports it.
                    break
            if self._asked:
                self._has_questions.set()
            else:
                backoff.reset()

    async def _look_up(self, key: Key) -> None:
        """One that exists is left for the watch to bring, in order with its other changes."""
        asked, found = dict(self._asked.get(key, {})), set[str]()
        # No object has a name with one of the selector's own signs.
        if asked and set(key[1]).isdisjoint(",=!\\"):
            found.update(await self._feed(Scope(key[0], fields=f"metadata.name={key[1]}")).list())
        for asker, uid in asked.items():
            if key in self._asked and not (uid in found if uid else found):
                self._absent.setdefault(key, set()).add(asker)
                self._asked[key].pop(asker, None)
                self._changed(key)
        if not self._asked.get(key):
            self._asked.pop(key, None)
