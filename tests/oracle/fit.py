"""Where pods may run, by Kubernetes' rules, and whether their queues admit them."""

from oracle.model import RESOURCES, used


def fits(nodes, pod, node, residents, expected=()):
    """Pods that are only `expected` keep others out, but meet nobody's affinity."""
    if not node.takes_pods or pod.rack not in ("", node.rack):
        return False
    cpu, gpu = node.room["cpu"] - pod.asks["cpu"], node.room["gpu"] - pod.asks["gpu"]
    for other in (*residents, *expected):
        if other.node == node.name:
            cpu, gpu = cpu - other.asks["cpu"], gpu - other.asks["gpu"]
            if pod.port and other.port:
                return False
        if (pod.apart or other.apart) and repel(pod, node, other, nodes.get(other.node)):
            return False
    if cpu < 0 or (gpu < 0 and pod.asks["gpu"]):
        return False
    if pod.unit:
        mates = [p for p in residents if p.unit == pod.unit and p.runs and p.node in nodes]
        if mates and all(nodes[each.node].rack != node.rack for each in mates):
            return False
    if not pod.near:
        return True
    racks = {nodes[each.node].rack for each in residents if each.app == pod.near}
    return node.rack in racks if racks else pod.app == pod.near


def repel(pod, node, other, its_node):
    if its_node is None or its_node.rack != node.rack:
        return False
    scopes = [a.apart[1] for a, b in ((pod, other), (other, pod)) if a.apart[:1] == (b.app,)]
    return bool(scopes) and (its_node is node or "rack" in scopes)


def placements(nodes, pods, residents, expected=(), pinned=None):
    """Every way to place the pods one after another. Each is the pods, on their nodes."""
    if not pods:
        yield []
        return
    # Only affinity makes the order matter.
    for pod in pods if any(each.near for each in pods) else pods[:1]:
        rest = [each for each in pods if each is not pod]
        for node in [nodes[pinned[pod.name]]] if pinned else nodes.values():
            if fits(nodes, pod, node, residents, expected):
                placed = pod.on(node.name)
                for others in placements(nodes, rest, [*residents, placed], expected, pinned):
                    yield [placed, *others]


def full_maximums(work, counted):
    """Each queue and resource of which too little is left."""
    return [
        (queue, name)
        for queue in work.queues
        for name, most in queue.max.items()
        if work.asks[name] and used(queue, counted, name) + work.asks[name] > most
    ]


def has_too_many_applications(work, counted):
    for queue in work.queues:
        if queue.applications:
            running = {pod.application for pod in counted if queue in pod.queues}
            if work.pods[0].application not in running and len(running) >= queue.applications:
                return True
    return False


def admitted(work, counted):
    return not full_maximums(work, counted) and not has_too_many_applications(work, counted)


def shortages(nodes, placement, residents):
    """For each node of a placement, the resources of which too little is free there."""
    found = {}
    for name in {pod.node for pod in placement}:
        new = [pod for pod in placement if pod.node == name]
        together = new + [pod for pod in residents if pod.node == name]
        found[name] = {
            resource
            for resource in RESOURCES
            if any(pod.asks[resource] for pod in new)
            and sum(pod.asks[resource] for pod in together) > nodes[name].room[resource]
        }
    return found
