"""The commands `deploy`, `rollback`, `scale`, `restart`, `down` and `forget`."""

from __future__ import annotations

import dataclasses
from enum import StrEnum
from typing import Annotated

import typer

from readyup.cli.app import Invocation, command
from readyup.cli.deploying import set_up_deploy
from readyup.cli.options import (
    Adopt,
    AsJson,
    LockWait,
    NoBuild,
    Replace,
    Services,
    Timeout,
    Verbose,
    complete_service,
)
from readyup.supervisor.errors import ConfigError, ProtectedError


class PullChoice(StrEnum):
    """The values of `--pull`."""

    missing = "missing"
    always = "always"
    never = "never"


@command("deploy")
def deploy(
    invocation: Invocation,
    services: Services = None,
    verbose: Verbose = False,
    as_json: AsJson = False,
    timeout: Timeout = None,
    keep_failed: Annotated[
        bool,
        typer.Option(
            "--keep-failed", help="Do not undo a failed deploy, so that you can inspect it."
        ),
    ] = False,
    lock_wait: LockWait = "0s",
    pull: Annotated[
        PullChoice | None,
        typer.Option(help="When to pull images.  [default: each pull_policy, or missing]"),
    ] = None,
    no_build: NoBuild = False,
    replace: Replace = False,
    force_recreate: Annotated[
        bool,
        typer.Option(
            "--force-recreate", help="Replace the services even if they have not changed."
        ),
    ] = False,
    recreate_proxies: Annotated[
        bool,
        typer.Option(
            "--recreate-proxies", help="Also replace the proxies, which drops their connections."
        ),
    ] = False,
    adopt: Adopt = False,
) -> int:
    """Create or update the project, and wait until it is ready.

    Only the services that have changed are replaced. If a replica fails, the deploy shows its log,
    names the cause, and is undone.
    """
    if adopt and keep_failed:
        raise ConfigError(
            "--keep-failed cannot be used with --adopt, which restores Compose's containers if it "
            "fails."
        )
    project, seconds, options = set_up_deploy(
        invocation, verbose, as_json, timeout, lock_wait, keep_failed
    )
    from readyup.supervisor.backend.images import ImagePolicy

    spec = project.read_spec(services or ())
    verdict = project.deploy(
        spec,
        partial=bool(services),
        timeout=seconds,
        image_policy=ImagePolicy(pull.value if pull else None, build=not no_build),
        options=dataclasses.replace(options, replace=replace),
        recreate=(services or list(spec.services)) if force_recreate else (),
        recreate_proxies=recreate_proxies,
        adopt=adopt,
        named=services or (),
    )
    return invocation.exit_code(verdict)


@command("rollback")
def rollback(
    invocation: Invocation,
    revision: Annotated[
        int | None,
        typer.Argument(
            metavar="REVISION",
            help="A number from `readyup history`.  [default: the previous good one]",
        ),
    ] = None,
    verbose: Verbose = False,
    as_json: AsJson = False,
    timeout: Timeout = None,
    lock_wait: LockWait = "0s",
    skip_jobs: Annotated[
        bool, typer.Option("--skip-jobs", help="Do not run jobs, such as migrations.")
    ] = False,
    images_only: Annotated[
        bool,
        typer.Option(
            "--images-only", help="Take only the images. Keep the current settings and secrets."
        ),
    ] = False,
) -> int:
    """Return to an earlier revision, with its images and its configuration."""
    project, seconds, options = set_up_deploy(invocation, verbose, as_json, timeout, lock_wait)
    verdict = project.rollback(
        revision, seconds, options, skip_jobs=skip_jobs, images_only=images_only
    )
    return invocation.exit_code(verdict)


@command("scale")
def scale(
    invocation: Invocation,
    counts: Annotated[
        list[str],
        typer.Argument(
            metavar="SERVICE=N",
            help="A service and its number of replicas.",
            autocompletion=complete_service,
        ),
    ],
    verbose: Verbose = False,
    as_json: AsJson = False,
    timeout: Timeout = None,
    lock_wait: LockWait = "0s",
) -> int:
    """Set the number of replicas, and wait until they are ready.

    The next deploy uses the number in the file again.
    """
    project, seconds, options = set_up_deploy(invocation, verbose, as_json, timeout, lock_wait)
    wanted = {}
    for entry in counts:
        name, _, number = entry.partition("=")
        if not (name and number.isascii() and number.isdigit() and len(number) < 10):
            raise ConfigError(f"{entry!r} is not SERVICE=N; write it like {name or 'api'}=3")
        wanted[name] = int(number)
    return invocation.exit_code(project.scale(wanted, seconds, options))


@command("restart")
def restart(
    invocation: Invocation,
    services: Annotated[
        list[str],
        typer.Argument(
            metavar="SERVICE", help="The services to restart.", autocompletion=complete_service
        ),
    ],
    verbose: Verbose = False,
    as_json: AsJson = False,
    timeout: Timeout = None,
    lock_wait: LockWait = "0s",
) -> int:
    """Restart the services' containers, and wait until they are ready."""
    project, seconds, options = set_up_deploy(invocation, verbose, as_json, timeout, lock_wait)
    return invocation.exit_code(project.restart(services, seconds, options))


@command("down")
def down(
    invocation: Invocation,
    volumes: Annotated[
        bool,
        typer.Option("-v", "--volumes", help="Also delete the project's volumes, with their data."),
    ] = False,
    yes: Annotated[
        bool, typer.Option("-y", "--yes", help="Remove a protected project without asking.")
    ] = False,
    as_json: AsJson = False,
    lock_wait: LockWait = "0s",
) -> int:
    """Remove the project's containers and networks, and check that they are gone."""
    invocation.catch_signals(
        repeat_message=(
            "Still removing. If you kill readyup with SIGKILL, the next command finishes the "
            "removal."
        )
    )
    from readyup.cli.output.render import JsonRenderer, PlainRenderer
    from readyup.project import duration

    project = invocation.project(JsonRenderer() if as_json else PlainRenderer())
    seconds = duration("--lock-wait", lock_wait)
    try:
        result = project.down(volumes=volumes, lock_wait=seconds, yes=yes)
    except ProtectedError:
        from readyup.cli.output.confirm import ask, can_ask

        what = "remove it and delete its volumes" if volumes else "remove it"
        question = f"{project.name} is protected. Type its name to {what}: "
        if not can_ask() or ask(question, invocation.cancel) != project.name:
            raise
        result = project.down(volumes=volumes, lock_wait=seconds, yes=True)
    return 0 if result.complete else 4


@command("forget")
def forget(
    invocation: Invocation,
    host: Annotated[str, typer.Argument(metavar="HOST", help="The SSH host that is lost.")],
    verbose: Verbose = False,
    as_json: AsJson = False,
    timeout: Timeout = None,
    lock_wait: LockWait = "0s",
) -> int:
    """Give up a lost host, and move its replicas to the other hosts."""
    project, seconds, options = set_up_deploy(invocation, verbose, as_json, timeout, lock_wait)
    verdict = project.forget(host, seconds, options)
    return invocation.exit_code(verdict) if verdict else 0
