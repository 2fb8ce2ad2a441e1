"""Runs a plain function as a probe."""

from __future__ import annotations

import asyncio
import inspect
import os
import traceback
from collections.abc import Awaitable, Callable, Mapping, Sequence
from functools import partial

from readyup.exec_command import run_command
from readyup.logs import raw_lines
from readyup.lookup import Address, format_url, only_port, port_number
from readyup.project import duration
from readyup.supervisor.backend.containers import Completed
from readyup.supervisor.errors import ConfigError, GoneError, UnavailableError
from readyup.supervisor.model.replica import PortAddress
from readyup.supervisor.probes import Probe, Result, Target
from readyup.supervisor.util.text import start_of
from readyup.supervisor.util.workers import Worker, Workers
from readyup.tunnels import Tunnels

# A call that takes longer counts as a failed attempt, until it returns.
CALL_TIMEOUT = 10.0
_MAX_ERROR_LENGTH = 2000


class RunningReplica:
    """The replica that a probe function checks. It is valid only while the function runs."""

    def __init__(self, target: Target) -> None:
        self._target = target
        self._tunnels = Tunnels()
        target.cleanup.callback(self._tunnels.close)

    def __repr__(self) -> str:
        return f"<readyup.RunningReplica {self.name}>"

    @property
    def name(self) -> str:
        return self._target.replica.name

    @property
    def slot(self) -> int:
        return self._target.replica.slot

    def address(self, port: int | None = None) -> Address:
        """Return the address at which this machine reaches a port, by default the only one."""
        number = self._only_port() if port is None else port_number(port)
        address = self._route(number)
        if address.dial:
            return Address("127.0.0.1", self._tunnels.port(number, partial(self._route, number)))
        return Address(address.host, address.port)

    def url(self, port: int | None = None, path: str = "", *, scheme: str = "http") -> str:
        return format_url(scheme, self.address(port), path)

    def exec(
        self,
        command: str | Sequence[str],
        *,
        user: str = "",
        environment: Mapping[str, str] | None = None,
        timeout: float | str = CALL_TIMEOUT,
        stdin: str | bytes | None = None,
        workdir: str = "",
    ) -> Completed:
        """Run a command in the replica, as `App.exec` does."""
        how = user, environment, duration("timeout", timeout), stdin, workdir
        return run_command(self._target.containers, self._target.replica, command, *how)

    def logs(self, tail: int | None = None) -> str:
        """Return what the replica has printed since its last start. It is not masked."""
        containers, replica = self._target.containers, self._target.replica
        lines = raw_lines(containers.logs(replica, since=replica.since, tail=tail))
        return "".join(f"{line}\n" for line in lines)

    def _route(self, port: int) -> PortAddress:
        if address := self._target.address(port):
            return address
        raise ConfigError(f"This machine has no route to port {port}; list it under `ports`.")

    def _only_port(self) -> int:
        replica = self._target.replica
        ports = [it for it in replica.exposed if f"{it}/tcp" in replica.ports] or replica.exposed
        return only_port(replica.service, ports)


ProbeFunction = Callable[[RunningReplica], object]


def as_probe(given: object) -> Probe:
    """Return the probe, or one that calls the function. Raise `ConfigError` for anything else."""
    if isinstance(given, Probe):
        if inspect.iscoroutinefunction(given.check):
            raise ConfigError(
                f"{type(given).__name__}.check is async, which is not supported. Pass an async "
                "function as the probe instead."
            )
        return given
    if isinstance(given, type) or not callable(given):
        what = given.__name__ if isinstance(given, type) else f"This {type(given).__name__}"
        raise ConfigError(
            f"{what} is not a probe; pass a function, or one like readyup.Http(8000, '/ok')."
        )
    name = _name_of(given)
    if inspect.isgeneratorfunction(given) or inspect.isasyncgenfunction(given):
        raise ConfigError(f"The probe {name} is a generator; it must return true or false.")
    if not _takes_one_argument(given):
        raise ConfigError(f"The probe {name} must take one argument, the replica.")
    return FunctionProbe(name, given)


def _name_of(function: object) -> str:
    """Return a name that is the same in every run, which a `repr` with an address is not."""
    while isinstance(function, partial):
        function = function.func
    return str(getattr(function, "__name__", type(function).__name__))


def _takes_one_argument(function: Callable[..., object]) -> bool:
    try:
        inspect.signature(function).bind(None)
    except ValueError:
        # Some built-in functions have no signature.
        return True
    except TypeError:
        return False
    return True


class FunctionProbe(Probe):
    """Calls a function in a thread of its own, so that one which hangs only fails its attempts."""

    def __init__(self, name: str, function: ProbeFunction) -> None:
        self.name, self.function = name, function

    def check(self, target: Target) -> Result:
        return target.memory(self, lambda: _Calls(self, RunningReplica(target))).attempt()

    def __str__(self) -> str:
        return f"function {self.name}"


class _Calls:
    """The calls of one function for one run of a replica, one at a time."""

    def __init__(self, probe: FunctionProbe, replica: RunningReplica) -> None:
        self._name, self._function, self._replica = probe.name, probe.function, replica
        self._running: Worker | None = None
        self._result = Result(False)
        self._last_error = ""

    def attempt(self) -> Result:
        self._running = self._running or Workers("probe").spawn(self._name, self._call)
        if not self._running.join(CALL_TIMEOUT):
            return self._failed(f"has not returned in {CALL_TIMEOUT:g}s")
        self._running = None
        return self._result

    def _call(self) -> None:
        try:
            self._result = self._result_of(self._function(self._replica))
        except UnavailableError as error:
            self._result = Result(None, str(error))
        except GoneError:
            self._result = Result(False, "its container is gone")
        # `pytest.fail` and `sys.exit` raise what is no `Exception`.
        except BaseException as error:
            self._last_error = _describe(error)
            self._result = Result(False, f"{self._name} raised {self._last_error}")

    def _result_of(self, value: object) -> Result:
        if inspect.isawaitable(value):
            return self._result_of(asyncio.run(_awaited(value)))
        if isinstance(value, Result):
            return value
        # The next two would be true whatever has happened.
        if isinstance(value, Completed) and value.exit_code != 0:
            failed = self._failed(f"returned a command that exited with code {value.exit_code}")
            return Result(False, failed.detail, output=value.output)
        if inspect.isgenerator(value) or inspect.isasyncgen(value):
            return self._failed("returned a generator, and not true or false")
        if value is None:
            return self._failed("returned None, which means not ready")
        if not value:
            return self._failed("returned false")
        self._last_error = ""
        return Result(True)

    def _failed(self, what: str) -> Result:
        earlier = f"; earlier, it raised {self._last_error}" if self._last_error else ""
        return Result(False, f"{self._name} {what}{earlier}")


async def _awaited(value: Awaitable[object]) -> object:
    return await value


def _describe(error: BaseException) -> str:
    """Return the exception, and the line of the function that it came from."""
    text = start_of(f"{type(error).__name__}: {error}".removesuffix(": "), _MAX_ERROR_LENGTH)
    ours = (__file__, os.path.dirname(asyncio.__file__))
    frames = traceback.extract_tb(error.__traceback__)
    frame = next((it for it in frames if not it.filename.startswith(ours)), None)
    return f"{text} ({os.path.basename(frame.filename)}:{frame.lineno})" if frame else text
