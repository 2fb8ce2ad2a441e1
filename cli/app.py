"""What all commands share: the common options, signal handling and error reporting."""

from __future__ import annotations

import inspect
import os
import signal
import sys
import threading
from collections.abc import Callable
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
    # Plain help text means that no command has to import rich.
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


_REPEATED, _SINGLE = list[str] | None, str | None
_COMMON_OPTIONS = [
    _option("files", _REPEATED, "-f", "--file", metavar="FILE", text="Compose file; repeatable."),
    _option("name", _SINGLE, "-p", "--project-name", metavar="NAME", text="The project's name."),
    _option(
        "env_files", _REPEATED, "--env-file", metavar="FILE", text="Variables, in place of .env."
    ),
    _option(
        "profiles", _REPEATED, "--profile", metavar="NAME", text="Profile to enable; repeatable."
    ),
    _option(
        "target", _SINGLE, "--target", metavar="NAME", text="A target under x-readyup.targets."
    ),
    _option("hosts", _REPEATED, "--host", metavar="USER@ADDRESS", text="An SSH host; repeatable."),
    _option(
        "identity", _SINGLE, "-i", "--identity", metavar="FILE", text="The SSH key for --host."
    ),
]
_DEBUG = inspect.Parameter(
    "debug",
    inspect.Parameter.KEYWORD_ONLY,
    default=False,
    annotation=Annotated[
        bool, typer.Option("--debug", help="Log decisions and requests to stderr, secrets masked.")
    ],
)


class Invocation:
    """One invocation of a command: its common options, its project and the signal it received."""

    def __init__(self, common: dict[str, Any]) -> None:
        self._common = {key: value for key, value in common.items() if value is not None}
        self.cancel = threading.Event()
        self.signal = 0
        self.renderer: Renderer | None = None
        self._project: Project | None = None

    def project(self, renderer: Renderer | None = None) -> Project:
        from readyup.cli.output.render import PlainRenderer
        from readyup.project import Project, Selection

        self.renderer = renderer = renderer or PlainRenderer()
        selection = Selection(**self._common)
        self._project = Project(selection, emit=renderer, cancel=self.cancel, tail=renderer.tail)
        return self._project

    def catch_signals(self, *, repeat_message: str = "") -> None:
        """Make signals only set `cancel`, so that a second one cannot abort a rollback.

        `repeat_message` is printed for each signal after the first.
        """

        def handle(number: int, frame: object) -> None:
            if self.signal and repeat_message:
                try:  # noqa: SIM105
                    os.write(2, f"{repeat_message}\n".encode())
                except OSError:
                    pass  # Not logged, because logging takes a lock.
            self.signal = self.signal or number
            # The interrupted code may hold the event's lock, so another thread sets the event.
            # Not Workers: it takes a lock, which a signal handler must not do.
            threading.Thread(target=self.cancel.set).start()  # noqa: TID251

        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
            if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:
                signal.signal(number, handle)

    def exit_code(self, verdict: Verdict) -> int:
        if not verdict.teardown.complete:
            return 4
        if verdict.ok:
            return 0
        return 128 + self.signal if self.signal else 1

    def report_error(self, error: Exception) -> int:
        """Print the error with secrets masked, and return its exit code."""
        from readyup.cli.output.render import PlainRenderer
        from readyup.supervisor.util.log import get_logger

        get_logger(__name__).debug("the command failed", exc_info=error)
        if isinstance(error, ReadyupError):
            text, code = str(error), error.exit_code
        else:
            text = f"internal error: {type(error).__name__}: {error}. --debug shows where."
            code = 1
        if isinstance(error, Interrupted):
            code = 128 + (self.signal or signal.SIGINT)
        masked = self._project.masker.mask(text) if self._project else text
        (self.renderer or PlainRenderer()).error(masked, code)
        return code

    def close(self) -> None:
        if self.renderer:
            self.renderer.close()
        if self._project:
            self._project.close()


def command(name: str, group: typer.Typer = app, **settings: Any) -> Callable[[Command], Command]:
    """Register a command: a function that takes an `Invocation` and returns the exit code."""

    def register(function: Command) -> Command:
        def invoke(**arguments: Any) -> None:
            variable = os.environ.get("READYUP_DEBUG", "").lower()
            if arguments.pop(_DEBUG.name) or variable not in ("", "0", "false"):
                from readyup.cli.output.debug_log import enable_debug_log

                enable_debug_log(name)
            invocation = Invocation(
                {option.name: arguments.pop(option.name) for option in _COMMON_OPTIONS}
            )
            try:
                code = function(invocation, **arguments)
            except BrokenPipeError:
                code = 128 + signal.SIGPIPE
            except Exception as error:
                code = invocation.report_error(error)
            finally:
                invocation.close()
            _flush()
            raise typer.Exit(code)

        own = list(inspect.signature(function, eval_str=True).parameters.values())[1:]
        invoke.__signature__ = inspect.Signature([*own, *_COMMON_OPTIONS, _DEBUG])  # type: ignore[attr-defined]
        invoke.__annotations__ = {p.name: p.annotation for p in (*own, *_COMMON_OPTIONS, _DEBUG)}
        invoke.__doc__ = function.__doc__
        group.command(name, **settings)(invoke)
        return function

    return register


def _flush() -> None:
    """Flush the output. A closed pipe must not change the exit code or print an error at exit."""
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
