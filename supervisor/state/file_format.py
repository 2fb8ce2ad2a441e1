"""The outer format of the ledger's files: JSON data with a format number and a checksum."""

from __future__ import annotations

import hashlib
import json
from collections.abc import Iterable

from readyup.supervisor.model.spec import Json

FORMAT = 2


class NewerFormatError(Exception):
    """The file is from a later release and cannot be read. The message names what is new."""


def pack(data: Json) -> bytes:
    return json.dumps({"format": FORMAT, "checksum": checksum(data), "data": data}).encode()


def unpack(raw: bytes) -> Json:
    """Return a file's data. A damaged file raises `ValueError`, `LookupError` or `TypeError`."""
    document = json.loads(raw)
    if document["format"] > FORMAT:
        raise NewerFormatError(
            f"ledger format {document['format']}, but this readyup reads only up to format {FORMAT}"
        )
    data: Json = document["data"]
    if document["checksum"] != checksum(data):
        raise ValueError("its checksum does not match")
    return data


def checksum(data: Json) -> str:
    return hashlib.sha256(json.dumps(data, sort_keys=True).encode()).hexdigest()[:16]


def with_unknown_fields(stored: Iterable[Json], items: Iterable[Json], key: str) -> list[Json]:
    """Return the items, each with the unknown fields of the stored item that has the same `key`."""
    before = {item[key]: item for item in stored}
    return [{**before.get(item[key], {}), **item} for item in items]
