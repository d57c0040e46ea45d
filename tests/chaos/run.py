"""Churns work beside a backlog, on a real API server and three NATS servers, under faults."""

import argparse
import random
import tempfile
from collections import Counter, defaultdict
from contextlib import suppress
from pathlib import Path

from chaos.backlog import GPUS_PER_NODE, Backlog
from chaos.churn import SETS, Kubelet, Users, delete, gang_of
from chaos.faults import Deployment, Faults
from chaos.witness import GPU, NO_ANSWER, LogWitness, PodWitness, asked_by, label, node_of
from support.control_plane import ControlPlane
from support.nats import NatsCluster
from support.objects import node
from support.programs import until
from support.real_workers import install_crds

PATIENCE_S = 180


def waiting_units(witness):
    """The waiting pods that start together, each with whether there is room for them now."""
    pods, free = list(witness.pods.values()), witness.free_room()
    lonely = {node_of(pod) for pod in pods if label(pod, "loner")}
    members, units = Counter(map(gang_of, pods)), defaultdict(list)
    for pod in pods:
        if not node_of(pod):
            units[gang_of(pod) or pod["metadata"]["name"]].append(pod)
    for unit in units.values():
        first = unit[0]
        nodes = [name for name in free if not (label(first, "loner") and name in lonely)]
        size = int(first["metadata"].get("annotations", {}).get("wakeline.dev/gang-size", 0))
        complete = members[gang_of(first)] >= size
        asked = asked_by(first).items()
        places = sum(min(free[name][what] // count for what, count in asked) for name in nodes)
        yield unit, complete and places >= len(unit)


def nothing_is_stranded(witness):
    return not any(fits for _, fits in waiting_units(witness))


def settled(witness):
    """Work that cannot start may hold nodes back, which is no fault. So it is withdrawn."""
    if nothing_is_stranded(witness):
        return True
    for pod in [pod for unit, fits in waiting_units(witness) if not fits for pod in unit]:
        with suppress(*NO_ANSWER):
            delete(witness.plane, pod)
    return False


def sets_have_their_pods(witness):
    wanted = {
        each["metadata"]["uid"]: 0 if group["suspend"] else group["replicas"]
        for each in witness.plane.items(SETS)
        for group in each["spec"]["groups"]
    }
    owners = (pod["metadata"].get("ownerReferences", ()) for pod in list(witness.pods.values()))
    return Counter(owner["uid"] for each in owners for owner in each) == Counter(wanted)


def log_equals_kubernetes(services, witness):
    logged = {pod["uid"]: pod["node"] for pod in services.ask("replay")["pods"]}
    return logged == {uid: node_of(pod) for uid, pod in list(witness.pods.items())}


def chaos(plane, folder, *, seconds, seed, gap_s, tell):
    """Returns the counts of what was done. Raises AssertionError on a violation."""
    install_crds(plane)
    node_room = {f"n{number}": {"cpu": 8, GPU: GPUS_PER_NODE} for number in range(12)}
    plane.create_all(
        node(name, room["cpu"], "64Gi", resources={GPU: room[GPU]})
        for name, room in node_room.items()
    )
    plane.run_controller_manager()
    with (
        NatsCluster(folder / "nats") as nats,
        Deployment(folder, plane, nats) as deployment,
        PodWitness(plane, node_room) as witness,
        Kubelet(witness),
    ):
        backlog = Backlog(witness, random.Random(seed))
        backlog.fill()
        deployment.start()
        faults, services = Faults(deployment, random.Random(seed)), deployment.services
        with LogWitness(nats.url) as log:
            with Users(witness, random.Random(seed)), backlog:
                until("the first bind", lambda: witness.first_node.keys() - backlog.born_bound)
                faults.run(seconds, gap_s, tell)
            left_waiting = len(backlog.waiting())
            checks = {
                "each WorkerSet to have its pods": lambda: sets_have_their_pods(witness),
                "no pod that fits to be waiting": lambda: settled(witness),
                "the log to equal Kubernetes": lambda: log_equals_kubernetes(services, witness),
            }
            for what, holds in checks.items():
                until(what, holds, PATIENCE_S)
        services.check_running()
        assert witness.violations == []
        assert log.lost() == [], "records that were read back have been lost"
        for name, child in services.children.items():
            assert "Traceback" not in child.output(), f"{name} crashed"
            assert "no longer holds all" not in child.output(), f"{name} saw records lost"
        return {
            "faults": faults.counts.total(),
            **faults.counts,
            "binds": len(witness.first_node.keys() - backlog.born_bound),
            "binds from the backlog": len(witness.first_node.keys() & backlog.submitted),
            "left in the backlog": left_waiting,
            "records": len(log.hashes),
        }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=20)
    parser.add_argument("--seed", type=int, default=1, help="Picks the faults, not their timing.")
    parser.add_argument("--gap", type=float, default=3.5, help="Mean seconds between faults.")
    asked = parser.parse_args()
    folder = Path(tempfile.mkdtemp(prefix="wakeline-chaos-"))
    print(f"Logs are kept in {folder}", flush=True)
    with ControlPlane(folder / "kube") as plane:
        seconds = asked.minutes * 60
        done = chaos(plane, folder, seconds=seconds, seed=asked.seed, gap_s=asked.gap, tell=print)
    print("No violation:", ", ".join(f"{count:,} {what}" for what, count in done.items()))


if __name__ == "__main__":
    main()
