"""The agent's folder: what it may fetch, and what it makes of it."""

import asyncio
import io
import json
import os
import tarfile
import threading
import zipfile
from concurrent.futures import ThreadPoolExecutor

import fsspec
import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer as Backend

from support.programs import until_async
from wakeline.events.errors import InputError
from wakeline.events.facts.models import Model
from wakeline.services.agent.folder import MARKER, FolderStore
from wakeline.services.agent.http_server import checked_url
from wakeline.services.agent.ports import LoadError, loggable
from wakeline.services.agent.sources import Sources

SETTINGS = "model-settings.json"


class Shelf:
    def __init__(self, root):
        self.root, self.source, self.models = root, root / "allowed" / "iris", root / "models"
        self.source.mkdir(parents=True)
        (root / "private").write_text("private")

    def put(self, files):
        for name, content in files.items():
            (self.source / name).parent.mkdir(parents=True, exist_ok=True)
            (self.source / name).write_bytes(content)

    async def fetch(self, uri=None, remotes=(), requirements=("sklearn",)):
        """The files in the model's folder, and its settings."""
        uri = str(uri or self.source)
        version = Model("uid", "ns", "iris", storage_uri=uri, requirements=requirements).version()
        self.store = FolderStore(self.models, Sources([self.source.parent], remotes), 100_000)
        await self.store.fetch(version)
        assert version in await self.store.versions()
        home = self.models / version.id
        settings = json.loads((home / SETTINGS).read_text())
        assert settings.pop("name") == version.id
        files = {str(path.relative_to(home)) for path in home.rglob("*") if path.is_file()}
        return files - {MARKER, SETTINGS}, settings

    async def refusal(self, *arguments, **options):
        before = {path for path in self.root.rglob("*") if path.is_file()}
        with pytest.raises(LoadError) as refused:
            await self.fetch(*arguments, **options)
        assert {path for path in self.root.rglob("*") if path.is_file()} == before
        return str(refused.value)


@pytest.fixture
def shelf(tmp_path):
    return Shelf(tmp_path)


def pack(path, files):
    if path.suffix == ".zip":
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, content in files.items():
                archive.writestr(name, content)
        return path
    with tarfile.open(path, "w:gz") as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            if isinstance(content, tuple):
                member.type, member.linkname = content
                archive.addfile(member)
            else:
                member.size = len(content)
                archive.addfile(member, io.BytesIO(content))
    return path


async def test_bare_files_get_settings_from_the_requirements(shelf):
    shelf.put({"tree.pkl": b"x"})
    settings = {
        "implementation": "mlserver_sklearn.SKLearnModel",
        "parameters": {"uri": "./tree.pkl"},
    }
    for uri in (shelf.source, f"file://{shelf.source}/", shelf.source / "tree.pkl"):
        assert await shelf.fetch(uri) == ({"tree.pkl"}, settings)
    assert "no model-settings.json" in await shelf.refusal(requirements=("torch",))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
async def test_the_highest_version_is_taken_and_no_settings_keep_a_name_of_their_own(
    shelf, encoding
):
    given = {"name": "other", "implementation": "a.B", "parameters": {"version": "v1"}}
    text = json.dumps(given).encode(encoding)
    shelf.put({f"9/{SETTINGS}": b"{}", f"10/{SETTINGS}": text, f"10/inner/{SETTINGS}": text})
    shelf.put({"10/weights": b"x"})
    assert await shelf.fetch() == ({"weights"}, {"implementation": "a.B", "parameters": {}})


async def test_removing_a_version_leaves_other_folders_alone(shelf):
    shelf.put({"model.joblib": b"x"})
    await shelf.fetch()
    (shelf.models / "by-hand").mkdir()
    (version,) = await shelf.store.versions()
    await shelf.store.remove(version.id)
    assert [path.name for path in shelf.models.glob("[!.]*")] == ["by-hand"]
    assert await shelf.store.versions() == []


@pytest.mark.parametrize("name", ["model.zip", "model.tar.gz"])
async def test_archives_are_unpacked_within_their_folder_and_their_limit(shelf, name):
    path = shelf.source / name
    files, _ = await shelf.fetch(pack(path, {"top/model.joblib": b"x", "top/more/notes": b"y"}))
    assert files == {"model.joblib", "more/notes"}
    for entry in ("../escaped", "a/../../../../escaped", str(shelf.root / "escaped")):
        assert "leaves the model's folder" in await shelf.refusal(pack(path, {entry: b"x"}))
    assert "--max-model-size" in await shelf.refusal(pack(path, {"zeros": bytes(200_000)}))
    path.write_bytes(b"no archive")
    assert "cannot fetch" in await shelf.refusal(path)


@pytest.mark.parametrize("type", [tarfile.SYMTYPE, tarfile.LNKTYPE, tarfile.FIFOTYPE])
async def test_links_and_devices_in_an_archive_are_refused(shelf, type):
    path = pack(shelf.source / "model.tgz", {"link": (type, str(shelf.root / "private"))})
    assert "is a link or a device" in await shelf.refusal(path)


async def test_paths_and_links_may_not_leave_their_folder(shelf):
    shelf.put({"data/model.joblib": b"x"})
    (shelf.root / "allowed-not").mkdir()
    (shelf.root / "allowed" / "door").symlink_to(shelf.root)
    for path in ("private", "allowed/../private", "allowed-not", "allowed/door/private", "absent"):
        assert "not under an --allow-path" in await shelf.refusal(f"{shelf.root}/{path}")
    assert "No such file" in await shelf.refusal(shelf.source / "absent")
    link = shelf.source / "link"
    for target, cause in ((shelf.root / "private", "leaves"), (shelf.source, "in a circle")):
        link.symlink_to(target)
        assert cause in await shelf.refusal()
        link.unlink()
    os.mkfifo(link)
    assert "not a regular file" in await shelf.refusal()
    link.unlink()
    link.symlink_to("data/model.joblib")
    assert (await shelf.fetch())[0] == {"link", "data/model.joblib"}


