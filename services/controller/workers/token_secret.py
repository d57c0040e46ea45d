"""The Secret with a random token that the pods of a WorkerSet can share.

The controller may not read Secrets, so it learns that one exists only by trying to make it.
"""

import asyncio
import base64
import secrets
from collections.abc import Callable

from wakeline.events.backoff import Backoff
from wakeline.events.facts.workers import TOKEN_KEY, WORKER_SET_LABEL, WorkerSet, token_secret_name
from wakeline.services.common.kube.interface import SECRETS, Conflict, Json, KubeError
from wakeline.services.controller.workers.context import LONGEST_RETRY_S, Context
from wakeline.services.controller.workers.pods import owner_reference
from wakeline.services.controller.workers.status import Trouble


class TokenSecret:
    def __init__(self, context: Context, set_uid: str, requeue: Callable[[], None]) -> None:
        self.trouble: Trouble | None = None
        self._context, self._set_uid, self._requeue = context, set_uid, requeue
        self._needed = asyncio.Event()

    def set_needed(self, needed: bool) -> None:
        """It tries for as long as it is needed, since a predecessor's Secret may be about to go."""
        if needed:
            self._needed.set()
        else:
            self._needed.clear()
            self._report(None)

    async def run(self) -> None:
        context = self._context
        while True:
            await self._needed.wait()
            backoff = Backoff(2, LONGEST_RETRY_S)
            while self._needed.is_set():
                if context.may_act() and (wanted := context.wanted(self._set_uid)):
                    trouble = await self._create(wanted.fact)
                    self._report(trouble if self._needed.is_set() else None)
                await backoff.wait()

    async def _create(self, fact: WorkerSet) -> Trouble | None:
        try:
            await self._context.kube.create(SECRETS, fact.namespace, _new_secret(fact))
        except Conflict:
            pass
        except KubeError as fault:
            # The server's words could quote the token.
            answer = f"HTTP status {fault.status}" if fault.status else "no answer"
            message = f"Could not make the Secret {token_secret_name(fact.name)}: {answer}."
            return Trouble("TokenFailed", message)
        return None

    def _report(self, trouble: Trouble | None) -> None:
        if trouble != self.trouble:
            self.trouble = trouble
            self._requeue()


def _new_secret(fact: WorkerSet) -> Json:
    return {
        "metadata": {
            "name": token_secret_name(fact.name),
            "labels": {WORKER_SET_LABEL: fact.name},
            "ownerReferences": [owner_reference(fact)],
        },
        "data": {TOKEN_KEY: base64.b64encode(secrets.token_hex(32).encode()).decode()},
    }
