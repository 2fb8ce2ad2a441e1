"""Validates and normalises `x-readyup`. Only this module and its models import pydantic."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from typing import Any

from pydantic import BaseModel, ValidationError
from pydantic.json_schema import models_json_schema
from pydantic_core import to_jsonable_python

from readyup.supervisor.backend.plugins import installed_providers, load_provider
from readyup.supervisor.compose.problems import Cursor, suggest
from readyup.supervisor.compose.routing_models import Acme, Canary, Proxy
from readyup.supervisor.compose.schedule_models import Schedule
from readyup.supervisor.compose.settings_models import (
    BARE_PROBES,
    Http,
    Notify,
    Probe,
    ProjectSettings,
    Runtime,
    Scale,
    ServiceSettings,
    Store,
    Tasks,
)
from readyup.supervisor.compose.settings_values import Section
from readyup.supervisor.compose.shapes import SETTINGS, mismatch, plain
from readyup.supervisor.compose.target_models import PROVIDERS, Ingress, name_problem
from readyup.supervisor.compose.tree import INVALID, KeyPath
from readyup.supervisor.errors import ConfigError
from readyup.supervisor.model import settings as typed
from readyup.supervisor.model.secrets import target_secrets
from readyup.supervisor.model.spec import Service
from readyup.supervisor.util.log import get_logger
from readyup.supervisor.util.masking import Masker

log = get_logger(__name__)

_MODELS: dict[str, type[BaseModel]] = {"project": ProjectSettings, "service": ServiceSettings}
_SECTIONS: dict[object, type[BaseModel]] = {
    "store": Store,
    "tasks": Tasks,
    "scale": Scale,
    "notify": Notify,
    "http": Http,
    "ingress": Ingress,
    "proxy": Proxy,
    "canary": Canary,
    "acme": Acme,
    "schedule": Schedule,
}
_PROBE_ARGUMENTS = {"tcp": "port", "log": "pattern", "exec": "command"}
_PROBE_EXAMPLES = {"tcp": "{tcp: 5432}", "log": "{log: READY}", "exec": "{exec: [pg_isready]}"}
_ERROR_MESSAGES = {
    "missing": "is missing; add it",
    "model_type": "must be a mapping; indent its keys below it",
    "dict_type": "must be a mapping; indent its keys below it",
    "list_type": "must be a list; write it like [a, b]",
    "string_type": "must be text; put it in quotes",
    "string_too_short": "is empty; give it a value",
    "too_short": "is empty; give it a value",
    "int_parsing": "must be a whole number; write it in digits",
    "int_type": "must be a whole number; write it in digits",
    "bool_parsing": "must be true or false",
}


def read_settings(written: Any, cursor: Cursor, level: str) -> dict[str, Any]:
    """Return the keys that are set, as plain JSON. `level` is "project" or "service"."""
    if not isinstance(written, dict):
        cursor.error(str(mismatch("a mapping", written, "indent its keys below it, like `ready:`")))
        return {}
    settings = _validate(_MODELS[level], written, cursor)
    if "notify" in settings:
        settings["notify"].setdefault("headers", {})
    if level == "project" and isinstance(targets := written.get("targets"), dict):
        at = cursor.child(written, "targets")
        settings["targets"] = {
            name: read_target(str(name), target, at.child(targets, name))
            for name, target in targets.items()
        }
    if level == "service" and "ready" in written:
        settings["ready"] = _read_probes(written["ready"], cursor.child(written, "ready"))
    if level == "service" and "scale" in settings:
        _check_scale(settings, cursor.child(written, "scale"))
    return settings


def _check_scale(settings: dict[str, Any], cursor: Cursor) -> None:
    if not Service("", settings=typed.ServiceSettings(settings)).takes_tasks:
        cursor.error("needs a task queue to scale on; add a `handler`, or `tasks`")
    if "instance_type" in settings:
        cursor.error("cannot launch EC2 instances; remove `instance_type`, or set deploy.replicas")


def schema() -> dict[str, Any]:
    _, definitions = models_json_schema([(model, "validation") for model in _MODELS.values()])

    def with_settings_key(model: type[BaseModel]) -> dict[str, Any]:
        return {"properties": {SETTINGS: {"$ref": f"#/$defs/{model.__name__}"}}}

    services = {"additionalProperties": with_settings_key(ServiceSettings)}
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "The x-readyup keys of a Compose file",
        "type": "object",
        "properties": {**with_settings_key(ProjectSettings)["properties"], "services": services},
        **definitions,
    }


def _read_probes(written: Any, cursor: Cursor) -> list[dict[str, Any]]:
    if not isinstance(written, list):
        return [_read_probe(written, cursor)]
    if not written:
        cursor.error("is empty; name a probe, or remove it to get the default")
    return [_read_probe(item, cursor.child(written, index)) for index, item in enumerate(written)]


def _read_probe(written: Any, cursor: Cursor) -> dict[str, Any]:
    if isinstance(written, str):
        if written in _PROBE_EXAMPLES:
            cursor.error(f"needs a value; write it like {_PROBE_EXAMPLES[written]}")
        elif written not in BARE_PROBES:
            fix = suggest(written, BARE_PROBES, "use one of " + ", ".join(BARE_PROBES))
            cursor.error(f"{{}} is not a probe; {fix}", written)
        return {"kind": written}
    if not isinstance(written, dict) or len(written) != 1:
        if written is not INVALID:
            cursor.error(
                "must be one probe, like `status` or {http: {port: 80}}; for several probes, "
                "write a list"
            )
        return {}
    [kind] = written
    if kind in BARE_PROBES and kind not in Probe.model_fields:
        cursor.error(f"{kind} takes no value; write just `{kind}`")
        return {}
    value = _validate(Probe, written, cursor).get(kind, {})
    return {
        "kind": kind,
        **({_PROBE_ARGUMENTS[kind]: value} if kind in _PROBE_ARGUMENTS else value),
    }


def read_target(name: str, written: Any, cursor: Cursor) -> dict[str, Any]:
    if problem := name_problem(name):
        cursor.error(problem)
    if not isinstance(written, dict):
        if written is not INVALID:
            cursor.error(_ERROR_MESSAGES["dict_type"])
        return {}
    provider, at = written.get("provider"), cursor.child(written, "provider")
    if isinstance(provider, str) and provider in PROVIDERS:
        return _validate(PROVIDERS[provider], written, cursor)
    try:
        plugin = load_provider(provider) if isinstance(provider, str) else None
    except ConfigError as error:
        at.error(str(error))
        return {}
    if plugin:
        return _validate_installed(plugin.settings, written, cursor) | {"provider": provider}
    *others, last = known = [*PROVIDERS, *installed_providers()]
    choices = f"write {', '.join(others)} or {last}"
    if provider is None:
        at.error(f"is missing; {choices}")
    elif provider is not INVALID:
        fix = suggest(str(provider), known, f"{choices}, or install its package")
        at.error(f"{{}} is not a provider; {fix}", provider)
    return {}


def _validate_installed(
    model: type[BaseModel], written: dict[str, Any], cursor: Cursor
) -> dict[str, Any]:
    """Validate a target of another package's provider, whose errors may quote a credential."""
    masker = Masker()
    masker.learn(target_secrets(plain(written)))
    try:
        settings = _validate(model, written, cursor, masker.mask)
        stored: dict[str, Any] = to_jsonable_python(_reveal_secrets(settings))
    except ConfigError:
        raise
    except (Exception, SystemExit) as error:
        log.debug("the provider's validation failed", exc_info=error)
        why = masker.mask(f"{type(error).__name__}: {error}")
        cursor.error(f"the provider {written['provider']} could not read this target: {why}")
        return {}
    return stored


