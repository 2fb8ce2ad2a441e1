"""Converts a project given as Python values into the tree that the YAML reader produces."""

from __future__ import annotations

import math
import os
from collections.abc import Mapping
from typing import Any

from readyup.supervisor.compose import limits
from readyup.supervisor.compose.encoding import UNDECODED
from readyup.supervisor.compose.problems import Cursor
from readyup.supervisor.compose.tree import INVALID, NOWHERE, Map, Seq


def from_python(value: object, cursor: Cursor) -> Any:
    if len(cursor.path) > limits.DEPTH:
        too_deep = (
            f"is nested deeper than the limit of {limits.DEPTH} levels; does it contain itself?"
        )
        cursor.problems.fail(cursor.place, cursor.path[:3], too_deep)
    cursor.problems.add_size(NOWHERE, 1, len(value) if isinstance(value, str) else 0)
    if isinstance(value, Mapping):
        mapping = Map()
        for key, entry in value.items():
            if isinstance(key, str):
                mapping.put(key, from_python(entry, cursor.child(None, key)), cursor.place)
            else:
                cursor.error(f"has a key of type {type(key).__name__}; keys must be strings")
        return mapping
    if isinstance(value, list | tuple):
        items = Seq()
        for index, item in enumerate(value):
            items.add(from_python(item, cursor.child(None, index)), cursor.place)
        return items
    return _scalar(os.fsdecode(value) if isinstance(value, os.PathLike) else value, cursor)


def _scalar(value: object, cursor: Cursor) -> object:
    if value is None or isinstance(value, bool):
        return value
    if isinstance(value, str) and not UNDECODED.search(value):
        return str.__str__(value)  # The text of an enum member, not its name.
    if isinstance(value, int) and abs(value) < 2**64:
        return int(value)
    if isinstance(value, float) and math.isfinite(value):
        return float(value)
    cursor.error(
        f"this {type(value).__name__} cannot be converted to JSON; use text, a number, a list or a "
        "dict"
    )
    return INVALID
