"""The wire format as a JSON Schema, for subscribers in any language."""

import msgspec

from wakeline.events.record import AnyEvent, Record


def record_schema() -> bytes:
    schema = msgspec.json.schema(Record[list[AnyEvent]])
    # Its generated name would spell out every event type.
    record = schema["$defs"].pop(schema["$ref"].rpartition("/")[2])
    dialect = "https://json-schema.org/draft/2020-12/schema"
    whole = {"$schema": dialect, **record, "title": "Record", "$defs": schema["$defs"]}
    return msgspec.json.format(msgspec.json.encode(whole), indent=1) + b"\n"
