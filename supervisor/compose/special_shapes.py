"""The keys whose reading or merging follows a rule of its own."""

from __future__ import annotations

import re
from typing import Any, Final

from readyup.supervisor.compose import shell_words, short_syntax
from readyup.supervisor.compose import value_parsers as values
from readyup.supervisor.compose.problems import InvalidValueError, Spot, suggest
from readyup.supervisor.compose.shapes import Fields, Items, Named, Shape, mismatch, overlay
from readyup.supervisor.compose.tree import INVALID, Map

# A variable listed with no `=`. Unlike `NAME:` in a mapping, it also sees an included file's .env.
LISTED: Final = object()
_PULL_POLICIES = ("always", "never", "missing", "build", "refresh", "daily", "weekly")


class Variable(Shape):
    """A value in `environment` or `args`; with none, it comes from the operator's environment."""

    def convert(self, value: Any, spot: Spot) -> Any:
        return value if value is LISTED else values.scalar_text(value, spot)

    def emit(self, value: Any, spot: Spot) -> Any:
        return None if value is LISTED else value


class Logging(Fields):
    def merge(self, base: Any, over: Any) -> Any:
        # One driver's options mean nothing to another.
        drivers = {side["driver"] for side in (base, over) if "driver" in side}
        return over if len(drivers) > 1 else super().merge(base, over)


class Ulimit(Fields):
    """One number, or `soft` and `hard`."""

    def convert(self, value: Any, spot: Spot) -> Any:
        if isinstance(value, dict):
            return super().convert(value, spot)
        return values.INTEGER.convert(value, spot)

    def merge(self, base: Any, over: Any) -> Any:
        return over

    def emit(self, value: Any, spot: Spot) -> Any:
        return super().emit(value, spot) if isinstance(value, dict) else value or {}


class Mount(Fields):
    def convert(self, value: Any, spot: Spot) -> Any:
        if isinstance(value, dict) and len(value) == 1 and "/" in str(*value.values())[:1]:
            raise InvalidValueError("is read as a mapping; remove the space after the colon")
        written = value if isinstance(value, dict) else short_syntax.mount(value, spot)
        mount = super().convert(written, spot)
        if mount["type"] == "bind" and mount.get("source") is not INVALID:
            if "source" not in mount:
                raise InvalidValueError("a bind mount needs a `source`; add the host's path")
            mount["source"] = spot.absolute(mount["source"] or ".")
        return mount


class Resource(Fields):
    """A top-level network, volume, secret or config, which may have no keys at all."""

    def convert(self, value: Any, spot: Spot) -> Any:
        external = value.get("external") if isinstance(value, dict) else None
        if not isinstance(external, dict):
            return super().convert({} if value is None else value, spot)
        resource = super().convert({**value, "external": True}, spot)
        if "name" in external:
            at = spot.child(value, "external").child(external, "name")
            name = values.TEXT.read(external["name"], at)
            if resource.get("name", name) != name:
                at.error("differs from `name`; keep `name` and write `external: true`")
            resource.put("name", name, at.place)
        return resource


class Pools(Items):
    """Address pools: an override's pool is merged into the one with the same subnet."""

    def merge(self, base: Any, over: Any) -> Any:
        return overlay(base, over, lambda _subnet: self.item)


class Hosts(Items):
    def convert(self, value: Any, spot: Spot) -> Any:
        return short_syntax.extra_hosts(value, spot)

    def emit(self, value: Any, spot: Spot) -> Any:
        return sorted(value)


class Gpus(Items):
    def convert(self, value: Any, spot: Spot) -> Any:
        if isinstance(value, str | int) and value != "all":
            raise InvalidValueError("{} is not understood; write `all`, or a list like [count: 1]")
        return super().convert([{"count": "all"}] if value == "all" else value, spot)


class DeviceRequest(Fields):
    def convert(self, value: Any, spot: Spot) -> Any:
        request: Map = super().convert(value, spot)
        if "count" in request and "device_ids" in request:
            raise InvalidValueError("has both `count` and `device_ids`; keep one")
        if "count" not in request and "device_ids" not in request:
            request.put("count", -1, spot.place)
        return request


class Throttle(Fields):
    def emit(self, value: Any, spot: Spot) -> Any:
        # Compose's JSON has these keys, and no others, with a capital.
        return {key.capitalize(): entry for key, entry in super().emit(value, spot).items()}


class SshKeys(Named):
    def emit(self, value: Any, spot: Spot) -> Any:
        keys = super().emit(value, spot)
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
            "is not a variable's name; write NAME=value, with no space before ="
        )


def device_count(value: Any, spot: Spot) -> Any:
    every = isinstance(value, str) and value.lower() == "all"
    return -1 if every else values.INTEGER.convert(value, spot)


def health_test(value: Any, spot: Spot) -> list[str]:
    if isinstance(value, str):
        return ["CMD-SHELL", value]
    if not isinstance(value, list):
        raise mismatch("text or a list", value, "put it in quotes")
    if value and value[0] not in ("CMD", "CMD-SHELL", "NONE"):
        raise InvalidValueError('must start with CMD, CMD-SHELL or NONE; put "CMD" first')
    return shell_words.words(value, spot)


def pull_policy(value: Any, spot: Spot) -> str:
    policy = "missing" if value == "if_not_present" else values.text(value, spot)
    if re.fullmatch(r"every_(?:[0-9]{1,9}[wdhms])+", policy):
        values.nanoseconds(policy.removeprefix("every_"))
        return policy
    if policy in _PULL_POLICIES:
        return policy
    fix = suggest(policy, _PULL_POLICIES, "use missing, always, never, build, daily or every_12h")
    raise InvalidValueError(f"{{}} is not a pull policy; {fix}")


def host_address(value: Any, spot: Spot) -> str:
    if not short_syntax.is_address(values.text(value, spot)):
        raise InvalidValueError("{} is not an IP address; write it like 127.0.0.1")
    return str(value)
