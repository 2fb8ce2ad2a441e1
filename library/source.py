"""Reads a project from the arguments of `deploy`."""

from __future__ import annotations

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Any, TypeVar

from readyup.probe_objects import Functions, file_form, with_probes
from readyup.project import Project, Selection
from readyup.supervisor.compose import Document, ProjectFiles
from readyup.supervisor.errors import ConfigError
from readyup.waiting import ProbesByService

T = TypeVar("T")
File = str | os.PathLike[str]
Source = File | Sequence[File] | Mapping[str, Any] | None

__tracebackhide__ = True


@dataclass(frozen=True, repr=False)
class SourceReader:
    """Reads the project from the `source` argument of `deploy`, which is files or a mapping."""

    source: Source
    services: list[str]
    profiles: list[str]
    env_files: list[str]
    variables: Mapping[str, str] | None
    directory: File | None
    project_directory: File | None
    overrides: str | Mapping[str, Any] | None
    probes: ProbesByService
    target: str

    @cached_property
    def _opened(self) -> tuple[ProjectFiles, Functions]:
        """The files are opened once, because stdin or a pipe gives its text only once."""
        functions: Functions = {}
        source, inline = _file_form(self.source, functions), _file_form(self.overrides, functions)
        cwd = Path(self.directory) if self.directory else None
        if isinstance(source, Mapping):
            self._refuse_options_of_files()
            return ProjectFiles(source, target=self.target, cwd=cwd, inline=inline), functions
        files = ProjectFiles(
            as_list(source or ()),
            self.env_files,
            target=self.target,
            overrides={name: str(value) for name, value in (self.variables or {}).items()},
            cwd=cwd,
            inline=inline,
            directory=os.fspath(self.project_directory) if self.project_directory else None,
        )
        return files, functions

    def _refuse_options_of_files(self) -> None:
        if self.env_files or self.variables:
            raise ConfigError(
                "env_files and variables cannot be used with a mapping, because its values "
                "are not interpolated. Put the values in the mapping."
            )
        if self.project_directory:
            raise ConfigError("project_directory cannot be used with a mapping; pass directory.")

    def read(self, project: Project) -> Document:
        files, found = self._opened
        functions = dict(found)
        document = project.read_files(files, self.profiles, self.services)
        document = with_probes(document, self.probes, functions)
        project.probe_functions.update(functions)
        return document

    def select(self, selection: Selection, document: Document) -> Selection:
        """Return a selection with which a process in another directory finds the same project."""
        env_files = [os.path.abspath(Path(self.directory or "", it)) for it in self.env_files]
        return replace(
            selection,
            files=document.files,
            name=document.name,
            env_files=env_files,
            profiles=self.profiles,
            project_directory=document.directory if self.project_directory else None,
        )


def as_list(given: File | Sequence[File]) -> list[str]:
    """Return the names or paths as a list. A single string is one item."""
    items = [given] if isinstance(given, str | os.PathLike) else given
    try:
        return [os.fspath(item) for item in items]
    except TypeError:
        raise ConfigError(f"Expected names or paths, not this {type(given).__name__}.") from None


def _file_form(given: T, functions: Functions) -> T | Mapping[str, Any]:
    return file_form(given, functions) if isinstance(given, Mapping) else given
