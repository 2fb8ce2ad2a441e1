"""The `daemon` command."""

from __future__ import annotations

from typing import Annotated, Any

import typer

from readyup.cli.app import Invocation, command
from readyup.cli.options import AsJson
from readyup.supervisor.errors import ConfigError


def _duration_option(text: str) -> Any:
    return typer.Option(metavar="DURATION", help=text)


@command("daemon")
def daemon(
    invocation: Invocation,
    listen: Annotated[
        str | None,
        typer.Option(
            metavar="[HOST:]PORT", help="Serve /metrics and /health; loopback by default."
        ),
    ] = None,
    as_json: AsJson = False,
    print_unit: Annotated[
        bool, typer.Option("--print-unit", help="Print a systemd unit for this daemon, and exit.")
    ] = False,
    max_backoff: Annotated[str, _duration_option("The longest pause in a crash loop.")] = "60s",
    stable_after: Annotated[str, _duration_option("A run this long ends a crash loop.")] = "30s",
    stuck_after: Annotated[
        str, _duration_option("/health fails once a pass takes this long.")
    ] = "60s",
) -> int:
    """Keep the last good revision running."""
    invocation.catch_signals()
    from readyup.cli.output.render import DaemonLogRenderer, JsonRenderer
    from readyup.project import duration
    from readyup.supervisor.planner.backoff import Backoff

    project = invocation.project(
        JsonRenderer() if as_json and not print_unit else DaemonLogRenderer()
    )
    durations = {
        "--max-backoff": max_backoff,
        "--stable-after": stable_after,
        "--stuck-after": stuck_after,
    }
    seconds = {flag: duration(flag, value) for flag, value in durations.items()}
    if zero := [flag for flag, value in seconds.items() if not value]:
        raise ConfigError(f"{zero[0]}: it must be longer than 0; write it like 30s")
    if print_unit:
        from readyup.cli.output.systemd_unit import unit
        from readyup.supervisor.daemon.metrics import parse_listen

        flags = [f"{flag}={value}" for flag, value in durations.items()]
        if as_json:
            flags.append("--json")
        if listen is not None:
            parse_listen(listen)
            flags.append(f"--listen={listen}")
        print(unit(project, flags), end="")
        return 0
    backoff = Backoff(cap=seconds["--max-backoff"], stable=seconds["--stable-after"])
    project.daemon(listen=listen, backoff=backoff, stuck_after=seconds["--stuck-after"])
    return 0
