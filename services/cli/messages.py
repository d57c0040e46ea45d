"""What a running service says on standard error, with the log position that it had reached."""

import logging
from collections.abc import Callable

import msgspec

from wakeline.services.cli.options import Format, ServiceOptions
from wakeline.services.cli.terminal import printable
from wakeline.services.reading.moments import format_time


class _Formatter(logging.Formatter):
    def __init__(self, as_json: bool, position: Callable[[], str]) -> None:
        super().__init__()
        self._as_json = as_json
        self._position = position

    def format(self, record: logging.LogRecord) -> str:
        fields = {
            "time": format_time(int(record.created * 1000)),
            "level": record.levelname.lower(),
            "position": self._position(),
            "source": record.name.removeprefix("wakeline.").removeprefix("services."),
            "message": printable(record.getMessage()),
        }
        if record.exc_info:
            fields["traceback"] = self.formatException(record.exc_info)
        if self._as_json:
            return msgspec.json.encode(fields).decode()
        line = "{time} {level:<7} @{position} {message}".format_map(fields)
        return f"{line}\n{fields['traceback']}" if record.exc_info else line


def send_messages_to_stderr(options: ServiceOptions, position: Callable[[], str]) -> None:
    handler = logging.StreamHandler()
    handler.setFormatter(_Formatter(options.message_format is Format.JSON, position))
    logging.basicConfig(handlers=[handler], level=logging.WARNING, force=True)
    logging.getLogger("wakeline").setLevel(options.verbosity.upper())
