"""What users stored with any release opens whole, and means what it meant."""

import json

import jsonschema
import pytest

from saved.make import meaning
from support.programs import CHECKOUT
from wakeline.events.log.opening import LogSettings, open_log
from wakeline.events.record import FORMAT_VERSION
from wakeline.services.common.runtime.replay import stored_entries

ROOT = CHECKOUT
LOGS = sorted(ROOT.glob("tests/saved/format-*/*.db"))


def test_each_format_version_has_a_saved_log():
    assert {path.parent.name for path in LOGS} == {f"format-{n + 1}" for n in range(FORMAT_VERSION)}


@pytest.mark.parametrize("path", LOGS, ids=lambda path: f"{path.parent.name}/{path.stem}")
async def test_a_saved_log_opens_whole(path):
    log = await open_log(LogSettings(str(path)), writable=False)
    bounds = await log.bounds()
    entries = [entry async for entry in stored_entries(log, bounds, bounds.first)]
    await log.close()
    assert meaning(entries) == json.loads(path.with_suffix(".json").read_text())
    schema = json.loads((ROOT / "docs/record.schema.json").read_text())
    jsonschema.Draft202012Validator(schema).validate(json.loads(entries[-1].data))
