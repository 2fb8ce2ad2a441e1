"""Evaluates `variables`, whose values may use each other, and may be secret references.

A reference evaluates to a placeholder, so that a project can be read without fetching anything.
The placeholders that end up in the project show which values it needs.
"""

from __future__ import annotations

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any

from readyup.supervisor.compose import limits
from readyup.supervisor.compose.interpolation import Interpolator
from readyup.supervisor.compose.problems import Cursor, InvalidValueError
from readyup.supervisor.compose.shapes import mismatch
from readyup.supervisor.compose.tree import INVALID, Map
from readyup.supervisor.compose.value_parsers import scalar_text

if TYPE_CHECKING:
    from readyup.supervisor.references.syntax import Reference

# It is valid in a name, a path and a command, and nothing that reads a file changes it.
PLACEHOLDER = re.compile(r"not-fetched-\d+-by-readyup")
_NAME = re.compile(r"[A-Za-z_][A-Za-z0-9_]*")
_COMPOSE_VARIABLES = {
    "COMPOSE_PROJECT_NAME": "name",
    "COMPOSE_FILE": "files",
    "COMPOSE_ENV_FILES": "env_file",
    "COMPOSE_PROFILES": "profiles",
}

# A `variables` mapping as it is written, and its position.
Layer = tuple[Map, Cursor]


class Variables:
    """The variables for interpolation, with placeholders where references are used."""

    def __init__(
        self, values: dict[str, str], references: dict[str, tuple[str, Reference]]
    ) -> None:
        self.values = values
        # By placeholder, the variable's name and its reference.
        self.references = references

    @property
    def secret_names(self) -> set[str]:
        """The variables that are references, or are made from one."""
        values = self.values if self.references else {}
        return {name for name, value in values.items() if PLACEHOLDER.search(value)}

    def filled(self, fetched: Mapping[str, str]) -> dict[str, str]:
        """Return the values, with those of `fetched` in place of their placeholders."""
        return self.values | {
            name: PLACEHOLDER.sub(lambda match: fetched.get(match[0], match[0]), self.values[name])
            for name in self.secret_names
        }

    def placeholders_in(self, text: str) -> set[str]:
        return self.references.keys() & PLACEHOLDER.findall(text)


def layer_of(owner: Map, cursor: Cursor) -> list[Layer]:
    """Return the `variables` under `owner`, as a list with one layer or none."""
    written, at = owner.get("variables"), cursor.child(owner, "variables")
    if isinstance(written, Map):
        return [(written, at)]
    if written is not None and written is not INVALID:
        at.error(str(mismatch("a mapping", written, "write each as `NAME: value`")))
    return []


def evaluate(
    layers: Sequence[Layer],
    outer: Mapping[str, str],
    overrides: Mapping[str, str],
    *,
    literal: bool = False,
) -> Variables:
    """Lay the layers over `outer`, and `overrides` over them. An invalid variable is left out."""
    evaluation = _Evaluation(layers, outer, overrides, literal)
    values = {**outer, **overrides}
    for name in dict.fromkeys(name for written, _ in layers for name in written):
        values.pop(name, None)
        if (value := evaluation.value(name, len(layers))) is not None:
            values[name] = value
    return Variables(values, evaluation.references)


def check_unused(layers: Sequence[Layer]) -> None:
    """Report the errors in another target's variables that do not depend on any value."""
    for written, cursor in layers:
        fixed = Map()
        for name, entry in written.items():
            if "$" not in repr(entry):
                fixed.put(name, entry, written.places[name])
        evaluate([(fixed, cursor)], {}, {})


