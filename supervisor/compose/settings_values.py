"""The field types and validators that the `x-readyup` models share."""

from __future__ import annotations

import re
from typing import Annotated, Any
from urllib.parse import urlsplit

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, WithJsonSchema

from readyup.supervisor.compose.yaml_scalars import format_scalar
from readyup.supervisor.util.durations import parse_duration

# A name may not start with a dash, because a ProxyCommand would read it as an option.
_HOST = re.compile(r"(\w[\w.@-]*@)?((\w[\w.-]*|\[[0-9A-Fa-f:.]+\])(:(?P<port>\d{1,5}))?)", re.ASCII)


def _parse_seconds(value: object) -> float:
    try:
        return parse_duration("" if len(str(value)) > 100 else value)
    except ValueError:
        raise ValueError("is not a duration; write it like 90, 90s, 1m30s or 500ms") from None


def _check_positive(seconds: float) -> float:
    if seconds <= 0:
        raise ValueError("must be longer than zero; write it like 90s")
    return seconds


def _reject_boolean(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("must be a whole number, not true or false")
    return value


def _as_text(value: object) -> object:
    return format_scalar(value) if isinstance(value, bool | int | float) else value


def as_list(value: object) -> object:
    return value if isinstance(value, list) else [value]


def _check_host(host: str) -> str:
    match = _HOST.fullmatch(host)
    if not match or not 0 < int(match["port"] or 22) < 65536:
        raise ValueError("is not a host; write USER@ADDRESS[:PORT], or an ssh config alias")
    return host


def _check_distinct(hosts: list[str]) -> list[str]:
    if len(set(hosts)) < len(hosts):
        raise ValueError("names a host twice; remove one")
    return hosts


def matching(pattern: str, what: str, example: str) -> AfterValidator:
    def check(text: str) -> str:
        if not re.fullmatch(pattern, text, re.ASCII):
            raise ValueError(f"is not {what}; write it like {example}")
        return text

    return AfterValidator(check)


def url_validator(*schemes: str) -> AfterValidator:
    def check(url: str) -> str:
        try:
            parts = urlsplit(url)
            usable = parts.scheme in schemes and bool(parts.hostname) and parts.port != 0
        except ValueError:
            usable = False
        if not usable or not url.isprintable() or " " in url:
            starts = " or ".join(f"{scheme}://" for scheme in schemes)
            raise ValueError(
                f"is not a valid URL; write {starts} and a host, and percent-encode special "
                "characters"
            )
        return url

    return AfterValidator(check)


def int_range(low: int, high: int) -> tuple[Any, ...]:
    # The schema allows strings, because an editor sees `${PORT}` as one.
    schema = {"type": ["integer", "string"], "minimum": low, "maximum": high}
    return Field(ge=low, le=high), BeforeValidator(_reject_boolean), WithJsonSchema(schema)


Duration = Annotated[
    float,
    BeforeValidator(_parse_seconds),
    WithJsonSchema({"type": ["number", "string"], "minimum": 0}),
]
Timeout = Annotated[Duration, AfterValidator(_check_positive)]
Port = Annotated[int, *int_range(1, 65535)]
Flag = Annotated[bool, WithJsonSchema({"type": ["boolean", "string"]})]
Text = Annotated[
    str, BeforeValidator(_as_text), WithJsonSchema({"type": ["string", "number", "boolean"]})
]
Hosts = Annotated[
    list[Annotated[str, AfterValidator(_check_host)]],
    Field(min_length=1),
    AfterValidator(_check_distinct),
]
InstanceType = Annotated[str, matching(r"[a-z0-9-]+\.[a-z0-9-]+", "an instance type", "t3.small")]


def optional(description: str, **options: Any) -> Any:
    """Return an optional field. It has no default, since only what the user set is passed on."""
    return Field(default_factory=lambda: None, description=description, **options)


class Section(BaseModel):
    """Base class of the `x-readyup` models. An unknown key is an error."""

    model_config = ConfigDict(extra="forbid", defer_build=True)
