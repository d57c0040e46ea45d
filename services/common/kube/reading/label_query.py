"""Reads a label selector as it is typed for `kubectl -l`."""

import re

from wakeline.events.errors import InputError
from wakeline.events.facts.selectors import Requirement, Selector

_LONGEST = 4096
_KEY = r"[A-Za-z0-9][\w./-]*+"
_VALUE = r"[\w.-]*+"
_TERM = re.compile(
    rf"""\s*+(?:
        !\s*+(?P<absent>{_KEY})
        | (?P<key>{_KEY}) (?:
            \s*+(?P<sign>==|=|!=|<|>)\s*+(?P<value>{_VALUE})
            | \s++(?P<word>in|notin)\s*+\((?P<values>\s*+{_VALUE}\s*+(?:,\s*+{_VALUE}\s*+)*+)\)
        )?
    )\s*+(?:,(?!\s*$)|$)""",
    re.VERBOSE | re.ASCII,
)
_OPERATORS = {
    "=": "In",
    "==": "In",
    "in": "In",
    "!=": "NotIn",
    "notin": "NotIn",
    "<": "Lt",
    ">": "Gt",
}


def parse_label_query(text: str) -> Selector:
    text, start = text.strip(), 0
    requirements = []
    while start < len(text):
        term = _TERM.match(text, start) if len(text) <= _LONGEST else None
        if term is None:
            raise InputError(
                f"Cannot read the selector at {text[start : start + 40]!r}. "
                "Write it as for kubectl, such as pool=batch or 'zone in (a,b),!spot'."
            )
        requirements.append(_requirement(term))
        start = term.end()
    return tuple(requirements)


def _requirement(term: re.Match[str]) -> Requirement:
    if term["absent"]:
        return Requirement(term["absent"], "DoesNotExist")
    if operator := term["sign"] or term["word"]:
        values = [term["value"]] if term["sign"] else term["values"].split(",")
        return Requirement(term["key"], _OPERATORS[operator], tuple(map(str.strip, values)))
    return Requirement(term["key"], "Exists")
