"""The model server's folder on disk. It is all that an agent keeps across its own restarts."""

import asyncio
import logging
import re
import shutil
import tempfile
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import msgspec

from wakeline.events.errors import InputError
from wakeline.events.facts.models import Version
from wakeline.services.agent.layout import arrange
from wakeline.services.agent.ports import LoadError
from wakeline.services.agent.sources import Sources, Target

logger = logging.getLogger(__name__)

# Marks a folder as Wakeline's. Folders without one are never touched.
MARKER = ".wakeline.json"
# MLServer does not look into hidden folders.
_SCRATCH = ".wakeline-scratch"
_MOST_FETCH_THREADS = 64
_SAFE_ID = re.compile(r"[a-z0-9][a-z0-9_.-]{0,200}")


class FolderStore:
    def __init__(self, root: Path, sources: Sources, most_bytes: int) -> None:
        self._root, self._sources, self._most_bytes = root, sources, most_bytes
        self._scratch = root / _SCRATCH
        try:
            self._scratch.mkdir(parents=True, exist_ok=True)
        except OSError as fault:
            raise InputError(f"Cannot write in --model-dir {root}: {fault.strerror}.") from None
        self._swept = False
        # Apart from the loop's own few threads, without which the agent cannot report.
        self._fetchers = ThreadPoolExecutor(_MOST_FETCH_THREADS, "fetch")

    async def versions(self) -> list[Version]:
        return await asyncio.to_thread(self._versions)

    async def fetch(self, version: Version) -> None:
        stop = threading.Event()
        try:
            loop = asyncio.get_running_loop()
            await loop.run_in_executor(self._fetchers, self._fetch, version, stop)
        except LoadError:
            raise
        except Exception as fault:
            # Each storage library has errors of its own, and none may stop the agent.
            cause = fault.__cause__ or fault
            said = getattr(cause, "strerror", None) or str(cause) or type(cause).__name__
            raise LoadError(f"cannot fetch {version.storage_uri}: {said}") from None
        finally:
            stop.set()

    async def remove(self, id: str) -> None:
        try:
            await asyncio.to_thread(self._remove, id)
        except OSError as fault:
            raise LoadError(f"cannot remove the files of {id}: {fault.strerror}") from None

    def _versions(self) -> list[Version]:
        if not self._swept:
            # Not before it leads, since a standby may share the folder with a busy leader.
            self._swept = True
            shutil.rmtree(self._scratch, ignore_errors=True)
        found = []
        for marker in sorted(self._root.glob(f"*/{MARKER}")):
            try:
                version = msgspec.json.decode(marker.read_bytes(), type=Version)
            except (OSError, msgspec.DecodeError, UnicodeDecodeError) as fault:
                logger.debug("Passed over %s: %s", marker, fault)
                continue
            if version.id == marker.parent.name:
                found.append(version)
        return found

    def _fetch(self, version: Version, stop: threading.Event) -> None:
        home = self._home(version.id)
        with self._workspace() as workspace:
            target = Target(Path(workspace) / "files", self._most_bytes, stop)
            self._sources.fetch(version.storage_uri, target)
            folder = arrange(target.folder, version)
            (folder / MARKER).write_bytes(msgspec.json.encode(version))
            if stop.is_set():
                return
            if home.exists():
                home.rename(Path(workspace) / "damaged")
            folder.rename(home)

    def _remove(self, id: str) -> None:
        home = self._home(id)
        if home.exists():
            with self._workspace() as workspace:
                home.rename(Path(workspace) / "removed")

    def _home(self, id: str) -> Path:
        if not _SAFE_ID.fullmatch(id):
            raise LoadError(f"{id!r} cannot name a folder")
        return self._root / id

    def _workspace(self) -> tempfile.TemporaryDirectory[str]:
        self._scratch.mkdir(parents=True, exist_ok=True)
        return tempfile.TemporaryDirectory(dir=self._scratch, ignore_cleanup_errors=True)
