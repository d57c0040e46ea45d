"""`wakeline completion`."""

from enum import StrEnum
from typing import Annotated

import typer


class Shell(StrEnum):
    BASH = "bash"
    ZSH = "zsh"
    FISH = "fish"


def command(shell: Annotated[Shell, typer.Argument(help="Your shell.")]) -> None:
    """Print a script that makes Tab complete commands, options and their values.

    Load it with `source <(wakeline completion bash)`, likewise in zsh. In fish, pipe it to source.
    """
    from wakeline.services.cli import completion_scripts
    from wakeline.services.cli.command_tree import command_tree

    print(getattr(completion_scripts, shell.value)(command_tree()))
