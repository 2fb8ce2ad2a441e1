"""What all commands share: the common options, signal handling and error reporting."""

from __future__ import annotations

import inspect
import os
import signal
import sys
import threading
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, Any, Protocol, TypeVar, runtime_checkable

import typer

from readyup.cli.arguments import UsageError, asks_for_json, requested_command
from readyup.cli.group import CommandGroup
from readyup.cli.options import AsJson
from readyup.supervisor.errors import Interrupted

if TYPE_CHECKING:
    from readyup.cli.output.render import Renderer
    from readyup.project import Project
    from readyup.supervisor.events import Verdict

Command = TypeVar("Command", bound=Callable[..., int])

# With --json, the last line of these commands is a verdict, even after a wrong argument.
_END_WITH_VERDICT = ("deploy", "rollback", "scale", "restart", "stop", "start", "forget")

app = typer.Typer(
    cls=CommandGroup,
    epilog="Options such as -f FILE, -p NAME and --target NAME go before or after the command. "
    "`readyup COMMAND --help` lists them.",
    help="Deploy a Compose project and wait until it is ready. If it fails, show why and undo it.",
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


def _switch(name: str, flag: str, text: str) -> inspect.Parameter:
    annotation = Annotated[bool, typer.Option(flag, help=text)]
    return inspect.Parameter(
        name, inspect.Parameter.KEYWORD_ONLY, default=False, annotation=annotation
    )


_REPEATED, _SINGLE = list[str] | None, str | None
_COMMON_OPTIONS = [
    _option(
        "files", _REPEATED, "-f", "--file", metavar="FILE", text="A Compose file. Can be repeated."
    ),
    _option("name", _SINGLE, "-p", "--project-name", metavar="NAME", text="The project's name."),
    _option(
        "project_directory",
        _SINGLE,
        "--project-directory",
        metavar="DIR",
        text="The base of relative paths and .env.  [default: the first file's folder]",
    ),
    _option(
        "env_files",
        _REPEATED,
        "--env-file",
        metavar="FILE",
        text="A file to read instead of .env. Can be repeated.",
    ),
    _option(
        "profiles",
        _REPEATED,
        "--profile",
        metavar="NAME",
        text="A profile to enable. Can be repeated.",
    ),
    _option(
        "target",
        _SINGLE,
        "--target",
        metavar="NAME",
        text="A target from x-readyup.targets.  [default: local]",
    ),
    _option(
        "hosts",
        _REPEATED,
        "--host",
        metavar="USER@ADDRESS",
        text="An SSH host to use, with an optional :PORT. Can be repeated.",
    ),
    _option(
        "identity", _SINGLE, "-i", "--identity", metavar="FILE", text="The SSH key for --host."
    ),
]
_DEBUG = _switch("debug", "--debug", "Log each step and request to stderr, with secrets masked.")
_NO_COLOR = _switch("without_color", "--no-color", "Print no colours.")


class Invocation:
    """One invocation of a command: its common options, its project and the signal it received."""

    def __init__(self, common: dict[str, Any], *, as_json: bool = False) -> None:
        self._as_json = as_json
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
        from readyup.cli.output.errors import command_error
        from readyup.cli.output.render import JsonRenderer, PlainRenderer, print_json_error
        from readyup.supervisor.util.log import get_logger

        get_logger(__name__).debug("the command failed", exc_info=error)
        shown = command_error(error, self._project.masker.mask if self._project else str)
        if isinstance(error, Interrupted):
            shown = replace(shown, exit_code=128 + (self.signal or signal.SIGINT))
        renderer = self.renderer or PlainRenderer()
        renderer.close()
        if isinstance(renderer, JsonRenderer):
            print_json_error(shown, renderer.error_event)
        elif self._as_json:
            print_json_error(shown, "error")
        renderer.error(shown.text, shown.exit_code)
        return shown.exit_code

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
            if arguments.pop(_NO_COLOR.name):
                from readyup.cli.output.render import disable_color

                disable_color()
            invocation = Invocation(
                {option.name: arguments.pop(option.name) for option in _COMMON_OPTIONS},
                as_json=any(
                    arguments[it.name]
                    for it in own
                    if it.annotation is AsJson or it.name == "as_json"
                ),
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
        parameters = [*own, *_COMMON_OPTIONS, _NO_COLOR, _DEBUG]
        invoke.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
        invoke.__annotations__ = {it.name: it.annotation for it in parameters}
        invoke.__doc__ = function.__doc__
        group.command(name, **settings)(invoke)
        return function

    return register


@runtime_checkable
class _ParserError(Protocol):
    """An error of the parser. Its class is click's or typer's own, depending on their versions."""

    exit_code: int

    def format_message(self) -> str: ...

    def show(self) -> None: ...


def run(app: typer.Typer, args: Sequence[str]) -> int:
    """Parse the arguments, run the command, and return its exit code."""
    try:
        return int(app(list(args), prog_name="readyup", standalone_mode=False) or 0)
    except BrokenPipeError:
        return 128 + signal.SIGPIPE
    except Exception as error:
        return _report_parser_error(error, args)
    finally:
        _flush()


def _report_parser_error(error: Exception, args: Sequence[str]) -> int:
    from readyup.cli.output.errors import command_error
    from readyup.cli.output.render import PlainRenderer, print_json_error

    if isinstance(error, _ParserError):
        shown = command_error(UsageError(error.format_message()))
        error.show()
    else:
        shown = command_error(error)
        PlainRenderer().error(shown.text, shown.exit_code)
    if asks_for_json(args):
        has_verdict = requested_command(args) in _END_WITH_VERDICT
        print_json_error(shown, "verdict" if has_verdict else "error")
    return shown.exit_code


def _flush() -> None:
    """Flush the output. A closed pipe must not change the exit code or print an error at exit."""
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
