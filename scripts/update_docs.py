"""Rewrites the parts of the docs that come from the code. A test checks that they are current."""

import inspect
import re
from pathlib import Path

from wakeline.events.catalog import EVENT_TYPES
from wakeline.events.schema import record_schema

DOCS = Path(__file__).resolve().parent.parent / "docs"
TABLE = re.compile(r"\| Type \| Class \|.*\n(\|.*\n)*")


def event_table():
    rows = ["| Type | Class | Writers | Means |", "|---|---|---|---|"]
    for name, event in EVENT_TYPES.items():
        if not name.startswith("info.unknown"):
            summary = " ".join(inspect.getdoc(event).partition("\n\n")[0].split())
            place = f"{event.__module__.rpartition('.')[2]}.{event.__name__}"
            rows.append(
                f"| `{name}` | `{place}` | {', '.join(sorted(event.writers))} | {summary} |"
            )
    return "\n".join(rows) + "\n"


def generated():
    page = (DOCS / "reference/events.md").read_text()
    return {
        DOCS / "record.schema.json": record_schema().decode(),
        DOCS / "reference/events.md": TABLE.sub(lambda _: event_table(), page),
    }


if __name__ == "__main__":
    for path, text in generated().items():
        path.write_text(text)
