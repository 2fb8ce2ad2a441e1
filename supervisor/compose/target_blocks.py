"""Separates a target's environment keys from its provider's, before the files are validated."""

from __future__ import annotations

from collections.abc import Iterable
from typing import Any

from readyup.supervisor.backend.plugins import load_provider
from readyup.supervisor.compose.discovery import given_name
from readyup.supervisor.compose.problems import Cursor, InvalidValueError, Problems, suggest
from readyup.supervisor.compose.shapes import SETTINGS, Items, Leaf, Shallow, Shape, overlay
from readyup.supervisor.compose.tree import Map, only, section
from readyup.supervisor.compose.value_parsers import boolean, text
from readyup.supervisor.compose.variables import check_unused, layer_of
from readyup.supervisor.errors import ConfigError
from readyup.supervisor.model.owner import LOCAL
from readyup.supervisor.model.settings import BUILT_IN_PROVIDERS
from readyup.supervisor.util.log import ignoring


def _nonempty(value: Any, cursor: Cursor) -> str:
    if not text(value, cursor):
        raise InvalidValueError("is empty; give it a value")
    return str(value)


def _name(value: Any, cursor: Cursor) -> str:
    name = _nonempty(value, cursor)
    with ignoring(ConfigError):
        return given_name(name, {}) or name
    raise InvalidValueError(
        "{} is not a valid project name; use lower-case letters, digits, - and _"
    )


SHAPES: dict[str, Shape] = {
    "name": Leaf(_name),
    "files": Items(Leaf(_nonempty), single=True),
    "env_file": Leaf(_nonempty),
    "profiles": Items(Leaf(text), single=True),
    "protected": Leaf(boolean),
}
ENVIRONMENT_KEYS = (*SHAPES, "variables")


def merged_settings(documents: Iterable[Map]) -> Map:
    """Return the top-level `x-readyup` of several documents. `variables` merge by name."""
    merged = Map()
    for document in documents:
        if SETTINGS in document.cleared:
            merged = Map()
        written = section(document, SETTINGS)
        merged = overlay(merged, written, lambda key: Shallow() if key == "variables" else Shape())
    return merged


def target_cursor(name: str, problems: Problems) -> Cursor:
    return Cursor(problems, path=(SETTINGS, "targets", name))


def environment_keys(block: Map) -> frozenset[str]:
    """Return a target's environment keys, except those that an installed provider has too."""
    keys, provider = frozenset(block.keys() & ENVIRONMENT_KEYS), block.get("provider")
    if keys and isinstance(provider, str) and provider not in BUILT_IN_PROVIDERS:
        # The validation of the target reports a provider that cannot be loaded.
        with ignoring(ConfigError):
            if plugin := load_provider(provider):
                return keys - {
                    it.alias or name for name, it in plugin.settings.model_fields.items()
                }
    return keys


def provider_keys(block: Map) -> Map:
    return only(block, block.keys() - environment_keys(block))


def without_environments(
    document: Map, selected: str, has_own_variables: bool, problems: Problems
) -> Map:
    """Return the document without `variables` and environment keys, which are already applied.

    Another target that uses variables is left out too, if they may differ from the selected one's.
    """
    settings = section(document, SETTINGS)
    if settings.keys().isdisjoint({"variables", "targets"}):
        return document
    settings = only(settings, settings.keys() - {"variables"})
    if isinstance(written := settings.get("targets"), Map):
        settings["targets"] = targets = only(written, written.keys())
        for name, block in written.items():
            if not isinstance(block, Map):
                continue
            keys = environment_keys(block)
            targets[name] = rest = only(block, block.keys() - keys)
            cursor = Cursor(problems, path=(SETTINGS, "targets")).child(written, name)
            if name != selected:
                _check_unused(only(block, keys), cursor)
            differs = has_own_variables or not keys.isdisjoint({"env_file", "variables"})
            if name == LOCAL and "provider" not in rest:
                _refuse_unknown(rest, cursor)
                del targets[name]
            elif name != selected and differs and "$" in repr(rest):
                del targets[name]
    stripped = only(document, document.keys())
    stripped[SETTINGS] = settings
    return stripped


def _check_unused(block: Map, cursor: Cursor) -> None:
    for key in block.keys() & SHAPES.keys():
        if "$" not in repr(block[key]):
            SHAPES[key].read(block[key], cursor.child(block, key))
    check_unused(layer_of(block, cursor))


def _refuse_unknown(block: Map, cursor: Cursor) -> None:
    for key in block:
        fix = suggest(key, ENVIRONMENT_KEYS, f"the keys here are {', '.join(ENVIRONMENT_KEYS)}")
        cursor.child(block, key).error(f"unknown key; {fix}")
