"""Parses secret references. `op://` is the syntax of 1Password, and `ref+` is that of vals."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from urllib.parse import parse_qsl, unquote

from readyup.supervisor.util.text import listed, one_line

_AWS_OPTIONS = ("region", "profile", "role_arn")
_OPTIONS = {
    "awssecrets": (*_AWS_OPTIONS, "version_stage", "version_id"),
    "awsssm": (*_AWS_OPTIONS, "version", "mode"),
    "vault": ("address", "namespace", "version", "token_env", "token_file"),
    "sops": ("format",),
}
_CHOICES = {"mode": ("singleparam",), "format": ("yaml", "json", "dotenv", "ini", "binary")}
_EXAMPLES = {
    "awssecrets": "ref+awssecrets://prod/db#/password",
    "awsssm": "ref+awsssm://prod/db/password",
    "vault": "ref+vault://secret/db#/password",
    "sops": "ref+sops://secrets.yaml#/db/password",
}


class InvalidReferenceError(ValueError):
    """A reference is malformed. The message does not quote it, since it may hold a credential."""


@dataclass(frozen=True)
class Source:
    """What one request or one run of a tool returns. Several references may share a source."""

    # `op`, `command`, or the word after `ref+`.
    kind: str
    # The secret's address, or a command's words.
    words: tuple[str, ...]
    options: tuple[tuple[str, str], ...] = ()
    # Whether the result is a document from which references pick values.
    is_document: bool = False

    @property
    def path(self) -> str:
        return self.words[0]

    def option(self, name: str) -> str | None:
        return dict(self.options).get(name)

    def __str__(self) -> str:
        """Name the source for a message. Arguments and options may hold credentials."""
        prefix = {"op": "", "command": "the command "}.get(self.kind, f"ref+{self.kind}://")
        return prefix + one_line(self.path, 200)


@dataclass(frozen=True)
class Reference:
    """A source, and the keys that lead to the value if the source is a document."""

    source: Source
    keys: tuple[str, ...] = ()


def is_reference(text: str) -> bool:
    scheme, separator, _ = text.partition("://")
    return bool(separator) and (scheme == "op" or scheme.startswith(("ref+", "secretref+")))


def holds_reference(text: str) -> bool:
    return bool(re.search(r"\b(?:op|(?:secret)?ref\+\w+)://", text))


def command_reference(words: Sequence[str]) -> Reference:
    if not (words and words[0]):
        raise InvalidReferenceError("names no program; write it like [bw, get, password, db]")
    return Reference(Source("command", tuple(words)))


def parse_reference(text: str) -> Reference:
    if not text.isprintable():
        raise InvalidReferenceError("must be on one line, with no control characters")
    scheme, _, rest = text.partition("://")
    if scheme == "op":
        parts = rest.partition("?")[0].split("/")
        if len(parts) not in (3, 4) or not all(parts):
            raise InvalidReferenceError("must be like op://VAULT/ITEM/[SECTION/]FIELD")
        return Reference(Source("op", (text,)))
    kind = scheme.partition("+")[2]
    if kind not in _OPTIONS:
        known = listed(["op://", *(f"ref+{name}://" for name in _OPTIONS)])
        raise InvalidReferenceError(
            f"is not one of {known}; use {{command: [...]}} for any other source"
        )
    rest, has_fragment, fragment = rest.partition("#")
    written, _, query = rest.partition("?")
    path, keys = unquote(written), tuple(map(unquote, fragment.removeprefix("/").split("/")))
    if not path.strip("/") or not path.isprintable() or (has_fragment and not all(keys)):
        raise _malformed(kind)
    return _reference(kind, path, _parse_options(kind, query), keys if has_fragment else ())


def _reference(kind: str, path: str, options: dict[str, str], keys: tuple[str, ...]) -> Reference:
    if kind == "vault" and not keys:
        path, _, field = path.rpartition("/")
        if not ("/" in path.strip("/") and field):
            raise _malformed(kind)
        keys = (field,)
    if kind == "awsssm":
        # The keys continue the parameter's name, unless the mode says that they are in its value.
        if not options.pop("mode", None):
            path, keys = "/".join([path.rstrip("/"), *keys]), ()
        path = path if path.startswith("arn:") else f"/{path.lstrip('/')}"
    return Reference(Source(kind, (path,), tuple(sorted(options.items())), bool(keys)), keys)


def _parse_options(kind: str, query: str) -> dict[str, str]:
    options = dict(parse_qsl(query, keep_blank_values=True))
    for name, value in options.items():
        if name not in _OPTIONS[kind]:
            raise InvalidReferenceError(
                f"has the unknown option {name[:40]!r}; ref+{kind} takes {listed(_OPTIONS[kind])}"
            )
        if not (value and value.isprintable()):
            raise InvalidReferenceError(f"has no usable value for the option {name}; give it one")
        if value not in _CHOICES.get(name, (value,)):
            raise InvalidReferenceError(
                f"has an invalid {name}; write {' or '.join(_CHOICES[name])}"
            )
        if name == "version" and not (value.isascii() and value.isdigit()):
            raise InvalidReferenceError("has a version that is not a number; write it in digits")
    return options


def _malformed(kind: str) -> InvalidReferenceError:
    return InvalidReferenceError(f"has an empty path or key; write it like {_EXAMPLES[kind]}")
