"""The `daemon` command."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated, Any

import typer

from readyup.cli.app import Invocation, command
from readyup.cli.options import AsJson, LockWait
from readyup.supervisor.errors import ConfigError

if TYPE_CHECKING:
    from readyup.supervisor.backend.daemon import InstalledDaemon


def _duration_option(text: str) -> Any:
    return typer.Option(metavar="DURATION", help=text)


@command("daemon")
def daemon(
    invocation: Invocation,
    listen: Annotated[
        str | None,
        typer.Option(
            metavar="[HOST:]PORT",
            help="Serve /metrics and /health there. HOST is loopback by default.",
        ),
    ] = None,
    as_json: AsJson = False,
    print_unit: Annotated[
        bool, typer.Option("--print-unit", help="Print a systemd unit for this daemon, and exit.")
    ] = False,
    max_backoff: Annotated[
        str, _duration_option("The longest pause between restarts in a crash loop.")
    ] = "60s",
    stable_after: Annotated[
        str, _duration_option("How long a replica must run to end its crash loop.")
    ] = "30s",
    stuck_after: Annotated[
        str, _duration_option("Fail /health when one round of checks takes this long.")
    ] = "60s",
    install: Annotated[
        bool, typer.Option("--install", help="Install the daemon on the target itself, and exit.")
    ] = False,
    uninstall: Annotated[
        bool, typer.Option("--uninstall", help="Remove the installed daemon, and exit.")
    ] = False,
    lock_wait: LockWait = "0s",
    check_installation: Annotated[bool, typer.Option("--check-installation", hidden=True)] = False,
) -> int:
    """Keep the last good revision running, by replacing replicas that fail.

    The daemon also runs schedules, and scales services with their backlog of tasks. It runs in the
    foreground, unless you install it.
    """
    invocation.catch_signals()
    from readyup.cli.output.render import DaemonLogRenderer, JsonRenderer, PlainRenderer
    from readyup.project import duration
    from readyup.supervisor.planner.healing.backoff import Backoff

    modes = {"--install": install, "--uninstall": uninstall, "--print-unit": print_unit}
    chosen = [flag for flag, is_set in modes.items() if is_set]
    if install or uninstall or check_installation:
        project = invocation.project(PlainRenderer())
    else:
        project = invocation.project(
            JsonRenderer() if as_json and not print_unit else DaemonLogRenderer()
        )
    if len(chosen) > 1:
        raise ConfigError(f"{chosen[0]} and {chosen[1]} cannot be used together.")
    durations = {
        "--max-backoff": max_backoff,
        "--stable-after": stable_after,
        "--stuck-after": stuck_after,
    }
    seconds = {flag: duration(flag, value) for flag, value in durations.items()}
    if zero := [flag for flag, value in seconds.items() if not value]:
        raise ConfigError(f"{zero[0]}: it must be longer than 0; write it like 30s")
    wait = duration("--lock-wait", lock_wait)
    if check_installation:
        from readyup.supervisor.daemon.installed import check_installation as check

        check(project.context)
    elif install:
        flags = [
            f"{flag}={value:f}".rstrip("0").rstrip(".") + "s" for flag, value in seconds.items()
        ]
        _show(project.name, project.install_daemon([*flags, *_listen_flag(listen)], wait), as_json)
    elif uninstall:
        _show(project.name, project.uninstall_daemon(wait), as_json)
    elif print_unit:
        from readyup.cli.output.systemd_unit import unit

        flags = [f"{flag}={value}" for flag, value in durations.items()]
        if as_json:
            flags.append("--json")
        print(unit(project, [*flags, *_listen_flag(listen)]), end="")
    else:
        backoff = Backoff(cap=seconds["--max-backoff"], stable=seconds["--stable-after"])
        project.daemon(listen=listen, backoff=backoff, stuck_after=seconds["--stuck-after"])
    return 0


def _listen_flag(listen: str | None) -> list[str]:
    if listen is None:
        return []
    from readyup.supervisor.daemon.metrics import parse_listen

    parse_listen(listen)
    return [f"--listen={listen}"]


def _show(project: str, daemons: Sequence[InstalledDaemon], as_json: bool) -> None:
    from readyup.cli.output import views

    if as_json:
        views.print_json({"project": project, "daemons": [asdict(it) for it in daemons]})
    else:
        views.print_lines([*views.daemons(daemons)] or [f"{project} has no installed daemon."])