def _reveal_secrets(value: Any) -> Any:
    """Unwrap pydantic's secret types, which would otherwise reach the provider as asterisks."""
    if isinstance(value, dict):
        return {key: _reveal_secrets(item) for key, item in value.items()}
    if isinstance(value, list | tuple | set | frozenset):
        return [_reveal_secrets(item) for item in value]
    return value.get_secret_value() if hasattr(value, "get_secret_value") else value


def _validate(
    model: type[BaseModel],
    written: dict[str, Any],
    cursor: Cursor,
    mask: Callable[[str], str] = str,
) -> dict[str, Any]:
    try:
        checked = model.model_validate(plain(written))
    except ValidationError as failure:
        for error in failure.errors(include_input=False, include_url=False):
            value, at = _locate_error(written, error["loc"], cursor)
            if value is not INVALID:
                at.error(mask(_describe_error(error, model)))
        return {}
    return checked.model_dump(exclude_unset=True, by_alias=True)


def _locate_error(value: Any, path: KeyPath, cursor: Cursor) -> tuple[Any, Cursor]:
    """Return the written value and the cursor at the location of a pydantic error."""
    for step in path:
        if isinstance(step, int) and isinstance(value, dict) and step not in value:
            continue  # One item, written without its list.
        if not isinstance(value, dict | list) or (
            isinstance(value, list) and isinstance(step, str)
        ):
            break  # A short form, which has fewer levels than its model.
        cursor = cursor.child(value, step)
        value = value.get(step) if isinstance(value, dict) else value[int(step)]
    return value, cursor


def _describe_error(error: Mapping[str, Any], model: type[BaseModel]) -> str:
    """Describe a pydantic error without quoting the value, which may contain credentials."""
    if error["type"] == "extra_forbidden":
        *parents, key = error["loc"]
        if parents and not issubclass(model, Section):
            # A nested model of another package's provider.
            return "unknown key"
        return _describe_unknown_key(
            str(key), _SECTIONS.get(parents[0], Runtime) if parents else model
        )
    if error["type"] == "value_error":
        return str(error["ctx"]["error"])
    return _ERROR_MESSAGES.get(error["type"]) or str(error["msg"]).replace("Input should", "must")


def _describe_unknown_key(key: str, model: type[BaseModel]) -> str:
    if model is ProjectSettings and key in ServiceSettings.model_fields:
        return f"belongs to a service; move it to that service's {SETTINGS}"
    if model is ServiceSettings and key in ProjectSettings.model_fields:
        return f"belongs to the project; move it to the top-level {SETTINGS}"
    known = [field.alias or name for name, field in model.model_fields.items()]
    return f"unknown key; {suggest(key, known, 'the keys here are ' + ', '.join(known))}"
