"""The kinds of value that the `x-readyup` models share."""

from __future__ import annotations

import re
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, WithJsonSchema

from readyup.supervisor.compose.yaml_scalars import spell
from readyup.supervisor.util.durations import parse_duration

# A leading dash is left out, since a ProxyCommand would take such a name for an option.
_HOST = re.compile(r"(\w[\w.@-]*@)?((\w[\w.-]*|\[[0-9A-Fa-f:.]+\])(:(?P<port>\d{1,5}))?)", re.ASCII)


def _seconds(value: object) -> float:
    try:
        return parse_duration("" if len(str(value)) > 100 else value)
    except ValueError:
        raise ValueError("is not a duration; write it like 90, 90s, 1m30s or 500ms") from None


def _positive(seconds: float) -> float:
    if seconds <= 0:
        raise ValueError("must be longer than zero; write it like 90s")
    return seconds


def _no_boolean(value: object) -> object:
    if isinstance(value, bool):
        raise ValueError("must be a whole number, not true or false")
    return value


def _as_text(value: object) -> object:
    return spell(value) if isinstance(value, bool | int | float) else value


def as_list(value: object) -> object:
    return value if isinstance(value, list) else [value]


def _host(host: str) -> str:
    match = _HOST.fullmatch(host)
    if not match or not 0 < int(match["port"] or 22) < 65536:
        raise ValueError("is not a host; write USER@ADDRESS[:PORT], or an ssh config alias")
    return host


def _distinct(hosts: list[str]) -> list[str]:
    if len(set(hosts)) < len(hosts):
        raise ValueError("names a host twice; remove one")
    return hosts


def shaped(pattern: str, what: str, example: str) -> AfterValidator:
    def check(text: str) -> str:
        if not re.fullmatch(pattern, text, re.ASCII):
            raise ValueError(f"is not {what}; write it like {example}")
        return text

    return AfterValidator(check)


def whole(low: int, high: int) -> tuple[Any, ...]:
    # Text is allowed, because that is what `${PORT}` is to an editor.
    schema = {"type": ["integer", "string"], "minimum": low, "maximum": high}
    return Field(ge=low, le=high), BeforeValidator(_no_boolean), WithJsonSchema(schema)


Duration = Annotated[
    float, BeforeValidator(_seconds), WithJsonSchema({"type": ["number", "string"], "minimum": 0})
]
Timeout = Annotated[Duration, AfterValidator(_positive)]
Port = Annotated[int, *whole(1, 65535)]
Flag = Annotated[bool, WithJsonSchema({"type": ["boolean", "string"]})]
Text = Annotated[
    str, BeforeValidator(_as_text), WithJsonSchema({"type": ["string", "number", "boolean"]})
]
Hosts = Annotated[
    list[Annotated[str, AfterValidator(_host)]], Field(min_length=1), AfterValidator(_distinct)
]
InstanceType = Annotated[str, shaped(r"[a-z0-9-]+\.[a-z0-9-]+", "an instance type", "t3.large")]


def unset(description: str, **options: Any) -> Any:
    """A key that may be left out. It has no default here: only what the user set is passed on."""
    return Field(default_factory=lambda: None, description=description, **options)


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", defer_build=True)
