"""Queue files for tests, written as Python values."""

import yaml


def queue(name, *children, max=None, guaranteed=None, **keys):
    resources = {key: each for key, each in (("max", max), ("guaranteed", guaranteed)) if each}
    parts = {"resources": resources, "queues": list(children)}
    return {"name": name, **keys, **{key: part for key, part in parts.items() if part}}


def queue_file(*queues, root=None, **partition):
    """Everyone may submit, unless `root` says otherwise."""
    top = queue("root", *queues, **({"submitacl": "*"} | (root or {})))
    return yaml.safe_dump({"partitions": [{"name": "default", "queues": [top], **partition}]})
