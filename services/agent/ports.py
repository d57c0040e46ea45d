"""What an agent needs of a model server and of a disk. A simulation replaces both."""

import re
from typing import Literal, Protocol

from wakeline.events.errors import WakelineError
from wakeline.events.facts.models import Version

Index = dict[str, Literal["loading", "loaded"]]

# A server that answers later than this counts as down.
INDEX_TIMEOUT_S = 5
LOAD_TIMEOUT_S = 900

_LONGEST_MESSAGE = 500
_USER = re.compile(r"(://)[^\s'\"]*@")
_QUERY = re.compile(r"\?[^\s'\"=]*=[^\s'\"]*")


class ServerDown(WakelineError):
    """No answer came. A load or an unload may have happened all the same."""


class LoadError(WakelineError):
    """The files could not be fetched, or the server turned the call down."""


class ModelServer(Protocol):
    async def index(self) -> Index:
        """What it has loaded or is loading, by name."""

    async def load(self, name: str) -> None:
        """Return once it serves. A model that is loaded already is loaded again."""

    async def unload(self, name: str) -> None:
        """A model that is not loaded is no error."""


class Store(Protocol):
    """The folder in which the server looks for models."""

    async def versions(self) -> list[Version]:
        """Those that were fetched whole, by this process or an earlier one."""

    async def fetch(self, version: Version) -> None:
        """Put the files in place under the version's id, whole or not at all."""

    async def remove(self, id: str) -> None: ...


def loggable(message: object) -> str:
    """Someone else's message on one short line, without the credentials of any address in it."""
    text = str(message)[: 8 * _LONGEST_MESSAGE]
    if len(text) == 8 * _LONGEST_MESSAGE:
        # The cut may have parted a password from the `@` that gives it away.
        text = text.rpartition(" ")[0]
    text = _QUERY.sub("?***", _USER.sub(r"\1***@", text))
    printable = "".join(each if each.isprintable() else " " for each in text)
    return " ".join(printable.split())[:_LONGEST_MESSAGE].rstrip(".")
