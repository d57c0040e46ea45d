"""Tells the fixed text of a message from what was filled into it.

Wakeline's sentences and codes are read from the string literals of the code that writes the log,
so a new one needs no entry anywhere. What is in Wakeline's source is no secret of a user's.
"""

import ast
import functools
import re
from collections.abc import Container, Iterator
from pathlib import Path

import wakeline.events
from wakeline.events.kinds import CLUSTER_KINDS, NAMESPACED_KINDS, kinds_meant
from wakeline.services.common.query.export import standard

# Up to punctuation that no name has, and without that which ends a clause.
TOKEN = re.compile(r"""[^\s,;()\[\]{}'"`=]*[^\s,;()\[\]{}'"`=.:!?]""")
_WRITING_CODE = """
    events projections services/agent services/controller services/recorder services/scheduler
    services/shim services/common/formats services/common/kube services/common/runtime
    services/common/scheduling
"""
_GAP = "\0"
_PLACEHOLDER = re.compile(r"\{[\w.!:,]*}|%[sdr]")
_FIGURE = re.compile(r"-?[0-9]{1,6}(?:,[0-9]{3})?(?:[./][0-9]{1,6})?(?:[KMGTP]i|[mkMGTs%]|ms)?")
_HUGE_PAGES = re.compile(r"hugepages-[0-9]{1,4}[KMG]i")
_QUOTES = re.compile(r"denied (?:the )?request|the server answered [0-9]+")
_OWN_KINDS = CLUSTER_KINDS | NAMESPACED_KINDS
# Names could form a shorter sentence by chance.
_WORDS_TO_BE_SURE = 4
_SHORTEST_NUMBER_AS_NAME = 3

# The runs of words between a sentence's gaps, in lower case.
Form = tuple[tuple[str, ...], ...]


def is_resource(name: str) -> bool:
    return name in standard.RESOURCES or _HUGE_PAGES.fullmatch(name) is not None


class Wording:
    def __init__(self, literals: set[str]) -> None:
        self._codes = {each.lower() for each in standard.CODES}
        self._codes |= standard.STRUCTURAL_WORDS | standard.COMPONENTS | standard.KINDS | _OWN_KINDS
        self._camel = set(standard.CODES)
        self._words: set[str] = set()
        self._by_first_word: dict[str, set[Form]] = {}
        for literal in literals:
            form = _form_of(literal)
            if TOKEN.fullmatch(literal) and _GAP not in literal:
                self._codes.add(literal.lower())
                if re.fullmatch(r"[A-Z]\w*[a-z][A-Z]\w+|OOM\w+", literal):
                    self._camel.add(literal)
            elif sum(map(len, form)) > 1:
                self._by_first_word.setdefault(form[0][0], set()).add(form)
            elif form:
                self._words.add(form[0][0])
        self._words |= self._codes

    def is_code(self, text: str) -> bool:
        return text.lower() in self._codes

    def could_stay(self, word: str) -> bool:
        """Whether a name would pass for a word or a figure in a message."""
        if _FIGURE.fullmatch(word):
            return len(word) >= _SHORTEST_NUMBER_AS_NAME
        return self._is_word(word.lower()) or word.lower() in self._by_first_word

    def staying(self, text: str, names: Container[str]) -> list[bool]:
        """For each token. A figure or a single word stays only beside something else that does."""
        tokens = TOKEN.findall(text)
        words = tuple(token.lower() for token in tokens)
        stays = [self._stands_alone(each) and each not in names for each in tokens]
        for start, word in enumerate(words):
            for form in self._by_first_word.get(word, ()):
                fixed = _find(form, words, start)
                if len(fixed) >= _WORDS_TO_BE_SURE or not any(tokens[at] in names for at in fixed):
                    for at in fixed:
                        stays[at] = True
        places = range(len(tokens))
        for at in places[1:] if any(stays) else ():
            # A count in a list, such as `2 down`.
            counts = tokens[at - 1].isdecimal() and _FIGURE.fullmatch(tokens[at - 1])
            stays[at] |= bool(counts) and words[at] in self._words and tokens[at] not in names
        for at in (*places, *reversed(places)):
            beside = len(tokens) == 1 or any(stays[max(at - 1, 0) : at + 2])
            if beside and not stays[at] and tokens[at] not in names:
                stays[at] = self._is_word(words[at]) or bool(_FIGURE.fullmatch(tokens[at]))
        # What a webhook, policy or model server says is a user's text, however familiar.
        refusal = _QUOTES.search(text)
        own = len(TOKEN.findall(text[: refusal.end()])) if refusal else len(tokens)
        return [at < own and (stays[at] or tokens[at] in ("and", "or")) for at in places]

    def _is_word(self, word: str) -> bool:
        return word in self._words or word.removesuffix("s") in self._words

    def _stands_alone(self, token: str) -> bool:
        is_kind = (
            token.isalpha() and len(token) > 2 and not _OWN_KINDS.isdisjoint(kinds_meant(token))
        )
        known = token in self._camel or token in standard.KEYS
        return is_kind or known or is_resource(token)


@functools.cache
def own_wording() -> Wording:
    root = Path(wakeline.events.__file__).parent.parent
    literals = {_PLACEHOLDER.sub(_GAP, each) for each in standard.SENTENCES}
    for folder in _WRITING_CODE.split():
        for path in (root / folder).rglob("*.py"):
            literals.update(_literals(ast.parse(path.read_bytes())))
    return Wording(literals)


def _literals(tree: ast.AST) -> Iterator[str]:
    left = [tree]
    while left:
        match node := left.pop():
            case ast.Expr(value=ast.Constant()):
                pass  # A docstring.
            case ast.Constant(value=str(text)):
                yield _PLACEHOLDER.sub(_GAP, text)
            case ast.JoinedStr(values=parts):
                yield "".join(str(p.value) if isinstance(p, ast.Constant) else _GAP for p in parts)
                left += [each for each in parts if not isinstance(each, ast.Constant)]
            case _:
                left += ast.iter_child_nodes(node)


def _form_of(literal: str) -> Form:
    runs: list[list[str]] = [[]]
    for token in TOKEN.findall(literal.lower()):
        if _GAP in token:
            runs.append([])
        else:
            runs[-1].append(token)
    return tuple(tuple(run) for run in runs if run)


def _find(form: Form, words: tuple[str, ...], start: int) -> list[int]:
    """Where its fixed words are, if it begins at `start` and all of them follow in order."""
    fixed: list[int] = []
    for run in form:
        places = range(fixed[-1] + 1, len(words)) if fixed else (start,)
        at = next((at for at in places if words[at : at + len(run)] == run), None)
        if at is None:
            return []
        fixed += range(at, at + len(run))
    return fixed
