"""Parsers for single values: text, booleans, numbers, sizes, durations and paths."""

from __future__ import annotations

import re
import struct
from collections.abc import Callable
from typing import Any

from readyup.supervisor.compose.problems import Cursor, InvalidValueError, suggest
from readyup.supervisor.compose.shapes import Leaf, mismatch
from readyup.supervisor.compose.yaml_scalars import format_scalar

_BOOLEANS = dict.fromkeys(("true", "y", "yes", "on"), True)
_BOOLEANS |= dict.fromkeys(("false", "n", "no", "off"), False)
_DECIMAL = r"(?:[0-9]{1,20}(?:\.[0-9]{0,20})?|\.[0-9]{1,20})"
_SIZE = re.compile(rf"\+?({_DECIMAL}) ?(?:([kmgtp])(?:i?b)?|b)?", re.IGNORECASE | re.ASCII)
_SECOND = 10**9
_NANOSECONDS = {"ns": 1, "us": 10**3, "µs": 10**3, "μs": 10**3, "ms": 10**6, "s": _SECOND}
_NANOSECONDS |= {"m": 60 * _SECOND, "h": 3600 * _SECOND, "d": 86400 * _SECOND}
_NANOSECONDS |= {"w": 7 * 86400 * _SECOND}
_SPAN = re.compile(rf"({_DECIMAL})({'|'.join(_NANOSECONDS)})")
_INT64 = 2**63 - 1


def text(value: Any, _spot: Cursor) -> str:
    if not isinstance(value, str):
        raise mismatch("text", value, "put it in quotes")
    if "\0" in value:
        raise InvalidValueError(
            "contains a NUL character, which a container does not accept; remove it"
        )
    return value


def scalar_text(value: Any, cursor: Cursor) -> str:
    """Return any scalar as text, as for a variable or a label."""
    if isinstance(value, dict | list):
        raise mismatch("a single value", value, "put it in quotes")
    if cursor.place.reformatted:
        cursor.warn(
            "YAML reads this as a number or a date and changes how it is written; put it in quotes"
        )
    return "" if value is None else text(format_scalar(value), cursor)


def boolean(value: Any, _spot: Cursor) -> bool:
    if isinstance(value, bool):
        return value
    if isinstance(value, str) and value.lower() in _BOOLEANS:
        return _BOOLEANS[value.lower()]
    raise _type_error(value, "a boolean", "write true or false")


def integer(low: int = -_INT64, high: int = _INT64) -> Leaf:
    def parse(value: Any, _spot: Cursor) -> int:
        whole = isinstance(value, float) and value.is_integer()
        if whole or (isinstance(value, str) and re.fullmatch(r"[-+]?[0-9]{1,20}", value)):
            value = int(value)
        if type(value) is not int:
            raise _type_error(value, "a whole number", "write it in digits")
        if value < low:
            raise InvalidValueError(f"{{}} is too small; the minimum is {low}")
        if value > high:
            raise InvalidValueError(f"{{}} is over the limit of {high}; lower it")
        return value

    return Leaf(parse)


def fraction(value: Any, _spot: Cursor) -> float:
    """Return a number at single precision, which is all that Compose keeps."""
    if isinstance(value, str) and re.fullmatch(rf"\+?{_DECIMAL}(?:[eE][-+]?[0-9])?", value):
        value = float(value)
    if type(value) not in (int, float) or not 0 <= value < 1e9:
        raise _type_error(value, "a non-negative number", "write it like 2 or 0.5")
    single = struct.pack("f", value)
    forms = (float(f"{struct.unpack('f', single)[0]:.{digits}g}") for digits in range(1, 10))
    number = next(form for form in forms if struct.pack("f", form) == single)
    return int(number) if number.is_integer() else number


def size(value: Any, _spot: Cursor) -> int:
    written = format_scalar(value) if isinstance(value, str | int) else ""
    if written == "-1":
        return -1
    if match := _SIZE.fullmatch(written):
        scale = 1024 ** ("kmgtp".index(match[2].lower()) + 1) if match[2] else 1
        amount = int(match[1]) if match[1].isdigit() else float(match[1])
        if amount * scale <= _INT64:
            return int(amount * scale)
    raise _type_error(value, "a size", "write it like 512m or 2g")


def nanoseconds(value: Any) -> int:
    if value == "0":
        return 0
    if isinstance(value, str) and value and not _SPAN.sub("", value):
        total = 0
        for number, unit in _SPAN.findall(value):
            whole, _, decimals = number.partition(".")
            total += int(whole + decimals) * _NANOSECONDS[unit] // 10 ** len(decimals)
        if total <= _INT64:
            return total
    raise _type_error(value, "a duration", "give it a unit, like 30s, 1m30s or 500ms")


def _format_duration(total: int) -> str:
    if total < _SECOND:
        unit = next((u for u in ("ms", "µs", "ns") if total >= _NANOSECONDS[u]), "s")
        return _format_decimal(total, _NANOSECONDS[unit]) + unit
    minutes, rest = divmod(total, 60 * _SECOND)
    hours, minutes = divmod(minutes, 60)
    head = f"{hours}h{minutes}m" if hours else f"{minutes}m" if minutes else ""
    return f"{head}{_format_decimal(rest, _SECOND)}s"


def _format_decimal(amount: int, unit: int) -> str:
    whole, rest = divmod(amount, unit)
    return f"{whole}.{rest:0{len(str(unit)) - 1}d}".rstrip("0") if rest else str(whole)


def file_mode(value: Any, _spot: Cursor) -> int:
    mode = int(value, 8) if isinstance(value, str) and re.fullmatch("[0-7]{1,8}", value) else value
    if type(mode) is not int or not 0 <= mode <= 0o7777:
        raise _type_error(value, "a file mode", "write it in octal, like 0440")
    return mode


def one_of(*choices: str) -> Leaf:
    def parse(value: Any, cursor: Cursor) -> str:
        if text(value, cursor) not in choices:
            fix = suggest(value, choices, "use one of " + ", ".join(choices))
            raise InvalidValueError(f"{{}} is not a known value; {fix}")
        return str(value)

    return Leaf(parse)


def name_check(pattern: str, allowed: str) -> Callable[[str], None]:
    compiled = re.compile(pattern)

    def check(name: str) -> None:
        if not compiled.fullmatch(name):
            raise InvalidValueError(f"is not a valid name; use {allowed}")

    return check


def _type_error(value: Any, expected: str, fix: str) -> InvalidValueError:
    if type(value) not in (str, int, float):
        return mismatch(expected, value, fix)
    return InvalidValueError(f"{{}} is not {expected}; {fix}")


TEXT = Leaf(text)
SCALAR = Leaf(scalar_text)
BOOLEAN = Leaf(boolean)
INTEGER = integer()
COUNT = integer(0)
FRACTION = Leaf(fraction)
SIZE = Leaf(size, str)
DURATION = Leaf(lambda value, _spot: nanoseconds(value), _format_duration)
MODE = Leaf(file_mode, lambda mode: f"0{mode:o}")
PATH = Leaf(lambda value, cursor: cursor.absolute(text(value, cursor)))
