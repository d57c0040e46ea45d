"""Short ways to stage teams that share GPU nodes."""

from support.queues import queue, queue_file
from wakeline.events.types.queues import QueueFileAccepted
from wakeline.services.common.formats.queue_file.reading import read_queue_file

GPU = "nvidia.com/gpu"


def gpu_nodes(stage, count, cpu=96):
    for number in range(count):
        stage.node(f"n{number}", cpu, resources={GPU: 8})
    return stage


def team(name, *children, gpus=0, cpu=0, **keys):
    guaranteed = {key: n for key, n in ((GPU, gpus), ("vcore", cpu)) if n}
    return queue(name, *children, guaranteed=guaranteed, **keys)


def write(stage, *queues, root=None, **partition):
    stage.fold(QueueFileAccepted(read_queue_file(queue_file(*queues, root=root, **partition))))


def asks(gpus, where="", marks=None, run_time=None):
    """The fields of a pod with this many GPUs, in that queue."""
    marks = marks or {}
    labels, annotations = dict(marks.get("labels", {})), dict(marks.get("annotations", {}))
    if where:
        labels["wakeline.dev/queue"] = f"root.{where}"
    if run_time:
        annotations["wakeline.dev/run-time"] = run_time
    return {"resources": {GPU: gpus} if gpus else {}, "labels": labels, "annotations": annotations}
