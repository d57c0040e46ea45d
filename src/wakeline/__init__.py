"""Follow Wakeline's events, publish your own, and read its state at any moment.

The public API is these names, and the fields of the event classes in `wakeline.events.types`.
"""

from typing import TYPE_CHECKING, Any

from wakeline.events.errors import InputError, LogReplaced, LogTrimmed, WakelineError

if TYPE_CHECKING:
    from wakeline.events.published import Published
    from wakeline.services.common.query.api import Delivery, Reader, connect
    from wakeline.services.common.query.incidents.telling import Incident
    from wakeline.services.common.query.projection import Change
    from wakeline.services.common.query.publishing import Publisher, publisher
    from wakeline.services.common.query.views import StateView

__all__ = [
    "Change",
    "Delivery",
    "Incident",
    "InputError",
    "LogReplaced",
    "LogTrimmed",
    "Published",
    "Publisher",
    "Reader",
    "StateView",
    "WakelineError",
    "connect",
    "publisher",
]

_MODULES = {
    "Delivery": "api",
    "Reader": "api",
    "connect": "api",
    "Published": "wanted",
    "Publisher": "publishing",
    "publisher": "publishing",
    "Change": "projection",
    "Incident": "incidents.telling",
    "StateView": "views",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        # Imported on first use, since every service passes through this module when it starts.
        from importlib import import_module

        if name not in _MODULES:
            raise AttributeError(f"module 'wakeline' has no attribute {name!r}")
        return getattr(import_module(f"wakeline.services.common.query.{_MODULES[name]}"), name)
