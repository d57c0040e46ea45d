"""The entry point. It imports only the command that was asked for, and turns errors into words."""

import dataclasses
import functools
import gc
import importlib
import inspect
import io
import pkgutil
import re
import sys
from collections.abc import Callable, Sequence
from typing import Annotated, Any

import typer
from typer.core import TyperArgument, TyperCommand

from wakeline.events.errors import InputError, WakelineError
from wakeline.services.cli import commands
from wakeline.services.cli.options import as_option
from wakeline.services.common.runtime.process import tune_process
from wakeline.services.common.runtime.terminal import printable

_SUMMARY = (
    "A Kubernetes scheduler that shares GPUs fairly between teams. "
    "It tells you why a job waits, when it will start, who used what, and what went wrong."
)
_WHERE_TO_START = (
    "New here? Run `wakeline demo`, then `wakeline status`. "
    "`wakeline COMMAND --help` explains each command."
)
_PANELS = {
    "Try it, with no cluster": ("demo", "simulate", "backtest"),
    "See what runs and what waits": ("status", "jobs", "queues", "usage", "ui"),
    "Find out what happened": (
        *("why", "incidents", "history", "events"),
        *("trace", "replay", "diff"),
    ),
    "Steer the work": ("hold", "release", "bump", "suspend", "resume", "brake"),
    "Run it on a cluster": (
        *("up", "record", "controller", "shim", "scheduler"),
        *("relay", "webhook", "agent", "gateway"),
    ),
    "Look after the log": ("audit", "verify", "export", "publish", "reset"),
    "Install and migrate": ("crds", "completion", "convert", "detach"),
}
_OTHER_PANEL = "Other"
_INTERRUPTED = 130


def main() -> None:
    tune_process()
    if (own := sys.__stdout__) and sys.stdout is own and isinstance(own.buffer, io.RawIOBase):
        # Under PYTHONUNBUFFERED, Python drops the rest of a write that a signal cuts short.
        buffered = io.BufferedWriter(own.buffer)
        sys.stdout = io.TextIOWrapper(buffered, own.encoding, line_buffering=True)
    if isinstance(sys.stdout, io.TextIOWrapper):
        # A name that the terminal's encoding lacks is spelled out, as on standard error.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        build_app(sys.argv[1:2])(prog_name="wakeline")
    except KeyboardInterrupt:
        sys.exit(_INTERRUPTED)
    except (WakelineError, ExceptionGroup) as raised:
        fault = _only_ours(raised)
        print(f"wakeline: {printable(str(fault), keep_lines=True)}", file=sys.stderr)
        sys.exit(2 if isinstance(fault, InputError) else 1)
    finally:
        # Or Python would walk the whole state once more on its way out.
        gc.freeze()


def build_app(wanted: list[str] | None = None) -> typer.Typer:
    app = typer.Typer(
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
    app.callback(help=_SUMMARY, epilog=_WHERE_TO_START)(_root)
    present = [module.name for module in pkgutil.iter_modules(commands.__path__)]
    panel_of = {name: panel for panel, names in _PANELS.items() for name in names}
    ordered = [name for name in dict.fromkeys([*panel_of, *present]) if name in present]
    for name in wanted if wanted and wanted[0] in present else ordered:
        module = importlib.import_module(f"{commands.__name__}.{name}")
        panel = panel_of.get(name, _OTHER_PANEL)
        if hasattr(module, "subcommands"):
            group = _with_subcommands(module.command, module.subcommands)
            app.add_typer(group, name=name, rich_help_panel=panel)
        else:
            app.command(name, cls=_Command, rich_help_panel=panel)(
                _with_option_groups(module.command)
            )
    return app


class _Command(TyperCommand):
    def collect_usage_pieces(self, ctx: Any) -> list[str]:
        """Typer would show hidden arguments too, and put braces around required ones."""
        pieces = ["[OPTIONS]"]
        for each in self.params:
            if isinstance(each, TyperArgument) and not each.hidden:
                choices = "|".join(getattr(each.type, "choices", ()))
                name = each.metavar or choices or str(each.name).upper()
                pieces.append(name if each.required or "[" in name else f"[{name}]")
        return pieces


def _with_subcommands(
    command: Callable[..., Any], subcommands: Sequence[Callable[..., Any]]
) -> typer.Typer:
    """A command that runs by itself, as `queues` does, unless one of the others is named."""
    run = _with_option_groups(command)

    def alone(context: typer.Context, **values: Any) -> None:
        if context.invoked_subcommand is None:
            run(**values)
        elif early := [word for word in sys.argv[2:3] if word.startswith("-")]:
            raise InputError(f"Put options such as {early[0]} after {context.invoked_subcommand}.")

    signature = inspect.signature(run)
    first = inspect.Parameter("context", inspect.Parameter.KEYWORD_ONLY, annotation=typer.Context)
    alone.__signature__ = signature.replace(  # type: ignore[attr-defined]
        parameters=[first, *signature.parameters.values()]
    )
    alone.__annotations__ = {"context": typer.Context, **run.__annotations__}
    group = typer.Typer(invoke_without_command=True, subcommand_metavar="[COMMAND]")
    group.callback(help=run.__doc__)(alone)
    for each in subcommands:
        group.command(cls=_Command)(_with_option_groups(each))
    return group


def _show_version(asked: bool) -> None:
    if asked:
        from importlib.metadata import version

        print(f"wakeline {version('wakeline')}")
        raise typer.Exit


def _root(
    version: Annotated[
        bool, typer.Option("--version", callback=_show_version, help="Show the version.")
    ] = False,
) -> None:
    pass


def _with_option_groups(command: Callable[..., Any]) -> Callable[..., None]:
    """Offer each field of a dataclass parameter as an option, so commands can share options.

    A command may be a coroutine function.
    """
    groups: dict[str, type] = {}
    own: list[inspect.Parameter] = []
    shared: list[inspect.Parameter] = []
    for parameter in inspect.signature(command, eval_str=True).parameters.values():
        group = parameter.annotation
        if isinstance(group, type) and dataclasses.is_dataclass(group):
            groups[parameter.name] = group
            shared += map(as_option, inspect.signature(group).parameters.values())
        else:
            own.append(as_option(parameter))
    flat = [parameter.replace(kind=parameter.KEYWORD_ONLY) for parameter in own + shared]

    @functools.wraps(command)
    def run(**values: Any) -> None:
        made = {
            name: group(**{key: values.pop(key) for key in inspect.signature(group).parameters})
            for name, group in groups.items()
        }
        if coroutine := command(**values, **made):
            from wakeline.services.cli import process

            process.run(coroutine)

    # The terminal's width decides where a paragraph's lines break.
    run.__doc__ = re.sub(r"(?<!\n)\n(?!\n)", " ", inspect.getdoc(command) or "")
    run.__signature__ = inspect.Signature(flat)  # type: ignore[attr-defined]
    run.__annotations__ = {parameter.name: parameter.annotation for parameter in flat}
    return run


def _only_ours(raised: Exception) -> WakelineError:
    """The WakelineError to print. Any other error is a bug, and is raised with its traceback."""
    if isinstance(raised, ExceptionGroup) and raised.split(WakelineError)[1] is None:
        return _only_ours(raised.exceptions[0])
    if isinstance(raised, WakelineError):
        return raised
    raise raised
