"""A whole queue file: from text to the fact that the log holds, or to the line at fault."""

import hashlib
from dataclasses import dataclass
from pathlib import Path

import msgspec
from msgspec.structs import replace

from wakeline.events.errors import InputError
from wakeline.events.facts.queues import QueueFile, QueueFileFault
from wakeline.events.record import MAX_EVENT_BYTES
from wakeline.services.common.formats.queue_file.access import read_rule
from wakeline.services.common.formats.queue_file.settings import Warn, read_resource_name
from wakeline.services.common.formats.queue_file.tree import read_tree
from wakeline.services.common.formats.text import Malformed, decode_text
from wakeline.services.common.formats.yaml_loader import load_documents
from wakeline.services.common.formats.yaml_values import Value, quoted

KEY = "queues.yaml"
_HELM_KEY = "yunikornDefaults"
# As much as a ConfigMap holds.
LARGEST_FILE_BYTES = 1 << 20
_LARGEST_FACT_BYTES = MAX_EVENT_BYTES - 1024
_LARGEST_EXPANDED_SIZE = 2_000_000
_MOST_WARNINGS = 200
_UNENFORCED_KEYS = ("statedumpfilepath", "usergroupresolver")
_PARTITION_KEYS = (
    "name",
    "queues",
    "placementrules",
    "limits",
    "preemption",
    "nodesortpolicy",
    "foreignqueuelabels",
)


@dataclass(frozen=True)
class LoadedQueueFile:
    """`text` is the bare `queues.yaml`. Each warning starts with the file's name and a line.

    `remarks` are the same warnings, each as its line and its text.
    """

    text: str
    warnings: tuple[str, ...]
    remarks: tuple[tuple[int, str], ...]
    file: QueueFile


class InvalidQueueFile(InputError):
    def __init__(self, path: Path, line: int, cause: str) -> None:
        super().__init__(f"{path}:{line}: {cause}")
        self.line, self.cause = line, cause


def read_queue_file(text: str) -> QueueFile | QueueFileFault:
    """Never raises, whatever the text."""
    data = text.encode(errors="surrogatepass")
    version = hashlib.sha256(data).hexdigest()[:12]
    try:
        file, warnings = _read(_documents(data), version)
    except Malformed as fault:
        return QueueFileFault(version, fault.line, str(fault))
    return replace(file, warnings=tuple(f"line {line}: {text}" for line, text in warnings))


def load_queue_file(path: Path) -> LoadedQueueFile:
    """Read the bare file, or a ConfigMap or Helm values that hold it. Raises InputError."""
    try:
        with open(path, "rb") as source:
            data = source.read(LARGEST_FILE_BYTES + 1)
    except OSError as fault:
        raise InputError(f"Cannot read the queue file {path}: {fault.strerror}.") from None
    inner: Value | None = None

    def placed(line: int, said: str) -> tuple[int, str]:
        if inner is None or inner.block_line:
            return line + (inner.block_line - 1 if inner else 0), said
        return inner.line, f"line {line} of {KEY}: {said}"

    try:
        text = decode_text(_within_limit(data))
        documents = _documents(text.encode())
        if found := _embedded(documents):
            text, inner = found.text(), found
            documents = _documents(text.encode())
        file, warnings = _read(documents, "")
    except Malformed as fault:
        raise InvalidQueueFile(path, *placed(fault.line, fault.sentence)) from None
    remarks = tuple(placed(*each) for each in warnings)
    return LoadedQueueFile(text, tuple(f"{path}:{n}: {said}" for n, said in remarks), remarks, file)


def _documents(data: bytes) -> list[Value]:
    return list(load_documents(_within_limit(data), _LARGEST_EXPANDED_SIZE))


def _within_limit(data: bytes) -> bytes:
    if len(data) > LARGEST_FILE_BYTES:
        raise Malformed(1, "it is larger than 1 MiB, which is all that a ConfigMap holds")
    return data


