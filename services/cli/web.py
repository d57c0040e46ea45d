"""Gives `ui` and `up` the web page: its options, and where it listens."""

import asyncio
import logging
from contextlib import AsyncExitStack
from dataclasses import dataclass
from typing import TYPE_CHECKING, Annotated

from wakeline.events.errors import InputError
from wakeline.services.common.runtime.host import Runnable
from wakeline.services.common.runtime.location import Flag, LogOptions
from wakeline.services.common.runtime.messages import announce

if TYPE_CHECKING:
    from wakeline.services.common.telemetry.listening import Address, Routes
    from wakeline.services.ui.page import Page

logger = logging.getLogger(__name__)
DEFAULT_ADDRESS = "127.0.0.1:8080"
_PANEL = "The web page"


@dataclass(frozen=True)
class PageOptions:
    token: Annotated[
        str | None,
        Flag("The page's password, needed unless on loopback. Prefer the variable.", _PANEL),
    ] = None
    allow_host: Annotated[
        str, Flag("Host names to answer to, with commas between them.", _PANEL)
    ] = ""


def make_page(where: LogOptions, options: PageOptions, listen: str) -> "Page":
    from wakeline.services.common.telemetry.listening import parse_address
    from wakeline.services.ui.access import Access
    from wakeline.services.ui.page import Page
    from wakeline.services.ui.reader import Reader

    access = Access(parse_address(listen).host, options.token, options.allow_host.split(","))
    return Page(Reader(where), access, _tell_address)


def page_beside_roles(
    where: LogOptions, options: PageOptions, listen: str | None
) -> tuple[list["Routes"], list[Runnable]]:
    """What `serve` needs to show the page too. A missing port or token stops only the page."""
    from wakeline.services.common.telemetry.listening import parse_address
    from wakeline.services.ui.access import is_loopback

    if not listen:
        page = make_page(where, options, DEFAULT_ADDRESS)
        return [], [lambda _host: _serve_where_free(page)]
    if not (options.token or "").strip() and not is_loopback(parse_address(listen).host):
        announce(f"The page is off, because on {listen} it needs WAKELINE_TOKEN or --token.")
        return [], []
    return [make_page(where, options, listen).add_routes], []


async def _serve_where_free(page: "Page") -> None:
    from wakeline.services.common.telemetry.listening import Address, parse_address

    usual = parse_address(DEFAULT_ADDRESS)
    async with AsyncExitStack() as stack:
        for address in (usual, Address(usual.host, 0)):
            try:
                await stack.enter_async_context(page.alone(address))
            except InputError as fault:
                if address == usual:
                    announce(f"Port {usual.port} is taken, so the page uses a free one.")
                else:
                    logger.warning("The page is off. %s", fault)
            else:
                await asyncio.Event().wait()


def _tell_address(address: "Address") -> None:
    from wakeline.services.common.telemetry.listening import Address

    host = "localhost" if address.host in ("", "0.0.0.0", "::") else address.host
    announce(f"The page is at http://{Address(host, address.port)}/")
