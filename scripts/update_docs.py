"""Rewrites the parts of the docs that come from the code. A test checks that they are current."""

import inspect
import json
import re
from collections import Counter
from pathlib import Path

import yaml

from wakeline.events.catalog import EVENT_TYPES
from wakeline.events.schema import record_schema
from wakeline.services.cli.command_tree import command_tree
from wakeline.services.common.formats.crds import definitions_text

DOCS = Path(__file__).resolve().parent.parent / "docs"
TABLE = re.compile(r"\| Type \| Class \|.*\n(\|.*\n)*")
COMMANDS_INTRO = """# Commands

<!-- Made by scripts/update_docs.py from each command's help. Change that, not this file. -->

An option marked † also has a variable: `WAKELINE_DATA_DIR` for `--data-dir`, and so on.
The exit status is 2 for bad input, and 1 for any other failure.
"""
RESOURCES_INTRO = """# Fields of Wakeline's kinds

<!-- Made by scripts/update_docs.py from the CRDs. Change those, not this file. -->

All are in `wakeline.dev/v1alpha1`. Their [conditions](conditions.md) have a page of their own.
"""
EVERYDAY = "General"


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


def command_reference():
    commands = command_tree()[1:]
    counts = Counter(option for command in commands for option in command.options)
    shared = {}
    for option, count in counts.items():
        if count >= (2 if option.panel else 3):
            shared.setdefault(option.panel or EVERYDAY, []).append(option)
    parts, panel = [COMMANDS_INTRO], None
    for command in commands:
        if command.panel != panel:
            panel = command.panel
            parts.append(f"## {panel}\n")
        parts += command_section(command, shared)
    parts.append("## Shared options\n")
    for title, options in shared.items():
        parts += [f"### {title}\n", option_list(options)]
    return "\n".join(parts)


def command_section(command, shared):
    usage = " ".join(["wakeline", *command.path, *(each.usage for each in command.arguments)])
    yield f"### {' '.join(command.path)}\n"
    yield f"`{usage}`: {markdown(command.help)}\n"
    stated = {option for options in shared.values() for option in options}
    if own := [*command.arguments, *(each for each in command.options if each not in stated)]:
        yield option_list(own)
    also = []
    for title, options in shared.items():
        taken = [each for each in options if each in command.options]
        if taken == options:
            also.append(f"[{title}](#{title.lower().replace(' ', '-')})")
        else:
            also += (f"`{each.flags[0]}`" for each in taken)
    if also:
        yield f"[Also](#shared-options): {', '.join(also)}.\n"


def option_list(parameters):
    def line(each):
        default = f" Default: `{each.default}`." if each.default else ""
        needed = " Required." if each.required and each.flags else ""
        mark = "†" if each.variable else ""
        return f"- `{each.spelling}`{mark}: {markdown(each.help)}{default}{needed}\n"

    return "".join(map(line, parameters))


def resource_reference():
    parts = [RESOURCES_INTRO]
    for definition in yaml.safe_load_all(definitions_text()):
        schema = definition["spec"]["versions"][0]["schema"]["openAPIV3Schema"]
        rows = ["| Field | Type | Default | Means |", "|---|---|---|---|"]
        for part in ("spec", "status"):
            rows += field_rows(part, schema["properties"][part])
        parts += [f"## {definition['spec']['names']['kind']}\n", schema["description"] + "\n"]
        parts.append("\n".join(rows) + "\n")
    return "\n".join(parts)


def field_rows(path, schema):
    if "items" in schema:
        path, schema = f"{path}[]", schema["items"]
    for name, field in schema.get("properties", {}).items():
        required = "Required" if name in schema.get("required", ()) else ""
        default = f"`{json.dumps(field['default'])}`" if "default" in field else required
        means = markdown(field.get("description", ""))
        yield f"| `{path}.{name}` | {field.get('type', '')} | {default} | {means} |"
        # What is inside these two is Kubernetes' own.
        if name not in ("conditions", "template"):
            yield from field_rows(f"{path}.{name}", field)


def markdown(text):
    """On one line, with all but code spans escaped."""
    pieces = " ".join(text.split()).split("`")
    pieces[::2] = [re.sub(r"([*<\[])", r"\\\1", piece) for piece in pieces[::2]]
    return "`".join(pieces)


def generated():
    page = (DOCS / "reference/events.md").read_text()
    return {
        DOCS / "record.schema.json": record_schema().decode(),
        DOCS / "reference/events.md": TABLE.sub(lambda _: event_table(), page),
        DOCS / "reference/commands.md": command_reference(),
        DOCS / "reference/resources.md": resource_reference(),
    }


if __name__ == "__main__":
    for path, text in generated().items():
        path.write_text(text)
