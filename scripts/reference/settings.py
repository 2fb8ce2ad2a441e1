"""The `x-readyup` keys, from the JSON Schema of their pydantic models."""

from typing import Any

from readyup.supervisor.compose import settings_schema

from .markdown import table

Schema = dict[str, Any]
_MAX_LISTED_VALUES = 4

# The keys that another page explains.
_LINKS = {
    "ProjectSettings.timeout": "probes.md#timeouts",
    "ProjectSettings.keep_revisions": "prune.md",
    "ProjectSettings.store": "#store",
    "ProjectSettings.notify": "#notify",
    "ProjectSettings.acme": "#acme",
    "ProjectSettings.variables": "environments.md#variables",
    "ProjectSettings.targets": "#targets",
    "ServiceSettings.ready": "#ready",
    "ServiceSettings.rerun": "updates.md#jobs",
    "ServiceSettings.check_mounts": "updates.md#mounted-files",
    "ServiceSettings.start_retries": "probes.md#exits",
    "ServiceSettings.early_check": "probes.md#health-checks",
    "ServiceSettings.handler": "tasks.md",
    "ServiceSettings.tasks": "#tasks",
    "ServiceSettings.calls_handlers": "agents.md#submitting-tasks",
    "ServiceSettings.scale": "#scale",
    "ServiceSettings.proxy": "#proxy",
    "ServiceSettings.verify": "proxy.md#verify-jobs",
    "ServiceSettings.canary": "#canary",
    "ServiceSettings.schedule": "#schedule",
}


def sections() -> dict[str, str]:
    models = settings_schema()["$defs"]
    # The table of `Http` has the keys of `Runtime` too.
    return {f"settings {name}": _keys(name, models) for name in models if name != "Runtime"}


def _keys(name: str, models: Schema) -> str:
    model, rows = models[name], []
    # The keys that all targets share have a table of their own.
    shared = ["provider", *models["EnvironmentKeys"]["properties"]]
    for key, node in model["properties"].items():
        if "provider" in model["properties"] and key in shared:
            continue
        meaning, _, default = node["description"].partition(" Default: ")
        link = _LINKS.get(f"{name}.{key}")
        shown = f"[`{key}`]({link})" if link else f"`{key}`"
        default = "**required**" if key in model.get("required", ()) else default.removesuffix(".")
        rows.append((shown, _type(node), default, meaning))
    return table(("Key", "Type", "Default", "Meaning"), rows)


def _type(node: Schema) -> str:
    *others, last = dict.fromkeys(_alternatives(node))
    return f"{', '.join(others)} or {last}" if others else last


def _alternatives(node: Schema) -> list[str]:
    if "anyOf" in node:
        return [name for it in node["anyOf"] for name in _alternatives(it)]
    if "$ref" in node:
        return ["mapping"]
    if "enum" in node or "const" in node:
        values = node.get("enum") or [node["const"]]
        return [f"`{it}`" for it in values] if len(values) <= _MAX_LISTED_VALUES else ["text"]
    # Numbers and flags also accept text, because an editor sees `${PORT}` as text.
    match node.get("type"):
        case ["integer", "string"]:
            low, high = node["minimum"], node["maximum"]
            return ["port" if (low, high) == (1, 65535) else f"{low:,} to {high:,}"]
        case ["number", "string"]:
            return ["duration"]
        case ["boolean", "string"]:
            return ["boolean"]
        case "null":
            return []
        case None:
            return ["any JSON"]
        case kind:
            return [{"string": "text", "array": "list", "object": "mapping"}[kind]]
