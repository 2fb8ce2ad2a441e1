"""The `test` command, which runs any test command against an isolated deployment."""

from __future__ import annotations

import os
import shutil
import signal
import subprocess
import sys
from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated

import typer

from readyup.cli.app import Invocation, command
from readyup.cli.options import NoBuild, Timeout, Verbose
from readyup.supervisor.errors import (
    NOTHING_TOUCHED,
    ConfigError,
    DeployError,
    Interrupted,
    ReadyupError,
)

if TYPE_CHECKING:
    from readyup.app import App

_STILL_ROLLING_BACK = (
    "Still cleaning up. If you kill readyup with SIGKILL, the cleanup continues in the background."
)
_FORWARDED_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)
_KEYBOARD_SIGNALS = (signal.SIGINT, signal.SIGQUIT)


@command("test")
def run_tests(
    invocation: Invocation,
    words: Annotated[
        list[str], typer.Argument(metavar="-- COMMAND", help="The test command and its arguments.")
    ],
    verbose: Verbose = False,
    timeout: Timeout = None,
    no_build: NoBuild = False,
    keep: Annotated[
        bool, typer.Option("--keep", help="Leave the copy running afterwards.")
    ] = False,
) -> int:
    """Run a test command against a temporary copy of the project.

    The command gets the services' addresses as environment variables, and readyup exits with its
    code.
    """
    invocation.catch_signals(repeat_message=_STILL_ROLLING_BACK)
    from readyup.cli.output.deploy_renderer import renderer_for_deploy
    from readyup.cli.output.render import PlainRenderer
    from readyup.deploying import deploy
    from readyup.project import timeout_of

    if shutil.which(words[0]) is None:
        advice = " To run a shell command, put `sh -c` before it." if " " in words[0] else ""
        raise ConfigError(
            f"{words[0]!r} was not found, or is not executable.{advice} {NOTHING_TOUCHED}"
        )
    project = invocation.project(renderer_for_deploy(verbose=verbose, as_json=False))
    selection = project.selection
    try:
        app = deploy(
            selection.files,
            isolate=True,
            timeout=timeout_of(timeout, "--timeout"),
            name=selection.name,
            profiles=selection.profiles,
            env_files=selection.env_files,
            project_directory=selection.project_directory,
            build=not no_build,
            keep=keep,
            target=selection.target,
            hosts=selection.hosts,
            identity=selection.identity,
            on_event=project.emit,
            tail=verbose,
            cancel=invocation.cancel,
        )
    except DeployError as error:
        # The renderer has printed the verdict, but only the notes name a project that was kept.
        _print_to_stderr(*getattr(error, "__notes__", ()))
        return invocation.exit_code(error.verdict)
    if invocation.renderer:
        invocation.renderer.close()
    invocation.renderer = PlainRenderer()
    return _run_and_tear_down(invocation, app, words, keep=keep)


def _run_and_tear_down(invocation: Invocation, app: App, words: list[str], *, keep: bool) -> int:
    code = 0
    try:
        with app:
            variables = app.variables()
            if invocation.signal:
                raise Interrupted("Interrupted before the command began.")
            code = _run_child(words, variables)
            if code:
                _print_to_stderr(
                    *app.report().splitlines(), f"The command exited with code {code}."
                )
    except ReadyupError as error:
        # A failure of the tests matters more than one of the teardown.
        error_code = invocation.report_error(error)
        return code or error_code
    kept = f"Kept {app.name}; `readyup down --volumes -p {app.name}` removes it."
    _print_to_stderr(kept if keep else f"Removed {app.name}; nothing is left.")
    return code


def _run_child(words: list[str], variables: Mapping[str, str]) -> int:
    """Run the command, forward signals to it, and return its exit code."""
    child: subprocess.Popen[bytes] | None = None
    early: list[int] = []

    def forward(number: int, frame: object) -> None:
        if child is None:
            early.append(number)
        # The terminal sends keyboard signals to the child itself. Forwarding one would look like a
        # second Ctrl-C, which many programs treat as "quit now".
        elif number not in _KEYBOARD_SIGNALS or not _in_foreground():
            child.send_signal(number)

    caught = [number for number in _FORWARDED_SIGNALS if signal.getsignal(number) != signal.SIG_IGN]
    before = {number: signal.signal(number, forward) for number in caught}
    try:
        child = subprocess.Popen(words, env={**os.environ, **variables})
        for number in early:
            child.send_signal(number)
        code = child.wait()
    except OSError as error:
        raise ConfigError(f"{words[0]!r} cannot be run: {error.strerror}.") from error
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
    return 128 - code if code < 0 else code


def _in_foreground() -> bool:
    try:
        with open(os.ctermid(), "rb", buffering=0) as terminal:
            return os.tcgetpgrp(terminal.fileno()) == os.getpgrp()
    except OSError:
        # The process has no controlling terminal.
        return False


def _print_to_stderr(*lines: str) -> None:
    from readyup.cli.output.render import write
    from readyup.supervisor.util.log import ignoring

    with ignoring(OSError):
        write(sys.stderr, lines)
