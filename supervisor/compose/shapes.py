"""The types of value in a Compose file, called shapes, and how each is read, merged and output.

`read` validates one file's value and converts it to long syntax. `merge` applies a later file's
value over an earlier one, and modifies neither. `emit` returns the merged value as `docker compose
config` prints it. keys.py assigns a shape to every key.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterable, Mapping
from dataclasses import dataclass
from enum import Enum
from operator import not_
from typing import Any

from readyup.supervisor.compose.encoding import PLAIN_SPACES
from readyup.supervisor.compose.problems import Cursor, InvalidValueError, closest
from readyup.supervisor.compose.tree import INVALID, Keyed, Map, Seq
from readyup.supervisor.compose.yaml_scalars import Timestamp

SETTINGS = "x-readyup"


class Shape:
    """Base class of the shapes. It accepts any value, and an override replaces the value."""

    def read(self, value: Any, cursor: Cursor) -> Any:
        """Return the value in long syntax, or report the error and return `INVALID`."""
        if value is INVALID:
            return INVALID
        try:
            return self.convert(value, cursor)
        except InvalidValueError as error:
            cursor.error(str(error), value if isinstance(value, str | int | float) else "")
            return INVALID

    def convert(self, value: Any, cursor: Cursor) -> Any:
        return value

    def merge(self, base: Any, over: Any) -> Any:
        return over

    def emit(self, value: Any, cursor: Cursor) -> Any:
        return value


class Leaf(Shape):
    """A single value with a parse function. An override replaces it entirely."""

    def __init__(
        self, parse: Callable[[Any, Cursor], Any], show: Callable[[Any], Any] | None = None
    ) -> None:
        self._parse = parse
        self._show = show

    def convert(self, value: Any, cursor: Cursor) -> Any:
        return self._parse(value, cursor)

    def emit(self, value: Any, cursor: Cursor) -> Any:
        return self._show(value) if self._show else plain(value)


class Free(Shape):
    """Any value, unvalidated, as under an `x-` key. Mappings and lists are merged recursively."""

    def merge(self, base: Any, over: Any) -> Any:
        if isinstance(base, Map) and isinstance(over, Map):
            return overlay(base, over, lambda _key: self)
        if isinstance(base, list) and isinstance(over, list):
            seen = set(map(_fingerprint, base))
            added = {_fingerprint(item): item for item in over}
            return [*base, *(item for key, item in added.items() if key not in seen)]
        return base if over is None else over

    def emit(self, value: Any, cursor: Cursor) -> Any:
        return plain(value)


class Shallow(Free):
    """Like `Free`, but an override replaces each key's value, so two probes are never mixed."""

    def merge(self, base: Any, over: Any) -> Any:
        if isinstance(base, Map) and isinstance(over, Map):
            return overlay(base, over, lambda _key: Shape())
        return base if over is None else over


class Items(Shape):
    """A list. An override appends to it, but replaces an item that has the same `identity`."""

    def __init__(
        self,
        item: Shape,
        identity: Callable[[Any], Hashable] | None = None,
        *,
        single: bool = False,
        expand: Callable[[Any], Iterable[Any]] | None = None,
    ) -> None:
        self.item = item
        self._identity = identity
        self._single = single
        self._expand = expand

    def convert(self, value: Any, cursor: Cursor) -> Any:
        if self._single and isinstance(value, str):
            value = [value]
        if not isinstance(value, list):
            raise mismatch("a list", value, "start each item with `- `")
        items = Keyed()
        for index, written in enumerate(value):
            at = cursor.child(value, index)
            for entry in self._expand_item(written, at):
                item = self.item.read(entry, at)
                if _is_valid(item):
                    items.put(self._identity(item) if self._identity else object(), item, at.place)
        return items

    def _expand_item(self, written: Any, cursor: Cursor) -> list[Any]:
        if not self._expand or written is INVALID:
            return [written]
        try:
            entries = list(self._expand(written))
        except InvalidValueError as error:
            cursor.error(str(error), written)
            return []
        cursor.problems.add_size(cursor.place, sum(len(e) for e in entries if type(e) is dict))
        return entries

    def merge(self, base: Any, over: Any) -> Any:
        if self._identity:
            return overlay(base, over, lambda _key: Shape())
        joined = Keyed()
        seen = set()
        for items in (base, over):
            for key, item in items.items():
                if items is base or _fingerprint(item) not in seen:
                    joined.put(object(), item, items.places[key])
                seen.add(_fingerprint(item))
        return joined

    def emit(self, value: Any, cursor: Cursor) -> Any:
        return [
            self.item.emit(item, cursor.child(value, key, index))
            for index, (key, item) in enumerate(value.items())
        ]


