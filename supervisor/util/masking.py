"""Keeps secrets out of everything that readyup prints or saves as a report."""

from __future__ import annotations

import json
import re
import threading
import weakref
from collections.abc import Iterable, Iterator, Mapping
from typing import Any
from urllib.parse import quote, unquote

MASK = "***"
_SECRET_NAME = re.compile(
    r"(?:KEY|TOKEN|SECRET|PASSWORD|PASSWD|PASSPHRASE|CREDENTIAL|AUTHORIZATION|COOKIE)S?(?![A-Z])"
    r"|(?<![A-Z])(?:PASS|AUTH)(?![A-Z])|_PWD$"
)
# Numeric settings such as MAX_TOKENS or KEY_SIZE are not secrets.
_COUNT_NAME = re.compile(r"TOKENS(?![A-Z])|_(?:LIMIT|LENGTH|SIZE|TTL|EXPIRY|MINUTES|SECONDS)$")
# The password runs to the last @, since people leave an @ in it unescaped.
_URL_PASSWORD = re.compile(r"(://[^\s:/@]{0,256}:)([^\s/]{1,1024})(?=@)")
_QUERY_PASSWORD = re.compile(r"(?i)([?&;](?:password|passwd|pwd)=)([^\s&;#'\"]{1,1024})")
# Masking every `1` or `true` would hide nothing and ruin the log.
_MIN_SECRET_LENGTH = 4
_NEVER_SECRET = frozenset({"true", "false", "none", "null"})
_MAX_VALUES = 20_000


def is_secret(name: str, value: str) -> bool:
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).upper()
    is_count = value.isdigit() and _COUNT_NAME.search(words)
    return bool(_SECRET_NAME.search(words)) and not is_count and value.lower() not in _NEVER_SECRET


class Masker:
    """Remembers secret values and masks them in text, including their quoted and escaped forms."""

    def __init__(self) -> None:
        self._values: dict[str, None] = {}
        self._longest_first: list[str] = []
        self._lock = threading.Lock()

    @property
    def values(self) -> list[str]:
        return self._longest_first

    def learn(self, values: Iterable[str]) -> None:
        forms = {form: None for value in values for form in _forms(value)}
        with self._lock:
            if forms.keys() <= self._values.keys():
                return
            self._values = dict.fromkeys([*(self._values | forms)][-_MAX_VALUES:])
            self._longest_first = sorted(self._values, key=len, reverse=True)
        with _registry_lock:
            _registry.add(self)

    def learn_variables(self, variables: Mapping[str, Any]) -> None:
        self.learn(secrets_among(variables))

    def mask(self, text: str) -> str:
        return _masked(text, self._longest_first)

    def mask_tree(self, value: Any, name: str = "") -> Any:
        """Mask a JSON value: every known secret, and each variable whose name marks it as one."""
        if isinstance(value, dict):
            named = name in ("environment", "args", "headers", "labels", "options", "driver_opts")
            return {
                key: MASK
                if named and isinstance(item, str) and item and is_secret(key, item)
                else self.mask_tree(item, key)
                for key, item in value.items()
            }
        if isinstance(value, list):
            return [self.mask_tree(item) for item in value]
        # A password such as `postgres` may also be an image's name. Masking it there would reveal
        # it.
        structural = name in ("image", "name", "source", "target", "container_name", "context")
        if isinstance(value, str):
            return Masker().mask(value) if structural else self.mask(value)
        return value


# Every masker in this process that knows a secret. Log records are masked with all of them, because
# a record is not tied to one project.
_registry: weakref.WeakSet[Masker] = weakref.WeakSet()
_registry_lock = threading.RLock()


def mask_known_secrets(text: str) -> str:
    """Mask the secrets of every project that this process is working on."""
    with _registry_lock:
        values = {value for masker in _registry for value in masker.values}
    return _masked(text, sorted(values, key=len, reverse=True))


def _masked(text: str, longest_first: Iterable[str]) -> str:
    for value in longest_first:
        text = text.replace(value, MASK)
    if "://" in text:
        for pattern in (_URL_PASSWORD, _QUERY_PASSWORD):
            text = pattern.sub(rf"\1{MASK}", text)
    return text


def secrets_among(variables: Mapping[str, Any]) -> Iterator[str]:
    for name, value in variables.items():
        if not isinstance(value, str):
            continue
        # The status key is the name of a Redis key, and FOO_FILE is the path of a secret.
        is_reference = name == "READYUP_STATUS_KEY" or name.upper().endswith(("_FILE", "_PATH"))
        if is_secret(name, value) and not is_reference:
            yield from (value, re.sub(r"^(?:Bearer|Basic|Token) +", "", value))
        for pattern in (_URL_PASSWORD, _QUERY_PASSWORD) if "://" in value else ():
            for match in pattern.finditer(value):
                yield from (match[2], unquote(match[2]))


def _forms(value: str) -> set[str]:
    # Logs are masked line by line, so each line of a multi-line value is a secret too.
    escaped = json.dumps(value)[1:-1], repr(value)[1:-1], quote(value, safe="", errors="replace")
    forms = {*(line.strip() for line in value.splitlines()), *escaped}
    return {form for form in forms if len(form) >= _MIN_SECRET_LENGTH}
