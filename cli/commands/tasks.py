"""The `task` commands."""

from __future__ import annotations

import json
import os
import sys
from contextlib import closing
from typing import TYPE_CHECKING, Annotated, Any, get_args

import typer
from typer.core import TyperGroup

from readyup.cli.app import Run, app, command
from readyup.cli.options import AsJson, complete_service
from readyup.supervisor.errors import ConfigError

if TYPE_CHECKING:
    from readyup.supervisor.tasks.record import TaskInfo
    from readyup.tasks import Tasks


class _Group(TyperGroup):
    """Takes `task -p shop list` as `task list -p shop`."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        at = 0
        # Each option that all commands share has a value, attached or as the next word.
        while at < len(args) and args[at].startswith("-") and args[at] not in ("-h", "--help"):
            attached = "=" in args[at] if args[at].startswith("--") else len(args[at]) > 2
            at += 1 if attached else 2
        if at < len(args) and args[at] in self.commands:
            args = [args[at], *args[:at], *args[at + 1 :]]
        return super().parse_args(ctx, args)


group = typer.Typer(
    cls=_Group, help="Submit, show and cancel tasks.", no_args_is_help=True, rich_markup_mode=None
)
app.add_typer(group, name="task")

Id = Annotated[str, typer.Argument(metavar="ID", show_default=False)]
# Enough to tell that the input is over the limit of a payload, however it is spaced.
_MOST_READ = 16 * 2**20


def _tasks(run: Run) -> closing[Tasks]:
    from readyup.tasks import Tasks

    return closing(Tasks(run.project()))


@command("submit", group=group, context_settings={"ignore_unknown_options": True})
def submit(
    run: Run,
    service: Annotated[str, typer.Argument(autocompletion=complete_service, show_default=False)],
    payload: Annotated[str, typer.Argument(metavar="JSON", help="The payload; - reads stdin.")],
    id_: Annotated[
        str | None, typer.Option("--id", metavar="ID", help="One id makes one task, however often.")
    ] = None,
    wait: Annotated[
        bool, typer.Option("--wait", help="Print the result instead of the id.")
    ] = False,
    timeout: Annotated[
        str, typer.Option(metavar="DURATION", help="How long --wait waits. The task goes on.")
    ] = "24h",
) -> int:
    """Queue a task, and print its id."""
    from readyup.cli.output import views
    from readyup.project import duration
    from readyup.supervisor.errors import TaskError

    value, seconds = _parsed(payload), duration("--timeout", timeout)
    with _tasks(run) as tasks:
        task = tasks.submit(service, value, id_)
        if not wait:
            views.print_lines([task.id])
            return 0
        run.catch_signals()
        try:
            print(json.dumps(task.result(seconds)))
        except TaskError as error:
            views.print_failed_task(error.task)
            return 1
    return 0


def _parsed(payload: str) -> object:
    try:
        text = sys.stdin.buffer.read(_MOST_READ + 1) if payload == "-" else os.fsencode(payload)
        if len(text) > _MOST_READ:
            raise ConfigError("The payload is far over the limit of 1 MiB.")
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise ConfigError(
            f"The payload is not JSON: {error}. "
            """Write it like '{"q": 1}', and text like '"hello"'."""
        ) from None


@command("show", group=group)
def show(run: Run, id_: Id, as_json: AsJson = False) -> int:
    """Show a task, with its result or its error."""
    with _tasks(run) as tasks:
        _print(tasks.desk.show(id_), as_json)
    return 0


@command("list", group=group)
def list_(
    run: Run,
    service: Annotated[
        str | None, typer.Argument(autocompletion=complete_service, show_default=False)
    ] = None,
    as_json: AsJson = False,
    states: Annotated[
        list[str] | None, typer.Option("--state", metavar="STATE", help="Only these; repeatable.")
    ] = None,
    limit: Annotated[int, typer.Option(metavar="N", help="At most this many.")] = 1000,
) -> int:
    """List the tasks that run, then those that wait, then the last to end."""
    from readyup.cli.output import views
    from readyup.supervisor.tasks.record import TaskState

    if unknown := set(states or ()) - set(get_args(TaskState)):
        raise ConfigError(f"--state {min(unknown)!r}: use one of {', '.join(get_args(TaskState))}.")
    with _tasks(run) as tasks:
        found, more = tasks.listed(service, states, limit)
    if as_json:
        views.print_json({"tasks": [vars(task) for task in found], "more": more})
    else:
        views.print_lines(views.tasks(found, more))
    return 0


@command("cancel", group=group)
def cancel(
    run: Run,
    id_: Id,
    reason: Annotated[str, typer.Option(metavar="TEXT", help="Kept with the task.")] = "",
    as_json: AsJson = False,
) -> int:
    """Cancel a task. One that runs is `cancelling` until its work has ended."""
    with _tasks(run) as tasks:
        _print(tasks.desk.cancel(id_, reason), as_json)
    return 0


def _print(task: TaskInfo, as_json: bool) -> None:
    from readyup.cli.output import views

    if as_json:
        views.print_json(vars(task))
    else:
        views.print_lines(views.task(task))
