"""Formats a model as `docker compose config` does. The output is a valid Compose file."""

from __future__ import annotations

import json
from typing import Any

import yaml

from readyup.supervisor.compose import yaml_scalars

_BASE: Any = getattr(yaml, "CSafeDumper", yaml.SafeDumper)


class _Dumper(_BASE):  # type: ignore[misc]
    """A YAML dumper that repeats shared values instead of writing anchors and aliases."""

    def ignore_aliases(self, data: object) -> bool:
        return True


def _represent_text(dumper: Any, text: str) -> Any:
    # PyYAML quotes text that YAML 1.1 reads as another type. Compose also reads 1e3 and 0o7 as
    # numbers, so those need quotes too.
    style = '"' if yaml_scalars.resolve(text) != text else "|" if "\n" in text else None
    return dumper.represent_scalar("tag:yaml.org,2002:str", text, style)


_Dumper.add_representer(str, _represent_text)


def render_config(model: dict[str, Any], *, as_json: bool) -> str:
    """Return the text, which ends in a newline."""
    if as_json:
        return json.dumps(model, indent=2, ensure_ascii=False).replace("$", "$$") + "\n"
    services = {name: _to_input_form(service) for name, service in model["services"].items()}
    document = _escape_dollars({**model, "services": services})
    return str(
        yaml.dump(document, Dumper=_Dumper, sort_keys=False, allow_unicode=True, width=2**30)
    )


def _to_input_form(service: dict[str, Any]) -> dict[str, Any]:
    """Convert the forms that appear only in Compose's JSON output back to valid input."""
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
        written["build"] = _to_input_form(written["build"])
    if "watch" in written.get("develop", ()):
        written["develop"] = {
            "watch": [
                {key: value for key, value in rule.items() if value != {"command": None}}
                for rule in written["develop"]["watch"]
            ]
        }
    return written


def _escape_dollars(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _escape_dollars(entry) for key, entry in value.items()}
    if isinstance(value, list):
        return [_escape_dollars(item) for item in value]
    return value.replace("$", "$$") if isinstance(value, str) else value