def _embedded(documents: list[Value]) -> Value | None:
    maps = [document for document in documents if isinstance(document.content, dict)]
    holders = [each["data"] if "kind" in each.entries() else each for each in maps]
    # The values of YuniKorn's Helm chart.
    holders += [each[_HELM_KEY] for each in maps if _HELM_KEY in each.entries()]
    found = [holder[KEY] for holder in holders if KEY in holder.entries()]
    if len(found) > 1:
        raise found[1].invalid(f"there is more than one {KEY} in this file")
    if not found and any(_HELM_KEY in each.entries() for each in maps):
        raise maps[0].invalid(f"{_HELM_KEY} has no key {KEY}")
    if not found and any("kind" in each.entries() for each in maps):
        raise maps[0].invalid(f"no ConfigMap here has the key {KEY} under data")
    return found[0] if found else None


def _read(documents: list[Value], version: str) -> tuple[QueueFile, list[tuple[int, str]]]:
    if not documents:
        raise Malformed(1, "it is empty. To have one unlimited queue, use no queue file at all")
    if len(documents) > 1:
        raise documents[1].invalid("a second document starts here, and a queue file has only one")
    warnings: list[tuple[int, str]] = []

    def warn(at: Value, text: str) -> None:
        warnings.append((at.line, text))

    top = documents[0].only(("partitions", "checksum"))
    if top["checksum"].text():
        warn(top["checksum"], "checksum is not enforced")
    files: dict[str, QueueFile] = {}
    for partition in top["partitions"].items():
        name = partition.only(_PARTITION_KEYS + _UNENFORCED_KEYS)["name"].text().lower()
        name = name or "default"
        if name in files:
            raise partition.invalid(f"there are two partitions named {quoted(name)}")
        if name != "default":
            warn(partition, f"the partition {quoted(name)} is not enforced: only default is")
        told = warn if name == "default" else lambda at, text: None
        files[name] = _read_partition(partition, version, told)
    if "default" not in files:
        raise top["partitions"].invalid("partitions must have one named default")
    warnings.sort()
    if len(warnings) > _MOST_WARNINGS:
        rest = warnings[_MOST_WARNINGS:]
        warnings[_MOST_WARNINGS:] = [(rest[0][0], f"and {len(rest):,} more warnings from here on")]
    if len(msgspec.json.encode((files["default"], warnings))) > _LARGEST_FACT_BYTES - 4096:
        raise top.invalid("its queues do not fit in one record of the log. Use child templates")
    return files["default"], warnings


def _read_partition(partition: Value, version: str, warn: Warn) -> QueueFile:
    queues = read_tree(partition, warn)
    rules = tuple(read_rule(rule, queues, warn) for rule in partition["placementrules"].items())
    preemption = partition["preemption"].only(("enabled", "quotapreemptionenabled"))
    for value in (
        *map(partition.__getitem__, _UNENFORCED_KEYS),
        preemption["quotapreemptionenabled"],
    ):
        if value.content is not None:
            warn(value, f"{value.key} is not enforced")
    kind, weights = _read_node_policy(partition["nodesortpolicy"])
    preempts = preemption["enabled"].flag(default=True)
    packs, spreads = kind == "binpacking", kind == "fair"
    return QueueFile(
        version,
        tuple(queues.values()),
        rules,
        packs,
        weights,
        preempts,
        spreads=spreads,
        reads_foreign_queues=partition["foreignqueuelabels"].flag(),
    )


def _read_node_policy(policy: Value) -> tuple[str, dict[str, float]]:
    kind = policy.only(("type", "resourceweights"))["type"].text()
    if kind not in ("", "fair", "binpacking"):
        raise policy["type"].invalid(f"nodesortpolicy is fair or binpacking, not {quoted(kind)}")
    weights: dict[str, float] = {}
    for name, entry in policy["resourceweights"].entries().items():
        try:
            weight = float(entry.text())
        except ValueError:
            weight = -1
        if not 0 <= weight <= 1e9:
            raise entry.invalid(f"the weight of {quoted(name)} must be a number from 0 to 1e9")
        weights[read_resource_name(name, entry)] = weight
    return kind, dict(sorted(weights.items()))
