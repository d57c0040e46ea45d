"""From starting all killed services to the first new bind, in a large cluster; memory; and rest.

Wakeline is measured both ways: resuming its pod watch, and listing after an API server restart has
thrown the watch history away.

In Wakeline's favour, NATS stays up, the data directories survive, little changes in the outage, and
an unbound pod waits, without which the shim would list.
"""

import argparse
import functools
import itertools
import time
from collections import defaultdict

from harness import (
    BindTimes,
    ControlPlane,
    KubeScheduler,
    Wakeline,
    cpu_of,
    create,
    node,
    pod,
    ratios,
    save,
    spread,
)

NAMES = (f"new-{number}" for number in itertools.count())
# Long enough for a snapshot and a cursor, as after any time in service.
SETTLE_S = 15
IDLE_CPU_S = 0.2
# 5,000 kubelets that each report every five minutes.
REPORTS_PER_S = 17
LISTED, RESUMED = "by a list", "from its cursor"


def resident(number, node_count):
    """Pods in applications of 50, with 20 sizes among them."""
    app = f"a{number // 50}"
    labels = {"app": app, "wakeline.dev/application": app}
    cpu = f"{100 + number // 50 % 20 * 10}m"
    return pod(f"p{number}", cpu, labels=labels, nodeName=f"n{number % node_count}")


def await_idle(plane):
    """The API server takes seconds of both cores to collect the garbage of the run before."""
    spent_s = 0
    while (now_s := cpu_of(plane.api_server.pid)) - spent_s > IDLE_CPU_S:
        spent_s = now_s
        time.sleep(1)


def first_bind_s(plane, contestant):
    await_idle(plane)
    with BindTimes(plane) as binds:
        plane.create(pod(next(NAMES)))
        began = time.monotonic()
        contestant.start()
        return binds.wait_for(1, quiet_s=600) - began


def restart(plane, contestant):
    """It is left running."""
    contestant.kill()
    time.sleep(1)
    took_s = first_bind_s(plane, contestant)
    time.sleep(2)
    return {"first_bind_s": took_s, "peak_mib": contestant.peak_mib()}


def restart_wakeline(plane, wakeline, how):
    found = restart(plane, wakeline)
    syncs = wakeline.services.run("events", "--type", "sync.completed").stdout.splitlines()
    last = [line for line in syncs if "sync of pods" in line][-1]
    assert how in last, last
    return found


def lose_watch_history(plane):
    plane.create(pod(next(NAMES), scheduler="nobody"))
    plane.restart_api_server()
    plane.get("/api/v1/pods?limit=1&resourceVersion=0&fieldSelector=spec.nodeName%3D")


def report_status(plane, asked, number):
    """What kubelets write without anything having changed that a scheduler needs."""
    now = time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())
    ready = {"conditions": [{"type": "Ready", "status": "True", "lastHeartbeatTime": now}]}
    plane.patch(f"/api/v1/nodes/n{number % asked.nodes}/status", {"status": ready})
    path = f"/api/v1/namespaces/default/pods/p{number % asked.pods}/status"
    plane.patch(path, {"status": {"message": f"probed at {now}"}})


def at_rest(wakeline, seconds, make_noise=lambda number: None):
    def records():
        return wakeline.nats.stream()["state"]["last_seq"]

    cpu_before, records_before, began = wakeline.cpu_s(), records(), time.monotonic()
    for number in range(seconds * REPORTS_PER_S):
        make_noise(number)
        time.sleep(max(0, began + (number + 1) / REPORTS_PER_S - time.monotonic()))
    took_s = time.monotonic() - began
    shares = {n: 100 * (s - cpu_before[n]) / took_s for n, s in wakeline.cpu_s().items()}
    return {"percent_of_core": shares, "records": records() - records_before, "seconds": took_s}


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=5000)
    parser.add_argument("--pods", type=int, default=150_000)
    parser.add_argument("--runs", type=int, default=3)
    parser.add_argument("--rest-seconds", type=int, default=60)
    parser.add_argument("--save", help="Write every run to this JSON file.")
    asked = parser.parse_args()
    results = defaultdict(list)
    with ControlPlane() as plane:
        create(plane, (node(f"n{n}", 32, "128Gi") for n in range(asked.nodes)))
        create(plane, (resident(number, asked.nodes) for number in range(asked.pods)))
        with KubeScheduler(plane) as peer, Wakeline(plane) as wakeline:
            results["Wakeline, empty log"].append(restart_wakeline(plane, wakeline, LISTED))
            time.sleep(SETTLE_S)
            # Again, so that the cost of taking a snapshot is in it.
            results["Wakeline, empty log"][0]["peak_mib"] = wakeline.peak_mib()
            for _ in range(asked.runs):
                wakeline.kill()
                results[peer.name].append(restart(plane, peer))
                peer.kill()
                results["Wakeline, resuming"].append(restart_wakeline(plane, wakeline, RESUMED))
            time.sleep(SETTLE_S)
            noise = functools.partial(report_status, plane, asked)
            rest = {
                "At rest": at_rest(wakeline, asked.rest_seconds),
                "With status noise": at_rest(wakeline, asked.rest_seconds, noise),
            }
            for _ in range(asked.runs):
                wakeline.kill()
                lose_watch_history(plane)
                results["Wakeline, listing"].append(restart_wakeline(plane, wakeline, LISTED))
    for who, runs in results.items():
        seconds = spread([run["first_bind_s"] for run in runs], 1)
        memory = spread([run["peak_mib"]["all"] for run in runs])
        print(f"{who}: first bind after {seconds} s, {memory} MiB")
    times = {who: [run["first_bind_s"] for run in runs] for who, runs in results.items()}
    print(f"Resuming is sooner by {ratios(times[peer.name], times['Wakeline, resuming'])} times")
    for title, found in rest.items():
        shares = ", ".join(f"{name} {each:.2f}%" for name, each in found["percent_of_core"].items())
        print(f"{title}, {found['seconds']:.0f} s: {shares} of a core; {found['records']} records")
    save(asked.save, {"restarts": results, "rest": rest})


if __name__ == "__main__":
    main()
