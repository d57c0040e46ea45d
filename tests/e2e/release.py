"""The Helm release under test, as its operator sees it."""

import json
from pathlib import Path

from e2e.cluster import PATIENCE_S, holds, until

CHART = Path(__file__).resolve().parents[2] / "deploy/helm/wakeline"
NAME = "wakeline"
NAMESPACE = "wakeline-system"
LABEL = f"app.kubernetes.io/instance={NAME}"


class Release:
    def __init__(self, cluster, settings, older_chart, kube_scheduler_image, ray):
        self.cluster = cluster
        self.settings = settings
        self.older_chart = older_chart
        self.kube_scheduler_image = kube_scheduler_image
        # A RayCluster's file, and the image to run it in.
        self.ray = ray

    def helm(self, *arguments, settings=()):
        flags = [f"--set={setting}" for setting in settings]
        return self.cluster.helm(*map(str, arguments), f"--namespace={NAMESPACE}", *flags)

    def install(self, chart=CHART):
        return self.helm("install", NAME, chart, "--create-namespace", settings=self.settings)

    def upgrade(self, *settings):
        return self.helm("upgrade", NAME, CHART, "--reuse-values", settings=settings)

    def uninstall(self):
        self.helm("uninstall", NAME, "--wait", f"--timeout={PATIENCE_S}s")

    def values(self):
        return json.loads(self.helm("get", "values", NAME, "--all", "--output=json"))

    def pods(self, component=None):
        selector = f"{LABEL},app.kubernetes.io/component={component}" if component else LABEL
        return self.cluster.items("pods", NAMESPACE, selector)

    def run_in(self, component, *command):
        target = f"deployment/{NAME}-{component}"
        return self.cluster.kubectl("exec", "-n", NAMESPACE, target, "--", *command)

    def wakeline(self, *arguments):
        return json.loads(self.run_in("shim", "wakeline", *arguments, "--output=json"))

    def stream(self, server=f"{NAME}-nats-0"):
        """The log's stream with its `config`, as that server has it. None before it exists."""
        path = f"/api/v1/namespaces/{NAMESPACE}/pods/{server}:8222/proxy/jsz"
        report = json.loads(self.cluster.kubectl("get", "--raw", f"{path}?streams=1&config=1"))
        accounts = report.get("account_details") or ()
        streams = [each for account in accounts for each in account.get("stream_detail", ())]
        wanted = f"wakeline-{self.values()['cluster']}"
        return next((each for each in streams if each["name"] == wanted), None)

    def wait_for_rollout(self):
        """Until every pod is of the newest revision and ready, and no older one is left."""

        def settled():
            owners = self.cluster.items("deployments,statefulsets", NAMESPACE, LABEL)
            pods = self.pods()
            return (
                all(map(_is_rolled_out, owners))
                and len(pods) == sum(each["spec"]["replicas"] for each in owners)
                and all(
                    holds(p, "Ready") and "deletionTimestamp" not in p["metadata"] for p in pods
                )
            )

        until("the chart's pods to be new and ready", settled)

    def wait_until_scheduling(self):
        self.wait_for_rollout()
        until(
            "`wakeline status` to name no blocker", lambda: not self.wakeline("status")["blockers"]
        )


def _is_rolled_out(owner):
    status = owner["status"]
    return (
        status.get("observedGeneration") == owner["metadata"]["generation"]
        and status.get("updatedReplicas")
        == status.get("readyReplicas")
        == owner["spec"]["replicas"]
    )
