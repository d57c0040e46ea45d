"""Replaces names word by word, under a random key that is never stored.

Punctuation stays, so `shop/web` and `root.shop` are still built from the name of `shop`.
"""

import hashlib
import itertools
import re
import secrets
import uuid

from wakeline.events.facts.devices import class_of_resource, class_resource
from wakeline.services.common.query.export.standard import KEYS, STRUCTURAL_WORDS
from wakeline.services.common.query.export.wording import TOKEN, is_resource, own_wording

_UUID = r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}"
# All but ASCII's punctuation, spaces and controls.
_WORD = re.compile(rf"({_UUID})(?![0-9a-zA-Z])|[^\x00-/:-@\[-`{{-\x7f]+")
# How the name of a WorkerSet's pod ends: its replica, its host, and a hash of the set's UID.
_SLOT = re.compile(r"(-[0-9]{1,6}(?:-h[0-9]{1,6})?-)([0-9a-f]{5})$")
_SYLLABLES = [first + second for first in "bdfgjklmnprstvz" for second in "aeiou"]


class Pseudonyms:
    def __init__(self) -> None:
        self._wording = own_wording()
        self._key = secrets.token_bytes(32)
        self._by_word: dict[str, str] = {}
        self._taken: set[str] = set()
        # Names that would pass for ordinary words or figures in a message.
        self._in_disguise: set[str] = set()
        self._set_hashes: set[str] = set()

    def learn_worker(self, pod_name: str) -> None:
        """Readers take a worker's replica and host from its name, so those numbers must stay."""
        if slot := _SLOT.search(pod_name):
            self._set_hashes.add(slot[2])

    def name(self, name: str) -> str:
        if self._wording.could_stay(name):
            self._in_disguise.add(name)
        return self._replace(name)

    def opaque(self, id: str) -> str:
        return id and self._hash(id).hex()[:16]

    def code(self, code: str) -> str:
        """A kind, a phase or a reason code stays only if it is a known one."""
        return code if self._wording.is_code(code) else self._replace(code)

    def key(self, key: str) -> str:
        return key if key in KEYS else self._replace(key)

    def resource(self, name: str) -> str:
        if device_class := class_of_resource(name):
            return class_resource(self.name(device_class))
        return name if is_resource(name) else self.name(name)

    def prose(self, text: str) -> str:
        """A sentence of Wakeline's or Kubernetes' keeps its form. All else is taken for a name."""
        staying = iter(self._wording.staying(text, self._in_disguise))
        return TOKEN.sub(lambda found: found[0] if next(staying) else self._hide(found[0]), text)

    def _hide(self, token: str) -> str:
        # Other digits in its place would read as a true figure.
        return "<number>" if token.isdecimal() else self._replace(token)

    def _replace(self, text: str) -> str:
        if (slot := _SLOT.search(text)) and slot[2] in self._set_hashes:
            head = _WORD.sub(self._word, text[: slot.start()])
            return head + slot[1] + self.opaque(slot[2])[:5]
        return _WORD.sub(self._word, text)

    def _word(self, found: re.Match[str]) -> str:
        word, lower = found[0], found[0].lower()
        if found[1]:
            return str(uuid.UUID(bytes=self._hash(word)[:16]))
        if lower in STRUCTURAL_WORDS:
            return word
        pseudonym = self._by_word.get(lower) or self._coin(lower)
        if word == lower:
            return pseudonym
        # Queues ignore case and labels do not, so spellings must differ in case alone.
        marks = zip(pseudonym[1:], self._hash(word), strict=False)
        return pseudonym[0].upper() + "".join(c.upper() if mark & 1 else c for c, mark in marks)

    def _coin(self, word: str) -> str:
        """Digits become digits, since `pool-0` counts as one of `pool` only if it ends in some."""
        alphabet = "123456789" if word.isdecimal() else _SYLLABLES
        for attempt in itertools.count():
            draws = self._hash(f"{attempt} {word}")[: 3 + attempt // 2]
            pseudonym = "".join(alphabet[draw % len(alphabet)] for draw in draws)
            if (
                pseudonym != word
                and pseudonym not in self._taken
                and not self._wording.could_stay(pseudonym)
            ):
                break
        self._taken.add(pseudonym)
        self._by_word[word] = pseudonym
        return pseudonym

    def _hash(self, text: str) -> bytes:
        return hashlib.blake2b(text.encode(errors="surrogatepass"), key=self._key).digest()
