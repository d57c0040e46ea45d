"""GPUs allocated on the Alibaba trace, by Wakeline's two node policies and by kube-scheduler.

All pods wait at once, and demand exceeds supply. kube-scheduler runs with its default profile on a
real API server. Wakeline's fit rules get the same pods, in the same order, with no server.
The trace is from Weng et al., "Beware of Fragmentation", USENIX ATC 2023.
"""

import argparse

from binds import GPU, alibaba
from harness import BindTimes, ControlPlane, KubeScheduler, create, save

from support.placing import Placing
from support.scene import Scene, fact_of
from wakeline.services.common.scheduling.nodes.placer import Choice
from wakeline.services.common.scheduling.nodes.ranking import PACK, SPREAD


def placed_by_wakeline(nodes, pods, policy):
    placer, placed = Placing(Scene(*nodes).state), []
    for fact in map(fact_of, pods):
        if isinstance(choice := placer.select_node(fact, policy), Choice):
            placer.assume(fact, choice.node)
            placed.append(fact.name)
    return placed


def placed_by_kube_scheduler(nodes, pods):
    with ControlPlane() as plane:
        create(plane, [*nodes, *pods])
        with BindTimes(plane) as binds, KubeScheduler(plane) as scheduler:
            scheduler.start()
            binds.wait_for(len(pods), quiet_s=20)
        return list(binds.by_name)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--every", type=int, default=1, help="Take every Nth node and pod only.")
    parser.add_argument("--save", help="Write the results to this JSON file.")
    asked = parser.parse_args()
    nodes, pods = (each[:: asked.every] for each in alibaba())
    gpus = {fact.name: fact.spec.requests.get(GPU, 0) for fact in map(fact_of, pods)}
    supply = sum(fact_of(each).allocatable[GPU] for each in nodes)
    field = {
        "Wakeline, spreading": lambda: placed_by_wakeline(nodes, pods, SPREAD),
        "Wakeline, packing": lambda: placed_by_wakeline(nodes, pods, PACK),
        "kube-scheduler": lambda: placed_by_kube_scheduler(nodes, pods),
    }
    results = {}
    for who, place in field.items():
        placed = place()
        taken = sum(gpus[name] for name in placed)
        results[who] = {"gpus": taken, "pods": len(placed)}
        print(f"{who}: {taken:,} of {supply:,} GPUs, {len(placed):,} of {len(pods):,} pods")
    save(asked.save, results)


if __name__ == "__main__":
    main()
