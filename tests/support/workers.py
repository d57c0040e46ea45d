"""WorkerSets in the simulated world: short ways to change one and to look at what happened."""

import asyncio
import copy
import functools
import inspect
import json
from contextlib import aclosing

from wakeline.services.common.kube.interface import EVENTS, NODES, PODS, WORKER_SETS, Unavailable
from wakeline.services.simulation import objects
from wakeline.services.simulation.fuzz.checker import Checker
from wakeline.services.simulation.loop import run_virtual
from wakeline.services.simulation.world import World


def group(name="gpu", replicas=3, cpu="100m", **fields):
    return objects.group(name, replicas, objects.pod_spec(cpu), **fields)


def worker_set(*groups, name="train", **spec):
    typed = {"apiVersion": "wakeline.dev/v1alpha1", "kind": "WorkerSet"}
    return typed | objects.worker_set(name, *(groups or [group()]), **spec)


def conditions_of(found, group_name=None):
    status = found.get("status", {})
    groups = {each["name"]: each for each in status.get("groups", ())}
    part = groups.get(group_name, {}) if group_name else status
    return {each["type"]: each for each in part.get("conditions", ())}


def phase_of(found, group_name=None):
    conditions = conditions_of(found, group_name)
    held = [p for p in ("Suspending", "Suspended") if conditions[p]["status"] == "True"]
    assert len(held) < 2
    return held[0] if held else "Active"


def in_simulation(test):
    """Runs an async test on virtual time, and gives it a `Stage` as its first argument."""

    def run(**arguments):
        async def story():
            await test(Stage(), **arguments)

        run_virtual(story(), limit_s=20_000)

    signature = inspect.signature(test)
    run.__signature__ = signature.replace(parameters=list(signature.parameters.values())[1:])
    return functools.update_wrapper(run, test, assigned=("__name__", "__doc__"), updated=())


class Stage(World):
    """All services, under the checker, with one node. The set is `train` in `default`."""

    def __init__(self, seed=1):
        super().__init__(seed)
        self.checker = Checker(self)
        self.api.add(NODES, objects.node("n0", cpu="8"))
        self.made, self.deleted = [], []
        self.cluster.observe(self._count)

    def _count(self, write):
        if write.resource == PODS and write.before is None:
            self.made.append(write.after["metadata"]["name"])
        elif write.resource == PODS and write.after is None:
            self.deleted.append(write.before["metadata"]["name"])

    async def run_set(self, *groups, **spec):
        self.api.add(WORKER_SETS, worker_set(*groups, **spec))
        self.start_all()
        await self.settle()

    @property
    def found(self):
        return self.api.get(WORKER_SETS, "default", "train")

    def edit(self, group_name=None, **fields):
        spec = copy.deepcopy(self.found["spec"])
        groups = {each["name"]: each for each in spec["groups"]}
        (groups[group_name] if group_name else spec).update(fields)
        self.api.patch(WORKER_SETS, "default", "train", {"spec": spec})

    def phase(self, group_name=None):
        return phase_of(self.found, group_name)

    def condition(self, kind, group_name=None):
        return conditions_of(self.found, group_name).get(kind, {})

    def pods(self):
        """The pods that are not terminating, by host name."""
        found = self.api.items(PODS)
        living = [pod for pod in found if "deletionTimestamp" not in pod["metadata"]]
        return {pod["spec"].get("hostname"): pod for pod in living}

    def uids(self):
        return {host: pod["metadata"]["uid"] for host, pod in self.pods().items()}

    def name_of(self, host):
        return self.pods()[host]["metadata"]["name"]

    def pin(self, name, pinned=True):
        """A finalizer keeps a deleted pod terminating."""
        finalizers = ["test.example/pin"] if pinned else None
        self.api.patch(PODS, "default", name, {"metadata": {"finalizers": finalizers}})

    def logged(self, kind):
        records = (json.loads(entry.data) for entry in self.log.entries)
        return [event for record in records for event in record["events"] if event["type"] == kind]

    def warnings(self):
        return [
            (event["reason"], event["message"])
            for event in self.api.items(EVENTS)
            if event["type"] == "Warning" and event["involvedObject"]["kind"] == "WorkerSet"
        ]

    def intercept(self, verb, resource, interfere):
        """`interfere(name, land)` stands in for each such call of a service."""
        original = getattr(self.api, verb)

        def call(called, namespace, target, *more, **options):
            def land():
                return original(called, namespace, target, *more, **options)

            if called != resource or self.network.landing is None:
                return land()
            return interfere(
                target if isinstance(target, str) else target["metadata"]["name"], land
            )

        setattr(self.api, verb, call)
        return lambda: setattr(self.api, verb, original)

    def leave_unanswered(self, verb, resource):
        """Such calls get no answer. The list gains a function for each, which makes it land."""
        unanswered = []

        def hang(name, land):
            unanswered.append(land)
            raise Unavailable("no answer")

        self.intercept(verb, resource, hang)
        return unanswered

    def lag_watch(self, role, resource):
        """Call it before the role starts. While `lag.on`, that watch delivers nothing."""
        make, lag = self.roles[role], Lag()

        def with_lag(kube):
            watch = kube.watch

            async def late(watched, *arguments):
                async with aclosing(watch(watched, *arguments)) as batches:
                    async for changes in batches:
                        while lag.on and watched == resource:
                            await asyncio.sleep(0.1)
                        yield changes

            kube.watch = late
            return make(kube)

        self.roles[role] = with_lag
        return lag


class Lag:
    on = False
