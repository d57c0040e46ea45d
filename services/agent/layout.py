"""Makes fetched files into a folder that MLServer loads under the name that Wakeline chose."""

import json
import os
from pathlib import Path
from typing import Any

from wakeline.events.facts.models import Version
from wakeline.services.agent.ports import LoadError

SETTINGS = "model-settings.json"
# The runtime for files that come without settings, by requirement.
RUNTIMES = {
    "sklearn": "mlserver_sklearn.SKLearnModel",
    "xgboost": "mlserver_xgboost.XGBoostModel",
    "lightgbm": "mlserver_lightgbm.LightGBMModel",
    "mlflow": "mlserver_mlflow.MLflowRuntime",
}
_LARGEST_SETTINGS_BYTES = 1 << 20


def arrange(fetched: Path, version: Version) -> Path:
    """Returns the model's own folder, which is the fetched one or lies inside it."""
    folder = _model_folder(fetched)
    settings = _read(folder / SETTINGS) if (folder / SETTINGS).exists() else _guess(folder, version)
    parameters = settings.get("parameters") or {}
    if not isinstance(parameters, dict):
        raise LoadError(f"the parameters in {SETTINGS} are not an object")
    uri = str(parameters.get("uri") or ".")
    if os.path.isabs(uri) or ":" in uri or os.path.normpath(uri).split("/")[0] == "..":
        raise LoadError(f"parameters.uri in {SETTINGS} leaves the model's folder")
    parameters.pop("version", None)
    # The server reads every settings file below its folder, and one could claim another's name.
    for other in list(folder.rglob(SETTINGS)):
        other.unlink()
    named = settings | {"name": version.id, "parameters": parameters}
    (folder / SETTINGS).write_text(json.dumps(named, indent=2))
    return folder


def _model_folder(folder: Path) -> Path:
    """Go down through an archive's one top folder, and to the highest numbered version."""
    while not (folder / SETTINGS).exists():
        children = [child for child in folder.iterdir() if not child.name.startswith(".")]
        children = [child for child in children if child.name != "__MACOSX"]
        numbered = [c for c in children if c.name.isdecimal() and (c / SETTINGS).exists()]
        if numbered:
            return max(numbered, key=lambda child: int(child.name))
        if len(children) != 1 or not children[0].is_dir():
            break
        folder = children[0]
    return folder


def _read(path: Path) -> dict[str, Any]:
    if path.stat().st_size > _LARGEST_SETTINGS_BYTES:
        raise LoadError(f"{SETTINGS} is larger than 1 MiB")
    try:
        # From bytes, `json` takes UTF-16 and a byte order mark too.
        settings = json.loads(path.read_bytes())
    except (ValueError, RecursionError) as fault:
        raise LoadError(f"{SETTINGS} is not JSON: {fault}") from None
    if not isinstance(settings, dict) or not settings.get("implementation"):
        raise LoadError(f"{SETTINGS} names no implementation")
    return settings


def _guess(folder: Path, version: Version) -> dict[str, Any]:
    runtime = next((RUNTIMES[each] for each in version.requirements if each in RUNTIMES), None)
    if runtime is None:
        raise LoadError(
            f"the files have no {SETTINGS}, and the requirements name none of {', '.join(RUNTIMES)}"
        )
    files = list(folder.iterdir())
    alone = len(files) == 1 and files[0].is_file()
    return {"implementation": runtime, "parameters": {"uri": f"./{files[0].name}"} if alone else {}}
