"""The `run` command."""

from __future__ import annotations

import os
import shlex
import sys
from typing import TYPE_CHECKING, Annotated

import typer

from readyup.cli.app import Invocation, command
from readyup.cli.options import AsJson, LockWait, Timeout, complete_service, variables
from readyup.supervisor.errors import (
    ConfigError,
    DeployError,
    ImageError,
    IncompleteError,
    ReadyupError,
    UnavailableError,
)

if TYPE_CHECKING:
    from readyup.project import Project
    from readyup.supervisor.operations.one_offs.run import CreatedRun

_NO_PORTS = (
    "A one-off container cannot publish ports, because the service's replicas use them. To reach a "
    "service, run `readyup deploy SERVICE`."
)
_NO_MOUNTS = (
    "`run` has no --volume. Add the mount in a second file, with -f, or pipe the data through "
    "stdin and stdout."
)
_NO_NAMES = (
    "`run` has no --name or --use-aliases: readyup chooses the container's name, and --detach "
    "prints it."
)


@command("run", context_settings={"allow_interspersed_args": False})
def run(
    invocation: Invocation,
    service: Annotated[
        str, typer.Argument(metavar="SERVICE", help="The service.", autocompletion=complete_service)
    ],
    words: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="COMMAND",
            help="The command and its arguments.  [default: the service's]",
            show_default=False,
        ),
    ] = None,
    detach: Annotated[
        bool, typer.Option("-d", "--detach", help="Print the container's name, and do not wait.")
    ] = False,
    environment: Annotated[
        list[str] | None,
        typer.Option(
            "-e",
            "--env",
            metavar="NAME[=VALUE]",
            help="Set a variable. A name alone takes your shell's value. Can be repeated.",
        ),
    ] = None,
    entrypoint: Annotated[
        str | None,
        typer.Option(metavar="COMMAND", help="The entrypoint.  [default: the service's]"),
    ] = None,
    user: Annotated[
        str,
        typer.Option(
            "-u", "--user", metavar="USER", help="The user to run as.  [default: the service's]"
        ),
    ] = "",
    workdir: Annotated[
        str,
        typer.Option(
            "-w", "--workdir", metavar="DIR", help="The folder to run in.  [default: the service's]"
        ),
    ] = "",
    no_tty: Annotated[
        bool, typer.Option("-T", "--no-tty", "--no-TTY", help="Do not allocate a terminal.")
    ] = False,
    remove: Annotated[
        bool, typer.Option("--rm", help="Remove the container when it exits, even with --detach.")
    ] = False,
    no_deps: Annotated[
        bool, typer.Option("--no-deps", help="Do not start or wait for dependencies.")
    ] = False,
    build: Annotated[bool, typer.Option("--build", help="Build the image first.")] = False,
    pull: Annotated[
        str | None, typer.Option(metavar="missing|always|never", help="When to pull images.")
    ] = None,
    timeout: Timeout = None,
    lock_wait: LockWait = "10m",
    as_json: AsJson = False,
    service_ports: Annotated[bool, typer.Option("-P", "--service-ports", hidden=True)] = False,
    publish: Annotated[list[str] | None, typer.Option("--publish", hidden=True)] = None,
    volumes: Annotated[list[str] | None, typer.Option("-v", "--volume", hidden=True)] = None,
    own_name: Annotated[str, typer.Option("--name", hidden=True)] = "",
    use_aliases: Annotated[bool, typer.Option("--use-aliases", hidden=True)] = False,
) -> int:
    """Run a command in a new container of a service, and exit with its code."""
    invocation.catch_signals()
    if sys.stdin is None:
        # Otherwise a connection to the engine would get descriptor 0, and be read as the input.
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    from readyup.cli.output.terminal import interactive
    from readyup.project import duration, timeout_of
    from readyup.supervisor.backend.images import ImagePolicy
    from readyup.supervisor.model.one_offs import RunMode
    from readyup.supervisor.operations.one_offs.run import RunRequest
    from readyup.supervisor.planner.one_off_runs import Overrides

    project = invocation.project()
    refusals = {
        _NO_PORTS: service_ports or publish,
        _NO_MOUNTS: volumes,
        _NO_NAMES: own_name or use_aliases,
        "--json needs --detach, because the command writes to stdout.": as_json and not detach,
        "--workdir must be an absolute path.": workdir and not workdir.startswith("/"),
        "--pull must be missing, always or never.": pull
        not in (None, "missing", "always", "never"),
    }
    for text in (text for text, applies in refusals.items() if applies):
        raise ConfigError(text)
    words = words or []
    overrides = Overrides(
        words[1:] if words[:1] == ["--"] else words,
        _split(entrypoint),
        user,
        workdir,
        variables("--env", environment or ()),
    )
    size = os.get_terminal_size(1) if interactive() and not (no_tty or detach) else None
    request = RunRequest(
        service,
        overrides,
        RunMode(not detach, (size.columns, size.lines) if size else None, detach and remove),
        with_dependencies=not no_deps,
        image_policy=ImagePolicy(pull, rebuild=build, purpose="run"),  # type: ignore[arg-type]
        timeout=timeout_of(timeout, "--timeout"),
        lock_wait=duration("--lock-wait", lock_wait),
    )
    try:
        created = project.create_run(request)
    except ImageError as error:
        from readyup.cli.output.images import explained

        raise explained(project, error, with_log=True) from error
    except DeployError as error:
        project.emit(error.verdict)
        return invocation.exit_code(error.verdict)
    if detach:
        _start_detached(project, created, as_json=as_json)
        return 0
    return _run_attached(invocation, project, created, tty=size is not None)


def _split(entrypoint: str | None) -> list[str] | None:
    try:
        return None if entrypoint is None else shlex.split(entrypoint)
    except ValueError as error:
        raise ConfigError(f"--entrypoint: {str(error).lower()}") from None


def _start_detached(project: Project, created: CreatedRun, *, as_json: bool) -> None:
    from readyup.cli.output import views

    request, replica = created.request, created.replica
    try:
        created.one_offs.start(request, replica)
    except ReadyupError:
        _remove(project, created)
        raise
    if as_json:
        facts = {"name": request.name, "service": replica.service, "host": replica.host}
        views.print_json({"project": project.name, **facts, "container": replica.id})
    else:
        views.print_lines([request.name])


def _run_attached(
    invocation: Invocation, project: Project, created: CreatedRun, *, tty: bool
) -> int:
    from readyup.cli.output.signals import forwarding_signals
    from readyup.cli.output.terminal import relay_io

    try:
        process = created.one_offs.attach(created.request, created.replica)
    except BaseException:
        _remove(project, created)
        raise
    try:
        with forwarding_signals(process, created.replica.grace) as signals:
            if invocation.signal:
                signals.put(invocation.signal)
            code = relay_io(process, tty=tty)
    except UnavailableError as error:
        # Killing it could leave its work half done.
        raise IncompleteError(
            f"{str(error).rstrip('.')}. {created.request.name} may still be running; "
            "see `readyup status`."
        ) from error
    except BaseException:
        _remove(project, created)
        raise
    _remove(project, created)
    return code


def _remove(project: Project, created: CreatedRun) -> None:
    """Remove the container, or warn. The exit code stays the command's."""
    try:
        created.one_offs.remove(created.replica)
    except ReadyupError as error:
        project.context.warn(
            f"{created.request.name} could not be removed, and stays until `readyup down`: {error}"
        )
