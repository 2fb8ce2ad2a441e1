"""Names the files of certificates and keys, and picks among them.

A name ends in the hash of the content. So the files of several hosts can be merged, no file is ever
overwritten, and one that was written only in part is recognized.
"""

from __future__ import annotations

import hashlib
import re
from collections.abc import Collection, Iterable

_NAME = re.compile(r"(?:[a-z]+-)(?:[0-9a-f]+-){0,2}([0-9a-f]{32})\.(?:pem|list|cfg)")
_ISSUED, _ACCOUNT = "issued-", "account-"
PLACEHOLDER = "placeholder-"


def _hash(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:32]


def file_name(prefix: str, content: bytes, suffix: str = "pem") -> str:
    return f"{prefix}{_hash(content)}.{suffix}"


def is_file_name(name: str) -> bool:
    return bool(_NAME.fullmatch(name))


def is_intact(name: str, content: bytes) -> bool:
    match = _NAME.fullmatch(name)
    return bool(match and match[1] == _hash(content))


def account_prefix(directory: str, project: str) -> str:
    return f"{_ACCOUNT}{_hash(f'{directory} {project}'.encode())}-"


def issued_prefix(directory: str, domain: str) -> str:
    return f"{_ISSUED}{_hash(f'{directory} {domain}'.encode())}-"


def issued_name(directory: str, domain: str, expires: float, content: bytes) -> str:
    return file_name(f"{issued_prefix(directory, domain)}{int(expires):012d}-", content)


def last_with(prefix: str, names: Iterable[str]) -> str | None:
    """Return the same file whoever asks. Of issued certificates it is the last to expire."""
    return max((it for it in names if it.startswith(prefix)), default=None)


def unneeded(names: Collection[str], in_use: Collection[str]) -> list[str]:
    """Return the files to delete. Accounts stay, and so does each domain's newest certificate."""
    newest = {it.split("-")[1]: it for it in sorted(names) if it.startswith(_ISSUED)}
    kept = {*in_use, *newest.values()}
    return sorted(it for it in names if it not in kept and not it.startswith(_ACCOUNT))
