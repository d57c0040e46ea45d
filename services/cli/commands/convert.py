"""`wakeline convert`."""

import sys
from typing import Annotated, Any

import typer

from wakeline.events.errors import InputError
from wakeline.services.common.runtime.terminal import notice

_SELDON_KINDS = ("Model", "Pipeline", "Experiment")


def command(
    paths: Annotated[
        list[str], typer.Argument(metavar="FILE...", help="Files or folders, or - for stdin.")
    ],
) -> None:
    """Turn KubeRay's and Seldon Core 2's kinds into Wakeline's.

    The manifests go to standard output, and what cannot be carried over to standard error.
    Core objects beside them, such as ConfigMaps, are passed on as they are.
    """
    from wakeline.services.common.formats.convert.ray_owners import RAY_KINDS, convert_ray
    from wakeline.services.common.formats.convert.seldon import convert_seldon
    from wakeline.services.common.formats.convert.writing import to_yaml
    from wakeline.services.common.formats.manifests.operators import OPERATED
    from wakeline.services.common.formats.manifests.reading import read_manifests

    def convert_one(manifest: dict[str, Any]) -> tuple[list[dict[str, Any]], list[str]]:
        result, notes = convert_seldon(manifest)
        return [result], notes

    converters = {("mlops.seldon.io", kind): convert_one for kind in _SELDON_KINDS}
    converters |= {("ray.io", kind): convert_ray for kind in RAY_KINDS}
    results, converted = [], 0
    for manifest in read_manifests(paths, notice):
        subject = f"{manifest.kind} {manifest.name!r}"
        if convert := converters.get((manifest.group, manifest.kind)):
            try:
                result, notes = convert(manifest.body)
            except InputError as fault:
                raise manifest.error((), str(fault)) from None
            results += result
            converted += 1
            for note in notes:
                notice(f"{subject}: {note}")
        elif manifest.body.get("apiVersion") == "v1":
            results.append(manifest.body)
        else:
            needs_none = (manifest.group, manifest.kind) in OPERATED
            why = (
                "Wakeline schedules its pods as they are"
                if needs_none
                else "Wakeline has no such kind"
            )
            notice(f"Skipped {subject} in {manifest.where()}: {why}.")
    if not converted:
        raise InputError(
            "There is nothing to convert. Give a RayCluster, RayJob or RayService, or a Model, "
            "Pipeline or Experiment of Seldon Core 2."
        )
    sys.stdout.write(to_yaml(results))
