"""Deploys an isolated copy of a project, under a name of its own."""

from __future__ import annotations

import hashlib
import secrets
import threading
from collections.abc import Iterator
from dataclasses import replace

from readyup.app import App
from readyup.deployment import Deployment
from readyup.faults import Faults
from readyup.isolation import copies, rewrite
from readyup.isolation.run import IsolatedRun, location_of, remove_abandoned_runs
from readyup.providers.docker.containers import DockerContainers
from readyup.supervisor.compose import Document
from readyup.supervisor.compose.to_spec import spec_of
from readyup.supervisor.errors import DeployError, ReadyupError, UnavailableError
from readyup.supervisor.model.replica import PROJECT_LABEL
from readyup.supervisor.model.spec import Spec

__tracebackhide__ = True

# Containers are named after the project, and a DNS label has at most 63 characters.
_MAX_BASE_NAME_LENGTH = 24
_MAX_REUSED_COPIES = 256


def deploy_isolated(deployment: Deployment) -> App:
    project, original = deployment.project, deployment.read(isolated=True)
    if project.is_local:
        # Detect an unreachable engine now, while there is nothing to clean up.
        project.backend.containers.find({PROJECT_LABEL: original.name})
    remove_abandoned_runs(project)
    deployment.image_policy = replace(deployment.image_policy, prefix=original.name)
    kept = deployment.options.keep_failed or deployment.reuse
    run = _acquire_run(deployment, original)
    project.name, project.selection = run.name, replace(project.selection, name=run.name)
    try:
        run.register(project, kept=kept)
        spec, used = _isolate(deployment, deployment.reader.read(project), run)
        if deployment.reuse and project.is_local:
            Faults().end(project)
        deployment.deploy(spec, partial=False)
        run.remove_copies(project, keep=used)
    except BaseException as error:
        _clean_up_after_failure(deployment, run, error)
        raise
    return App(project, run, owned=not kept)


def _acquire_run(deployment: Deployment, document: Document) -> IsolatedRun:
    """Lock the first candidate name that no other process holds."""
    for run in filter(None, map(IsolatedRun.acquire, _candidate_names(deployment, document))):
        return run
    raise UnavailableError(
        f"All {_MAX_REUSED_COPIES} reusable deployments of {document.name} are in use. Run fewer "
        "test sessions at once, or deploy without `reuse`."
    )


def _candidate_names(deployment: Deployment, document: Document) -> Iterator[str]:
    """Yield candidate project names: random ones, or with `reuse` a repeatable sequence.

    The caller takes the first name that is not locked, so parallel test sessions never share a
    deployment.
    """
    location = location_of(deployment.project)
    identifying = (
        document.directory,
        document.files,
        sorted(document.model["services"]),
        location,
    )
    stable = hashlib.sha256(ascii(identifying).encode()).hexdigest()[:6]
    for number in range(1, _MAX_REUSED_COPIES + 1):
        suffix = f"{stable}-{number}" if deployment.reuse else secrets.token_hex(4)
        yield f"{document.name[:_MAX_BASE_NAME_LENGTH]}-{suffix}"


def _isolate(
    deployment: Deployment, document: Document, run: IsolatedRun
) -> tuple[Spec, list[str]]:
    """Return the isolated spec, and the paths of the copies that it mounts."""
    containers, is_local = deployment.project.backend.containers, deployment.project.is_local
    engine = containers if is_local and isinstance(containers, DockerContainers) else None
    spec = rewrite.isolated(
        spec_of(document), engine.access.publish_address if engine else "127.0.0.1"
    )
    if engine:
        spec = replace(spec, settings=spec.settings.updated(stable_ports=True))
    fingerprints = {}
    if deployment.reuse:
        bound = {p for s in spec.services.values() for p, _ in rewrite.bound_paths(spec, s)}
        fingerprints = {path: copies.fingerprint(path) for path in bound & document.relative}
        spec = rewrite.with_fingerprints(spec, fingerprints)
    copy_paths = {}
    # On a remote host, each project gets its own copy of these mounts anyway.
    roots = filter(copies.copyable, rewrite.to_copy(spec, document.relative) if is_local else [])
    for number, root in enumerate(roots):
        copy_paths[root] = run.copies / fingerprints.get(root, str(number))
        if not copy_paths[root].exists():
            copies.copy(root, copy_paths[root], deployment.project.cancel)
    paths = {root: str(path) for root, path in copy_paths.items()}
    return rewrite.with_copies(spec, paths), list(paths.values())


def _clean_up_after_failure(deployment: Deployment, run: IsolatedRun, error: BaseException) -> None:
    """Remove a failed isolated deployment, unless the options say to keep it."""
    project = deployment.project
    project.emit, project.cancel = (lambda event: None), threading.Event()
    kept = deployment.options.keep_failed and isinstance(error, DeployError)
    try:
        if not project.has_backend:
            # The target's settings were rejected, so nothing can have been created.
            run.discard()
        elif (kept or deployment.reuse) and project.backend.containers.find(
            {PROJECT_LABEL: run.name}
        ):
            error.add_note(f"Kept {run.name}; `readyup down --volumes -p {run.name}` removes it.")
            run.release()
        else:
            run.tear_down(project)
    except ReadyupError as cleanup_error:
        if isinstance(error, UnavailableError) and not deployment.reuse:
            # A deploy raises UnavailableError only before it has changed anything.
            run.discard()
            return
        if kept or deployment.reuse:
            run.release()
        # Otherwise the run stays locked, and its reaper tries again when this process exits.
        error.add_note(project.masker.mask(f"Not everything could be removed: {cleanup_error}"))
