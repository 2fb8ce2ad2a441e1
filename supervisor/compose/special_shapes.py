"""Shapes for the Compose keys that have their own rules for reading or merging."""

from __future__ import annotations

import re
from typing import Any, Final

from readyup.supervisor.compose import shell_words, short_syntax, value_parsers
from readyup.supervisor.compose.problems import Cursor, InvalidValueError, suggest
from readyup.supervisor.compose.shapes import Fields, Items, Named, Shape, mismatch, overlay
from readyup.supervisor.compose.tree import INVALID, Map

# Marks a variable that is listed with no `=`. Unlike `NAME:` in a mapping, it can also take its
# value from an included project's .env.
LISTED: Final = object()
_PULL_POLICIES = ("always", "never", "missing", "build", "refresh", "daily", "weekly")


class Variable(Shape):
    """A value in `environment` or `args`. If absent, it comes from the operator's environment."""

    def convert(self, value: Any, cursor: Cursor) -> Any:
        return value if value is LISTED else value_parsers.scalar_text(value, cursor)

    def emit(self, value: Any, cursor: Cursor) -> Any:
        return None if value is LISTED else value


class Logging(Fields):
    """The `logging` section. An override with a different driver replaces it entirely."""

    def merge(self, base: Any, over: Any) -> Any:
        # Options are specific to a driver.
        drivers = {side["driver"] for side in (base, over) if "driver" in side}
        return over if len(drivers) > 1 else super().merge(base, over)


class Ulimit(Fields):
    """A ulimit: one number, or `soft` and `hard`."""

    def convert(self, value: Any, cursor: Cursor) -> Any:
        if isinstance(value, dict):
            return super().convert(value, cursor)
        return value_parsers.INTEGER.convert(value, cursor)

    def merge(self, base: Any, over: Any) -> Any:
        return over

    def emit(self, value: Any, cursor: Cursor) -> Any:
        return super().emit(value, cursor) if isinstance(value, dict) else value or {}


class Mount(Fields):
    """An entry of a service's `volumes`, in short or long syntax."""

    def convert(self, value: Any, cursor: Cursor) -> Any:
        if isinstance(value, dict) and len(value) == 1 and "/" in str(*value.values())[:1]:
            raise InvalidValueError("is read as a mapping; remove the space after the colon")
        written = value if isinstance(value, dict) else short_syntax.mount(value, cursor)
        mount = super().convert(written, cursor)
        if mount["type"] == "bind" and mount.get("source") is not INVALID:
            if "source" not in mount:
                raise InvalidValueError("a bind mount needs a `source`; add the host's path")
            mount["source"] = cursor.absolute(mount["source"] or ".")
        return mount


class Resource(Fields):
    """A top-level network, volume, secret or config, which may have no keys at all."""

    def convert(self, value: Any, cursor: Cursor) -> Any:
        external = value.get("external") if isinstance(value, dict) else None
        if not isinstance(external, dict):
            return super().convert({} if value is None else value, cursor)
        resource = super().convert({**value, "external": True}, cursor)
        if "name" in external:
            at = cursor.child(value, "external").child(external, "name")
            name = value_parsers.TEXT.read(external["name"], at)
            if resource.get("name", name) != name:
                at.error("differs from `name`; keep `name` and write `external: true`")
            resource.put("name", name, at.place)
        return resource


class Pools(Items):
    """Address pools: an override's pool is merged into the one with the same subnet."""

    def merge(self, base: Any, over: Any) -> Any:
        return overlay(base, over, lambda _subnet: self.item)


class Hosts(Items):
    """The `extra_hosts` entries, written as a list or a mapping."""

    def convert(self, value: Any, cursor: Cursor) -> Any:
        return short_syntax.extra_hosts(value, cursor)

    def emit(self, value: Any, cursor: Cursor) -> Any:
        return sorted(value)


class Gpus(Items):
    """The `gpus` key: `all`, or a list of device requests."""

    def convert(self, value: Any, cursor: Cursor) -> Any:
        if isinstance(value, str | int) and value != "all":
            raise InvalidValueError(
                "{} is not a valid value; write `all`, or a list like [count: 1]"
            )
        return super().convert([{"count": "all"}] if value == "all" else value, cursor)


class DeviceRequest(Fields):
    """A request for devices such as GPUs, by `count` or `device_ids`. The default is all."""

    def convert(self, value: Any, cursor: Cursor) -> Any:
        request: Map = super().convert(value, cursor)
        if "count" in request and "device_ids" in request:
            raise InvalidValueError("has both `count` and `device_ids`; keep one")
        if "count" not in request and "device_ids" not in request:
            request.put("count", -1, cursor.place)
        return request


class Throttle(Fields):
    """One device's rate or weight in `blkio_config`."""

    def emit(self, value: Any, cursor: Cursor) -> Any:
        # Compose's JSON output capitalises these keys, and only these.
        return {key.capitalize(): entry for key, entry in super().emit(value, cursor).items()}


class SshKeys(Named):
    """The `build.ssh` entries, which are output as a list of `name` or `name=path`."""

    def emit(self, value: Any, cursor: Cursor) -> Any:
        keys = super().emit(value, cursor)
        return [f"{name}={path}" if path else name for name, path in keys.items()]


def variable(item: str) -> tuple[str, Any]:
    name, equals, value = item.partition("=")
    return name, value if equals else LISTED


def pair(item: str) -> tuple[str, Any]:
    name, _, value = item.partition("=")
    return name, value


def check_variable(name: str) -> None:
    if not name or name[-1].isspace() or "\0" in name:
        raise InvalidValueError(
            "is not a valid variable name; write NAME=value, with no space before ="
        )


def device_count(value: Any, cursor: Cursor) -> Any:
    every = isinstance(value, str) and value.lower() == "all"
    return -1 if every else value_parsers.INTEGER.convert(value, cursor)


def health_test(value: Any, cursor: Cursor) -> list[str]:
    if isinstance(value, str):
        return ["CMD-SHELL", value]
    if not isinstance(value, list):
        raise mismatch("text or a list", value, "put it in quotes")
    if value and value[0] not in ("CMD", "CMD-SHELL", "NONE"):
        raise InvalidValueError('must start with CMD, CMD-SHELL or NONE; put "CMD" first')
    return shell_words.read_words(value, cursor)


def pull_policy(value: Any, cursor: Cursor) -> str:
    policy = "missing" if value == "if_not_present" else value_parsers.text(value, cursor)
    if re.fullmatch(r"every_(?:[0-9]{1,9}[wdhms])+", policy):
        value_parsers.nanoseconds(policy.removeprefix("every_"))
        return policy
    if policy in _PULL_POLICIES:
        return policy
    fix = suggest(policy, _PULL_POLICIES, "use missing, always, never, build, daily or every_12h")
    raise InvalidValueError(f"{{}} is not a pull policy; {fix}")


def host_address(value: Any, cursor: Cursor) -> str:
    if not short_syntax.is_address(value_parsers.text(value, cursor)):
        raise InvalidValueError("{} is not an IP address; write it like 127.0.0.1")
    return str(value)
