"""Errors that a user is meant to read. The command prints their message and no traceback."""


class WakelineError(Exception):
    """A failure whose message names the cause and the remedy."""


class InputError(WakelineError):
    """The user's arguments or files are at fault."""
