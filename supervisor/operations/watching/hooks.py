"""Runs the command of a `sync+exec` rule."""

from __future__ import annotations

from readyup.supervisor.backend.containers import Completed
from readyup.supervisor.backend.context import Context
from readyup.supervisor.errors import Interrupted, ReadyupError
from readyup.supervisor.events import Output
from readyup.supervisor.model.replica import Replica
from readyup.supervisor.model.spec import Json
from readyup.supervisor.util.text import read_lines
from readyup.supervisor.util.workers import Workers

_TICK = 0.1


def run_command(context: Context, replica: Replica, hook: Json, timeout: float) -> None:
    """Show the command's output, and raise if it fails. An interrupt leaves it running."""
    results: list[Completed | ReadyupError] = []
    variables = {k: v for k, v in (hook.get("environment") or {}).items() if v is not None}

    def run() -> None:
        try:
            results.append(
                context.containers.exec(
                    replica,
                    hook["command"],
                    timeout=timeout,
                    user=hook.get("user", ""),
                    directory=hook.get("working_dir", ""),
                    environment=variables,
                    privileged=bool(hook.get("privileged")),
                )
            )
        except ReadyupError as error:
            results.append(error)

    workers = Workers("exec")
    worker = workers.spawn(replica.name, run)
    while not worker.join(_TICK):
        if context.cancel.is_set():
            raise Interrupted()
    workers.check()
    if isinstance(done := results[0], ReadyupError):
        raise done
    for lines in read_lines([(1, done.output.encode(errors="replace"))]):
        masked = context.masker.mask("\n".join(lines))
        context.emit(Output(replica.service, replica.name, masked.split("\n")))
    if done.exit_code is None:
        raise ReadyupError(f"it did not finish within {timeout:g}s in {replica.name}")
    if done.exit_code:
        raise ReadyupError(f"it exited with code {done.exit_code} in {replica.name}")
