"""Finds the secret values in a spec, so that they can be masked."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from typing import Any

from readyup.supervisor.model.settings import BUILT_IN_PROVIDERS
from readyup.supervisor.model.spec import Spec
from readyup.supervisor.util.log import ignoring
from readyup.supervisor.util.masking import secrets_among

_MAX_SECRET_LENGTH = 64 * 1024


def secrets_of(spec: Spec) -> list[str]:
    named: list[Mapping[str, Any]] = [
        {"url": spec.settings.store.url},
        spec.settings.notify.headers if spec.settings.notify else {},
    ]
    for service in spec.services.values():
        named.append(service.config.get("environment") or {})
        named.append((service.config.get("build") or {}).get("args") or {})
        named += [probe.get("headers") or {} for probe in service.settings.ready]
    values = [value for variables in named for value in secrets_among(variables)]
    values += [text for key, text in spec.contents.items() if key.startswith("secrets/")]
    values += [
        read_secret_file(it["file"])
        for it in spec.model.get("secrets", {}).values()
        if "file" in it
    ]
    for target in spec.settings.targets.values():
        values += target_secrets(target)
    return values


def target_secrets(target: Mapping[str, Any]) -> list[str]:
    """Return the credentials in a target's settings. Only an installed provider has any."""
    return [] if target.get("provider") in BUILT_IN_PROVIDERS else list(_nested_secrets("", target))


def _nested_secrets(name: str, value: object) -> Iterator[str]:
    if isinstance(value, Mapping):
        for key, item in value.items():
            yield from _nested_secrets(str(key), item)
    elif isinstance(value, list):
        for item in value:
            yield from _nested_secrets(name, item)
    else:
        yield from secrets_among({name: value})


def read_secret_file(path: str) -> str:
    """Return the start of a secret's file, for masking, or "" if the file cannot be read."""
    with ignoring(OSError):
        if os.path.isfile(path):
            with open(path, encoding="utf-8", errors="replace") as file:
                return file.read(_MAX_SECRET_LENGTH)
    return ""
