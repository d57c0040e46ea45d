"""What a kubelet and the controllers report, for a simulated or a real API server."""

from support import objects

SECRET = "hunter2"


def ended(reason="Error", exit_code=1, **fields):
    return {"terminated": {"reason": reason, "exitCode": exit_code, "message": SECRET, **fields}}


def waiting(reason, message=""):
    return {"waiting": {"reason": reason, "message": message}}


RUNNING = {"running": {}}
BACKING_OFF = waiting("CrashLoopBackOff", "back-off 5m0s restarting failed container=main")


def pod_status(state, restarts=0, last=None, *, phase="Running", ready=None, since=None):
    """A patch for the status of a pod whose one container is `main`."""
    ready = state is RUNNING if ready is None else ready
    main = {"name": "main", "image": "pause", "imageID": "", "ready": ready}
    main |= {"restartCount": restarts, "state": state, "lastState": last or {}}
    condition = {"type": "Ready", "status": str(ready), "lastTransitionTime": since}
    condition |= {} if ready else {"reason": "ContainersNotReady"}
    return {"status": {"phase": phase, "conditions": [condition], "containerStatuses": [main]}}


def event(name, about, reason, message="", *, kind="Pod", type="Warning", **fields):
    named = {key: about["metadata"].get(key, "") for key in ("namespace", "name", "uid")}
    return {
        "metadata": {"name": name, "namespace": "default"},
        "involvedObject": {"kind": kind, **named},
        "type": type,
        "reason": reason,
        "message": message,
        "source": {"component": "kubelet"},
        **fields,
    }


def workload(kind, name, **spec):
    labels = {"app": name}
    containers = [objects.container(env=[{"name": "PASSWORD", "value": SECRET}])]
    template = {"metadata": {"labels": labels}, "spec": {"containers": containers}}
    if kind in ("Job", "CronJob"):
        template["spec"]["restartPolicy"] = "Never"
        job = {"template": template}
        spec |= job if kind == "Job" else {"schedule": "0 0 1 1 *", "jobTemplate": {"spec": job}}
    else:
        spec |= {"template": template, "selector": {"matchLabels": labels}}
    return {"metadata": {"name": name, "namespace": "default", "labels": labels}, "spec": spec}
