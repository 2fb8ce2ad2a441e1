"""Reads Compose files as Docker Compose does. docs/reference/file.md is the reference."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from readyup.supervisor.compose.deployable import check_deployable
    from readyup.supervisor.compose.discovery import given_name
    from readyup.supervisor.compose.document import Document
    from readyup.supervisor.compose.fetching import without_placeholders
    from readyup.supervisor.compose.project_files import ProjectFiles
    from readyup.supervisor.compose.reader import (
        has_external_volumes,
        project_name,
        read_mapping,
        read_project,
        service_names,
    )
    from readyup.supervisor.compose.render import render_config

__all__ = [
    "Document",
    "ProjectFiles",
    "check_deployable",
    "given_name",
    "has_external_volumes",
    "project_name",
    "read_mapping",
    "read_project",
    "render_config",
    "service_names",
    "settings_schema",
    "without_placeholders",
]

# Imported lazily: the Docker provider uses a few small modules here, and should not load YAML.
_MODULES = {
    "Document": "document",
    "ProjectFiles": "project_files",
    "check_deployable": "deployable",
    "given_name": "discovery",
    "has_external_volumes": "reader",
    "without_placeholders": "fetching",
    "project_name": "reader",
    "service_names": "reader",
    "read_mapping": "reader",
    "read_project": "reader",
    "render_config": "render",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> Any:
        if name not in _MODULES:
            raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
        return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)


def settings_schema() -> dict[str, Any]:
    """Return a JSON Schema, for editors, of the `x-readyup` keys in a Compose file."""
    from readyup.supervisor.compose.settings import schema

    return schema()
