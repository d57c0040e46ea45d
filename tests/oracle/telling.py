"""A scene in words, for whoever must understand why it failed."""

from dataclasses import fields

_TOLD_ANYWAY = (
    "name",
    "asks",
    "queues",
    "gang",
    "replica",
    "owner",
    "created",
    "first_created",
    "node",
)


def amounts(of):
    return " ".join(f"{amount} {name}" for name, amount in of.items())


def traits(thing, left_out):
    """The fields that are not as usual."""
    unusual = (each for each in fields(thing) if each.name not in left_out)
    pairs = ((each.name, getattr(thing, each.name), each.default) for each in unusual)
    return [f"{name}={value}" for name, value, usual in pairs if value != usual]


def describe(pod, node):
    words = [amounts(pod.asks), *(f"queue {queue.path}" for queue in pod.queues[:1])]
    if gang := pod.gang:
        words.append(f"gang {gang.name}")
        words += [f"absent {amounts(each.asks)}" for each in gang.absent]
    words += traits(pod, (*_TOLD_ANYWAY, "grace_ends", "grace_s"))
    return f"{pod.name} {f'runs on {node}' if node else 'comes'}: {', '.join(words)}"


def tell(world):
    cluster, start_ms = world.cluster, world.story[0][0]
    lines = [f"queue {each.path}: {', '.join(traits(each, ['path']))}" for each in cluster.queues]
    lines += [f"budget: {', '.join(traits(each, []))}" for each in cluster.budgets]
    for time_ms, words, *arguments in world.story:
        text = words(*arguments) if arguments else words
        lines.append(f"{(time_ms - start_ms) / 1000:6.1f} s  {text}")
    for node in cluster.nodes.values():
        pods = (pod for pod in cluster.residents() if pod.node == node.name)
        names = (pod.name if pod.runs else f"{pod.name} (terminating)" for pod in pods)
        lines.append(f"{node.name} now has: {', '.join(names)}")
    for name, pod in world.state.cluster.pending.items():
        lines.append(f"{name} waits: {pod.wait.message if pod.wait else 'with no reason'}")
    return "\n".join(lines)
