"""Parses and formats durations such as `90`, `90s`, `1m30s` and `500ms`."""

from __future__ import annotations

import math
import re

_UNITS = {"ns": 1e-9, "us": 1e-6, "µs": 1e-6, "ms": 1e-3, "s": 1, "m": 60, "h": 3600, "d": 86400}
_NUMBER = r"(?:\d+(?:\.\d*)?|\.\d+)"
_PART = re.compile(rf"({_NUMBER})(ns|us|µs|ms|s|m|h|d)", re.ASCII)
_MAX_SECONDS = 10 * 365 * 86400


def parse_duration(value: object) -> float:
    """Return seconds, or raise `ValueError`. A bare number is seconds."""
    text = str(value).strip()
    seconds = math.nan
    if isinstance(value, int | float) and not isinstance(value, bool):
        seconds = value
    elif re.fullmatch(_NUMBER, text, re.ASCII):
        seconds = float(text)
    elif text and not _PART.sub("", text):
        seconds = sum(float(number) * _UNITS[unit] for number, unit in _PART.findall(text))
    if not 0 <= seconds <= _MAX_SECONDS:
        raise ValueError(f"{text!r} is not a duration; write it like 90, 90s, 1m30s or 500ms")
    return float(seconds)


def format_duration(seconds: float) -> str:
    """Return a short form for people, such as `0.4s`, `2m5s` or `3d4h`."""
    if round(seconds, 1) < 60:
        return f"{round(seconds, 1):g}s"
    large, small = ("m", "s") if seconds < 3600 else ("h", "m") if seconds < 86400 else ("d", "h")
    whole, rest = divmod(round(seconds), int(_UNITS[large]))
    rest //= int(_UNITS[small])
    return f"{whole}{large}" + (f"{rest}{small}" if rest else "")
