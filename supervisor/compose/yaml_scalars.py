"""Parses and formats unquoted YAML values as Compose does.

PyYAML follows YAML 1.1, where `no` is false and `2222:22` is a number in base 60. Compose does not.
"""

from __future__ import annotations

import math
import re
from datetime import datetime
from typing import NamedTuple

_WORDS: dict[str, object] = {
    **dict.fromkeys(("", "~", "null", "Null", "NULL")),
    **dict.fromkeys(("true", "True", "TRUE"), True),
    **dict.fromkeys(("false", "False", "FALSE"), False),
    "-0": -0.0,
}
_INTEGER = re.compile(r"[-+]?(?:0[xX][0-9a-fA-F]+|0[bB][01]+|0[oO]?[0-7]+|0|[1-9][0-9]{0,19})")
_FLOAT = re.compile(r"[-+]?(?:\.[0-9]+|[0-9]+(?:\.[0-9]*)?)(?:[eE][-+]?[0-9]+)?")
_DATE = re.compile(
    r"(\d{4})-(\d\d?)-(\d\d?)"
    r"(?:([Tt ])(\d\d?):(\d\d?):(\d\d?)(\.\d{1,9})?(Z|[-+]\d\d:\d\d)?)?",
    re.ASCII,
)


class Timestamp(NamedTuple):
    """A YAML date, formatted as Compose prints it in text and in JSON."""

    text: str
    json: str


def resolve(text: str) -> object:
    if text in _WORDS:
        return _WORDS[text]
    if text[0] not in "0123456789+-." or re.match(r"\._|\..*(?:__|_[^0-9]|[^0-9]_|_$)", text):
        return text
    digits = text.replace("_", "")
    if _INTEGER.fullmatch(digits):
        number = int(digits, 8 if re.fullmatch(r"[-+]?0[0-7]+", digits) else 0)
        if -(2**63) <= number < 2**64:
            return number
    if _FLOAT.fullmatch(digits) and math.isfinite(float(digits)):
        return float(digits)
    return _parse_timestamp(text) or text


def format_scalar(value: object) -> str:
    """Return the text that a container gets for a scalar."""
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, float):
        return _format_float(value)
    return value.text if isinstance(value, Timestamp) else str(value)


def _format_float(number: float) -> str:
    """Format a float as Go does: shortest form, with an exponent from 1e6 up and below 1e-4."""
    if number == 0 or 1e-4 <= abs(number) < 1e6:
        return repr(number).removesuffix(".0")
    forms = (f"{number:.{precision}e}" for precision in range(17))
    return next(form for form in forms if float(form) == number)


def _parse_timestamp(text: str) -> Timestamp | None:
    match = _DATE.fullmatch(text)
    if not match:
        return None
    year, month, day, separator, hour, minute, second, fraction, zone = match.groups("")
    if separator and (separator == " ") == bool(zone):
        return None
    try:
        moment = datetime(
            int(year), int(month), int(day), int(hour or 0), int(minute or 0), int(second or 0)
        )
    except ValueError:
        return None
    fraction = fraction.rstrip("0").rstrip(".")
    offset = zone.replace(":", "")
    utc = offset.strip("+-0") in ("", "Z")
    return Timestamp(
        text=f"{moment}{fraction} " + ("+0000 UTC" if utc else f"{offset} {offset}"),
        json=moment.isoformat() + fraction + ("Z" if utc else zone),
    )
