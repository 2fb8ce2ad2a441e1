"""The signatures and docstrings of the public names in `readyup` and `readyup_agent`."""

import dataclasses
import inspect
import re
from collections.abc import Iterator
from types import ModuleType
from typing import Any

import readyup
import readyup_agent

from .markdown import code_list, paragraphs, table

# Users create these, and the probes. Objects of the other classes are returned to them.
_CREATED_BY_USERS = (readyup.Result, readyup_agent.FakeTask, readyup_agent.Retry)
_LINE_LENGTH = 100


def sections() -> dict[str, str]:
    return {**_package(readyup), **_package(readyup_agent)}


def _package(package: ModuleType) -> dict[str, str]:
    groups: dict[str, list[Any]] = {}
    for name in package.__all__:
        value = getattr(package, name)
        groups.setdefault(_group(value), []).append(value)
    writers = {"functions": _functions, "classes": _classes, "probes": _probes, "errors": _errors}
    return {f"{package.__name__} {name}": writers[name](it) for name, it in groups.items()}


def _group(value: Any) -> str:
    if not inspect.isclass(value):
        return "functions"
    if issubclass(value, BaseException):
        return "errors"
    is_probe = issubclass(value, readyup.Probe) and value is not readyup.Probe
    return "probes" if is_probe else "classes"


def _heading(value: Any) -> str:
    return f"### {value.__module__.partition('.')[0]}.{value.__name__}"


def _functions(functions: list[Any]) -> str:
    return "\n\n".join(
        f"{_heading(it)}\n\n```\n{_wrapped_signature(it)}\n```\n\n{_text(it)}"
        for it in sorted(functions, key=inspect.iscoroutinefunction)
    )


def _probes(probes: list[type]) -> str:
    rows = ((f"`{_signature(it)}`", paragraphs(it.__doc__)[0]) for it in probes)
    return table(("Probe", "Meaning"), rows)


def _errors(errors: list[type]) -> str:
    def public_name(base: type) -> str:
        public = [it for it in base.__mro__ if it in errors or it.__module__ == "builtins"]
        return public[0].__name__

    def row(error: type) -> tuple[str, str, str]:
        name = _signature(error) if error in _CREATED_BY_USERS else error.__name__
        return f"`{name}`", code_list(map(public_name, error.__bases__)), _text(error)

    return table(("Exception", "Derives from", "Meaning"), map(row, errors))


def _classes(classes: list[type]) -> str:
    return "\n\n".join(part for it in classes for part in _class(it))


def _class(kind: type) -> Iterator[str]:
    yield _heading(kind)
    if kind in _CREATED_BY_USERS:
        yield f"```\n{_wrapped_signature(kind)}\n```"
    yield _text(kind)
    has_fields = dataclasses.is_dataclass(kind) or issubclass(kind, tuple)
    if has_fields and kind not in _CREATED_BY_USERS:
        parameters = inspect.signature(kind).parameters.values()
        if fields := [f"{it.name}: {_annotation(it.annotation)}" for it in parameters]:
            yield f"Fields: {code_list(fields)}."
    members = [
        _member(name, it)
        for name, it in vars(kind).items()
        if not name.startswith("_") and (isinstance(it, property) or callable(it))
    ]
    if members:
        yield "\n".join(members)


def _member(name: str, member: Any) -> str:
    if callable(member) and member.__name__ != name:
        return f"- `{name}`<br>Another name for `{member.__name__}`."
    if isinstance(member, property):
        returned = inspect.signature(member.fget).return_annotation
        shown = f"{name}: {_annotation(returned)}"
    else:
        shown = _signature(member)
    return f"- `{shown}`" + (f"<br>{_text(member)}" if member.__doc__ else "")


def _text(value: Any) -> str:
    text = " ".join(paragraphs(value.__doc__))
    return re.sub(r"docs/reference/(\S+\.md)", r"[\1](\1)", text)


def _signature(value: Any) -> str:
    start, parameters, end = _signature_parts(value)
    return start + ", ".join(parameters) + end


def _wrapped_signature(value: Any) -> str:
    start, parameters, end = _signature_parts(value)
    if len(line := start + ", ".join(parameters) + end) <= _LINE_LENGTH:
        return line
    return "\n".join([start, *(f"    {it}," for it in parameters), end])


def _signature_parts(value: Any) -> tuple[str, list[str], str]:
    signature = inspect.signature(value)
    parameters, has_star = [], False
    for it in signature.parameters.values():
        if it.kind is it.KEYWORD_ONLY and not has_star:
            parameters.append("*")
        has_star = has_star or it.kind in (it.KEYWORD_ONLY, it.VAR_POSITIONAL)
        if it.name != "self":
            parameters.append(_parameter(value, it))
    prefix = "async " if inspect.iscoroutinefunction(value) else ""
    end = ")" if inspect.isclass(value) else f") -> {_annotation(signature.return_annotation)}"
    return f"{prefix}{value.__name__}(", parameters, end


def _parameter(owner: Any, parameter: inspect.Parameter) -> str:
    star = "*" if parameter.kind is parameter.VAR_POSITIONAL else ""
    text = f"{star}{parameter.name}: {_annotation(parameter.annotation)}"
    default = parameter.default
    field = getattr(owner, "__dataclass_fields__", {}).get(parameter.name)
    if field and field.default_factory is not dataclasses.MISSING:
        default = field.default_factory()
    return text if default is parameter.empty else f"{text} = {default!r}".replace("'", '"')


def _annotation(annotation: Any) -> str:
    # All are strings, because of `from __future__ import annotations`. NamedTuple wraps them.
    return getattr(annotation, "__forward_arg__", annotation).replace("'", '"')
