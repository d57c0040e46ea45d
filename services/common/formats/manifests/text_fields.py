"""Where Kubernetes expects text, so that an unquoted `1.10` or `true` there stays as typed."""

MAX_DEPTH = 100

# Every scalar directly inside one of these maps or lists is text.
HOLDS_TEXT = frozenset(
    {
        *("labels", "annotations", "nodeSelector", "matchLabels", "selector", "data"),
        *("requests", "limits", "capacity", "allocatable", "overhead", "podFixed"),
        *("minResources", "allocatedResources", "parameters", "rayStartParams"),
        *("values", "namespaces", "command", "args", "workersToDelete", "requirements"),
    }
)

_IS_TEXT = frozenset(
    {
        *("name", "generateName", "namespace", "uid", "resourceVersion", "key", "value", "status"),
        *("nodeName", "schedulerName", "priorityClassName", "runtimeClassName", "topologyKey"),
        *("claimName", "volumeName", "storageClassName", "serviceName", "groupName", "queue"),
        *("image", "hostname", "subdomain", "rayVersion", "memory", "query"),
    }
)


def is_text(key: str, holder: object) -> bool:
    """`holder` is the key of the map that has this key. A whole object has none, or `items`."""
    if key == "value" and holder in (None, "items"):
        return False  # A PriorityClass's.
    return key in _IS_TEXT


class Malformed(ValueError):
    """A document cannot be read. The caller adds the file's name."""

    def __init__(self, line: int, cause: str) -> None:
        super().__init__(cause)
        self.line = line


def too_deep(line: int) -> Malformed:
    return Malformed(line, f"it is nested more than {MAX_DEPTH} levels deep, which no manifest is")
