"""Binds a second from a cold start, beside kube-scheduler and bare bind calls.

The pods wait in a new API server. The clock runs from starting the processes to the last bind.

In Wakeline's favour, NATS runs before the clock starts, with one replica on loopback, and two cores
make kube-scheduler's parallel filters compete with the API server. Wakeline also holds its
`Scheduled` events back until the binds are done, so the time until those are written is given too.
In kube-scheduler's favour, its rate limit is lifted and leader election is off. The bare calls have
no start-up, list or watch. Nothing throttles any client, and etcd does not sync to disk.

The Alibaba trace asks for more than there is, so its run ends at the last bind before five quiet
seconds.
"""

import argparse
import csv
import time
from collections import defaultdict

from harness import (
    BindTimes,
    ControlPlane,
    KubeScheduler,
    Wakeline,
    bare_binds_s,
    cpu_of,
    create,
    devices,
    node,
    pod,
    ratios,
    save,
    shared_path,
    spread,
)

ZONE = "topology.kubernetes.io/zone"
GPU = "nvidia.com/gpu"
QUEUES = """
partitions:
- name: default
  placementrules: [{name: provided}]
  queues:
  - name: root
    submitacl: '*'
    queues:
""" + "".join(
    f"    - {{name: q{n}, resources: {{guaranteed: {{vcore: 100}}, max: {{vcore: 5000}}}}}}\n"
    for n in range(4)
)


def plain(number):
    return pod(f"p{number}", labels={"app": f"a{number // 100}"})


def anti_affinity(number):
    labels = {"app": f"a{number // 100}"}
    term = {"labelSelector": {"matchLabels": labels}, "topologyKey": "kubernetes.io/hostname"}
    rule = {"podAntiAffinity": {"requiredDuringSchedulingIgnoredDuringExecution": [term]}}
    return pod(f"p{number}", labels=labels, affinity=rule)


def zone_spread(number):
    labels = {"app": f"a{number // 100}"}
    rule = {"maxSkew": 1, "topologyKey": ZONE, "whenUnsatisfiable": "DoNotSchedule"}
    rules = [rule | {"labelSelector": {"matchLabels": labels}}]
    return pod(f"p{number}", labels=labels, topologySpreadConstraints=rules)


def gangs(number):
    gang = number // 20
    labels = {"wakeline.dev/gang": f"g{gang}", "wakeline.dev/application": f"g{gang}"}
    labels["wakeline.dev/queue"] = f"root.q{gang % 4}"
    return pod(f"p{number}", labels=labels, annotations={"wakeline.dev/gang-size": "20"})


SHAPES = {"plain": plain, "anti-affinity": anti_affinity, "spread": zone_spread, "gangs": gangs}
WORKLOADS = [*SHAPES, "claims", "alibaba"]


def claims(node_count, pod_count):
    """Nodes with eight GPUs of one of two models, and a claim for each pod that selects one."""
    offers, asks = [devices.device_class()], []
    for n in range(node_count):
        gpus = [devices.device(f"gpu{i}", model=n % 2, uuid=f"GPU-{n}-{i}") for i in range(8)]
        offers.append(devices.resource_slice(f"n{n}", gpus))
    for n in range(pod_count):
        request = devices.request(f"{devices.MINE}.model == {n % 2}")
        asks += [devices.claim(f"p{n}", request), devices.using(f"p{n}")]
    return [node(f"n{n}", 32, "128Gi") for n in range(node_count)] + offers, asks


def alibaba():
    def rows(name):
        with shared_path("data", "alibaba-gpu-2023", name).open() as file:
            return list(csv.DictReader(file))

    def amounts(row):
        return f"{row['cpu_milli']}m", f"{row['memory_mib']}Mi"

    nodes = [
        node(row["sn"], *amounts(row), resources={GPU: row["gpu"]})
        for row in rows("openb_node_list_all_node.csv")
    ]
    pods = [
        pod(row["name"], *amounts(row), resources={GPU: row["num_gpu"]})
        for row in rows("openb_pod_list_default.csv")
    ]
    return nodes, pods


