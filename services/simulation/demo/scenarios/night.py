"""A bad night on call: nine everyday incidents, among work that goes well."""

import orjson

from wakeline.events.base import SCHEDULER
from wakeline.services.common.kube.interface import JOBS, NODES, PODS
from wakeline.services.common.kube.reading.batch import DISRUPTION_BUDGETS
from wakeline.services.common.kube.reading.workloads import DEPLOYMENTS
from wakeline.services.common.query.incidents.listing import incidents
from wakeline.services.common.query.indexed import IndexedLog
from wakeline.services.simulation.cluster.store import key_of
from wakeline.services.simulation.demo import kubernetes as play_as
from wakeline.services.simulation.demo.kubernetes import App, condition
from wakeline.services.simulation.demo.stage import Stage
from wakeline.services.simulation.objects import HOSTNAME, node
from wakeline.services.simulation.world import World

LASTS_S = 600
_STAGED = {
    *("node_failure", "out_of_memory", "image_pull", "job_failed", "preemption"),
    *("quota", "drain_blocked", "long_wait", "outage"),
}
_OVER_QUOTA = (
    'pods "search-7d9c5b-x2v4q" is forbidden: exceeded quota: compute, '
    "requested: requests.cpu=500m, used: requests.cpu=1, limited: requests.cpu=1"
)


async def play(stage: Stage) -> None:
    world, api = stage.world, stage.world.api
    stage.act("A quiet evening")
    for name in ("cpu-1", "cpu-2", "cpu-3"):
        api.add(NODES, node(name, "8", "32Gi", labels={"pool": "db" if name == "cpu-3" else "web"}))
    api.add(NODES, node("gpu-1", "16", "64Gi", gpus=4))
    web = {"cpu": "500m", "memory": "256Mi", "nodeSelector": {"pool": "web"}}
    ledger = App(api, DEPLOYMENTS, "shop/ledger", 4, **web)
    cart = App(api, DEPLOYMENTS, "shop/cart", 3, **web | {"nodeSelector": {HOSTNAME: "cpu-2"}})
    front = App(api, DEPLOYMENTS, "shop/front", 2, **web | {"nodeSelector": {HOSTNAME: "cpu-2"}})
    search = App(api, DEPLOYMENTS, "find/search", 2, **web | {"nodeSelector": {HOSTNAME: "cpu-2"}})
    db = App(api, DEPLOYMENTS, "shop/db", 2, cpu="2", memory="8Gi", nodeSelector={"pool": "db"})
    sweep = App(api, JOBS, "ml/sweep", 2, cpu="2", memory="8Gi", gpus=2)
    budget = {"minAvailable": 2, "selector": {"matchLabels": {"app": "db"}}}
    api.add(DISRUPTION_BUDGETS, {"metadata": {"name": "db", "namespace": "shop"}, "spec": budget})
    world.start_all()
    await _pass(world, 10, ledger, cart, front, search, db, sweep)
    stage.say(f"{len(api.items(PODS))} pods of six workloads run on four nodes.")

    stage.act("The night")
    stage.say(
        "The demo plays the kubelets and Kubernetes' controllers. Wakeline only sees objects."
    )
    App(api, JOBS, "ml/pretrain", 1, cpu="8", memory="32Gi", gpus=8).report()
    # A scale-down, which is no incident.
    search.scale(1)
    api.delete(PODS, *key_of(search.pods()[0]))
    await _pass(world, 20, search)
    await _kill_a_node(world, ledger)
    await _break_workloads(world, cart, front)
    search.scale(4)
    search.add_pod()
    await _pass(world, 5)
    search.report(condition("ReplicaFailure", "True", "FailedCreate", api.timestamp(), _OVER_QUOTA))
    urgent = App(api, JOBS, "ml/retrain", 1, cpu="2", memory="8Gi", gpus=2, priority=1000)
    await world.until(lambda: len(sweep.pods()) < 2)
    sweep.add_pod()
    await _pass(world, 5, urgent, sweep)
    api.patch(NODES, "", "cpu-3", {"spec": {"unschedulable": True}})
    await _pass(world, 10)
    world.crash(SCHEDULER)
    await _pass(world, 20)
    world.start(SCHEDULER)
    await _pass(world, 120)
    api.add(NODES, node("cpu-4", "8", "32Gi", labels={"pool": "web"}))
    await world.settle()

    stage.act("What Wakeline makes of its log")
    stage.conclude = lambda indexed: _conclude(stage, indexed)
    stage.suggest("incidents", "what went wrong, worst first")
    stage.suggest("why node/cpu-1", "the dead node, and what became of its pods")
    stage.suggest("why deployment/cart", "from a Deployment to its pods")
    stage.suggest("why job/report", "why the Job failed")
    stage.suggest("events --warnings -l app=front", "the trouble of one application")


async def _conclude(stage: Stage, indexed: IndexedLog) -> None:
    found = (await incidents(indexed)).incidents
    for each in found:
        stage.say(f"{each.since[11:19]} {each.summary}")
    kinds = sorted(each.kind for each in found)
    stage.prove(
        kinds == sorted(_STAGED), f"That is {len(found)} incidents, for 9 that were staged."
    )


async def _pass(world: World, seconds: float, *apps: App) -> None:
    await world.run_for(seconds)
    for app in apps:
        app.report()


async def _kill_a_node(world: World, ledger: App) -> None:
    play_as.lose_node(world.api, "cpu-1")
    await _pass(world, 30)
    # The successors take this long to start.
    usual_s, world.kubelet.start_s = world.kubelet.start_s, 41
    for found in ledger.pods("cpu-1"):
        play_as.evict_for_taint(world.api, found)
        ledger.add_pod()
    await _pass(world, 45, ledger)
    world.kubelet.start_s = usual_s


async def _break_workloads(world: World, cart: App, front: App) -> None:
    api = world.api
    deployed = {"specversion": "1.0", "type": "ci.deployed", "source": "ci", "id": "build-812"}
    deployed |= {"subject": "deployment/shop/front", "time": api.timestamp()}
    await world.log.append("app-ci", orjson.dumps(deployed | {"data": {"tag": "1.1-hotfx"}}))
    # This pod's container never starts.
    usual_s, world.kubelet.start_s = world.kubelet.start_s, 10 * LASTS_S
    front.image = front.image.replace("1.0", "1.1-hotfx")
    broken = front.add_pod()
    await _pass(world, 5, front)
    world.kubelet.start_s = usual_s
    missing = play_as.waiting("ErrImagePull", f"{front.image}: not found")
    play_as.report_pod(api, broken, "Pending", missing)
    report = App(api, JOBS, "shop/report", 0, memory="1Gi", nodeSelector={"pool": "web"})
    for restarts in (1, 2):
        attempt = report.add_pod()
        await _pass(world, 20, report)
        play_as.report_pod(api, attempt, "Failed", play_as.exited("Error", 2, api.timestamp()))
        for found in cart.pods():
            killed = play_as.exited("OOMKilled", 137, api.timestamp())
            looping = play_as.waiting("CrashLoopBackOff")
            play_as.report_pod(
                api, found, "Running", looping, lastState=killed, restartCount=restarts
            )
    report.report(condition("Failed", "True", "BackoffLimitExceeded", api.timestamp()))
    await _pass(world, 30, cart)
