"""From starting all killed services to the first new bind, in a large cluster; memory; and rest.

Wakeline is measured both ways: resuming its pod watch, and listing after an API server restart has
thrown the watch history away.
"""

import argparse
import itertools
import time
from collections import defaultdict

from harness import (
    BindTimes,
    ControlPlane,
    KubeScheduler,
    Wakeline,
    create,
    node,
    pod,
    save,
    spread,
)

NAMES = (f"new-{number}" for number in itertools.count())
# Long enough for a snapshot and a cursor, as after any time in service.
SETTLE_S = 15


def resident(number, node_count):
    """Pods in applications of 50, with 20 sizes among them."""
    app = f"a{number // 50}"
    labels = {"app": app, "wakeline.dev/application": app}
    cpu = f"{100 + number // 50 % 20 * 10}m"
    return pod(f"p{number}", cpu, labels=labels, nodeName=f"n{number % node_count}")


def first_bind_s(plane, contestant):
    with BindTimes(plane) as binds:
        plane.create(pod(next(NAMES)))
        began = time.monotonic()
        contestant.start()
        return binds.wait_for(1, quiet_s=600) - began


def restart(plane, contestant, *, lose_history=False):
    contestant.kill()
    if lose_history:
        plane.create(pod(next(NAMES), scheduler="nobody"))
        plane.restart_api_server()
        plane.get("/api/v1/pods?limit=1&resourceVersion=0&fieldSelector=spec.nodeName%3D")
    time.sleep(2)
    took_s = first_bind_s(plane, contestant)
    time.sleep(2)
    return {"first_bind_s": took_s, "peak_mib": contestant.peak_mib()}


def at_rest(wakeline, seconds):
    def records():
        return wakeline.nats.stream()["state"]["last_seq"]

    cpu_before, records_before = wakeline.cpu_s(), records()
    time.sleep(seconds)
    shares = {n: 100 * (s - cpu_before[n]) / seconds for n, s in wakeline.cpu_s().items()}
    return {"percent_of_core": shares, "records": records() - records_before, "seconds": seconds}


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
        with KubeScheduler(plane) as peer:
            results[peer.name] = [restart(plane, peer) for _ in range(asked.runs)]
        with Wakeline(plane) as wakeline:
            results["Wakeline, empty log"].append(restart(plane, wakeline))
            time.sleep(SETTLE_S)
            results["Wakeline, resuming"] = [restart(plane, wakeline) for _ in range(asked.runs)]
            rest = at_rest(wakeline, asked.rest_seconds)
            results["Wakeline, listing"].append(restart(plane, wakeline, lose_history=True))
    for who, runs in results.items():
        seconds = spread([run["first_bind_s"] for run in runs], 1)
        memory = spread([run["peak_mib"]["all"] for run in runs])
        print(f"{who}: first bind after {seconds} s, {memory} MiB")
    shares = ", ".join(f"{name} {share:.2f}%" for name, share in rest["percent_of_core"].items())
    print(f"At rest for {rest['seconds']} s: {shares} of a core; {rest['records']} records")
    save(asked.save, {"restarts": results, "rest": rest})


if __name__ == "__main__":
    main()
