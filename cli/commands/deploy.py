"""The commands that change a project."""

from __future__ import annotations

import dataclasses
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

import typer

from readyup.cli.app import Run, command
from readyup.cli.options import (
    AsJson,
    LockWait,
    NoBuild,
    Replace,
    Services,
    Timeout,
    Verbose,
    complete_service,
)
from readyup.supervisor.errors import ConfigError

if TYPE_CHECKING:
    from readyup.project import Project
    from readyup.supervisor.operations.transaction import Options

_PATIENCE = "Still putting everything back. After a SIGKILL, the next command finishes the job."


class PullChoice(StrEnum):
    missing = "missing"
    always = "always"
    never = "never"


def _begin(
    run: Run, verbose: bool, as_json: bool, timeout: str | None, lock_wait: str, keep: bool = False
) -> tuple[Project, float | None, Options]:
    run.catch_signals(patience=_PATIENCE)
    from readyup.cli.output.render import for_deploy
    from readyup.project import duration, timeout_of
    from readyup.supervisor.operations.transaction import Options

    project = run.project(for_deploy(verbose=verbose, as_json=as_json))
    return (
        project,
        timeout_of(timeout, "--timeout"),
        Options(keep, duration("--lock-wait", lock_wait)),
    )


@command("deploy")
def deploy(
    run: Run,
    services: Services = None,
    verbose: Verbose = False,
    as_json: AsJson = False,
    timeout: Timeout = None,
    keep_failed: Annotated[
        bool, typer.Option("--keep-failed", help="Leave a failed deploy as it is, to inspect.")
    ] = False,
    lock_wait: LockWait = "0s",
    pull: Annotated[
        PullChoice | None, typer.Option(help="When to pull.  [default: pull_policy, or missing]")
    ] = None,
    no_build: NoBuild = False,
    replace: Replace = False,
) -> int:
    """Bring the project to the file's state, and wait until it is ready."""
    project, seconds, options = _begin(run, verbose, as_json, timeout, lock_wait, keep_failed)
    from readyup.supervisor.backend.containers import Sourcing

    verdict = project.deploy(
        project.wanted(services or ()),
        partial=bool(services),
        timeout=seconds,
        sourcing=Sourcing(pull.value if pull else None, build=not no_build),
        options=dataclasses.replace(options, replace=replace),
    )
    return run.code(verdict)


@command("rollback")
def rollback(
    run: Run,
    revision: Annotated[int | None, typer.Argument(help="By default, the one before.")] = None,
    verbose: Verbose = False,
    as_json: AsJson = False,
    timeout: Timeout = None,
    lock_wait: LockWait = "0s",
) -> int:
    """Return to an earlier revision, with its images and its configuration."""
    project, seconds, options = _begin(run, verbose, as_json, timeout, lock_wait)
    return run.code(project.rollback(revision, seconds, options))


@command("scale")
def scale(
    run: Run,
    counts: Annotated[
        list[str], typer.Argument(metavar="SERVICE=N...", autocompletion=complete_service)
    ],
    verbose: Verbose = False,
    as_json: AsJson = False,
    timeout: Timeout = None,
    lock_wait: LockWait = "0s",
) -> int:
    """Set the number of replicas, until the next deploy."""
    project, seconds, options = _begin(run, verbose, as_json, timeout, lock_wait)
    wanted = {}
    for entry in counts:
        name, _, number = entry.partition("=")
        if not (name and number.isascii() and number.isdigit() and len(number) < 10):
            raise ConfigError(f"{entry!r} is not SERVICE=N; write it like {name or 'api'}=3")
        wanted[name] = int(number)
    return run.code(project.scale(wanted, seconds, options))


@command("restart")
def restart(
    run: Run,
    services: Annotated[
        list[str], typer.Argument(metavar="SERVICE...", autocompletion=complete_service)
    ],
    verbose: Verbose = False,
    as_json: AsJson = False,
    timeout: Timeout = None,
    lock_wait: LockWait = "0s",
) -> int:
    """Start the services' containers again, and wait until they are ready."""
    project, seconds, options = _begin(run, verbose, as_json, timeout, lock_wait)
    return run.code(project.restart(services, seconds, options))


@command("down")
def down(
    run: Run,
    volumes: Annotated[
        bool, typer.Option("--volumes", help="Delete the project's volumes too.")
    ] = False,
    as_json: AsJson = False,
    lock_wait: LockWait = "0s",
) -> int:
    """Remove the project, and verify that it is gone."""
    run.catch_signals(
        patience="Still removing. After a SIGKILL, the next command finishes the job."
    )
    from readyup.cli.output.render import JsonLines, Plain
    from readyup.project import duration

    project = run.project(JsonLines() if as_json else Plain())
    result = project.down(volumes=volumes, lock_wait=duration("--lock-wait", lock_wait))
    return 0 if result.complete else 4


@command("forget")
def forget(
    run: Run,
    host: Annotated[str, typer.Argument(metavar="HOST")],
    verbose: Verbose = False,
    as_json: AsJson = False,
    timeout: Timeout = None,
    lock_wait: LockWait = "0s",
) -> int:
    """Declare a host dead, so that its replicas move."""
    project, seconds, options = _begin(run, verbose, as_json, timeout, lock_wait)
    verdict = project.forget(host, seconds, options)
    return run.code(verdict) if verdict else 0


@command("exec")
def execute(
    run: Run,
    service: Annotated[str, typer.Argument(metavar="SERVICE", autocompletion=complete_service)],
    words: Annotated[list[str], typer.Argument(metavar="-- COMMAND...")],
    slot: Annotated[int | None, typer.Option(help="By default, the first that runs.")] = None,
    user: Annotated[str, typer.Option("-u", "--user", help="By default, the container's.")] = "",
    no_tty: Annotated[bool, typer.Option("-T", "--no-tty", help="Allocate no terminal.")] = False,
) -> int:
    """Run a command in a replica, and return its exit code."""
    from readyup.cli.output.terminal import converse, interactive

    project = run.project()
    replica, tty = project.replica(service, slot), interactive() and not no_tty
    return converse(project.site.provider.attach(replica, words, tty=tty, user=user), tty=tty)
