"""Errors that a user is meant to read. The command prints their message and no traceback."""


class WakelineError(Exception):
    """A failure whose message names the cause and the remedy."""

    def for_log(self) -> str:
        """The message as the log may hold it, where everyone can read it."""
        return str(self)


class InputError(WakelineError):
    """The user's arguments or files are at fault."""


class LogReplaced(WakelineError):
    """The log was wiped, rolled back or trimmed past the reader. Positions from it are void."""


class LogTrimmed(LogReplaced, InputError):
    """It is the same log, but it no longer reaches back to the reader's position."""
