"""Readiness probes: checks that decide whether a replica is ready."""

from readyup.supervisor.probes.base import Probe, Result, Running, Target
from readyup.supervisor.probes.command import Exec, Healthcheck
from readyup.supervisor.probes.log import Log
from readyup.supervisor.probes.network import Http, Tcp
from readyup.supervisor.probes.registry import describe, probes_of
from readyup.supervisor.probes.runtimes import A2a, AgentCore, LangGraph, Mcp
from readyup.supervisor.probes.status import StatusProbe

__all__ = [
    "A2a",
    "AgentCore",
    "Exec",
    "Healthcheck",
    "Http",
    "LangGraph",
    "Log",
    "Mcp",
    "Probe",
    "Result",
    "Running",
    "StatusProbe",
    "Target",
    "Tcp",
    "describe",
    "probes_of",
]
