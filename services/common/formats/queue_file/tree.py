"""A partition's tree of queues, checked for limits that contradict each other."""

import re

from wakeline.events.facts.nodes import Amounts
from wakeline.events.facts.queues import (
    DEEPEST_QUEUE,
    QUEUE_NAME_PATTERN,
    ROOT,
    Names,
    Queue,
    Settings,
)
from wakeline.projections.nodes import add_amounts
from wakeline.projections.queue_placement import lineage
from wakeline.services.common.formats.queue_file.access import read_limits, read_submitters
from wakeline.services.common.formats.queue_file.settings import (
    Warn,
    inherited,
    read_settings,
    require_within,
)
from wakeline.services.common.formats.yaml_values import Value, quoted

_TEMPLATE_KEYS = ("resources", "maxapplications", "properties")
_QUEUE_KEYS = (
    *_TEMPLATE_KEYS,
    *("name", "parent", "queues", "submitacl", "adminacl", "limits", "childtemplate"),
)


def read_tree(partition: Value, warn: Warn) -> dict[str, Queue]:
    """By path, parents first. A root is put on top if the file has none."""
    tops = partition["queues"].items()
    if not tops:
        raise partition["queues"].invalid("a partition needs queues")
    root = Value({"queues": partition["queues"]}, partition["queues"].line)
    if len(tops) == 1 and tops[0]["name"].text().lower() == ROOT:
        root = tops[0]
    if any(part.content for part in root["resources"].entries().values()):
        raise root["resources"].invalid("root may have no resources: its size is the cluster's")
    reader = _Reader(partition["limits"].items(), warn)
    reader.read(root, ROOT, Settings(), {}, None)
    return reader.queues


class _Reader:
    def __init__(self, partition_limits: list[Value], warn: Warn) -> None:
        self.queues: dict[str, Queue] = {}
        self._partition_limits = partition_limits
        self._warn = warn

    def read(
        self, value: Value, path: str, parent: Settings, above: Amounts, template: Settings | None
    ) -> Amounts:
        """`above` is the tightest max of its ancestors. Returns what it guarantees in all."""
        children = value.only(_QUEUE_KEYS)["queues"].items()
        own = read_settings(value, inherited(parent), path, self._warn)
        at = value["resources"]["max"]
        require_within(own.max, above, at, f"{path}'s max", "that of a queue above it")
        if 0 < parent.max_applications < own.max_applications:
            raise value["maxapplications"].invalid(f"{path} allows more than its parent")
        leaf = not (value["parent"].flag() or children or path == ROOT)
        if value["childtemplate"].only(_TEMPLATE_KEYS).content:
            owner = f"{path}'s childtemplate"
            template = read_settings(value["childtemplate"], inherited(own), owner, self._warn)
            if leaf:
                self._warn(value["childtemplate"], f"{owner} is not enforced: {path} is a leaf")
        self.queues[path] = Queue(
            path,
            leaf,
            own,
            read_submitters(value, self._warn),
            read_limits(self._limits(value, path), path, own, self._warn),
            Settings() if leaf else template or inherited(own),
        )
        if not children and all(self.queues[p].submitters == Names() for p in lineage(path)):
            remedy = 'Give it or a queue above it a submitacl, such as "*"'
            self._warn(value, f"nobody may submit to {path}. {remedy}")
        most = above | own.max
        promised: Amounts = {}
        for child in children:
            add_amounts(promised, self.read(child, self._path(child, path), own, most, template))
        what = f"the sum of the guarantees under {path}"
        require_within(promised, own.guaranteed, value["queues"], what, "its own")
        require_within(promised, most, value["queues"], what, "its max allows")
        return promised | own.guaranteed

    def _limits(self, value: Value, path: str) -> list[Value]:
        own = value["limits"].items()
        if path != ROOT or not self._partition_limits:
            return own
        # YuniKorn prints a file with the same limits in both places.
        one, other = (
            read_limits(each, ROOT, Settings(), lambda at, text: None)
            for each in (own, self._partition_limits)
        )
        if own and one != other:
            raise value["limits"].invalid("the partition has other limits than root. Keep one set")
        return self._partition_limits

    def _path(self, child: Value, parent: str) -> str:
        name = child.only(_QUEUE_KEYS)["name"]
        if not re.fullmatch(QUEUE_NAME_PATTERN, name.text()):
            allowed = "1 to 64 letters, digits and _:#/@-"
            raise name.invalid(f"a queue's name is {allowed}, not {quoted(name.text())}")
        path = f"{parent}.{name.text().lower()}"
        if path in self.queues:
            raise name.invalid(f"there are two queues named {path}")
        if path.count(".") >= DEEPEST_QUEUE:
            raise name.invalid(f"queues may be nested at most {DEEPEST_QUEUE} deep")
        return path
