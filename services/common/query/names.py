"""Things as people name them, which is as kubectl does: `pod/web-0`, `po/web-0`, or `web-0`."""

from msgspec import Struct

from wakeline.events.base import Thing
from wakeline.events.errors import InputError
from wakeline.events.kinds import kinds_meant

_LONGEST = 1000


class Name(Struct, frozen=True):
    """What was typed. An empty `kind` and a `namespace` of None each match any."""

    kind: str
    name: str
    namespace: str | None = None

    def __str__(self) -> str:
        typed = f"{self.kind}/{self.name}" if self.kind else self.name
        return typed + (f" in the namespace {self.namespace}" if self.namespace else "")

    @property
    def kinds(self) -> frozenset[str]:
        return kinds_meant(self.kind)

    def matches(self, thing: Thing) -> bool:
        if self.name not in (thing.name, thing.uid, f"{thing.namespace}/{thing.name}"):
            return False
        # As in kubectl, a namespace means nothing to a thing that has none.
        inside = self.namespace in (None, thing.namespace) or not thing.namespace
        return inside and (not self.kind or thing.kind in self.kinds)


def parse_name(text: str, namespace: str | None = None) -> Name:
    """`KIND/NAME`, `KIND NAME`, `KIND/NAMESPACE/NAME`, a bare name, or a UID."""
    if len(text) + len(namespace or "") > _LONGEST:
        raise InputError(f"A name can have at most {_LONGEST:,} characters.")
    # Arguments that are not UTF-8 arrive with surrogates, which no name in a log holds.
    words = text.encode(errors="replace").decode().strip()
    kind, _, name = words.partition(" " if " " in words.partition("/")[0] else "/")
    if words == kind:
        kind, name = "", words
    if not name.strip():
        raise InputError(f"{text!r} names nothing. Write KIND/NAME, such as pod/web-0.")
    return Name(kind, name.strip(), namespace and namespace.encode(errors="replace").decode())


def command_line_name(thing: Thing) -> str:
    """What to type to mean this thing."""
    return f"{thing.kind}/{thing.name}" + (f" -n {thing.namespace}" if thing.namespace else "")
