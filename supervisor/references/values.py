"""Picks a reference's value from what its source returned. No message quotes any of that."""

from __future__ import annotations

import json
from collections.abc import Sequence
from typing import Any

import yaml

from readyup.supervisor.references.syntax import Reference
from readyup.supervisor.util.log import ignoring
from readyup.supervisor.util.text import one_line

MAX_OUTPUT_BYTES = 2**20


class FetchError(Exception):
    """A value could not be fetched. `stderr` is what the tool printed there."""

    def __init__(self, reason: str, stderr: str = "") -> None:
        super().__init__(reason)
        self.stderr = stderr


def value_of(reference: Reference, output: bytes) -> str:
    try:
        text = output.decode()
    except UnicodeDecodeError:
        raise FetchError("its value is not UTF-8; store it as base64") from None
    if reference.source.kind == "command":
        text = text.removesuffix("\r\n") if text.endswith("\r\n") else text.removesuffix("\n")
    if reference.keys:
        document = _parse(text)
        is_vault = reference.source.kind == "vault"
        text = _pick(_vault_fields(document) if is_vault else document, reference.keys)
    if not text.strip():
        raise FetchError("its value is empty")
    if "\0" in text or text.encode(errors="replace").decode() != text:
        raise FetchError("its value contains a NUL or is not UTF-8; store it as base64")
    return text


def _parse(text: str) -> Any:
    """Parse JSON or YAML. Numbers stay text, so that a password such as 1.10 stays unchanged."""
    with ignoring(json.JSONDecodeError, RecursionError):
        return json.loads(text, parse_int=str, parse_float=str, parse_constant=str)
    try:
        return yaml.load(text, yaml.BaseLoader)
    except (yaml.YAMLError, RecursionError, ValueError):
        # Not logged, because the error quotes the text.
        return None


def _vault_fields(response: Any) -> Any:
    """Return a secret's fields. Version 2 of the KV engine wraps them, beside their metadata."""
    data = response.get("data") if isinstance(response, dict) else None
    if isinstance(data, dict) and data.keys() == {"data", "metadata"}:
        if data["data"] is None:
            raise FetchError("that version of the secret is deleted")
        return data["data"]
    return data


def _pick(node: Any, keys: Sequence[str]) -> str:
    pointer = one_line("#/" + "/".join(keys), 200)
    if not isinstance(node, dict):
        raise FetchError(f"it is not a JSON or YAML mapping, so it has no {pointer}")
    for key in keys:
        if isinstance(node, list):
            node = {str(index): item for index, item in enumerate(node)}
        if not isinstance(node, dict) or key not in node:
            raise FetchError(f"it has no {pointer}")
        node = node[key]
    if isinstance(node, dict | list):
        raise FetchError(f"{pointer} is a mapping or a list; name one value in it")
    return json.dumps(node) if isinstance(node, bool) else str(node or "")