class _Evaluation:
    """Evaluates each entry once, when it is first needed."""

    def __init__(
        self,
        layers: Sequence[Layer],
        outer: Mapping[str, str],
        overrides: Mapping[str, str],
        literal: bool,
    ) -> None:
        self.layers, self.outer = layers, outer
        self.references: dict[str, tuple[str, Reference]] = {}
        self._overrides, self._literal = overrides, literal
        self._done: dict[tuple[str, int], str | None] = {}
        self._under_way: list[tuple[str, int]] = []

    def value(self, name: str, depth: int) -> str | None:
        """Return the value that the first `depth` layers give a variable."""
        if name in self._overrides:
            return self._overrides[name]
        index = next((i for i in reversed(range(depth)) if name in self.layers[i][0]), None)
        if index is None:
            return self.outer.get(name)
        if (key := (name, index)) in self._under_way:
            chain = [it for it, _ in self._under_way[self._under_way.index(key) :]]
            raise InvalidValueError(f"the variables form a cycle: {' -> '.join([*chain, name])}")
        if len(self._under_way) > limits.DEPTH:
            raise InvalidValueError(
                f"nests variables deeper than the limit of {limits.DEPTH} levels"
            )
        if key not in self._done:
            self._under_way.append(key)
            self._done[key] = self._evaluate(name, index)
            self._under_way.pop()
        return self._done[key]

    def _evaluate(self, name: str, index: int) -> str | None:
        written, cursor = self.layers[index]
        entry, cursor = written[name], cursor.child(written, name)
        try:
            _check_name(name)
            result = self._read(entry, cursor, _Scope(self, name, index))
        except InvalidValueError as error:
            cursor.problems.error(cursor.place, cursor.path, str(error))
            return None
        if result is None or isinstance(result, str):
            return result
        placeholder = f"not-fetched-{len(self.references)}-by-readyup"
        self.references[placeholder] = name, result
        return placeholder

    def _read(self, entry: Any, cursor: Cursor, scope: _Scope) -> str | Reference | None:
        # Imported here, because most projects have no variables.
        from readyup.supervisor.references import syntax

        if entry is INVALID:
            return None
        if entry is None:
            raise InvalidValueError('has no value; give it one, or write "" for an empty one')
        is_command = isinstance(entry, dict | list)
        words = [
            self._text(word, at, scope)
            for word, at in (_command_words(entry, cursor) if is_command else [(entry, cursor)])
        ]
        texts = [word for word in words if word is not None]
        if len(texts) < len(words):
            return None
        # What is written decides, so that no value from the shell or an env file can run a tool.
        if not (is_command or (isinstance(entry, str) and syntax.is_reference(entry))):
            if isinstance(entry, str) and syntax.holds_reference(entry):
                raise InvalidValueError(
                    "has a secret reference inside other text; put the reference in a separate "
                    "variable, and use that here as ${NAME}"
                )
            return texts[0]
        if any(map(PLACEHOLDER.search, texts)):
            raise InvalidValueError(
                "uses another secret, which would be visible on a command line; fetch both in one "
                "script"
            )
        try:
            return syntax.command_reference(texts) if is_command else syntax.parse_reference(*texts)
        except syntax.InvalidReferenceError as error:
            raise InvalidValueError(str(error)) from None

    def _text(self, written: Any, cursor: Cursor, scope: _Scope) -> str | None:
        text = scalar_text(written, cursor)
        return text if self._literal else Interpolator(scope).text(text, cursor)


class _Scope(Mapping[str, str]):
    """The variables that one entry can use. Its own name means the value that it replaces."""

    def __init__(self, evaluation: _Evaluation, name: str, index: int) -> None:
        self._evaluation, self._name, self._index = evaluation, name, index

    def __getitem__(self, name: str) -> str:
        depth = self._index if name == self._name else len(self._evaluation.layers)
        if (value := self._evaluation.value(name, depth)) is None:
            raise KeyError(name)
        return value

    def __iter__(self) -> Iterator[str]:
        written = (name for layer, _ in self._evaluation.layers for name in layer)
        return iter({*self._evaluation.outer, *written})

    def __len__(self) -> int:
        return sum(1 for _ in self)


def _check_name(name: str) -> None:
    if not _NAME.fullmatch(name):
        raise InvalidValueError("is not a valid variable name; use letters, digits and _")
    if name in _COMPOSE_VARIABLES:
        raise InvalidValueError(f"cannot be set here; use a target's `{_COMPOSE_VARIABLES[name]}`")


def _command_words(entry: Any, cursor: Cursor) -> list[tuple[Any, Cursor]]:
    if not isinstance(entry, dict) or entry.keys() != {"command"}:
        raise InvalidValueError("must be text, a secret reference or {command: [PROGRAM, ...]}")
    words, at = entry["command"], cursor.child(entry, "command")
    if not isinstance(words, list) or INVALID in words:
        raise InvalidValueError(
            "its command must be a list, since no shell runs it; write it like [bw, get, item, db]"
        )
    return [(word, at.child(words, index)) for index, word in enumerate(words)]
