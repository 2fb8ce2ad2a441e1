"""Substitutes variables as Compose does: `$NAME`, `${NAME}`, `${NAME:-default}` and the like."""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping
from typing import Any

from readyup.supervisor.compose import limits
from readyup.supervisor.compose.encoding import UNDECODED
from readyup.supervisor.compose.problems import SECRET_NAME, Cursor, InvalidValueError
from readyup.supervisor.compose.tree import INVALID, Map, Place, Seq

_NAME = r"[A-Za-z_][A-Za-z0-9_]*"
_START = re.compile(rf"\$(?:\$|(?P<bare>{_NAME})|\{{(?:(?P<name>{_NAME})(?P<op>\}}|:?[-+?]))?)")
# Compose does not look at the character after an opening brace, so `{}` opens and never closes.
_BRACE = re.compile(r"\{.?|\}|\n")
_MALFORMED = "has a malformed ${...}; write ${NAME} or ${NAME:-default}, or $$ for a literal $"


class Interpolator:
    """Substitutes variables in a string or a tree, and records which results contain secrets."""

    def __init__(self, variables: Mapping[str, str], secrets: Collection[str] = ()) -> None:
        self._variables = variables
        self._secrets = secrets
        self._secret = ""
        self._cache: dict[int, tuple[Map | Seq, int]] = {}
        self._characters = 0
        self._unset: set[str] = set()

    def tree(self, node: Map | Seq, cursor: Cursor) -> Any:
        """Return a copy with every value substituted. Keys stay as they are."""
        if id(node) in self._cache:  # A YAML alias. Reusing the result reports its problems once.
            done, characters = self._cache[id(node)]
            self._count_characters(characters, cursor)
            return done
        before = self._characters
        copy: Map | Seq
        if isinstance(node, Map):
            copy = Map()
            copy.cleared = node.cleared
            for key, value in node.items():
                copy.put(key, *self._interpolate_entry(node, key, value, cursor))
        else:
            copy = Seq()
            for index, value in enumerate(node):
                copy.add(*self._interpolate_entry(node, index, value, cursor))
        self._cache[id(node)] = copy, self._characters - before
        return copy

    def text(self, template: str, cursor: Cursor) -> str | None:
        """Return the substituted text, or report the problem and return None."""
        self._secret = ""
        self._unset.clear()
        try:
            result = self._expand(template, cursor, 0)
        except InvalidValueError as error:
            cursor.problems.error(cursor.place, cursor.path, str(error))
            return None
        self._count_characters(len(result), cursor)
        return result

    def _count_characters(self, characters: int, cursor: Cursor) -> None:
        self._characters += characters
        cursor.problems.add_size(cursor.place, 0, characters)

    def _interpolate_entry(
        self, node: Map | Seq, key: str | int, value: Any, cursor: Cursor
    ) -> tuple[Any, Place]:
        place = node.places[key]
        if isinstance(value, Map | Seq):
            return self.tree(value, cursor.child(node, key)), place
        if not isinstance(value, str) or "$" not in value:
            return value, place
        result = self.text(value, cursor.child(node, key))
        return INVALID if result is None else result, place._replace(secret=self._secret)

    def _expand(self, template: str, cursor: Cursor, depth: int) -> str:
        if depth > limits.DEPTH:
            raise InvalidValueError(
                f"nests ${{...}} deeper than the limit of {limits.DEPTH} levels"
            )
        parts = []
        position = added = 0
        while match := _START.search(template, position):
            value, end = self._replacement(match, cursor, depth)
            parts += [template[position : match.start()], value]
            position = end
            added += len(value)
            if added > limits.VALUE_CHARACTERS:
                limit = limits.VALUE_CHARACTERS >> 20
                raise InvalidValueError(
                    f"expands to more than the limit of {limit} MiB; mount it as a file"
                )
        return "".join(parts) + template[position:]

    def _replacement(self, match: re.Match[str], cursor: Cursor, depth: int) -> tuple[str, int]:
        if match[0] == "$$":
            return "$", match.end()
        name, operator = match["bare"] or match["name"], match["op"] or "}"
        if not name:
            raise InvalidValueError(_MALFORMED)
        value = self._lookup(name, cursor)
        if operator == "}":
            if value is None and name not in self._unset:
                self._unset.add(name)
                cursor.warn(_unset_warning(match, cursor))
            return value or "", match.end()
        end = _closing_brace(match.string, match.end())
        argument = match.string[match.end() : end]
        given = bool(value) if operator[0] == ":" else value is not None
        if operator[-1] == "?" and not given:
            reason = f" ({argument[:200]})" if argument else ""
            problems = cursor.problems
            file = problems.label(next(iter(problems.replaced_paths.values()), ".env"))
            raise InvalidValueError(
                f"the required variable {name} has no value{reason}; "
                f"set it in the environment or in {file}"
            )
        if operator[-1] == ("+" if given else "-"):
            value = self._expand(argument, cursor, depth + 1)
        return value or "", end + 1

    def _lookup(self, name: str, cursor: Cursor) -> str | None:
        value = self._variables.get(name)
        if value and UNDECODED.search(value):
            raise InvalidValueError(f"the variable {name} is not UTF-8; set it again as UTF-8")
        is_secret = name in self._secrets or name in cursor.problems.secret_variables
        if value and (is_secret or SECRET_NAME.search(name)):
            self._secret = name
            cursor.problems.sensitive[name] = value
        return value


def _closing_brace(template: str, start: int) -> int:
    """Return the index of the matching brace, or else of the last closing brace on the line."""
    depth, last = 1, -1
    for match in _BRACE.finditer(template, start):
        if match[0] == "\n":
            break
        if match[0][-1] == "}":
            last = match.end() - 1
        depth += -1 if match[0] == "}" else 1
        if depth == 0:
            break
    if last < 0:
        raise InvalidValueError(_MALFORMED)
    return last


def _unset_warning(match: re.Match[str], cursor: Cursor) -> str:
    name = match["bare"] or match["name"]
    before = match.string[max(0, match.start() - 200) : match.start()]
    context = f"{cursor.path[-1] if cursor.path else ''} {before}"
    deliberate = match["name"] or (name.isupper() and before[-1:] in ("", "="))
    if not deliberate and (SECRET_NAME.search(context) or "://" in before):
        # Most likely a password with a dollar in it, so the "name" is a piece of that password.
        return (
            "the text after a $ is read as a variable, which is not set, so that text is dropped; "
            "write $$ for a literal $"
        )
    return (
        f"the variable {name} is not set and defaults to an empty string; set it, or write "
        f"${{{name}:-}}"
    )
