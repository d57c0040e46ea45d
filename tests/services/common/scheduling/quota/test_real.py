"""A YuniKorn user's first day, on a real API server."""

import pytest

from support import objects
from support.programs import until
from support.queues import queue, queue_file
from support.services import Services
from wakeline.services.controller.queues import queue_config_map

pytestmark = pytest.mark.real

CONFIG_MAP = "/api/v1/namespaces/wakeline-system/configmaps/wakeline-queues"


def batch(vcore):
    return queue_file(queue("batch", max={"vcore": vcore}, properties={"colour": "red"}))


def test_yunikorns_file_and_labels_work_in_one_node_pool(real_cluster, tmp_path):
    api = real_cluster

    def submit(name, path="root.batch"):
        labels = {"applicationId": "etl", "queue": path}
        api.create(objects.pod(name, "1", scheduler="yunikorn", labels=labels))

    def write(text):
        api.patch(CONFIG_MAP, {"data": {"queues.yaml": text}})

    def condition(name):
        status = api.get(f"/api/v1/namespaces/default/pods/{name}")["status"]
        return next((c for c in status.get("conditions", ()) if c["type"] == "PodScheduled"), None)

    def bound():
        return {name: node for name, node in api.placements().items() if node}

    api.create(objects.node("ours", "4", labels={"pool": "batch"}))
    api.create(objects.node("theirs", "64"))
    api.apply(objects.namespace("wakeline-system"))
    api.create(queue_config_map(batch(2)))
    for name in ("p0", "p1", "p2"):
        submit(name)
    submit("lost", "root.typo")
    with Services(tmp_path, tmp_path / "log.db", api.kubeconfig) as services:
        services.start("up", "--scheduler-name", "yunikorn", "--node-selector", "pool=batch")

        def report():
            return services.ask("status")["queues"]

        until("two pods are bound", lambda: len(bound()) == 2)
        (waiting,) = {"p0", "p1", "p2"} - bound().keys()
        why = until("the third has a reason", lambda: condition(waiting))
        assert (why["status"], why["reason"]) == ("False", "QuotaFull")
        assert "queue root.batch is limited to 2 cpu" in why["message"]
        assert until("the lost pod has one", lambda: condition("lost"))["reason"] == "UnknownQueue"

        write(batch(3))
        until("the third is bound", lambda: len(bound()) == 3)

        write("partitions:\n- name: default\n  queus: []\n")
        refusal = until("the file is refused", lambda: report()["refusal"])
        assert refusal["line"] == 3
        assert "'queus'" in refusal["cause"]
        assert "'queus'" in services.run("status").stdout
        assert "'colour'" in report()["warnings"][0]
        submit("p3")
        assert "limited to 3 cpu" in until("a new pod waits", lambda: condition("p3"))["message"]

        api.delete(CONFIG_MAP)
        until("the pool is full", lambda: len(bound()) == 4)
        (left,) = {"p3", "lost"} - bound().keys()
        until("the last lacks a node", lambda: condition(left)["reason"] == "Unschedulable")
        assert set(bound().values()) == {"ours"}
        services.check_running()
