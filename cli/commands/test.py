"""`readyup test`: any test command, against an isolated deployment."""

from __future__ import annotations

import os
import shutil
import signal
import subprocess
import sys
from collections.abc import Mapping
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated

import typer

from readyup.cli.app import Run, command
from readyup.cli.options import NoBuild, Timeout, Verbose
from readyup.supervisor.errors import ConfigError, DeployError, Interrupted, ReadyupError

if TYPE_CHECKING:
    from readyup.app import App

_PATIENCE = "Still putting everything back. After a SIGKILL, that goes on in the background."
_FORWARDED = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGQUIT)
_FROM_KEYBOARD = (signal.SIGINT, signal.SIGQUIT)


@command("test")
def run_tests(
    run: Run,
    words: Annotated[list[str], typer.Argument(metavar="-- COMMAND...")],
    verbose: Verbose = False,
    timeout: Timeout = None,
    no_build: NoBuild = False,
    keep: Annotated[bool, typer.Option("--keep", help="Leave the deployment running.")] = False,
) -> int:
    """Deploy in isolation, run a command with the addresses in its environment, and tear down."""
    run.catch_signals(patience=_PATIENCE)
    from readyup.cli.output.render import Plain, for_deploy
    from readyup.deploying import deploy
    from readyup.project import timeout_of

    if shutil.which(words[0]) is None:
        raise ConfigError(f"{words[0]!r} is not a program that can be run. Nothing was touched.")
    project = run.project(for_deploy(verbose=verbose, as_json=False))
    chosen = project.selection
    try:
        app = deploy(
            chosen.files,
            isolate=True,
            timeout=timeout_of(timeout, "--timeout"),
            name=chosen.name,
            profiles=chosen.profiles,
            env_files=chosen.env_files,
            build=not no_build,
            keep=keep,
            target=chosen.target,
            hosts=chosen.hosts,
            identity=chosen.identity,
            on_event=project.emit,
            tail=verbose,
            cancel=run.cancel,
        )
    except DeployError as error:
        # The renderer has shown the verdict, and that names no project.
        _say(*getattr(error, "__notes__", ()))
        return run.code(error.verdict)
    if run.renderer:
        run.renderer.close()
    run.renderer = Plain()
    return _use(run, app, words, keep=keep)


def _use(run: Run, app: App, words: list[str], *, keep: bool) -> int:
    code = 0
    try:
        with app:
            variables = app.variables()
            if run.signal:
                raise Interrupted("Interrupted before the command began.")
            code = _run(words, variables)
            if code:
                _say(*app.report().splitlines(), f"The command exited with code {code}.")
    except ReadyupError as error:
        # A failure of the tests matters more than one of the teardown.
        ours = run.fail(error)
        return code or ours
    kept = f"Kept {app.name}; `readyup down --volumes -p {app.name}` removes it."
    _say(kept if keep else f"Removed {app.name}; nothing is left.")
    return code


def _run(words: list[str], variables: Mapping[str, str]) -> int:
    """Run the command to its end. Meanwhile signals are its to handle."""
    child: subprocess.Popen[bytes] | None = None
    early: list[int] = []

    def forward(number: int, frame: object) -> None:
        if child is None:
            early.append(number)
        # The terminal signals the child itself, and a second Ctrl-C means more than the first.
        elif number not in _FROM_KEYBOARD or not _in_foreground():
            child.send_signal(number)

    caught = [number for number in _FORWARDED if signal.getsignal(number) != signal.SIG_IGN]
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
        return False


def _say(*lines: str) -> None:
    from readyup.cli.output.render import write

    with suppress(OSError):
        write(sys.stderr, lines)
