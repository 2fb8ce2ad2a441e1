"""Shortens text that readyup will show, and marks the cut.

The kit does not know which values are secret. readyup masks any part of one that touches the mark.
"""

from __future__ import annotations

CUT = "[…]"


def start_of(text: str, limit: int) -> str:
    return text if len(text) <= limit else text[: limit - len(CUT)] + CUT


def end_of(text: str, limit: int) -> str:
    return text if len(text) <= limit else CUT + text[len(CUT) - limit :]
