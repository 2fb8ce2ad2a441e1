"""The `logs` command."""

from __future__ import annotations

from typing import Annotated

import typer

from readyup.cli.app import Invocation, command
from readyup.cli.options import AsJson, Services


@command("logs")
def logs(
    invocation: Invocation,
    services: Services = None,
    follow: Annotated[
        bool,
        typer.Option(
            "--follow",
            help="Keep printing new lines, also of new replicas. -f with no file does the same.",
        ),
    ] = False,
    tail: Annotated[
        int | None,
        typer.Option(
            "-n", "--tail", min=0, metavar="N", help="Show only each replica's last N lines."
        ),
    ] = None,
    since: Annotated[
        str | None,
        typer.Option(
            metavar="TIME",
            help="Start at this time: a duration such as 10m, an RFC 3339 time or a Unix time.",
        ),
    ] = None,
    until: Annotated[
        str | None, typer.Option(metavar="TIME", help="End at this time, even with --follow.")
    ] = None,
    timestamps: Annotated[
        bool, typer.Option("-t", "--timestamps", help="Show each line's time, in UTC.")
    ] = False,
    previous: Annotated[
        bool, typer.Option("--previous", help="Show the saved logs of replicas that were replaced.")
    ] = False,
    task: Annotated[
        str | None, typer.Option(metavar="ID", help="Show only the lines that this task printed.")
    ] = None,
    slot: Annotated[
        int | None, typer.Option(min=1, metavar="N", help="Show only the replicas in this slot.")
    ] = None,
    no_prefix: Annotated[
        bool, typer.Option("--no-log-prefix", help="Leave out the replicas' names.")
    ] = False,
    as_json: AsJson = False,
) -> int:
    """Print the containers' output."""
    from readyup.cli.output.container_logs import ContainerLogRenderer
    from readyup.supervisor.model.log_query import LogQuery, parse_moment

    query = LogQuery(
        parse_moment("--since", since) if since else None,
        parse_moment("--until", until) if until else None,
        timestamps or as_json,
        previous,
        slot,
    )
    renderer = ContainerLogRenderer(
        invocation.cancel, as_json=as_json, with_prefix=not no_prefix, with_times=timestamps
    )
    project = invocation.project(renderer)
    if task is None:
        project.logs(services or (), tail=tail, follow=follow, query=query)
    else:
        from readyup.supervisor.operations.tasks.logs import show_task_log

        show_task_log(project.context, task, services or (), tail, follow, query)
    if renderer.write_error:
        raise renderer.write_error
    return 0
