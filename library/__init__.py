"""Deploy containerized agents and wait until they are ready. docs/python.md is the manual."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from readyup.app import App
    from readyup.deploying import attach, deploy
    from readyup.lookup import Address
    from readyup.supervisor.backend.containers import Completed
    from readyup.supervisor.errors import (
        ConfigError,
        DeployError,
        IncompleteError,
        Interrupted,
        LedgerError,
        LockedError,
        ReadyupError,
        RefusedError,
        TaskError,
        TaskTimeoutError,
        UnavailableError,
    )
    from readyup.supervisor.events import Event, Failure
    from readyup.supervisor.operations.status import ReplicaStatus, ServiceStatus, Status
    from readyup.supervisor.probes import (
        A2a,
        AgentCore,
        Exec,
        Healthcheck,
        Http,
        LangGraph,
        Log,
        Mcp,
        Probe,
        Result,
        Running,
        Target,
        Tcp,
    )
    from readyup.supervisor.probes import Status as StatusProbe
    from readyup.supervisor.tasks.record import TaskInfo
    from readyup.tasks import Task
    from readyup.waiting import wait_for_compose, wait_until_ready

__all__ = [
    "A2a",
    "Address",
    "AgentCore",
    "App",
    "Completed",
    "ConfigError",
    "DeployError",
    "Event",
    "Exec",
    "Failure",
    "Healthcheck",
    "Http",
    "IncompleteError",
    "Interrupted",
    "LangGraph",
    "LedgerError",
    "LockedError",
    "Log",
    "Mcp",
    "Probe",
    "ReadyupError",
    "RefusedError",
    "ReplicaStatus",
    "Result",
    "Running",
    "ServiceStatus",
    "Status",
    "StatusProbe",
    "Target",
    "Task",
    "TaskError",
    "TaskInfo",
    "TaskTimeoutError",
    "Tcp",
    "UnavailableError",
    "attach",
    "deploy",
    "wait_for_compose",
    "wait_until_ready",
]

# Every pytest run and every command imports this package, so a name is loaded when it is used.
_HOMES = {
    "app": "App",
    "deploying": "attach deploy",
    "lookup": "Address",
    "supervisor.errors": "ConfigError DeployError IncompleteError Interrupted LedgerError "
    "LockedError ReadyupError RefusedError TaskError TaskTimeoutError UnavailableError",
    "supervisor.events": "Event Failure",
    "supervisor.probes": "A2a AgentCore Exec Healthcheck Http LangGraph Log Mcp Probe Result "
    "Running StatusProbe Target Tcp",
    "supervisor.backend.containers": "Completed",
    "supervisor.operations.status": "ReplicaStatus ServiceStatus Status",
    "supervisor.tasks.record": "TaskInfo",
    "tasks": "Task",
    "waiting": "wait_for_compose wait_until_ready",
}

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        for home, names in _HOMES.items():
            if name in names.split():
                module = import_module(f"{__name__}.{home}")
                return getattr(module, "Status" if name == "StatusProbe" else name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
