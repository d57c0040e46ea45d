"""A manifest reads the same however it was saved, and a bad one is refused with its place."""

import codecs
import io
import json
import re

import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from wakeline.events.errors import InputError
from wakeline.services.common.formats.manifests import sources
from wakeline.services.common.formats.manifests.reading import parse_manifests, read_manifests

POD = """\
apiVersion: v1
kind: Pod
metadata:
  name: web
  annotations:
    note: déjà vu
spec:
  containers:
  - name: first
  - name: second
    resources:
      requests:
        cpu: 500m
"""
BODY = yaml.safe_load(POD)
CPU = ("spec", "containers", 1, "resources", "requests", "cpu")


@pytest.fixture
def read(tmp_path):
    def read(content, name="in.yaml"):
        path = tmp_path / name
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return list(read_manifests([path], read.notices.append))

    read.notices = []
    return read


SAVED_AS = {
    "plain": str.encode,
    "utf-8 with a mark": lambda text: text.encode("utf-8-sig"),
    "utf-16 little": lambda text: codecs.BOM_UTF16_LE + text.encode("utf-16-le"),
    "utf-16 big": lambda text: codecs.BOM_UTF16_BE + text.encode("utf-16-be"),
    "utf-16 with no mark": lambda text: text.encode("utf-16-le"),
    "crlf": lambda text: text.replace("\n", "\r\n").encode(),
    "powershell": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
}


@pytest.mark.parametrize("save", SAVED_AS.values(), ids=SAVED_AS)
@pytest.mark.parametrize("text", [POD, json.dumps(BODY, indent=2, ensure_ascii=False)])
def test_how_a_file_was_saved_changes_nothing(read, save, text):
    (manifest,) = read(save(text))
    assert manifest.body == BODY
    line = next(n for n, each in enumerate(text.splitlines(), 1) if "500m" in each)
    assert manifest.where(CPU).endswith(f"in.yaml, line {line}")


def test_a_stray_byte_spoils_only_itself_and_is_mentioned(read):
    (manifest,) = read(POD.encode().replace("à".encode(), "à".encode("cp1252")))
    assert manifest.body["metadata"]["annotations"] == {"note": "déj\ufffd vu"}
    (notice,) = read.notices
    assert "in.yaml, line 6: bytes that are not UTF-8" in notice


def test_comments_and_empty_documents_change_nothing(read):
    manifests = read(f"# top\n---\n---\n# nothing\n---\n{POD}...\n---\nnull\n---\n{POD}---\n")
    assert [(each.body, each.line) for each in manifests] == [(BODY, 6), (BODY, 23)]
    assert manifests[1].where(CPU).endswith("line 35")
    assert read.notices == []


@pytest.mark.parametrize(
    "text",
    [
        json.dumps([BODY, BODY]),
        json.dumps(BODY) + "\n" + json.dumps(BODY),
        json.dumps(BODY, indent=2) * 2,
        "// two pods\n" + json.dumps({"kind": "List", "items": [BODY, BODY]}),
        json.dumps(BODY) + "\n---\n" + POD,
        yaml.safe_dump({"kind": "List", "items": [BODY, {"kind": "List", "items": [BODY]}]}),
    ],
)
def test_every_way_of_holding_many_objects(read, text):
    assert [manifest.body for manifest in read(text)] == [BODY, BODY]


@pytest.mark.parametrize("dump", [lambda value: json.dumps(value, indent=1), yaml.safe_dump])
def test_items_of_a_typed_list_get_its_kind_and_keep_their_lines(read, dump):
    items = [{"metadata": {"name": name}} for name in ("aa", "bb", "cc")]
    text = dump({"apiVersion": "v1", "kind": "NodeList", "items": items})
    for manifest, name in zip(read(text), ("aa", "bb", "cc"), strict=True):
        assert (manifest.kind, manifest.body["apiVersion"], manifest.name) == ("Node", "v1", name)
        line = int(manifest.where(("metadata", "name")).rpartition(" ")[2])
        assert name in text.splitlines()[line - 1]


def test_unquoted_numbers_stay_as_typed_where_text_is_expected(read):
    (pod, priority) = read("""
kind: Pod
metadata: {name: 007, labels: {version: 1.10, gpu: true, no: no, role: , hex: 0x10, at: 2024-01-01}}
spec:
  priority: 010
  hostNetwork: yes
  overhead: {cpu: 0.5, memory: 1e9}
  tolerations: [{key: 1, value: true}]
  affinity: {values: [1, 2.50]}
  nodeName:
---
{kind: PriorityClass, value: 1_000}
""")
    labels = {"version": "1.10", "gpu": "true", "no": "no", "role": "", "hex": "0x10"}
    assert pod.body["metadata"] == {"name": "007", "labels": labels | {"at": "2024-01-01"}}
    assert pod.body["spec"] == {
        "priority": 8,
        "hostNetwork": True,
        "overhead": {"cpu": "0.5", "memory": "1e9"},
        "tolerations": [{"key": "1", "value": "true"}],
        "affinity": {"values": ["1", "2.50"]},
    }
    assert priority.body["value"] == 1000


@pytest.mark.parametrize("typed", ["0xff", "0xFF", "0xFf", "0o377", "0377", "2_55"])
def test_a_whole_number_is_read_in_any_base_and_case(read, typed):
    (priority,) = read(f"kind: PriorityClass\nvalue: {typed}")
    assert priority.body["value"] == 255


