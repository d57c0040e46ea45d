"""An operator holds, bumps and releases the jobs of a full cluster."""

import asyncio

from wakeline.events.errors import WakelineError
from wakeline.events.types.jobs import JobBumped, JobHeld
from wakeline.projections.membership import job_of
from wakeline.services.common.query.names import Name
from wakeline.services.common.query.ordering import find_target, give, release
from wakeline.services.common.runtime.eras import give_orders
from wakeline.services.common.runtime.replay import replay
from wakeline.services.simulation.fuzz.workloads import crowd


class Orders(crowd.Crowd):
    def prepare(self) -> None:
        super().prepare()
        self._commands: list[asyncio.Task[None]] = []

    def step(self) -> None:
        state, chance = self.world.state, self.chance
        ordered = [each.event.job for each in state.job_orders.by_job.values()]
        waiting = [job_of(pod.fact) for pod in state.cluster.pending.values()]
        if not waiting or chance.random() < 0.4:
            super().step()
        elif ordered and chance.random() < 0.3:
            self._run(chance.choice(ordered).uid, None)
        else:
            self._run(chance.choice(waiting).uid, JobHeld if chance.random() < 0.5 else JobBumped)

    def _run(self, uid: str, kind: type[JobHeld | JobBumped] | None) -> None:
        self._commands.append(asyncio.create_task(self._command(uid, kind)))

    async def _command(self, uid: str, kind: type[JobHeld | JobBumped] | None) -> None:
        world = self.world
        try:
            fold = await replay(world.log)
            state, now_ms = fold.state, world.clock.now_ms()
            target = find_target(state, Name("", uid))
            events = give(state, target, kind, "", now_ms) if kind else release(state, target, "")
            # Eras, placements and other orders come in between.
            await asyncio.sleep(self.chance.choice([0, 0.01, 0.3]))
            await give_orders(world.log, world.clock, fold, events)
        except WakelineError:
            pass
        except Exception as fault:
            world.fail(fault)
