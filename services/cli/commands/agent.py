"""`wakeline agent`."""

import re
from contextlib import aclosing
from pathlib import Path
from typing import Annotated

from wakeline.events.errors import InputError
from wakeline.events.facts.models import Server
from wakeline.services.cli.options import ServiceOptions
from wakeline.services.cli.process import parse_size, serve
from wakeline.services.common.runtime.location import Flag, LogOptions

_NAME = re.compile(r"[a-z0-9]([-a-z0-9]{0,61}[a-z0-9])?")


async def command(
    name: Annotated[str, Flag("The server's name, unique in the cluster.")],
    server_url: Annotated[str, Flag("Where the agent reaches the server.")],
    model_dir: Annotated[Path, Flag("Where the server looks for models.")],
    memory: Annotated[str, Flag("How much memory models may take, such as 4Gi.")],
    where: LogOptions,
    service: ServiceOptions,
    capabilities: Annotated[str, Flag("What the server can run, such as sklearn,xgboost.")] = "",
    allow_path: Annotated[
        list[Path] | None, Flag("A folder to fetch from. Repeat it for more.")
    ] = None,
    allow_remote: Annotated[
        list[str] | None,
        Flag("A prefix to fetch from, such as s3://bucket. Repeat it for more."),
    ] = None,
    advertise_url: Annotated[
        str | None, Flag("Where gateways reach the server. By default, --server-url.")
    ] = None,
    max_model_size: Annotated[str, Flag("Refuse a model whose files are larger.")] = "50Gi",
    drain_seconds: Annotated[
        float, Flag("How long requests may finish before a model is unloaded.", min=0)
    ] = 2,
) -> None:
    """Run beside a model server: fetch, load and unload its models, and report what it holds.

    The server must speak the Open Inference Protocol and read MLServer's folder layout.
    """
    from wakeline.services.agent.folder import FolderStore
    from wakeline.services.agent.http_server import HttpModelServer, checked_url
    from wakeline.services.agent.service import Agent
    from wakeline.services.agent.sources import Sources

    if not _NAME.fullmatch(name):
        raise InputError(
            f"--name {name[:80]!r} must have at most 63 lower-case letters, digits and hyphens."
        )
    for path in allow_path or ():
        if not path.is_dir():
            raise InputError(f"--allow-path {path} is not a folder.")
    url = checked_url("--server-url", server_url)
    server = Server(
        name,
        checked_url("--advertise-url", advertise_url or url),
        tuple(sorted({each.strip() for each in capabilities.split(",")} - {""})),
        min(parse_size("--memory", memory) or 0, 2**63 - 1),
    )
    most_bytes = parse_size("--max-model-size", max_model_size) or 0
    store = FolderStore(model_dir, Sources(allow_path or (), allow_remote or ()), most_bytes)

    async with aclosing(HttpModelServer(url)) as client:
        await serve([Agent(server, client, store, drain_s=drain_seconds)], where, service)
