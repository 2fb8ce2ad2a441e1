"""Prints a model as `docker compose config` does, so that it can be read again."""

from __future__ import annotations

import json
from typing import Any

import yaml

from readyup.supervisor.compose import yaml_scalars as scalars

_BASE: Any = getattr(yaml, "CSafeDumper", yaml.SafeDumper)


class _Dumper(_BASE):  # type: ignore[misc]
    def ignore_aliases(self, data: object) -> bool:
        return True


def _represent_text(dumper: Any, text: str) -> Any:
    # PyYAML quotes what YAML 1.1 would take for another type; Compose also takes 1e3 and 0o7.
    style = '"' if scalars.resolve(text) != text else "|" if "\n" in text else None
    return dumper.represent_scalar("tag:yaml.org,2002:str", text, style)


_Dumper.add_representer(str, _represent_text)


def render_config(model: dict[str, Any], *, as_json: bool) -> str:
    """Return the text, which ends in a newline."""
    if as_json:
        return json.dumps(model, indent=2, ensure_ascii=False).replace("$", "$$") + "\n"
    services = {name: _as_written(service) for name, service in model["services"].items()}
    document = _escaped({**model, "services": services})
    return str(
        yaml.dump(document, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=2**30)
    )


def _as_written(service: dict[str, Any]) -> dict[str, Any]:
    """Undo the forms that only Compose's JSON has, and that no reader accepts."""
    written = {key: value for key, value in sorted(service.items()) if value is not None}
    if "blkio_config" in written:
        written["blkio_config"] = {
            key: [{k.lower(): v for k, v in item.items()} for item in value]
            if isinstance(value, list)
            else value
            for key, value in written["blkio_config"].items()
        }
    if "ulimits" in written:
        written["ulimits"] = {
            name: {"soft": 0, "hard": 0, **limit} if isinstance(limit, dict) else limit
            for name, limit in written["ulimits"].items()
        }
    if "build" in written:
        written["build"] = _as_written(written["build"])
    if "watch" in written.get("develop", ()):
        written["develop"] = {
            "watch": [
                {key: value for key, value in rule.items() if value != {"command": None}}
                for rule in written["develop"]["watch"]
            ]
        }
    return written


def _escaped(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _escaped(entry) for key, entry in value.items()}
    if isinstance(value, list):
        return [_escaped(item) for item in value]
    return value.replace("$", "$$") if isinstance(value, str) else value