class Named(Shape):
    """A mapping whose keys the user chooses. `listed` turns a list's item into a key and value."""

    def __init__(
        self,
        item: Shape,
        *,
        listed: Callable[[str], tuple[str, Any]] | None = None,
        check_name: Callable[[str], None] | None = None,
        nullable: bool = False,
    ) -> None:
        self.item = item
        self._listed = listed
        self._check_name = check_name
        self._nullable = nullable

    def convert(self, value: Any, cursor: Cursor) -> Any:
        if isinstance(value, list) and self._listed:
            value = self._from_list(value, self._listed, cursor)
        if not isinstance(value, dict):
            expected = "a mapping or a list" if self._listed else "a mapping"
            raise mismatch(expected, value, "write each entry as `name: value`")
        result = Map()
        result.cleared = getattr(value, "cleared", frozenset())
        for name, entry in value.items():
            at = cursor.child(value, name)
            try:
                if self._check_name:
                    self._check_name(name)
            except InvalidValueError as error:
                at.error(str(error))
            keep = entry is None and self._nullable
            result.put(name, None if keep else self.item.read(entry, at), at.place)
        return result

    @staticmethod
    def _from_list(
        items: list[Any], split: Callable[[str], tuple[str, Any]], cursor: Cursor
    ) -> Map:
        mapping = Map()
        for index, item in enumerate(items):
            at = cursor.child(items, index)
            if isinstance(item, str):
                mapping.put(*split(item), at.place)
            elif item is not INVALID:
                at.error(str(mismatch("text", item, "write `- NAME=value`, or put it in quotes")))
        return mapping

    def merge(self, base: Any, over: Any) -> Any:
        return overlay(base, over, lambda _key: self.item)

    def emit(self, value: Any, cursor: Cursor) -> Any:
        return {
            name: None if entry is None else self.item.emit(entry, cursor.child(value, name))
            for name, entry in sorted(value.items())
            if entry is not INVALID
        }


class Support(Enum):
    """What readyup does with a Compose key: applies it, warns about it, or rejects the file."""

    HONOURED = "honoured"
    IGNORED = "ignored"
    REFUSED = "refused"


@dataclass(frozen=True)
class Key:
    """One key of a `Fields` mapping: its shape, its default and whether readyup supports it."""

    shape: Shape
    support: Support = Support.HONOURED
    note: str = ""
    # Whether a value is left out of the model. Compose leaves out most empty values.
    omit: Callable[[Any], bool] = not_
    default: Any = INVALID
    required: bool = False
    nullable: bool = False


