"""The options of the process that looks after the log's size."""

from dataclasses import dataclass
from pathlib import Path
from typing import Annotated

from wakeline.events.errors import InputError
from wakeline.services.cli.process import parse_size
from wakeline.services.common.runtime.location import Flag, LogOptions
from wakeline.services.common.runtime.moments import parse_duration_s
from wakeline.services.common.runtime.retention import Retention

_PANEL = "Retention"


@dataclass(frozen=True)
class RetentionOptions:
    era_size: Annotated[
        str, Flag("Start a new era, the unit of trimming, at this size.", _PANEL)
    ] = "512Mi"
    era_age: Annotated[str, Flag("Start a new era at this age.", _PANEL)] = "24h"
    retain: Annotated[str, Flag("How long to keep an ended era, or 'forever'.", _PANEL)] = "7d"
    archive: Annotated[
        Path | None, Flag("Save each era in this folder before trimming it.", _PANEL)
    ] = None


def retention(options: RetentionOptions, where: LogOptions) -> Retention:
    era_age_s = duration_s("--era-age", options.era_age)
    if era_age_s < 1:
        raise InputError("--era-age must be at least 1s.")
    return Retention(
        parse_size("--era-size", options.era_size) or 0,
        era_age_s,
        None if options.retain == "forever" else duration_s("--retain", options.retain),
        options.archive,
        where.cluster,
    )


def duration_s(flag: str, text: str) -> float:
    try:
        return parse_duration_s(text)
    except ValueError as fault:
        raise InputError(f"{flag}: {fault}.") from None
