"""Keeps secrets out of everything that readyup prints or saves as a report."""

from __future__ import annotations

import json
import os
import re
import threading
from collections.abc import Iterable, Iterator, Mapping
from typing import Any
from urllib.parse import quote, unquote

from readyup.supervisor.model.spec import Spec

MASK = "***"
_SECRET_NAME = re.compile(
    r"(?:KEY|TOKEN|SECRET|PASSWORD|PASSWD|PASSPHRASE|CREDENTIAL|AUTHORIZATION|COOKIE)S?(?![A-Z])"
    r"|(?<![A-Z])(?:PASS|AUTH)(?![A-Z])|_PWD$"
)
# Settings such as MAX_TOKENS, which count tokens and are none.
_COUNT_NAME = re.compile(r"TOKENS(?![A-Z])|_(?:LIMIT|LENGTH|SIZE|TTL|EXPIRY|MINUTES|SECONDS)$")
# The password runs to the last @, since people leave an @ in it unescaped.
_URL_PASSWORD = re.compile(r"(://[^\s:/@]{0,256}:)([^\s/]{1,1024})(?=@)")
# Masking every `1` or `true` would hide nothing and ruin the log.
_SHORTEST = 4
_PLAIN = frozenset({"true", "false", "none", "null"})
_LARGEST_FILE = 64 * 1024
_MOST_VALUES = 20_000


def is_secret(name: str, value: str) -> bool:
    words = re.sub(r"(?<=[a-z])(?=[A-Z])", "_", name).upper()
    counts = value.isdigit() and _COUNT_NAME.search(words)
    return bool(_SECRET_NAME.search(words)) and not counts and value.lower() not in _PLAIN


class Masker:
    """Learns secret values and masks them, also where a program quotes or escapes them."""

    def __init__(self) -> None:
        self._values: dict[str, None] = {}
        self._longest_first: list[str] = []
        self._lock = threading.Lock()

    def learn(self, values: Iterable[str]) -> None:
        forms = {form: None for value in values for form in _forms(value)}
        with self._lock:
            if forms.keys() <= self._values.keys():
                return
            self._values = dict.fromkeys([*(self._values | forms)][-_MOST_VALUES:])
            self._longest_first = sorted(self._values, key=len, reverse=True)

    def learn_variables(self, variables: Mapping[str, Any]) -> None:
        self.learn(secrets_among(variables))

    def learn_spec(self, spec: Spec) -> None:
        named: list[Mapping[str, Any]] = [
            {"url": spec.settings.get("store", {}).get("url")},
            spec.settings.get("notify", {}).get("headers") or {},
        ]
        for service in spec.services.values():
            named.append(service.config.get("environment") or {})
            named.append((service.config.get("build") or {}).get("args") or {})
            named += [probe.get("headers") or {} for probe in service.settings.get("ready", [])]
        values = [value for variables in named for value in secrets_among(variables)]
        values += [text for key, text in spec.contents.items() if key.startswith("secrets/")]
        values += [
            secret_in(it["file"]) for it in spec.model.get("secrets", {}).values() if "file" in it
        ]
        self.learn(values)

    def mask(self, text: str) -> str:
        for value in self._longest_first:
            text = text.replace(value, MASK)
        return _URL_PASSWORD.sub(rf"\1{MASK}", text) if "://" in text else text

    def mask_tree(self, value: Any, name: str = "") -> Any:
        """Mask a JSON value: whole where a variable's name marks it, else by what is known."""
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
        # A password such as `postgres` is also an image's name; masking there would give it away.
        structural = name in ("image", "name", "source", "target", "container_name", "context")
        if isinstance(value, str):
            return Masker().mask(value) if structural else self.mask(value)
        return value


def secrets_among(variables: Mapping[str, Any]) -> Iterator[str]:
    for name, value in variables.items():
        if not isinstance(value, str):
            continue
        # The status key is a name, and FOO_FILE is where a secret lies.
        located = name == "READYUP_STATUS_KEY" or name.upper().endswith(("_FILE", "_PATH"))
        if is_secret(name, value) and not located:
            yield from (value, re.sub(r"^(?:Bearer|Basic|Token) +", "", value))
        for match in _URL_PASSWORD.finditer(value):
            yield from (match[2], unquote(match[2]))


def _forms(value: str) -> set[str]:
    # Logs are masked line by line, so a value of several lines is learnt that way too.
    escaped = json.dumps(value)[1:-1], repr(value)[1:-1], quote(value, safe="", errors="replace")
    forms = {*(line.strip() for line in value.splitlines()), *escaped}
    return {form for form in forms if len(form) >= _SHORTEST}


def secret_in(path: str) -> str:
    """As much of a secret's file as is masked; nothing if it cannot be read."""
    try:
        if not os.path.isfile(path):
            return ""
        with open(path, encoding="utf-8", errors="replace") as file:
            return file.read(_LARGEST_FILE)
    except OSError:
        return ""