class Fields(Shape):
    """A mapping with known keys. `short` expands the short syntax, if there is one."""

    def __init__(
        self, keys: Mapping[str, Shape | Key], short: Callable[[Any], Any] | None = None
    ) -> None:
        self.keys = {name: k if isinstance(k, Key) else key_for(k) for name, k in keys.items()}
        self._short = short
        self._required = [name for name, key in self.keys.items() if key.required]

    def convert(self, value: Any, cursor: Cursor) -> Any:
        if self._short and not isinstance(value, dict | list):
            value = self._short(value)
        if not isinstance(value, dict):
            raise mismatch("a mapping", value, "indent its keys below it, as `key: value`")
        result = Map()
        result.cleared = getattr(value, "cleared", frozenset())
        for name, entry in value.items():
            self._read_key(name, entry, result, cursor.child(value, name))
        for name in self._required:
            if name not in result:
                cursor.error(f"has no `{name}`; add it")
                result.put(name, INVALID, cursor.place)
        return result

    def _read_key(self, name: str, entry: Any, result: Map, cursor: Cursor) -> None:
        key = self.keys.get(name)
        if key is None and name.startswith("x-"):
            _check_extension(name, cursor)
            result.put(name, entry, cursor.place)
        elif key is None:
            match = closest(name, self.keys)
            cursor.error(f"unknown key; {_fix_for_unknown(name, match)}")
            if match and match not in result:
                result.put(match, INVALID, cursor.place)
        elif entry is None and not key.nullable:
            cursor.warn("has no value and is ignored")
        else:
            result.put(name, key.shape.read(entry, cursor), cursor.place)

    def merge(self, base: Any, over: Any) -> Any:
        if base is None or over is None:
            return base if over is None else over
        return overlay(base, over, lambda name: self.keys.get(name, _EXTENSION).shape)

    def emit(self, value: Any, cursor: Cursor) -> Any:
        result = {}
        for name, key in self.keys.items():
            entry = value.get(name, key.default)
            if entry is INVALID or key.omit(entry):
                continue
            at = cursor.child(value, name)
            if key.support is Support.REFUSED:
                at.error(f"is not supported: {key.note}")
                continue
            if key.support is Support.IGNORED and name in value:
                at.warn(f"is ignored: {key.note}")
            result[name] = key.shape.emit(entry, at)
        return result


_EXTENSION = Key(Free())


def never(_value: Any) -> bool:
    return False


def key_for(shape: Shape, **options: Any) -> Key:
    """Return a key with Compose's usual rule: omit an empty value, but keep an empty section."""
    options.setdefault("omit", never if isinstance(shape, Fields) else not_)
    return Key(shape, **options)


def overlay(base: Map, over: Map, shape_of: Callable[[Any], Shape]) -> Map:
    merged = type(base)()
    merged.cleared = over.cleared
    for key, value in base.items():
        if key not in over.cleared:
            merged.put(key, value, base.places[key])
    for key, value in over.items():
        if value is not INVALID and merged.get(key, INVALID) is not INVALID:
            value = shape_of(key).merge(merged[key], value)
        merged.put(key, value, over.places[key])
    return merged


def plain(value: Any) -> Any:
    """Return a tree as ordinary JSON values."""
    if isinstance(value, dict):
        return {key: plain(entry) for key, entry in sorted(value.items())}
    if isinstance(value, list):
        return [plain(item) for item in value]
    if isinstance(value, Timestamp):
        return value.json
    return None if value is INVALID else value


def mismatch(expected: str, value: Any, fix: str) -> InvalidValueError:
    if isinstance(value, str) and "\xa0" in value:
        fix = PLAIN_SPACES
    kinds = {Map: "a mapping", Seq: "a list", str: "text", bool: "true or false"}
    kinds |= {type(None): "empty", Timestamp: "a date"}
    return InvalidValueError(f"must be {expected}, not {kinds.get(type(value), 'a number')}; {fix}")


def _fingerprint(item: Any) -> str:
    return repr(plain(item))


def _is_valid(item: Any) -> bool:
    return item is not INVALID and not (isinstance(item, Map) and INVALID in item.values())


def _fix_for_unknown(name: str, match: str | None) -> str:
    if "\xa0" in name:
        return PLAIN_SPACES
    if match:
        return f"did you mean {match!r}?"
    return "check its spelling and indentation, or start it with x- if it is a custom key"


def _check_extension(name: str, cursor: Cursor) -> None:
    if name == SETTINGS:
        cursor.warn("has no effect here; move it to the top level or directly under a service")
    # Longer names, such as x-readyup-defaults, are not typos: people use them for anchors.
    elif len(name) <= len(SETTINGS) + 1 and closest(name[2:], ["readyup"]):
        cursor.warn(f"is ignored; did you mean {SETTINGS!r}?")
