"""Copies a model's files from where the operator allows, and never out of the target folder."""

import os
import shutil
import stat
import tarfile
import threading
import zipfile
from collections.abc import Sequence
from pathlib import Path, PurePosixPath
from typing import IO, Any
from urllib.parse import unquote, urlsplit

from wakeline.events.errors import InputError
from wakeline.events.facts.quantities import format_amount
from wakeline.services.agent.ports import LoadError

MOST_FILES = 100_000
# Python, and so MLServer too, walks and removes folders by recursion.
MOST_DEPTH = 64
_CHUNK_BYTES = 1 << 20
_TAR_SUFFIXES = (".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz")
_SILENCE_S = 30


class Target:
    """A folder being filled, with a limit on what goes in. Setting `stop` ends the copy."""

    def __init__(self, folder: Path, most_bytes: int, stop: threading.Event) -> None:
        self.folder = folder
        self.most_bytes = most_bytes
        self.stop = stop
        self._bytes = self._entries = 0
        folder.mkdir()

    def entry(self, name: str) -> Path:
        path = PurePosixPath(name)
        if path.is_absolute() or ".." in path.parts:
            raise LoadError(f"the entry {name!r} leaves the model's folder")
        if len(path.parts) > MOST_DEPTH:
            raise LoadError(f"the model is more than {MOST_DEPTH} folders deep")
        self._entries += 1
        if self._entries > MOST_FILES:
            raise LoadError(f"the model has more than {MOST_FILES:,} files and folders")
        return self.folder / path

    def write(self, name: str, source: IO[bytes]) -> None:
        path = self.entry(name)
        path.parent.mkdir(parents=True, exist_ok=True)
        with source, path.open("wb") as file:
            while chunk := source.read(_CHUNK_BYTES):
                self._bytes += len(chunk)
                if self.stop.is_set():
                    raise LoadError("the fetch was called off")
                if self._bytes > self.most_bytes:
                    limit = format_amount("memory", self.most_bytes)
                    raise LoadError(f"the model is larger than the --max-model-size of {limit}")
                file.write(chunk)


class Sources:
    """`remotes` are prefixes such as `s3://bucket` or `https://host/models`."""

    def __init__(self, paths: Sequence[Path] = (), remotes: Sequence[str] = ()) -> None:
        self._roots = [path.resolve() for path in paths]
        self._remotes = [remote.rstrip("/") + "/" for remote in remotes]
        for remote in remotes:
            scheme, _, rest = remote.partition("://")
            if scheme in ("file", "local") or not scheme or rest[:1] in ("", "/"):
                raise InputError(
                    "--allow-remote needs a scheme and a host, such as s3://bucket. "
                    "For local files use --allow-path."
                )

    def fetch(self, uri: str, target: Target) -> None:
        """An archive is unpacked. It is downloaded beside the target's folder first."""
        is_archive = uri.lower().endswith((".zip", *_TAR_SUFFIXES))
        beside = target.folder.with_name("archive")
        first = Target(beside, target.most_bytes, target.stop) if is_archive else target
        if uri.startswith(("/", "file://")):
            self._copy_local(uri, first)
        else:
            self._copy_remote(uri, first)
        if is_archive:
            _unpack(beside / _last_part(uri), target)
            shutil.rmtree(beside)

    def _copy_local(self, uri: str, target: Target) -> None:
        named = unquote(uri.removeprefix("file://")) if uri.startswith("file://") else uri
        path = Path(os.path.realpath(named))
        if not named.startswith("/") or not any(path.is_relative_to(root) for root in self._roots):
            raise LoadError(f"{uri} is not under an --allow-path of this agent")
        if path.is_dir():
            _copy_folder([path], PurePosixPath(), target)
        else:
            _copy_file(path, _last_part(uri), target)

    def _copy_remote(self, uri: str, target: Target) -> None:
        if not f"{uri}/".startswith(tuple(self._remotes)):
            raise LoadError(f"{uri} is not under an --allow-remote of this agent")
        if ".." in unquote(uri).replace("\\", "/").split("/") or "::" in urlsplit(uri).path:
            raise LoadError(f"{uri} leaves its folder")
        try:
            import fsspec
        except ImportError:
            raise LoadError("the agent lacks fsspec. Install the `remote-models` extra") from None
        scheme = urlsplit(uri).scheme
        if scheme in ("http", "https"):
            # One file only: the links of a listing could lead to any host.
            web = fsspec.filesystem(scheme, client_kwargs=_web_options(), allow_redirects=False)
            target.write(_last_part(uri), web.open(uri, block_size=0))
            return
        files, root = fsspec.core.url_to_fs(uri)
        root = root.rstrip("/")
        names = [name for name in files.find(root) if not name.endswith("/")]
        if not names:
            raise LoadError(f"there is nothing at {uri}")
        for name in names:
            inside = _last_part(uri) if name == root else name.removeprefix(f"{root}/")
            target.write(inside, files.open(name, "rb"))


def _last_part(uri: str) -> str:
    return uri.rstrip("/").rpartition("/")[2]


async def _refuse_redirect(response: Any) -> None:
    if 300 <= response.status < 400:
        response.release()
        raise LoadError(f"it answers {response.status}, and redirects are not followed")
    response.raise_for_status()


def _web_options() -> dict[str, Any]:
    from aiohttp import ClientTimeout

    timeout = ClientTimeout(total=None, sock_connect=_SILENCE_S, sock_read=_SILENCE_S)
    return {"timeout": timeout, "raise_for_status": _refuse_redirect}


def _copy_folder(trail: list[Path], inside: PurePosixPath, target: Target) -> None:
    """Links are followed while they stay in the model's folder, as those of a mounted volume do."""
    root, folder = trail[0], trail[-1]
    for child in sorted(folder.iterdir()):
        name, real = inside / child.name, Path(os.path.realpath(child))
        if not real.is_relative_to(root):
            raise LoadError(f"the link {str(name)!r} leaves the model's folder")
        if not real.is_dir():
            _copy_file(real, str(name), target)
        elif any(passed.is_relative_to(real) for passed in trail):
            raise LoadError(f"the link {str(name)!r} leads in a circle")
        else:
            target.entry(str(name)).mkdir()
            _copy_folder([*trail, real], name, target)


def _copy_file(path: Path, name: str, target: Target) -> None:
    if not stat.S_ISREG(path.stat().st_mode):
        raise LoadError(f"{name!r} is not a regular file")
    target.write(name, path.open("rb"))


def _unpack(archive: Path, target: Target) -> None:
    if archive.name.lower().endswith(".zip"):
        with zipfile.ZipFile(archive) as zipped:
            for item in zipped.infolist():
                if stat.S_ISLNK(item.external_attr >> 16):
                    raise LoadError(f"the entry {item.filename!r} is a link or a device")
                if item.is_dir():
                    target.entry(item.filename).mkdir(parents=True, exist_ok=True)
                elif not item.filename.startswith("__MACOSX/"):
                    target.write(item.filename, zipped.open(item))
        return
    with tarfile.open(archive) as tarred:
        for member in tarred:
            if member.isdir():
                target.entry(member.name).mkdir(parents=True, exist_ok=True)
            elif member.isreg() and (content := tarred.extractfile(member)):
                target.write(member.name, content)
            else:
                raise LoadError(f"the entry {member.name!r} is a link or a device")
