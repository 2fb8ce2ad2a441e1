"""Describes the fields and types of JSON as lines, for the compatibility tests."""

import dataclasses
import types
import typing
from collections.abc import Mapping, Sequence

TYPES = {bool: "boolean", int: "number", float: "number", str: "text", list: "list", dict: "object"}


def shape(path, value):
    """A null says that the field is there, and nothing of its type."""
    yield path if value is None else f"{path}: {TYPES[type(value)]}"
    for key, inner in value.items() if isinstance(value, dict) else ():
        yield from shape(f"{path}.{key}", inner)
    for inner in value if isinstance(value, list) else ():
        yield from shape(f"{path}[]", inner)


def declared_shape(path, kind):
    """Like `shape`, for what `asdict` makes of any value of this type."""
    origin, arguments = typing.get_origin(kind), typing.get_args(kind)
    if origin in (types.UnionType, typing.Union):
        yield from (line for it in arguments for line in declared_shape(path, it))
    elif origin is typing.Literal:
        yield from (f"{path} may be {it}" for it in arguments)
    elif origin in (list, tuple, Sequence):
        yield f"{path}: list"
        yield from declared_shape(f"{path}[]", arguments[0])
    elif origin in (dict, Mapping):
        yield f"{path}: object"
        yield from declared_shape(f"{path}.*", arguments[1])
    elif dataclasses.is_dataclass(kind):
        yield f"{path}: object"
        hints = typing.get_type_hints(kind)
        for field in dataclasses.fields(kind):
            yield from declared_shape(f"{path}.{field.name}", hints[field.name])
    else:
        yield f"{path}: {TYPES[kind]}" if kind in TYPES else path