async def test_links_that_lead_to_each_others_folders_are_a_circle(shelf):
    shelf.put({"a/x": b"x", "b/y": b"y"})
    (shelf.source / "a" / "l").symlink_to("../b")
    (shelf.source / "b" / "l").symlink_to("../a")
    assert "in a circle" in await shelf.refusal()


async def test_folders_too_deep_to_walk_are_refused_and_the_next_agent_starts(shelf):
    nested = {"d/" * depth + "x": b"" for depth in range(0, 1500, 300)}
    cause = await shelf.refusal(pack(shelf.source / "deep.tgz", nested))
    assert "more than 64 folders deep" in cause
    assert await FolderStore(shelf.models, Sources(), 1).versions() == []


async def test_fetches_that_hang_do_not_keep_the_agent_from_reading_its_folder(shelf):
    entered, over = [], threading.Event()

    class Hanging(Sources):
        def fetch(self, uri, target):
            entered.append(uri)
            over.wait()

    asyncio.get_running_loop().set_default_executor(ThreadPoolExecutor(1))
    store = FolderStore(shelf.models, Hanging(), 1)
    await store.versions()
    fetching = asyncio.create_task(store.fetch(Model("uid", "ns", "iris").version()))
    try:
        await until_async("the fetch to begin", lambda: entered)
        assert await asyncio.wait_for(store.versions(), 10) == []
    finally:
        over.set()
        await asyncio.gather(fetching, return_exceptions=True)


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        (b"{", "is not JSON"),
        (b"[]", "names no implementation"),
        (b'{"implementation": "a.B", "parameters": {"uri": "x/../../y"}}', "leaves"),
        (b'{"implementation": "a.B", "parameters": {"uri": "/y"}}', "leaves"),
    ],
)
async def test_bad_settings_are_refused(shelf, settings, cause):
    shelf.put({SETTINGS: settings})
    assert cause in await shelf.refusal()


async def test_remote_folders_come_through_fsspec_only_from_allowed_prefixes(shelf):
    memory = fsspec.filesystem("memory")
    memory.pipe({"/bucket/iris/model.joblib": b"x", "/bucket/iris/a/b": b"y", "/bucket2/c": b"z"})
    try:
        allowed = ["memory://bucket"]
        assert (await shelf.fetch("memory://bucket/iris", allowed))[0] == {"model.joblib", "a/b"}
        assert "--allow-remote" in await shelf.refusal("memory://bucket/iris")
        assert "--allow-remote" in await shelf.refusal("memory://bucket2/c", allowed)
        assert "leaves" in await shelf.refusal("memory://bucket/%2e%2e/bucket2", allowed)
        assert "nothing at" in await shelf.refusal("memory://bucket/absent", allowed)
    finally:
        memory.rm(["/bucket", "/bucket2"], recursive=True)


async def test_http_serves_one_file_and_no_redirect_is_followed(shelf):
    archive = pack(shelf.source / "iris.zip", {"model.joblib": b"x"}).read_bytes()
    asked = []

    async def serve(request):
        asked.append(request.path)
        if request.path == "/open/moved.zip":
            raise web.HTTPFound("/closed/iris.zip")
        return web.Response(body=archive, status=200 if "iris" in request.path else 403)

    application = web.Application()
    application.router.add_get("/{path:.*}", serve)
    async with Backend(application, host="127.0.0.1") as backend:
        base = f"http://127.0.0.1:{backend.port}/open"
        assert (await shelf.fetch(f"{base}/iris.zip", [base]))[0] == {"model.joblib"}
        assert "redirects are not followed" in await shelf.refusal(f"{base}/moved.zip", [base])
        assert "403" in await shelf.refusal(f"{base}/other.zip", [base])
        assert "/closed/iris.zip" not in asked
    assert "cannot fetch" in await shelf.refusal(f"{base}/iris.zip", [base])


@pytest.mark.parametrize("remote", ["s3://", "bucket", "file://host", "https:///x"])
def test_an_allowed_remote_needs_a_scheme_and_a_host(remote):
    with pytest.raises(InputError, match="needs a scheme and a host"):
        Sources([], [remote])


@pytest.mark.parametrize(
    "url", ["http://me:s3cret@host", "http://host?s3cret", "host:80", "http://h:x"]
)
def test_a_servers_address_may_hold_no_credentials(url):
    with pytest.raises(InputError) as refused:
        checked_url("--server-url", url)
    assert "s3cret" not in str(refused.value)


@pytest.mark.parametrize(
    "message",
    [
        "cannot read https://me:s3cret@host/x today",
        "cannot read s3://key:a/s3cret@b@bucket/x",
        "cannot read url='https://host/x?X-Amz-Signature=s3cret&a=b'",
        "cannot read /x?sig=s3cret\n\x1b[31m",
        "cannot read" + " " * 3970 + "https://me:s3cret-and-more@host",
    ],
)
def test_a_servers_message_is_logged_without_credentials(message):
    said = loggable(message)
    assert said.startswith("cannot read")
    assert "s3cret" not in said
    assert said.isprintable()
