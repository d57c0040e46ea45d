"""The commands and their options as plain values, for shell completion and the reference page."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import typer

from wakeline.services.cli.main import build_app

_VALUE_NAMES = {"str": "TEXT", "path": "PATH", "int": "N", "float": "N"}


@dataclass(frozen=True)
class Parameter:
    """An option, or with no `flags` an argument. `value` is empty for a switch."""

    flags: tuple[str, ...]
    value: str
    choices: tuple[str, ...]
    help: str
    default: str
    required: bool
    variable: str
    panel: str

    @property
    def spelling(self) -> str:
        return f"{', '.join(self.flags)} {'|'.join(self.choices) or self.value}".strip()

    @property
    def usage(self) -> str:
        return self.spelling if self.required or "[" in self.value else f"[{self.spelling}]"


@dataclass(frozen=True)
class Command:
    """`path` is the words after `wakeline`."""

    path: tuple[str, ...]
    help: str
    panel: str
    arguments: tuple[Parameter, ...]
    options: tuple[Parameter, ...]


def command_tree() -> list[Command]:
    """In the order of `--help`, each before its subcommands. The first is `wakeline` itself."""
    return list(_walk(typer.main.get_command(build_app()), (), ""))


def _walk(command: Any, path: tuple[str, ...], panel: str) -> Iterator[Command]:
    shown = [_parameter(each) for each in command.params if not each.hidden]
    arguments = tuple(each for each in shown if not each.flags)
    yield Command(path, command.help, panel, arguments, tuple(each for each in shown if each.flags))
    children = getattr(command, "commands", {}).items()
    # Typer lists those that have subcommands last, whatever their panel.
    panels = [child.rich_help_panel for _, child in children]
    for name, child in sorted(children, key=lambda each: panels.index(each[1].rich_help_panel)):
        yield from _walk(child, (*path, name), panel or child.rich_help_panel)


def _parameter(source: Any) -> Parameter:
    is_option = source.param_type_name == "option"
    value = source.metavar or source.name.upper()
    if is_option and source.is_flag:
        value = ""
    elif is_option:
        value = source.metavar or _VALUE_NAMES.get(source.type.name.split()[0], "TEXT")
    return Parameter(
        flags=(*source.opts, *source.secondary_opts) if is_option else (),
        value=value,
        choices=tuple(map(str, getattr(source.type, "choices", ()))),
        help=source.help,
        default=str(source.default) if value and source.default is not None else "",
        required=source.required,
        variable=source.envvar or "",
        panel=source.rich_help_panel or "",
    )
