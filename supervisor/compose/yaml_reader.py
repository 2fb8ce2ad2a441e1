"""Parses YAML into a tree with line numbers. Handles anchors, `<<`, `!reset` and `!override`.

It works from the parser's events, which lets it stop at a limit before anything is expanded.
"""

from __future__ import annotations

import base64
import re
from typing import Any, NamedTuple

import yaml

from readyup.supervisor.compose import limits, yaml_scalars
from readyup.supervisor.compose.encoding import NOT_UTF8, PLAIN_SPACES, UNDECODED, read_text
from readyup.supervisor.compose.problems import Cursor, ParsedFile, Problems, suggest
from readyup.supervisor.compose.tree import INVALID, Map, Place, Seq

_STANDARD = "tag:yaml.org,2002:"
_CLEARING = ("!reset", "!override")
_TYPED = {_STANDARD + name for name in ("int", "float", "bool", "null", "timestamp")}
_UNPRINTABLE = re.compile("[\0-\x08\x0b\x0c\x0e-\x1f\x7f-\x84\x86-\x9f\ufffe\uffff]")


class _LenientLoader(yaml.BaseLoader):
    """A loader that, like Compose, accepts `&my.anchor` and `[--listen, :80]`.

    It is slower than libyaml, so it is used only if libyaml is missing or rejects the file.
    """

    def scan_anchor(self, TokenClass: Any) -> Any:
        start = self.get_mark()
        length = 1
        while self.peek(length) not in "\0 \t\r\n,:[]{}":
            length += 1
        name = self.prefix(length)[1:]
        self.forward(length)
        return TokenClass(name, start, self.get_mark())

    def check_value(self) -> bool:
        after_key = self.flow_level in self.possible_simple_keys
        return bool(self.flow_level and after_key) or self.peek(1) in "\0 \t\r\n"

    def check_plain(self) -> bool:
        return self.peek() == ":" or bool(super().check_plain())


_FAST_LOADER: Any = getattr(yaml, "CBaseLoader", _LenientLoader)


class _Node(NamedTuple):
    """A parsed YAML value with its tag and size."""

    value: Any
    tag: str | None
    reformatted: bool = False
    # The node's size with its aliases expanded.
    values: int = 1
    characters: int = 0
    depth: int = 0


def read_documents(path: str, referenced_at: Cursor) -> list[Map] | None:
    """Return the file's documents, or report the error and return None."""
    problems = referenced_at.problems
    if parsed := problems.files.parsed.get(path):
        problems.add_size(Place(problems.label(path)), parsed.values, parsed.characters)
        return parsed.documents
    found, values, characters = problems.tally
    documents = _read_documents(path, referenced_at)
    # A problem that the collector already has is not counted again.
    if documents is not None and problems.tally[0] == found == 0:
        size = problems.tally[1] - values, problems.tally[2] - characters
        problems.files.parsed[path] = ParsedFile(documents, *size)
    return documents


def _read_documents(path: str, referenced_at: Cursor) -> list[Map] | None:
    text = read_text(path, referenced_at)
    if text is None:
        return None
    problems = referenced_at.problems
    label = problems.label(path)
    if match := UNDECODED.search(text) or _UNPRINTABLE.search(text):
        control = f"contains the control character U+{ord(match[0]):04X}; remove it"
        place = Place(label, text.count("\n", 0, match.start()) + 1)
        problems.error(place, (), NOT_UTF8 if match.re is UNDECODED else control)
        return None
    try:
        return _parse(text, label, problems)
    except yaml.MarkedYAMLError as error:
        _report_syntax(error, text, label, problems)
    except (yaml.YAMLError, ValueError, OverflowError):
        problems.error(Place(label), (), "is not valid YAML; check its escapes and tags")
    return None


def _parse(text: str, label: str, problems: Problems) -> list[Map]:
    try:
        return _Builder(_FAST_LOADER(text), label, problems).documents()
    except yaml.MarkedYAMLError as error:
        if not any(word in (error.context or "") for word in ("anchor", "alias", "flow node")):
            raise
    return _Builder(_LenientLoader(text), label, problems).documents()


def _report_syntax(error: yaml.MarkedYAMLError, text: str, label: str, problems: Problems) -> None:
    # The error's own text would quote the line, which may hold a secret.
    context = error.context or ""
    unclosed = "quoted scalar" in context or "simple key" in context
    mark = (error.context_mark if unclosed else None) or error.problem_mark
    number = mark.line + 1 if mark else 1
    lines = text.splitlines()[max(0, number - 2) : number] or [""]
    line = lines[-1]
    if "nesting depth" in str(error.problem):
        fix = f"it is nested deeper than the limit of {limits.DEPTH} levels"
    elif "\t" in line[: len(line) - len(line.lstrip())]:
        fix = "indent with spaces, not tabs"
    elif "\xa0" in "".join(lines):
        fix = PLAIN_SPACES
    elif line.startswith("```"):
        fix = "remove the Markdown fence lines (```)"
    elif "quoted scalar" in context:
        fix = "close the quote; inside double quotes write a backslash as \\\\"
    else:
        fix = "check the indentation and colons, and quote values that contain : # * { or ["
    problem = re.sub(r" '![^']*'", "", " ".join(filter(None, (error.problem, context))))
    problems.error(Place(label, number), (), f"not valid YAML: {problem}; {fix}")


