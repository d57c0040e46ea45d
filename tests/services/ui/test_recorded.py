"""The page on what `record` logs of a real API server and controller manager."""

import pytest
from playwright.sync_api import expect

from support.browser import field, region, ui
from support.objects import container, node
from support.programs import until
from support.services import Services

pytestmark = pytest.mark.real


def test_workloads_have_pages_and_a_stopped_recorder_a_notice(page, tmp_path, real_cluster):
    def create(version, kind, name, spec):
        metadata = {"name": name, "namespace": "default"}
        plane.create({"apiVersion": version, "kind": kind, "metadata": metadata, "spec": spec})

    plane, log = real_cluster, tmp_path / "log.db"
    plane.create(node("n1"))
    for kind, name in (("StatefulSet", "db"), ("DaemonSet", "logs")):
        labels = {"app": name}
        template = {"metadata": {"labels": labels}, "spec": {"containers": [container("100m")]}}
        create("apps/v1", kind, name, {"selector": {"matchLabels": labels}, "template": template})
    job = {"template": {"spec": {"containers": [container("100m")], "restartPolicy": "Never"}}}
    cron = {"schedule": "0 0 1 1 *", "suspend": True, "jobTemplate": {"spec": job}}
    create("batch/v1", "CronJob", "yearly", cron)
    with Services(tmp_path, log, plane.kubeconfig) as services:
        plane.run_controller_manager("statefulset", "daemonset")
        services.start("record")
        until("the pods", lambda: len(plane.pods()) == 2)
        until("the log", log.exists)
        with ui(log, tmp_path) as child:
            for kind, name, pods, words in (
                ("StatefulSet", "db", 1, "0 of 1 pod ready"),
                ("DaemonSet", "logs", 1, "0 of 1 pod ready"),
                ("CronJob", "yearly", 0, "is suspended, and has not run yet"),
            ):
                page.goto(f"{child.url}?thing={kind.lower()}/{name}&n=default")
                expect(region(page, "Why")).to_contain_text(words)
                expect(field(page, "kind")).to_have_text(kind)
                expect(region(page, "Pods").get_by_role("link")).to_have_count(pods)
                expect(region(page, "Trace")).to_contain_text(f"{kind.lower()} observed")
            expect(page.locator("#notices")).to_have_text("")
            services["record"].terminate()
            expect(page.locator("#notices")).to_contain_text("Stopped at this moment: recorder.")
