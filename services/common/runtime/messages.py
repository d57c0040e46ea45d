"""What a running service says on standard error, with the log position that it had reached."""

import logging
import re
from collections.abc import Callable

import msgspec

from wakeline.events.position import START, format_position
from wakeline.services.common.runtime.moments import format_time
from wakeline.services.common.runtime.terminal import notice, printable


class _Formatter(logging.Formatter):
    def __init__(self, as_json: bool, position: Callable[[], str]) -> None:
        super().__init__()
        self.as_json = as_json
        self._position = position

    def format(self, record: logging.LogRecord) -> str:
        fields = {
            "time": format_time(int(record.created * 1000)),
            "level": record.levelname.lower(),
            "position": self._position(),
            "source": re.sub(r"^wakeline\.(services\.(common\.)?)?", "", record.name),
            "message": printable(record.getMessage()),
        }
        if record.exc_info:
            fields["traceback"] = self.formatException(record.exc_info)
        if self.as_json:
            return msgspec.json.encode(fields).decode()
        line = "{time} {level:<7} @{position} {message}".format_map(fields)
        return f"{line}\n{fields['traceback']}" if record.exc_info else line


def send_messages_to_stderr(
    verbosity: str, form: str, position: Callable[[], str] = lambda: format_position(START)
) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter(form == "json", position))
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.getLogger("wakeline").setLevel(verbosity.upper())


def announce(text: str) -> None:
    """A notice from a service: shown at any verbosity, and as JSON if its messages are."""
    for handler in logging.getLogger().handlers:
        if isinstance(handler.formatter, _Formatter) and handler.formatter.as_json:
            handler.handle(logging.LogRecord("cli", logging.INFO, "", 0, text, None, None))
            return
    notice(text)
