"""Peak memory with pods as StatefulSets make them, beside kube-scheduler on the same API server.

Wakeline is measured over its whole life: a first sync, new eras, and a restart from snapshots.
"""

import argparse
import json
import time

import psutil
from harness import ControlPlane, KubeScheduler, Wakeline, create, node, pod, save, until

from support.objects import stateful_pod

# Long enough for a snapshot.
SETTLE_S = 15


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nodes", type=int, default=5000)
    parser.add_argument("--pods", type=int, default=150_000)
    parser.add_argument("--eras", type=int, default=3)
    parser.add_argument("--save", help="Write the results to this JSON file.")
    asked = parser.parse_args()
    results = {}

    def measure(title, contestant):
        # With a port, so that each scheduler builds its index of the pods that run.
        port = {"containerPort": 80, "hostPort": 8000 + len(results)}
        probe = pod(f"probe-{len(results)}")
        probe["spec"]["containers"][0]["ports"] = [port]
        plane.create(probe)
        until("a bind", lambda: plane.get(plane.path_of(probe))["spec"].get("nodeName"), 900)
        time.sleep(SETTLE_S)
        resident = sum(psutil.Process(p).memory_info().rss for p in contestant.processes().values())
        peaks = contestant.peak_mib()
        results[title] = {"peak_mib": peaks, "resident_mib": resident >> 20}
        print(f"{title}: peak MiB {peaks}; {resident >> 20} MiB in all afterwards", flush=True)

    with ControlPlane() as plane:
        create(plane, (node(f"n{n}", 32, "128Gi") for n in range(asked.nodes)))
        create(plane, (stateful_pod(number, asked.nodes) for number in range(asked.pods)))
        stored = json.dumps(plane.get(plane.path_of(stateful_pod(0, 1))), separators=(",", ":"))
        print(f"A pod has {len(stored):,} bytes of JSON.", flush=True)
        with KubeScheduler(plane) as peer:
            peer.start()
            measure(peer.name, peer)
        with Wakeline(plane) as wakeline:
            wakeline.start()
            measure("Wakeline, first sync", wakeline)
            for era in range(1, asked.eras + 1):
                assert wakeline.services.run("reset").returncode == 0
                measure(f"Wakeline, after era {era}", wakeline)
            wakeline.kill()
            wakeline.start()
            measure("Wakeline, restarted", wakeline)
    save(asked.save, results)


if __name__ == "__main__":
    main()
