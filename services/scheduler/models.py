"""What the scheduler role runs for models: it watches the agents, and logs each decision."""

import asyncio
import math
from collections.abc import Iterator
from functools import partial

from wakeline.events.base import CONTROLLER, Event
from wakeline.events.facts.models import agent_of
from wakeline.events.position import causes
from wakeline.events.types.models import ServerForgotten, ServerFound, ServerLost
from wakeline.projections.models import GRACE_S
from wakeline.services.common.runtime.writer import Writer
from wakeline.services.common.scheduling.models import decide

# On top of the silence itself, so that an agent can restart without its replicas moving.
LOST_AFTER_S = 3
FORGET_AFTER_S = 3600
_LOOK_EVERY_S = 0.5
_BETWEEN_ROUNDS_S = 0.05


async def place_models(writer: Writer) -> None:
    models, writers = writer.state.models, writer.state.writers
    loop = asyncio.get_running_loop()
    grace_ends_s = loop.time() + GRACE_S
    silent_since_s: dict[str, float] = {}
    decided_on: object = None
    retry_at_s = math.inf

    def may_decide() -> bool:
        if not (models.servers or models.of_model or models.models):
            return False
        return (
            writer.at_head
            and writers.has_synced(CONTROLLER, "models")
            and writers.brake.stops != "all"
        )

    while True:
        await writer.until(may_decide)
        now_s, revision = loop.time(), models.revision
        in_grace = now_s < grace_ends_s
        events = list(_judge_servers(writer, silent_since_s, now_s))
        trusted = frozenset(name for name in models.servers if writer.can_trust(agent_of(name)))
        inputs = (revision, trusted, in_grace)
        if not events and (inputs != decided_on or now_s >= retry_at_s):
            decision = decide(models, trusted, writer.clock.now_ms(), in_grace=in_grace)
            events, decided_on = decision.events, inputs
            retry_at_s = now_s + decision.retry_in_ms / 1000
        await writer.append(events)
        await asyncio.sleep(_BETWEEN_ROUNDS_S)
        await writer.until(partial(models.changed_since, revision), _LOOK_EVERY_S)


def _judge_servers(
    writer: Writer, silent_since_s: dict[str, float], now_s: float
) -> Iterator[Event]:
    models = writer.state.models
    for name in sorted(models.servers):
        agent, lost_at = agent_of(name), models.lost_at.get(name)
        if not writer.is_silent(agent):
            silent_since_s.pop(name, None)
            if lost_at and writer.can_trust(agent):
                yield ServerFound(name, causes=causes(lost_at))
            continue
        silent_s = now_s - silent_since_s.setdefault(name, now_s)
        if not lost_at and silent_s >= LOST_AFTER_S:
            yield ServerLost(name, causes=causes(models.server_at[name]))
        elif lost_at and silent_s >= FORGET_AFTER_S:
            del silent_since_s[name]
            yield ServerForgotten(name, causes=causes(lost_at))
