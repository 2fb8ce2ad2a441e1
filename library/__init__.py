"""Deploy containerized agents and wait until they are ready. See docs/reference/python.md."""

from __future__ import annotations

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from readyup.app import App
    from readyup.deploying import attach, deploy
    from readyup.faults import Fault
    from readyup.lookup import Address
    from readyup.probe_functions import RunningReplica
    from readyup.supervisor.backend.containers import Completed
    from readyup.supervisor.errors import (
        ConfigError,
        DeployError,
        IncompleteError,
        Interrupted,
        LedgerError,
        LockedError,
        ProtectedError,
        ReadyupError,
        RefusedError,
        SecretError,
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
        StatusProbe,
        Target,
        Tcp,
    )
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
    "Fault",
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
    "ProtectedError",
    "ReadyupError",
    "RefusedError",
    "ReplicaStatus",
    "Result",
    "Running",
    "RunningReplica",
    "SecretError",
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

# Every pytest session and every command imports this package, so each name is imported from its
# module only when it is first used.
_NAMES_BY_MODULE = {
    "app": "App",
    "deploying": "attach deploy",
    "faults": "Fault",
    "lookup": "Address",
    "probe_functions": "RunningReplica",
    "supervisor.errors": "ConfigError DeployError IncompleteError Interrupted LedgerError "
    "LockedError ProtectedError ReadyupError RefusedError SecretError TaskError "
    "TaskTimeoutError UnavailableError",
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
        for module_name, names in _NAMES_BY_MODULE.items():
            if name in names.split():
                module = import_module(f"{__name__}.{module_name}")
                return getattr(module, name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