def workload(name, node_count, pod_count):
    if name == "alibaba":
        return alibaba()
    if name == "claims":
        return claims(node_count // 2, pod_count // 5)
    nodes = [node(f"n{n}", 32, "128Gi", labels={ZONE: f"z{n % 5}"}) for n in range(node_count)]
    return nodes, [SHAPES[name](number) for number in range(pod_count)]


def measure(name, contestant_type, nodes, pods):
    with ControlPlane() as plane:
        create(plane, [*nodes, *pods])
        pods = [each for each in pods if each["kind"] == "Pod"]
        if name == "gangs":
            where = {"name": "wakeline-queues", "namespace": "wakeline-system"}
            core = {"apiVersion": "v1"}
            plane.create(core | {"kind": "Namespace", "metadata": {"name": where["namespace"]}})
            data = {"queues.yaml": QUEUES}
            plane.create(core | {"kind": "ConfigMap", "metadata": where, "data": data})
        servers = (plane.api_server.pid, plane.etcd.pid)
        with BindTimes(plane) as binds:
            servers_before_s = cpu_of(*servers)
            if contestant_type is None:
                took_s = bare_binds_s(plane, [each["metadata"]["name"] for each in nodes])
                servers_s = cpu_of(*servers) - servers_before_s
                return {"per_s": len(pods) / took_s, "bound": len(pods), "servers_cpu_s": servers_s}
            with contestant_type(plane) as contestant:
                began = time.monotonic()
                contestant.start()
                # Demand exceeds supply in the trace, so its run ends when binds do.
                ended = binds.wait_for(len(pods), quiet_s=5 if name == "alibaba" else 60)
                assert name == "alibaba" or len(binds.by_name) == len(pods), "some were not bound"
                found = {
                    "per_s": len(binds.by_name) / (ended - began),
                    "bound": len(binds.by_name),
                    "first_bind_s": min(binds.by_name.values()) - began,
                    "peak_mib": contestant.peak_mib()["all"],
                    "own_cpu_s": sum(contestant.cpu_s().values()),
                    "servers_cpu_s": cpu_of(*servers) - servers_before_s,
                }
                if name == "plain":
                    found["events_by_last_bind"] = event_count(plane)
                    found["per_s_with_events"] = len(pods) / (last_event(plane, len(pods)) - began)
                    found["events_in_all"] = event_count(plane)
                return found


def event_count(plane):
    page = plane.get("/api/v1/namespaces/default/events?limit=1")
    return len(page["items"]) + page["metadata"].get("remainingItemCount", 0)


def last_event(plane, expected):
    """When the last Kubernetes event was seen. A scheduler may drop some."""
    count, grew_at = event_count(plane), time.monotonic()
    while count < expected and time.monotonic() - grew_at < 3:
        time.sleep(0.2)
        if (now := event_count(plane)) > count:
            count, grew_at = now, time.monotonic()
    return grew_at


def report(name, field):
    for who, runs in field.items():
        figures = (
            f"{key} {spread([run[key] for run in runs], 1 if runs[0][key] < 100 else 0)}"
            for key in runs[0]
        )
        print(f"{name}, {who}: {'; '.join(figures)}", flush=True)
    rates = {who: [run["per_s"] for run in runs] for who, runs in field.items()}
    for who in list(rates)[1:]:
        print(f"{name}, Wakeline over {who}: {ratios(rates['Wakeline'], rates[who])}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", help=f"Of {WORKLOADS}; default all.")
    parser.add_argument("--nodes", type=int, default=1000, help="Claims get half.")
    parser.add_argument("--pods", type=int, default=10_000, help="Claims get a fifth.")
    parser.add_argument("--runs", type=int, default=3, help="Plain gets two more.")
    parser.add_argument("--alone", action="store_true", help="Run no peer, as when profiling.")
    parser.add_argument("--save", help="Write every run to this JSON file.")
    asked = parser.parse_args()
    results = defaultdict(lambda: defaultdict(list))
    for name in asked.workloads or WORKLOADS:
        nodes, pods = workload(name, asked.nodes, asked.pods)
        field = {"Wakeline": Wakeline}
        if name != "gangs" and not asked.alone:
            field["kube-scheduler"] = KubeScheduler
        if name == "plain" and not asked.alone:
            field["bare binds"] = None
        for _ in range(asked.runs + 2 * (name == "plain")):
            for who, contestant_type in field.items():
                results[name][who].append(measure(name, contestant_type, nodes, pods))
        report(name, results[name])
    save(asked.save, results)


if __name__ == "__main__":
    main()