def test_json_numbers_become_text_in_the_same_places(read):
    given_body = {"kind": "Pod", "metadata": {"name": 7, "labels": {"a": True}, "uid": None}}
    (pod,) = read(json.dumps(given_body | {"spec": {"priority": 3, "overhead": {"cpu": 2}}}))
    assert pod.body["metadata"] == {"name": "7", "labels": {"a": "true"}}
    assert pod.body["spec"] == {"priority": 3, "overhead": {"cpu": "2"}}


def test_anchors_and_merges_work_and_share_nothing(read):
    (pod,) = read("kind: Pod\na: &base {x: 1, y: [2]}\nb: {x: 3, <<: *base}\nc: *base\n")
    assert (pod.body["b"], pod.body["c"]) == ({"x": 3, "y": [2]}, {"x": 1, "y": [2]})
    assert pod.body["c"]["y"] is not pod.body["a"]["y"]


def test_folders_are_read_in_order_and_other_files_are_skipped(tmp_path):
    (tmp_path / "sub").mkdir()
    (tmp_path / ".git").mkdir()
    (tmp_path / "loop").symlink_to(tmp_path)
    for name in ("b.yml", "a.YAML", "sub/c.json", ".git/d.yaml", "README.md"):
        (tmp_path / name).write_text(json.dumps({"kind": "Pod", "metadata": {"name": name}}))
    (tmp_path / "values.yaml").write_text("replicas: 3\n")
    notices = []
    paths = [tmp_path, tmp_path / "b.yml", tmp_path / "README.md"]
    names = [manifest.name for manifest in read_manifests(paths, notices.append)]
    assert names == ["a.YAML", "b.yml", "sub/c.json"]
    skipped = {re.match(r"Skipped .*/([\w.]+)", notice)[1] for notice in notices}
    assert skipped == {"loop", "README.md", "values.yaml"}


def test_standard_input(monkeypatch):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(POD.encode("utf-16"))))
    assert [(m.body, m.file) for m in read_manifests(["-"])] == [(BODY, "standard input")]


LAUGHS = "kind: Pod\na0: &a0 [x, x]\n" + "".join(
    f"a{n}: &a{n} [{', '.join([f'*a{n - 1}'] * 9)}]\n" for n in range(1, 30)
)
TOWER = "kind: Pod\na0: &a0 []\n" + "".join(f"a{n}: &a{n} [*a{n - 1}]\n" for n in range(1, 2000))
BAD = {
    "syntax": ("kind: Pod\nspec: [1\nx: 2\n", "line 3: it is not valid YAML"),
    "tab": ("kind: Pod\nspec:\n\tx: 1\n", "line 3: .*not tabs"),
    "no separator": (POD + POD, "line 14: the key 'apiVersion' comes twice"),
    "template": ("kind: Pod\nspec: {{ .Values }}\n", "line 2: .*render it first"),
    "no kind": ("\nmetadata: {name: a}\n", "line 2: kind: it is missing"),
    "metadata": ("kind: Pod\nmetadata: 3\n", "line 1: Pod: metadata: it must be a map"),
    "items": ("kind: List\nitems: 3\n", "line 1: List: items: it must be a list"),
    "cut json": ('{"kind": "Pod",\n"spec": {"a": "b', "line 2: it is not valid JSON"),
    "binary": (b"kind: Pod\n\x01\x02", "line 2: it is not text"),
    "laughs": (LAUGHS, "aliases expand to more than"),
    "alias tower": (TOWER, "nested more than 100"),
    "own alias": ("a: &a [*a]\n", "line 1: the alias"),
    "deep yaml": ("a: " + "[" * 200_000, "nested more than 100|maximum nesting depth"),
    "deep json": ("[" * 200_000 + "]" * 200_000, "nested more than 100"),
    "deep field": ('{"kind":"Pod","a":' + "[" * 300 + "]" * 300 + "}", "nested more than 100"),
}


@pytest.mark.parametrize(("content", "message"), BAD.values(), ids=BAD)
def test_a_bad_file_is_refused_with_its_line(read, content, message):
    with pytest.raises(InputError, match=rf"in\.yaml, .*({message})"):
        read(content)


def test_a_missing_file_is_named(tmp_path):
    with pytest.raises(InputError, match=r"Cannot read .*nothing: No such file"):
        list(read_manifests([tmp_path / "nothing"]))


def test_a_file_past_the_limit_is_refused_unread(tmp_path):
    with (tmp_path / "huge.json").open("wb") as file:
        file.truncate(512 * 2**20 + 1)
    with pytest.raises(InputError, match="larger than 512 MiB"):
        list(read_manifests([tmp_path]))


def test_endless_standard_input_is_refused(monkeypatch):
    monkeypatch.setattr(sources, "MAX_FILE_BYTES", 2**20)
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(b" " * 2**22)))
    with pytest.raises(InputError, match="standard input is larger"):
        list(read_manifests(["-"]))


PIECES = [
    *"{}[]:,-\"'\n\t &*!|?#",
    "kind",
    "List",
    "Pod",
    "items",
    "<<",
    "---",
    "a",
    "1",
    "0x",
    "_",
]


@settings(max_examples=400)
@given(st.lists(st.sampled_from(PIECES), max_size=25))
def test_any_text_is_read_or_refused(pieces):
    text = "".join(pieces).encode()
    try:
        assert all(each.kind for each in parse_manifests(text, "f", lambda _: None))
    except InputError as fault:
        assert re.match(r"f, line \d+: ", str(fault))
