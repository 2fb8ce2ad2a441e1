"""What all commands share: their common options, signals, and the way errors end them."""

from __future__ import annotations

import inspect
import os
import signal
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import typer

from readyup.supervisor.errors import Interrupted, ReadyupError

if TYPE_CHECKING:
    from readyup.cli.output.render import Renderer
    from readyup.project import Project
    from readyup.supervisor.events import Verdict

Command = TypeVar("Command", bound=Callable[..., int])

app = typer.Typer(
    help="Deploy agents from compose.yaml: all ready, or the cause and a clean machine.",
    no_args_is_help=True,
    # Plain help spares every command the import of rich.
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _option(name: str, kind: Any, *flags: str, metavar: str, text: str) -> inspect.Parameter:
    annotation = Annotated[
        kind, typer.Option(*flags, metavar=metavar, help=text, show_default=False)
    ]
    return inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation
    )


_MANY, _ONE = list[str] | None, str | None
_COMMON = [
    _option("files", _MANY, "-f", "--file", metavar="FILE", text="Compose file; repeatable."),
    _option("name", _ONE, "-p", "--project-name", metavar="NAME", text="The project's name."),
    _option("env_files", _MANY, "--env-file", metavar="FILE", text="Variables, in place of .env."),
    _option("profiles", _MANY, "--profile", metavar="NAME", text="Profile to enable; repeatable."),
    _option("target", _ONE, "--target", metavar="NAME", text="A target under x-readyup.targets."),
    _option("hosts", _MANY, "--host", metavar="USER@ADDRESS", text="An SSH host; repeatable."),
    _option("identity", _ONE, "-i", "--identity", metavar="FILE", text="The SSH key for --host."),
]


class Run:
    """One run of a command."""

    def __init__(self, common: dict[str, Any]) -> None:
        self._common = {key: value for key, value in common.items() if value is not None}
        self.cancel = threading.Event()
        self.signal = 0
        self.renderer: Renderer | None = None
        self._project: Project | None = None

    def project(self, renderer: Renderer | None = None) -> Project:
        from readyup.cli.output.render import Plain
        from readyup.project import Project, Selection

        self.renderer = renderer = renderer or Plain()
        selection = Selection(**self._common)
        self._project = Project(selection, emit=renderer, cancel=self.cancel, tail=renderer.tail)
        return self._project

    def catch_signals(self, *, patience: str = "") -> None:
        """From here on a signal only sets `cancel`, so a second one cannot cut the work short."""

        def handle(number: int, frame: object) -> None:
            if self.signal and patience:
                with suppress(OSError):
                    os.write(2, f"{patience}\n".encode())
            self.signal = self.signal or number
            # The interrupted code may hold the event's lock.
            threading.Thread(target=self.cancel.set).start()

        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:
                signal.signal(number, handle)

    def code(self, verdict: Verdict) -> int:
        if not verdict.teardown.complete:
            return 4
        if verdict.ok:
            return 0
        return 128 + self.signal if self.signal else 1

    def fail(self, error: Exception) -> int:
        from readyup.cli.output.render import Plain

        if isinstance(error, ReadyupError):
            text, code = str(error), error.exit_code
        else:
            text = f"internal error: {type(error).__name__}: {error}. READYUP_DEBUG=1 shows where."
            code = 1
        if isinstance(error, Interrupted):
            code = 128 + (self.signal or signal.SIGINT)
        masked = self._project.masker.mask(text) if self._project else text
        (self.renderer or Plain()).error(masked, code)
        return code

    def close(self) -> None:
        if self.renderer:
            self.renderer.close()
        if self._project:
            self._project.close()


def command(name: str, group: typer.Typer = app, **settings: Any) -> Callable[[Command], Command]:
    """Register a function that takes a `Run` first and returns the exit code."""

    def register(function: Command) -> Command:
        def invoke(**arguments: Any) -> None:
            run = Run({option.name: arguments.pop(option.name) for option in _COMMON})
            try:
                code = function(run, **arguments)
            except BrokenPipeError:
                code = 128 + signal.SIGPIPE
            except Exception as error:
                if os.environ.get("READYUP_DEBUG") and not isinstance(error, ReadyupError):
                    raise
                code = run.fail(error)
            finally:
                run.close()
            _flush()
            raise typer.Exit(code)

        own = list(inspect.signature(function, eval_str=True).parameters.values())[1:]
        invoke.__signature__ = inspect.Signature([*own, *_COMMON])  # type: ignore[attr-defined]
        invoke.__annotations__ = {p.name: p.annotation for p in (*own, *_COMMON)}
        invoke.__doc__ = function.__doc__
        group.command(name, **settings)(invoke)
        return function

    return register


def _flush() -> None:
    """A reader that has gone must change neither the exit code nor the output."""
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
