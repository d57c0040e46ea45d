"""How a gang that is inferred from an owner is named, and how that name is read back.

The log has only the whole name: the owner's, a hash of its UID, and which copy the gang is if the
owner makes several. Stored logs have such names, so the form cannot change.
"""

import re
import zlib

from msgspec.structs import replace

from wakeline.events.base import Thing
from wakeline.events.facts.membership import BY_LABEL

_PARTS = re.compile(r"(.+)-[0-9a-f]{5}(?:-(.+))?")


def inferred_name(owner: str, owner_uid: str) -> str:
    """An owner that is made again under its name has another gang."""
    return f"{owner[:180]}-{zlib.crc32(owner_uid.encode()) >> 12:05x}"


def name_of_copy(name: str, copy: str) -> str:
    return f"{name}-{copy}" if copy else name


def owner_and_copy(inferred: str) -> tuple[str, str]:
    parts = _PARTS.fullmatch(inferred)
    return (parts[1], parts[2] or "") if parts else (inferred, "")


def gang_id(source: str, namespace: str, name: str) -> str:
    return f"{source}:{namespace}/{name}"


def as_logged(gang: Thing) -> Thing:
    """With its whole name, if it was named after its owner alone. Its id always has that."""
    name = gang.uid.removeprefix(gang_id(BY_LABEL, gang.namespace, ""))
    return replace(gang, name=name) if name != gang.uid else gang
