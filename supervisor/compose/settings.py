"""Checks and normalises `x-readyup`. This module and its models alone import pydantic."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from pydantic import BaseModel, ValidationError
from pydantic.json_schema import models_json_schema

from readyup.supervisor.compose.problems import Spot, suggest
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
from readyup.supervisor.compose.shapes import SETTINGS, mismatch, plain
from readyup.supervisor.compose.target_models import PROVIDERS, Ingress, name_problem
from readyup.supervisor.compose.tree import INVALID, KeyPath
from readyup.supervisor.model.spec import Service

_MODELS: dict[str, type[BaseModel]] = {"project": ProjectSettings, "service": ServiceSettings}
_SECTIONS: dict[object, type[BaseModel]] = {
    "store": Store,
    "tasks": Tasks,
    "scale": Scale,
    "notify": Notify,
    "http": Http,
    "ingress": Ingress,
}
_ARGUMENTS = {"tcp": "port", "log": "pattern", "exec": "command"}
_EXAMPLES = {"tcp": "{tcp: 5432}", "log": "{log: READY}", "exec": "{exec: [pg_isready]}"}
_PLAIN_WORDS = {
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


def read_settings(written: Any, spot: Spot, level: str) -> dict[str, Any]:
    """Return the keys that are set, as plain JSON. `level` is "project" or "service"."""
    if not isinstance(written, dict):
        spot.error(str(mismatch("a mapping", written, "indent its keys below it, like `ready:`")))
        return {}
    settings = _validated(_MODELS[level], written, spot)
    if "notify" in settings:
        settings["notify"].setdefault("headers", {})
    if level == "project" and isinstance(targets := written.get("targets"), dict):
        at = spot.child(written, "targets")
        settings["targets"] = {
            name: _target(str(name), target, at.child(targets, name))
            for name, target in targets.items()
        }
    if level == "service" and "ready" in written:
        settings["ready"] = _probes(written["ready"], spot.child(written, "ready"))
    if level == "service" and "scale" in settings:
        _check_scale(settings, spot.child(written, "scale"))
    return settings


def _check_scale(settings: dict[str, Any], spot: Spot) -> None:
    if not Service("", settings=settings).takes_tasks:
        spot.error("needs a backlog to scale on; add a `handler`, or `tasks`")
    if "instance_type" in settings:
        spot.error("cannot launch instances; remove `instance_type`, or set deploy.replicas")


def schema() -> dict[str, Any]:
    _, definitions = models_json_schema([(model, "validation") for model in _MODELS.values()])

    def holder(model: type[BaseModel]) -> dict[str, Any]:
        return {"properties": {SETTINGS: {"$ref": f"#/$defs/{model.__name__}"}}}

    services = {"additionalProperties": holder(ServiceSettings)}
    return {
        "$schema": "https://json-schema.org/draft/2020-12/schema",
        "title": "The x-readyup keys of a Compose file",
        "type": "object",
        "properties": {**holder(ProjectSettings)["properties"], "services": services},
        **definitions,
    }


def _probes(written: Any, spot: Spot) -> list[dict[str, Any]]:
    if not isinstance(written, list):
        return [_probe(written, spot)]
    if not written:
        spot.error("is empty; name a probe, or remove it to get the default")
    return [_probe(item, spot.child(written, index)) for index, item in enumerate(written)]


def _probe(written: Any, spot: Spot) -> dict[str, Any]:
    if isinstance(written, str):
        if written in _EXAMPLES:
            spot.error(f"needs a value; write it like {_EXAMPLES[written]}")
        elif written not in BARE_PROBES:
            fix = suggest(written, BARE_PROBES, "use one of " + ", ".join(BARE_PROBES))
            spot.error(f"{{}} is not a probe; {fix}", written)
        return {"kind": written}
    if not isinstance(written, dict) or len(written) != 1:
        if written is not INVALID:
            spot.error(
                "must be one probe, like `status` or {http: {port: 80}}; list several with -"
            )
        return {}
    [kind] = written
    if kind in BARE_PROBES and kind not in Probe.model_fields:
        spot.error(f"{kind} takes no value; write just `{kind}`")
        return {}
    value = _validated(Probe, written, spot).get(kind, {})
    return {"kind": kind, **({_ARGUMENTS[kind]: value} if kind in _ARGUMENTS else value)}


def _target(name: str, written: Any, spot: Spot) -> dict[str, Any]:
    if problem := name_problem(name):
        spot.error(problem)
    if not isinstance(written, dict):
        if written is not INVALID:
            spot.error(_PLAIN_WORDS["dict_type"])
        return {}
    provider, at = written.get("provider"), spot.child(written, "provider")
    if isinstance(provider, str) and provider in PROVIDERS:
        return _validated(PROVIDERS[provider], written, spot)
    if provider is None:
        at.error("is missing; write ssh, ec2 or kubernetes")
    elif provider is not INVALID:
        fix = suggest(str(provider), PROVIDERS, "write ssh, ec2 or kubernetes")
        at.error(f"{{}} is not a provider; {fix}", provider)
    return {}


def _validated(model: type[BaseModel], written: dict[str, Any], spot: Spot) -> dict[str, Any]:
    try:
        checked = model.model_validate(plain(written))
    except ValidationError as failure:
        for error in failure.errors(include_input=False, include_url=False):
            value, at = _descend(written, error["loc"], spot)
            if value is not INVALID:
                at.error(_explain(error, model))
        return {}
    return checked.model_dump(exclude_unset=True, by_alias=True)


def _descend(value: Any, path: KeyPath, spot: Spot) -> tuple[Any, Spot]:
    for step in path:
        if isinstance(step, int) and isinstance(value, dict) and step not in value:
            continue  # One item, written without its list.
        if not isinstance(value, dict | list) or (
            isinstance(value, list) and isinstance(step, str)
        ):
            break  # A short form, which has fewer levels than its model.
        spot = spot.child(value, step)
        value = value.get(step) if isinstance(value, dict) else value[int(step)]
    return value, spot


def _explain(error: Mapping[str, Any], model: type[BaseModel]) -> str:
    """Say what is wrong without quoting the value: URLs and headers carry credentials."""
    if error["type"] == "extra_forbidden":
        *parents, key = error["loc"]
        return _unknown_key(str(key), _SECTIONS.get(parents[0], Runtime) if parents else model)
    if error["type"] == "value_error":
        return str(error["ctx"]["error"])
    return _PLAIN_WORDS.get(error["type"]) or str(error["msg"]).replace("Input should", "must")


def _unknown_key(key: str, model: type[BaseModel]) -> str:
    if model is ProjectSettings and key in ServiceSettings.model_fields:
        return f"belongs to a service; move it to that service's {SETTINGS}"
    if model is ServiceSettings and key in ProjectSettings.model_fields:
        return f"belongs to the project; move it to the top-level {SETTINGS}"
    known = [field.alias or name for name, field in model.model_fields.items()]
    return f"unknown key; {suggest(key, known, 'the keys here are ' + ', '.join(known))}"