class _Builder:
    """Builds the trees of one file from the YAML parser's events."""

    def __init__(self, loader: Any, label: str, problems: Problems) -> None:
        self._next = loader.get_event
        self._label = label
        self._problems = problems
        self._anchors: dict[str, _Node | None] = {}
        self._path: list[str | int] = []

    def documents(self) -> list[Map]:
        documents = []
        while not isinstance(event := self._next(), yaml.StreamEndEvent):
            if not isinstance(event, yaml.NodeEvent):
                continue
            value = self._node(event).value
            if isinstance(value, Map):
                documents.append(value)
            elif value is not None:
                self._error(event, "is not a Compose file; it should be a mapping with `services:`")
        return documents

    def _node(self, event: Any) -> _Node:
        kind = type(event)
        if kind is yaml.AliasEvent:
            return self._alias(event)
        if kind is yaml.ScalarEvent:
            node = self._scalar(event)
        else:
            self._check_depth(event, 1)
            if event.anchor:
                self._anchors[event.anchor] = None
            node = self._mapping(event) if kind is yaml.MappingStartEvent else self._list(event)
        if event.anchor:
            self._anchors[event.anchor] = node
        return node

    def _alias(self, event: Any) -> _Node:
        node = self._anchors.get(event.anchor)
        if node is not None:
            self._check_depth(event, node.depth)
            self._problems.add_size(self._place(event), node.values, node.characters)
            return node
        if event.anchor in self._anchors:
            self._error(event, "this alias is inside its own anchor; move it out")
        else:
            # The name is not quoted: it may be a password that happens to start with a star.
            fix = "define the anchor above it, or quote a value that starts with *"
            fix = suggest(event.anchor, self._anchors, fix)
            self._error(event, f"this alias refers to an undefined anchor; {fix}")
        return _Node(INVALID, None)

    def _scalar(self, event: Any) -> _Node:
        text, tag = event.value, event.tag
        if event.style == '"' and UNDECODED.search(text):
            raise ValueError("an escape gives half a character")
        value: object = text
        if tag in _TYPED or (tag is None and not event.style):
            value = yaml_scalars.resolve(text)
        elif tag == _STANDARD + "binary":
            value = base64.b64decode(text).decode()
        elif tag and tag not in _CLEARING and tag != _STANDARD + "str":
            warning = (
                "YAML reads the leading ! as a tag and drops that word; put the value in quotes"
            )
            self._problems.warn(self._place(event), self._path, warning)
        if event.anchor and value is None:
            warning = "YAML reads the leading & as an anchor, leaving no value; put it in quotes"
            self._problems.warn(self._place(event), self._path, warning)
        plain = value is None or isinstance(value, str | bool)
        return _Node(
            value, tag, not plain and yaml_scalars.format_scalar(value) != text, 1, len(text)
        )

    def _list(self, start: Any) -> _Node:
        items = Seq()
        nodes: list[_Node] = []
        while not isinstance(event := self._next(), yaml.SequenceEndEvent):
            node, place = self._entry(len(nodes), event, event)
            nodes.append(node)
            if node.tag != "!reset":
                items.add(node.value, place)
        return _container(items, start.tag, nodes)

    def _mapping(self, start: Any) -> _Node:
        mapping = Map()
        nodes: dict[str, _Node] = {}
        lines: dict[str, int] = {}
        while not isinstance(event := self._next(), yaml.MappingEndEvent):
            key = self._key(event)
            node, place = self._entry(key, event, self._next())
            if key in lines:
                twice = f"is already set on line {lines[key]}; keep one of the two"
                self._problems.error(place, [*self._path, key], twice)
            nodes[key], lines[key] = node, place.line
            if node.tag != "!reset":
                mapping.put(key, node.value, place)
        mapping.cleared = frozenset(key for key, node in nodes.items() if node.tag in _CLEARING)
        if "<<" in mapping:
            self._merge_into(mapping, mapping.pop("<<"), mapping.places.pop("<<"))
        return _container(mapping, start.tag, list(nodes.values()), sum(map(len, nodes)))

    def _key(self, event: Any) -> str:
        if type(event) is yaml.ScalarEvent and not event.anchor:
            return str(event.value)
        value = self._entry("?", event, event)[0].value
        if isinstance(value, Map | Seq):
            self._error(event, "a key must be text; quote a value that starts with { or [")
            return "?"
        return "?" if value is INVALID else yaml_scalars.format_scalar(value)

    def _entry(self, step: str | int, at: Any, event: Any) -> tuple[_Node, Place]:
        self._path.append(step)
        node = self._node(event)
        self._path.pop()
        place = Place(self._label, at.start_mark.line + 1, node.reformatted)
        self._problems.add_size(place, 1)
        return node, place

    def _merge_into(self, mapping: Map, sources: object, place: Place) -> None:
        for source in sources if isinstance(sources, Seq) else [sources]:
            if isinstance(source, Map):
                mapping.cleared |= source.cleared
                for key, value in source.items():
                    if key not in mapping:
                        mapping.put(key, value, source.places[key])
            elif source is not INVALID:
                self._problems.error(
                    place, self._path, "<< merges only mappings; write <<: *anchor"
                )

    def _check_depth(self, event: Any, more: int) -> None:
        if len(self._path) + more > limits.DEPTH:
            too_deep = f"is nested deeper than the limit of {limits.DEPTH} levels; flatten it"
            self._problems.fail(self._place(event), self._path[:3], too_deep)

    def _place(self, event: Any) -> Place:
        return Place(self._label, event.start_mark.line + 1)

    def _error(self, event: Any, text: str) -> None:
        self._problems.error(self._place(event), self._path, text)


def _container(value: Map | Seq, tag: str | None, nodes: list[_Node], characters: int = 0) -> _Node:
    values, depth = 1, 0
    for node in nodes:
        values += node.values
        characters += node.characters
        depth = max(depth, node.depth)
    return _Node(value, tag, False, values, characters, depth + 1)
