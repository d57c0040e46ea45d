"""The dashboard on a real Prometheus, which scrapes real services on a real API server."""

import json
import re
import urllib.parse

import pytest
import yaml

from support import objects
from support.chart import CHART, ROOT, rendered
from support.child import Child
from support.programs import free_port, require_program, until
from support.queues import queue_file
from support.scraping import fetch
from support.services import Services
from support.teams import GPU, asks, team
from wakeline.services.controller.queues import queue_config_map

DASHBOARD = json.loads((CHART / "files/dashboard.json").read_text())
VARIABLES = {each["name"]: each for each in DASHBOARD["templating"]["list"]}
CONFIG_MAP = "/api/v1/namespaces/wakeline-system/configmaps/wakeline-queues"
QUEUES = queue_file(
    team("a", gpus=8, properties={"preemption.delay": "1s"}), team("b", max={GPU: 6})
)


def positive(value):
    return value > 0


# What each query of each panel must show, by its legend.
SHOWN = {
    "Roles with no leader": {"": 0},
    "Queue file refused": {"": 1},
    "$resource in use": {"": 3},
    "Waiting pods": {"": 1},
    "Longest wait": {"": positive},
    "Starved guarantee": {"": positive},
    "Use of $resource, guarantee and max": {"root.b": 3, "root.a guaranteed": 8, "root.b max": 6},
    "Borrowed $resource": {"root.a": 0, "root.b": 3},
    "Demand for $resource": {"root.a": 8, "root.b": 0},
    "Idle $resource that is held": {"root.a": 5, "root.b": 0},
    "Waiting pods by queue": {"root.a": 1, "root.b": 0},
    "Waiting pods by reason": {"Preempting": 1},
    "Wait of the pods that started in the last hour": {
        "root.b median": positive,
        "root.b 95%": positive,
    },
    "Longest wait by queue": {"root.a": positive, "root.b": 0},
    "Starved guarantees": {"root.a": positive},
    "Pods evicted in the last hour": {"root.b QueueGuarantee": positive},
    "Binds a second": {"binds": positive},
    "Records not yet read": {"scheduler": 0},
}


def test_the_chart_ships_the_dashboard_if_asked():
    key = ("ConfigMap", "wakeline-dashboard")
    assert key not in rendered()
    shipped = rendered("dashboard.enabled=true")[key]
    assert shipped["metadata"]["labels"]["grafana_dashboard"] == "1"
    assert [json.loads(text) for text in shipped["data"].values()] == [DASHBOARD]


def ask(port, path, **parameters):
    status, text = fetch(port, f"/api/v1/{path}?{urllib.parse.urlencode(parameters)}")
    assert status in (0, 503, 200), text
    return json.loads(text)["data"] if status == 200 else None


def query(port, expr):
    """With the variables as the dashboard opens."""
    expr = expr.replace("$queue", VARIABLES["queue"]["allValue"]).replace("$__rate_interval", "1m")
    expr = expr.replace("$resource", VARIABLES["resource"]["current"]["value"])
    return (ask(port, "query", query=expr) or {}).get("result", [])


def amiss(port, panel):
    lines = {}
    for target in panel["targets"]:
        for series in query(port, target["expr"]):
            legend = re.sub(r"{{(\w+)}}", r"{\1}", target["legendFormat"]).format(
                **series["metric"]
            )
            assert legend not in lines, "several processes report it, and it must be drawn once"
            lines[legend] = float(series["value"][1])
    right = (
        legend in lines and (wanted(lines[legend]) if callable(wanted) else wanted == lines[legend])
        for legend, wanted in SHOWN[panel["title"]].items()
    )
    return None if all(right) else (panel["title"], lines)


@pytest.mark.real
def test_a_reclaim_that_hangs_and_a_refused_file_show_everywhere(real_cluster, tmp_path):
    api, port = real_cluster, free_port()
    ports = {role: free_port() for role in ("controller", "shim", "scheduler")}
    targets = [{"targets": [f"127.0.0.1:{p}"], "labels": {"instance": r}} for r, p in ports.items()]
    job = {"job_name": "wakeline", "scrape_interval": "500ms", "static_configs": targets}
    (tmp_path / "prometheus.yaml").write_text(json.dumps({"scrape_configs": [job]}))
    prometheus = [require_program("prometheus"), f"--web.listen-address=127.0.0.1:{port}"]
    prometheus += [f"--config.file={tmp_path}/prometheus.yaml", f"--storage.tsdb.path={tmp_path}/p"]
    api.create(objects.node("gpus", "8", resources={GPU: 8}))
    api.apply(objects.namespace("wakeline-system"))
    uid = api.create(queue_config_map(QUEUES))["metadata"]["uid"]

    def notices():
        # As `kubectl describe` selects them.
        path = f"/api/v1/namespaces/wakeline-system/events?fieldSelector=involvedObject.uid={uid}"
        return sorted((each["reason"], each["type"], each["message"]) for each in api.items(path))

    with (
        Child(prometheus, tmp_path / "prometheus.log"),
        Services(tmp_path, tmp_path / "log.db", api.kubeconfig) as services,
    ):
        for role in ports:
            services.start(role, f"--listen=127.0.0.1:{ports[role]}")
        assert "controller-account" in " ".join(map(str, services["controller"].process.args))
        until(
            "a first scrape", lambda: query(port, 'wakeline_queue_starved_seconds{queue="root.a"}')
        )
        api.create(objects.pod("borrower", "1", **asks(3, "b")))
        until("its bind", lambda: api.placements().get("borrower"))
        # With no kubelet, the victim never leaves.
        api.create(objects.pod("owed", "1", **asks(8, "a")))
        assert [each[:2] for each in until("an event", notices)] == [
            ("QueueFileAccepted", "Normal")
        ]
        api.patch(CONFIG_MAP, {"data": {"queues.yaml": "partitions:\n- queus: []\n"}})

        [(reason, kind, message)] = until("an event on the ConfigMap", lambda: notices()[1:])
        assert (reason, kind) == ("QueueFileRefused", "Warning")
        assert all(words in message for words in ("line 2", "'queus'", "last good one stays"))

        def check():
            wrong = list(filter(None, (amiss(port, panel) for panel in DASHBOARD["panels"])))
            print(wrong)
            return not wrong

        until("every panel to be right", check)
        for name, value in (("queue", "root.a"), ("resource", GPU)):
            metric, label = re.findall(r"\w+", VARIABLES[name]["query"])[1:]
            assert value in ask(port, f"label/{label}/values", **{"match[]": metric})
        rules = yaml.safe_load((ROOT / "deploy/alerts.yaml").read_text())["groups"][0]["rules"]
        [alert] = [rule["expr"] for rule in rules if rule["alert"] == "WakelineGuaranteeStarved"]
        assert query(port, alert) == []
        sooner = query(port, alert.replace("> 900", "> 0"))
        assert [each["metric"] for each in sooner] == [{"queue": "root.a"}]

        api.patch(CONFIG_MAP, {"data": {"queues.yaml": QUEUES}})
        until("a third event", lambda: len(notices()) == 3)
        assert notices()[1][:2] == ("QueueFileAccepted", "Normal")
        services.check_running()
