"""Merge patches for the simulated API server. They build new values and change no argument."""

from typing import Any

# The lists that a strategic patch merges, and the key of their items. Any other is replaced.
_MERGE_KEYS = {
    "conditions": "type",
    "ownerReferences": "uid",
    "containers": "name",
    "initContainers": "name",
    "schedulingGates": "name",
}


def merged(target: Any, patch: Any, strategic: bool = False) -> Any:
    if not isinstance(patch, dict):
        return patch
    result = dict(target) if isinstance(target, dict) else {}
    for key, value in patch.items():
        if value is None:
            result.pop(key, None)
        elif strategic and key in _MERGE_KEYS and isinstance(value, list):
            result[key] = _merged_list(result.get(key, ()), value, _MERGE_KEYS[key])
        elif strategic and key == "finalizers":
            result[key] = list(dict.fromkeys([*result.get(key, ()), *value]))
        else:
            result[key] = merged(result.get(key), value, strategic)
    return result


def _merged_list(target: Any, patch: list[Any], key: str) -> list[Any]:
    items = {item[key]: item for item in target}
    for item in patch:
        if item.get("$patch") == "delete":
            items.pop(item[key], None)
        else:
            items[item[key]] = merged(items.get(item[key]), item, strategic=True)
    return list(items.values())
