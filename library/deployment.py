"""Carries out one call of `deploy`, once its arguments are checked."""

from __future__ import annotations

from dataclasses import dataclass, replace

from readyup.app import App
from readyup.probe_objects import refuse_functions_of_jobs
from readyup.project import Project
from readyup.raising import raise_unless_ok
from readyup.source import SourceReader
from readyup.supervisor import compose
from readyup.supervisor.backend.images import ImagePolicy
from readyup.supervisor.compose import Document
from readyup.supervisor.compose.certificate_files import with_certificate_files
from readyup.supervisor.compose.to_spec import spec_of
from readyup.supervisor.events import Note
from readyup.supervisor.model.spec import Spec
from readyup.supervisor.operations.transaction import Options

__tracebackhide__ = True


@dataclass(repr=False)
class Deployment:
    """One call of `deploy`, with its options."""

    project: Project
    reader: SourceReader
    timeout: float | None
    image_policy: ImagePolicy
    options: Options
    reuse: bool
    force_recreate: bool
    adopt: bool

    def deploy_in_place(self) -> App:
        document = self.read(isolated=False)
        spec = with_certificate_files(spec_of(document), document)
        self.deploy(spec, partial=bool(self.reader.services))
        return App(self.project, owned=not (self.options.keep_failed or document.is_protected))

    def read(self, *, isolated: bool) -> Document:
        project = self.project
        document = self.reader.read(project)
        if isolated:
            # The copy has a name of its own, and is there to be removed.
            document = replace(
                document, is_protected=False, is_name_given=True, has_fixed_name=False
            )
        project.selection = self.reader.select(project.selection, document)
        project.name, project.document = document.name, document
        for warning in document.warnings:
            project.emit(Note(warning, "warning"))
        compose.check_deployable(
            document, isolated=isolated or not project.is_local, on_cluster=project.is_cluster
        )
        return document

    def deploy(self, spec: Spec, *, partial: bool) -> None:
        refuse_functions_of_jobs(spec)
        verdict = self.project.deploy(
            spec,
            partial=partial,
            timeout=self.timeout,
            image_policy=self.image_policy,
            options=self.options,
            recreate=(self.reader.services or list(spec.services)) if self.force_recreate else (),
            adopt=self.adopt,
            named=list(spec.services) if self.reuse else self.reader.services,
        )
        raise_unless_ok(verdict)
