"""The `task` commands: `submit`, `show`, `list`, `cancel` and `retry`."""

from __future__ import annotations

import json
import os
import sys
from contextlib import closing
from typing import TYPE_CHECKING, Annotated, Any, get_args

import typer
from typer.core import TyperGroup

from readyup.cli.app import Invocation, app, command
from readyup.cli.options import AsJson, complete_service
from readyup.supervisor.errors import ConfigError

if TYPE_CHECKING:
    from readyup.supervisor.tasks.record import TaskInfo
    from readyup.tasks import Task, Tasks


class _Group(TyperGroup):
    """The `task` command group. It also accepts `task -p shop list` for `task list -p shop`."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        index = 0
        # Every common option takes a value, either attached or as the next word.
        while (
            index < len(args)
            and args[index].startswith("-")
            and args[index] not in ("-h", "--help")
        ):
            attached = "=" in args[index] if args[index].startswith("--") else len(args[index]) > 2
            index += 1 if attached else 2
        if index < len(args) and args[index] in self.commands:
            args = [args[index], *args[:index], *args[index + 1 :]]
        return super().parse_args(ctx, args)


group = typer.Typer(
    cls=_Group,
    help="Submit, show, list, cancel and retry tasks.",
    no_args_is_help=True,
    rich_markup_mode=None,
)
app.add_typer(group, name="task")

Id = Annotated[str, typer.Argument(metavar="ID", help="The task's id.", show_default=False)]
Follow = Annotated[
    bool,
    typer.Option("--follow", help="Print the task's events and then its result, as JSON lines."),
]
Timeout = Annotated[
    str,
    typer.Option(
        metavar="DURATION", help="How long to wait or follow. The task keeps running after that."
    ),
]
# Well above the payload limit, because whitespace in the input does not count towards that.
_MAX_INPUT_BYTES = 16 * 2**20


def _tasks(invocation: Invocation) -> closing[Tasks]:
    from readyup.tasks import Tasks

    return closing(Tasks(invocation.project()))


@command("submit", group=group, context_settings={"ignore_unknown_options": True})
def submit(
    invocation: Invocation,
    service: Annotated[
        str,
        typer.Argument(
            metavar="SERVICE",
            help="The service that runs the task.",
            autocompletion=complete_service,
            show_default=False,
        ),
    ],
    payload: Annotated[
        str, typer.Argument(metavar="JSON", help="The payload, or - to read it from stdin.")
    ],
    id_: Annotated[
        str | None,
        typer.Option(
            "--id", metavar="ID", help="The task's id. Submitting it again creates no second task."
        ),
    ] = None,
    wait: Annotated[
        bool, typer.Option("--wait", help="Wait for the result, and print it instead of the id.")
    ] = False,
    timeout: Timeout = "24h",
    follow: Follow = False,
    delay: Annotated[
        str, typer.Option(metavar="DURATION", help="How long the task waits before it may run.")
    ] = "0s",
    traceparent: Annotated[
        str | None,
        typer.Option(metavar="TEXT", help="The task's W3C trace context.  [default: $TRACEPARENT]"),
    ] = None,
) -> int:
    """Queue a task, and print its id."""
    from readyup.cli.output import views
    from readyup.project import duration

    value, seconds = _parse_payload(payload), duration("--timeout", timeout)
    with _tasks(invocation) as tasks:
        task = tasks.submit(service, value, id_, duration("--delay", delay), traceparent)
        if not (wait or follow):
            views.print_lines([task.id])
            return 0
        invocation.catch_signals()
        return _follow(task, 0, seconds) if follow else _print_result(task, seconds)


def _follow(task: Task, after: int, seconds: float) -> int:
    from readyup.cli.output import views

    for event in task.events(after, timeout=seconds):
        views.print_json({"task": task.id, **vars(event)})
    return _print_result(task, seconds, as_event=True)


def _print_result(task: Task, seconds: float, *, as_event: bool = False) -> int:
    from readyup.cli.output import views
    from readyup.supervisor.errors import TaskError

    try:
        result = task.result(seconds)
    except TaskError as error:
        if as_event:
            views.print_json({"task": task.id, "kind": error.task.state, "data": error.task.cause})
        views.print_failed_task(error.task)
        return 1
    if as_event:
        views.print_json({"task": task.id, "kind": "result", "data": result})
    else:
        print(json.dumps(result))
    return 0


def _parse_payload(payload: str) -> object:
    try:
        text = (
            sys.stdin.buffer.read(_MAX_INPUT_BYTES + 1) if payload == "-" else os.fsencode(payload)
        )
        if len(text) > _MAX_INPUT_BYTES:
            raise ConfigError("The payload is far over the limit of 1 MiB.")
        return json.loads(text)
    except (ValueError, RecursionError) as error:
        raise ConfigError(
            f"The payload is not JSON: {error}. "
            """Write it like '{"q": 1}', and text like '"hello"'."""
        ) from None


@command("show", group=group)
def show(
    invocation: Invocation,
    id_: Id,
    as_json: AsJson = False,
    tree: Annotated[
        bool, typer.Option("--tree", help="Also show the tasks that it submitted, and theirs.")
    ] = False,
    follow: Follow = False,
    after: Annotated[
        int,
        typer.Option(
            min=0, metavar="CURSOR", help="With --follow, start after the event with this cursor."
        ),
    ] = 0,
    timeout: Timeout = "24h",
) -> int:
    """Show a task, with its payload, its attempts, and its result or its error."""
    from readyup.cli.output import task_views, views
    from readyup.project import duration

    if follow and tree:
        raise ConfigError("--follow prints events, and --tree prints calls; choose one.")
    if after and not follow:
        raise ConfigError("--after needs --follow, because it sets where --follow resumes.")
    seconds = duration("--timeout", timeout)
    with _tasks(invocation) as tasks:
        if follow:
            invocation.catch_signals()
            return _follow(tasks.find(id_), after, seconds)
        task = tasks.client.details(id_)
        calls = tasks.client.calls(task) if tree else None
    if as_json:
        views.print_json(vars(task) | (calls.calls_to_json() if calls else {}))
        return 0
    views.print_lines([*views.task(task), *task_views.details(task)])
    if calls:
        views.print_lines(["Calls:" if calls.calls else "Calls: none", *task_views.calls(calls)])
    return 0


@command("list", group=group)
def list_(
    invocation: Invocation,
    service: Annotated[
        str | None,
        typer.Argument(
            metavar="SERVICE",
            help="List only this service's tasks.",
            autocompletion=complete_service,
            show_default=False,
        ),
    ] = None,
    as_json: AsJson = False,
    states: Annotated[
        list[str] | None,
        typer.Option(
            "--state", metavar="STATE", help="List only tasks in this state. Can be repeated."
        ),
    ] = None,
    limit: Annotated[int, typer.Option(metavar="N", help="List at most this many.")] = 1000,
) -> int:
    """List tasks: the running ones, then the queued, then the most recently ended."""
    from readyup.cli.output import views
    from readyup.supervisor.tasks.record import TaskState

    if unknown := set(states or ()) - set(get_args(TaskState)):
        raise ConfigError(f"--state {min(unknown)!r}: use one of {', '.join(get_args(TaskState))}.")
    with _tasks(invocation) as tasks:
        found, more = tasks.search(service, states, limit, results=as_json)
    if as_json:
        views.print_json({"tasks": [vars(task) for task in found], "more": more})
    else:
        views.print_lines(views.tasks(found, more))
    return 0


@command("cancel", group=group)
def cancel(
    invocation: Invocation,
    id_: Id,
    reason: Annotated[
        str, typer.Option(metavar="TEXT", help="A reason to save with the task.")
    ] = "",
    as_json: AsJson = False,
) -> int:
    """Cancel a task.

    A running task is `cancelling` until its work has ended.
    """
    with _tasks(invocation) as tasks:
        _print_task(tasks.client.cancel(id_, reason), as_json)
    return 0


@command("retry", group=group)
def retry(invocation: Invocation, id_: Id, as_json: AsJson = False) -> int:
    """Queue a failed or cancelled task again, with a full set of attempts."""
    with _tasks(invocation) as tasks:
        _print_task(tasks.retry(id_), as_json)
    return 0


def _print_task(task: TaskInfo, as_json: bool) -> None:
    from readyup.cli.output import views

    if as_json:
        views.print_json(vars(task))
    else:
        views.print_lines(views.task(task))
