"""The CEL environment of device selectors. Import it only when one is to be evaluated.

The library has no types for quantities and versions, so they travel as tagged bytes in a normal
form. Equal ones are then equal to CEL too.
"""

import re
from collections.abc import Callable
from typing import Any

from cel_expr_python import cel
from cel_expr_python.ext import ext_bindings, ext_optional, ext_strings

from wakeline.events.facts.quantities import parse_thousandths

_QUANTITY, _VERSION = b"quantity:", b"version:"
_NUMBER = r"(0|[1-9][0-9]*)"
_SEMVER = re.compile(rf"({_NUMBER}\.{_NUMBER}\.{_NUMBER}(?:-([\w.-]+))?)(?:\+[\w.-]+)?", re.ASCII)
_LOOSE_SEMVER = re.compile(r"v?([0-9]+(?:\.[0-9]+){0,2})((?:[-+].*)?)")
_READERS: dict[str, Callable[[str], object]] = {
    "int": int,
    "bool": lambda text: text == "true",
    "version": lambda text: _version(text),
}


def compile_selector(expression: str) -> Callable[[dict[str, Any]], bool]:
    """A test of a device, as CEL sees it. Compiling and testing both raise ValueError."""
    try:
        program = _ENVIRONMENT.compile(expression)
    except RuntimeError as fault:
        raise ValueError(_cause(str(fault))) from None

    def test(device: dict[str, Any]) -> bool:
        try:
            result = program.eval(data={"device": device})
        except RuntimeError as fault:
            raise ValueError(_cause(str(fault))) from None
        if result.type() == cel.Type.ERROR:
            raise ValueError(_cause(str(result.value())))
        if result.type() != cel.Type.BOOL:
            raise ValueError("its result is neither true nor false")
        return bool(result.value())

    return test


def attribute(typed: str) -> object:
    kind, _, text = typed.partition(":")
    return _READERS.get(kind, str)(text)


def quantity(text: str) -> bytes:
    sign = -1 if text.startswith("-") else 1
    return b"%b%d" % (_QUANTITY, sign * parse_thousandths(text.removeprefix("-")))


def _cause(message: str) -> str:
    line = message.strip().partition("\n")[0]
    return re.sub(r"^([A-Z_]+: )*(<input>:)?|\s*\[[A-Z_]+\]$", "", line)[:200]


def _version(text: str) -> bytes:
    if match := _SEMVER.fullmatch(text):
        return _VERSION + match[1].encode()
    raise ValueError(f"{text[:60]!r} is not a version, such as 1.2.3")


def _loose_version(text: str, normalize: bool) -> bytes:
    """To normalize is to drop a leading `v` and leading zeros, and to fill in missing numbers."""
    if normalize and (match := _LOOSE_SEMVER.fullmatch(text)):
        numbers = [*(each.lstrip("0") or "0" for each in match[1].split(".")), "0", "0"]
        if match[1].count(".") == 2 or not match[2]:
            text = ".".join(numbers[:3]) + match[2]
    return _version(text)


def _thousandths(value: bytes | int) -> int:
    if isinstance(value, int):
        return 1000 * value
    if not value.startswith(_QUANTITY):
        raise ValueError("a quantity was expected")
    return int(value[len(_QUANTITY) :])


def _precedence(value: bytes) -> tuple[Any, ...]:
    match = _SEMVER.fullmatch(value.removeprefix(_VERSION).decode())
    if match is None:
        raise ValueError("a version was expected")
    parts = match[5].split(".") if match[5] else []
    prerelease = [(0, int(each), "") if each.isdecimal() else (1, 0, each) for each in parts]
    return (int(match[2]), int(match[3]), int(match[4]), not parts, prerelease)


def _compare(left: bytes, right: bytes) -> int:
    key: Callable[[bytes], Any] = _thousandths if left.startswith(_QUANTITY) else _precedence
    return int(key(left) > key(right)) - int(key(left) < key(right))


def _plus(sign: int) -> Callable[[bytes, bytes | int], bytes]:
    return lambda a, b: b"%b%d" % (_QUANTITY, _thousandths(a) + sign * _thousandths(b))


def _is_integer(value: bytes) -> bool:
    return not _thousandths(value) % 1000 and abs(_thousandths(value)) < 1000 * 2**63


def _as_integer(value: bytes) -> int:
    if not _is_integer(value):
        raise ValueError("the quantity is not an integer")
    return _thousandths(value) // 1000


def _parses(read: Callable[..., bytes]) -> Callable[..., bool]:
    def test(*given: object) -> bool:
        try:
            return bool(read(*given))
        except ValueError:
            return False

    return test


def _functions() -> list[cel.FunctionDecl]:
    types = cel.Type
    tagged, text, integer, boolean = types.BYTES, types.STRING, types.INT, types.BOOL
    # Each has its result, its parameters and its code. Those that start with bytes are methods.
    table: list[tuple[str, cel.Type, list[cel.Type], Callable[..., Any]]] = [
        ("quantity", tagged, [text], quantity),
        ("semver", tagged, [text], _version),
        ("semver", tagged, [text, boolean], _loose_version),
        ("isSemver", boolean, [text, boolean], _parses(_loose_version)),
        ("isQuantity", boolean, [text], _parses(quantity)),
        ("isSemver", boolean, [text], _parses(_version)),
        ("compareTo", integer, [tagged, tagged], _compare),
        ("isGreaterThan", boolean, [tagged, tagged], lambda a, b: _compare(a, b) > 0),
        ("isLessThan", boolean, [tagged, tagged], lambda a, b: _compare(a, b) < 0),
        ("add", tagged, [tagged, tagged], _plus(1)),
        ("add", tagged, [tagged, integer], _plus(1)),
        ("sub", tagged, [tagged, tagged], _plus(-1)),
        ("sub", tagged, [tagged, integer], _plus(-1)),
        ("sign", integer, [tagged], lambda a: _compare(a, quantity("0"))),
        ("isInteger", boolean, [tagged], _is_integer),
        ("asInteger", integer, [tagged], _as_integer),
        ("asApproximateFloat", types.DOUBLE, [tagged], lambda a: _thousandths(a) / 1000),
        ("major", integer, [tagged], lambda a: _precedence(a)[0]),
        ("minor", integer, [tagged], lambda a: _precedence(a)[1]),
        ("patch", integer, [tagged], lambda a: _precedence(a)[2]),
    ]
    overloads: dict[str, list[cel.Overload]] = {}
    for number, (name, result, parameters, code) in enumerate(table):
        overload = cel.Overload(
            f"{name}_{number}", result, parameters, parameters[0] == tagged, _with_bytes(code)
        )
        overloads.setdefault(name, []).append(overload)
    return [cel.FunctionDecl(name, each) for name, each in overloads.items()]


def _with_bytes(code: Callable[..., Any]) -> Callable[..., Any]:
    return lambda *values: code(*(bytes(v) if isinstance(v, bytearray) else v for v in values))


_ENVIRONMENT = cel.NewEnv(
    variables={"device": cel.Type.DYN},
    extensions=[
        ext_bindings.ExtBindings(),
        ext_optional.ExtOptional(),
        ext_strings.ExtStrings(),
        cel.CelExtension("kubernetes", _functions()),
    ],
)
